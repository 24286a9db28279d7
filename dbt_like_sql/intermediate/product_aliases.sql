-- One row for each earlier or further id of a product, with the id that it is now sold under.
{% set source = config.source %}
{% if source.links_products %}
{% from 'macros/identity.sql' import groups, is_telling, too_many_ties with context %}
with sold as (
    select
        product_id as id,
        min(occurred_at) as seen_at,
        max(occurred_at) as last_sold_at,
        count(*) as lines,
        min(lower(name)) as name,
        arg_min(price, (occurred_at, price)) filter (price > 0) as first_price,
        arg_max(price, (occurred_at, price)) filter (price > 0) as last_price,
        median(price) filter (price > 0) as price
    from {{ ref('stg_events') }}
    where event_type = 'purchase' and product_id is not null and reject_reason is null and {{ is_telling() }}
    group by id
),

{% if source.renamed_products %}
in_turn as (
    select
        sold.* exclude (name),
        coalesce(listed.name, sold.name) as known_as,
        lag(sold) over namesakes as old,
        max(last_sold_at) over (namesakes rows between unbounded preceding and 2 preceding) as others_sold_at,
        lead(seen_at) over namesakes as next_seen_at
    from sold
    left join (select product_id as id, min(lower(name)) as name from {{ ref('stg_products') }} group by id) as listed using (id)
    where known_as is not null
    window namesakes as (partition by known_as order by seen_at, id)
),

-- Sizes and colours may share a name too, but they sell side by side. Here one id stops as the next begins.
renamed as (
    select
        id,
        old.id as other_id,
        lines * least(epoch(last_sold_at - old.last_sold_at) / greatest(epoch(last_sold_at - seen_at), 1), 1) as since
    from in_turn
    where old.last_sold_at < least(seen_at + interval 7 days, last_sold_at) and old.seen_at < seen_at - interval 7 days
        and (others_sold_at >= seen_at - interval 7 days) is not true
        and (next_seen_at <= last_sold_at - interval 7 days) is not true
        and coalesce(least(abs(ln(first_price / old.last_price)), abs(ln(price / old.price))) < ln(1.25), true)
        -- The chance that two ids which sell alike would fall into this order is below one in 1,000.
        and lgamma(old.lines + since + 1) - lgamma(old.lines + 1) - lgamma(since + 1) > ln(1000)
),
{% endif %}

{% if source.has_other_product_ids %}
pairs as (
    select distinct product_id as id, unnest(product_ids[2:]) as other_id from {{ ref('stg_events') }} where {{ is_telling() }}
),

further as (select other_id as id, count(*) as ties from pairs group by all),
{% endif %}

listed as (
    {% if source.product_aliases %}
    select product_id as id, alias as other_id from {{ ref('stg_product_aliases') }}
    {% if config.time.as_of %} where (learned_at >= {{ config.time.as_of | literal }}) is not true{% endif %}
    {% else %}
    select id, id as other_id from sold limit 0
    {% endif %}
),

links as (
    select *, '-infinity'::timestamp as learned_at
    from (
        from listed
        {% if source.renamed_products %}
        union all select id, other_id from renamed
        {% endif %}
        {% if source.has_other_product_ids %}
        union all from pairs where other_id not in (select id from ({{ too_many_ties('further') }}))
        {% endif %}
    )
),

seen as (select id, min(seen_at) as seen_at from (from sold union all by name select id from listed) group by id),

members as ({{ groups('links', 'seen') }})

select
    id as alias,
    -- The id that the table of aliases leads to, or else the newest.
    first(id) over (
        partition by root
        order by id in (select id from listed) and id not in (select other_id from listed) desc, seen_at desc nulls last, id
    ) as product_id
from members
left join seen using (id)
qualify alias != product_id
order by alias
{% endif %}
