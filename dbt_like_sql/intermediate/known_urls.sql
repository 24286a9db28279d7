-- One row for each page that the models can tell apart: the most visited before the hold-out.
{{ model(group='fitted', fitted=true) }}
select url
from {{ ref('events') }}
where product_id is null and url is not null and occurred_at < (select holdout_start from {{ ref('timeline') }})
group by url
order by count(*) desc, url
limit {{ config.features.max_vocabulary }}
