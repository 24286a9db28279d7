-- One row for each client that the models read: those that get a vector (`is_requested`), and a sample of the others.
{{ model(shards='each') }}
with requested as (
    select client_id from {{ ref('stg_requested_clients') }}
    union
    select client_id
    from (select client_id from {{ ref('client_totals') }} union all select client_id from {{ ref('stg_clients') }})
    where not exists (from {{ ref('stg_requested_clients') }})
),

chosen as (
    select client_id, true as is_requested from requested
    union all
    select client_id, false from {{ ref('sampled_clients') }}
)

select
    client_id,
    -- Each shard numbers its clients within a range of its own, so none waits for another.
    this_shard() * ({{ schema.MAX_CLIENTS }} // shards) + row_number() over (order by client_id) - 1 as client_index,
    is_requested,
    coalesce(events, 0) as events,
    first_event_at,
    first_purchase_at
from chosen
left join {{ ref('client_totals') }} using (client_id), {{ ref('sharding') }}
where shard_of(client_id) = this_shard()
order by client_id
