-- One row for each row of the products table, if there is one.
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import is_not_product, number %}
select product_id, category, name, {{ number('source.price', 'source.decimal') }} as price
from source
where product_id is not null and not {{ is_not_product() }}
