"""A test that was run elsewhere: its arms, and whether they were alike before it began."""

import re

import numpy as np
import polars as pl
from scipy.stats import kruskal

from ubp_platform.errors import UbpError
from ubp_platform.marketing.campaigns.draw import MIN_GROUP
from ubp_platform.marketing.campaigns.offers import MAX_OFFERS, Offers

FALSE_ALARMS = 0.01  # the share of sound tests that are taken for unsound
_CONTROL = r"(control|ctrl|hold\W?out|none|no\W?(e\W?mail|mail|offer|treatment))(\W?group)?|0|false"
_WORDS = {
    "orders": "their number of orders",
    "spend": "their spend",
    "days_since_first": "how long they had been customers",
    "days_since_last": "the time since their last order",
    "start": "the date",
}


def members_of(rows: pl.DataFrame, control: str | None, offers: Offers | None) -> tuple[pl.DataFrame, Offers]:
    """From `client_id`, `arm` and `start`. Arms that differ only by letter case are one, and a blank is a control."""
    rows = rows.with_columns(pl.col("arm").str.strip_chars().fill_null(""))
    spellings = {name.casefold(): name for name in rows["arm"].unique().sort()}
    if len(spellings) > MAX_OFFERS + 1:
        raise UbpError(f"The table has {len(spellings):,} arms, and the limit is {MAX_OFFERS} offers and a control.")
    listed = f"The arms are {', '.join(map(repr, spellings.values()))}."
    named_control = _CONTROL if control is None else re.escape(control.strip().casefold())
    controls = [key for key in spellings if re.fullmatch(f"|{named_control}", key)]
    if not 0 < len(controls) < len(spellings) or not (control is None or control.strip().casefold() in spellings):
        raise UbpError(f"A test needs a control group and an offer. Name the control with --control. {listed}")
    offers = offers or {name: 0 for key, name in spellings.items() if key not in controls}
    named = {name.strip().casefold(): name.strip() for name in offers}
    if unknown := named.keys() - (spellings.keys() - controls):
        raise UbpError(f"The table has no offer {named[min(unknown)]!r}. {listed}")
    if unpriced := spellings.keys() - named.keys() - set(controls):
        raise UbpError(f"The offer {spellings[min(unpriced)]!r} has no cost. Give it one with --offer, if only 0.")
    offer = rows["arm"].replace_strict({each: named.get(each.casefold()) for each in rows["arm"].unique()})
    # A control group is often listed with no date.
    start = pl.col("start") if rows["start"].drop_nulls().n_unique() > 1 else pl.max("start")
    members = rows.select("client_id", offer=offer, start=start).unique().sort("client_id")
    if len(undated := members.filter(pl.col("start").is_null())):
        raise UbpError(f"The customer {undated['client_id'][0]!r} has no date.")
    if len(twice := members.filter(pl.col("client_id").is_duplicated())):
        raise UbpError(f"The customer {twice['client_id'][0]!r} is listed in two arms, or on two dates.")
    smallest, size = members["offer"].value_counts(sort=True).row(-1)
    if size < MIN_GROUP:
        raise UbpError(
            f"The arm {smallest or spellings[controls[0]]!r} has {size} customers. That is too small to tell "
            f"anything: each needs at least {MIN_GROUP}."
        )
    return members, offers


def differences(arms: np.ndarray, before: pl.DataFrame) -> list[str]:
    """In what the arms differed by more than chance would give, by Kruskal and Wallis's test of ranks."""
    columns = {words: before[name].to_physical().fill_null(-1).to_numpy() for name, words in _WORDS.items()}
    varied = {words: values for words, values in columns.items() if values.min() < values.max()}
    return [
        words
        for words, values in varied.items()
        if kruskal(*(values[arms == arm] for arm in np.unique(arms))).pvalue < FALSE_ALARMS / len(varied)
    ]
