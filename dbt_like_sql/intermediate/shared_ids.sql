-- One row for each id that many customers share, such as a till's or noreply@. It merges nobody.
{% if config.source.links_customers %}
{% from 'macros/identity.sql' import is_telling, too_many_ties with context %}
with pairs as (
    select client_id, other_id, min(day) < max(day) as is_regular
    from (
        select client_id, unnest(client_ids[2:]) as other_id, occurred_at::date as day
        from {{ ref('stg_events') }}
        where {{ is_telling() }}
        {% if config.source.client_aliases %}
        union all
        select client_id, alias, null from {{ ref('stg_client_aliases') }}
        {% endif %}
    )
    where client_id != other_id
    group by all
),

further as (select other_id as id, count(*) as ties, count_if(is_regular) as regulars from pairs group by all),

-- A table of aliases may give one customer any number.
own as (select client_id as id, count(*) as ties from pairs where is_regular is not null group by all)

select id, max(ties) as ties
from (
    ({{ too_many_ties('further') }})
    union all
    ({{ too_many_ties('own') }})
    {% if not config.source.max_linked_ids %}
    union all
    -- A guest's ids are each used once. Three lasting accounts under one address are a firm's or the staff's.
    select id, ties from further where regulars >= 3 and contains(id, '@')
    {% endif %}
)
group by id
order by ties desc, id
{% endif %}
