"""What a column's name says of its role."""

import re
from collections.abc import Iterable

from ubp_platform.schema import EVENT_NAMES
from ubp_platform.sources.nested import EACH, steps_of
from ubp_platform.sources.readers.sheet import plain_name

_KEY = "(id|no|nr|num|number|nummer|key|code|ref|uuid|guid|uniqueid|hash|reference|番号|コード|编号|号)"
_CLIENT = (
    "(customer|cust|cliente?|user|visitor|household|member|shopper|buyer|consumer|account|kunden?|klant|loyalty(card)?"
    "|顧客|会員|客户|会员)"
)
_PRODUCT = (
    "(product|prod|producto|produit|prodotto|(inventory)?item|stock|article|artikel|articulo|goods|material"
    "|商品(管理)?)"
)
_ORDER = (
    "((sales|purchase)?order|invoice|transaction|txn|receipt|basket|purchase|sale|ticket|bill|document"
    "|bestell(ung)?|beleg|commande|pedido|ordine|注文|受注|订单)"
)
_LINE = "(line|lineitem|item|product|order|unit)?"
_MONEY = "(usd|eur|gbp|ht|ttc|(in)?(cents|pence|minor(units)?))?"
_SUM = "(total|amount|revenue|sales|value|spend|betrag|umsatz|montant|importe)(amount|value|price)?"
_ACT = (
    "(event|order(ed)?|invoice|transaction|trans|txn|t|purchased?|orderpurchase|sales?|occurred|visit|bestell|placed)"
)
WHEN = "(timestamp|datetime|date|time|ts|at|on|day|dat|dt|datum|fecha)(utc|gmt|ms|local)?"
EMAIL = r"\w*email(address)?(billing)?"
DEVICE = r"anonymous(user)?id|domainuserid|userpseudoid|(cookie|device|browser|(full)?visitor|ga(client)?)id|cookie"
ANY = r"\w*"  # with this, the values alone decide

