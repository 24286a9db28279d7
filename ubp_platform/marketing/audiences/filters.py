"""What an audience is made of, and who meets that today."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError, model_validator

from ubp_platform.config.base import Section
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.history.timeline import DAY
from ubp_platform.marketing.audiences.customers import CustomerTable
from ubp_platform.marketing.audiences.look_alikes import LookAlikes
from ubp_platform.sources.aliases import current_products
from ubp_platform.sources.ids import respell
from ubp_platform.warehouse.engine import Warehouse

MAX_TERMS, MAX_DAYS = 200, 36_500
# A high churn alone would take in everyone who buys only now and then.
AT_RISK: dict[str, Any] = {"churn": {"min": 0.5}, "is_overdue": {"among": ["true"]}}


def _as_texts(values: Any) -> list[str]:
    listed = values if isinstance(values, list | tuple | set) else [values]
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in listed]


Texts = Annotated[list[str], BeforeValidator(_as_texts)]
Terms = Annotated[list[Annotated[str, Field(pattern=r"\S")]], BeforeValidator(_as_texts), Field(max_length=MAX_TERMS)]


class Condition(Section):
    """On one column: both ends count."""

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    among: Texts | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Condition) else {"among": given}


class Filters(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    where: dict[str, Condition] = Field(default_factory=dict)
    bought: Terms = Field(default_factory=list)
    not_bought: Terms = Field(default_factory=list)
    within_days: Annotated[int, Field(gt=0, le=MAX_DAYS)] | None = None
    size: PositiveInt = 1_000  # of a look-alike audience

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            wrong = error.errors()[0]
            raise UbpError(
                f"Cannot use {' '.join(map(str, wrong['loc'])).replace('_', ' ')}: {wrong['msg']}."
            ) from None


@dataclass(frozen=True)
class Selector:
    table: CustomerTable
    data: Dataset
    has_history: np.ndarray
    look_alikes: Callable[[], LookAlikes]

    def members(self, filters: Filters, seeds: pl.Series | None, barred: list[str]) -> pl.DataFrame:
        """The table's rows of those who meet every filter. With seeds, those most like them, with `similarity`."""
        rows, ids = self.table.rows, self.table.rows["client_id"].cast(pl.String)
        is_met = ~ids.is_in(pl.Series(barred, dtype=pl.String).implode())
        for name, condition in filters.where.items():
            is_met &= self._meets(name, condition)
        if filters.bought:
            is_met &= self._bought(filters.bought, filters.within_days)
        if filters.not_bought:
            is_met &= ~self._bought(filters.not_bought, filters.within_days)
        if seeds is None:
            return rows.filter(is_met)
        is_seed = ids.is_in(seeds.implode()).to_numpy()
        found, cosines = most_alike(self.look_alikes(), is_seed, self.has_history, is_met.to_numpy(), filters.size)
        return rows[found].with_columns(similarity=cosines)

    def _meets(self, name: str, condition: Condition) -> pl.Series:
        """A customer who has no value does not."""
        if name not in (known := [each for each in self.table.rows.columns if each != "client_id"]):
            raise UbpError(f"Customers cannot be filtered by {name!r}. The columns are {', '.join(known)}.")
        values, ends = self.table.rows[name], (condition.min, condition.max)
        is_met = values.is_not_null()
        if ends != (None, None):
            low, high = (
                -np.inf if condition.min is None else condition.min,
                np.inf if condition.max is None else condition.max,
            )
            if not values.dtype.is_numeric():
                raise UbpError(f"{name} is not a number, so give the values that it may have.")
            if low > high:
                title = self.table.columns[name].title if name in self.table.columns else name
                raise UbpError(f"{title}: the lowest is above the highest, so nobody could meet it.")
            is_met &= (values >= low) & (values <= high)
        if condition.among is not None:
            wanted = pl.Series(condition.among, dtype=pl.String)
            kind = pl.Float64 if values.dtype.is_numeric() else pl.String
            is_met &= values.cast(kind).is_in(wanted.cast(kind, strict=False).implode())
        return is_met.fill_null(False)

    def _bought(self, terms: list[str], days: int | None) -> pl.Series:
        data, is_wanted = self.data, np.zeros(len(self.data.items), bool)
        named = data.products.filter(pl.col("product_id").is_in(named_products(data.warehouse, terms).implode()))
        is_wanted[named["item_index"]] = True
        buyers = data.history.buyers_of(is_wanted, data.timeline.as_of - days * DAY if days else None)
        return self.table.client_index.is_in(pl.Series(buyers).cast(self.table.client_index.dtype).implode())


def most_alike(
    look_alikes: LookAlikes, is_seed: np.ndarray, has_history: np.ndarray, allowed: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Seeds, and those with no history, are left out."""
    if not (is_seed & has_history).any():
        raise UbpError("Nobody on the list is a customer with any history.")
    return look_alikes.nearest(np.flatnonzero(is_seed & has_history), allowed & has_history & ~is_seed, size)


def named_products(events: Warehouse, terms: list[str]) -> pl.Series:
    """A term is a product's id or a category; or else a part of products' names, in any letter case."""
    products, found = events.read("products"), []
    ids = current_products(products, pl.Series(respell(terms, events.config.source.product_ids), dtype=pl.String))
    code, category, name = (products[each].cast(pl.String) for each in ("product_id", "category", "name"))
    code, category, name = code.str.to_lowercase(), category.str.to_lowercase(), name.str.to_lowercase()
    for term, product in zip(terms, ids, strict=True):
        is_named = (code == product.lower()) | (category == term.lower()).fill_null(False)
        is_named = is_named if is_named.any() else name.str.contains(term.lower(), literal=True)
        if not is_named.any():
            raise UbpError(f"No product has {term!r} as its id or category, or in its name.")
        found.append(products["product_id"].filter(is_named))
    return pl.concat(found).unique()
