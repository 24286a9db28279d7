{# A product's row becomes three: one for each attribute that a task can be about. #}
{% macro attributes() %}
unnest(['product', 'category', 'price']) as attribute,
unnest([product_id::varchar, product.category, product.price_bucket::varchar]) as label
{% endmacro %}

{# The 100 of each attribute most bought in the `is_recent` rows of `purchases`, unless the source gives a task's list itself. #}
{% macro candidates(purchases, products, given) %}
with counted as (
    select attribute, label, count(*) filter (is_recent) as popularity, count(*) as ever
    from (select is_recent, {{ attributes() }} from {{ purchases }} left join {{ products }} as product using (product_id))
    where label is not null
    group by all
),

derived as (
    select
        'propensity_' || replace(attribute, 'product', 'sku') as task,
        attribute,
        label,
        popularity,
        row_number() over (partition by attribute order by popularity desc, ever desc, label) - 1 as position
    from counted
    qualify position < 100
)

select task, attribute, label, popularity::double as popularity, position
from derived
where task not in (select task from {{ given }})
union all
select task, attribute, label, popularity, position
from {{ given }}
where task != 'propensity_new_sku'
{% endmacro %}
