-- One row for each day and event type: how many usable rows the source has.
select occurred_at::date as day, event_type, count(*) as events
from {{ ref('stg_events') }}
where reject_reason is null
group by all
order by all
