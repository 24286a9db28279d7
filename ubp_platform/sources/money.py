"""A table's money under our names: its currency, its units, and the further columns that `money` explains."""

from ubp_platform.config.source import EventTable, Source
from ubp_platform.currencies import code_of, minor_units_in
from ubp_platform.schema import LINE_MONEY, ORDER_MONEY
from ubp_platform.sources import notation, orders
from ubp_platform.sources.readers.sheet import Sheet
from ubp_platform.warehouse.models import literal, render_text

# A percentage and a fraction both become a share, as does any discount that is written with a % sign.
_DIVISORS = {"_percent": 100, "_fraction": 1}
_AMOUNTS = [meaning for meaning in (*LINE_MONEY, *ORDER_MONEY) if not meaning.endswith(tuple(_DIVISORS))]
_NUMBER = "{% from 'macros/parsing.sql' import number %}{{ number(text, decimal | literal) }}"


def money_columns(
    sheet: Sheet, text: dict[str, str], table: EventTable, source: Source, decimal: str
) -> dict[str, str]:
    """The SQL of each, from the roles."""
    written = orders.distinct_values(sheet, text["currency"], table.columns()["currency"]) if "currency" in text else []
    columns = {
        "currency_code": _translated({each: literal(code_of(each)) for each in written}, "null::varchar"),
        "minor_units": "null::integer",
        "blank_price": f"{'null' if table.blank_price is None else table.blank_price}::decimal(18, 4)",
        "blank_quantity": f"{table.blank_quantity or 'null'}::decimal(18, 4)",
    }
    if table.minor_units:
        units = {each: str(minor_units_in(each)) for each in written}
        columns["minor_units"] = _translated(units, str(minor_units_in(source.currency)))
    return columns | (_further_columns(table, decimal) if source.money else {})


def _translated(values: dict[str, str], otherwise: str) -> str:
    cases = " ".join(f"when {literal(currency)} then {value}" for currency, value in values.items())
    return f"case currency {cases} else {otherwise} end" if values else otherwise


def _further_columns(table: EventTable, decimal: str) -> dict[str, str]:
    """Columns of the same meaning add up."""
    terms: dict[str, list[str]] = {name: [] for name in (*_AMOUNTS, "discount_share", "order_discount_share")}
    faults = []
    for role, column in table.columns().items():
        if not role.startswith("money_"):
            continue
        meaning, bare = table.money[column], notation.with_plain_digits(f"rtrim({role}, ' %')")
        value, is_percent = f"({render_text(_NUMBER, text=bare, decimal=decimal)})", f"suffix({role}, '%')"
        faults.append(f"if({orders.is_set(role)} and {value} is null, {literal(column + ': ')} || {role}, null)")
        if "discount" not in meaning:
            terms[meaning].append(f"abs({value})" if "refund" in meaning or meaning == "returned" else value)
            continue
        share = "order_discount_share" if meaning.startswith("order_") else "discount_share"
        divisor = next((by for ending, by in _DIVISORS.items() if meaning.endswith(ending)), "null")
        terms[share].append(f"abs({value}) / if({is_percent}, 100, {divisor})")
        if meaning in terms:
            terms[meaning].append(f"if({is_percent}, null, abs({value}))")
    sums = {name: f"list_sum([{', '.join(parts)}]::double[])" for name, parts in terms.items()}
    return sums | {"bad_money": f"coalesce({', '.join([*faults, 'null::varchar'])})"}
