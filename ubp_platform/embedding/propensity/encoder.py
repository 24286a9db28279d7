"""The propensity model: how likely a customer is to buy anything, and each candidate product, category and price."""

from typing import Any

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree

from ubp_platform.embedding.block import budget
from ubp_platform.embedding.examples import Examples, at_most
from ubp_platform.embedding.feature_blocks import activity_vectors
from ubp_platform.embedding.propensity.network import PropensityNetwork
from ubp_platform.embedding.training import Trainer
from ubp_platform.embedding.walk_forward import Stages, WalkForwardEncoder
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_history, label_matrix
from ubp_platform.features.labels import BaseLogits


class PropensityEncoder(WalkForwardEncoder):
    """The other networks squeeze a history into a few dimensions. This one keeps repeat purchases label by label."""

    name = "propensity_embedding"
    model_name = "propensity_model"
    section = "propensity"
    is_scaled = True
    stack_share = 0.5
    network: PropensityNetwork

    def build(self) -> PropensityNetwork:
        return PropensityNetwork(**self.spec["shape"])

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings = data.growth.applied(data.config.propensity)
        steps = budget(settings)
        limit = max(steps.max_steps // 4, 1) * steps.batch_size
        snapshots = pl.concat(at_most(examples.of(role), limit, trainer.seed) for role in ("encoder", "stack"))
        stages = Stages.of(snapshots, (snapshots["role"] == "encoder").to_numpy(), data.config.time.horizon_days)
        targets = examples.labels.purchases(snapshots)
        weights, (history, activity) = snapshots["weight"].to_numpy(), _inputs(data, snapshots)
        base_logits = BaseLogits(snapshots, targets, weights)

        self.spec = {"shape": {"labels": history.shape[1], "channels": history.shape[2], "activity": activity.shape[1]}}
        self.network = network = trainer.create(self.build)
        network.standardise.fit(torch.from_numpy(activity[stages.first]))
        network.usual_logits.copy_(torch.from_numpy(base_logits[stages.early[-1]]).clamp(-7, 7))
        network.label_weights.copy_(torch.from_numpy(examples.labels.task_weights(targets[stages.first])))

        def inputs(rows: np.ndarray) -> tuple[Any, ...]:
            return history[rows], activity[rows]

        self.walk_forward(
            examples,
            stages,
            trainer,
            lambda: RAdamScheduleFree(network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98)),
            lambda rows: (*inputs(rows), targets[rows], base_logits[rows], weights[rows]),
            inputs,
            steps,
        )

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        history, activity = _inputs(data, snapshots)
        return self.apply(data, lambda rows: (history[rows], activity[rows]), len(snapshots))


def _inputs(data: Dataset, snapshots: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return label_history(data, snapshots, label_matrix(data)), activity_vectors(data, snapshots)
