{# The staged rows, with what only shows across files. Each step is left out where the settings have no need of it. #}
{% from 'macros/identity.sql' import identified with context %}
{% set source = config.source %}

{# Under the published ids of their customers and products. #}
{% macro linked() %}
{% if source.links_customers or source.links_products %}
(
    select
        line.* replace (
            {% if source.links_customers %}
            coalesce(customer.client_id, line.client_id) as client_id,
            coalesce(line.reject_reason, if(
                line.client_id is null or (customer.is_shared and event_type in {{ schema.ORDER_EVENTS }}), 'anonymous', null
            )) as reject_reason,
            {% endif %}
            {% if source.links_products %}
            coalesce(product.product_id, line.product_id) as product_id,
            {% endif %}
        ),
        {% if source.links_customers %}
        case
            when line.client_id = device_id and customer.is_shared is not false then {{ schema.NEVER_KNOWN | literal }}::timestamp
            when customer.known_at::date > occurred_at::date then customer.known_at
        end as known_at,
        {% endif %}
    from {{ identified() if source.links_customers else ref('stg_events') }} as line
    {% if source.links_customers %}
    cross join (select as_of from {{ ref('timeline') }})
    -- A link that is learned on a day that waits holds only for that day's rows.
    left join {{ ref('client_aliases') }} as customer
        on customer.alias = line.client_id and (customer.known_at >= as_of and occurred_at < as_of) is not true
    {% endif %}
    {% if source.links_products %}
    left join {{ ref('product_aliases') }} as product on product.alias = line.product_id
    {% endif %}
)
{% else %}
{{ ref('stg_events') }}
{% endif %}
{% endmacro %}

{# Without an id, an order is what a customer bought at one moment. A till's numbers start again, so the day counts too. #}
{% macro order_key() %}
concat(occurred_at::date, ' ', coalesce(order_id, occurred_at::time::varchar))
{% endmacro %}

{# With each order's own discount and refund spread over its lines, by their amounts. #}
{% macro netted() %}
{% if source.has_order_money %}
(
    select line.* exclude (share) replace (
        if(share is null, amount, try_cast(coalesce(amount, 0) + share * (net - lines_amount) as decimal(18, 4))) as amount,
        coalesce(refunded, 0) + coalesce(share * order_refunded, 0) as refunded,
        coalesce(discounted, 0) + coalesce(share * order_discounted, 0) as discounted
    )
    from (
        select line.*, whole.net, whole.lines_amount, whole.order_refunded, whole.order_discounted,
            if(whole.lines_amount = 0, 1 / whole.lines, coalesce(line.amount, 0) / whole.lines_amount) as share
        from {{ linked() }} as line
        left join (from {{ ref('netted_orders') }} where net != lines_amount) as whole
            on whole.client_id = line.client_id and whole.order_key = {{ order_key() }}
            and whole.spread_over = line.event_type and line.reject_reason is null
    ) as line
)
{% else %}
{{ linked() }}
{% endif %}
{% endmacro %}

{# With each refund that names its order as `settled_refunds` has settled it. #}
{% macro staged() %}
{% if source.has_order_ids %}
(
    select line.* replace (
        coalesce(refund.client_id, line.client_id) as client_id,
        if(refund.client_id is null or refund.reject_reason is not null, line.amount, refund.amount) as amount,
        if(refund.client_id is null, line.reject_reason, refund.reject_reason) as reject_reason,
        {% if source.links_customers %}
        if(refund.client_id is null, line.known_at, refund.known_at) as known_at,
        {% endif %}
    )
    from {{ netted() }} as line
    left join {{ ref('settled_refunds') }} as refund
        on refund.source_row = line.source_row and refund.source_file = line.source_file
        and refund.occurred_at = line.occurred_at and refund.event_type = line.event_type
        and refund.product_id is not distinct from line.product_id
        and coalesce(line.reject_reason, 'anonymous') = 'anonymous'
)
{% else %}
{{ netted() }}
{% endif %}
{% endmacro %}
