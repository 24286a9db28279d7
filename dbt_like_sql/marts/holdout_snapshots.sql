-- One row for each scored client and hold-out window. Vectors are taken at the first window's start.
-- Clients with no event by then are scored only if they were asked for by name, as in the challenge.
{{ model(group='features') }}
with scored as (
    select
        client_id,
        client_index,
        coalesce(first_event_at < holdout_start, false) as has_history,
        coalesce(first_purchase_at < holdout_start, false) as has_bought
    from {{ ref('clients') }}, {{ ref('timeline') }}
    where is_requested and (has_history or exists (from {{ ref('stg_requested_clients') }}))
    order by hash(client_id), client_id
    limit {{ config.checks.max_scored_clients }}
)

select
    client_id,
    client_index,
    has_history,
    has_bought,
    unnest([holdout_start, scored_start]) as cutoff,
    unnest([scored_start, holdout_end]) as window_end
from scored, {{ ref('timeline') }}
order by cutoff, client_id
