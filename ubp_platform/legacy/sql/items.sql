-- One row for each thing that an event can be about: a product, else a known URL, else a query. Index 0 is kept for nothing.
{{ model(group='features') }}
with things as (
    select product_id, null as url, null as query from {{ ref('products') }}
    union
    select null, url, null from {{ ref('known_urls') }}
    union
    select null, null, query from {{ ref('events') }} where product_id is null and url is null and query is not null
)

select row_number() over (order by product_id, url, query)::integer as item_index, product_id, url, query
from things
order by item_index
