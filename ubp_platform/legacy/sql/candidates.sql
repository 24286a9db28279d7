-- One row for each label that is predicted: the most bought in the two horizons before the as-of date.
{{ model(group='features') }}
{% from 'macros/labels.sql' import candidates %}
{% set purchases %}(
    select product_id, occurred_at >= as_of - {{ 2 * config.time.horizon_days }} as is_recent
    from {{ ref('events') }}, {{ ref('timeline') }}
    where event_type = 'purchase' and occurred_at < as_of
){% endset %}
{{ candidates(purchases, ref('catalogue'), ref('stg_candidates')) }}
order by task, position
