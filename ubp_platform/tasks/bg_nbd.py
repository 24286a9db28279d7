"""The classic model of customer value: BG/NBD for the orders (Fader, Hardie and Lee, 2005), and Gamma-Gamma for their
worth (Fader and Hardie, 2013). An order is a day with a purchase, and time is in weeks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaincinv, betaln, expit, gammaln

LOG_BOUND = 7  # where hardly anybody drops out, two parameters would run to infinity
PENALTY = 1e-4
QUANTILES = 32


class Buyers(NamedTuple):
    repeats: np.ndarray
    last: np.ndarray  # the weeks from the first order to the last
    age: np.ndarray  # and to today
    order_value: np.ndarray  # the mean


@dataclass(frozen=True)
class BgNbd:
    orders: list[float]  # r, alpha, a, b
    values: list[float]  # p, q, gamma

    @classmethod
    def fit(cls, buyers: Buyers) -> "BgNbd":
        paying = buyers.order_value > 0
        repeating = paying & (buyers.repeats > 0)
        chosen = repeating if repeating.sum() >= 10 else paying
        count, value = buyers.repeats[chosen] + 1, buyers.order_value[chosen]
        unit = float(np.median(value))

        def of_values(p: float, q: float, gamma: float) -> np.ndarray:
            shape, total, q = p * count, count * value / unit, q + 1  # with q over 1, the mean is finite
            return np.asarray(
                shape * np.log(total) + q * np.log(gamma) - (shape + q) * np.log(total + gamma) - betaln(shape, q)
            )

        p, q, gamma = _most_likely(of_values, 3)
        return cls(
            _most_likely(lambda *each: np.logaddexp(*_alive_and_gone(buyers, *each)), 4), [p, q + 1, gamma * unit]
        )

    def alive(self, buyers: Buyers) -> np.ndarray:
        alive, gone = _alive_and_gone(buyers, *self.orders)
        return np.asarray(expit(alive - gone))

    def expected_orders(self, buyers: Buyers, weeks: float) -> np.ndarray:
        """The mean over the chance of dropping out, at its quantiles. The closed form overflows for heavy buyers."""
        r, alpha, a, b = self.orders
        counts, which = np.unique(buyers.repeats, return_inverse=True)
        chances = betaincinv(a, b + counts[:, None], (np.arange(QUANTILES) + 0.5) / QUANTILES).clip(1e-9)[which]
        rate = (weeks / (alpha + buyers.age))[:, None]
        orders = -np.expm1(-(r + buyers.repeats)[:, None] * np.log1p(chances * rate)) / chances
        return np.asarray(self.alive(buyers) * orders.mean(1))

    def expected_order_value(self, buyers: Buyers) -> np.ndarray:
        p, q, gamma = self.values
        count = buyers.repeats + 1
        return np.asarray(p * (gamma + count * buyers.order_value) / (p * count + q - 1))

    def expected_spend(self, buyers: Buyers, weeks: float) -> np.ndarray:
        return np.asarray(self.expected_orders(buyers, weeks) * self.expected_order_value(buyers))


def _alive_and_gone(buyers: Buyers, r: float, alpha: float, a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood of each history, if its customer is still there, and if they left at their last order."""
    x = buyers.repeats
    shared = gammaln(r + x) - gammaln(r) + r * np.log(alpha) + betaln(a, b + x) - betaln(a, b)
    gone = np.log(a / (b + x.clip(1) - 1)) - (r + x) * np.log(alpha + buyers.last)
    return shared - (r + x) * np.log(alpha + buyers.age), np.where(x > 0, shared + gone, -np.inf)


def _most_likely(log_likelihoods: Callable[..., np.ndarray], count: int) -> list[float]:
    def loss(logs: np.ndarray) -> float:
        return float(PENALTY * np.square(logs).sum() - log_likelihoods(*np.exp(logs)).mean())

    return list(map(float, np.exp(minimize(loss, np.zeros(count), bounds=[(-LOG_BOUND, LOG_BOUND)] * count).x)))
