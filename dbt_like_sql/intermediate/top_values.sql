-- The ten most visited pages, and the ten top categories of each product event, before the hold-out.
{{ model(group='fitted', fitted=true) }}
with counted as (
    select
        event.event_type,
        if(event.event_type = 'view', coalesce(event.url, event.product_id)::varchar, product.category) as value,
        count(*) as events
    from {{ ref('events') }} as event
    left join {{ ref('products') }} as product using (product_id)
    where event.occurred_at < (select fit_end from {{ ref('timeline') }})
        and event.event_type in ('view', 'cart', 'purchase', 'remove')
    group by all
)

select event_type, row_number() over (partition by event_type order by events desc, value) as rank, value
from counted
where value is not null
qualify rank <= 10
order by all
