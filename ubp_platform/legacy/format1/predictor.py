"""Format 1's predictions, which are its propensity network's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl
from scipy.special import expit

from ubp_platform.features.dataset import Dataset
from ubp_platform.legacy.format1.blocks import PropensityBlock
from ubp_platform.methods.network_scores import Networks
from ubp_platform.tasks.predictor import DayPredictor, Predictor
from ubp_platform.tasks.probabilities import NO_LABEL, Probabilities


@dataclass
class PropensityPredictor:
    block: PropensityBlock
    networks: Networks = field(default_factory=Networks)
    _trees: Predictor | None = None

    def probabilities(self, data: Dataset, snapshots: pl.DataFrame, tasks: Sequence[str]) -> dict[str, Probabilities]:
        logits, found = self.block.vectors(self.block.table(data, snapshots)), {}
        for task in tasks:
            labels = data.candidates.with_row_index("column", offset=1).filter(task=task)
            if task == "churn":
                found[task] = Probabilities(snapshots["client_id"], NO_LABEL, expit(-logits[:, :1]))
            elif len(labels) > 1:  # a lone label is just the opposite of churn
                values = expit(logits[:, labels["column"].to_numpy()])
                found[task] = Probabilities(snapshots["client_id"], labels["label"], values)
        return found

    def at(self, data: Dataset, as_of: date) -> DayPredictor:
        """It has no trees for reasons or for other labels, so it fits some."""
        if not self._trees:
            self._trees = Predictor.fit(data, as_of, self.networks)
        return self._trees.at(data, as_of)
