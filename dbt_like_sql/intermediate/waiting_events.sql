-- One row for each event of a day that is not yet whole. It joins `events` once its day is.
{% from 'macros/verdicts.sql' import event_columns, verdicts %}
select {{ event_columns() }}
from ({{ verdicts(ref('stg_events'), ref('timeline'), config.source.duplicates) }})
where reject_reason = 'after_as_of'
{% if config.time.as_of %}
    and false  -- those are rejected
{% endif %}
order by all
