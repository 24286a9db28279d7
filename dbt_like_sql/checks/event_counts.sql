-- One row for each shard, day and event type: how many events were kept, and how many of them repeat another exactly.
{{ model(shards='each') }}
{% from 'macros/verdicts.sql' import event_columns %}
select
    occurred_at::date as day,
    event_type,
    count(*) as events,
    count(*) - count(distinct hash({{ event_columns() }})) as repeats
from {{ ref('events') }}
group by all
order by all
