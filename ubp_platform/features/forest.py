"""A LightGBM model's raw scores, for many rows at once.

LightGBM walks every tree for each row in turn. Here the rows that reach a node are a set of bits, so one `&` sends them
all down a branch. Features broadcast: in a grid of labels by clients, what is known of a client is compared only once.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import lightgbm
import numpy as np

_EVERY_ROW = np.uint8(255)
_INFINITY = 1e300  # as LightGBM writes it in JSON


class Split(NamedTuple):
    feature: int
    threshold: np.float32
    is_missing_left: bool


class Branch(NamedTuple):
    split: Split
    left: "Branch | int"  # a leaf is its number
    right: "Branch | int"


class Forest:
    """For trees of up to 256 leaves, with no categorical feature."""

    def __init__(self, trees: lightgbm.Booster) -> None:
        described, self.classes = trees.dump_model()["tree_info"], trees.num_model_per_iteration()
        self.bits = max(1, *((tree["num_leaves"] - 1).bit_length() for tree in described))  # of a leaf's number
        self.splits: set[Split] = set()
        self.leaves = np.zeros((len(described), 2**self.bits), np.float32)
        self.roots = [self._read(tree["tree_structure"], row) for tree, row in zip(described, self.leaves, strict=True)]

    def scores(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """`features` are in the model's order, and are read as float32. Several classes are along a last axis."""
        columns = [np.ascontiguousarray(values, np.float32) for values in features]
        shape = np.broadcast_shapes(*(values.shape for values in columns))
        goes_left = {split: _packed(columns[split.feature], split) for split in sorted(self.splits)}
        totals = [self._total(slice(each, None, self.classes), goes_left, shape) for each in range(self.classes)]
        return (np.stack(totals, -1) if self.classes > 1 else totals[0]).astype(float)

    def _total(self, trees: slice, goes_left: dict[Split, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        roots, leaves, total = self.roots[trees], self.leaves[trees], np.zeros(shape, np.float32)
        together = 8 // self.bits  # trees whose leaves' numbers fit in one byte share one look-up
        for first in range(0, len(roots), together):
            numbers = np.zeros(shape, np.uint8)
            for root in roots[first : first + together]:
                digits = np.zeros((self.bits, *shape[:-1], -(-shape[-1] // 8)), np.uint8)
                _mark_leaves(root, _EVERY_ROW, goes_left, digits)
                for digit in digits[::-1]:
                    numbers += numbers
                    numbers |= np.unpackbits(digit, -1, shape[-1])
            total += reduce(np.add.outer, leaves[first : first + together]).take(numbers, mode="wrap")
        return total

    def _read(self, node: dict[str, Any], leaves: np.ndarray) -> Branch | int:
        if "leaf_value" in node:
            leaves[number := node.get("leaf_index", 0)] = node["leaf_value"]
            return int(number)
        # A feature that was never missing in training counts as 0 where it is.
        is_missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        self.splits.add(split := Split(node["split_feature"], _rounded_down(node["threshold"]), is_missing_left))
        return Branch(split, self._read(node["left_child"], leaves), self._read(node["right_child"], leaves))


def _rounded_down(threshold: float) -> np.float32:
    """The float32 that parts all others as the threshold does."""
    if threshold >= _INFINITY:  # a split between the missing values and all others
        return np.float32("inf")
    near = np.float32(threshold)
    return near if float(near) <= threshold else np.nextafter(near, np.float32("-inf"))


def _packed(values: np.ndarray, split: Split) -> np.ndarray:
    """The rows that go left, as bits along the last axis. Any comparison with NaN is false."""
    passes = values > split.threshold if split.is_missing_left else values <= split.threshold
    bits = passes * _EVERY_ROW if values.shape[-1] == 1 else np.packbits(passes, -1)
    return ~bits if split.is_missing_left else bits


def _mark_leaves(node: Branch | int, rows: Any, goes_left: dict[Split, np.ndarray], digits: np.ndarray) -> None:
    """For each binary digit, mark the rows whose leaf's number has it."""
    if isinstance(node, Branch):
        left = rows & goes_left[node.split]
        _mark_leaves(node.left, left, goes_left, digits)
        _mark_leaves(node.right, rows ^ left, goes_left, digits)
        return
    for place in range(node.bit_length()):
        if node >> place & 1:
            digits[place] |= rows
