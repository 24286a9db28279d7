-- One row for each event before the as-of time, in the shop's time zone.
-- Where ids are linked, `known_at` is set on an event that was tied to its customer only on a later day.
{{ model(shards='split') }}
{% from 'macros/staged.sql' import staged with context %}
{% from 'macros/verdicts.sql' import event_columns, verdicts %}
select {{ event_columns() }}{{ ', known_at' if config.source.links_customers }}
from ({{ verdicts(staged(), ref('timeline'), config.source.duplicates) }})
where reject_reason is null
