"""Recognising what each column of an unknown table holds, from its name and its values."""

import re

import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.sources.column_names import (
    DEVICE,
    EMAIL,
    PATTERNS,
    WHEN,
    WITH_TAX,
    document_types,
    is_named,
    known_event,
    money_in_name,
    named_as,
    ranked,
    words_of,
)
from ubp_platform.sources.init.sample import Sample
from ubp_platform.sources.init.values import MIN_EVIDENCE, ByValues, Found, is_flag, is_unique, mostly, order_key
from ubp_platform.sources.nested import EACH
from ubp_platform.sources.statuses import UNKNOWN, meaning_of

LINE_ROLES = ("product_id", "category", "name", "price", "amount", "quantity")
_CLOCK = r"^(1899-\S+ )?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?$"
_HAS_CLOCK = r"[1-9]\d?:\d|:\d?[1-9]|^\d{9,}"
# A word that tells a role wherever it stands in a name, as in `ti_price`, if only one column has it.
_WORDS = {"price": r"\bprice\b", "quantity": r"\b(quantity|qty)\b"}
_OF_OTHERS = "total|stock|invent|ship|avail|cancel|min|max|pack|avg|average"
_NOT_THE_BUYERS = (
    r"\w*(seller|vendor|staff|employee|agent|owner|recipient|ship|deliver|gift|merchant|store|sales|rep)\w*"
)


