-- One row for each product, with its price bucket.
{{ model(group='features') }}
select
    product.*,
    case when product.price is not null then coalesce(bucket.price_bucket, 0) end as price_bucket
from {{ ref('products') }} as product
asof left join {{ ref('price_buckets') }} as bucket on product.price >= bucket.lowest_price
order by product.product_id
