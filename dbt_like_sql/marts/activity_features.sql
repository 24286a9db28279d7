-- One row for each snapshot: how lately, how long, how often and how much, for each event type.
-- The amount of purchases is net of returns and adjustments.
-- Decayed sums add whole millionths, so that the order of the rows cannot change them.
{{ model(group='features', shards='each') }}
{% set half_lives = [3, 7, 28, 112] %}
with past as (
    select client_id, cutoff, client_days.* exclude (client_id), cutoff - day as age_days
    from {{ ref('snapshots') }}
    join {{ ref('client_days') }} using (client_id)
    where day < cutoff
),

by_type as (
    select
        client_id,
        cutoff,
        event_type,
        1 as ever,
        sum(events) as events,
        count(*) as active_days,
        sum(new_items) as distinct_items,
        sum(new_categories) as distinct_categories,
        sum(price_sum) / sum(priced) as mean_price_bucket,
        sum(amount) as amount,
        min(age_days) as days_since_last,
        max(age_days) as days_since_first,
        100 / min(age_days) as recency,
        (max(age_days) - min(age_days)) / nullif(count(*) - 1, 0) as mean_gap_days,
        100 * count(*) / (max(age_days) + 14) as active_day_rate,
        {% for days in half_lives %}
        sum((1e6 * events * 0.5 ** (age_days / {{ days }}))::bigint) / 1e6 as events_half_life_{{ days }}d,
        sum((1e6 * 0.5 ** (age_days / {{ days }}))::bigint) / 1e6 as active_days_half_life_{{ days }}d,
        {% endfor %}
    from past
    group by all
)

{% set statistics = [
    'ever', 'events', 'active_days', 'distinct_items', 'distinct_categories', 'mean_price_bucket', 'amount',
    'days_since_last', 'days_since_first', 'recency', 'mean_gap_days', 'active_day_rate',
] %}
select
    snapshot.client_id,
    snapshot.cutoff,
    {% for event_type in schema.EVENT_TYPES %}
    {% for name in statistics %}
    {% set returned = ' + coalesce(corrections.amount, 0)' if (event_type, name) == ('purchase', 'amount') else '' %}
    greatest({{ event_type }}_row.{{ name }}{{ returned }}, 0)::float as {{ event_type }}_{{ name }},
    {% endfor %}
    {% for days in half_lives %}
    {% for name in ['events_half_life_' ~ days ~ 'd', 'active_days_half_life_' ~ days ~ 'd'] %}
    coalesce({{ event_type }}_row.{{ name }}, 0)::float as {{ event_type }}_{{ name }},
    {% endfor %}
    {% endfor %}
    {% endfor %}
from {{ ref('snapshots') }} as snapshot
{% for event_type in schema.EVENT_TYPES %}
left join (from by_type where event_type = '{{ event_type }}') as {{ event_type }}_row using (client_id, cutoff)
{% endfor %}
left join (
    select client_id, cutoff, sum(amount) as amount from by_type where event_type in {{ schema.CORRECTIONS }} group by all
) as corrections using (client_id, cutoff)
order by snapshot.cutoff, snapshot.client_id
