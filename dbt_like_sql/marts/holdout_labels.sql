-- One row for each scored client, hold-out window and label that came true in it.
{{ model(group='features') }}
{% from 'macros/labels.sql' import attributes %}
with bought as (
    select distinct snapshot.client_id, snapshot.cutoff, event.product_id
    from {{ ref('holdout_snapshots') }} as snapshot
    join {{ ref('events') }} as event
        on event.client_id = snapshot.client_id
        and event.occurred_at >= snapshot.cutoff
        and event.occurred_at < snapshot.window_end
    where event.event_type = 'purchase'
),

labelled as (
    select bought.client_id, bought.cutoff, {{ attributes() }}
    from bought
    left join {{ ref('catalogue') }} as product using (product_id)
)

select distinct client_id, cutoff, 'purchase' as event_type, 'any' as task, 0 as position
from bought
union all
select distinct labelled.client_id, labelled.cutoff, 'purchase', candidate.task, candidate.position
from labelled
join {{ ref('holdout_candidates') }} as candidate using (attribute, label)
order by all
