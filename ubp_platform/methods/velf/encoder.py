"""VELF, for new and rare customers and products."""

import hashlib
from typing import Any

import numpy as np
import polars as pl
import torch

from ubp_platform.config.models import Velf
from ubp_platform.embedding.loading import Load
from ubp_platform.embedding.tokens import learned_ids
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.items import FIELDS, positions
from ubp_platform.features.linear import indicator
from ubp_platform.features.purchases import Purchases
from ubp_platform.history.timeline import SECONDS_PER_DAY
from ubp_platform.methods.purchase_examples import ChoiceSampler, PurchaseExamples
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.velf.network import VelfNetwork

FIRST_PURCHASES = 20
TARGETS, UNIFORM_NEGATIVES = 8, 256
MIN_CLIENTS_PER_VALUE, MAX_VALUES = 10, 50  # of a column of the clients table
ATTRIBUTES = [FIELDS.index("category"), FIELDS.index("price")]


class VelfEncoder(Ranker):
    """The one block that learns a vector for a customer's id. The model holds digests of the ids, and not the ids."""

    name, model_name, section = "velf_embedding", "velf_model", "velf"
    network: VelfNetwork

    @property
    def settings(self) -> Velf:
        return Velf(**self.spec["settings"])

    def build(self) -> VelfNetwork:
        settings = self.settings.model_dump(include={"width", "prior", "trust_after", "alpha"})
        return VelfNetwork(**self.spec["shape"], **settings)

    def describe(self, data: Dataset, examples: PurchaseExamples) -> None:
        settings, first = data.config.velf, examples.snapshots[examples.latest(examples.stages.first)]
        self.tables["clients"] = np.unique(_digests(examples.snapshots["client_id"].unique()))
        self.spec["values"] = _common_values(_listed(data, first, settings.attributes))
        self.spec["shape"] = {
            "clients": len(self.tables["clients"]) + 1,
            "products": min(len(self.tables["counts"]), settings.max_learned_ids) + 1,
            "traits": data.item_content.shape[1] + sum(map(len, self.spec["values"].values())),
            "ids": learned_ids(data, settings.max_learned_ids)[1],
            "text_width": data.item_vectors.text.table.shape[1],
        }

    def loader(self, data: Dataset, examples: PurchaseExamples, rows: np.ndarray) -> Load:
        clients, products = self._clients(data, examples.snapshots, examples.purchases), self._products(data)
        sides = {
            self.network.clients: clients[0][rows],
            self.network.products: products[0][examples.targets[rows].indices],
        }
        for side, ids in sides.items():
            side.counts.copy_(torch.from_numpy(np.bincount(ids[ids > 0], minlength=len(side.counts))))
        sampler = ChoiceSampler(data, examples, rows, data.config.velf.popularity)

        def load(batch: np.ndarray) -> tuple[Any, ...]:
            items, *choice = sampler.draw(batch, TARGETS, UNIFORM_NEGATIVES, examples.generator(batch))
            return [each[batch] for each in clients], [each[items] for each in products], *choice

        return load

    def client_vectors(self, data: Dataset, snapshots: pl.DataFrame) -> np.ndarray:
        clients = self._clients(data, snapshots, Purchases(data, snapshots))
        return self.apply(data, lambda rows: tuple(each[rows] for each in clients), len(snapshots))

    def product_vectors(self, data: Dataset) -> np.ndarray:
        products = self._products(data)
        return self.for_every_item(
            data, self.network.product_vectors, lambda items: tuple(each[items] for each in products)
        )

    def client_ids(self, snapshots: pl.DataFrame) -> np.ndarray:
        """From 1, and 0 for a customer that training never saw."""
        known, digests = self.tables["clients"], _digests(snapshots["client_id"])
        places = np.searchsorted(known, digests) % len(known)
        return np.where(known[places] == digests, places + 1, 0)

    def _clients(self, data: Dataset, snapshots: pl.DataFrame, purchases: Purchases) -> list[np.ndarray]:
        """Ids; attributes, from their first purchases and the clients table; and context: how long and how lately."""
        traits = np.zeros((len(snapshots), data.item_content.shape[1]), np.float32)
        context = np.zeros((len(snapshots), 2), np.float32)
        for row in range(len(snapshots)):
            if len((first := purchases.first(row)).items):
                items = first.items[first.seconds <= first.seconds[:FIRST_PURCHASES][-1]]  # whole baskets
                times = np.r_[first.seconds, purchases.past(row).seconds][[0, -1]]
                traits[row] = data.item_content[items].sum(0) / len(items) ** 0.5
                context[row] = np.log1p((purchases.cutoff[row] - times) / SECONDS_PER_DAY) / 4
        listed = _listed(data, snapshots, list(self.spec["values"]))
        flags = [
            indicator(positions(listed[name], values), len(values)).toarray()
            for name, values in self.spec["values"].items()
        ]
        return [self.client_ids(snapshots), np.hstack([traits, *flags]), context]

    def _products(self, data: Dataset) -> list[np.ndarray]:
        """Ids; the learned ids of their category and price; and their text vectors."""
        limit = self.settings.max_learned_ids
        text = data.item_content[:, -data.item_vectors.text.table.shape[1] :]
        return [self.product_ids(data, limit), learned_ids(data, limit)[0][:, ATTRIBUTES], text]


def _digests(client_ids: pl.Series) -> np.ndarray:
    return np.frombuffer(
        b"".join(hashlib.blake2b(str(each).encode(), digest_size=8).digest() for each in client_ids), "<i8"
    )


def _listed(data: Dataset, snapshots: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    table, ids = data.warehouse.scan("stg_clients"), snapshots.lazy().select("client_id")
    if missing := [name for name in columns if name not in table.collect_schema()]:
        raise UbpError(f"velf.attributes names '{missing[0]}', but [source.clients] has no such column.")
    table = table.select("client_id", *columns).join(ids, "client_id", "semi", maintain_order="left")
    table = table.unique("client_id", keep="last", maintain_order=True)
    return ids.join(table, "client_id", "left", maintain_order="left").collect()


def _common_values(listed: pl.DataFrame) -> dict[str, list[str]]:
    """Rare values, such as names and addresses, say nothing and must not reach the model."""
    values = {}
    for column in listed.drop("client_id"):
        counted = column.rename("value").drop_nulls().value_counts().sort("count", "value", descending=True)
        if common := counted.filter(pl.col("count") >= MIN_CLIENTS_PER_VALUE)["value"].head(MAX_VALUES).to_list():
            values[column.name] = common
    return values
