-- One row for each outcome: every source row is kept as an event of some type, or rejected for some reason.
{% from 'macros/verdicts.sql' import event_columns %}
select 'read' as outcome, 'rows' as kind, count(*) as rows from {{ ref('stg_events') }}
union all
select 'kept', event_type, count(*) from {{ ref('events') }} group by all
union all
select 'rejected', reason, count(*) from {{ ref('rejects') }} group by all
union all
select 'repeated', 'rows', count(*) - count(distinct hash({{ event_columns() }})) from {{ ref('events') }}
order by all
