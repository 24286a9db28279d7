"""What a column's values say of its role, where its name says nothing that we know."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from ubp_platform.config.source import Source
from ubp_platform.currencies import is_currency
from ubp_platform.history.timeline import today
from ubp_platform.sources.column_names import is_named, money_in_name
from ubp_platform.sources.init.sample import Sample
from ubp_platform.sources.orders import NO
from ubp_platform.sources.statuses import meaning_of

MAX_STATUSES = 30
MIN_EVIDENCE = 20  # rows or orders, to go by the values against the name
_NOT_MONEY = r"\w*(id|no|nr|number|code|zip|phone|weight|kg|grams|lat(itude)?|lo?ng?(itude)?|rating|score|rate|version)"
_NOT_A_QUANTITY = (
    r"\w*(id|no|nr|number|code|rating|stars|score|size|position|pos|line|month|day|week|hour|age|type|level)"
)

_YES = ("true", "t", "yes", "y", "ja", "wahr", "oui", "vrai", "si", "sí", "sim")

Found = dict[str, list[str]]


def mostly(flags: pl.Series) -> bool:
    return flags.sum() >= 0.9 * flags.count()


def is_unique(values: pl.Series) -> bool:
    return values.drop_nulls().n_unique() >= 0.98 * values.count()


def is_flag(values: pl.Series) -> bool:
    return values.count() > 0 and values.str.to_lowercase().drop_nulls().is_in([*NO, *_YES, "0", "1"]).all()


def are_emails(values: pl.Series) -> bool:
    return values.count() > 0 and mostly(values.str.contains(r"^[^@\s]+@[^@\s]+\.\w+$"))


def determines(rows: pl.DataFrame, keys: list[str], name: str) -> bool:
    """Whether the rows that agree on the keys, where there are several, mostly agree on this column too."""
    groups = rows.drop_nulls([*keys, name]).group_by(keys).agg(pl.struct(rows=pl.len(), values=pl.col(name).n_unique()))
    counts = groups.to_series(len(keys)).struct.unnest().filter(pl.col("rows") > 1)
    return mostly(counts["values"] == 1)


def looks_like_money(sample: Sample, name: str) -> bool:
    """By a currency's sign, or by having cents and no finer parts."""
    if name not in sample.numbers.columns or name in sample.times or is_named(name, _NOT_MONEY):
        return False
    cents = sample.numbers[name].drop_nulls() * 100
    has_cents = ((cents - cents.round()).abs() < 1e-6).all() and (cents.round() % 100 != 0).any()
    return has_cents or sample.rows[name].str.contains(r"\p{Sc}").any()


def looks_like_quantities(sample: Sample, name: str) -> bool:
    if name not in sample.numbers.columns or is_named(name, _NOT_A_QUANTITY) or money_in_name(name):
        return False
    counts = sample.numbers[name].drop_nulls()
    is_small = mostly(counts.is_between(1, 50)) and (counts == counts.round()).all()
    return len(counts) >= MIN_EVIDENCE and is_small and 0.15 < (counts == 1).sum() / len(counts) < 1


