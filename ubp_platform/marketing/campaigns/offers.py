"""What a campaign's offers cost, and what the shop keeps of each sale."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.store.campaign_files import CONTROL, PLAIN

MAX_OFFERS = 10
Offers = Mapping[str, float | str]


@dataclass(frozen=True)
class Terms:
    """Each array has a place for each *arm*: the control, and then the offers."""

    names: list[str]
    costs: np.ndarray  # of each customer who is mailed
    shares: np.ndarray  # of what they then spend
    margin: float

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Terms":
        costs, shares = (np.array([0, *(each[key] for each in facts["offers"].values())]) for key in ("cost", "share"))
        return cls([CONTROL, *facts["offers"]], costs, shares, facts["margin"] or 1)

    def arms(self, members: pl.DataFrame) -> np.ndarray:
        return members["offer"].fill_null(CONTROL).cast(pl.Enum(self.names)).to_physical().cast(pl.Int64).to_numpy()

    def cost(self, spend: np.ndarray) -> np.ndarray:
        """Of the spend under each arm."""
        return np.asarray(self.costs + self.shares * spend)

    def profit(self, spend: np.ndarray) -> np.ndarray:
        return np.asarray(self.margin * spend - self.cost(spend))


def stated(offers: Offers | None, margin: float | None) -> dict[str, Any]:
    """As a campaign's facts have them."""
    if margin is not None and not (isinstance(margin, Real) and 0 < float(margin) <= 1):
        raise UbpError(f"The margin is the share of the revenue that you keep, such as 0.4, and not {margin!r}.")
    if not offers:
        return {"offers": PLAIN["offers"], "margin": margin}
    if not isinstance(offers, Mapping):
        raise UbpError(f'The offers are names with their costs, such as {{"letter": 0.8}}, and not {offers!r}.')
    names = [str(name).strip() for name in offers]
    if len({name.casefold() for name in [CONTROL, "", *names]}) < len(names) + 2:
        raise UbpError(f"Each offer needs a name of its own, other than {CONTROL}. They are {', '.join(names)}.")
    if len(names) > MAX_OFFERS:
        raise UbpError(f"There are {len(names):,} offers, and the limit is {MAX_OFFERS}.")
    costs = {name: _cost(name, written) for name, written in zip(names, offers.values(), strict=True)}
    if margin is None and any(any(each.values()) for each in costs.values()):
        raise UbpError(
            "A profit needs the share of the revenue that you keep. Give it as --margin 0.4, or as margin under "
            "[marketing] in the settings."
        )
    return {"offers": costs, "margin": margin}


def as_one(offers: dict[str, dict[str, float]], listed: pl.Series, spend: np.ndarray) -> dict[str, dict[str, float]]:
    """A list on which each customer has an offer of their own is one arm, with their mean cost."""
    costs, shares = (
        listed.replace_strict({name: each[key] for name, each in offers.items()}).to_numpy()
        for key in ("cost", "share")
    )
    return {"targets": {"cost": float(costs.mean()), "share": float(np.average(shares, weights=spend + 1e-9))}}


def _cost(name: str, written: float | str) -> dict[str, float]:
    parts = [re.fullmatch(r"\s*(-?(?:\d{1,9}(?:\.\d*)?|\.\d+))\s*(%?)\s*", each) for each in str(written).split("+")]
    found = {each[2]: float(each[1]) for each in parts if each}
    if len(found) < len(parts) or found.get("%", 0) > 100:
        raise UbpError(
            f"The offer {name} costs {written!r}. Give a cost for each customer mailed, a share of what they then "
            "spend, or both: such as 0.8, 10% or 0.8+10%."
        )
    if min(found.values()) < 0:
        raise UbpError(f"The offer {name} costs {written}, and a cost cannot be negative.")
    return {"cost": found.get("", 0.0), "share": found.get("%", 0) / 100}
