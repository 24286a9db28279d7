"""The segments' page, in the app and as a file that stands alone."""

from typing import TYPE_CHECKING, Any

import polars as pl
from markupsafe import Markup

from ubp_platform.pages import STATIC, render

if TYPE_CHECKING:
    from ubp_platform.api.vectors import Segments

SHADES, MAX_FLOWS = 5, 12


def described(segments: "Segments", values: pl.DataFrame | None = None) -> dict[str, Any]:
    """`values` has `client_id` and `value`. No id goes on the page."""
    points = segments.map
    if values is None:
        points = points.with_columns(value=pl.lit(None, pl.Float64))
    else:
        points = points.join(values, "client_id", "left", maintain_order="left")
    place = pl.col("x", "y").cast(pl.Float64)
    points = points.select(
        "segment",
        (3 + 94 * (place - place.min()) / (place.max() - place.min())).fill_nan(50).round(1).name.keep(),
        risk=(pl.col("churn") * SHADES).floor().clip(0, SHADES - 1).cast(int),
        value=((pl.col("value").rank("min") - 1) * SHADES // pl.col("value").count()).cast(int),
    )
    flows = segments.moves.group_by("previous_segment", "segment").len()
    flows = flows.sort("len", "previous_segment", "segment", descending=[True, False, False]).head(MAX_FLOWS)
    return {
        "segments": segments.summary.to_dicts(),
        "segment_names": dict(segments.summary["segment", "name"].rows()),
        "points": points.sample(fraction=1, shuffle=True, seed=0).rows(),
        "has_values": values is not None,
        "flows": flows.rows(),
        "moved": len(segments.moves),
    }


def standalone_page(segments: "Segments") -> str:
    style = Markup((STATIC / "app.css").read_text("utf-8"))
    facts = {"as_of": segments.as_of, "version": segments.version, "horizon_days": segments.horizon_days}
    return render("segments", style=style, **facts, **described(segments))
