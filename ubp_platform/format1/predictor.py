"""Format 1's predictions, which are its propensity network's."""

from dataclasses import dataclass

import polars as pl
import torch
from scipy.special import expit

from ubp_platform.features.dataset import Dataset
from ubp_platform.format1.blocks import PropensityBlock
from ubp_platform.models.named import BehaviourFeatures


@dataclass(frozen=True)
class PropensityPredictor:
    block: PropensityBlock

    def predict(self, data: Dataset, snapshots: pl.DataFrame, task: str) -> pl.DataFrame:
        table = data.remembered(self.block.name, snapshots, lambda: self.block.table(data, snapshots))
        logits = self.block.vectors(table)
        if task == "churn":
            return snapshots.select("client_id", label=pl.lit(None, pl.String), probability=expit(-logits[:, 0]))
        labels = data.candidates.with_row_index("column", offset=1).filter(task=task)
        labels = labels.filter(pl.len() > 1)  # a lone label is just the opposite of churn
        pairs = snapshots.select("client_id").join(labels.select("label"), how="cross", maintain_order="left_right")
        return pairs.with_columns(probability=expit(logits[:, labels["column"].to_numpy()]).ravel())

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
