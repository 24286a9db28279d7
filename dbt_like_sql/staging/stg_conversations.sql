-- One row for each row of the conversations: typed, and with the reason if it cannot be a turn.
{% set table = config.source.conversations %}
{% if table %}
{{ model(group='sources') }}
{% from 'macros/parsing.sql' import is_rounded, local_time, named, number, probability %}
with parsed as (
    select
        source.*,
        {{ named('speaker', schema.SPEAKER_NAMES, table.speakers) }} as spoken_by,
        -- An agent's row often has the agent's own id, so it counts only if the customer never speaks.
        if(
            bool_or(spoken_by = 'customer') over conversation,
            min(client_id) filter (spoken_by = 'customer') over conversation,
            min(client_id) over conversation
        ) as customer,
        min(client_id) filter (spoken_by = 'customer') over conversation
            != max(client_id) filter (spoken_by = 'customer') over conversation as is_shared,
        {{ local_time('source.timestamp', 'source.date_order') }} as occurred_at,
        {{ number('turn', "'.'") if table.turn else 'null' }}::double as place,
        {% for emotion in table.emotions %}
        {{ probability('emotion_' ~ emotion) }} as "{{ emotion }}",
        {% endfor %}
        {% if table.products %}
        if(starts_with(products, '['), try_cast(products as varchar[]), regexp_split_to_array(products, '[,;|]'))
        {% else %}
        null::varchar[]
        {% endif %} as listed
    from source
    window conversation as (partition by conversation_id)
),

judged as (
    select
        *,
        case
            when spoken_by is distinct from 'agent' and client_id in (select client_id from forgotten)
                then ['forgotten', null]
            when broken_line is not null then ['malformed_line', broken_line]
            when left_out is not null then [left_out, null]
            when conversation_id is null then ['missing_conversation', null]
            when customer in (select client_id from forgotten) then ['forgotten', null]
            when {{ is_rounded('conversation_id') }} then ['rounded_id', conversation_id]
            when {{ is_rounded('customer') }} then ['rounded_id', customer::varchar]
            when is_shared then ['several_customers', conversation_id]
            when spoken_by is null then ['unknown_speaker', coalesce(speaker, '(blank)')]
            when spoken_by = 'ignore' then ['ignored_speaker', null]
            {% if table.timestamp %}
            when occurred_at is null then ['bad_timestamp', coalesce(timestamp, '(blank)')]
            {% if config.time.as_of %}
            when occurred_at >= date '{{ config.time.as_of }}' then ['after_as_of', null]
            {% endif %}
            {% endif %}
            {% if table.turn %}
            when place is null then ['bad_number', {{ table.turn | literal }} || ': ' || coalesce(turn, '(blank)')]
            {% endif %}
            {% for emotion, column in table.emotions.items() %}
            when emotion_{{ emotion }} is not null and "{{ emotion }}" is null
                then ['bad_number', {{ column | literal }} || ': ' || emotion_{{ emotion }}]
            {% endfor %}
            {% if table.products %}
            when products is not null and listed is null then ['bad_list', products]
            {% endif %}
            when text is null and coalesce(len(listed), 0) = 0 then ['empty_turn', null]
            when row_number() over (
                partition by conversation_id, place, occurred_at, speaker, text, listed order by source_file, source_row
            ) > 1 then ['duplicate', null]
        end::varchar[] as verdict
    from parsed
)

select
    source_file,
    source_row,
    verdict[1] as reject_reason,
    if(regexp_matches(verdict[2], (select pattern from forgotten_mentions)), null, verdict[2]) as reject_value,
    case
        when verdict[1] = 'forgotten' then null
        when conversation_id is null or is_shared then client_id
        when customer in (select client_id from anonymous) then null
        else customer
    end as client_id,
    -- What a rejected row says is not kept: nobody may know whose it is, to forget it.
    {% for column, value in {
        'conversation_id': 'conversation_id',
        'turn': 'row_number() over (
            partition by conversation_id, verdict is null order by place, occurred_at, source_file, source_row
        ) - 1',
        'occurred_at': 'occurred_at',
        'speaker': 'spoken_by',
        'text': "left(coalesce(text, ''), " ~ schema.MAX_MESSAGE_LENGTH ~ ')',
        'products': "[product_id_of(trim(id)) for id in coalesce(listed, []) if trim(id) != '']"
            if table.products else 'listed',
    }.items() %}
    if(verdict is null, {{ value }}, null) as {{ column }},
    {% endfor %}
    {% for emotion in table.emotions %}
    if(verdict is null, "{{ emotion }}", null) as "{{ emotion }}",
    {% endfor %}
from judged
order by source_file, source_row
{% endif %}
