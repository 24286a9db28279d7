"""A campaign's customers as they were at its start, and what it teaches of today's."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import RidgeCV

from ubp_platform.errors import UbpError
from ubp_platform.features.attributes import Attributes
from ubp_platform.features.customers import Features, concat
from ubp_platform.features.linear import principal_axes
from ubp_platform.files import digest
from ubp_platform.history.timeline import DAY
from ubp_platform.serving.loaded_version import LoadedVersion
from ubp_platform.tasks.churn import Churn
from ubp_platform.tasks.custom import COMPONENTS, MAX_EMBEDDED
from ubp_platform.tasks.engine import CUSTOMER_TREES, FittedTask, TrainingSet, fit_examples, fit_task
from ubp_platform.tasks.population import common_values, is_among, standing
from ubp_platform.tasks.shop import Cutoff, Shop
from ubp_platform.tasks.uplift import Uplift, cross_predict
from ubp_platform.tasks.value import Value
from ubp_platform.warehouse.expressions import names_in

MAX_LEARNED, MAX_SAMPLED = 200_000, 5_000
MIN_ARM, MIN_BUYERS = 50, 30
MIN_LIKENESS = 0.05  # as odds of having been in the campaign, against the average customer's
_HABITS = ("purchase_amount_decayed_100d", "purchase_amount_decayed_10d", "purchase_days_decayed_100d")


@dataclass(frozen=True)
class AtStart:
    version: LoadedVersion
    start: date
    days: int

    @cached_property
    def shop(self) -> Shop:
        """Today's, if the start is still to come."""
        version, first_day = self.version, self.version.data.timeline.first_day
        if self.start <= first_day:
            raise UbpError(f"A campaign needs history from before its start, so choose {first_day + DAY} or later.")
        return version.shop if self.start >= version.as_of else Shop(version.data, self.start)

    def known(self, members: pl.DataFrame) -> pl.DataFrame:
        """Those with a history. To have turned up in the data later may be an effect of the campaign."""
        clients = self.version.data.clients.filter(pl.col("first_event_at") < self.shop.as_of)
        rows = clients.select("client_id", "client_index", written=pl.col("client_id").cast(pl.String))
        return members.rename({"client_id": "written"}).join(rows, "written", maintain_order="left")

    def described(self, members: pl.DataFrame) -> pl.DataFrame:
        """With the columns `before_...`, which foretell their spend; their attributes; and their vectors' `components`.

        The last two are kept because a later export, or a later model, may give away what the campaign did.
        """
        rows = self.known(members.select("client_id"))
        if rows.is_empty():
            return members.with_columns(before_predicted=0.0)
        attributes = self.version.data.attributes.features(rows["client_index"].to_numpy(), self.shop.as_of)
        foretelling = what_foretells(self.shop, rows, self.days, self._value())
        rows = rows.with_columns(**foretelling, **attributes, **self._components(rows))
        found = members.join(
            rows.drop("client_id", "client_index"), left_on="client_id", right_on="written", how="left"
        )
        return found.sort("client_id").with_columns(pl.col("^before_.*$").fill_null(0))

    def not_among(self, members: pl.DataFrame, among: str) -> list[str]:
        """Those with no history meet no condition."""
        data = self.version.data
        if "spend" in names_in(among, "among"):
            self.version.require_amounts()
        rows = self.known(members)
        if not len(met := rows.filter(is_among(data, among, data.snapshots_at(rows, self.shop.as_of)))):
            raise UbpError(f"Nobody on the list meets among = {among!r}.{common_values(data, among)}")
        return members.filter(~pl.col("client_id").is_in(met["written"].implode()))["client_id"].to_list()

    def standing(self, members: pl.DataFrame) -> pl.DataFrame:
        """With their orders and spend, and the days since the first and the last."""
        rows = self.version.data.snapshots_at(self.known(members.select("client_id")), self.shop.as_of)
        written = pl.col("client_id").cast(pl.String)
        found = rows.select(written).hstack(standing(self.version.data, rows))
        return members.join(found, "client_id", "left", maintain_order="left")

    def uplift(self, name: str, members: pl.DataFrame, known_on: date, arms: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The `prediction` for the members out of sample, and for those of today's customers who are like them."""
        self.version.require_amounts()
        rows, seed = self.known(members), self.shop.seed
        rows = rows.sample(min(len(rows), MAX_LEARNED), seed=seed).sort("client_id")
        smallest, buyers = np.bincount(rows["arm"], minlength=arms).min(), (rows["spend"] > 0).sum()
        if smallest < MIN_ARM or buyers < MIN_BUYERS:
            raise UbpError(
                f"The campaign {name} is too small to tell whom to send what: its smallest arm has {smallest:,} "
                f"customers with a history, and {buyers:,} bought in all. It takes {MIN_ARM} and {MIN_BUYERS} to try, "
                "and thousands to succeed."
            )

        def write(folder: Path, earlier: Path | None) -> None:
            features = self._features(rows)
            listed = self._listed(members, features)
            kept = [name for name in self._every_attribute.feature_names.values() if name in rows.columns]
            features |= _named(_stored_components(rows)) | {name: rows[name].to_numpy() for name in kept}
            examples = features, rows["arm"].to_numpy(), rows["spend"].to_numpy(), seed
            then = rows.select("client_id", "arm", "spend", churn=self._churn(features))
            then.with_columns(prediction=cross_predict(*examples)).write_parquet(folder / "then")
            self._today(Uplift.fit(*examples), listed, rows, known_on).write_parquet(folder / "today")

        folder = self.version.cached(f"uplift_{name}", digest(self.start, rows["written"].to_list()), write)
        return pl.read_parquet(folder / "then", glob=False), pl.read_parquet(folder / "today", glob=False)

    @cached_property
    def _cutoff(self) -> Cutoff:
        return self.shop.now(self.days)

    @property
    def _everyone(self) -> pl.DataFrame:
        return self.known(self.version.events.read("snapshots").select(pl.col("client_id").cast(pl.String)))

    @cached_property
    def _every_attribute(self) -> Attributes:
        """An offer that moves one region makes the region look like a leak."""
        return replace(self.version.data.attributes, kept_out=[])

    def _value(self) -> FittedTask | None:
        """None with no amounts, or with too little history."""
        with suppress(UbpError):
            self.version.require_amounts()
            is_today = self.shop.as_of == self.version.as_of
            return self.version.fitted(Value(), "value") if is_today else fit_task(Value(), self.shop)
        return None

    def _churn(self, features: Features) -> np.ndarray:
        """As it could have been predicted at the start. With too little history for that, it goes by recency."""
        with suppress(UbpError):
            return fit_task(Churn(self.days), self.shop).score(features)
        return features["purchase_days_since_last"]

    def _components(self, rows: pl.DataFrame) -> dict[str, np.ndarray]:
        """By a model that has seen nothing from the start on, if there is one."""
        version, day = self.version, self.shop.as_of
        if not (embed := version.shop.embed if version.model.fitted_until <= day else version.embed_blind_to(day)):
            return {}
        snapshots = version.data.snapshots_at(rows, day)
        some = embed(snapshots.sample(min(len(rows), MAX_SAMPLED), seed=self.shop.seed).sort("client_id"))
        axes = principal_axes(some - some.mean(0), COMPONENTS, self.shop.seed)
        return {"components": np.vstack([embed(part) @ axes for part in snapshots.iter_slices(MAX_EMBEDDED)])}

    def _features(self, rows: pl.DataFrame) -> Features:
        statistics = self._cutoff.statistics  # before the threads start
        return concat(self._cutoff.for_each_chunk(rows, lambda _, past: statistics.client_features(past)))

    def _listed(self, members: pl.DataFrame, features: Features) -> FittedTask | None:
        """The odds that a customer was in the campaign, against the average one's. None if everybody was."""
        everyone = self._everyone
        if len(everyone.filter(~pl.col("written").is_in(members["client_id"].implode()))) < MIN_ARM:
            return None
        others = self._features(everyone.sample(min(len(everyone), 4 * MAX_SAMPLED), seed=0).sort("client_id"))
        sizes = np.array([len(next(iter(each.values()))) for each in (features, others)])
        examples = TrainingSet(
            concat([features, others]), np.repeat([1, 0], sizes), np.repeat(sizes.min() / sizes, sizes)
        )
        return fit_examples(examples, self.shop.seed, **CUSTOMER_TREES | {"learning_rate": 0.1, "lambda_l2": 5})

    def _today(self, uplift: Uplift, listed: FittedTask | None, rows: pl.DataFrame, known_on: date) -> pl.DataFrame:
        version, today = self.version, AtStart(self.version, self.version.as_of, self.days)
        to_components = self._translation(rows, known_on)

        def predicted(some: pl.DataFrame) -> pl.DataFrame:
            features = today._features(some)
            is_alike = listed.score(features) > np.log(MIN_LIKENESS) if listed else True
            features |= self._every_attribute.features(some["client_index"].to_numpy(), version.as_of)
            if to_components:
                features |= _named(to_components.predict(version.published_vectors(some["client_id"])))
            return some.select("client_id", prediction=uplift.predict(features)).filter(is_alike)

        return pl.concat(map(predicted, today._everyone.iter_slices(MAX_EMBEDDED)))

    def _translation(self, rows: pl.DataFrame, known_on: date) -> RidgeCV | None:
        """From the vectors of today's model to the components that were kept, whatever retrains lie between."""
        if "components" not in rows.columns or not len(some := rows.drop_nulls("components")):
            return None
        some, embed = some.sample(min(len(some), MAX_SAMPLED), seed=0).sort("client_id"), self.version.shop.embed
        assert embed
        vectors = embed(self.version.data.snapshots_at(some, known_on))
        penalties = vectors.var(0).sum() * np.geomspace(1e-3, 10, 5)
        return RidgeCV(penalties).fit(vectors.astype(float), _stored_components(some))


def what_foretells(shop: Shop, customers: pl.DataFrame, days: int, value: FittedTask | None) -> Features:
    """Their predicted spend, up to a factor, and their recent orders and spend. With no model, the orders stand in."""
    habits = concat(
        shop.now(days).for_each_chunk(customers, lambda _, past: {key: past.activity[key] for key in _HABITS})
    )
    spend, latest, predicted = (habits[name].astype(float) for name in _HABITS)
    recent = {"before_spend": spend, "before_orders": np.log1p(predicted), "before_latest_spend": latest}
    if value:
        sums = Value().weights(value, shop, customers, days).select("client_id", sum=pl.sum_horizontal("^weight_.*$"))
        predicted = customers.join(sums, "client_id", "left", maintain_order="left")["sum"].fill_null(0).to_numpy()
    return {"before_predicted": predicted} | recent


def _stored_components(rows: pl.DataFrame) -> np.ndarray:
    """Those of a customer who came between the draw and the start are missing."""
    return rows["components"].to_numpy() if "components" in rows.columns else np.empty((len(rows), 0))


def _named(components: np.ndarray) -> Features:
    return {f"component_{place}": values for place, values in enumerate(components.astype(np.float32).T)}