# For each role, patterns of a column's plain name, from the surest to the least sure.
PATTERNS = {
    "timestamp": [
        f"{_ACT}{WHEN}|timestamp|datetime",
        f"{WHEN}|created{WHEN}|date(created|add(ed)?)(gmt)?",
        r"(?!\w*(ship|deliver|updat|modif|birth|sign|regist|due|cancel|first))\w*",
    ],
    "order_id": [
        rf"(\w{{0,8}}){_ORDER}{_KEY}|(id|n|no|num){_ORDER}|{_ORDER}|incrementid",
        "name|id|num(ber)?|n[or]|ref(erence)?|ordername",
    ],
    "client_id": [
        f"{_CLIENT}{_KEY}|{_KEY}{_CLIENT}",
        f"{_CLIENT}(username)?|uid|cid|distinctid",
        rf"\w*{_CLIENT}(?!\w*(group|type|address|session))\w*id|anonymousid",
        EMAIL,
        DEVICE,
    ],
    "other_product_ids": [r"(old|previous|former|legacy|replace[sd])(sku|(product|item)(id|code))"],
    "product_id": [
        f"{_PRODUCT}{_KEY}|{_KEY}{_PRODUCT}",
        r"\w*sku\w*|asin|upc|ean|gtin|barcode|variantid",
        f"{_PRODUCT}(service)?|listingid|référence",
    ],
    "event": [r"event(type|name)?|action(type)?|behaviou?r(type)?|(activity|interaction|transaction)(type)?", ANY],
    "status": [
        r"(?!\w*(tax|marit|stock|marketing))\w*(stat(us|ut|o)?|estado|[eé]tat|situaci[oó]n|stage|ステータス|状態|状况|状态|상태|статус|durumu?)"
        r"(name|code|id)?|(id)?(order|payment|current)?state(id)?"
    ],
    "cancelled": [
        r"(is|order)?(cancell?ed|voided|void|storniert)(at|on|date)?|cancel(lation)?date|datecancell?ed",
        "(is|was)?(returned|refunded)|(is)?(test|deleted)(order|at)?",
    ],
    "is_return": ["is(return|refund|credit(note)?)|(return|refund)flag"],
    "category": [
        r"\w*(categor|kategor)\w*",
        r"(department|dept|(product|item)(type|group|line|class)|aisle)(name)?|warengruppe",
        r"(department|dept|(product|item)(type|group|line|class)|aisle)(id|no|code)",
    ],
    "name": [
        f"({_PRODUCT}|lineitem|orderitem)(name|title|desc|description)|desc|description|bezeichnung|désignation",
        f"title|name|label|{_PRODUCT}",
    ],
    "price": [
        f"{_LINE}(unit)?(price|preis|precio|prix)(each|perunit|unitaire|unitario)?{_MONEY}|einzelpreis",
        r"(sales?|selling|sold|final|paid|net)price|pricepaid|soldfor",
        r"(retail|list|gross)price|itemcost",
    ],
    "amount": [
        f"(line|lineitem|item|product|row)(net|sub)?(total|amount|revenue)(amount|value|price)?{_MONEY}",
        f"(product|item|line)?(net)?{_SUM}{_MONEY}",
        f"gross({_SUM})?{_MONEY}",
        "(order|grand|sub)total(amount)?|order(amount|value)",
    ],
    "quantity": [f"{_LINE}(quantity|qty|units|menge|anzahl|cantidad|quantité)(ordered|sold|purchased)?"],
    "currency": [
        r"(id|order|transaction|price)?(currency|währung|devise|moneda|valuta|通貨)(code|iso|id|name|no|num(ber|eric)?)?|ccy"
    ],
    "url": [r"(page)?(url|path|location)|page(id)?|currenturl"],
    "query": [r"search(query|term|keywords?|phrase)?|query", "term|keywords?|phrase"],
}
_TAX = r"\b(tax(es)?|vat|gst|mwst|tva|iva|btw)\b|steuer|消費税"
# Words in the name of a column of money. The first kind that fits is its own.
_MONEY_WORDS = {
    "other": r"cost|cogs|margin|profit|compare|\b(list|msrp|rrp|original|regular|retail|base|wholesale|invoiced|due)\b"
    r"|balance|outstanding|tendered|commission|payout|lifetime|spent|cancell?ed"
    r"|(tax|vat|exchange|conversion|currency) (rate|perc)",
    "refund": r"refund|\breturn(s|ed)?\b|credited|reimburs|chargeback|erstatt|rembours|reembols|rimbors|返金|退款",
    "discount": r"\bdisc(ount|\b)|coupon|promo|rebate|voucher|markdown|reduction|\boff\b|rabatt|nachlass"
    r"|remise|réduction|descuento|desconto|sconto|korting|割引|値引|クーポン|折扣|优惠",
    "charge": r"ship(ping|\b)|postage|delivery|freight|handling|wrapping|surcharge|\b(fee|tip|dut(y|ie))s?\b"
    rf"|{_TAX}|gratuity|versand|livraison|envío|送料|手数料|运费",
    "total": r"total|amount|paid|revenue|value|\b(sum|net|gross|amt|sales)\b|price"
    r"|betrag|summe|montant|importe|合計|金額|金额",
}
WITH_TAX = r"\b((tax|vat) incl\w*|inc?(l\w*)? (tax|vat)|with (tax|vat)|ttc|brutto)\b"
_TAX_NOTE = rf"{WITH_TAX}|\b((tax|vat) excl\w*|ex(cl?\w*)? (tax|vat)|ht|netto)\b"
_NOT_MONEY = (
    r"\b(ids?|codes?|no|number|count|date|at|type|reason|status|currency|method|name|title|address\d?|street|city|zip"
    r"|postcode|province|state|country|company|phone|note|class|exempt|included|days|weight|provider|service)\s*$"
    r"|\b(requires|is|has)\b"
)
_DOCUMENTS = {
    "purchase": "invoice|(sales)?receipt|rechnung|facture|factura|verkauf|vente|venta",
    "return": "credit(note|memo)?|refundreceipt|gutschrift|retoure|storno|avoir|abono",
    "ignore": "estimate|quote|quotation|angebot|devis",
}
# Names that mark a row as the header, below a title.
HEADER_WORDS = [
    stem + ending
    for stem in ("customer", "client", "user", "visitor", "product", "item", "order", "invoice", "event", "stock")
    for ending in ("", "id", "no", "code", "date", "time", "type")
] + ["timestamp", "date", "time", "sku", "quantity", "price", "unitprice", "description", "category"]
# A field of one of these is about the event itself. `device.category` is not.
_CONTAINER = r"(event)?(propert(y|ies)|props|params?|parameters|data|payload|attributes|details?)|ecommerce|order|page"


