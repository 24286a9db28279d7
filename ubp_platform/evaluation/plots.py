"""The report's plots. Each is one small panel, which a phone shows at full size, as a data URI."""

import base64
import io
from datetime import date

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ubp_platform.history.timeline import DAY

OURS, OTHER = "#1f5fbf", "#7a7a7a"
YEAR_WEEKS = 52
MIN_AUROC_AXIS, MIN_ERROR_AXIS = 0.05, 0.2  # on each side of zero


def loss_curve(points: list[dict[str, float]]) -> str:
    axes = _panel(xlabel="step", ylabel="loss")
    for series, colour in (("training", OTHER), ("validation", OURS)):
        known = [(point["step"], point[series]) for point in points if series in point]
        axes.plot(*zip(*known, strict=True), ".-", color=colour, label=series)
    axes.legend(frameon=False)
    return _encoded(axes)


def calibration(bins: list[dict[str, float]]) -> str:
    axes = _panel(xlabel="predicted churn", ylabel="share that churned")
    axes.plot([0, 1], [0, 1], "--", color=OTHER)
    axes.plot([group["predicted"] for group in bins], [group["observed"] for group in bins], "o-", color=OURS)
    return _encoded(axes)


def lift(bins: list[dict[str, float]]) -> str:
    axes = _panel(xlabel="tenth of customers, highest risk first", ylabel="times the average churn")
    observed = np.array([group["observed"] for group in bins])
    axes.bar(range(1, len(bins) + 1), observed[::-1] / observed.mean(), color=OURS)
    axes.axhline(1, linestyle="--", color=OTHER)
    return _encoded(axes)


def lead_over_time(rows: pl.DataFrame) -> str:
    """Each date's lead with its interval, around a line at zero. The axis never zooms in on a small difference."""
    is_auroc = rows["metric"][-1] == "auroc"
    rows = rows.filter(metric=rows["metric"][-1])
    axes = _panel(ylabel="our lead in AUROC" if is_auroc else "how much less our error is")
    days, unit = rows["as_of"].to_list(), 1 if is_auroc else rows["theirs"].to_numpy().clip(1e-9)
    lead, low, high = (rows[name].to_numpy() / unit for name in ("lead", "lead_low", "lead_high"))
    axes.axhline(0, linestyle="--", color=OTHER)
    axes.vlines(days, low, high, color=OURS, alpha=0.35, linewidth=3)
    axes.plot(days, lead, "o", color=OURS, markersize=4)
    reach = max(MIN_AUROC_AXIS if is_auroc else MIN_ERROR_AXIS, 1.1 * np.nanmax(np.abs([low, high])))
    axes.set(xlim=(min(days) - 3 * DAY, max(days) + 3 * DAY), ylim=(-reach, reach))
    if not is_auroc:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    return _encoded(axes)


def forecast(as_of: date, past: np.ndarray, ahead: list[dict[str, float]]) -> str:
    """Weekly revenue: that of each `past` day, and the weeks `ahead`, with the same weeks a year before."""
    axes, weeks = _panel(2, ylabel="net revenue in a week"), past[len(past) % 7 :].reshape(-1, 7).sum(1)
    numbers = np.arange(-min(len(weeks), YEAR_WEEKS), len(ahead))
    days, is_past = np.datetime64(as_of) + 7 * numbers + 3, numbers < 0
    if len(seen := np.flatnonzero((numbers - YEAR_WEEKS >= -len(weeks)) & (numbers < YEAR_WEEKS))):
        axes.plot(days[seen], weeks[numbers[seen] - YEAR_WEEKS], ":", color=OTHER, label="a year before")
    axes.plot(days[is_past], weeks[numbers[is_past]], color="black", linewidth=1, label="what was sold")
    value, low, high = ([week[name] for week in ahead] for name in ("value", "low", "high"))
    axes.fill_between(days[~is_past], low, high, color=OURS, alpha=0.2, linewidth=0)
    axes.plot(days[~is_past], value, color=OURS, label="forecast, with its 80% interval")
    axes.set_ylim(0)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return _encoded(axes)


def customer_map(points: dict[str, list[float]]) -> str:
    axes = _panel(xlabel="first principal component", ylabel="second principal component")
    days = np.maximum(points["purchase_days"], 1)
    dots = axes.scatter(points["x"], points["y"], c=days, s=4, norm="log", linewidths=0)
    axes.figure.colorbar(dots, label="days with a purchase", format="%g")
    axes.set(xticks=[], yticks=[])
    return _encoded(axes)


def _panel(columns: int = 1, /, **labels: str) -> Axes:
    axes = Figure(figsize=(3.8 * columns, 2.8), layout="constrained").add_subplot(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encoded(axes: Axes) -> str:
    image, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(image, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
