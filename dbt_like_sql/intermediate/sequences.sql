-- One row for each event, in numbers and in time order within each client: what the sequence models read.
{{ model(group='features', shards='each') }}
select
    client.client_index::integer as client_index,
    {% if config.source.has_order_ids %}
    -- An order's lines of one day are one basket, at the time of the first.
    epoch_ms(if(event.order_id is null, event.occurred_at, min(event.occurred_at) over (
        partition by client_id, event.order_id, event.event_type, event.occurred_at::date
    ))) // 1000 as second,
    event.event_type,
    hash(event.order_id) as basket,
    {% else %}
    epoch_ms(event.occurred_at) // 1000 as second,
    event.event_type,
    {% endif %}
    coalesce(product.item_index, page.item_index, search.item_index, 0) as item_index,
    coalesce(event.amount, 0)::float as amount,
    {% if config.source.links_customers %}
    (event.known_at::date - date '1970-01-01')::integer as known_on
    {% endif %}
from {{ ref('events') }} as event
-- With an inner join here, DuckDB would expect few events, and build its hash tables of them.
semi join {{ ref('clients') }} using (client_id)
left join {{ ref('clients') }} as client using (client_id)
left join (from {{ ref('items') }} where url is not null) as page on page.url = event.url
left join (from {{ ref('items') }} where query is not null) as search on search.query = event.query
left join {{ ref('items') }} as product on product.product_id = event.product_id
order by all
