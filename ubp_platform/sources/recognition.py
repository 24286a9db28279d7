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

_CLOCK = r"^(1899-\S+ )?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?$"


def candidates(sample: pl.DataFrame, time_columns: list[str]) -> dict[str, list[str]]:
    """For each role, the columns that fit it best, fullest first. `sample` is text; `time_columns` parse as times."""
    free = [name for name in sample.columns if sample[name].count()]
    found: dict[str, list[str]] = {}
    for role, patterns in _PATTERNS.items():
        fitting = [name for name in free if _values_fit(role, sample, name, time_columns, found)]
        for pattern in patterns:
            if matches := [name for name in fitting if re.fullmatch(pattern, plain_name(name))]:
                found[role] = sorted(matches, key=lambda name: sample[name].null_count())
                free = [name for name in free if name not in matches]
                break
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


def names_role(column: str, role: str) -> bool:
    return any(re.fullmatch(pattern, plain_name(column)) for pattern in _PATTERNS[role])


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
    if role in ("price", "amount", "quantity"):
        return _mostly(values.str.contains(r"^\D{0,4}\d[\d.,'’\s]*\D{0,4}$"))
    if role == "name" and plain_name(name) in ("name", "title"):  # the product's, or the customer's?
        product = found.get("product_id", [None])[0]
        return product is not None and sample.n_unique([product, name]) < 1.5 * sample[product].n_unique()
    return True


def _mostly(flags: pl.Series) -> bool:
    return flags.sum() >= 0.9 * flags.count()
