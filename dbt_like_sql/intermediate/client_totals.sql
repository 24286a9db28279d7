-- One row for each client that has events. A visitor who is known only by a device is none.
{{ model(shards='each') }}
{% set known_at = 'greatest(occurred_at, known_at)' if config.source.links_customers else 'occurred_at' %}
with buyers as (
    select
        client_id,
        -- Without an id, an order is what a client bought at one moment.
        count(distinct {{ 'coalesce(order_id, occurred_at::varchar)' if config.source.has_order_ids else 'occurred_at' }})
            as orders,
        min({{ known_at }}) as first_purchase_at
    from {{ ref('events') }}
    where event_type = 'purchase'
    group by client_id
),

everyone as (
    select client_id, count(*) as events, min({{ known_at }}) as first_event_at
    from {{ ref('events') }}
    group by client_id
    having first_event_at < {{ schema.NEVER_KNOWN | literal }}
)

select client_id, events, coalesce(orders, 0) as orders, first_event_at, first_purchase_at
from everyone
left join buyers using (client_id)
