"""The templates of the app's pages, and how they write numbers. Everything that goes into one is escaped."""

import math
from datetime import date, datetime
from pathlib import Path
from typing import Any

import jinja2

from ubp_platform.pages import charts

STATIC = Path(__file__).with_name("static")
NOTHING = "\N{EN DASH}"


def render(template: str, /, **values: Any) -> str:
    usual = {"as_of": None, "currency": "", "stale": None, "style": None}
    return _environment.get_template(f"{template}.html").render(usual | values)


def whole(number: float | None) -> str:
    return NOTHING if number is None else f"{number:z,.0f}"


def figure(number: float | None) -> str:
    """With as many digits as its size calls for."""
    if number is None or not math.isfinite(number):
        return NOTHING
    return whole(number) if abs(number) >= 100 else f"{number:z,.2f}".rstrip("0").rstrip(".")


def percent(share: float | None, digits: int = 0) -> str:
    """What is not certain is never rounded to certainty."""
    if share is None:
        return NOTHING
    if not digits and (0 < share < 0.005 or 0.995 <= share < 1):
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{share:z,.{digits}%}".replace("-", "\N{MINUS SIGN}")


@jinja2.pass_context
def money(context: jinja2.runtime.Context, amount: float | None, signed: bool = False) -> str:
    if amount is None:
        return NOTHING
    digits = 0 if abs(amount) >= 100 or amount == 0 else 2
    sign = "\N{MINUS SIGN}" if round(amount, digits) < 0 else "+" * (signed and round(amount, digits) > 0)
    return f"{sign}{context['currency']}{abs(amount):,.{digits}f}"


@jinja2.pass_context
def shown(context: jinja2.runtime.Context, value: Any, kind: str) -> str:
    """A value of one of the customers' columns."""
    if kind == "choice":
        return NOTHING if value is None else {"true": "Yes", "false": "No"}.get(str(value).lower(), str(value))
    return money(context, value) if kind == "money" else percent(value) if kind == "chance" else figure(value)


def day(value: date | str) -> str:
    value = date.fromisoformat(value[:10]) if isinstance(value, str) else value
    return f"{value.day} {value:%b %Y}"


def moment(value: str) -> str:
    return f"{day(value)} at {datetime.fromisoformat(value):%H:%M %Z}"


def counted(number: float, noun: str) -> str:
    return f"{whole(number)} {noun}{'s' * (round(number) != 1)}"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {each.__name__: each for each in (whole, figure, percent, money, shown, day, moment, counted)}
_environment.globals["charts"] = charts
