-- One row for each event of a day that is not yet whole. It joins `events` once its day is.
{% from 'macros/staged.sql' import staged with context %}
{% from 'macros/verdicts.sql' import event_columns, verdicts %}
select {{ event_columns() }}{{ ', known_at' if config.source.links_customers }}
from ({{ verdicts(staged(), ref('timeline'), config.source.duplicates) }})
where reject_reason = 'after_as_of'
{% if config.time.as_of %}
    and false  -- those are rejected
{% endif %}
order by all
