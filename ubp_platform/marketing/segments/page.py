"""The segments on one page, which stands alone."""

from pathlib import Path

import jinja2
import polars as pl

from ubp_platform.evaluation.plots import bars

TEMPLATE = Path(__file__).with_name("page.html")


def render_page(summary: pl.DataFrame, moves: pl.DataFrame, as_of: str, horizon_days: int) -> str:
    numbers = [str(each) for each in summary["segment"]]
    shares = {"customers": summary["share"], "revenue": summary["revenue_share"]}
    plots = {
        "Size and worth": bars(
            numbers, {name: each for name, each in shares.items() if each.count()}, "segment", "share"
        ),
        "Who is about to go quiet": bars(numbers, {"churn": summary["churn"]}, "segment", "mean churn of its buyers"),
    }
    flows = (
        moves.group_by("previous_segment", "segment")
        .len()
        .sort("len", "previous_segment", "segment", descending=[True, False, False])
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": lambda share: "" if share is None else f"{share:.0%}",
        "whole": lambda number: "" if number is None else f"{number:,.0f}",
    }
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        segments=summary.to_dicts(),
        names=dict(summary["segment", "name"].rows()),
        plots=plots,
        flows=flows.rows(),
        as_of=as_of,
        horizon_days=horizon_days,
    )