class Recognition:
    """`found` has the columns that fit each role best, fullest first. The roles in `guessed` rest on values alone."""

    def __init__(self, sample: Sample) -> None:
        self.rows, self.times, self.found, self.remarks = sample.rows, sample.times, Found(), list[str]()
        self.numbers = sample.numbers
        self.free = [column.name for column in self.rows if column.count()]
        has_items = any(EACH in name for name in self.free)
        for role in PATTERNS:
            # Where there is a list of items, what is outside it belongs to the whole order.
            columns = [name for name in self.free if (EACH in name) == (has_items and role in LINE_ROLES)]
            groups = [[name for name in group if self._fits(role, name)] for group in ranked(role, columns)]
            if chosen := self._choose(role, [sorted(group, key=self._preference) for group in groups if group]):
                self.found[role] = chosen
                self.free = [name for name in self.free if name not in chosen]
        self._add_other_columns()
        self.guessed = ByValues(sample, self.found).fill()
        if self.guessed:
            told = ", ".join(f"{self.found[role][0]} as {role}" for role in self.guessed)
            self.remarks.append(f"By their values, not their names, these are read: {told}.")
        self._check_order_id()
        self._tell_price_from_total()

    def _choose(self, role: str, groups: list[list[str]]) -> list[str]:
        if not groups:
            return []
        best, every = groups[0], [name for group in groups for name in group]
        if role == "timestamp" and len(finer := list(filter(self._has_clock, best))) == 1:
            return finer
        if role == "client_id":
            return self._clients(every)
        if role == "product_id":
            return self._products(every)
        if role == "status":
            return self._statuses(every)
        if role == "cancelled":
            return every
        if role == "order_id":
            return sorted(every, key=lambda name: (self._blanks(name), self.rows[name].n_unique()))  # not a line's
        return best

    def _clients(self, every: list[str]) -> list[str]:
        """An account's id goes before an e-mail address, and that before a device's id. The others are linked to it."""
        devices = [name for name in every if is_named(name, DEVICE)]
        emails = [name for name in every if is_named(name, EMAIL) and not is_named(name, _NOT_THE_BUYERS)]
        accounts = [name for name in every if name not in devices and not is_named(name, EMAIL)]
        if not devices and len(pair := [name for name in accounts if is_named(name, "clientid|userid")]) == 2:
            devices = [name for name in pair if is_named(name, "clientid") and self._blanks(name) == 0]
            devices *= any(map(self._blanks, pair))  # as Google Analytics calls a browser
        accounts = named_as("client_id", [name for name in accounts if name not in devices])
        own = accounts or emails[:1] or devices[:1]
        for role, columns in {"other_client_ids": emails[:2], "device_id": devices[:1]}.items():
            if further := [name for name in columns if name not in own]:
                self.found[role] = further
        return own

    def _statuses(self, every: list[str]) -> list[str]:
        """Those of the order and of its payment, and any other that calls some order off."""
        meanings = {name: {meaning_of(each, Source()) for each in self._distinct(name)} for name in every}
        known = [name for name in every if meanings[name] - {UNKNOWN}] or every[:1]
        main = [
            name for name in known if not is_named(name, r"\w*(fulfil|ship|deliver|line|item|risk|return|refund)\w*")
        ]
        return [name for name in known if name in main or "cancelled" in meanings[name]] or known[:1]

    def _add_other_columns(self) -> None:
        """Those that only the other roles give a meaning."""
        found, free = self.found, self.free
        clocks = [name for name in free if mostly(self.rows[name].str.contains(_CLOCK))]
        if clocks and "timestamp" in found and not self._has_clock(found["timestamp"][0]):
            found["time_of_day"] = clocks
        for role, word in _WORDS.items():
            named = [
                name for name in free if re.search(word, words_of(name)) and not re.search(_OF_OTHERS, name.lower())
            ]
            named = [name for name in named if money_in_name(name) in (None, "total") and self._fits(role, name)]
            if len(named) == 1 and role not in found and not (role == "price" and "amount" in found):
                found[role] = named
        if "name" in found and "product_id" not in found and "quantity" in found:
            found["product_id"] = found["name"]
        # Nothing may have been cancelled yet.
        if empty := named_as("cancelled", [column.name for column in self.rows if not column.count()]):
            found["cancelled"] = found.get("cancelled", []) + empty
        if "event" in found:  # Segment names only a `track` call, and gives a `page` call just its type
            nameless = self.rows.filter(pl.col(found["event"][0]).is_null())
            kinds = [
                name
                for name in free
                if is_named(name, r"\w*type") and any(map(known_event, nameless[name].drop_nulls().unique()))
            ]
            found["event"] = found["event"][:1] + kinds[:1]
        ids = [name for name in free if is_named(name, "id") and is_unique(self.rows[name])]
        if ids and "amount" in found and not {"order_id", "product_id", "event", "name"} & set(found):
            found["order_id"] = ids  # a payment is an order

    def _products(self, columns: list[str]) -> list[str]:
        """An id that never comes twice, or that counts up within each order, is the line's own."""
        if not {"order_id", "client_id"} & set(self.found) or len(self.rows) < MIN_EVIDENCE:
            return columns
        tried = columns + named_as("name", self.free)[:1]
        repeated = [name for name in tried if not is_unique(self.rows[name]) and not self._counts_lines(name)]
        if repeated and repeated[0] != columns[0]:
            self.remarks.append(f"{columns[0]} numbers the lines, so the product is told by {repeated[0]}.")
        return repeated[:1] or columns

    def _counts_lines(self, name: str) -> bool:
        if not (order := order_key(self.found)):
            return False
        firsts = self.rows.drop_nulls(name).group_by(order).agg(pl.col(name).cast(pl.Int64, strict=False).min())[name]
        return len(firsts) >= MIN_EVIDENCE and mostly(firsts.is_in([0, 1, 10, 1000, 10000]).fill_null(False))

    def _fits(self, role: str, name: str) -> bool:
        values = self.rows[name].drop_nulls()
        if mostly(values.str.contains(r"^(\{|\[\{|\[\]$)")):  # it holds fields, which are columns of their own
            return False
        if role == "timestamp":  # any long number reads as an epoch, so there the name must agree
            is_number = mostly(values.str.contains(r"^[\d.]+$"))
            return name in self.times and (not is_number or is_named(name, rf"\w*({WHEN}|epoch\w*|created|unix\w*)"))
        if role == "order_id":
            return is_named(name, PATTERNS[role][0]) or self._groups_lines(name)
        if role == "event":
            names = values.unique().head(200)
            types = {*map(known_event, names), *document_types(names).values()} - {None}
            is_plain = is_named(name, r"event(type|name)?|behaviou?r(type)?")
            is_status = named_as("status", [name])
            return values.n_unique() < 200 and (is_plain or ("purchase" in types and len(types) > 1 and not is_status))
        if role == "client_id":  # and not a ledger's account, the shop's own address, or a consent to e-mails
            has_few = len(values) >= 100 and values.n_unique() < 10
            return not has_few and not (is_named(name, EMAIL) and is_flag(values))
        if role == "cancelled" and is_named(name, "returned|refunded"):  # an amount says more than a flag
            amounts = [each for each in self.numbers.columns if money_in_name(each) == "refund" and each != name]
            return is_flag(values) and not amounts
        if role == "url" and is_named(name, "location"):  # or is it a store?
            return mostly(values.str.contains("/"))
        if role == "status":  # a bare `state` may be Ohio
            is_bare = is_named(name, "state|stage") and all(
                meaning_of(each, Source()) == UNKNOWN or len(each) < 3 for each in self._distinct(name)
            )
            return values.n_unique() < 100 and not is_bare
        if role in ("price", "amount", "quantity"):  # leniently: what cannot be read is then rejected, with its reason
            is_number = values.str.contains(r"^\D{0,4}\d\P{L}*([eE][-+]?\d+)?\D{0,4}$").sum() >= len(values) / 2
            return is_number and not (role == "amount" and self._is_order_total(name))
        if role == "name" and is_named(name, "name|title|label") and EACH not in name:  # a product's or a customer's?
            product = self.found.get("product_id", [None])[0]
            return product is not None and self.rows.n_unique([product, name]) < 1.5 * self.rows[product].n_unique()
        return True

    def _groups_lines(self, name: str) -> bool:
        """Whether a column of any name, such as `Name` or `id`, holds together the lines of one moment."""
        if "timestamp" not in self.found:
            return False
        rows = self.rows.drop_nulls(name).group_by(name).agg(pl.col(self.found["timestamp"][0]).drop_nulls().n_unique())
        return not is_unique(self.rows[name]) and mostly(rows.to_series(1) == 1)

    def _check_order_id(self) -> None:
        """A number that each customer's orders have anew, or each day's, would not count the orders."""
        if clients := self.found.get("client_id"):
            own = pl.col(clients[0]).drop_nulls().n_unique() <= 1
            columns = [
                name
                for name in self.found.pop("order_id", [])
                if mostly(self.rows.drop_nulls(name).group_by(name).agg(own).to_series(1))
            ]
            self.found |= {"order_id": columns} if columns else {}

    def _is_order_total(self, name: str) -> bool:
        """Whether an amount is the same on every line of an order, and so would be counted once for each."""
        if "product_id" not in self.found or not (order := order_key(self.found)):
            return False
        lines, amounts = pl.col(self.found["product_id"][0]).n_unique(), pl.col(name).n_unique()
        varied = self.rows.drop_nulls(name).group_by(order).agg(pl.struct(lines=lines, amounts=amounts))
        counts = varied.to_series(len(order)).struct.unnest().filter(pl.col("lines") > 1)["amounts"]
        return len(counts) >= 5 and mostly(counts == 1)

    def _tell_price_from_total(self) -> None:
        """Between a product's lines of different quantities, a unit price stays put and a line's total does not."""
        found = self.found
        if {"price", "amount"} <= set(found) and not self._is_discounted(found["amount"][0]):
            del found["amount"]  # beside a unit price, it is as likely the whole order's total
        roles = [role for role in ("price", "amount") if role in found]
        if len(roles) == 1 and "quantity" in found and (slope := self._slope(found[roles[0]][0])) is not None:
            role, how = ("amount", "grows") if slope > 0.4 else ("price", "does not grow")
            if role != roles[0]:
                found[role] = found.pop(roles[0])
                self.remarks.append(f"{found[role][0]} {how} with the quantity, so it is read as {role}.")

    def _slope(self, column: str) -> float | None:
        """Of its logarithm on the quantity's. With no product to compare within, it takes many lines to tell."""
        products = self.found.get("product_id") or self.found.get("name")
        rows = self.rows.select(
            money=self._number(column).log(),
            units=self._number(self.found["quantity"][0]).log(),
            product=pl.col(products[0]) if products else 0,
        ).filter(pl.col("money").is_finite(), pl.col("units").is_finite())
        steps = rows.select(pl.col("money", "units").diff().over("product")).filter(pl.col("units").abs() > 0.1)
        is_enough = len(steps) >= (5 if products else 100)
        return float(steps.select((pl.col("money") / pl.col("units")).median()).item()) if is_enough else None

    def _is_discounted(self, amount: str) -> bool:
        """Whether an amount is each line's price times its quantity, less a discount on some."""
        units = self._number(self.found["quantity"][0]) if "quantity" in self.found else pl.lit(1)
        shares = self.rows.select(self._number(amount) / self._number(self.found["price"][0]) / units).to_series()
        shares = shares.fill_nan(1).fill_null(0)
        return mostly(shares.is_between(0.3, 1.01)) and (shares < 0.99).any()

    def _number(self, name: str) -> pl.Expr:
        return pl.lit(self.numbers.get_column(name, default=pl.Series([None] * len(self.rows), dtype=pl.Float64))).abs()

    def _has_clock(self, name: str) -> bool:
        return self.rows[name].str.contains(_HAS_CLOCK).any()

    def _distinct(self, name: str) -> list[str]:
        return self.rows[name].drop_nulls().unique().head(100).to_list()

    def _preference(self, name: str) -> tuple[bool, int]:
        return bool(re.search(WITH_TAX, words_of(name))), self._blanks(name)

    def _blanks(self, name: str) -> int:
        return self.rows[name].null_count()
