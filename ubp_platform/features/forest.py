"""A LightGBM model's raw scores, for many rows at once.

LightGBM walks every tree for each row in turn. Here the rows that reach a node are a set of bits, so one `&` sends them
all down a branch. Features broadcast: in a grid of labels by clients, what is known of a client is compared only once.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import lightgbm
import numpy as np

_INFINITY = 1e300  # as LightGBM writes it in JSON
_EVERY_ROW = ~np.uint64(0)
_SWAPS = {4: 0x0F0F0F0F0F0F0F0F, 2: 0x3333333333333333, 1: 0x5555555555555555}  # by distance, the bits that move


class Split(NamedTuple):
    feature: int
    threshold: np.float32
    is_missing_left: bool


class Branch(NamedTuple):
    """Every row starts in leaf 0, and changes some binary digits of its leaf's number at each turn to the right."""

    split: Split
    flipped: list[int]
    left: "Branch | None"
    right: "Branch | None"


class Forest:
    """For trees of up to 256 leaves, with no categorical feature."""

    def __init__(self, trees: lightgbm.Booster) -> None:
        described, self.classes = trees.dump_model()["tree_info"], trees.num_model_per_iteration()
        self.bits = max(1, *((tree["num_leaves"] - 1).bit_length() for tree in described))  # of a leaf's number
        self.splits: set[Split] = set()
        self.leaves = np.zeros((len(described), 2**self.bits), np.float32)
        self.roots = [
            self._read(tree["tree_structure"], 0, set(range(1, len(leaves))), leaves)
            for tree, leaves in zip(described, self.leaves, strict=True)
        ]

    def scores(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """`features` are in the model's order, and are read as float32. Several classes are along a last axis."""
        columns = [np.ascontiguousarray(values, np.float32) for values in features]
        *outer, rows = np.broadcast_shapes(*(values.shape for values in columns))
        words = -(-rows // 64)
        goes_right = {split: _packed(columns[split.feature], split, words) for split in sorted(self.splits)}
        totals = [
            self._total(slice(each, None, self.classes), goes_right, (*outer, words))[..., :rows]
            for each in range(self.classes)
        ]
        return (np.stack(totals, -1) if self.classes > 1 else totals[0]).astype(float)

    def _total(self, trees: slice, goes_right: dict[Split, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        roots, leaves = self.roots[trees], self.leaves[trees]
        total = np.zeros((8, *shape[:-1], shape[-1] * 8), np.float32)  # first, a row's place among the bits of a byte
        together = 8 // self.bits  # trees whose leaves' numbers fit in one byte share one look-up
        for first in range(0, len(roots), together):
            digits = np.zeros((8, *shape), np.uint64)
            for place, root in enumerate(roots[first : first + together][::-1]):
                if root:
                    _send_down(root, _EVERY_ROW, goes_right, list(digits[place * self.bits :]))
            values = reduce(np.add.outer, leaves[first : first + together])
            for part, numbers in zip(total, _as_bytes(digits), strict=True):
                part += values.take(numbers, mode="wrap")
        return np.moveaxis(total, 0, -1).reshape(*shape[:-1], shape[-1] * 64)

    def _read(self, node: dict[str, Any], number: int, free: set[int], leaves: np.ndarray) -> Branch | None:
        if "leaf_value" in node:
            leaves[number] = node["leaf_value"]
            return None
        # A feature that was never missing in training counts as 0 where it is.
        is_missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        self.splits.add(split := Split(node["split_feature"], _rounded_down(node["threshold"]), is_missing_left))
        free.remove(other := min(free, key=lambda each: (each ^ number).bit_count()))
        return Branch(
            split,
            [digit for digit in range(self.bits) if (number ^ other) >> digit & 1],
            self._read(node["left_child"], number, free, leaves),
            self._read(node["right_child"], other, free, leaves),
        )


def _rounded_down(threshold: float) -> np.float32:
    """The float32 that parts all others as the threshold does."""
    if threshold >= _INFINITY:  # a split between the missing values and all others
        return np.float32("inf")
    near = np.float32(threshold)
    return near if float(near) <= threshold else np.nextafter(near, np.float32("-inf"))


def _packed(values: np.ndarray, split: Split, words: int) -> np.ndarray:
    """The rows that go right, as bits along the last axis. Any comparison with NaN is false."""
    passes = values > split.threshold if split.is_missing_left else values <= split.threshold
    if values.shape[-1] == 1:
        bits = passes * _EVERY_ROW
    else:
        bits, packed = np.zeros((*values.shape[:-1], words), np.uint64), np.packbits(passes, -1, "little")
        bits.view(np.uint8)[..., : packed.shape[-1]] = packed
    return bits if split.is_missing_left else ~bits


def _send_down(node: Branch, rows: Any, goes_right: dict[Split, np.ndarray], digits: list[np.ndarray]) -> None:
    right = rows & goes_right[node.split]
    for digit in node.flipped:
        digits[digit] ^= right
    if node.left:
        _send_down(node.left, rows ^ right, goes_right, digits)
    if node.right:
        _send_down(node.right, right, goes_right, digits)


def _as_bytes(digits: np.ndarray) -> np.ndarray:
    """From 8 sets of rows to a byte for each row, by transposing blocks of 8 by 8 bits (Hacker's Delight, 7-3)."""
    for distance, mask in _SWAPS.items():
        low, high = digits.reshape(4 // distance, 2, distance * digits[0].size).swapaxes(0, 1)
        swapped = low >> distance
        swapped ^= high
        swapped &= mask
        high ^= swapped
        swapped <<= distance
        low ^= swapped
    return digits.view(np.uint8)
