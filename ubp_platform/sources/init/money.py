"""Saying what each of a table's columns of money is. What could change the revenue, and is not plain, is a question."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ubp_platform.currencies import code_of, minor_units_in
from ubp_platform.schema import MAX_DOUBT
from ubp_platform.sources.column_names import is_named, is_tax, money_in_name
from ubp_platform.sources.init.charges import included_charges
from ubp_platform.sources.init.discounts import is_percentage, read_discount
from ubp_platform.sources.init.purchases import Asked, MoneyColumns, SampledOrders
from ubp_platform.sources.init.reconciling import (
    MIN_AGREEMENT,
    Proof,
    find_proof,
    is_off_the_lines,
    is_subtotal,
    is_tax_and_postage,
    leave_out_tax,
    reread,
    totals_near,
)
from ubp_platform.sources.init.seen import Seen
from ubp_platform.sources.init.values import determines, is_flag, looks_like_money, looks_like_quantities

MIN_CENTS = 300  # a usual price below this is no number of cents
_LARGE_UNITS = ("USD", "EUR", "GBP", "CHF", "CAD", "AUD", "NZD", "SGD")  # in which few things cost hundreds
_COUNT = r"\w*(qty|quantity|units)\w*"


def read_money(seen: Seen, event_type: str | None) -> MoneyColumns:
    """For `money`. It may change the table's `found` and `leave_out` too. `event_type` is that of every row."""
    purchases = SampledOrders.draw(seen, _kinds(seen)) if event_type in (None, "purchase") else None
    for changes_reading in (leave_out_tax, reread):
        if purchases and purchases.amounts.any() and changes_reading(purchases):
            purchases = SampledOrders.draw(seen, _kinds(seen))
    kinds = _kinds(seen)
    meanings = {name: "ignore" for name in kinds if seen.rows[name].count()}
    if purchases:
        meanings |= _of_lines(purchases) if purchases.amounts.any() else _of_unpriced_lines(purchases)
        meanings |= _refund_columns(purchases)
    for name in seen.sample.other_lists:
        meanings[name] = Asked(
            f"{name} lists refunds, which cannot be read beside the lines. "
            'Export them as a table too, and "ignore" them here.'
        )
    return meanings | _of_refunds_own_rows(seen, kinds, meanings, event_type)


def is_in_minor_units(seen: Seen, meanings: MoneyColumns) -> bool | None:
    """None if it cannot be told. Payment services write a currency's code in lower case, and amounts in cents."""
    names = [*seen.found.get("price", []), *seen.found.get("amount", [])]
    names += [name for name, meaning in meanings.items() if meaning in ("order_amount", "returned")]
    if not names or not seen.rows[names[0]].count() or seen.rows[names[0]].str.contains(r"[^-\d]").any():
        return False
    if is_named(names[0], r"\w*(cents?|pence|minor(units?)?)"):
        return True
    written = seen.column("currency").drop_nulls().unique().to_list() if seen.has("currency") else []
    is_small = (
        seen.sample.numbers.select(pl.nth(seen.sample.numbers.columns.index(names[0])).abs().median()).item()
        < MIN_CENTS
    )
    if is_small or (written and all(minor_units_in(each) == 1 for each in written)):
        return False
    if written and all(re.fullmatch("[a-z]{3}", each) for each in written):
        return True
    may_be_large = any(code_of(each) in _LARGE_UNITS for each in written) if written else names[0].isascii()
    return None if may_be_large else False


def _kinds(seen: Seen) -> dict[str, str]:
    sample, kinds = seen.sample, {}
    is_foreign = seen.guessed and not all(map(str.isascii, seen.rows.columns))
    for name in (name for name in seen.unused if name in sample.numbers.columns and name not in sample.times):
        # In yen, money has no cents to be told by.
        is_whole_money = is_foreign and (sample.numbers[name] == 0).any() and (sample.numbers[name] >= 50).any()
        if kind := money_in_name(name) or ("unknown" if is_whole_money or looks_like_money(sample, name) else None):
            kinds[name] = kind
    return kinds


def _of_lines(purchases: SampledOrders) -> MoneyColumns:
    seen, proof = purchases.seen, find_proof(purchases)
    meanings = dict(proof.discounts) if proof else {}
    for name in (name for name in purchases.named("discount") if name not in meanings):
        amount = seen.found.get("amount", [None])[0]
        meanings[name] = read_discount(purchases, name, _taken_off(meanings), proof.total if proof else None, amount)
    discounts = _taken_off(meanings)
    checked = _for_the_check(purchases, proof, discounts) if proof else {}
    if not discounts and (checked or not seen.has("amount")):  # one that is zero so far may not stay so
        for name in purchases.named("discount", filled=False)[:1]:
            meanings[name] = purchases.level(name) + "discount" + "_percent" * is_percentage(name)
    meanings = (
        _unexplained(purchases, bool(checked))
        | meanings
        | checked
        | ({proof.total: checked.get(proof.total, "ignore")} if proof else {})
    )
    if not proof and seen.has("amount") and not seen.has("price"):
        meanings |= included_charges(purchases)
    taxes = list(filter(is_tax, purchases.named("charge")))
    if "order_total" in checked.values() and taxes and checked.keys().isdisjoint(taxes):
        seen.remarks.append(f"The totals agree without {taxes[0]}. If it is in the prices, it is in the revenue too.")
    is_asking = any(isinstance(each, Asked) for each in meanings.values())
    return meanings if proof or is_asking else meanings | _unproven_totals(purchases, discounts)


