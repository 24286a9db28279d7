"""Finding the rows that are not lines, and the `leave_out` condition that tells them."""

import re

import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.sources.column_names import is_named, words_of
from ubp_platform.sources.data_warnings import DISCOUNT, GIFT_CARD, NOT_PRODUCT
from ubp_platform.sources.init.seen import Seen
from ubp_platform.sources.init.values import is_flag, mostly
from ubp_platform.sources.orders import NO
from ubp_platform.sources.statuses import UNKNOWN, meaning_of
from ubp_platform.warehouse.models import identifier, literal

MAX_KINDS = 12  # the values of a column that says what kind of line each is
_VERSION = r"(order|row|record)?(version|revision|rev)(no|nr|number|id)?"
_SAVED = r"\w*(upd|modifi|chang|edit|export|snapshot|sync|load|validfrom)\w*"
_TOTAL = r"((grand|order|invoice|sub) ?)?(totals?|summary|summe|header)|合計"
_KINDS_OF_LINE = {
    "bundle_child": r"(bundle|kit)? ?(child|component)( item)?|(bundled?|kit) (item|part)",
    "summary_row": f"{_TOTAL}|order",
    "gift_card": GIFT_CARD,
    "not_product": NOT_PRODUCT,
}


def leave_out_earlier_versions(seen: Seen) -> None:
    """An order that was edited is there once for each version, with the same products again."""
    if not seen.has("order_id") or seen.has("event"):
        return
    if flags := [
        name for name in seen.unused if is_named(name, "is(current|latest)(version)?") and is_flag(seen.rows[name])
    ]:
        seen.leave_out("earlier_version", _is_unset(seen, flags[0]), f"{flags[0]} marks an order's latest version.")
        return
    numbered = [name for name in seen.unused if is_named(name, _VERSION) and name in seen.sample.numbers.columns]
    saved = [name for name in seen.sample.times if is_named(name, _SAVED) or seen.has("status")]
    order = [identifier(seen.found["order_id"][0])]
    order += [f"as_number({identifier(seen.found[role][0])}) < 0" for role in ("quantity", "amount") if seen.has(role)][
        :1
    ]
    for name in numbered + sorted(saved, key=lambda name: not is_named(name, _SAVED)):
        if _has_versions(seen, name, by_status=name not in numbered and not is_named(name, _SAVED)):
            value = f"{'as_number' if name in numbered else 'as_time'}({identifier(name)})"
            condition = f"{value} < max({value}) over (partition by {', '.join(order)})"
            seen.leave_out("earlier_version", condition, f"Some orders come again with a later {name}.")
            return


def leave_out_other_rows(seen: Seen) -> None:
    for propose in (_invalid_orders, _bundle_children, _summary_rows, _kinds_of_line, _gift_cards, _free_gifts):
        propose(seen)


def discount_lines(seen: Seen) -> list[str]:
    """The products of the lines that a column calls discounts."""
    kinds = [(name, value) for name, value in kinds_beside_others(seen) if re.fullmatch(DISCOUNT, words_of(value))]
    products = [seen.column(role) for role in ("product_id", "name") if seen.has(role)]
    if not (kinds and products):
        return []
    is_discount = pl.any_horizontal(pl.col(name) == value for name, value in kinds)
    return sorted(seen.rows.select(pl.coalesce(products).filter(is_discount).drop_nulls().unique()).to_series())


def kinds_beside_others(seen: Seen) -> list[tuple[str, str]]:
    """Each column and value that marks some lines of an order, and seldom the whole of it."""
    found = []
    for name in [*seen.unused, *seen.found.get("category", [])[:1]]:
        if name not in seen.joined_columns and 1 < seen.rows[name].n_unique() <= MAX_KINDS:
            rows = pl.DataFrame({"order": seen.orders(), "kind": seen.rows[name]}).drop_nulls().unique()
            shares = rows.with_columns(mixed=pl.len().over("order") > 1).group_by("kind").agg(pl.mean("mixed"))
            found += [(name, value) for value in sorted(shares.filter(pl.col("mixed") > 0.7)["kind"])]
    return found


