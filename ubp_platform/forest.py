"""A LightGBM model's raw scores, for many rows at once.

LightGBM walks every tree for each row in turn. Here the rows that reach a node are a set of bits, so one `&` sends them
all down a branch. Features broadcast: in a grid of labels by customers, a customer's own are compared only once.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import lightgbm
import numpy as np

_INFINITY = 1e300  # as LightGBM writes it in JSON
_EVERY_ROW = ~np.uint64(0)
_DIGITS = 16  # trees whose leaves' numbers fit in so many bits share one look-up
_SWAPS = {8: 0x00FF00FF00FF00FF, 4: 0x0F0F0F0F0F0F0F0F, 2: 0x3333333333333333, 1: 0x5555555555555555}


class Split(NamedTuple):
    feature: int
    threshold: np.float32
    is_missing_left: bool
    categories: tuple[int, ...] = ()  # that go left, where the feature is one of categories


class Fork(NamedTuple):
    """Every row starts in leaf 0, and changes some binary digits of its leaf's number at each turn to the right."""

    split: Split
    flipped: list[int]
    left: "Fork | None"
    right: "Fork | None"


class Group(NamedTuple):
    roots: list[Fork | None]
    leaves: np.ndarray  # trees by the values of their leaves


class Forest:
    """For trees of up to 256 leaves."""

    def __init__(self, trees: lightgbm.Booster) -> None:
        described, classes = trees.dump_model()["tree_info"], trees.num_model_per_iteration()
        self.bits = max(1, *((tree["num_leaves"] - 1).bit_length() for tree in described))  # of a leaf's number
        self.splits: set[Split] = set()
        leaves, together = np.zeros((len(described), 2**self.bits), np.float32), _DIGITS // self.bits
        self.roots = roots = [
            self._read(tree["tree_structure"], 0, set(range(1, len(values))), values)
            for tree, values in zip(described, leaves, strict=True)
        ]
        self.groups: list[list[Group]] = []  # for each class
        for trees_of_class in np.arange(len(roots)).reshape(-1, classes).T:
            parts = np.split(trees_of_class, range(together, len(trees_of_class), together))
            self.groups.append([Group([roots[tree] for tree in part], leaves[part]) for part in parts])

    def scores(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """`features` are in the model's order, and are read as float32. Several classes are along a last axis."""
        columns = [np.ascontiguousarray(values, np.float32) for values in features]
        *outer, rows = np.broadcast_shapes(*(values.shape for values in columns))
        words = -(-rows // 64)
        goes_right = self._goes_right(columns, words)
        totals = [self._total(groups, goes_right, (*outer, words))[..., :rows] for groups in self.groups]
        return (np.stack(totals, -1) if len(totals) > 1 else totals[0]).astype(float)

    def answers(self, features: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """For each tree in turn, a number for each row, whose binary digits say which way it goes at every split."""
        columns = [np.ascontiguousarray(values, np.float32) for values in np.broadcast_arrays(*features)]
        rows = len(columns[0])
        goes_right = self._goes_right(columns, -(-rows // 64))
        for root in self.roots:
            number = np.zeros(rows, np.min_scalar_type(2 ** (2**self.bits - 1) - 1))
            for split in _splits(root):
                number += number + np.unpackbits(goes_right[split].view(np.uint8), count=rows, bitorder="little")
            yield number

    def _goes_right(self, columns: list[np.ndarray], words: int) -> dict[Split, np.ndarray]:
        found: dict[Split, np.ndarray] = {}
        for feature, splits in groupby(sorted(self.splits), lambda split: split.feature):
            found |= _compared(columns[feature], list(splits), words)
        return found

    def _total(self, groups: list[Group], goes_right: dict[Split, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        *outer, words = shape
        total = np.zeros((_DIGITS, *outer, words * 64 // _DIGITS), np.float32)  # as `_transposed` orders the rows
        for roots, leaves in groups:
            digits = np.zeros((_DIGITS, *shape), np.uint64)
            for place, root in enumerate(roots):
                if root:
                    _send_down(root, _EVERY_ROW, goes_right, digits[place * self.bits :])
            values = reduce(np.add.outer, leaves[::-1])  # for each combination of the trees' leaves
            for part, numbers in zip(total, _transposed(digits), strict=True):
                part += values.take(numbers, mode="wrap")
        return np.moveaxis(total, 0, -1).reshape(*outer, words * 64)

    def _read(self, node: dict[str, Any], number: int, free: set[int], leaves: np.ndarray) -> Fork | None:
        if "leaf_value" in node:
            leaves[number] = node["leaf_value"]
            return None
        self.splits.add(split := _split_of(node))
        free.remove(other := min(free, key=lambda each: (each ^ number).bit_count()))
        return Fork(
            split,
            [digit for digit in range(self.bits) if (number ^ other) >> digit & 1],
            self._read(node["left_child"], number, free, leaves),
            self._read(node["right_child"], other, free, leaves),
        )


def _splits(node: Fork | None) -> list[Split]:
    return [node.split, *_splits(node.left), *_splits(node.right)] if node else []


def _split_of(node: dict[str, Any]) -> Split:
    if node["decision_type"] == "==":
        return Split(node["split_feature"], np.float32(0), False, tuple(map(int, str(node["threshold"]).split("||"))))
    # A feature that was never missing in training counts as 0 where it is.
    is_missing_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
    return Split(node["split_feature"], _rounded_down(node["threshold"]), is_missing_left)


def _rounded_down(threshold: float) -> np.float32:
    """The float32 that parts all others as the threshold does."""
    if threshold >= _INFINITY:  # a split between the missing values and all others
        return np.float32("inf")
    near = np.float32(threshold)
    return near if float(near) <= threshold else np.nextafter(near, np.float32("-inf"))


def _compared(values: np.ndarray, splits: list[Split], words: int) -> dict[Split, np.ndarray]:
    """For each split of one feature, the rows that go right, as bits along the last axis."""

    def as_bits(passes: np.ndarray) -> np.ndarray:
        if passes.shape[-1] == 1:
            return np.asarray(passes * _EVERY_ROW)
        bits, packed = np.zeros((*passes.shape[:-1], words), np.uint64), np.packbits(passes, -1, "little")
        bits.view(np.uint8)[..., : packed.shape[-1]] = packed
        return bits

    if splits[0].categories:
        return {split: as_bits(~np.isin(values, split.categories)) for split in splits}
    above = as_bits(np.less.outer(np.array([split.threshold for split in splits]), values))  # never so of NaN
    if missing_right := [place for place, split in enumerate(splits) if not split.is_missing_left]:
        above[missing_right] |= as_bits(np.isnan(values))
    return dict(zip(splits, above, strict=True))


def _send_down(node: Fork, rows: Any, goes_right: dict[Split, np.ndarray], digits: np.ndarray) -> None:
    right = rows & goes_right[node.split]
    for digit in node.flipped:
        np.bitwise_xor(digits[digit], right, out=digits[digit])
    if node.left:
        _send_down(node.left, rows ^ right, goes_right, digits)
    if node.right:
        _send_down(node.right, right, goes_right, digits)


def _transposed(digits: np.ndarray) -> np.ndarray:
    """From 16 sets of rows to a number for each row, by swapping blocks of bits (Hacker's Delight, 7-3)."""
    for distance, mask in _SWAPS.items():
        low, high = digits.reshape(_DIGITS // 2 // distance, 2, distance * digits[0].size).swapaxes(0, 1)
        swapped = low >> distance
        swapped ^= high
        swapped &= mask
        high ^= swapped
        swapped <<= distance
        low ^= swapped
    return digits.view(np.uint16)
