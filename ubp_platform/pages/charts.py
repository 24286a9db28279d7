"""Where a chart's marks go, in percentages of its box. So it fits any screen, and its text keeps its size."""

from datetime import date
from typing import Any, NamedTuple

import polars as pl
from matplotlib.ticker import EngFormatter, MaxNLocator

MAX_WEEKS, MAX_MONTHS, LABELS = 52, 24, 4


class Columns(NamedTuple):
    bars: list[dict[str, Any]]  # the rows, with `x`, `width`, `y` and `height`; and `y_low` and `y_high`
    levels: list[tuple[float, str]]
    labels: list[tuple[float, date]]


def revenue(weeks: pl.DataFrame) -> Columns:
    shown = pl.concat([weeks.drop_nulls("actual").tail(MAX_WEEKS), weeks.drop_nulls("value")])
    return _columns(shown.with_columns(day="week", size=pl.coalesce("actual", "value")))


def orders(days: pl.DataFrame, as_of: date) -> Columns:
    """By month, up to today, so that a silence shows. With no prices, the size is the number of orders."""
    first = min(days["day"]).replace(day=1)
    months = pl.date_range(first, as_of, "1mo", eager=True).to_frame("day").tail(MAX_MONTHS)
    size = "amount" if days["amount"].count() else "orders"
    sums = days.group_by(pl.col("day").dt.truncate("1mo")).agg(pl.sum("orders"), size=pl.sum(size).cast(pl.Float64))
    rows = months.join(sums, "day", "left", maintain_order="left").fill_null(0)
    return _columns(rows.with_columns(low=pl.lit(None, pl.Float64), high=pl.lit(None, pl.Float64)))


def _columns(rows: pl.DataFrame) -> Columns:
    least, most = rows.select(least=pl.min("size"), most=pl.max_horizontal("size", "high").max()).row(0)
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10], integer=True).tick_values(min(0, least), max(1, most))
    step = 100 / max(len(rows), 6)

    def down(value: Any) -> Any:
        return 100 * (ticks[-1] - value) / (ticks[-1] - ticks[0])

    bars = rows.with_columns(
        x=(pl.int_range(pl.len()) + 0.12) * step,
        width=0.76 * step,
        y=down(pl.col("size").clip(0)),
        height=(down(pl.col("size")) - down(0)).abs(),
        y_low=down(pl.col("low").clip(ticks[0])),
        y_high=down(pl.col("high")),
    ).with_columns(pl.col("x", "width", "y", "height", "y_low", "y_high").round(2))
    labels = bars.gather_every(-(-len(bars) // LABELS))["x", "day"].rows()
    return Columns(bars.to_dicts(), [(round(down(each), 2), EngFormatter(sep="")(each)) for each in ticks], labels)
