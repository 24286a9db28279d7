-- One row for each client, event type and day. `new_` counts are first occurrences, so they sum to distinct counts.
{{ model(group='features', shards='each') }}
with described as (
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

days as (
    select client_id, event_type, day, count(*) as events, max(occurred_at) as last_event_at,
        sum(amount)::decimal(28, 4) as amount, sum(price_bucket)::bigint as price_sum, count(price_bucket) as priced
    from described
    group by all
),

{% for column in ['item', 'category'] %}
first_{{ column }} as (
    select client_id, event_type, day, count(*) as occurrences
    from (
        select client_id, event_type, min(day) as day
        from described
        where {{ column }} is not null
        group by client_id, event_type, {{ column }}
    )
    group by all
){{ ',' if not loop.last }}

{% endfor %}
select
    days.*,
    coalesce(first_item.occurrences, 0) as new_items,
    coalesce(first_category.occurrences, 0) as new_categories
from days
left join first_item using (client_id, event_type, day)
left join first_category using (client_id, event_type, day)
order by client_id, event_type, day
