-- One row for each likely bot or shared account: over 1,000 events and 50 times the 99th percentile,
-- or over 1,000 views and searches in one day.
with busy as (select client_id, events from {{ ref('client_totals') }} where events > 1000),

browsing as (
    select client_id
    from {{ ref('events') }}
    semi join busy using (client_id)
    where event_type in ('view', 'search')
    group by client_id, occurred_at::date
    having count(*) > 1000
)

select client_id, events
from busy
where client_id in (from browsing) or events > 50 * (select quantile_disc(events, 0.99) from {{ ref('client_totals') }})
order by events desc, client_id
