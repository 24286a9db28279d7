-- One row for each row of the knowledge graph, with the reason if it is rejected.
{% if config.source.knowledge %}
{{ model(group='sources') }}
select
    source_file,
    source_row,
    case
        when broken_line is not null then 'malformed_line'
        when left_out is not null then left_out
        when head is null or relation is null or tail is null then 'incomplete_fact'
    end as reject_reason,
    broken_line as reject_value,
    head,
    relation,
    tail
from source
order by source_file, source_row
{% endif %}
