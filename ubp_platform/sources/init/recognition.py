"""Recognising what each column of an unknown table holds, from its name and its values."""

import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.sources.column_names import (
    EMAIL,
    PATTERNS,
    WHEN,
    document_types,
    is_named,
    known_event,
    named_as,
    ranked,
)
from ubp_platform.sources.data_warnings import NOBODY, NOBODY_NUMBER
from ubp_platform.sources.init.sample import Sample
from ubp_platform.sources.nested import EACH
from ubp_platform.sources.orders import is_cancelled

LINE_ROLES = ("product_id", "category", "name", "price", "amount", "quantity")
MIN_EVIDENCE = 20  # rows or orders, to go by the values against the name
_CLOCK = r"^(1899-\S+ )?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?$"
_HAS_CLOCK = r"[1-9]\d?:\d|:\d?[1-9]|^\d{9,}"

Found = dict[str, list[str]]


def candidates(sample: Sample) -> tuple[Found, list[str]]:
    """For each role, the columns that fit it best, fullest first; and remarks on the choices that need a reason."""
    recognition = _Recognition(sample)
    return recognition.found, recognition.remarks


def is_unique(values: pl.Series) -> bool:
    return values.drop_nulls().n_unique() >= 0.98 * values.count()


class _Recognition:
    def __init__(self, sample: Sample) -> None:
        self.rows, self.times, self.found, self.remarks = sample.rows, sample.times, Found(), list[str]()
        self.free = [column.name for column in self.rows if column.count()]
        has_items = any(EACH in name for name in self.free)
        for role in PATTERNS:
            # Where there is a list of items, what is outside it belongs to the whole order.
            columns = [name for name in self.free if (EACH in name) == (has_items and role in LINE_ROLES)]
            groups = [[name for name in group if self._fits(role, name)] for group in ranked(role, columns)]
            if chosen := self._choose(role, [sorted(group, key=self._blanks) for group in groups if group]):
                self.found[role] = chosen
                self.free = [name for name in self.free if name not in chosen]
        clocks = [name for name in self.free if _mostly(self.rows[name].str.contains(_CLOCK))]
        if clocks and "timestamp" in self.found and not self._has_clock(self.found["timestamp"][0]):
            self.found["time_of_day"] = clocks
        if "name" in self.found and "product_id" not in self.found and "quantity" in self.found:
            self.found["product_id"] = self.found["name"]
        self._check_order_id()
        self._tell_price_from_total()

    def _choose(self, role: str, groups: list[list[str]]) -> list[str]:
        if not groups:
            return []
        best, every = groups[0], [name for group in groups for name in group]
        if role == "timestamp" and len(finer := list(filter(self._has_clock, best))) == 1:
            return finer
        if role == "client_id":
            return self._clients(best, every)
        if role == "product_id":
            return self._products(every)
        if role == "status":
            telling = [name for name in every if any(is_cancelled(each, Source()) for each in self._distinct(name))]
            return telling or every[:1]
        if role == "order_id":
            return sorted(every, key=lambda name: (self._blanks(name), self.rows[name].n_unique()))  # not a line's
        return best

    def _clients(self, best: list[str], every: list[str]) -> list[str]:
        nobody = f"(?i)^({NOBODY}|{NOBODY_NUMBER})$"
        known = {name: int((~self.rows[name].str.contains(nobody)).sum()) for name in every}
        fullest, in_best = max(every, key=known.__getitem__), max(known[name] for name in best)
        if known[fullest] > in_best * (1.05 if is_named(fullest, EMAIL) else 2):
            self.remarks.append(f"Guests have no {best[0]} of their own, so the customer is told by {fullest}.")
            return [fullest]
        return best[:1] if is_named(best[0], EMAIL) else best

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
        if not (order := self._order_key()):
            return False
        firsts = self.rows.drop_nulls(name).group_by(order).agg(pl.col(name).cast(pl.Int64, strict=False).min())[name]
        return len(firsts) >= MIN_EVIDENCE and _mostly(firsts.is_in([0, 1, 10, 1000, 10000]).fill_null(False))

    def _fits(self, role: str, name: str) -> bool:
        values = self.rows[name].drop_nulls()
        if _mostly(values.str.contains(r"^(\{|\[\{|\[\]$)")):  # it holds fields, which are columns of their own
            return False
        if role == "timestamp":  # any long number reads as an epoch, so there the name must agree
            is_number = _mostly(values.str.contains(r"^[\d.]+$"))
            return name in self.times and (not is_number or is_named(name, rf"\w*({WHEN}|epoch\w*)"))
        if role == "order_id":
            return is_named(name, PATTERNS[role][0]) or self._groups_lines(name)
        if role == "event":
            names = values.unique().head(200)
            types = {*map(known_event, names), *document_types(names).values()} - {None}
            is_plain = is_named(name, r"event(type|name)?|behaviou?r(type)?")
            is_status = named_as("status", [name])
            return values.n_unique() < 200 and (is_plain or ("purchase" in types and len(types) > 1 and not is_status))
        if role == "url" and is_named(name, "location"):  # or is it a store?
            return _mostly(values.str.contains("/"))
        if role == "status":  # a bare `state` may be Ohio
            is_bare = is_named(name, "state") and not any(is_cancelled(each, Source()) for each in self._distinct(name))
            return values.n_unique() < 100 and not is_bare
        if role in ("price", "amount", "quantity"):  # leniently: what cannot be read is then rejected, with its reason
            is_number = values.str.contains(r"^\D{0,4}\d\P{L}*([eE][-+]?\d+)?\D{0,4}$").sum() >= len(values) / 2
            return is_number and not (role == "amount" and self._is_order_total(name))
        if role == "name" and is_named(name, "name|title") and EACH not in name:  # the product's, or the customer's?
            product = self.found.get("product_id", [None])[0]
            return product is not None and self.rows.n_unique([product, name]) < 1.5 * self.rows[product].n_unique()
        return True

    def _groups_lines(self, name: str) -> bool:
        """Whether a column of any name, such as `Name` or `id`, holds together the lines of one moment."""
        if "timestamp" not in self.found:
            return False
        rows = self.rows.drop_nulls(name).group_by(name).agg(pl.col(self.found["timestamp"][0]).drop_nulls().n_unique())
        return not is_unique(self.rows[name]) and _mostly(rows.to_series(1) == 1)

    def _check_order_id(self) -> None:
        """A number that each customer's orders have anew, or each day's, would not count the orders."""
        if clients := self.found.get("client_id"):
            own = pl.col(clients[0]).drop_nulls().n_unique() <= 1
            columns = [
                name
                for name in self.found.pop("order_id", [])
                if _mostly(self.rows.drop_nulls(name).group_by(name).agg(own).to_series(1))
            ]
            self.found |= {"order_id": columns} if columns else {}

    def _order_key(self) -> list[str]:
        roles = ["order_id"] if "order_id" in self.found else ["client_id", "timestamp"]
        return [self.found[role][0] for role in roles] if set(roles) <= set(self.found) else []

    def _is_order_total(self, name: str) -> bool:
        """Whether an amount is the same on every line of an order, and so would be counted once for each."""
        if "product_id" not in self.found or not (order := self._order_key()):
            return False
        lines, amounts = pl.col(self.found["product_id"][0]).n_unique(), pl.col(name).n_unique()
        varied = self.rows.drop_nulls(name).group_by(order).agg(pl.struct(lines=lines, amounts=amounts))
        counts = varied.to_series(len(order)).struct.unnest().filter(pl.col("lines") > 1)["amounts"]
        return len(counts) >= 5 and _mostly(counts == 1)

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
        return _mostly(shares.is_between(0.3, 1.01)) and (shares < 0.99).any()

    def _number(self, name: str) -> pl.Expr:
        """Roughly: the last mark is taken for the decimal one."""
        digits = pl.col(name).str.replace_all(r"[^\d.,]", "").str.replace(r"[.,](\d*)$", "_$1")
        return digits.str.replace_all("[.,]", "").str.replace("_", ".").cast(pl.Float64, strict=False)

    def _has_clock(self, name: str) -> bool:
        return self.rows[name].str.contains(_HAS_CLOCK).any()

    def _distinct(self, name: str) -> list[str]:
        return self.rows[name].drop_nulls().unique().head(100).to_list()

    def _blanks(self, name: str) -> int:
        return self.rows[name].null_count()


def _mostly(flags: pl.Series) -> bool:
    return flags.sum() >= 0.9 * flags.count()
