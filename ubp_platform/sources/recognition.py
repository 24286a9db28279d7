"""Recognising what each column of an unknown table holds, from its name and its values."""

import re

import polars as pl

from ubp_platform.schema import EVENT_NAMES
from ubp_platform.sources.readers import plain_name

_KEY = "(id|no|nr|num|number|nummer|key|code|ref|uuid|guid|uniqueid|hash)"
_CLIENT = "(customer|cust|cliente?|user|visitor|household|member|shopper|buyer|consumer|account|kunden?|loyalty(card)?)"
_PRODUCT = "(product|prod|producto|produit|item|stock|article|artikel|goods)"
_LINE = "(line|lineitem|item|product|order|unit)?"
_WHEN = "(timestamp|datetime|date|time|ts|at|on|day|dt|datum|fecha)(utc|ms|local)?"
_ACT = "(event|order(ed)?|invoice|transaction|trans|txn|t|purchased?|orderpurchase|sales?|occurred|visit|bestell)"

# For each role, patterns of a column's plain name, from the surest to the least sure.
_PATTERNS = {
    "client_id": [
        f"{_CLIENT}{_KEY}|id{_CLIENT}",
        f"{_CLIENT}|uid|cid",
        rf"\w*{_CLIENT}\w*id|anonymousid",
        r"\w*email(address)?",
    ],
    "product_id": [
        f"{_PRODUCT}{_KEY}|id{_PRODUCT}",
        r"\w*sku\w*|asin|upc|ean|gtin|barcode|variantid",
        f"{_PRODUCT}|lineitemname",
    ],
    "timestamp": [
        f"{_ACT}{_WHEN}|timestamp|datetime",
        f"{_WHEN}|created{_WHEN}",
        r"(?!\w*(ship|deliver|updat|birth|sign|regist|due))\w*",
    ],
    "event": [r"event(type|name)?|action(type)?|behaviou?r(type)?|(activity|interaction|transaction)(type)?", r"\w*"],
    "category": [
        r"\w*(categor|kategor)\w*",
        r"department|dept|(product|item)(type|group|line|class)|aisle(id)?|warengruppe",
    ],
    "name": [
        f"({_PRODUCT}|lineitem)(name|title|desc|description)|desc|description|bezeichnung",
        f"title|name|{_PRODUCT}",
    ],
    "price": [
        f"{_LINE}(unit)?(price|preis|precio|prix)(each|perunit|usd|eur|gbp)?|einzelpreis",
        r"(sale|selling|net)price",
    ],
    "amount": [r"(line|item|net)?(total|amount|revenue|sales|value|spend|betrag)(amount|value|price|usd|eur|gbp)?"],
    "quantity": [f"{_LINE}(quantity|qty|units|menge|anzahl|cantidad|quantité)(ordered|sold)?"],
    "url": [r"(page)?(url|path|location)|page(id)?"],
    "query": [r"(search)?(query|term|keywords?|phrase)|search"],
}
# Names that mark a row as the header, below a title.
HEADER_WORDS = [
    stem + ending
    for stem in ("customer", "client", "user", "visitor", "product", "item", "order", "invoice", "event", "stock")
    for ending in ("", "id", "no", "code", "date", "time", "type")
] + ["timestamp", "date", "time", "sku", "quantity", "price", "unitprice", "description", "category"]

CANCELLED = "(?i)cancel|refund|void|return|fail|storn"
_CLOCK = r"^(1899-\S+ )?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?$"


