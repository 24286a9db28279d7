-- One row for each source row that is not an event: its file, its row and the reason.
{% from 'macros/verdicts.sql' import verdicts %}
select
    source_file,
    source_row,
    reject_reason as reason,
    if(reject_reason = 'stray_date', occurred_at::varchar, reject_value) as value,
    client_id
from ({{ verdicts(ref('stg_events'), ref('timeline'), config.source.duplicates) }})
where reject_reason is not null
order by all
