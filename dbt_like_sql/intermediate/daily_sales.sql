-- One row for each day and cohort, in each shard: the customers who ordered, and their net revenue.
-- A cohort is the day of a customer's first order.
{{ model(shards='each') }}
with days as (
    select client_id, occurred_at::date as day, bool_or(event_type = 'purchase') as has_ordered, sum(amount) as revenue
    from {{ ref('events') }}
    where event_type in {{ schema.ORDER_EVENTS }}
    group by all
)

select day, least(first_purchase_at::date, day) as cohort, count_if(has_ordered)::bigint as orders,
    coalesce(sum(revenue), 0)::double as revenue
from days
left join {{ ref('client_totals') }} using (client_id)
group by all
order by all
