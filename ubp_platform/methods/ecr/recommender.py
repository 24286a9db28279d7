"""The trained recommender: the network's score, blended with what the counts and the graph say."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from ubp_platform.config.models import Ecr
from ubp_platform.embedding.block import load_weights, save_network
from ubp_platform.embedding.loading import prefetch, split
from ubp_platform.embedding.training import Trainer
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.methods.ecr.corpus import Corpus, Reader
from ubp_platform.methods.ecr.counts import Counts, followers_of
from ubp_platform.methods.ecr.dialogues import Dialogues
from ubp_platform.methods.ecr.graph import Graph
from ubp_platform.methods.ecr.network import NEVER, Blend, Context, EcrNetwork, Followers
from ubp_platform.methods.ecr.training import feedback_weights, train
from ubp_platform.schema import EMOTIONS

MIN_RECOMMENDATIONS, MIN_CONVERSATIONS = 50, 20
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 2_000
SECOND_STAGE_SHARE = 0.3
HALF_LIFE = 3  # of a mention, in turns
BATCH = 256
SIGNALS = ("network", "popularity", "co_mention", "likeness", "named_entities")
NEGATIVE = EMOTIONS.index("negative")


@dataclass
class EcrRecommender:
    settings: Ecr
    reader: Reader
    counts: Counts
    network: EcrNetwork
    blend: Blend

    @classmethod
    def fit(cls, corpus: Corpus, conversations: pl.Series, settings: Ecr, trainer: Trainer) -> "EcrRecommender":
        """The blend is fitted on conversations that the network has not seen yet. It then trains on those too."""
        examples = corpus.examples.filter(pl.col("conversation_id").is_in(conversations.implode()))
        recommended = examples.filter("is_recommended")
        useful = recommended["conversation_id"].unique(maintain_order=True)
        if len(recommended) < MIN_RECOMMENDATIONS or len(useful) < MIN_CONVERSATIONS:
            raise UbpError(
                f"Too few conversations to learn from: the agents bring up a product {len(recommended)} times, in "
                f"{len(useful)} conversations. It needs {MIN_RECOMMENDATIONS} times, in {MIN_CONVERSATIONS}. If they "
                "do so more often, see that the catalogue has the names or the ids that they use."
            )
        is_held = pl.col("conversation_id").is_in(useful.sample(fraction=HELD_OUT_SHARE, seed=trainer.seed).implode())
        network, blend = trainer.create(lambda: _network(corpus.reader, settings)), Blend(len(SIGNALS))

        def trained_on(rows: pl.DataFrame, share: float) -> "EcrRecommender":
            train(network, corpus, rows, settings, trainer, share)
            counts = Counts.of(corpus.dialogues, rows["conversation_id"], corpus.reader.graph.size)
            return cls(settings, corpus.reader, counts, network.cpu(), blend)

        first_stage = trained_on(examples.filter(~is_held), 1)
        first_stage._fit_blend(corpus.dialogues, recommended.filter(is_held).head(MAX_HELD_OUT))
        return trained_on(examples, SECOND_STAGE_SHARE)

    @torch.no_grad()
    def scores(self, dialogues: Dialogues, starts: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
        """Stretches by products: the log-probabilities of the `blend`, and of the `network` alone."""
        signals = torch.cat(list(self._signals(dialogues, starts, ends)))
        mentioned = torch.from_numpy(dialogues.mentioned(starts, ends, signals.shape[1]))
        found = {"blend": self.blend(signals), "network": signals[..., 0]}
        return {name: each.masked_fill(mentioned, NEVER).log_softmax(1).numpy() for name, each in found.items()}

    @torch.no_grad()
    def vectors(self, dialogues: Dialogues, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        batches = self._inputs(dialogues, starts, ends)
        return torch.cat([self.network(*inputs, self._entities) for inputs in batches]).numpy()

    def save(self, folder: Path) -> None:
        save_network(folder, nn.ModuleList([self.network, self.blend]), self.settings.model_dump())
        self.reader.save(folder)
        self.counts.save(folder)

    @classmethod
    def load(cls, folder: Path) -> "EcrRecommender":
        settings = Ecr(**read_json(folder / "spec.json"))
        reader = Reader.of(Graph.load(folder), settings, folder)
        networks = nn.ModuleList([_network(reader, settings), Blend(len(SIGNALS))])
        return cls(settings, reader, Counts.load(folder), *load_weights(networks, folder))

    @cached_property
    def _entities(self) -> Tensor:
        return self.network.entities().detach()

    def _inputs(
        self, dialogues: Dialogues, starts: np.ndarray, ends: np.ndarray
    ) -> Iterator[tuple[Context, Followers]]:
        def load(rows: np.ndarray) -> tuple[Context, Followers]:
            context = dialogues.context(starts[rows], ends[rows])
            return context, followers_of(context, self.counts.followers, np.zeros(len(rows), int))

        return prefetch(load, split(np.arange(len(starts)), BATCH), torch.device("cpu"))

    def _signals(self, dialogues: Dialogues, starts: np.ndarray, ends: np.ndarray) -> Iterator[Tensor]:
        """For each batch, stretches by products by the logarithms of `SIGNALS`."""
        graph, without, products = self.reader.graph, self.settings.without, len(self.reader.graph.products)
        usual = self.counts.popularity[:products] + 0.3  # so that a product that nobody has mentioned has a chance
        usual, traits = usual / usual.sum(), graph.traits * ("graph" not in without)
        shares = self.counts.shares[:, :products] * ("co_mention" not in without)
        for context, followers in self._inputs(dialogues, starts, ends):
            with torch.no_grad():
                network = self.network.scores(context, followers, self._entities).log_softmax(1).numpy()
            lately = self._lately(context)
            together = (lately @ shares).toarray()
            signals = [
                network + np.log(products),
                np.broadcast_to(np.log(usual * products), network.shape),
                np.log(together / np.maximum(together.sum(1, keepdims=True), 1e-6) / usual + 0.5),
                np.log1p(30 * (lately[:, :products] @ traits @ traits.T).toarray()),
                np.log1p(10 * (lately @ traits.sign().T).toarray()),
            ]
            yield torch.from_numpy(np.stack(signals, -1, dtype=np.float32))

    def _lately(self, context: Context) -> sparse.csr_array:
        """Stretches by nodes. A mention counts for less as it gets older, and as the customer is negative about it."""
        weights = 0.5 ** (context.mention_places[..., 1] / HALF_LIFE)
        weights *= 1 - context.emotions[..., NEGATIVE] * ("emotions" not in self.settings.without)
        is_real = context.has_mention.numpy()
        places = is_real.nonzero()[0], context.nodes.numpy()[is_real]
        return sparse.csr_array((weights.numpy()[is_real], places), (len(is_real), self.reader.graph.size))

    def _fit_blend(self, dialogues: Dialogues, examples: pl.DataFrame) -> None:
        starts, ends, targets = examples.select("start", "end", "node").to_numpy().T
        signals, weights = list(self._signals(dialogues, starts, ends)), feedback_weights(examples, self.settings)
        mentioned = dialogues.mentioned(starts, ends, signals[0].shape[1])
        parts = (
            torch.tensor(each).split(list(map(len, signals))) for each in (mentioned, targets, weights / weights.sum())
        )
        batches = list(zip(signals, *parts, strict=True))
        optimizer = torch.optim.LBFGS(self.blend.parameters(), max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> float:
            optimizer.zero_grad()
            total = 0.0
            for signals, mentioned, targets, weights in batches:
                part = (
                    F.cross_entropy(self.blend(signals).masked_fill(mentioned, NEVER), targets, reduction="none")
                    @ weights
                )
                part.backward()
                total += part.item()
            return total

        optimizer.step(loss)


def _network(reader: Reader, settings: Ecr) -> EcrNetwork:
    graph, edges = reader.graph, torch.from_numpy(reader.graph.edges)
    return EcrNetwork(len(graph.products), graph.size, edges, reader.words.width, settings.width, settings.without)
