"""What the training dialogues mention together."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from ubp_platform.methods.ecr.dialogues import Dialogues
from ubp_platform.methods.ecr.network import Context, Followers

SHRINKAGE = 5
POPULARITY_SHARE = 0.05
MAX_DISTANCE = 64  # between the two mentions of a pair, so that one endless conversation costs no more than many


@dataclass(frozen=True)
class Counts:
    together: sparse.csr_array  # nodes by nodes: the dialogues with both. Its diagonal has those with one
    felt_alike: sparse.csr_array  # how often the column's came after the row's, with an emotion in common

    @classmethod
    def of(cls, dialogues: Dialogues, conversations: pl.Series, nodes: int) -> "Counts":
        feelings = (dialogues.emotions[dialogues.felt_in] > 0) @ (1 << np.arange(dialogues.emotions.shape[1]))
        is_counted = pl.col("conversation_id").is_in(conversations.implode())
        rows = dialogues.mentions.with_columns(feelings=feelings).filter(is_counted)
        start, node, feelings = rows.select("start", "node", "feelings").to_numpy().T
        has = _matrix(start, node, (len(dialogues.turns), nodes)).sign()
        felt_alike = sparse.csr_array((nodes, nodes), dtype=np.float32)
        for gap in range(1, MAX_DISTANCE + 1):
            earlier, later = node[:-gap], node[gap:]
            is_pair = (start[:-gap] == start[gap:]) & (feelings[:-gap] & feelings[gap:] > 0) & (earlier != later)
            felt_alike += _matrix(earlier[is_pair], later[is_pair], (nodes, nodes))
        return cls(sparse.csr_array(has.T @ has), felt_alike)

    @property
    def popularity(self) -> np.ndarray:
        return np.asarray(self.together.diagonal())

    @cached_property
    def shares(self) -> sparse.csr_array:
        """Of the dialogues with the row's node, about the share that have the column's too."""
        return sparse.csr_array(sparse.diags_array(1 / (self.popularity + SHRINKAGE)) @ self.together)

    @cached_property
    def followers(self) -> sparse.csr_array:
        """The paper's P(i|j), with a row for each j."""
        return sparse.csr_array(
            sparse.diags_array(1 / np.maximum(self.felt_alike.sum(1), 1)) @ self.felt_alike, dtype=np.float32
        )

    def controls(self, mentioned: np.ndarray) -> dict[str, np.ndarray]:
        """The scores of two rules, for stretches by products."""
        products = mentioned.shape[1]
        popularity = np.tile(self.popularity[:products] / max(self.popularity[:products].max(), 1), (len(mentioned), 1))
        shares = (sparse.csr_array(mentioned) @ self.shares[:products, :products]).toarray()
        return {"co_mention": shares + POPULARITY_SHARE * popularity, "popularity": popularity}

    def save(self, folder: Path) -> None:
        for name in self.__dataclass_fields__:
            sparse.save_npz(folder / f"{name}.npz", getattr(self, name))

    @classmethod
    def load(cls, folder: Path) -> "Counts":
        return cls(*(sparse.csr_array(sparse.load_npz(folder / f"{name}.npz")) for name in cls.__dataclass_fields__))


def followers_of(context: Context, followers: sparse.csr_array, sets: np.ndarray) -> Followers:
    """`followers` has one or more square matrices below each other, and `sets` says which each dialogue reads."""
    rows = followers[(sets[:, None] * followers.shape[1] + context.nodes)[context.has_mention]]
    return Followers(rows.indices.astype(int), rows.indptr[:-1].astype(int), rows.data)


def _matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
