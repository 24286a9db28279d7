-- One row for each source file, event type, currency and fate: the money of its orders' rows, and what they lack.
{% from 'macros/staged.sql' import staged with context %}
{% from 'macros/verdicts.sql' import verdicts %}
{% set source = config.source %}
with valued as (
    select
        * replace ({{ 'reject_reason' if config.time.as_of else "nullif(reject_reason, 'after_as_of')" }} as reject_reason),
        coalesce(amount, list_price * coalesce(quantity, if(event_type = 'return', -1, 1))) as worth
    from ({{ verdicts(staged(), ref('timeline'), source.duplicates) }})
    -- A line with no amount is valued at the catalogue's price. The challenge's prices are only buckets.
    left join (
        select product_id, min(price) as list_price from {{ ref('stg_products') }} where {{ not source.challenge }} group by all
    ) using (product_id)
    where event_type in {{ schema.ORDER_EVENTS }}
)

select
    source_file,
    event_type,
    currency,
    reject_reason,
    count(*) as rows,
    count(amount) as priced,
    sum(worth)::double as worth,
    {% for name in ['discounted', 'refunded'] %}
    {{ 'sum(%s)' % name if source.money else 'null::double' }} as {{ name }},
    {% endfor %}
    count(*) - count(worth) as without_price,
    min(source_row) filter (worth is null) as first_without_price,
    {% set lacks = 'lacks_quantity' if source.events else 'false' %}
    count(*) filter ({{ lacks }}) as without_quantity,
    min(source_row) filter ({{ lacks }}) as first_without_quantity,
    count(quantity) as with_quantity,
    sum(quantity)::double as units
from valued
group by all
order by all
