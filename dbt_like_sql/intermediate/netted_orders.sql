-- One row for each order: its lines' amount, what the order as a whole takes off, and whether its own total agrees.
{% if config.source.has_order_money %}
{% from 'macros/staged.sql' import linked, order_key with context %}
with lines as (
    select *, {{ order_key() }} as order_key, reject_reason is null as is_kept
    from {{ linked() }}
    where event_type in {{ schema.ORDER_EVENTS }} and client_id is not null
        and coalesce(reject_reason, '') not in ('overlap', 'earlier_version')
),

-- A credit note is an order of returns. Beside purchases, a return's total and discount are not the order's.
typed as (
    select
        *,
        if(bool_or(event_type = 'purchase') over (partition by client_id, order_key), 'purchase', 'return') as spread_over
    from lines
),

summed as (
    select
        client_id,
        order_key,
        spread_over,
        min(source_file) as source_file,
        min(source_row) as source_row,
        count(*) filter (is_kept and event_type = spread_over) as lines,
        count(*) filter (is_kept and event_type = spread_over and amount is null) as unpriced_lines,
        coalesce(sum(amount) filter (is_kept and event_type = spread_over), 0)::double as lines_amount,
        coalesce(sum(amount) filter (is_kept and event_type = 'adjustment'), 0)::double as adjustments,
        coalesce(sum(amount) filter (is_kept and event_type = 'return'), 0)::double as returns,
        coalesce(sum(amount) filter (reject_reason = 'cancelled' and event_type = 'purchase'), 0)::double as cancelled,
        coalesce(sum(amount) filter (reject_reason in ('not_product', 'gift_card')), 0)::double as not_revenue,
        coalesce(sum(refunded) filter (is_kept), 0) as line_refunds,
        coalesce(sum(charge) filter (is_kept or reject_reason in ('not_product', 'gift_card')), 0) as line_charges,
        {% for name in ['discount', 'discount_share', 'refund', 'charge', 'amount', 'subtotal', 'total'] %}
        max(abs(order_{{ name }})) filter (event_type != 'return' or spread_over = 'return') as order_{{ name }},
        {% endfor %}
    from typed
    group by all
    having lines > 0
),

netted as (
    select
        *,
        coalesce(order_amount - adjustments - line_refunds, abs(lines_amount)) as gross,
        least(gross, coalesce(order_discount, 0) + coalesce(order_discount_share * (gross + line_refunds), 0))
            as order_discounted,
        -- An order's refund includes what its lines say of it.
        if(
            spread_over = 'purchase',
            least(gross - order_discounted, greatest(coalesce(order_refund, 0) - line_refunds - cancelled, 0)),
            0
        ) as order_refunded,
        (gross - order_discounted - order_refunded) * if(spread_over = 'return', -1, 1) as net
    from summed
),

-- Shops differ in whether a total still has what was refunded or cancelled, and what is not revenue.
compared as (
    select
        *,
        coalesce(order_total, order_subtotal) as stated,
        lines_amount + line_refunds
            + if(order_total is null, 0, adjustments - order_discounted + line_charges + coalesce(order_charge, 0))
            as expected,
        [0, -line_refunds - order_refunded, cancelled, returns, adjustments * if(order_total is null, 1, -1)] as allowed
    from netted
)

select
    client_id,
    order_key,
    spread_over,
    source_file,
    source_row,
    lines,
    lines_amount,
    order_discounted,
    order_refunded,
    net,
    stated,
    expected + not_revenue as expected,
    if(spread_over = 'purchase' and unpriced_lines < lines, list_min(list_transform(
        allowed, lambda part: least(abs(expected + part - stated), abs(expected + not_revenue + part - stated))
    )) <= greatest({{ schema.ROUNDING }} * (lines + 1), {{ schema.ROUNDING_SHARE }} * stated), null) as agrees
from compared
order by client_id, order_key
{% endif %}
