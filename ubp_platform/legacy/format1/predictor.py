"""Format 1's predictions, which are its propensity network's."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import torch
from scipy.special import expit

from ubp_platform.embedding.feature_blocks import BehaviourFeatures
from ubp_platform.features.dataset import Dataset
from ubp_platform.legacy.format1.blocks import PropensityBlock
from ubp_platform.tasks.probabilities import CHURN_LABEL, Probabilities


@dataclass(frozen=True)
class PropensityPredictor:
    block: PropensityBlock

    def probabilities(self, data: Dataset, snapshots: pl.DataFrame, tasks: Sequence[str]) -> dict[str, Probabilities]:
        logits, found = self.block.vectors(self.block.table(data, snapshots)), {}
        for task in tasks:
            labels = data.candidates.with_row_index("column", offset=1).filter(task=task)
            if task == "churn":
                found[task] = Probabilities(snapshots["client_id"], CHURN_LABEL, expit(-logits[:, :1]))
            elif len(labels) > 1:  # a lone label is just the opposite of churn
                values = expit(logits[:, labels["column"].to_numpy()])
                found[task] = Probabilities(snapshots["client_id"], labels["label"], values)
        return found

    @torch.no_grad()
    def churn_effects(self, data: Dataset, snapshot: pl.DataFrame) -> pl.DataFrame:
        """For each activity feature of one snapshot: its churn, less what it would be with a typical value there."""
        network, (own, activity, factors) = self.block.network, self.block.inputs(data, snapshot)
        typical, count = network.standardise_activity.mean, activity.shape[1]
        varied = torch.cat([activity, torch.where(torch.eye(count, dtype=torch.bool), typical, activity)])
        churn = 1 - network(own, varied, factors)[:, 0].sigmoid()
        values = BehaviourFeatures().table(data, snapshot)[:, :count]
        return pl.DataFrame(
            {
                "feature": values.columns,
                "value": values.row(0),
                "typical": typical.expm1().numpy(),
                "effect": (churn[0] - churn[1:]).numpy(),
            }
        )
