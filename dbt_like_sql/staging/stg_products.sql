-- One row for each row of the products table, if there is one.
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import number, other_line %}
select
    product_id,
    category,
    name,
    {{ number('source.price', 'source.decimal') }} as price,
    {% if config.source.conversations %}
    {% set table = config.source.products if not (config.source.challenge or config.source.demo) else none %}
    {% for column in ['brand', 'entity'] %}
    {{ column if table and table[column] else 'null::varchar' }} as {{ column }},
    {% endfor %}
    {% endif %}
from source
where product_id is not null and {{ other_line() }} is null
