"""The propensity model: the logit of buying anything, and each candidate product, category and price bucket."""

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree
from scipy.special import expit

from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_history, label_matrix
from ubp_platform.models.block import Encoder, budget
from ubp_platform.models.layers import balanced_loss, base_rates
from ubp_platform.models.named import BehaviourFeatures
from ubp_platform.models.propensity.network import PropensityNetwork
from ubp_platform.models.splits import Examples, validation_window
from ubp_platform.models.training import Trainer

TASTE_SLOWDOWN = 5  # the only part that could memorise clients


class PropensityEncoder(Encoder):
    """It reads no other encoder and has few weights, so it alone learns from the stack's cut-offs as well."""

    name = "propensity_embedding"
    model_name = "propensity_model"
    section = "propensity"
    description = "The logits of buying anything and each candidate label, from the client's own history with it."
    network: PropensityNetwork

    def build(self) -> PropensityNetwork:
        return PropensityNetwork(**self.spec["shape"])

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings = data.config.propensity
        snapshots = examples.snapshots.filter("is_requested")
        snapshots = snapshots.gather_every(len(snapshots) // data.config.features.max_examples + 1)
        # The latest labels say most about what sells now, so only a quarter of them are kept back to stop by.
        validation_rows = validation_window(snapshots)[1][::4]
        rows = np.setdiff1d(np.arange(len(snapshots)), validation_rows)
        targets, weights = map(torch.from_numpy, examples.labels.purchases(snapshots))
        own, activity, tastes = _inputs(data, snapshots)
        shape = {
            "labels": own.shape[1],
            "channels": own.shape[2],
            "activity": activity.shape[1],
            "tastes": tastes.shape[1],
        }
        self.spec = {"shape": shape}
        self.network = network = trainer.create(self.build)
        network.standardise_activity.fit(activity)
        network.standardise_tastes.fit(tastes, together=True)
        network.base_logits.copy_(base_rates(targets).logit(1e-3))

        def load(batch: np.ndarray) -> tuple[torch.Tensor, ...]:
            return targets[batch], weights, own[batch], activity[batch], tastes[batch]

        def losses(targets: torch.Tensor, weights: torch.Tensor, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
            return {"purchases": balanced_loss(network(*inputs), targets, weights)}

        groups = [
            {"params": [weight for name, weight in network.named_parameters() if not name.startswith("taste")]},
            {"params": network.taste.parameters(), "lr": settings.learning_rate / TASTE_SLOWDOWN},
        ]
        optimizer = RAdamScheduleFree(groups, lr=settings.learning_rate, betas=(0.9, 0.98))
        trainer.fit(network, optimizer, load, losses, rows, validation_rows, budget(settings))

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        inputs = _inputs(data, snapshots)
        return self.apply(data, lambda rows: tuple(tensor[rows] for tensor in inputs), len(snapshots))

    @torch.no_grad()
    def churn_effects(self, data: Dataset, snapshot: pl.DataFrame) -> pl.DataFrame:
        """For each activity feature of one snapshot: its churn, less what it would be with a typical value there."""
        own, activity, tastes = _inputs(data, snapshot)
        typical, count = self.network.standardise_activity.mean, activity.shape[1]
        varied = torch.cat([activity, torch.where(torch.eye(count, dtype=torch.bool), typical, activity)])
        churn = 1 - self.network(own, varied, tastes)[:, 0].sigmoid()
        values = BehaviourFeatures().table(data, snapshot)[:, :count]
        return pl.DataFrame(
            {
                "feature": values.columns,
                "value": values.row(0),
                "typical": typical.expm1().numpy(),
                "effect": (churn[0] - churn[1:]).numpy(),
            }
        )

    def kept(self, table: pl.DataFrame) -> list[np.ndarray]:
        """Logits spread out the unlikely buyers, and roots of probabilities the likely ones."""
        logits = self.vectors(table)
        return [logits, np.sqrt(expit(logits))]


def _inputs(data: Dataset, snapshots: pl.DataFrame) -> list[torch.Tensor]:
    behaviour = BehaviourFeatures()
    own = label_history(data, snapshots, label_matrix(data, data.candidates))
    return [torch.from_numpy(array) for array in (own, *behaviour.groups(behaviour.table(data, snapshots)))]
