-- One row for each change in a customer's attribute, as their events tell it: the value at the end of that day.
{% if config.source.order_attributes %}
{% from 'macros/staged.sql' import staged with context %}
{% from 'macros/verdicts.sql' import verdicts %}
with told as (
    select
        client_id,
        occurred_at,
        {{ 'greatest(occurred_at, known_at)' if config.source.links_customers else 'occurred_at' }}::date as known_on,
        unnest([{{ config.source.order_attributes | map('literal') | join(', ') }}]) as attribute,
        unnest(attributes) as value
    from ({{ verdicts(staged(), ref('timeline'), config.source.duplicates) }})
    where reject_reason is null
),

daily as (
    select client_id, attribute, known_on, max((occurred_at, value))[2] as value
    from told
    where value is not null and known_on < {{ schema.NEVER_KNOWN | literal }}
    group by all
)

from daily
qualify value is distinct from lag(value) over (partition by client_id, attribute order by known_on)
order by all
{% endif %}
