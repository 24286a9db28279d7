"""ACT-R's memory activations over a customer's sessions. S sessions, K products in a session."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ubp_platform.history.events import ranges
from ubp_platform.history.timeline import SECONDS_PER_DAY

SESSION_GAP_SECONDS = 20 * 60
DECAY = 0.5
LONG_TERM_PRODUCTS = 20
USUAL_WAIT_SECONDS = 7 * SECONDS_PER_DAY  # the time of the next session is not known, so this stands for it
MIN_SHARED_SESSIONS = 3


class Sessions(NamedTuple):
    """A customer's latest sessions, oldest first. Product 0 is padding."""

    seconds: np.ndarray  # S
    products: np.ndarray  # S x K
    base_levels: np.ndarray  # S x K: from the sessions before this one
    remembered: np.ndarray  # S x 20: the products with the highest base level once this session is over
    remembered_levels: np.ndarray  # S x 20


def session_numbers(seconds: np.ndarray) -> np.ndarray:
    return np.cumsum(np.diff(seconds, prepend=seconds[:1]) > SESSION_GAP_SECONDS)


def base_levels(held: sparse.csr_array, seconds: np.ndarray, at: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Times by products, each row summing to 1. `held` is sessions by products; `counted` is times by sessions."""
    activation = (counted * np.maximum(at[:, None] - seconds, 1, dtype=np.float32) ** -DECAY) @ held
    return np.asarray(activation / np.maximum(activation.sum(1, keepdims=True), 1e-30))


def sessions(products: np.ndarray, seconds: np.ndarray, count: int, size: int) -> Sessions:
    """The last `count` sessions. A session over `size` products is thinned evenly."""
    if not len(products):
        nothing = np.zeros((0, 0), np.float32)
        return Sessions(seconds, nothing.astype(int), nothing, nothing.astype(int), nothing)
    number = session_numbers(seconds)
    times = seconds[np.flatnonzero(np.diff(number, prepend=-1))]
    own, column = np.unique(products, return_inverse=True)
    session, column = np.divmod(np.unique(number * len(own) + column), len(own))
    starts = np.searchsorted(session, np.arange(len(times) + 1))
    held = sparse.csr_array((np.ones(len(column), np.float32), column, starts), (len(times), len(own)))

    last, every = np.arange(len(times))[-count:], np.arange(len(times))
    at = np.r_[times[last], times[last] + USUAL_WAIT_SECONDS]
    before, after = np.split(base_levels(held, times, at, every < np.r_[last, last + 1][:, None]), 2)
    sizes = np.diff(starts)[last, None]
    place, read = np.arange(min(sizes.max(), size)), np.minimum(sizes, size)
    inside = place < read
    columns = column[starts[last, None] + np.where(inside, place * sizes // read, 0)]
    top = np.argsort(-after, axis=1, kind="stable")[:, :LONG_TERM_PRODUCTS]
    return Sessions(
        times[last],
        own[columns] * inside,
        np.take_along_axis(before, columns, 1) * inside,
        own[top],
        np.take_along_axis(after, top, 1),
    )


def recall(products: np.ndarray, seconds: np.ndarray, at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct products; the base level of each at a later time, in days; and the sessions that held it."""
    own, column = np.unique(products, return_inverse=True)
    once = np.unique(session_numbers(seconds) * len(own) + column, return_index=True)[1]
    days = np.maximum((at - seconds[once]) / SECONDS_PER_DAY, 0) + USUAL_WAIT_SECONDS / SECONDS_PER_DAY
    return own, np.bincount(column[once], days**-DECAY), np.bincount(column[once])


def associations(held: sparse.csr_array) -> sparse.csr_array:
    """D^-1/2 F D^-1/2, where F counts the sessions that hold both of two products. Chance pairs are then dropped."""
    shared = (held.T @ held).tocoo()
    row, column, counts = (each[shared.row != shared.col] for each in (shared.row, shared.col, shared.data))
    totals, kept = np.bincount(row, counts, held.shape[1]), counts >= MIN_SHARED_SESSIONS
    row, column = row[kept], column[kept]
    return sparse.csr_array(
        ((counts[kept] / np.sqrt(totals[row] * totals[column])).astype(np.float32), (row, column)), shared.shape
    )


def spreading(products: np.ndarray, associated: sparse.csr_array) -> np.ndarray:
    """For each product of each session (the last axis): its associations with the session's others, summed."""
    flat, sizes = products[products > 0], (products > 0).sum(-1).ravel()
    others, result = np.repeat(sizes, sizes), np.zeros(products.shape, np.float32)
    if len(flat):
        owner, other = np.repeat(np.arange(len(flat)), others), ranges(np.repeat(sizes.cumsum() - sizes, sizes), others)
        result[products > 0] = np.bincount(owner, associated[flat[owner], flat[other]])
    return result
