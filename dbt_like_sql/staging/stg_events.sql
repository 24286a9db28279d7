-- One row for each row of the source files: typed, and with the reason if it cannot be an event.
-- It runs once for each file, which it sees as `source`. An amount is net of the line's own discount and refund.
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import currency_in, is_rounded, local_time, number, other_line %}
{% set source = config.source %}
with parsed as (
    select
        source.*,
        client_id is null or client_id in (select client_id from anonymous) as is_anonymous,
        {{ local_time('source.timestamp', 'source.date_order') }} as occurred_at,
        {{ number('source.price', 'source.decimal') }} as unit_price,
        {{ number('source.amount', 'source.decimal') }} as line_amount,
        {{ number('source.quantity', 'source.decimal') }} as units,
        coalesce(currency_code, {{ currency_in('coalesce(source.amount, source.price)') }}) as written_in,
        coalesce(known.event_type, lower(source.event)) as named_type,
        {{ other_line() if source.not_products or source.adjustments or source.discounts else 'null' }} as listed_as
    from source
    left join event_names as known on known.name = regexp_replace(lower(source.event), '[\s_.-]', '', 'g')
),

typed as (
    select
        *,
        coalesce(units, blank_quantity, 1) as counted_units,
        coalesce(
            line_amount,
            try_cast(coalesce(unit_price, if(named_type = 'purchase', blank_price, null))::double * counted_units as decimal(18, 4))
        ) as gross,
        named_type in ('return', 'discount') or listed_as = 'discount' or least(units, unit_price, line_amount) < 0
            as is_taken_off,
        case
            when named_type = 'discount' and gross is not null then 'adjustment'
            when named_type in ('purchase', 'return') and listed_as in ('adjustment', 'discount') then 'adjustment'
            when named_type = 'purchase' and is_taken_off then 'return'
            else named_type
        end as event_type,
        case
            when price is not null and unit_price is null then price_column || ': ' || price
            when amount is not null and line_amount is null then amount_column || ': ' || amount
            when quantity is not null and units is null then quantity_column || ': ' || quantity
            {% if source.money %}
            when event_type in {{ schema.ORDER_EVENTS }} then bad_money
            {% endif %}
        end as bad_number,
        case
            {% for column in ['client_id', 'product_id'] %}
            when {{ is_rounded(column) }} then {{ column }}::varchar
            {% endfor %}
        end as rounded_id,
        case
            {% for currency, rate in source.exchange_rates.items() %}
            when written_in = {{ currency | currency_code | literal }} then {{ rate }}
            {% endfor %}
            when written_in is null then null
        end::double as rate,
        if(minor_units is null, rate, coalesce(rate, 1) / minor_units) as factor
    from parsed
),

judged as (
    select
        *,
        -- What would be wrong with it, whoever's it is.
        case
            when rounded_id is not null then 'rounded_id'
            when event_type is null then 'missing_event'
            when event_type = 'ignore' then 'ignored_event'
            when bad_number is not null then 'bad_number'
            -- A return may be marked as refunded or cancelled itself. `settled_refunds` sees that none is taken off twice.
            when event_type = 'purchase' and cancelled_as is not null then 'cancelled'
            when event_type = 'purchase' and unknown_status is not null then 'unknown_status'
            when event_type = 'purchase' and units = 0 then 'zero_quantity'
            when listed_as = 'not_product' then 'not_product'
            {% if source.currency %}
            when rate is null and written_in != {{ source.currency | currency_code | literal }} then 'other_currency'
            {% endif %}
        end as fault,
        case
            when client_id in (select client_id from forgotten) then 'forgotten'
            {% if source.links_customers %}
            when list_has_any(client_ids, (select list(client_id) from forgotten)) then 'forgotten'
            {% endif %}
            when broken_line is not null then 'malformed_line'
            when left_out is not null then left_out
            when unmatched is not null then 'unmatched_order'
            when typeof(client_id) = 'VARCHAR' and length(client_id::varchar) > {{ schema.MAX_ID_LENGTH }} then 'long_id'
            when occurred_at is null then 'bad_timestamp'
            when event_type in {{ schema.CORRECTIONS }} and refused_as is not null then 'cancelled'
            when is_anonymous and (order_id is not null and event_type in {{ schema.CORRECTIONS }}) is not true then 'anonymous'
            when fault is not null then fault
            when is_anonymous then 'anonymous'  -- unless `settled_refunds` finds its customer by its order
        end as reject_reason,
        coalesce(unit_price, try_cast(line_amount / nullif(counted_units, 0) as decimal(18, 4))) as each_price,
        {% if source.money %}
        least(
            abs(gross),
            coalesce(discount, 0) + coalesce(unit_discount * abs(counted_units), 0) + coalesce(discount_share * abs(gross), 0)
        ) as discounted,
        if(is_taken_off, 0, least(
            abs(gross) - discounted, coalesce(refund, (abs(gross) - discounted) * refunded_quantity / nullif(counted_units, 0), 0)
        )) as refunded,
        coalesce(
            try_cast(greatest(abs(gross) - discounted - refunded - coalesce(abs(included_charge), 0), 0 * gross) as decimal(18, 4)),
            -- A refund of no product has only its own total.
            if(is_taken_off and product_id is null, try_cast(coalesce(returned, refund, order_refund, order_amount, order_total) as decimal(18, 4)), null)
        ) as total
        {% else %}
        gross as total
        {% endif %}
    from typed
),

