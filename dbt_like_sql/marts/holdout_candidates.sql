-- One row for each label that is scored: the most bought in the first hold-out window.
-- The new products are the 20 most bought there that nobody had bought before.
{{ model(group='features') }}
{% from 'macros/labels.sql' import candidates %}
with purchases as (
    select product_id, occurred_at >= holdout_start as held_out
    from {{ ref('events') }}, {{ ref('timeline') }}
    where event_type = 'purchase' and occurred_at < scored_start
),

new_products as (
    select
        'propensity_new_sku' as task,
        'product' as attribute,
        product_id::varchar as label,
        count(*)::double as popularity,
        row_number() over (order by count(*) desc, product_id) - 1 as position
    from purchases
    where product_id is not null
    group by product_id
    having bool_and(held_out)
    qualify position < 20
)

from ({{ candidates('(select product_id, true as is_recent from purchases where held_out)', ref('catalogue'), ref('stg_candidates')) }})
union all
{% if config.source.read_targets %}
from {{ ref('stg_candidates') }} where task = 'propensity_new_sku'
union all
from new_products where task not in (select task from {{ ref('stg_candidates') }})
{% else %}
-- A given list of new products is about the weeks after the data, and not about our own hold-out.
from new_products
{% endif %}
order by task, position
