-- One row for each client that has events or is listed. `is_requested` ones get a vector.
with active as (
    select
        client_id,
        count(*) as events,
        min(occurred_at) as first_event_at,
        min(occurred_at) filter (event_type = 'purchase') as first_purchase_at
    from {{ ref('events') }}
    group by client_id
),

requested as (select distinct client_id from {{ ref('stg_requested_clients') }}),

everyone as (
    select client_id from active
    union select client_id from requested
    union select client_id from {{ ref('stg_clients') }}
)

select
    client_id,
    row_number() over (order by client_id) - 1 as client_index,
    client_id in (from requested) or not exists (from requested) as is_requested,
    coalesce(events, 0) as events,
    first_event_at,
    first_purchase_at
from everyone
left join active using (client_id)
order by client_id
