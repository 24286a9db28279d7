"""What a model's backtest found, and the verdict on it in plain words."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ubp_platform.config.growth import Growth
from ubp_platform.evaluation.intervals import Estimate, standing
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL, MIN_BUYERS

BASELINES = {
    "counts_and_svd": "decayed counts + SVD",
    "rfm_lightgbm": "RFM + LightGBM",
    "recency_only": "recency alone",
}
TASK_NAMES = {
    "churn": "churn",
    "conversion": "conversion",
    "propensity_category": "categories",
    "propensity_sku": "products",
    "propensity_new_sku": "new products",
    "propensity_price": "prices",
}
VECTOR_SCORES, PREDICTION_SCORES = "evaluation/evaluation.json", "prediction_evaluation/evaluation.json"
_TREES = "gradient-boosted trees on hand-made features"


@dataclass(frozen=True)
class Findings:
    vectors: dict[str, Any]
    predictions: dict[str, dict[str, Any]]  # by task
    growth: Growth = field(default_factory=Growth)

    @classmethod
    def read(cls, folder: Path) -> "Findings":
        """From a model's folder, or the cache's."""
        growth = Growth.load(folder / "backtest_model/vocabulary")
        return cls(read_json(folder / VECTOR_SCORES), read_json(folder / PREDICTION_SCORES), growth)

    @property
    def strongest_baseline(self) -> str:
        return strongest_baseline(self.vectors["means"])

    @property
    def prediction_leads(self) -> dict[str, Estimate]:
        return {task: found["lead"] for task, found in self.predictions.items() if found["lead"]}

    @property
    def too_few_buyers(self) -> str | None:
        """A bootstrap over so few buyers gives intervals that are far too narrow."""
        if (buyers := self.vectors.get("buyers", MIN_BUYERS)) >= MIN_BUYERS:
            return None
        return (
            f"Only {buyers} of the scored customers with a history bought in a hold-out window, and a comparison needs "
            f"{MIN_BUYERS}. The backtest cannot tell whether the vectors and the predictions beat the baselines."
        )

    def verdict(self) -> list[str]:
        found = [self.too_few_buyers] if self.too_few_buyers else [self._on_vectors(), *self._on_predictions()]
        return found + [self.growth.notice] * self.growth.is_held_back

    def _on_vectors(self) -> str:
        name, means = self.strongest_baseline, self.vectors["means"]
        lead, other = self.vectors["leads"][name], f"the strongest baseline, {BASELINES[name]}"
        opening, noise = {
            "ahead": (f"The vectors beat {other}", "beyond"),
            "behind": (f"The vectors lose to {other}", "beyond"),
            "within noise": (f"The vectors are level with {other}", "within"),
        }[standing(lead)]
        figures = f"a mean AUROC of {means[FINAL]['auroc']:.3f} against {means[name]['auroc']:.3f}"
        return f"{opening}: {figures}, and the difference of {lead['auroc']:+z.3f} is {noise} noise."

    def _on_predictions(self) -> list[str]:
        clauses, other = [], _TREES
        for wanted, verb in {"ahead": "beat", "behind": "lose to", "within noise": "are level with"}.items():
            leads = {task: lead for task, lead in self.prediction_leads.items() if standing(lead) == wanted}
            if leads:
                *others, last = (f"{TASK_NAMES[task]} ({lead['auroc']:+z.3f})" for task, lead in leads.items())
                tasks = f"{', '.join(others)} and {last}" if others else last
                noise = "within" if wanted == "within noise" else "beyond"
                clauses.append(f"{verb} {other} on {tasks}, {noise} noise")
                other = "them"
        return [f"In AUROC, the predictions {'; they '.join(clauses)}."] if clauses else []


def strongest_baseline(means: dict[str, Estimate]) -> str:
    return max((name for name in BASELINES if name in means), key=lambda name: means[name]["auroc"])
