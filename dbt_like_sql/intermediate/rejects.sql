-- One row for each source row that is left out: its file, its row and the reason.
{% from 'macros/staged.sql' import staged with context %}
{% from 'macros/verdicts.sql' import verdicts %}
{% set union = joiner('union all') %}
{% if not config.source.has_only_conversations %}
{{ union() }}
select
    source_file,
    source_row,
    reject_reason as reason,
    if(reject_reason = 'stray_date', occurred_at::varchar, reject_value) as value,
    client_id,
    'events' as source_table
from ({{ verdicts(staged(), ref('timeline'), config.source.duplicates) }})
where reject_reason is not null
{% if not config.time.as_of %}
    and reject_reason != 'after_as_of'  -- these are in waiting_events
{% endif %}
{% endif %}
{% for table in config.source.conversation_tables %}
{{ union() }}
select
    source_file,
    source_row,
    reject_reason as reason,
    reject_value as value,
    {{ 'null' if table == 'knowledge' else 'client_id' }} as client_id,
    '{{ table }}' as source_table
from {{ ref('stg_' ~ table) }}
where reject_reason is not null
{% endfor %}
order by all
