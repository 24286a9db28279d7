"""Which of a table's other columns describe its customers. A personal detail is never proposed."""

import re
from typing import NamedTuple

from ubp_platform.config.source import RESERVED_NAMES
from ubp_platform.sources.column_names import money_in_name, words_of
from ubp_platform.sources.init.seen import Seen
from ubp_platform.sources.init.values import determines, is_unique, mostly

MAX_ATTRIBUTES, MAX_VALUES, MIN_CUSTOMERS_PER_VALUE, MAX_LENGTH = 12, 12, 5, 40
_PERSONAL = (
    r"nam|naam|\bnom|nome|prénom|apellido|cognome|氏名|名前|姓|名字|имя|title|salut|anrede|initial|firma|employer"
    r"|given|first|family|\brep\b|manager|owner|staff|company(?! size)|gender|\bsex\b|geschlecht|marit"
    r"|addr|adres|direcc|indirizzo|endereço|住所|地址|street|stra(ss|ß)e|\brue\b"
    r"|house(?!hold)|apartment|line ?\d|city|town"
    r"|stadt|\bort\b|ville|ciudad|citt|cidade|zip|post|plz|\bcep\b|\bcp\b|郵便|\blat|\blon|\blng|geo|location"
    r"|mail|phone|\btel|mobil|handy|fax|電話|电话|\bip\b|agent|birth|\bdob\b|geburt|naissance|nacimiento|生年|生日"
    r"|ssn|passport|iban|card|account(?! (type|tier))|\btax|\bvat|password|token|note|comment|contact|login|url"
    r"|religi|ethni|\brace|health|disab|politic|sexual|\b(id|no|nr|number|key|ref)\b"
)
# Worked out from what the customer has done, and so likely from after a cut-off too.
_DERIVED = (
    r"lifetime|\bc?ltv?\b|\bclv\b|total|spen[dt]|revenue|\border|purchase|churn|laps|activ|\blast\b|recen|frequen|rfm"
    r"|score|point|balance|count\b|\bnum\b|\bavg|average|status|cancel|closed|delet|return|refund|tenure|days|value"
)
_LASTING = (
    r"country|\bland\b|\bpays\b|pa[ií]s|paese|国|region|\bstate\b|province|bundesland|prefecture|都道府県|language|locale"
    r"|\bage\b|(sign ?up|acquisition|registration) (source|channel)"
)
_OF_ORDERS = r"channel|store|\bshop\b|branch|platform|payment (method|type)|customer (type|group|segment)"


class Proposed(NamedTuple):
    attributes: list[str]
    vouched: list[str]
    derived: list[str]  # that are left out for it


def propose_attributes(seen: Seen, is_of_customers: bool, taken: list[str]) -> Proposed:
    found, customer = Proposed([], [], []), seen.found.get("client_id", [])[:1]
    customers = seen.rows[customer[0]].n_unique() if customer else 0
    for name in seen.unused:
        words, values = words_of(name), seen.rows[name].drop_nulls()
        is_taken = name.lower() in (*RESERVED_NAMES, *map(str.lower, taken))
        if is_taken or name in seen.sample.times or values.n_unique() < 2 or re.search(_PERSONAL, words):
            continue
        is_known = says_where_or_who(name) or (not is_of_customers and bool(re.search(_OF_ORDERS, words)))
        if not is_known and (re.search(_DERIVED, words) or money_in_name(name)):
            found.derived.extend([name] * is_of_customers)
            continue
        if _names_nobody(seen, name, is_known, customers) and (
            is_of_customers or is_known or _is_each_customers(seen, customer, name)
        ):
            found.attributes.append(name)
            found.vouched.extend([name] * (is_of_customers and says_where_or_who(name)))
    kept = found.attributes[:MAX_ATTRIBUTES]
    return Proposed(kept, [name for name in found.vouched if name in kept], found.derived)


def _names_nobody(seen: Seen, name: str, is_known: bool, customers: int) -> bool:
    """Whatever the column is called: a small number, or a few words that many customers share."""
    values, most = seen.rows[name].drop_nulls(), customers / MIN_CUSTOMERS_PER_VALUE
    if name in seen.sample.numbers.columns:
        return not values.str.contains(r"\d{5}|^0\d").any() and (is_known or not is_unique(values))
    is_like_a_name = mostly(values.unique().str.contains(r"^\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+$"))
    is_plain = not values.str.contains(rf"@|\d{{4}}|^.{{{MAX_LENGTH}}}.").any()
    return (
        is_plain
        and values.n_unique() <= most
        and (is_known or (values.n_unique() <= MAX_VALUES and not is_like_a_name))
    )


def says_where_or_who(name: str) -> bool:
    return bool(re.search(_LASTING, words_of(name)))


def _is_each_customers(seen: Seen, customer: list[str], name: str) -> bool:
    """The same in their different orders, and not just on the lines of one."""
    if not seen.found.get("timestamp"):
        return False
    orders = seen.rows.unique([*customer, seen.found["timestamp"][0], name])
    return orders[customer[0]].is_duplicated().sum() >= 20 and determines(orders, customer, name)
