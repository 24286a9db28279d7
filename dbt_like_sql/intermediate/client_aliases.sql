-- One row for each id of a customer: the id that they are published under, and when the link was learned.
{% if config.source.links_customers %}
{% from 'macros/identity.sql' import groups, identified, is_telling with context %}
with told as materialized (
    select
        client_id,
        client_ids,
        device_id,
        -- Somebody who is known only by a device is a visitor until they buy.
        client_id is distinct from device_id or event_type = 'purchase' as is_customer,
        min(occurred_at) as learned_at
    from {{ identified() }}
    where {{ is_telling() }} and client_id is not null and is_customer
    group by all
),

listed as (
    {% if config.source.client_aliases %}
    select client_id as id, alias as other_id, coalesce(learned_at, '-infinity') as learned_at
    from {{ ref('stg_client_aliases') }}
    where alias not in (select id from {{ ref('shared_ids') }})
    {% if config.time.as_of %} and (learned_at >= {{ config.time.as_of | literal }}) is not true{% endif %}
    {% else %}
    select client_id as id, client_id as other_id, learned_at from told limit 0
    {% endif %}
),

person_links as (
    select client_id as id, unnest(client_ids[2:]) as other_id, learned_at from told union all from listed
),

persons_seen as (
    select id, min(learned_at) as seen_at
    from (
        select client_id as id, learned_at from told where client_id is distinct from device_id
        union all
        select id, null from listed
    )
    group by id
),

persons as ({{ groups('person_links', 'persons_seen') }}),

-- A device merges no two customers: a family may share it.
devices as (
    select
        device_id as id,
        min(root) as root,
        min(root) != max(root) as is_shared,
        min(greatest(learned_at, known_at)) filter (root is not null) as known_at,
        min(learned_at) filter (client_id = device_id) as bought_at
    from told
    left join persons on persons.id = client_id and client_id != device_id
    where device_id is not null and device_id not in (select id from persons)
    group by device_id
),

-- A guest who bought on a device before they had any other id was a customer first.
first_ids as (
    select root, first(id order by bought_at, id) as id, first(known_at order by bought_at, id) as linked_at, min(bought_at) as bought_at
    from devices
    where not is_shared and bought_at < (select seen_at from persons_seen where persons_seen.id = root)
    group by root
),

members as (
    select member.id, root, if(member.id = first_ids.id, first_ids.bought_at, greatest(member.known_at, linked_at)) as known_at
    from (
        select id, root, known_at from persons
        union all
        select id, coalesce(root, id), coalesce(known_at, bought_at) from devices where is_shared is not true
    ) as member
    left join first_ids using (root)
),

-- A customer keeps the id that they were last published under, unless it has turned out to be another's.
kept_ids as (
    select root, published.client_id
    from members as member
    join {{ ref('published_ids') }} as published on published.alias = member.id
    left join (select id, root as its_root from members) as named on named.id = published.client_id
    where coalesce(its_root, root) = root and published.client_id not in (select id from {{ ref('shared_ids') }})
    qualify row_number() over (partition by root order by member.known_at, member.id != root, member.id) = 1
),

names as (
    select root, coalesce(kept.client_id, chosen.id, root) as client_id
    from (select distinct root from members)
    left join (from kept_ids qualify root = min(root) over (partition by client_id)) as kept using (root)
    left join (
        select root, min(id) as id from members semi join listed using (id) anti join listed on other_id = members.id
        group by root
    ) as chosen using (root)
)

select id as alias, client_id, nullif(known_at, '-infinity') as known_at, false as is_shared
from members
join names using (root)
union all
select id, id, null, true from devices where is_shared
order by alias
{% endif %}
