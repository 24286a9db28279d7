-- One row for each event, in numbers and in time order within each client: what the sequence models read.
{{ model(group='features', shards='each') }}
select
    client.client_index::integer as client_index,
    epoch_ms(event.occurred_at) // 1000 as second,
    event.event_type,
    coalesce(product.item_index, page.item_index, search.item_index, 0) as item_index,
    coalesce(event.amount, 0)::float as amount
from {{ ref('events') }} as event
join {{ ref('clients') }} as client using (client_id)
left join {{ ref('items') }} as product on product.product_id = event.product_id
left join {{ ref('items') }} as page on page.url = event.url
left join {{ ref('items') }} as search on search.query = event.query
order by all
