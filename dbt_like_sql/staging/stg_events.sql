-- One row for each row of the source files: typed, and with the reason if it cannot be an event.
-- It runs once for each file, which it sees as `source`.
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import currency_code, is_not_product, is_rounded, local_time, number %}
{% set source = config.source %}
with parsed as (
    select
        source.*,
        {{ local_time('source.timestamp', 'source.date_order') }} as occurred_at,
        {{ number('source.price', 'source.decimal') }} as unit_price,
        {{ number('source.amount', 'source.decimal') }} as line_amount,
        {{ number('source.quantity', 'source.decimal') }} as units,
        {{ currency_code('coalesce(source.currency, source.amount, source.price)') }} as written_in,
        coalesce(known.event_type, lower(source.event)) as named_type
    from source
    left join event_names as known on known.name = regexp_replace(lower(source.event), '[\s_.-]', '', 'g')
),

typed as (
    select
        *,
        if(named_type = 'purchase' and least(units, unit_price, line_amount) < 0, 'return', named_type) as event_type,
        case
            when price is not null and unit_price is null then price_column || ': ' || price
            when amount is not null and line_amount is null then amount_column || ': ' || amount
            when quantity is not null and units is null then quantity_column || ': ' || quantity
        end as bad_number,
        case
            {% for column in ['client_id', 'product_id'] %}
            when {{ is_rounded(column) }} then {{ column }}::varchar
            {% endfor %}
        end as rounded_id,
        case
            {% for currency, rate in source.exchange_rates.items() %}
            when written_in = {{ currency_code(currency | literal) }} then {{ rate }}
            {% endfor %}
            when written_in is null then null
        end::double as rate
    from parsed
),

judged as (
    select
        *,
        case
            when client_id in (select client_id from forgotten) then 'forgotten'
            when broken_line is not null then 'malformed_line'
            when unmatched is not null then 'unmatched_order'
            when typeof(client_id) = 'VARCHAR' and length(client_id::varchar) > {{ schema.MAX_ID_LENGTH }} then 'long_id'
            when occurred_at is null then 'bad_timestamp'
            when client_id is null or client_id in (select client_id from anonymous) then 'anonymous'
            when rounded_id is not null then 'rounded_id'
            when event_type is null then 'missing_event'
            when event_type = 'ignore' then 'ignored_event'
            when bad_number is not null then 'bad_number'
            -- A refund that has a row of its own takes its purchase back, which must then count.
            when event_type = 'purchase' and cancelled_as is not null then 'cancelled'
            when event_type = 'purchase' and units = 0 then 'zero_quantity'
            {% if source.not_products %}
            when {{ is_not_product() }} then 'not_product'
            {% endif %}
            {% if source.currency %}
            when rate is null and written_in != {{ currency_code(source.currency | literal) }} then 'other_currency'
            {% endif %}
        end as reject_reason,
        coalesce(unit_price, try_cast(line_amount / nullif(coalesce(units, 1), 0) as decimal(18, 4))) as each_price,
        coalesce(line_amount, try_cast(unit_price::double * coalesce(units, 1) as decimal(18, 4))) as total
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
            when 'rounded_id' then rounded_id
            when 'bad_number' then bad_number
            when 'cancelled' then cancelled_as
            when 'not_product' then coalesce(product_id::varchar, name)
            when 'other_currency' then written_in
        end as cause
    from judged
)

{% macro converted(money) %}if(rate is null, {{ money }}, try_cast({{ money }} * rate as decimal(18, 4))){% endmacro %}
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
    {% for column, value in {
        'client_id': 'client_id',
        'occurred_at': 'occurred_at',
        'event_type': 'event_type',
        'order_id': 'if(' ~ is_rounded('order_id') ~ ', null, order_id)',
        'product_id': 'product_id',
        'category': 'category',
        'name': 'name',
        'price': converted("if(event_type = 'return', abs(each_price), each_price)"),
        'quantity': "if(event_type = 'return', -abs(units), units)",
        'amount': converted("if(event_type = 'return', -abs(total), total)"),
        'currency': 'if(rate is null and total is not null, written_in, null)',
        'url': 'url',
        'query': 'query',
    }.items() %}
    if(reject_reason = 'forgotten', null, {{ value }}) as {{ column }},
    {% endfor %}
from explained
