{# One mechanism for customers and for products: ids that stand together on a row, or in a table of aliases, are one. #}

{# The staged rows that may tell of a link. A cancelled order still says whose e-mail address it had. #}
{% macro is_telling() %}
coalesce(reject_reason, '') not in {{ schema.MALFORMED_REASONS + ('forgotten', 'anonymous') }}
{% if config.time.as_of %} and occurred_at < {{ config.time.as_of | literal }}{% endif %}
{% endmacro %}

{# The staged rows, each under the first of its ids that is not shared. #}
{% macro identified() %}
(
    select * exclude (shared, own) replace (coalesce(own[1], device_id) as client_id, own as client_ids)
    from (
        select *, if(shared is null, client_ids, list_filter(client_ids, lambda id: id not in shared)) as own
        from {{ ref('stg_events') }}, (select list(id) as shared from {{ ref('shared_ids') }})
    )
)
{% endmacro %}

{# Of rows of `id` and `ties`, the ids that tie together too many others to stand for one customer or product. #}
{% macro too_many_ties(ties) %}
select id, ties
from {{ ties }}
{% if config.source.max_linked_ids %}
where ties > {{ config.source.max_linked_ids }}
{% else %}
-- A loyal guest has many ids too, but others have nearly as many. A till stands far apart.
where ties > 500 or ties >= (
    select min(ties)
    from (select ties, lag(ties, 1, 1) over (order by ties) as fewer from (select distinct ties from {{ ties }}))
    where ties >= 10 and ties > 2.5 * fewer
)
{% endif %}
{% endmacro %}

{# From `links` of `id`, `other_id` and `learned_at`, and the `seen_at` of the ids that rows stand under: each id,
   the `root` of its group, which is the id that was seen first, and when the two were first `known_at` to be one. #}
{% macro groups(links, seen) %}
with recursive both_ways as (
    select id, other_id, min(learned_at) as learned_at
    from (select id, other_id, learned_at from {{ links }} union all select other_id, id, learned_at from {{ links }})
    where id != other_id
    group by all
),

-- Most further ids lead nowhere else. They stay out of the search, which is held in memory.
ends as (select id from both_ways anti join {{ seen }} using (id) group by id having count(*) = 1),

paths as (from both_ways where id not in (from ends) and other_id not in (from ends)),

reached(id, root, known_at) using key (id) as (
    select id, (coalesce(seen_at, 'infinity'), id), '-infinity'::timestamp
    from (select distinct id from paths) left join {{ seen }} using (id)
    union all
    select id, best[1], best[2]
    from (
        select paths.other_id as id, min((reached.root, greatest(reached.known_at, learned_at))) as best
        from reached join paths using (id)
        group by all
    )
    join recurring.reached as so_far using (id)
    where best < (so_far.root, so_far.known_at)
),

placed as (
    select id, root[2] as root, known_at from reached
    union all
    select id, id, '-infinity' from {{ seen }} anti join reached using (id)
)

from placed
union all
select both_ways.id, root, greatest(known_at, learned_at)
from both_ways semi join ends using (id) join placed on placed.id = other_id
{% endmacro %}
