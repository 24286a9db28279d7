"""Currencies, however an export names them."""

import re

from iso4217 import Currency

_SIGNS = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY"}
_DECIMALS = {each.code: each.exponent for each in Currency if each.exponent is not None}
_CODES = _SIGNS | {
    spelling: each.code
    for each in Currency
    if each.code in _DECIMALS
    for spelling in (each.code, each.currency_name.upper(), f"{each.number:03}")
}


def code_of(currency: str) -> str:
    """Its ISO code. A name or a number that has none, such as a shop's own id for it, is a currency of its own."""
    within = (word for word in re.findall(r"\b[A-Z]{3}\b", currency) if word in _DECIMALS)
    return _CODES.get(currency.upper()) or next(within, currency.upper())


def is_currency(text: str) -> bool:
    return not text.isdigit() and text.upper() in _CODES


def minor_units_in(currency: str | None) -> int:
    """How many make one unit: 100 cents, but 1 yen."""
    return int(10 ** _DECIMALS.get(code_of(currency or ""), 2))


def sign_of(currency: str | None) -> str:
    """What goes before an amount: nothing, unless it has a sign that everybody knows."""
    return next((sign for sign, code in _SIGNS.items() if code == code_of(currency or "")), "")
