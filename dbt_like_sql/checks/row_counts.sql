-- One row for each outcome: every source row is kept as an event of some type, or rejected for some reason.
select 'read' as outcome, 'rows' as kind, count(*) as rows from {{ ref('stg_events') }}
union all
select 'kept', event_type, sum(events)::bigint
from (select event_type, events from {{ ref('event_counts') }} union all select event_type, 1 from {{ ref('waiting_events') }})
group by all
union all
select 'rejected', reason, count(*) from {{ ref('rejects') }}
{% if config.source.conversations %}
where source_table = 'events'
{% endif %}
group by all
order by all
