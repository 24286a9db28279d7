"""The report's plots, each as a data URI, so that the report is one file."""

import base64
import io
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

OURS, OTHERS, BASELINE = "#1f5fbf", "#8fb1e0", "#8a8a8a"
TOP_FEATURES = 8


def mean_scores(means: dict[str, dict[str, float]], titles: list[str], colours: list[str]) -> str:
    figure, [axes] = _panels(1, columns=1, height=0.9 + 0.32 * len(means))
    for row, (mean, colour) in enumerate(zip(means.values(), colours, strict=True)):
        axes.plot([mean["low"], mean["high"]], [row, row], color=colour, linewidth=3)
        axes.plot(mean["auroc"], row, "o", color=colour, markersize=8)
    axes.set_yticks(range(len(means)), titles, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("mean AUROC over the tasks, with its 95% interval")
    return _encoded(figure)


def loss_curves(curves: dict[str, list[dict[str, float]]]) -> str:
    figure, panels = _panels(len(curves))
    for axes, (title, points) in zip(panels, curves.items(), strict=True):
        for series, colour, label in (("training", BASELINE, "training"), ("validation", OURS, "validation window")):
            axes.plot(
                [point["step"] for point in points if series in point],
                [point[series] for point in points if series in point],
                ".-",
                color=colour,
                label=label,
            )
        axes.set(title=title, xlabel="step", ylabel="loss")
    panels[0].legend(frameon=False)
    return _encoded(figure)


def importance(shares: dict[str, pl.DataFrame]) -> str:
    figure, panels = _panels(len(shares))
    for axes, (title, table) in zip(panels, shares.items(), strict=True):
        top = table.head(TOP_FEATURES).reverse()
        axes.barh(range(len(top)), top["share"], color=OURS)
        axes.set_yticks(range(len(top)), [name[:40] for name in top["feature"]], fontsize=8, parse_math=False)
        axes.set(title=title, xlabel="share of gain")
    return _encoded(figure)


def calibration_and_lift(bins: list[dict[str, float]]) -> str:
    figure, (calibration, lift) = _panels(2, height=3.4)
    predicted, observed = (np.array([group[key] for group in bins]) for key in ("predicted", "observed"))
    calibration.plot([0, 1], [0, 1], "--", color=BASELINE)
    calibration.plot(predicted, observed, "o-", color=OURS)
    calibration.set(title="Calibration", xlabel="predicted churn", ylabel="share that churned")
    lift.bar(range(1, len(bins) + 1), observed[::-1] / observed.mean(), color=OURS)
    lift.axhline(1, linestyle="--", color=BASELINE)
    lift.set(title="Lift", xlabel="tenth of customers, highest risk first", ylabel="times the average churn")
    return _encoded(figure)


def customer_map(points: dict[str, list[float]]) -> str:
    figure, [axes] = _panels(1, columns=1, height=5)
    dots = axes.scatter(
        points["x"], points["y"], c=np.maximum(points["purchase_days"], 1), s=7, norm="log", linewidths=0
    )
    figure.colorbar(dots, label="days with a purchase")
    axes.set(xticks=[], yticks=[], xlabel="first principal component", ylabel="second principal component")
    return _encoded(figure)


def _panels(count: int, columns: int = 2, height: float = 2.7) -> tuple[Figure, list[Any]]:
    rows = -(-count // columns)
    figure = Figure(figsize=(9, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
