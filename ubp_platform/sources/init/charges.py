"""Whether postage or tax is part of the lines' amounts, where no total tells."""

from itertools import combinations

import numpy as np
import polars as pl

from ubp_platform.schema import MAX_DOUBT
from ubp_platform.sources.column_names import is_named, is_tax
from ubp_platform.sources.init.purchases import Asked, MoneyColumns, SampledOrders


def included_charges(purchases: SampledOrders) -> MoneyColumns:
    """A fee is left aside: it is what the shop pays, and not the customer."""
    seen, least = purchases.seen, MAX_DOUBT * purchases.amounts.sum()
    charges = [
        name for name in purchases.named("charge") if not purchases.level(name) and not is_named(name, r"\w*fees?")
    ]
    charges = [name for name in charges if purchases.values(name).sum() > least][:4]
    if not seen.has("product_id"):
        question = 'Is {} part of {} ("included_charge"), or on top of it ("ignore")?'
        return {name: Asked(question.format(name, seen.found["amount"][0])) for name in charges}
    included = _postage(purchases, [name for name in charges if not is_tax(name)])
    amounts = purchases.amounts - sum(map(purchases.values, included))
    included += [name for name in charges if is_tax(name) and _has_tax(amounts, purchases.values(name))][:1]
    return dict.fromkeys(included, "included_charge")


def _postage(purchases: SampledOrders, charges: list[str]) -> list[str]:
    """Those without which each product's price is much steadier."""

    def prices(without: tuple[str, ...]) -> int:
        each = (purchases.amounts - sum(map(purchases.values, without))) / purchases.units.clip(1e-9)
        return pl.DataFrame(
            {"product": purchases.seen.column("product_id")[purchases.rows], "price": each.round(1)}
        ).n_unique()

    best = min((each for size in range(len(charges) + 1) for each in combinations(charges, size)), key=prices)
    return list(best) if prices(best) < prices(()) / 1.5 else []


def _has_tax(amounts: np.ndarray, taxes: np.ndarray) -> bool:
    """A rate is a round number of what is left without the tax, and seldom of the whole."""
    taxed = (taxes > 0) & (amounts > taxes)

    def is_round(base: np.ndarray) -> bool:
        halves = 200 * taxes[taxed] / base[taxed]  # of a percent
        return bool(np.median(abs(halves - halves.round())) < 0.08)

    return bool(taxed.any()) and is_round(amounts - taxes) and not is_round(amounts)