@dataclass
class ByValues:
    """Adds to `found` the roles that it lacks, and notes them in `guessed`."""

    sample: Sample
    found: Found

    def __post_init__(self) -> None:
        self.rows, self.numbers, self.guessed = self.sample.rows, self.sample.numbers, list[str]()

    def fill(self) -> list[str]:
        self._take("client_id", [name for name in self._free() if are_emails(self.rows[name])][:1])
        self._take("timestamp", [name for name in self._free() if self._is_epoch(name)])
        self._take("currency", [name for name in self._free() if self._are_currencies(name)][:1])
        self._take("status", [name for name in self._free() if self._are_statuses(name)][:1])
        if len(self.rows) >= MIN_EVIDENCE and "timestamp" in self.found and "event" not in self.found:
            self._take("order_id", self._orders())
            self._take("product_id", self._products())
            self._take("name", self._names())
            if not {"price", "amount"} & set(self.found):
                self._take("price", self._prices())
            if {"price", "product_id"} & set(self.guessed) and len(quantities := self._quantities()) == 1:
                self._take("quantity", quantities)
        return self.guessed

    def _take(self, role: str, columns: list[str]) -> None:
        if columns and role not in self.found:
            self.found[role] = columns
            self.guessed.append(role)

    def _free(self) -> list[str]:
        used = {name for columns in self.found.values() for name in columns}
        return [column.name for column in self.rows if column.count() and column.name not in used]

    def _is_epoch(self, name: str) -> bool:
        """Any long number reads as a time. Those of a log lie between 2000 and now, and days apart."""
        if not date(2000, 1, 1) < self.sample.times.get(name, date.min) <= today("UTC") or is_named(name, _NOT_MONEY):
            return False
        seconds = self.rows[name].str.head(10).cast(pl.Int64, strict=False).drop_nulls().to_list()
        return bool(seconds) and min(seconds) > 9.4e8 and max(seconds) - min(seconds) > 1e5

    def _are_statuses(self, name: str) -> bool:
        """Most rows have a word for an order that stands, and some have one for an order that does not."""
        if self.rows[name].n_unique() > MAX_STATUSES:
            return False
        meanings = {each: meaning_of(each, Source()) for each in self.rows[name].drop_nulls().unique()}
        standing = self.rows[name].is_in([each for each in meanings if meanings[each] == "purchase"])
        return "cancelled" in meanings.values() and standing.sum() > standing.count() / 2 and "event" not in self.found

    def _are_currencies(self, name: str) -> bool:
        values = self.rows[name].drop_nulls().unique()
        is_of_another = is_named(name, r"\w*(base|store|shop|presentment|settlement|payout|country|sku|size)\w*")
        return len(values) < 30 and all(map(is_currency, values)) and not is_of_another

    def _orders(self) -> list[str]:
        """What holds together the lines of one customer at one moment."""
        moment = [self.found[role][0] for role in ("timestamp", "client_id") if role in self.found]
        moments = self.rows.drop_nulls(moment).n_unique(moment)
        fitting = [
            name
            for name in self._free()
            if name not in self.sample.times and not is_unique(self.rows[name]) and not money_in_name(name)
            if self.rows[name].n_unique() >= moments and all(determines(self.rows, [name], each) for each in moment)
        ]
        return fitting[:1]

    def _products(self) -> list[str]:
        """What differs between an order's lines, and comes again in other orders. A code goes before a name."""
        order = order_key(self.found)
        if not order or self.rows.drop_nulls(order).n_unique(order) > 0.95 * len(self.rows.drop_nulls(order)):
            return []
        fitting = [
            name
            for name in self._free()
            if 5 <= self.rows[name].n_unique() <= len(self.rows) / 2 and name not in self.sample.times
            if self.rows.n_unique([*order, name]) > 0.95 * len(self.rows) and not determines(self.rows, order, name)
            if name not in self.numbers.columns or self._is_a_code(name)
        ]
        return sorted(fitting, key=lambda name: (self.rows[name].str.contains(" ").any(), -self.rows[name].n_unique()))[
            :1
        ]

    def _is_a_code(self, name: str) -> bool:
        """Of numbers, those of one length: a price has several, or has cents."""
        lengths = self.rows[name].str.len_chars()
        return self.rows[name].str.contains(r"^\d{5,}$").all() and lengths.n_unique() == 1 and not money_in_name(name)

    def _names(self) -> list[str]:
        if "product_id" not in self.guessed:
            return []
        [product] = self.found["product_id"]
        texts = [name for name in self._free() if name not in self.numbers.columns]
        is_varied = {name: self.rows[name].n_unique() > self.rows[product].n_unique() / 2 for name in texts}
        return [name for name in texts if is_varied[name] and determines(self.rows, [product], name)][:1]

    def _prices(self) -> list[str]:
        """What a product nearly always costs the same of. A lone column with cents is some amount, too."""
        numbers = [
            name for name in self._free() if name in self.numbers.columns and money_in_name(name) in (None, "total")
        ]
        money = [name for name in numbers if looks_like_money(self.sample, name)]
        if not (product := self.found.get("product_id")):
            return money if len(money) == 1 and "client_id" in self.found else []
        tried = money or [
            name
            for name in numbers
            if "product_id" in self.guessed and not is_named(name, _NOT_MONEY) and not self._is_a_code(name)
            if self.rows[name].n_unique() >= 5 and not looks_like_quantities(self.sample, name)
        ]
        products = self.rows[product[0]].n_unique()
        steady = [name for name in tried if self.rows.n_unique([product[0], name]) < 1.5 * products]
        is_of_lines = len(money) == 1 and not determines(self.rows, order_key(self.found) or product, money[0])
        return steady if len(steady) == 1 else money if is_of_lines else []

    def _quantities(self) -> list[str]:
        order = order_key(self.found)
        return [
            name
            for name in self._free()
            if looks_like_quantities(self.sample, name) and not (order and determines(self.rows, order, name))
            if not order or self.rows.n_unique([*order, name]) < len(self.rows)  # or it numbers the lines
        ]


def order_key(found: Found) -> list[str]:
    roles = ["order_id"] if "order_id" in found else ["client_id", "timestamp"]
    return [found[role][0] for role in roles] if set(roles) <= set(found) else []
