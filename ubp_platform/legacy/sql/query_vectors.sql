-- One row for each distinct query, with 16 numbers: its codes if it is quantised, or else its words hashed and counted.
{{ model(group='features') }}
with queries as (
    select
        query,
        regexp_full_match(query, '\[[\d\s]+\]') as is_quantised,
        regexp_extract_all(lower(query), '[\pL\pN]+') as words
    from (select distinct query from {{ ref('events') }} where query is not null)
)

select
    query,
    if(
        is_quantised,
        [coalesce(try_cast(words[position] as integer), 0) for position in range(1, 17)],
        [len([word for word in words if md5(word)[1] = printf('%x', slot)])::integer for slot in range(16)]
    ) as vector
from queries
order by query
