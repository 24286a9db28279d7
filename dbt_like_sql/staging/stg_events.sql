-- One row for each row of the source files: typed, and with the reason if it cannot be an event.
-- It runs once for each file, which it sees as `source`.
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import local_time, number %}
with parsed as (
    select
        source.*,
        {{ local_time('source.timestamp', 'source.date_order') }} as occurred_at,
        {{ number('source.price', 'source.decimal') }} as unit_price,
        {{ number('source.amount', 'source.decimal') }} as line_amount,
        {{ number('source.quantity', 'source.decimal') }} as units,
        coalesce(known.event_type, lower(source.event)) as event_type
    from source
    left join event_names as known on known.name = regexp_replace(lower(source.event), '[\s_.-]', '', 'g')
),

judged as (
    select
        *,
        case
            when broken_line is not null then 'malformed_line'
            when occurred_at is null then 'bad_timestamp'
            when client_id is null then 'anonymous'
            when client_id in (select client_id from forgotten) then 'forgotten'
            when event_type is null then 'missing_event'
            when event_type = 'ignore' then 'ignored_event'
            when (price is not null and unit_price is null)
                or (amount is not null and line_amount is null)
                or (quantity is not null and units is null) then 'bad_number'
            when event_type = 'return' then 'return'
            when event_type = 'purchase' and least(units, unit_price, line_amount) < 0 then 'return'
            when event_type = 'purchase' and units = 0 then 'zero_quantity'
        end as reject_reason
    from parsed
)

select
    source_file,
    source_row,
    reject_reason,
    case reject_reason
        when 'malformed_line' then broken_line
        when 'bad_timestamp' then timestamp
        when 'bad_number' then concat_ws(' | ', price, amount, quantity)
    end as reject_value,
    {% for column, value in {
        'client_id': 'client_id',
        'occurred_at': 'occurred_at',
        'event_type': 'event_type',
        'product_id': 'product_id',
        'category': 'category',
        'name': 'name',
        'price': 'coalesce(unit_price, try_cast(line_amount / nullif(coalesce(units, 1), 0) as decimal(18, 4)))',
        'quantity': 'units',
        'amount': 'coalesce(line_amount, try_cast(unit_price::double * coalesce(units, 1) as decimal(18, 4)))',
        'url': 'url',
        'query': 'query',
    }.items() %}
    if(reject_reason = 'forgotten', null, {{ value }}) as {{ column }},
    {% endfor %}
from judged
