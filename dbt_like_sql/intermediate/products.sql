-- One row for each product. An attribute comes from the products table, or else from the earliest event that has it.
{% if config.source.has_only_conversations %}
select product_id, min(category) as category, min(name) as name, min(price) as price, null::timestamp as first_seen_at
from {{ ref('stg_products') }}
group by product_id
{% else %}
with sold as (
    select
        event.*,
        event.occurred_at >= timeline.holdout_start as held_out,
        min(event.occurred_at) over (partition by product_id) as first_seen_at,
        first_seen_at >= timeline.holdout_start as is_new
    from {{ ref('events') }} as event, {{ ref('timeline') }} as timeline
    where product_id is not null and event_type != 'return'
),

described as (
    select
        product_id,
        min(first_seen_at) as first_seen_at,
        first(category order by occurred_at, category) filter (category is not null) as category,
        first(name order by occurred_at, name) filter (name is not null) as name,
        first(price order by occurred_at, price) filter (price > 0) as price
    from sold
    -- The hold-out must not add to what is known of a product that training sees.
    where is_new or not held_out
    group by product_id
),

listed as (
    select product_id, min(category) as category, min(name) as name, min(price) as price
    {% if config.source.links_products %}
    -- What is listed under an earlier id holds until the new one is listed.
    from (
        select listed.* replace (coalesce(later.product_id, listed.product_id) as product_id)
        from {{ ref('stg_products') }} as listed
        left join {{ ref('product_aliases') }} as later on later.alias = listed.product_id
        where (later.product_id in (select product_id from {{ ref('stg_products') }})) is not true
    )
    {% else %}
    from {{ ref('stg_products') }}
    {% endif %}
    group by product_id
)

select
    product_id,
    coalesce(listed.category, described.category) as category,
    coalesce(listed.name, described.name) as name,
    coalesce(listed.price, described.price) as price,
    described.first_seen_at,
    {% if config.source.links_products %}
    aliases
    {% endif %}
from described
full join listed using (product_id)
{% if config.source.links_products %}
left join (select product_id, list(alias order by alias) as aliases from {{ ref('product_aliases') }} group by all) using (product_id)
{% endif %}
{% endif %}
order by product_id