def candidates(sample: pl.DataFrame, time_columns: list[str]) -> dict[str, list[str]]:
    """For each role, the columns that fit it best, fullest first. `sample` is text; `time_columns` parse as times."""
    free = [name for name in sample.columns if sample[name].count()]
    found: dict[str, list[str]] = {}
    for role in _PATTERNS:
        fitting = [name for name in free if _values_fit(role, sample, name, time_columns, found)]
        if matches := named_as(role, fitting):
            if role == "client_id" and max(sample[name].count() for name in matches) < len(sample) / 2:
                matches += named_as(role, [name for name in fitting if sample[name].count() >= len(sample) / 2])
            found[role] = sorted(matches, key=lambda name: sample[name].null_count())
            free = [name for name in free if name not in matches]
    clocks = [name for name in free if _mostly(sample[name].str.contains(_CLOCK))]
    if (
        clocks
        and "timestamp" in found
        and not sample[found["timestamp"][0]].str.contains(r"[1-9]\d?:\d|:\d?[1-9]").any()
    ):
        found["time_of_day"] = clocks
    if "price" in found:
        found.pop("amount", None)  # beside a unit price, it is as likely the whole order's total
    return found


def named_as(role: str, columns: list[str]) -> list[str]:
    """The columns whose names are the surest sign of the role."""
    for pattern in _PATTERNS[role]:
        if matches := [name for name in columns if re.fullmatch(pattern, plain_name(name))]:
            return matches
    return []


def cancelling_statuses(sample: pl.DataFrame) -> dict[str, list[str]]:
    """The values of each status column that says that some orders did not stand."""
    statuses = (
        column.drop_nulls().unique().sort() for column in sample if re.search("status|state$", plain_name(column.name))
    )
    return {
        values.name: values.to_list()
        for values in statuses
        if len(values) < 30 and values.str.contains(CANCELLED).any()
    }


def known_event(name: str) -> str | None:
    return EVENT_NAMES.get(plain_name(name))


def event_in_file_name(stem: str) -> str | None:
    letters = re.sub(r"[\W\d_]+", " ", stem.casefold())
    for word in (letters.replace(" ", ""), *letters.split()):
        for form in (word, word.removesuffix("s"), word.removesuffix("es")):
            if form in EVENT_NAMES:
                return EVENT_NAMES[form]
    return None


def _values_fit(
    role: str, sample: pl.DataFrame, name: str, time_columns: list[str], found: dict[str, list[str]]
) -> bool:
    values = sample[name].drop_nulls()
    if role == "timestamp":  # any long number reads as an epoch, so there the name must agree
        is_number = _mostly(values.str.contains(r"^[\d.]+$"))
        return name in time_columns and (not is_number or bool(re.search(f"{_WHEN}$|epoch", plain_name(name))))
    if role == "event":
        types = {known_event(value) for value in values.unique().head(200)}
        is_named = re.fullmatch(r"event(type|name)?|behaviou?r(type)?", plain_name(name))
        return values.n_unique() < 200 and bool(is_named or ("purchase" in types and len(types - {None}) > 1))
    if role in ("price", "amount", "quantity"):  # leniently: what cannot be read is then rejected, with its reason
        is_number = values.str.contains(r"^\D{0,4}\d\P{L}*([eE][-+]?\d+)?\D{0,4}$").sum() >= len(values) / 2
        return is_number and not (role == "amount" and _is_order_total(sample, name, found))
    if role == "name" and plain_name(name) in ("name", "title"):  # the product's, or the customer's?
        product = found.get("product_id", [None])[0]
        return product is not None and sample.n_unique([product, name]) < 1.5 * sample[product].n_unique()
    return True


def _is_order_total(sample: pl.DataFrame, name: str, found: dict[str, list[str]]) -> bool:
    """Whether an amount is the same on every line of an order, and so would be counted once for each."""
    if not {"client_id", "timestamp", "product_id"} <= set(found):
        return False
    orders = sample.drop_nulls(name).group_by(found["client_id"][0], found["timestamp"][0])
    varied = orders.agg(pl.struct(lines=pl.col(found["product_id"][0]).n_unique(), amounts=pl.col(name).n_unique()))
    amounts = varied.to_series(2).struct.unnest().filter(pl.col("lines") > 1)["amounts"]
    return len(amounts) >= 5 and _mostly(amounts == 1)


def _mostly(flags: pl.Series) -> bool:
    return flags.sum() >= 0.9 * flags.count()
