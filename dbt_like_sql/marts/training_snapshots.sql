-- One row for each training example: a client with history at a past cut-off. Large logs are sampled.
-- The encoders learn from all clients, up to half of them unrequested ones; the stack only from the requested.
{{ model(group='training_data') }}
with drawn_clients as (
    select client_id, client_index, is_requested, first_event_at, first_purchase_at
    from {{ ref('clients') }}
    where first_event_at < (select max(cutoff) from {{ ref('training_cutoffs') }})
    qualify row_number() over (partition by is_requested order by hash(client_id, {{ config.seed }}), client_id)
        <= {{ config.features.max_examples }}
),

examples as (
    select
        client_id,
        client_index,
        cutoff,
        role,
        is_requested,
        coalesce(first_purchase_at < cutoff, false) as has_bought,
        row_number() over (
            partition by role, is_requested order by hash(client_id, cutoff, {{ config.seed }}), client_id, cutoff
        ) as draw
    from drawn_clients
    join {{ ref('training_cutoffs') }} on first_event_at < cutoff
    where is_requested or role = 'encoder'
)

select * exclude (draw)
from examples
qualify row_number() over (partition by role order by draw, is_requested) <= {{ config.features.max_examples }}
order by cutoff, client_id
