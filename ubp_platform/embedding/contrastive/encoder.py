"""The contrastive transformer."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from schedulefree import RAdamScheduleFree
from scipy import sparse
from torch.nn import functional as F

from ubp_platform.config.models import Contrastive
from ubp_platform.embedding.block import budget
from ubp_platform.embedding.contrastive.network import ContrastiveNetwork
from ubp_platform.embedding.contrastive.relevance import client_weights
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.history_encoder import HistoryShape
from ubp_platform.embedding.loading import in_batches
from ubp_platform.embedding.reader import HistoryReader, content_of_ids
from ubp_platform.embedding.tokens import id_counts, ids_of_items
from ubp_platform.embedding.training import Trainer
from ubp_platform.embedding.walk_forward import Stages, WalkForwardEncoder
from ubp_platform.features.dataset import Dataset
from ubp_platform.schema import CONTRASTIVE_OUTPUTS

REFERENCE_PRODUCTS = 256
# A Gaussian prior on the ids' vectors, which counts for less as the examples grow.
TABLE_PRIOR, FEW_EXAMPLES = 80, 80_000


class ClientScores(NamedTuple):
    """Logarithms of odds, up to a constant for each label: they rank the customers, and are not probabilities."""

    vectors: np.ndarray  # times `label_vectors`, they give those of buying each label
    purchase: np.ndarray  # of buying anything


class ContrastiveEncoder(WalkForwardEncoder):
    name = "contrastive_embedding"
    model_name = "contrastive_model"
    section = "contrastive"
    is_scaled = True
    stack_share = 1.0
    network: ContrastiveNetwork

    @property
    def settings(self) -> Contrastive:
        return Contrastive(**self.spec["settings"])

    def build(self) -> ContrastiveNetwork:
        shape = HistoryShape.of(self.spec["shape"])
        return ContrastiveNetwork(shape, self.settings.pooling == "lstm", self.settings.temperature)

    def fit(self, data: Dataset, examples: Examples, trainer: Trainer) -> None:
        settings, horizon_days = data.growth.applied(data.config.contrastive), data.config.time.horizon_days
        snapshots = examples.snapshots.filter(pl.col("is_requested") | (settings.clients != "relevant"))
        stages = Stages.of(snapshots, (snapshots["role"] == "encoder").to_numpy(), horizon_days)
        reader, clients = HistoryReader(data, settings, snapshots), snapshots["client_index"].to_numpy()
        future = reader.spans.following(horizon_days)
        sizes, buys = future.lengths, examples.labels.matrix(snapshots, "any")
        outcomes = np.column_stack([sizes > 0, buys, np.log1p(sizes)]).astype(np.float32)
        weights = np.ones(len(snapshots), np.float32)
        if settings.clients == "weighted":
            weights = client_weights(data, examples, snapshots)

        self.spec = {"settings": settings.model_dump(), "shape": reader.shape(stages.first)}
        self.network = trainer.create(self.build)
        self.network.table_penalty = TABLE_PRIOR / max(len(snapshots), FEW_EXAMPLES)
        self.network.past.standardise.fit(torch.from_numpy(reader.activity[stages.first]))

        def load(rows: np.ndarray) -> tuple[Any, ...]:
            past, hidden = reader.thinned(rows)
            after = reader.tokenizer.tokens(future[rows]), reader.choices(future[rows].events())
            return past, reader.choices(hidden), *after, outcomes[rows], clients[rows], weights[rows]

        self.walk_forward(
            examples,
            stages,
            trainer,
            lambda: RAdamScheduleFree(self.network.parameters(), lr=settings.learning_rate, betas=(0.9, 0.98)),
            load,
            lambda rows: (reader.past(rows),),
            budget(settings),
        )

    def outputs(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        """The network's `parts`, side by side. The vectors and the predictions are both made from them."""
        if self.network is not self.earlier and (stored := data.stored(CONTRASTIVE_OUTPUTS, snapshots)) is not None:
            return stored["outputs"].to_numpy(writable=True)
        reader, parts, device = HistoryReader(data, self.settings, snapshots), self.network.parts, self.placed(data)
        return in_batches(
            lambda past: torch.cat(parts(past), 1), lambda rows: (reader.past(rows),), len(snapshots), device
        )

    @torch.no_grad()
    def embed(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        outputs = torch.as_tensor(self.outputs(data, snapshots), device=self.placed(data))
        return self.network.projection([outputs]).numpy(force=True)

    @torch.no_grad()
    def client_scores(self, data: Dataset, snapshots: pl.DataFrame) -> ClientScores:
        history, _, purchase, log_size = torch.from_numpy(self.outputs(data, snapshots)).tensor_split([-3, -2, -1], 1)
        reference = self._reference_vectors(data)
        usual = (history @ reference.T).logsumexp(1, keepdim=True) - np.log(len(reference))
        vectors = torch.cat([F.logsigmoid(purchase) + log_size - usual, history], 1)
        return ClientScores(vectors.numpy(), purchase[:, 0].numpy())

    @torch.no_grad()
    def label_vectors(self, data: Dataset, labels: sparse.csr_array) -> np.ndarray:
        """1, and the mean of the vectors of a label's ids. An id, such as a category, counts as far as it is held.

        `labels` is items by labels, and says which items each holds: a product, a category or any other set.
        """
        ids_of, sizes = ids_of_items(data, self.settings.max_learned_ids), labels.sum(0).clip(1)[:, None]
        held, past, device = sparse.csr_array(labels.T @ ids_of), self.network.past, self.placed(data)
        shares = sparse.csr_array(held * held / ids_of.sum(0).clip(1) / sizes)
        content = past.content_vectors(torch.from_numpy(labels.T @ data.item_content / sizes).float().to(device))
        vectors = shares @ past.table.numpy(force=True)[: held.shape[1]] + content.numpy(force=True)
        return np.column_stack([np.ones(len(vectors)), vectors / shares.sum(1).clip(1)[:, None]]).astype(np.float32)

    def _reference_vectors(self, data: Dataset) -> torch.Tensor:
        """Products that stand for the catalogue in a softmax. They are in order of sales, and drawn by Zipf's law."""
        if not (products := id_counts(data, self.settings.max_learned_ids)[0]):
            return torch.zeros(1, self.settings.width)
        ids = (np.geomspace(10, products + 10, REFERENCE_PRODUCTS, endpoint=False).round(6) - 10).astype(np.int64)
        content, device = content_of_ids(data, self.settings)[ids], self.placed(data)
        return self.network.past.id_vectors(*(torch.as_tensor(each, device=device) for each in (ids, content))).cpu()