def ranked(role: str, columns: Iterable[str]) -> list[list[str]]:
    """The columns whose names fit the role, in groups from the surest to the least sure."""
    groups: dict[int, list[str]] = {}
    for name in columns:
        if (rank := _rank(role, name)) is not None:
            groups.setdefault(rank, []).append(name)
    return [groups[rank] for rank in sorted(groups)]


def named_as(role: str, columns: Iterable[str]) -> list[str]:
    return next(iter(ranked(role, columns)), [])


def is_named(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, alias) for alias in _aliases(name))


def has_a_role(name: str) -> bool:
    patterns = (each for role in PATTERNS for each in PATTERNS[role][: 2 if role == "timestamp" else None])
    return any(is_named(name, pattern) for pattern in patterns if pattern != ANY) or bool(money_in_name(name))


def words_of(name: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold().split())


def is_tax(name: str) -> bool:
    return bool(re.search(_TAX, words_of(name)))


def money_in_name(name: str) -> str | None:
    """`other` is money that is no revenue, such as a cost, or a part of something that is none."""
    words = re.sub(rf"{_TAX_NOTE}|\b(with|without|before|after) \w+", "", words_of(name))
    kinds = [kind for kind, pattern in _MONEY_WORDS.items() if re.search(pattern, words)]
    if not kinds or re.search(_NOT_MONEY, words):
        return None
    if "charge" in kinds and kinds[0] != "charge":
        return "charge" if kinds[0] == "other" and "rate" not in words else "other"  # as are shipping costs
    return kinds[0]


def known_event(name: str) -> str | None:
    return EVENT_NAMES.get(plain_name(name))


def document_types(names: Iterable[str]) -> dict[str, str]:
    """The event type of each name that an accounting system or a till gives its rows. In a web log, or beside an
    invoice, a payment is not a purchase of its own."""
    names = list(names)
    found = {
        name: kind for name in names for kind, words in _DOCUMENTS.items() if re.fullmatch(words, plain_name(name))
    }
    has_sales = "purchase" in {*found.values(), *map(known_event, names)}
    return found | {name: "purchase" for name in names if plain_name(name) == "payment" and not has_sales}


def event_in_file_name(stem: str) -> str | None:
    """`order_returns` holds returns."""
    letters = re.sub(r"[\W\d_]+", " ", stem.casefold())
    words = (letters.replace(" ", ""), *letters.split())
    forms = (form for word in words for form in (word, word.removesuffix("s"), word.removesuffix("es")))
    found = [EVENT_NAMES[form] for form in forms if form in EVENT_NAMES]
    if re.search(r"\bcredit ?(note|memo)", letters):
        return "return"
    return "return" if "return" in found else next(iter(found), None)


def _rank(role: str, name: str) -> int | None:
    return next((rank for rank, pattern in enumerate(PATTERNS[role]) if is_named(name, pattern)), None)


def _aliases(name: str) -> list[str]:
    """`Email (Billing)` is also `email`. `items[].id` is `itemid`, and `Order Lines/Quantity` is `quantity`."""
    aliases, steps = [plain_name(name), plain_name(re.sub(r"\(.*?\)", "", name))], steps_of(name)
    aliases.append(plain_name(re.sub(_TAX_NOTE, "", words_of(name))))
    if len(parts := [plain_name(part) for part in re.split("[/>:]", name)]) > 1:
        aliases += [parts[-1], parts[-2] + parts[-1]]
    if len(steps) > 1:
        *parents, field = (plain_name(step) for step in steps if step != EACH)
        if steps[-2] == EACH:
            aliases += [field, f"item{field}"]
        elif parents:
            aliases += [parents[-1] + field, *([field] if re.fullmatch(_CONTAINER, parents[-1]) else [])]
    return aliases
