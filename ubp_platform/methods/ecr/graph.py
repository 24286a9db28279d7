"""The products and the other entities that the model knows, and the edges between them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.preprocessing import normalize

from ubp_platform.methods.ecr.mentions import Names

NAME_WORD = "word of the name"
MAX_RELATIONS = 64  # the commonest


@dataclass(frozen=True)
class Graph:
    """Its nodes are the products, and then the entities that several of them share."""

    products: pl.DataFrame  # `product_id` as text, and `name`
    facts: pl.DataFrame  # their rows of `product_facts`

    @cached_property
    def product_names(self) -> Names:
        return Names(self.products["name"].to_list(), self.products["product_id"].to_list())

    @cached_property
    def entity_names(self) -> Names:
        """Of a name's words, only the last can be mentioned alone: in `Amber kettle`, it says what the thing is."""
        last_words = self.products["name"].str.to_lowercase().str.extract(r"(\w+)\W*$").drop_nulls().implode()
        named = self.entities.select(
            pl.when(~pl.col("is_word") | pl.col("entity").is_in(last_words)).then("entity")
        ).to_series()
        return Names([None] * len(self.products) + named.to_list())

    @cached_property
    def entities(self) -> pl.DataFrame:
        shared = self._links.filter(pl.col("other").is_null()).group_by("is_word", "entity").agg(pl.n_unique("product"))
        rows = shared.filter(pl.col("product") > 1).drop("product").sort(pl.all())
        return rows.with_row_index("node", len(self.products))

    @property
    def size(self) -> int:
        return len(self.products) + len(self.entities)

    @cached_property
    def edges(self) -> np.ndarray:
        """Rows of node, relation and neighbour, in order. Each relation has a number for either direction."""
        rows = self._links.join(self.entities, ["is_word", "entity"], "left")
        rows = rows.with_columns(other=pl.coalesce("other", "node")).drop_nulls("other")
        counts = rows.group_by("relation").len().sort("len", "relation", descending=True)
        rows = rows.join(counts.head(MAX_RELATIONS).with_row_index("number"), "relation")
        kind = 2 * pl.col("number")
        out, back = (
            rows.select(node=node, relation=kind + direction, neighbour=neighbour)
            for node, direction, neighbour in (
                ("product", pl.col("is_head"), "other"),
                ("other", ~pl.col("is_head"), "product"),
            )
        )
        return pl.concat([out, back]).unique().sort(pl.all()).cast(pl.Int64).to_numpy(order="c", writable=True)

    @cached_property
    def traits(self) -> sparse.csr_array:
        """Products by nodes: a unit row of each one's neighbours, of which the rare weigh most."""
        products = len(self.products)
        node, _, neighbour = self.edges[self.edges[:, 0] < products].T
        linked = sparse.csr_array((np.ones(len(node), np.float32), (node, neighbour)), (products, self.size)).sign()
        weighted = sparse.csr_array(linked.multiply(np.log1p(products / np.maximum(linked.sum(0), 1))))
        return sparse.csr_array(normalize(weighted))

    @cached_property
    def _links(self) -> pl.DataFrame:
        products = self.products.with_row_index("product")
        words = products.select(
            "product_id",
            relation=pl.lit(NAME_WORD),
            entity=pl.col("name").str.to_lowercase().str.extract_all(r"\w+"),
            is_head=True,
        )
        rows = pl.concat([self.facts, words.explode("entity").drop_nulls()], how="diagonal")
        others = products.select(other="product", other_product_id="product_id")
        rows = rows.join(products, "product_id").join(others, "other_product_id", "left")
        return rows.with_columns(is_word=pl.col("relation") == NAME_WORD)

    def save(self, folder: Path) -> None:
        self.products.write_ipc(folder / "products.arrow")
        self.facts.write_ipc(folder / "facts.arrow")

    @classmethod
    def load(cls, folder: Path) -> "Graph":
        return cls(*(pl.read_ipc((folder / f"{name}.arrow").read_bytes()) for name in ("products", "facts")))
