-- One row for each price bucket, 0 to 99: the percentiles of the prices of products seen before the hold-out.
{{ model(group='fitted', fitted=true) }}
{% if config.source.challenge %}
-- The challenge's prices are buckets already.
select range::integer as price_bucket, range::decimal(18, 4) as lowest_price from range(100)
{% else %}
with percentiles as (
    select quantile_disc(price, [{% for bucket in range(100) %}{{ bucket / 100 }}, {% endfor %}]) as prices
    from {{ ref('products') }}, {{ ref('timeline') }}
    where first_seen_at < holdout_start
)

select min(position - 1)::integer as price_bucket, lowest_price
from percentiles, unnest(prices) with ordinality as bucket(lowest_price, position)
group by lowest_price
order by price_bucket
{% endif %}
