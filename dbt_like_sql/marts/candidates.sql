-- One row for each label that the models learn: the most bought in the two horizons before the hold-out.
{{ model(group='fitted', fitted=true) }}
{% from 'macros/labels.sql' import candidates %}
{% set purchases %}(
    select product_id, occurred_at >= fit_end - {{ 2 * config.time.horizon_days }} as is_recent
    from {{ ref('events') }}, {{ ref('timeline') }}
    where event_type = 'purchase' and occurred_at < fit_end
){% endset %}
{{ candidates(purchases, ref('catalogue'), ref('stg_candidates')) }}
order by task, position
