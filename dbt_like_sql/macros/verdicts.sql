{# The staged rows, with the reasons for rejection that only show across files. #}
{% macro verdicts(staged, timeline, duplicates) %}
select
    staged.* exclude (reject_reason),
    case
        when reject_reason is not null then reject_reason
        when occurred_at::date not between timeline.first_day and timeline.last_day then 'stray_date'
        {% if duplicates == 'drop' %}
        when row_number() over (partition by reject_reason, {{ event_columns() }} order by source_file, source_row) > 1
            then 'duplicate'
        {% endif %}
        when occurred_at >= timeline.as_of then 'after_as_of'
    end as reject_reason
from {{ staged }} as staged, {{ timeline }} as timeline
{% endmacro %}

{% macro event_columns() %}
client_id, occurred_at, event_type, product_id, category, name, price, quantity, amount, url, query, order_id
{% endmacro %}
