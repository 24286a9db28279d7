-- One row for each edge between a product and an entity: its category, its brand and what the knowledge graph says.
{% if config.source.conversations %}
{{ model(group='conversations') }}
with listed as (
    select product_id, min(brand) as brand, min(entity) as entity from {{ ref('stg_products') }} group by all
),

product as (select * replace (product_id::varchar as product_id) from {{ ref('products') }} left join listed using (product_id)),

{% if config.source.knowledge %}
triple as (from {{ ref('stg_knowledge') }} where reject_reason is null),

-- With no column for it, the graph may know a product by its id or its name.
node as (select product_id, unnest(if(entity is null, [product_id, name], [entity])) as entity from product),

edge as (
    select product_id, relation, tail as entity, true as is_head from node join triple on head = node.entity
    union
    select product_id, relation, head, false from node join triple on tail = node.entity
),
{% endif %}

facts as (
    select product_id, 'category' as relation, category as entity, true as is_head, null::varchar as other_product_id
    from product
    union
    select product_id, 'brand', brand, true, null from product
    {% if config.source.knowledge %}
    union
    select edge.*, min(node.product_id) from edge left join node using (entity) group by all
    {% endif %}
)

from facts where entity is not null order by all
{% endif %}
