-- One row for each client that has events.
{{ model(shards='each') }}
select
    client_id,
    count(*) as events,
    -- Without an id, an order is what a client bought at one moment.
    count(distinct {{ 'coalesce(order_id, occurred_at::varchar)' if config.source.has_order_ids else 'occurred_at' }})
        filter (event_type = 'purchase') as orders,
    min(occurred_at) as first_event_at,
    min(occurred_at) filter (event_type = 'purchase') as first_purchase_at
from {{ ref('events') }}
group by client_id