explained as (
    select
        *,
        case reject_reason
            when 'malformed_line' then broken_line
            when 'unmatched_order' then unmatched
            when 'long_id' then left(client_id::varchar, 40)
            when 'bad_timestamp' then coalesce(timestamp, '(blank)')
            when 'anonymous' then fault
            when 'rounded_id' then rounded_id
            when 'bad_number' then bad_number
            when 'cancelled' then coalesce(refused_as, cancelled_as)
            when 'unknown_status' then unknown_status
            when 'not_product' then coalesce(product_id::varchar, name)
            when 'other_currency' then written_in
        end as cause
    from judged
)

{% macro converted(money) %}if(factor is null, {{ money }}, try_cast({{ money }} * factor as decimal(18, 4))){% endmacro %}
{% macro of_a_product(value) %}if(event_type = 'adjustment', null, {{ value }}){% endmacro %}
{% set columns = {
    'client_id': 'client_id',
    'occurred_at': 'occurred_at',
    'event_type': 'event_type',
    'order_id': 'if(' ~ is_rounded('order_id') ~ ', null, order_id)',
    'product_id': of_a_product('product_id'),
    'category': of_a_product('category'),
    'name': "if(event_type = 'adjustment', coalesce(name, product_id::varchar), name)",
    'price': of_a_product(converted("if(event_type = 'return', abs(each_price), each_price)")),
    'quantity': of_a_product("if(event_type = 'return', -abs(units), coalesce(units, blank_quantity))"),
    'amount': converted("if(is_taken_off and event_type in ('return', 'adjustment'), -abs(total), total)"),
    'currency': 'if(rate is null and total is not null, written_in, null)',
    'url': 'url',
    'query': 'query',
} %}
select
    source_file,
    source_row,
    reject_reason,
    -- A malformed row may have its customer's id anywhere.
    case
        when reject_reason not in {{ schema.MALFORMED_REASONS }} or cause is null then cause
        when regexp_matches(cause, (select pattern from forgotten_mentions)) then null
        else cause
    end as reject_value,
    {% macro kept(name, value) %}if(reject_reason = 'forgotten', null, {{ value }}) as {{ name }},{% endmacro %}
    {% for name, value in columns.items() %}
    {{ kept(name, value) }}
    {% endfor %}
    {% for name in ['client_ids', 'device_id'] * source.links_customers + ['product_ids'] * source.has_other_product_ids
        + (['attributes'] if source.order_attributes else []) %}
    {{ kept(name, name) }}
    {% endfor %}
    {% if source.events %}
    {{ kept('lacks_quantity', 'unit_price is not null and coalesce(line_amount, units, blank_quantity) is null') }}
    {% endif %}
    {% if source.money %}
    {% for name in ['discounted', 'refunded', 'charge', 'order_discount', 'order_refund', 'order_charge', 'order_amount', 'order_subtotal', 'order_total'] %}
    {{ kept(name, name ~ ' * coalesce(factor, 1)') }}
    {% endfor %}
    {{ kept('order_discount_share', 'order_discount_share') }}
    {% endif %}
from explained
