-- One row for each snapshot: the 166 aggregated features. Prices are buckets, and what never happened is 0.
-- `top_values` says which page or category each rank stands for.
{{ model(group='features', shards='each') }}
{% set product_events = ['cart', 'purchase', 'remove'] %}
with past as not materialized (
    select client_id, cutoff, event_type, product_id, url, query
    from {{ ref('events') }}
    join {{ ref('snapshots') }} using (client_id)
    where occurred_at < cutoff
),

by_category as (
    select
        client_id,
        cutoff,
        event_type,
        category,
        price_bucket // 25 as quartile,
        count(*) as events,
        count(price_bucket) as priced,
        min(price_bucket) as min_price,
        max(price_bucket) as max_price,
        sum(price_bucket)::bigint as price_sum
    from past
    left join {{ ref('catalogue') }} using (product_id)
    where event_type in ('cart', 'purchase', 'remove')
    group by all
),

by_page as (
    select client_id, cutoff, coalesce(url, product_id) as page, count(*) as events
    from past
    where event_type = 'view'
    group by all
),

by_type as (
    select
        client_id,
        cutoff,
        event_type,
        {% for quartile in range(4) %}
        sum(if(quartile = {{ quartile }}, events, null)) as price_quartile_{{ quartile + 1 }}_count,
        {% endfor %}
        sum(events) as events,
        count(distinct category) as distinct_categories,
        sum(price_sum) / sum(priced) as mean_price
    from by_category
    group by all
),

top_categories as (
    select
        client_id,
        cutoff,
        event_type,
        {% for rank in range(1, 11) %}
        {% macro only(column) %}if(rank = {{ rank }}, {{ column }}, null){% endmacro %}
        sum({{ only('events') }}) as category_{{ rank }}_count,
        min({{ only('min_price') }}) as category_{{ rank }}_min_price,
        max({{ only('max_price') }}) as category_{{ rank }}_max_price,
        sum({{ only('price_sum') }}) / sum({{ only('priced') }}) as category_{{ rank }}_mean_price,
        {% endfor %}
    from by_category
    join (select event_type, rank, value as category from {{ ref('top_values') }}) using (event_type, category)
    group by all
),

product_blocks as materialized (from by_type left join top_categories using (client_id, cutoff, event_type)),

{% for event_type in product_events %}
{{ event_type }}_block as (from product_blocks where event_type = '{{ event_type }}'),
{% endfor %}

top_pages as (
    select
        client_id,
        cutoff,
        {% for rank in range(1, 11) %}
        sum(if(rank = {{ rank }}, events, null)) as url_{{ rank }}_count,
        {% endfor %}
    from by_page
    join (from {{ ref('top_values') }} where event_type = 'view') on value = page::varchar
    group by all
),

view_block as (
    from (select client_id, cutoff, count(page) as distinct_urls, sum(events) as events from by_page group by all)
    left join top_pages using (client_id, cutoff)
),

search_block as (
    select
        client_id,
        cutoff,
        {% for position in range(1, 17) %}
        avg(vector[{{ position }}]) as query_mean_{{ position }},
        {% endfor %}
    from past
    join {{ ref('query_vectors') }} using (query)
    where event_type = 'search'
    group by all
)

{% macro feature(value, name) %}coalesce({{ value }}, 0)::float as {{ name }},{% endmacro %}
{% macro taken(block, name) %}{{ feature(block ~ '_block.' ~ name, block ~ '_' ~ name) }}{% endmacro %}
select
    client_id,
    cutoff,
    {% for position in range(1, 17) %}
    {{ taken('search', 'query_mean_' ~ position) }}
    {% endfor %}
    {% for rank in range(1, 11) %}
    {{ taken('view', 'url_' ~ rank ~ '_count') }}
    {% endfor %}
    {{ taken('view', 'distinct_urls') }}
    {% for event_type in product_events %}
    {% for rank in range(1, 11) %}
    {% for statistic in ['count', 'min_price', 'max_price', 'mean_price'] %}
    {{ taken(event_type, 'category_' ~ rank ~ '_' ~ statistic) }}
    {% endfor %}
    {% endfor %}
    {{ taken(event_type, 'distinct_categories') }}
    {% for quartile in range(1, 5) %}
    {{ taken(event_type, 'price_quartile_' ~ quartile ~ '_count') }}
    {% endfor %}
    {% endfor %}
    {{ feature('purchase_block.events', 'purchase_count') }}
    {{ feature('view_block.events', 'view_count') }}
    {{ feature('greatest(1 - coalesce(purchase_block.events, 0) / cart_block.events, 0)', 'cart_abandonment_rate') }}
    {{ feature('purchase_block.mean_price', 'purchase_mean_price') }}
from {{ ref('snapshots') }}
{% for block in ['search', 'view'] + product_events %}
left join {{ block }}_block using (client_id, cutoff)
{% endfor %}
order by cutoff, client_id
