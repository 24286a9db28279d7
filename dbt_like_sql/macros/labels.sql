{# What each snapshot's client did in the horizon after its cut-off. Only positives have a row. #}
{% macro labels(snapshots, candidates, events, products, horizon_days) %}
with future as (
    select distinct snapshot.client_id, snapshot.cutoff, event.event_type, event.product_id
    from {{ snapshots }} as snapshot
    join {{ events }} as event
        on event.client_id = snapshot.client_id
        and event.occurred_at >= snapshot.cutoff
        and event.occurred_at < snapshot.cutoff + {{ horizon_days }}
    where event.event_type in ('purchase', 'cart')
),

touched as (
    select future.client_id, future.cutoff, future.event_type, {{ attributes() }}
    from future
    left join {{ products }} as product using (product_id)
)

select distinct client_id, cutoff, event_type, 'any' as task, 0 as position
from future
union all
select distinct touched.client_id, touched.cutoff, touched.event_type, candidate.task, candidate.position
from touched
join {{ candidates }} as candidate using (attribute, label)
order by all
{% endmacro %}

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
