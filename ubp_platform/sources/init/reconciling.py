"""Choosing among readings of a table by the totals that its orders state: which amounts count, and which rows."""

from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import polars as pl

from ubp_platform.sources.column_names import is_named, is_tax
from ubp_platform.sources.init.purchases import MoneyColumns, SampledOrders
from ubp_platform.sources.init.rows import kinds_beside_others
from ubp_platform.sources.init.values import MIN_EVIDENCE, looks_like_quantities
from ubp_platform.warehouse.models import identifier, literal

MIN_AGREEMENT = 0.9  # a sample cuts some orders in two
MAX_DISCOUNTS, MAX_CHARGES = 3, 5  # that are tried together
TAX_RATES, MAX_POSTAGE_RATES = np.arange(0, 0.275, 0.005), 4


class Proof(NamedTuple):
    total: str
    agreement: float  # the share of the orders whose lines give it
    discounts: MoneyColumns
    charges: tuple[str, ...]


def is_subtotal(name: str) -> bool:
    return is_named(name, r"\w*(sub|lineitems?|products?|items?|goods|gross|merchandise)\w*")


def find_proof(purchases: SampledOrders) -> Proof | None:
    """The total that the lines add up to. One that has the discounts in it proves more than a subtotal."""

    def strength(proof: Proof) -> tuple[float, ...]:
        return len(proof.discounts), proof.total in purchases.of_orders, not is_subtotal(proof.total), proof.agreement

    totals = [name for name in purchases.named("total", "unknown") if not purchases.is_of_the_product(name)]
    found = [_best_reading(purchases, total) for total in totals]
    return max((each for each in found if each.agreement >= MIN_AGREEMENT), key=strength, default=None)


def leave_out_tax(purchases: SampledOrders) -> bool:
    """Change the table's amount to another column, if that and the line's tax add up to it."""
    of_lines = [name for name in purchases.named("total", "charge") if not purchases.level(name)]
    taxes = [name for name in of_lines if purchases.kinds[name] == "charge" and is_tax(name)]
    for name, tax in product((name for name in of_lines if purchases.kinds[name] == "total"), taxes):
        with_tax = purchases.summed(purchases.values(name) + purchases.values(tax))
        if (
            purchases.agreement(purchases.net({}), with_tax)
            >= MIN_AGREEMENT
            > purchases.agreement(purchases.net({}), purchases.by_order(name))
        ):
            purchases.seen.found["amount"] = [name]
            purchases.seen.remarks.append(f"{name} is each line's amount without {tax}.")
            return True
    return False


def is_off_the_lines(purchases: SampledOrders, refund: str) -> bool:
    """Whether the lines are what is left after a refund: with it, they come to a total of the refunded orders."""
    refunded, charges = purchases.by_order(refund), sum(map(purchases.by_order, purchases.named("charge")))
    totals = (purchases.by_order(name) * (refunded > 0) for name in purchases.named("total"))
    before = purchases.net({}) + refunded
    return any(
        purchases.agreement(total, each) >= MIN_AGREEMENT for total in totals for each in (before, before + charges)
    )


def reread(purchases: SampledOrders) -> bool:
    """Change the table's reading, if the totals agree with other columns as its money, or without some kind of row."""
    seen, amounts = purchases.seen, purchases.amounts
    if not totals_near(purchases) or find_proof(purchases):
        return False

    def is_proven(other_amounts: np.ndarray) -> bool:
        proof = find_proof(replace(purchases, amounts=other_amounts))
        return proof is not None and proof.total in purchases.of_orders

    others = {
        (name, "amount"): purchases.values(name) for name in purchases.named("total") if not purchases.level(name)
    }
    if not (seen.has("quantity") or seen.has("amount")):
        counts = [name for name in seen.unused if looks_like_quantities(seen.sample, name)]
        others |= {(name, "quantity"): amounts * purchases.values(name) for name in counts}
    for (name, role), other_amounts in others.items():
        if is_proven(other_amounts) or (role == "amount" and _is_part_of_amount(purchases, name)):
            seen.found[role] = [name]
            seen.remarks.append(f"The orders' totals agree with {name} as {role}.")
            return True
    for name, value in kinds_beside_others(seen):
        if is_proven(amounts * seen.rows[name][purchases.rows].ne_missing(value).to_numpy()):
            why = f"The orders' totals agree only without the rows whose {name} is {value}."
            seen.leave_out("not_in_total", f"{identifier(name)} = {literal(value)}", why)
            return True
    return False


def totals_near(purchases: SampledOrders) -> list[str]:
    """The columns that rise and fall with the orders' lines."""
    lines, found = purchases.summed(purchases.amounts), []
    for name in purchases.named("total"):
        pairs = pl.DataFrame({"stated": purchases.by_order(name), "lines": lines}).filter(pl.col("stated") > 0)
        likeness = pl.corr("stated", "lines", method="spearman").fill_nan(0)
        if len(pairs) >= MIN_EVIDENCE and pairs.select(likeness).item() > 0.5:
            found.append(name)
    return found


def is_tax_and_postage(totals: np.ndarray, lines: np.ndarray) -> bool:
    """Whether the totals are the lines, one rate of tax and one of a few fixed charges."""
    for rate in TAX_RATES:
        rest = totals - lines * (1 + rate)
        for _ in range(MAX_POSTAGE_RATES):
            charges, counts = np.unique(rest[rest > -0.03].round(1), return_counts=True)
            rest = rest[abs(rest - charges[counts.argmax()]) > 0.08] if len(charges) else rest
        if len(rest) <= (1 - MIN_AGREEMENT) * len(totals):
            return True
    return False


def _is_part_of_amount(purchases: SampledOrders, name: str) -> bool:
    """Where a row is a whole order, what was taken for its amount may be this column and the postage."""
    seen = purchases.seen
    if seen.has("product_id") or not seen.has("amount") or not is_subtotal(name):
        return False
    return (
        _best_reading(replace(purchases, amounts=purchases.values(name)), seen.found["amount"][0]).agreement
        >= MIN_AGREEMENT
    )


def _best_reading(purchases: SampledOrders, total: str) -> Proof:
    """Of those that agree equally, the first, which uses the fewest columns."""
    discounts, charges = (
        [name for name in purchases.named(kind, "unknown") if name != total][:most]
        for kind, most in {"discount": MAX_DISCOUNTS, "charge": MAX_CHARGES}.items()
    )
    subsets = [each for size in range(len(charges) + 1) for each in combinations(charges, size)]
    added = {each: sum(map(purchases.by_order, each)) for each in subsets}
    choices = product(*(["", *_possible_meanings(purchases, name)] for name in discounts))
    readings = [{name: meaning for name, meaning in zip(discounts, each, strict=True) if meaning} for each in choices]
    best, totals = Proof(total, 0, {}, ()), purchases.by_order(total)
    for reading in sorted(readings, key=len):
        net = purchases.net(reading)
        for subset, charged in added.items():
            if (agreement := purchases.agreement(totals, net + charged)) > best.agreement:
                best = Proof(total, agreement, reading, subset)
    return best


def _possible_meanings(purchases: SampledOrders, discount: str) -> list[str]:
    largest = purchases.values(discount).max()
    limits = {"discount": np.inf, "discount_percent": 100, "discount_fraction": 1}
    meanings = [purchases.level(discount) + meaning for meaning, limit in limits.items() if largest <= limit]
    return meanings if purchases.level(discount) else [*meanings, "unit_discount"]
