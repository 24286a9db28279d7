-- One row for each shard, day and event type: how many events were kept, and how many of them repeat another exactly.
{{ model(shards='each') }}
{% from 'macros/verdicts.sql' import event_columns %}
select day, event_type, len(hashes) as events, len(hashes) - list_unique(hashes)::bigint as repeats
from (
    select occurred_at::date as day, event_type, list(hash({{ event_columns() }})) as hashes
    from {{ ref('events') }}
    group by all
)
order by all
