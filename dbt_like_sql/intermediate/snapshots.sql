-- One row for each requested client, at the as-of date. A feature model that reads this table can be run at any date.
{{ model(shards='each') }}
select client_id, client_index, as_of as cutoff
from {{ ref('clients') }}, {{ ref('timeline') }}
where is_requested
order by client_id
