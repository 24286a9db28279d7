-- One row for each client that has events.
{{ model(shards='each') }}
select
    client_id,
    count(*) as events,
    min(occurred_at) as first_event_at,
    min(occurred_at) filter (event_type = 'purchase') as first_purchase_at
from {{ ref('events') }}
group by client_id