def _has_versions(seen: Seen, name: str, by_status: bool) -> bool:
    products = seen.column("product_id") if seen.has("product_id") else 0
    status = seen.column("status") if by_status else seen.rows[name]
    rows = pl.DataFrame({"order": seen.orders(), "version": seen.rows[name], "status": status, "product": products})
    rows = rows.filter(seen.amounts().fill_null(0) >= 0).drop_nulls("version")
    again = (pl.col("version").n_unique() > 1) & (pl.col("status").n_unique() > 1)
    edited = rows.with_columns(again=again.over("order", "product")).filter(
        pl.col("version").n_unique().over("order") > 1
    )
    repeats = edited.group_by("order").agg(pl.any("again"))["again"]
    return repeats.sum() > 0.7 * len(repeats)


def _invalid_orders(seen: Seen) -> None:
    """A flag spares the question of what a status such as 6 means."""
    statuses = seen.found.get("status", [])
    unknown = [
        name
        for name in statuses
        if {meaning_of(each, Source()) for each in seen.rows[name].drop_nulls().unique()} <= {UNKNOWN}
    ]
    pattern = "(is)?valid(order)?" + "|(is)?paid" * (unknown == statuses)
    for name in [name for name in seen.unused if is_named(name, pattern) and is_flag(seen.rows[name])][:1]:
        seen.found["status"] = [each for each in statuses if each not in unknown]
        if not seen.found["status"]:
            del seen.found["status"]
        seen.leave_out("cancelled", _is_unset(seen, name), f"{name} says which orders stand.")


def _bundle_children(seen: Seen) -> None:
    """They point to another row of their order. Where only they have prices, it is that row which is no line."""
    orders, is_priced = seen.orders(), seen.amounts() > 0
    for name in (name for name in seen.unused if is_named(name, r"\w*(parent|bundle|kit|component|child|partof)\w*")):
        if is_flag(seen.rows[name]) and is_named(name, r"\w*(child|component)\w*"):
            seen.leave_out("bundle_child", f"not {_is_unset(seen, name)}", f"{name} marks the parts of a bundle.")
            return
        pointers = pl.struct(order=pl.lit(orders), id=pl.col(name).str.replace(r"\.0+$", ""))
        for own in (own for own in seen.rows.columns if own != name and own not in seen.joined_columns):
            is_child = (pl.col(name) != pl.col(own)) & ~pl.col(name).is_in(["0", "0.0"])
            ids = pl.struct(order=pl.lit(orders), id=own)
            is_found, is_parent = seen.rows.select(
                pl.when(is_child).then(pointers.is_in(ids.implode())),
                parent=ids.is_in(pointers.filter(is_child).implode()),
            )
            if is_found.any() and mostly(is_found) and (is_priced.filter(is_parent).any() or not is_priced.any()):
                condition = f"{identifier(name)} not in ('0', '0.0', {identifier(own)})"
                seen.leave_out("bundle_child", condition, f"Some rows point by {name} to another line of their order.")
                return


def _summary_rows(seen: Seen) -> None:
    if not seen.has("product_id", "timestamp") or seen.has("event"):
        return
    described = list(dict.fromkeys(seen.found[role][0] for role in ("product_id", "name") if seen.has(role)))
    for name in described:
        if totals := sorted(seen.rows.filter(pl.col(name).str.contains(f"(?i)^({_TOTAL})$"))[name].unique()):
            seen.leave_out("summary_row", _is_in(name, totals), f"Where {name} is {totals[0]}, a row sums up others.")
    product, time = identifier(described[0]), identifier(seen.found["timestamp"][0])
    is_blank = seen.column("product_id").is_null()
    if (is_footer := is_blank & seen.column("timestamp").is_null()).any() and _sums_up(seen, is_footer, by_order=False):
        seen.leave_out("summary_row", f"({product} is null and {time} is null)", "A row sums up all the others.")
    if seen.has("order_id") and _sums_up(seen, seen.column("product_id").is_null(), by_order=True):
        others = f"count({product}) over (partition by {identifier(seen.found['order_id'][0])}) > 0"
        seen.leave_out("summary_row", f"({product} is null and {others})", "Some orders have a row with their sum.")


