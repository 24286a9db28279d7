"""What a discount is where no total proves it: money or a share, and already in the amounts or not."""

import numpy as np
import polars as pl

from ubp_platform.sources.column_names import is_named
from ubp_platform.sources.init.purchases import Asked, MoneyColumns, SampledOrders
from ubp_platform.sources.init.reconciling import is_subtotal
from ubp_platform.sources.init.values import mostly

MAX_RATES = 20  # a shop has a few percentages, and many amounts


def read_discount(
    purchases: SampledOrders, name: str, others: MoneyColumns, total: str | None, amount: str | None
) -> str:
    """`others` are the discounts so far. `total` agrees with the lines without this one. `amount` is their column."""
    own = purchases.by_order(name)
    for other, meaning in others.items():
        theirs = purchases.net({}) - purchases.net({other: meaning})
        is_the_same = np.mean((own > 0) == (theirs > 1e-6)) > 0.99 or (total and (theirs[own > 0] > 0).all())
        if is_the_same:
            return "ignore"
        if purchases.level(name) and not purchases.level(other) and (own >= theirs - 0.01).all():
            return Asked(f'Does {name} include {other}? If so, make it "order_discount", and the other "ignore".')
    is_included = _is_included(purchases, name, amount)
    has_final_total = total in purchases.of_orders and not is_subtotal(str(total))
    if is_included or (is_included is None and has_final_total):
        return "ignore"
    if has_final_total:
        return Asked(
            f"{total} does not have {name} taken off. "
            f'Did the customers pay that much less ("{purchases.level(name)}discount"), or not ("ignore")?'
        )
    return _kind(purchases, name)


def is_percentage(name: str) -> bool:
    return "%" in name or is_named(name, r"\w*(percent|pct|perc|rate|prozent|率)\w*")


def _is_included(purchases: SampledOrders, name: str, amount: str | None) -> bool | None:
    """Whether the amounts are lower where the discount is. None if neither they nor their column's name tell."""
    seen, rows = purchases.seen, purchases.rows
    if not (seen.has("product_id") and seen.amounts().count()) and not seen.has("amount", "price"):
        return not is_named(amount, r"\w*(sub|gross)\w*") if amount else None
    is_off = purchases.by_order(name)[purchases.order] > 0 if purchases.level(name) else purchases.values(name) > 0
    lines = pl.DataFrame({"paid": purchases.amounts / purchases.units.clip(1e-9), "is_off": is_off})
    if seen.has("amount", "price"):
        usual = pl.lit(seen.number("price")[rows])
    else:
        usual = pl.col("paid").filter(~pl.col("is_off")).median().over(pl.lit(seen.column("product_id")[rows]))
    ratios = lines.select((pl.col("paid") / usual).filter("is_off", pl.col("paid") > 0)).to_series().drop_nulls()
    if len(ratios) < 3:
        return None
    if (ratios < 0.995).sum() > 0.8 * len(ratios):
        return True
    return False if mostly((ratios - 1).abs() < 0.005) else None


def _kind(purchases: SampledOrders, name: str) -> str:
    level, written = purchases.level(name), purchases.seen.rows[name]
    values = purchases.by_order(name) if level else purchases.values(name)
    amounts = (purchases.net({}) if level else purchases.amounts)[values > 0]
    off = values[values > 0]
    if written.str.contains("%").any():
        return f"{level}discount_percent"
    are_few = len(np.unique(off)) <= MAX_RATES and not written.str.contains(r"\p{Sc}").any()
    if off.max() <= 1 and (are_few or is_percentage(name)) and off.min() < 1:
        return f"{level}discount_fraction"
    if is_percentage(name):
        return f"{level}discount_percent"
    is_named_as_money = is_named(name, r"\w*(amount|amt|value|total|betrag|額)\w*")
    if are_few and off.max() <= 100 and (off == off.round()).all() and not is_named_as_money:
        if np.mean(off > amounts + 0.01) > 0.02:
            return f"{level}discount_percent"
        return Asked(
            f"{name} has values such as {off[0]:g}. "
            f'Is that money ("{level}discount"), or a percentage ("{level}discount_percent")?'
        )
    if level:
        return "order_discount"
    # A discount is mostly one of a few shares: of the line's amount, or of one unit's.
    shares = off / amounts.clip(1e-9)
    of_lines, of_units = (len(np.unique(each.round(2))) for each in (shares, shares * purchases.units[values > 0]))
    return "unit_discount" if is_named(name, r"\w*(unit|each)\w*") or of_units < of_lines / 2 else "discount"
