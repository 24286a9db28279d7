-- One row for each row of the feedback, with its conversation's customer, and with the reason if it is rejected.
{% if config.source.feedback %}
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import named %}
with judged as (
    select
        source.* exclude (client_id),
        known.client_id,
        {{ named("coalesce(feedback, 'not_said')", schema.FEEDBACK_NAMES) }} as opinion,
        case
            when broken_line is not null then ['malformed_line', broken_line]
            when left_out is not null then [left_out, null]
            when known.conversation_id is null then ['unknown_conversation', null]
            when product_id is null then ['missing_product', null]
            when opinion is null then ['unknown_feedback', feedback]
        end::varchar[] as verdict
    from source
    left join (select distinct conversation_id, client_id from {{ ref('stg_conversations') }}) as known
        on known.conversation_id = source.conversation_id
)

select
    source_file,
    source_row,
    verdict[1] as reject_reason,
    verdict[2] as reject_value,
    client_id,
    if(verdict is null, conversation_id, null) as conversation_id,
    if(verdict is null, product_id::varchar, null) as product_id,
    if(verdict is null, opinion, null) as feedback
from judged
order by source_file, source_row
{% endif %}