def _sums_up(seen: Seen, is_sum: pl.Series, by_order: bool) -> bool:
    """A sum may have postage in it, and stand where a unit's price does."""
    values = [seen.number("amount"), seen.number("price"), seen.amounts()]
    rows = pl.DataFrame({"order": seen.orders() if by_order else 0, "is_sum": is_sum, "line": seen.amounts()})
    rows = rows.with_columns(pl.col("line").filter(~pl.col("is_sum")).sum().over("order"))
    is_near = pl.any_horizontal((pl.lit(each) / pl.col("line")).is_between(0.7, 1.5) for each in values)
    is_nameless = seen.column("name").is_null() if seen.has("name") else pl.lit(True)
    is_empty = pl.lit(seen.amounts()).is_null() & is_nameless
    verdicts = rows.select((is_near.fill_null(False) | is_empty).filter("is_sum", pl.col("line") > 0)).to_series()
    return len(verdicts) > 0 and mostly(verdicts)


def _kinds_of_line(seen: Seen) -> None:
    if not seen.has("product_id") or seen.has("event"):
        return
    for name, value in kinds_beside_others(seen):
        for reason in [reason for reason, words in _KINDS_OF_LINE.items() if re.fullmatch(words, words_of(value))][:1]:
            seen.leave_out(reason, _is_in(name, [value]), f"Where {name} is {value}, a row is no product's line.")


def _gift_cards(seen: Seen) -> None:
    """It becomes revenue when it is spent. A greeting card may have the same name, but costs less."""
    why = "A gift card is no revenue until it is spent."
    for name in seen.unused:
        if is_named(name, r"\w*giftcard") and is_flag(seen.rows[name]):
            seen.leave_out("gift_card", f"not {_is_unset(seen, name)}", why)
    money = [seen.found[role][0] for role in ("price", "amount") if seen.has(role)]
    for name in dict.fromkeys(seen.found[role][0] for role in ("name", "product_id", "category") if seen.has(role)):
        if seen.rows[name].str.contains(f"(?i)^({GIFT_CARD})$").any():
            condition = f"regexp_full_match(lower({identifier(name)}), {literal(GIFT_CARD)})"
            condition += "".join(f" and abs(as_number({identifier(each)})) >= 5" for each in money[:1])
            if seen.meets(condition).any():
                seen.leave_out("gift_card", condition, why)


def _free_gifts(seen: Seen) -> None:
    role = "price" if seen.has("price") else "amount"
    if not seen.has("product_id", role):
        return
    rows = pl.DataFrame({"product": seen.column("product_id"), "price": seen.number(role).abs()}).drop_nulls()
    products = rows.group_by("product").agg(pl.max("price"), pl.len()).sort("len", "product", descending=True)
    free = products.filter(pl.col("len") >= 3, price=0)["product"]
    if len(free) and (products["price"] > 0).any():
        price, product = (identifier(seen.found[each][0]) for each in (role, "product_id"))
        condition = f"{product} is not null and max(abs(as_number({price}))) over (partition by {product}) = 0"
        seen.leave_out("free_gift", condition, f"Some products are only ever free, such as {free[0]}.")


def _is_unset(seen: Seen, name: str) -> str:
    written = set(seen.rows[name].str.to_lowercase()) & set(NO)
    return f"lower({identifier(name)}) in ({', '.join(map(literal, sorted({'0', 'false', 'no', *written})))})"


def _is_in(name: str, values: list[str]) -> str:
    return f"{identifier(name)} in ({', '.join(map(literal, values))})"
