-- One row: into how many shards the clients are split, so that the work on each fits in compute.memory_gb.
with sizes as (
    select
        (select sum(events) from {{ ref('daily_counts') }}) as events,
        (select count(*) from {{ ref('stg_requested_clients') }}) as listed,
        (
            select approx_count_distinct(client_id)
            from {{ ref('stg_events') }}
            where not exists (from {{ ref('stg_requested_clients') }})
        ) as unlisted
)

select
    {% if config.compute.shards %}
    {{ config.compute.shards }} as shards
    {% else %}
    ceil(greatest(events / 4e6, (listed + unlisted) / 25e3, 1e-9) / {{ config.compute.memory_gb }})::integer as shards
    {% endif %}
from sizes
