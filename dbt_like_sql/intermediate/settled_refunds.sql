-- One row for each refund that is settled otherwise than it is written, by the order that it names.
-- The order gives it a missing customer or amount. Nothing is taken off twice, nor more than was paid.
{% if config.source.has_order_ids %}
{% from 'macros/staged.sql' import netted with context %}
{% set is_linked = config.source.links_customers %}
with lines as not materialized (from {{ netted() }} where order_id is not null),

claims as (
    select
        source_file,
        source_row,
        occurred_at,
        event_type,
        order_id,
        product_id,
        if(reject_reason is null {{ 'and known_at is distinct from ' ~ schema.NEVER_KNOWN | literal if is_linked }}, client_id, null)
            as written_for,
        count(*) as lines,
        -sum(amount) as written,
        -sum(coalesce(quantity, -1)) as units
    from lines
    where (event_type = 'return' or (event_type = 'adjustment' and amount < 0))
        and coalesce(reject_reason, 'anonymous') = 'anonymous'
    group by all
),

bought as (
    select *, reject_reason is null as is_kept
    from lines
    semi join claims using (order_id)
    where event_type = 'purchase' and coalesce(reject_reason, 'cancelled') = 'cancelled'
),

orders as (
    select
        client_id,
        order_id,
        min(occurred_at) as ordered_at,
        {{ 'max(known_at)' if is_linked else 'null::timestamp' }} as known_at,
        not bool_or(is_kept) as is_cancelled,
        sum(amount) filter (is_kept) as paid,
        coalesce(sum(amount) filter (not is_kept), 0) as cancelled,
        {{ 'coalesce(sum(refunded) filter (is_kept), 0)::decimal(18, 4)' if config.source.money else 0 }} as refunded,
        count(*) over (partition by order_id) as namesakes
    from bought
    group by client_id, order_id
),

products as (
    select client_id, order_id, product_id, not bool_or(is_kept) as is_gone, sum(amount) / sum(coalesce(quantity, 1)) as price
    from bought
    group by all
),

matched as (
    select
        claim.*,
        orders.* exclude (order_id),
        -- A coupon, or something else that was handed back at the till, is part of the order itself.
        occurred_at <= ordered_at and (event_type = 'adjustment' or (claim.product_id is not null and is_gone is null))
            as is_part,
        is_cancelled or coalesce(is_gone, false) as is_void,
        coalesce(written, if(claim.product_id is null, paid + refunded + cancelled, units * price))::decimal(18, 4) as claimed
    from claims as claim
    join orders on orders.order_id = claim.order_id and occurred_at::date >= ordered_at::date
        and coalesce(written_for = orders.client_id, namesakes = 1)
    left join products on products.client_id = orders.client_id and products.order_id = claim.order_id
        and products.product_id = claim.product_id
),

counted as (
    select
        *,
        greatest(paid - coalesce(sum(claimed) filter (is_part and event_type = 'adjustment') over whole, 0), 0) as most,
        sum(claimed) filter (not is_part and not is_void) over so_far
            - refunded - if(bool_or(claimed > 0 and product_id is null and not is_part) over whole, cancelled, 0) as total,
        case
            when is_void then 0
            when is_part or paid is null or claimed is null then claimed
            else least(greatest(total, 0), most) - least(greatest(total - claimed, 0), most)
        end as taken
    from matched
    window
        whole as (partition by client_id, order_id),
        so_far as (whole order by occurred_at, product_id nulls last, source_file, source_row rows unbounded preceding)
)

select
    source_file,
    source_row,
    occurred_at,
    event_type,
    product_id,
    client_id,
    if(known_at::date > occurred_at::date, known_at, null) as known_at,
    (-taken / lines)::decimal(18, 4) as amount,
    case
        when is_void and is_part then 'cancelled'
        when taken = 0 and (is_void or claimed > 0) then 'already_refunded'
    end as reject_reason
from counted
where taken is distinct from written or written_for is null or is_void
order by all
{% endif %}
