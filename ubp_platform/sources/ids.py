"""Ids that were altered on their way here, or that are spelt in several ways."""

from collections.abc import Iterable

import polars as pl

from ubp_platform.config.source import IdRules
from ubp_platform.sources.readers.sheet import plain_name
from ubp_platform.warehouse.engine import connect
from ubp_platform.warehouse.models import literal

NOBODY = (
    r"#?n/?a|null|none|nil|nan|<na>|\\n|undefined|unknown|anon(ymous)?|guest|gast|\(not set\)|[-?.]+"
    r"|(guest|cash|walk.?in)( (customer|checkout|user|sale))?|no (customer|email)"
    r"|(no.?e?mail|no.?reply|none|guest|anonymous|unknown)@.*"
)
NOBODY_NUMBER = r"(0+|-\d+|9{3,})(\.0+)?|0[-0]+"  # a real customer may have one of these


def respelt(text: str, rules: IdRules) -> str:
    """The SQL of an id, by the rules."""
    if rules.whole_numbers:  # a data frame writes 12346.0, and a spreadsheet 12,346
        is_number = rf"regexp_full_match({text}, '\d+\.0+|\d{{1,3}}(,\d{{3}})+(\.0+)?')"
        text = rf"if({is_number}, regexp_replace({text}, ',|\.0+$', '', 'g'), {text})"
    if rules.leading_zeros not in (None, "keep"):
        digits = rules.leading_zeros if isinstance(rules.leading_zeros, int) else 1
        text = rf"regexp_replace(regexp_replace({text}, '^\d+$', '{'0' * digits}\0'), '^0*(\d{{{digits},}})$', '\1')"
    return f"{rules.case}({text})" if rules.case in ("lower", "upper") else text


def respell(ids: Iterable[str], rules: IdRules) -> list[str]:
    """Ids that the user gives, as the log's are spelt."""
    rows = pl.DataFrame({"id": list(ids)}, {"id": pl.String})
    if (sql := respelt("id", rules)) == "id":
        return rows["id"].to_list()
    with connect() as connection:
        return connection.from_arrow(rows.to_arrow()).select(sql).pl().to_series().to_list()


def look_alikes(ids: pl.Series, known: pl.Series) -> pl.DataFrame:
    """Each `id` with the `known` ones that differ from it only as a spreadsheet or another system would make them."""
    plain = pl.first().str.to_lowercase().str.replace_all(r"^[\s'+0]+|\.0+$|\s+$", "")
    ours, theirs = (each.cast(pl.String).to_frame(name) for name, each in {"id": ids, "known": known}.items())
    pairs = ours.with_columns(plain=plain).join(theirs.with_columns(plain=plain), "plain", maintain_order="left")
    return pairs.filter(pl.col("id") != pl.col("known")).drop("plain")


def mention_pattern(ids: Iterable[str]) -> str:
    """Finds any of the ids as a word, in any letter case, zero padding or sign. It suits Python, Polars and SQL."""
    words = pl.Series(list(ids), dtype=pl.String).str.replace(r"^\+?0*(\d+)$", "${1}").str.escape_regex()
    return f"(?i)(^|[^a-z0-9])0*({'|'.join(words)})($|[^a-z0-9])"


def further_id(text: str, column: str, rules: IdRules) -> str:
    """The SQL of an e-mail address, a cookie or the like. A bare number gets its column's name before it, or it would
    be taken for the customer who happens to have that number."""
    text = respelt(text, rules)
    return f"""case
        when regexp_full_match(lower({text}), {literal(f"{NOBODY}|{NOBODY_NUMBER}")}) then null
        when contains({text}, '@') then lower({text})
        when regexp_full_match({text}, '\\d+') then {literal(plain_name(column.rpartition(".")[2]) + ":")} || {text}
        else {text}
    end"""
