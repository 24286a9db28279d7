-- One row for each day: the orders that have no customer, and their net revenue.
{% if not config.source.has_only_conversations %}
{% from 'macros/staged.sql' import order_key, staged with context %}
{% set source = config.source %}
with lines as (
    select line.*, {{ order_key() }} as order_key
    from {{ staged() }} as line, {{ ref('timeline') }} as timeline
    where reject_reason = 'anonymous' and reject_value is null and event_type in {{ schema.ORDER_EVENTS }}
        and occurred_at >= first_day and occurred_at < as_of
    {% if source.duplicates != 'keep' %}
    -- A line that several files have counts in the first of them.
    qualify source_file = min(source_file) over (partition by order_key, event_type, product_id, amount)
        {% if source.duplicates == 'drop' %}
        and row_number() over (partition by order_key, event_type, product_id, amount order by source_file, source_row) = 1
        {% endif %}
    {% endif %}
),

orders as (
    select
        occurred_at::date as day,
        bool_or(event_type = 'purchase') as is_order,
        {% if source.has_order_money %}
        coalesce(max(abs(order_amount)) * if(is_order, 1, -1), sum(amount), 0) as gross,
        if(is_order, greatest(
            gross * (1 - coalesce(max(order_discount_share), 0)) - coalesce(max(abs(order_discount)), 0)
                - greatest(coalesce(max(abs(order_refund)), 0) - coalesce(sum(refunded), 0), 0),
            0
        ), gross)::decimal(18, 4) as revenue
        {% else %}
        coalesce(sum(amount), 0) as revenue
        {% endif %}
    from lines
    group by day, order_key
)

select day, count_if(is_order)::bigint as orders, sum(revenue)::double as revenue from orders group by day order by day
{% endif %}
