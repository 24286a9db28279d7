"""Counting once the rows that several files have, as daily exports do that each reach a little way back.

Equal rows alone prove nothing: a second unit is often a second line, and a large export is split anywhere. Two files
overlap on a day if most rows of the one are in the other: over the hours that both cover, or in the orders that both
have. The row of the file that was saved later counts, so that a correction or a cancellation takes effect.
"""

import math
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ubp_platform.files import replacing
from ubp_platform.warehouse.engine import Warehouse, scan

MIN_SHARED = 0.8
ROWS_PER_GB = 3_000_000
COPYING_SECONDS = 600  # files that were saved closer together may have been copied, in any order

_STAGED = """
    create temp view staged as
    select *, occurred_at::date as day
    from ({rows})
    join parts using (part)
    where coalesce(reject_reason, 'overlap') in ('overlap', 'cancelled')
"""
# The days on which several files have events of one type, or had, in turns of a bounded number of rows.
_TURNS = """
    with counts as (
        select day, event_type, file, count(*) as rows, count_if(reject_reason = 'overlap') as marks
        from staged
        where occurred_at >= (select min(day)::timestamp from days)
        group by all
    ),
    shared as (
        select day, event_type, sum(sum(rows)) over (order by day) // $rows_per_turn as turn
        from counts semi join days using (day)
        group by day, event_type
        having count(*) > 1 or sum(marks) > 0
    )
    select min(day), list(hash(day, event_type)) from shared group by turn
"""
_FILES = """
    create temp table files as select file, generation, modified, max(occurred_at) as ends_at from staged group by all
"""
_CHANGES = f"""
    with lines as materialized (
        select part, position, file, day, client_id, occurred_at, order_id, reject_reason,
            -- An order's id tells that a line is the same, though its quantity or amount was corrected.
            hash(client_id, occurred_at, event_type, order_id, coalesce(product_id::varchar, name), url, query,
                if(order_id is null, hash(quantity, amount), 0)) as line
        from staged
        -- No join, since DuckDB may choose to hold the whole log as its lookup side.
        where occurred_at >= $first_day and list_contains($shared, hash(day, event_type))
    ),
    repeated as materialized (
        from lines where line in (select line from lines group by line having min(file) != max(file))
    ),
    copies as materialized (
        select *,
            lead(file) over (partition by line, copy order by generation, ends_at::date, modified, file) as later
        from (
            select *, row_number() over (partition by file, line order by part, position) as copy from repeated
        ) join files using (file)
        qualify later is not null
    ),
    spans as (select file, day, min(occurred_at) as first, max(occurred_at) as last from lines group by all),
    pairs as (
        select day, copies.file, later, count(*) as copies, any_value(client_id) as client,
            count(distinct client_id) = 1 and (one.last = other.first or other.last = one.first) as is_at_a_cut,
            greatest(one.first, other.first) as first, least(one.last, other.last) as last
        from copies
        join spans as one using (file, day)
        join (select * rename (file as later) from spans) as other using (later, day)
        group by day, copies.file, later, one.first, one.last, other.first, other.last
    ),
    sides as (
        select day, pairs.file, later, copies, is_at_a_cut, lines.file as side, count(*) as rows,
            count(*) filter (client_id = client) as rows_of_client
        from (select *, unnest([file, later]) as side from pairs) as pairs
        join (select *, file as side from lines) as lines using (day, side)
        where occurred_at between first and last
        group by all
    ),
    orders as (select file, day, order_id, count(*) as rows from lines where order_id is not null group by all),
    overlapping as (
        select day, file, later
        from pairs
        join orders as one using (file, day)
        join (select * rename (file as later) from orders) as other using (later, day, order_id)
        group by day, file, later, copies
        having copies >= {MIN_SHARED} * sum(greatest(one.rows, other.rows))
        union
        select day, file, later from sides
        group by day, file, later, copies, is_at_a_cut
        -- Where one file ends and the other begins, an order may have been split, unless both have nearly all of it.
        having copies >= {MIN_SHARED} * greatest(min(rows), if(is_at_a_cut, max(rows_of_client), 0))
    ),
    wanted as (
        select part, position from copies semi join overlapping using (day, file, later)
        where reject_reason is distinct from 'cancelled'
    ),
    marked as (select part, position from lines where reject_reason = 'overlap')

    (from wanted except from marked) union all (from marked except from wanted)
"""


class Part(NamedTuple):
    path: Path
    file: str  # that it was made from. The slices of one database table have the same
    modified: float


def mark_overlaps(warehouse: Warehouse, parts: list[Part], changed: list[Path]) -> None:
    """`changed` are the parts that have come or gone. The other days keep the marks that they have."""
    listed = pl.DataFrame([(str(path), *rest) for path, *rest in parts], ["part", "file", "modified"], orient="row")
    is_new_generation = pl.col("modified").diff().fill_null(0) > COPYING_SECONDS
    listed = listed.sort("modified").with_columns(pl.col("file").rank("dense"), generation=is_new_generation.cum_sum())
    with warehouse.connect() as connection:
        connection.from_arrow(listed.to_arrow()).create("parts")
        connection.sql(f"create temp table days as select distinct occurred_at::date as day from ({scan(changed)})")
        numbered = scan([part.path for part in parts], "*, filename as part, file_row_number as position")
        connection.sql(_STAGED.format(rows=numbered))
        limit = math.ceil(ROWS_PER_GB * warehouse.config.compute.memory_gb)
        turns = connection.sql(_TURNS, params={"rows_per_turn": limit}).fetchall()
        if not turns:
            return
        connection.sql(_FILES)
        changes = [connection.sql(_CHANGES, params={"first_day": day, "shared": shared}).pl() for day, shared in turns]
    for (part,), rows in pl.concat(changes).group_by("part"):
        _flip(Path(str(part)), rows["position"])


def _flip(part: Path, positions: pl.Series) -> None:
    reason, is_changed = pl.col("reject_reason"), pl.col("position").is_in(positions.cast(pl.UInt32).implode())
    flipped = pl.when(~is_changed).then(reason).when(reason.is_null()).then(pl.lit("overlap"))
    with replacing(part) as draft:
        rows = pl.scan_parquet(part, glob=False, row_index_name="position")
        rows.with_columns(reject_reason=flipped).drop("position").sink_parquet(draft)
