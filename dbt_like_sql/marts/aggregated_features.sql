-- One row for each snapshot: the 166 aggregated features. Prices are buckets, and what never happened is 0.
-- `top_values` says which page or category each rank stands for.
{{ model(group='blocks') }}
{% set product_events = ['cart', 'purchase', 'remove'] %}
with ranked as (
    select
        event.client_id,
        event.occurred_at::date as day,
        event.event_type,
        top.rank,
        product.price_bucket // 25 as quartile,
        count(*) as events,
        count(product.price_bucket) as priced,
        min(product.price_bucket) as min_price,
        max(product.price_bucket) as max_price,
        sum(product.price_bucket)::bigint as price_sum
    from {{ ref('events') }} as event
    left join {{ ref('catalogue') }} as product using (product_id)
    left join {{ ref('top_values') }} as top
        on top.event_type = event.event_type
        and top.value = if(event.event_type = 'view', coalesce(event.url, event.product_id)::varchar, product.category)
    where event.client_id in (select client_id from {{ ref('snapshots') }})
    group by all
),

past as (
    select
        client_id, cutoff, event_type, rank, quartile,
        sum(events)::bigint as events, sum(priced)::bigint as priced, sum(price_sum)::bigint as price_sum,
        min(min_price) as min_price, max(max_price) as max_price
    from {{ ref('snapshots') }}
    join ranked using (client_id)
    where day < cutoff
    group by all
),

{% for event_type in product_events %}
{{ event_type }}_block as (
    select
        client_id,
        cutoff,
        {% for rank in range(1, 11) %}
        {% set only = 'filter (rank = ' ~ rank ~ ')' %}
        sum(events) {{ only }} as category_{{ rank }}_count,
        min(min_price) {{ only }} as category_{{ rank }}_min_price,
        max(max_price) {{ only }} as category_{{ rank }}_max_price,
        sum(price_sum) {{ only }} / sum(priced) {{ only }} as category_{{ rank }}_mean_price,
        {% endfor %}
        {% for quartile in range(4) %}
        sum(events) filter (quartile = {{ quartile }}) as price_quartile_{{ quartile + 1 }}_count,
        {% endfor %}
        sum(events) as events,
        sum(price_sum) / sum(priced) as mean_price
    from past
    where event_type = '{{ event_type }}'
    group by all
),

{% endfor %}
view_block as (
    select
        client_id,
        cutoff,
        {% for rank in range(1, 11) %}
        sum(events) filter (rank = {{ rank }}) as url_{{ rank }}_count,
        {% endfor %}
        sum(events) as events
    from past
    where event_type = 'view'
    group by all
),

search_block as (
    select
        client_id,
        cutoff,
        {% for position in range(1, 17) %}
        avg(vector[{{ position }}]) as query_mean_{{ position }},
        {% endfor %}
    from {{ ref('snapshots') }}
    join {{ ref('events') }} using (client_id)
    join {{ ref('query_vectors') }} using (query)
    where event_type = 'search' and occurred_at < cutoff
    group by all
),

distinct_counts as (
    select
        client_id,
        cutoff,
        {% for event_type in product_events %}
        sum(new_categories) filter (event_type = '{{ event_type }}') as {{ event_type }}_categories,
        {% endfor %}
        sum(new_items) filter (event_type = 'view') as urls
    from {{ ref('snapshots') }}
    join {{ ref('client_days') }} using (client_id)
    where day < cutoff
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
    {{ feature('distinct_counts.urls', 'view_distinct_urls') }}
    {% for event_type in product_events %}
    {% for rank in range(1, 11) %}
    {% for statistic in ['count', 'min_price', 'max_price', 'mean_price'] %}
    {{ taken(event_type, 'category_' ~ rank ~ '_' ~ statistic) }}
    {% endfor %}
    {% endfor %}
    {{ feature('distinct_counts.' ~ event_type ~ '_categories', event_type ~ '_distinct_categories') }}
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
left join distinct_counts using (client_id, cutoff)
order by cutoff, client_id
