-- One row for each client that has events.
{{ model(shards='each') }}
with buyers as (
    select
        client_id,
        -- Without an id, an order is what a client bought at one moment.
        count(distinct {{ 'coalesce(order_id, occurred_at::varchar)' if config.source.has_order_ids else 'occurred_at' }})
            as orders,
        min(occurred_at) as first_purchase_at
    from {{ ref('events') }}
    where event_type = 'purchase'
    group by client_id
),

everyone as (
    select client_id, count(*) as events, min(occurred_at) as first_event_at from {{ ref('events') }} group by client_id
)

select client_id, events, coalesce(orders, 0) as orders, first_event_at, first_purchase_at
from everyone
left join buyers using (client_id)
