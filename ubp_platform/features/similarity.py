"""Collaborative scores: how each popular item or category in a customer's history goes with having a label."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from ubp_platform.features.customers import Past
from ubp_platform.features.linear import weighted_sums

MAX_ITEMS, MAX_EASE_ITEMS, MAX_EASE_CATEGORIES = 3_000, 1_500, 200
EASE_PENALTY = 6  # in units of the Gram matrix's mean diagonal
CATEGORY_WEIGHT = 0.5

Matrices = dict[str, np.ndarray]


class Similarity:
    def __init__(self, past: Past, popularity: np.ndarray) -> None:
        self.past, self.popularity = past, popularity
        self.items = _largest(popularity, MAX_ITEMS)
        self.categories = _largest(popularity @ past.catalogue.category, MAX_EASE_CATEGORIES)

    def profiles(self, past: Past, rows: np.ndarray | slice = slice(None)) -> dict[str, sparse.csr_array]:
        """The customers' side of each score: multiply it by the labels' side, which `weights` gives."""
        long, short = (profile[rows][:, self.items] for profile in (past.long, past.short))
        categories = unit_rows(past.categories[rows][:, self.categories].log1p()) * CATEGORY_WEIGHT
        ease = sparse.hstack([unit_rows(long[:, :MAX_EASE_ITEMS]), categories], format="csr")
        return {"long": long, "short": short, "ease": ease}

    def weights(
        self, members: sparse.csr_array, long: sparse.csr_array, short: sparse.csr_array, with_ease: bool
    ) -> Matrices:
        """For labels given as items by labels, and as the sample's two decayed counts of them.

        What a label itself holds gets no weight: the customer's own history with it is a feature apart.
        """
        outside = members[self.items].toarray() == 0
        long, short = (_compact(unit_rows(counts.T).T) for counts in (long, short))
        by_long, by_short, by_ease = self._sample
        found = {
            "similar_long": _product(by_long, long) * outside,
            "similar_recent": _product(by_long, short) * outside,
            "similar_short": _product(by_short, short) * outside,
        }
        if not with_ease:
            return found
        # EASE (Steck, 2019): a ridge regression of each label on the inputs, with its own taken out in closed form.
        sales, inverse = (
            unit_rows(self.past.catalogue.category[:, self.categories].T * self.popularity, order=1),
            self._inverse,
        )
        outside = np.vstack([outside[:MAX_EASE_ITEMS], (sales @ members).toarray() < 0.5])
        for name, targets in (("ease_long", long), ("ease_recent", short)):
            weights = inverse @ _product(by_ease, targets)
            found[name] = (weights - inverse @ (weights * ~outside / np.diag(inverse)[:, None])) * outside
        return found

    @cached_property
    def _sample(self) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
        """The sample's three profiles, transposed."""
        profiles = self.profiles(self.past)
        return unit_rows(profiles["long"].T), unit_rows(profiles["short"].T), profiles["ease"].T.tocsr()

    @cached_property
    def _inverse(self) -> np.ndarray:
        """Of the last one's penalised Gram matrix."""
        inputs = _compact(self._sample[2].T)
        gram = _product(self._sample[2], inputs)
        items = min(len(self.items), MAX_EASE_ITEMS)
        gram[np.diag_indices_from(gram)] += EASE_PENALTY * np.diag(gram)[:items].sum() / max(1, items) + 1e-3
        return np.asarray(linalg.inv(gram, check_finite=False))


def unit_rows(matrix: sparse.sparray, order: int = 2) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    lengths = (np.bincount(rows, matrix.data**order) ** (1 / order)).clip(1e-9)
    values = (matrix.data / lengths[rows]).astype(np.float32)
    return sparse.csr_array((values, matrix.indices.copy(), matrix.indptr), matrix.shape)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    places = np.flatnonzero(values)
    return places[np.argsort(-values[places], kind="stable")[:count]]


def _compact(matrix: sparse.sparray) -> sparse.csr_array | np.ndarray:
    """Whichever form multiplies faster."""
    return matrix.toarray(order="C") if matrix.nnz > 0.015 * np.prod(matrix.shape) else matrix.tocsr()


def _product(left: sparse.csr_array, right: sparse.csr_array | np.ndarray) -> np.ndarray:
    return weighted_sums(left, right) if isinstance(right, np.ndarray) else (left @ right).toarray()
