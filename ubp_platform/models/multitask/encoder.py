"""The PLE multi-task model."""

from typing import Any

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Multitask
from ubp_platform.features.dataset import Dataset
from ubp_platform.models.block import Encoder, budget, sequence_shape
from ubp_platform.models.layers import SequenceShape, start_at_base_rates
from ubp_platform.models.multitask.network import MultitaskNetwork
from ubp_platform.models.named import BehaviourFeatures
from ubp_platform.models.pca import sample_of
from ubp_platform.models.splits import Examples, encoder_examples
from ubp_platform.models.tokens import Tokenizer
from ubp_platform.models.training import Trainer
from ubp_platform.progress import log

# Each task's event type, and which labels of it are predicted.
TASKS = {
    "churn": ("purchase", "any"),
    "any_cart": ("cart", "any"),
    **{
        f"{event_type}_{label}": (event_type, f"propensity_{label}")
        for event_type in ("purchase", "cart")
        for label in ("sku", "category", "price")
    },
}


class MultitaskEncoder(Encoder):
    name = "multitask_embedding"
    model_name = "multitask_model"
    section = "multitask"
    description = "A transformer fused with the client's statistics, trained on eight tasks through PLE."
    is_scaled = True
    network: MultitaskNetwork

    def build(self) -> MultitaskNetwork:
        settings, shape = Multitask(**self.spec["settings"]), SequenceShape(**self.spec["shape"])
        return MultitaskNetwork(
            shape,
            self.spec["statistics"],
            self.spec["tasks"],
            settings.fused_width,
            settings.experts,
            settings.expert_width,
        )

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings, labels = data.config.multitask, examples.labels
        snapshots, rows, validation_rows = encoder_examples(examples)
        targets, counted = {}, {}
        for task, (event_type, label) in TASKS.items():
            matrix = labels.matrix(snapshots, label, event_type)
            if not matrix[rows].any() or (label != "any" and matrix.shape[1] < 2):
                log.info(f"{self.model_name}: no {task} task, since the log has no such labels")
                continue
            targets[task] = torch.tensor(~matrix if task == "churn" else matrix)
            has_event = labels.matrix(snapshots, "any", event_type)[:, 0]
            counted[task] = torch.tensor(has_event | (label == "any"))

        tokenizer = Tokenizer(data, settings)
        past = tokenizer.past(snapshots)
        statistics = torch.from_numpy(BehaviourFeatures().embed(data, snapshots))
        self.spec = {
            "settings": settings.model_dump(),
            "shape": sequence_shape(tokenizer, past[rows], settings),
            "statistics": statistics.shape[1],
            "tasks": {task: matrix.shape[1] for task, matrix in targets.items()},
        }
        self.network = trainer.create(self.build)
        self.network.standardise.fit(statistics[: len(rows)])
        for task, head in self.network.heads.items():
            start_at_base_rates(head, targets[task][rows][counted[task][rows]])

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            return (
                tokenizer.tokens(past[batch]),
                statistics[batch],
                {task: matrix[batch] for task, matrix in targets.items()},
                {task: flags[batch] for task, flags in counted.items()},
            )

        optimizer = torch.optim.AdamW(self.network.parameters(), lr=settings.learning_rate, fused=True)
        trainer.fit(self.network, optimizer, load, self.network.losses, rows, validation_rows, budget(settings))
        self.network.conditioner.fit(torch.from_numpy(self.embed(data, snapshots[sample_of(rows)])))

    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        tokenizer = Tokenizer(data, Multitask(**self.spec["settings"]))
        past, statistics = tokenizer.past(snapshots), BehaviourFeatures().embed(data, snapshots)
        return self.apply(data, lambda rows: (tokenizer.tokens(past[rows]), statistics[rows]), len(snapshots))