def _of_unpriced_lines(purchases: SampledOrders) -> MoneyColumns:
    totals = sorted(purchases.named("total"), key=lambda name: not is_subtotal(name))
    if not totals or not purchases.level(totals[0]):
        return {
            name: Asked(f'No price was found. If {name} is one, set it as price or amount above, and "ignore" it here.')
            for name in (totals + purchases.named("unknown"))[:1]
        }
    evenly = (purchases.by_order(totals[0]) / np.bincount(purchases.order))[purchases.order]
    meanings = {totals[0]: "order_amount"}
    for name in purchases.named("discount"):
        meanings[name] = read_discount(replace(purchases, amounts=evenly), name, _taken_off(meanings), None, totals[0])
    return meanings


def _taken_off(meanings: MoneyColumns) -> MoneyColumns:
    return {name: each for name, each in meanings.items() if "discount" in each and not isinstance(each, Asked)}


def _for_the_check(purchases: SampledOrders, proof: Proof, discounts: MoneyColumns) -> MoneyColumns:
    """The total and its charges. One from before a line's discount is of no use to the nightly check."""
    later, of_orders = discounts.keys() - proof.discounts.keys(), purchases.of_orders
    if proof.total not in of_orders or not later <= of_orders:
        return {}
    if later or (is_subtotal(proof.total) and not proof.charges and of_orders.isdisjoint(proof.discounts)):
        return {proof.total: "order_subtotal"}
    # A charge that is zero so far is in the total when it comes. Numbered ones, as `Tax 1`, are parts of another.
    unseen = [name for name in purchases.named("charge", filled=False) if not re.search(r"\d", name)]
    return {proof.total: "order_total"} | {name: purchases.level(name) + "charge" for name in (*proof.charges, *unseen)}


def _unproven_totals(purchases: SampledOrders, discounts: MoneyColumns) -> MoneyColumns:
    totals = [name for name in totals_near(purchases) if purchases.level(name)]
    net, charges = purchases.net(discounts), sum(map(purchases.by_order, purchases.named("charge")))
    for name in totals:
        stated = purchases.by_order(name)
        refunds = sum(map(purchases.by_order, purchases.named("refund")[:1]))
        readings = (stated, stated - charges, stated - refunds, stated / 100, stated * 100)
        if any(is_tax_and_postage(each[stated > 0], net[stated > 0]) for each in readings):
            purchases.seen.remarks.append(f"{name} seems to have tax or postage in it, which are no revenue.")
            return {}
    for name in totals[:1]:
        stated = purchases.by_order(name)
        if abs(stated - net)[stated > 0].sum() > MAX_DOUBT * net.sum():
            question = (
                f"{name} adds up to {stated.sum():,.2f}, and the lines to {net[stated > 0].sum():,.2f}. Is it what the "
                'goods were sold for ("order_amount"), or do postage and tax make the difference ("ignore")?'
            )
            return {name: Asked(question)}
    return {}


def _unexplained(purchases: SampledOrders, is_proven: bool) -> MoneyColumns:
    seen, lines, questions = purchases.seen, purchases.net({}), MoneyColumns()
    for name in purchases.named("unknown"):
        values = purchases.by_order(name)
        is_harmless = purchases.is_of_the_product(name) or purchases.agreement(values, lines) >= MIN_AGREEMENT
        if not is_harmless and (share := values.sum() / lines.sum()) > MAX_DOUBT:
            questions[name] = Asked(
                f"{name} looks like money, and adds up to {share:.0%} of the revenue. Is it a "
                f'"{purchases.level(name)}discount", a "{purchases.level(name)}refund", or something to "ignore"?'
            )
    if not (is_proven or seen.has("quantity") or seen.has("amount") or seen.has("event")):
        for name in (name for name in seen.unused if looks_like_quantities(seen.sample, name)):
            if not determines(seen.rows, seen.found.get("client_id", [])[:1] or [name], name):
                questions[name] = Asked(
                    f'No quantity was found. If {name} is it, set it as quantity above, and "ignore" it here.'
                )
    return questions


def _refund_columns(purchases: SampledOrders) -> MoneyColumns:
    """One of a line's and one of an order's, since shops write the same refund in several ways."""
    names = purchases.named("refund") + purchases.named("refund", filled=False)
    counts = [name for name in names if is_named(name, _COUNT)]
    flags = [name for name in names if is_flag(purchases.seen.rows[name]) and purchases.values(name).any()]
    amounts = {purchases.level(name) + "refund": name for name in reversed(names) if name not in counts + flags}
    if amounts:
        return {name: meaning for meaning, name in amounts.items() if not is_off_the_lines(purchases, name)}
    return dict.fromkeys(counts[:1], "refunded_quantity")


def _of_refunds_own_rows(
    seen: Seen, kinds: dict[str, str], meanings: MoneyColumns, event_type: str | None
) -> MoneyColumns:
    """A refund of no product has its amount in some other column than a line's."""
    is_refund = seen.is_event("return") if seen.has("event") else event_type in ("return", "discount")
    is_bare = seen.amounts().is_null() & is_refund
    for kind in ("refund", "discount" if event_type == "discount" else "total", "total"):
        for name in (name for name in kinds if kinds[name] == kind and seen.rows[name].filter(is_bare).count()):
            if meanings[name] in ("refund", "order_refund", "order_total", "order_amount"):
                return {}
            if meanings[name] in ("ignore", "order_subtotal") and not is_named(name, _COUNT):
                return {name: "returned"}
    return {}
