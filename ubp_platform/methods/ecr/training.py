"""Training the network on some of a corpus's conversations."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from schedulefree import RAdamScheduleFree
from scipy import sparse

from ubp_platform.config.models import Ecr
from ubp_platform.embedding.block import budget
from ubp_platform.embedding.training import Trainer
from ubp_platform.methods.ecr.corpus import Corpus
from ubp_platform.methods.ecr.counts import Counts, followers_of
from ubp_platform.methods.ecr.network import EcrNetwork

GROUPS = 5
FEEDBACK_WEIGHTS = {"like": 2.0, "dislike": 1.0, "not_said": 0.5}
LATER_SHARE = 0.7  # of a target, that is spread over all that the conversation goes on to mention
LAYERS_RATE, BIAS_RATE = 0.02, 2.5  # times the tables' learning rate


def feedback_weights(examples: pl.DataFrame, settings: Ecr) -> np.ndarray:
    weights = examples["feedback"].replace_strict(FEEDBACK_WEIGHTS, return_dtype=pl.Float32).to_numpy(writable=True)
    return np.ones_like(weights) if "feedback" in settings.without else weights


def train(
    network: EcrNetwork, corpus: Corpus, examples: pl.DataFrame, settings: Ecr, trainer: Trainer, share: float = 1
) -> None:
    """First on the products that either speaker brings up, and then on the agent's, for a `share` of the steps."""
    dialogues, graph = corpus.dialogues, corpus.reader.graph
    starts, ends, nodes = examples.select("start", "end", "node").to_numpy().T
    dialogue, weights = np.unique(starts, return_inverse=True)[1], feedback_weights(examples, settings)
    mentions = sparse.csr_array((weights, (dialogue, nodes)), (dialogue.max() + 1, len(graph.products)))
    # A dialogue reads what follows its mentions in other dialogues only, or that would give its own products away.
    others = [examples.filter(dialogue % GROUPS != group)["conversation_id"] for group in range(GROUPS)]
    followers = sparse.vstack([Counts.of(dialogues, each, graph.size).followers for each in others], "csr")

    def load(rows: np.ndarray) -> tuple[Any, ...]:
        context = dialogues.context(starts[rows], ends[rows])
        mentioned = dialogues.mentioned(starts[rows], ends[rows], len(graph.products))
        later = mentions[dialogue[rows]].toarray() * ~mentioned
        targets = LATER_SHARE * later / later.sum(1, keepdims=True)
        targets[np.arange(len(rows)), nodes[rows]] += 1 - LATER_SHARE
        return context, followers_of(context, followers, dialogue[rows] % GROUPS), mentioned, targets, weights[rows]

    for rows, most_steps in (
        (np.arange(len(examples)), settings.pretraining_steps),
        (np.flatnonzero(examples["is_recommended"]), settings.max_steps),
    ):
        if most_steps:
            steps = replace(budget(settings), max_steps=math.ceil(share * most_steps))
            trainer.fit(network, _optimizer(network, settings), load, network.losses, rows, rows[:0], steps)


def _optimizer(network: EcrNetwork, settings: Ecr) -> RAdamScheduleFree:
    rate, tables = settings.learning_rate, network.tables()
    layers = [each for each in network.parameters() if all(each is not own for own in (*tables, network.bias))]
    groups = [{"params": tables}, {"params": [network.bias], "lr": BIAS_RATE * rate}]
    return RAdamScheduleFree([*groups, {"params": layers, "lr": LAYERS_RATE * rate}], lr=rate, betas=(0.9, 0.98))
