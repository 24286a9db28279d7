"""A shop's conversations, read for training."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from ubp_platform.config.models import Ecr
from ubp_platform.errors import UbpError
from ubp_platform.features.text import SentenceModel
from ubp_platform.methods.ecr.dialogues import Dialogues
from ubp_platform.methods.ecr.graph import Graph
from ubp_platform.methods.ecr.reading import Words, read_turns
from ubp_platform.sources.conversations import kept, read_feedback
from ubp_platform.warehouse.engine import Warehouse


@dataclass(frozen=True)
class Reader:
    """All that turns text into the network's inputs. It is kept with the model."""

    graph: Graph
    words: Words
    emotion_model: SentenceModel | None

    @classmethod
    def of(cls, graph: Graph, settings: Ecr, folder: Path | None = None) -> "Reader":
        """Pretrained models come from the `folder` that they were saved in, or else by their names."""
        text_model, emotion_model = (
            SentenceModel(str(folder / key) if folder else name, f"ecr.{key}")
            if (name := getattr(settings, key))
            else None
            for key in ("text_model", "emotion_model")
        )
        return cls(graph, Words(text_model), emotion_model)

    def label(self, turns: pl.DataFrame) -> pl.DataFrame:
        return read_turns(turns, self.graph, self.emotion_model)

    def read(self, turns: pl.DataFrame) -> Dialogues:
        return Dialogues(self.label(turns), self.words)

    def save(self, folder: Path) -> None:
        self.graph.save(folder)
        for key, model in {"text_model": self.words.model, "emotion_model": self.emotion_model}.items():
            if model:
                model.save(folder / key)


@dataclass(frozen=True)
class Corpus:
    reader: Reader
    dialogues: Dialogues
    examples: pl.DataFrame

    @classmethod
    def read(cls, warehouse: Warehouse, settings: Ecr, until: date | None = None) -> "Corpus":
        """With `until`, only the conversations that had ended by that day, and the products that were known."""
        turns = kept(warehouse, "conversations")
        if until:
            turns = turns.filter(pl.col("occurred_at").max().over("conversation_id") < until)
        rows = turns.sort("conversation_id", "turn").collect()
        if rows.is_empty():
            raise UbpError("There is no conversation to learn from" + (f" before {until}." if until else "."))
        reader = Reader.of(known_graph(warehouse, rows, settings.max_products, until), settings)
        dialogues, products = reader.read(rows), reader.graph.products.with_row_index("node").cast({"node": pl.Int64})
        feedback = read_feedback(warehouse).join(products, "product_id")
        return cls(reader, dialogues, dialogues.examples(len(products), feedback))

    @property
    def conversations(self) -> pl.Series:
        return self.dialogues.turns["conversation_id"].unique(maintain_order=True)


def known_graph(
    warehouse: Warehouse, turns: pl.DataFrame, limit: int | None = None, until: date | None = None
) -> Graph:
    """With no catalogue, the products are those that the turns list. Of too many, the most mentioned are kept."""
    products = warehouse.read("products")
    if until:
        is_listed = pl.col("product_id").is_in(warehouse.read("stg_products")["product_id"].implode())
        products = products.filter(is_listed | (pl.col("first_seen_at") < until))
    products = products.select(pl.col("product_id").cast(pl.String), "name").sort("product_id")
    if products.is_empty():
        listed = turns.select(product_id=pl.col("products").explode().drop_nulls().unique().sort())
        products = listed.with_columns(name=pl.lit(None, pl.String))
    if products.is_empty():
        raise UbpError(
            "No product is known. Add [source.products], with their names, or set source.conversations.products."
        )
    facts = warehouse.read("product_facts")
    if limit and len(products) > limit:
        labelled = read_turns(turns, Graph(products, facts.clear()), None)
        found = labelled["mentions"].explode().value_counts(name="count")
        counted = products.with_columns(mentions=pl.int_range(pl.len())).join(found, "mentions", "left")
        most = counted.sort("count", "product_id", descending=[True, False], nulls_last=True).head(limit)
        products = most.select(products.columns).sort("product_id")
    return Graph(products, facts.join(products, "product_id", "semi", maintain_order="left"))
