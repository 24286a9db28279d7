-- One row for each client, event type and day. `new_` counts are first occurrences, so they sum to distinct counts.
{{ model(group='features', shards='each') }}
with described as materialized (
    select event.client_id, event.event_type, event.occurred_at::date as day, event.occurred_at, event.amount,
        coalesce(
            {% for column in ['product_id', 'url', 'query'] %}
            if(event.{{ column }} is not null, hash(event.{{ column }}), null){{ ',' if not loop.last }}
            {% endfor %}
        ) as item,
        product.category, product.price_bucket
    from {{ ref('events') }} as event
    semi join {{ ref('clients') }} using (client_id)
    left join {{ ref('catalogue') }} as product using (product_id)
),

-- Most items occur once, and are new where they stand. Only the others need a search for their first day.
repeated as materialized (
    select client_id, event_type, item, min(day) as day
    from described
    where item is not null
    group by all
    having count(*) > 1
),

counted as (
    select described.*, if(repeated.day is null, item, null) as new_item
    from described
    left join repeated using (client_id, event_type, item)
    union all by name
    select client_id, event_type, day, item as new_item from repeated
    union all by name
    select client_id, event_type, min(day) as day, category as new_category
    from described
    where category is not null
    group by all
)

select client_id, event_type, day, count(occurred_at) as events, max(occurred_at) as last_event_at,
    sum(amount)::decimal(28, 4) as amount, sum(price_bucket)::bigint as price_sum, count(price_bucket) as priced,
    count(new_item) as new_items, count(new_category) as new_categories
from counted
group by all
order by client_id, event_type, day
