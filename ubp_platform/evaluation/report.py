"""The run's report."""

from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from ubp_platform.evaluation.scoring import BASELINES, NEW_DAYS
from ubp_platform.schema import FINAL
from ubp_platform.timeline import DAY, Timeline

TEMPLATE = Path(__file__).with_suffix(".html")
TITLES = {
    FINAL: "Final embedding",
    "aggregated_features": "166 aggregated features",
    "behaviour_features": "Behaviour features",
    "contrastive_embedding": "Contrastive transformer",
    "multitask_embedding": "Multi-task model",
    "propensity_embedding": "Propensity model",
    "pisa_embedding": "PISA: repeat purchases",
    "buhs_embedding": "BUHS: the long tail",
    "jepa4rec_embedding": "JEPA4Rec: product text",
    "velf_embedding": "VELF: cold start",
    "recency_only": "Recency only",
    "rfm_lightgbm": "RFM + LightGBM",
    "churn": "Churn",
    "conversion": "Conversion",
    "propensity_category": "Category",
    "propensity_sku": "Product",
    "propensity_new_sku": "New product",
    "propensity_price": "Price",
    "new": f"New: first bought in the last {NEW_DAYS} days",
    "one_time": "One-time: bought on one day only",
    "heavy": "Heavy: the top tenth by days with a purchase",
}


def title(name: str) -> str:
    return TITLES.get(name, name)


def verdict(lead: dict[str, float]) -> str:
    """A difference counts only if its whole interval is on one side of zero."""
    return "ahead" if lead["low"] > 0 else "behind" if lead["high"] < 0 else "within noise"


def render_report(
    data: dict[str, Any],
    timeline: Timeline,
    source: str,
    evaluation: dict[str, Any],
    curves: dict[str, list[dict[str, float]]],
    importance: pl.DataFrame,
    notes: list[str],
    refit: bool,
) -> str:
    from ubp_platform.evaluation import plots  # matplotlib is slow to import, and a refresh has no use for it

    scores = evaluation["scores"]
    order = [FINAL, *(name for name in scores if name != FINAL)]
    colours = [plots.OURS if name == FINAL else plots.BASELINE if name in BASELINES else plots.OTHERS for name in order]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"named": title, "verdict": verdict, "count": "{:,}".format, "score": "{:.3f}".format}
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        evaluation,
        data=data,
        timeline=timeline,
        day=DAY,
        source=source,
        notes=notes,
        refit=refit,
        order=order,
        final=FINAL,
        baselines=BASELINES,
        baseline_wins=[
            (name, task)
            for name in BASELINES
            for task, score in scores[name].items()
            if score["auroc"] > scores[FINAL][task]["auroc"]
        ],
        plots={
            "means": plots.mean_scores(
                {name: evaluation["means"][name] for name in order}, list(map(title, order)), colours
            ),
            "curves": plots.loss_curves({title(name): points for name, points in curves.items()}),
            "importance": plots.importance(
                {title(task): rows for (task,), rows in importance.group_by("task", maintain_order=True)}
            ),
            "churn": evaluation["churn"] and plots.calibration_and_lift(evaluation["churn"]["bins"]),
            "map": plots.customer_map(evaluation["map"]),
        },
    )
