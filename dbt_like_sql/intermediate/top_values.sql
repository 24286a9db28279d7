-- The ten most visited pages, and the ten top categories of each product event, before the hold-out.
{{ model(group='fitted', fitted=true) }}
with fitted as not materialized (
    from {{ ref('events') }} where occurred_at < (select holdout_start from {{ ref('timeline') }})
),

pages as (
    select coalesce(url, product_id) as page, count(*) as events
    from fitted
    where event_type = 'view' and page is not null
    group by page
    order by events desc, page
    limit 10
),

counted as (
    select 'view' as event_type, page::varchar as value, events from pages
    union all
    select event_type, product.category, count(*)
    from fitted
    join {{ ref('products') }} as product using (product_id)
    where event_type in ('cart', 'purchase', 'remove') and product.category is not null
    group by all
)

select event_type, row_number() over (partition by event_type order by events desc, value) as rank, value
from counted
qualify rank <= 10
order by all
