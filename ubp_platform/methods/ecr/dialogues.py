"""Turns as flat arrays, from which any stretch of a conversation can be cut."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ubp_platform.methods.ecr.emotions import strongest
from ubp_platform.methods.ecr.network import Context
from ubp_platform.methods.ecr.reading import Words
from ubp_platform.schema import EMOTIONS

MAX_WORDS, MAX_MENTIONS = 200, 32


@dataclass
class Dialogues:
    """`turns` are as `read_turns` gives them, with each conversation's together and in order. A turn is its row."""

    turns: pl.DataFrame
    words: Words

    def __post_init__(self) -> None:
        row, is_customer = pl.col("row"), pl.col("speaker") == "customer"
        self.turns = self.turns.with_columns(row=pl.int_range(pl.len())).with_columns(
            start=row.first().over("conversation_id"),
            # What the agent mentions takes the emotions of the customer's answer.
            felt_in=pl.when(is_customer).then(row).backward_fill().over("conversation_id").fill_null(pl.len()),
        )
        self.is_customer = self.turns.select(is_customer).to_series().to_numpy()
        emotions = strongest(self.turns.select(EMOTIONS).to_numpy())
        self.emotions = np.vstack([emotions, np.zeros((1, len(EMOTIONS)), np.float32)])
        self.mentions = self.turns.select("conversation_id", "row", "start", "felt_in", "speaker", node="mentions")
        self.mentions = self.mentions.explode("node").drop_nulls("node")
        self.nodes, self.mention_turns, self.felt_in = self.mentions.select("node", "row", "felt_in").to_numpy().T
        words = self.words.of(self.turns["wording"].to_list())
        self.tokens = np.concatenate([*words, np.zeros((1, *words[0].shape[1:]), words[0].dtype)])
        self.token_turns = np.repeat(np.arange(len(words)), list(map(len, words)))

    def examples(self, products: int, feedback: pl.DataFrame) -> pl.DataFrame:
        """Each product's first mention in a conversation. It `is_recommended` if it is the agent's."""
        firsts = self.mentions.filter(
            pl.col("node") < products, pl.struct("conversation_id", "node").is_first_distinct()
        )
        return firsts.join(feedback, ["conversation_id", "node"], "left", maintain_order="left").select(
            "conversation_id",
            "start",
            "node",
            end="row",
            is_recommended=pl.col("speaker") == "agent",
            feedback=pl.col("feedback").fill_null("not_said"),
        )

    def context(self, starts: np.ndarray, ends: np.ndarray) -> Context:
        """The latest words and mentions of the turns from each start up to, and without, each end."""
        words, has_word = _latest(self.token_turns, starts, ends, MAX_WORDS)
        mentions, has_mention = _latest(self.mention_turns, starts, ends, MAX_MENTIONS)
        word_turns, turns = np.append(self.token_turns, 0)[words], np.append(self.mention_turns, 0)[mentions]
        felt_in = np.append(self.felt_in, 0)[mentions]
        return Context(
            words=self.tokens[words],
            has_word=has_word,
            word_places=self._places(word_turns, ends),
            nodes=np.append(self.nodes, 0)[mentions],
            has_mention=has_mention,
            mention_places=self._places(turns, ends),
            emotions=self.emotions[np.where(has_mention & (felt_in < ends[:, None]), felt_in, -1)],
        )

    def mentioned(self, starts: np.ndarray, ends: np.ndarray, products: int) -> np.ndarray:
        """Stretches by products."""
        mentions, is_real = _latest(self.mention_turns, starts, ends, len(self.nodes))
        nodes = np.where(is_real, np.append(self.nodes, 0)[mentions], products)
        found = np.zeros((len(starts), products + 1), bool)
        np.put_along_axis(found, np.minimum(nodes, products), True, axis=1)
        return found[:, :-1]

    def _places(self, turns: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Who spoke, and how many turns ago."""
        return np.stack([self.is_customer[turns], np.maximum(ends[:, None] - turns - 1, 0)], -1)


def _latest(turn_of: np.ndarray, starts: np.ndarray, ends: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Places in a flat array, newest first and padded with -1; and which are real."""
    first, last = np.searchsorted(turn_of, starts), np.searchsorted(turn_of, ends)
    places = last[:, None] - 1 - np.arange(np.clip((last - first).max(), 1, max(limit, 1)))
    is_real = places >= first[:, None]
    return np.where(is_real, places, -1), is_real
