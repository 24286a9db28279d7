-- One row for each event before the as-of time, in the shop's time zone.
{{ model(shards='split') }}
{% from 'macros/verdicts.sql' import event_columns, verdicts %}
select {{ event_columns() }}
from ({{ verdicts(ref('stg_events'), ref('timeline'), config.source.duplicates) }})
where reject_reason is null
