"""What is learned about products, pages and queries in a fit, and its application to today's items."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file
from scipy import sparse

from ubp_platform.config import Config
from ubp_platform.features.linear import indicator, principal_axes, unit_rows
from ubp_platform.features.text import SentenceModel, TextEncoder
from ubp_platform.files import read_json, write_json
from ubp_platform.history.events import Spans

FIELDS = ("product", "url", "category", "price")
CONTENT_FIELDS = ("product", "url")
SVD_HALF_LIFE_DAYS = 112


def describe_items(items: pl.DataFrame, catalogue: pl.DataFrame) -> pl.DataFrame:
    """A row for each item index, 0 included: its value in each field, and its text."""
    described = items.join(catalogue, on="product_id", how="left", maintain_order="left").select(
        product="product_id", url="url", category="category", price="price_bucket", text=pl.coalesce("name", "query")
    )
    return pl.concat([described.clear(1), described]).cast(pl.String)


def positions(values: pl.Series, vocabulary: list[str] | pl.Enum) -> np.ndarray:
    """Each value's place in the vocabulary, or -1."""
    known = vocabulary if isinstance(vocabulary, pl.Enum) else pl.Enum(vocabulary)
    return values.cast(known, strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


@dataclass(frozen=True)
class ItemVectors:
    """Vocabularies, most frequent first, with SVD vectors for each entry; and the text encoder.

    `factors` are fitted on all events, the training examples' label windows too, so nothing that trains may read them.
    The networks read `early_factors`, which are fitted on the events before the first example's cut-off.
    """

    event_types: list[str]
    vocabularies: dict[str, list[str]]
    factors: dict[str, np.ndarray]
    early_factors: dict[str, np.ndarray]
    text: TextEncoder

    @classmethod
    def fit(cls, items: pl.DataFrame, past: Spans, early: Spans, config: Config) -> "ItemVectors":
        """From a sample's whole `past`, and from its `early` part."""
        settings = config.features
        counts, early_counts = (each.decayed_counts(SVD_HALF_LIFE_DAYS, len(items)) for each in (past, early))
        seen = items.with_columns(weight=np.bincount(counts.indices, minlength=len(items))).filter(pl.col("weight") > 0)
        vocabularies, factors, early_factors = {}, {}, {}
        for field in FIELDS:
            frequent = seen.drop_nulls(field).group_by(field).agg(pl.col("weight").sum())
            frequent = frequent.sort("weight", field, descending=[True, False]).head(settings.max_vocabulary)
            vocabulary = vocabularies[field] = frequent[field].to_list()
            spread = indicator(positions(items[field], vocabulary), len(vocabulary))
            factors[field] = _factors(counts @ spread, config)
            if field in CONTENT_FIELDS:
                early_factors[field] = _factors(early_counts @ spread, config)
        event_types = [past.history.event_types[kind] for kind in np.unique(past.events().kind)]
        text = TextEncoder.fit(seen["text"], settings.text_width, settings.text_model, config.seed)
        return cls(event_types, vocabularies, factors, early_factors, text)

    def save(self, folder: Path) -> None:
        early = {f"early_{field}": factors for field, factors in self.early_factors.items()}
        save_file(
            self.factors | early | {"text": np.ascontiguousarray(self.text.table)}, folder / "vectors.safetensors"
        )
        write_json(
            folder / "vocabularies.json",
            {
                "event_types": self.event_types,
                "fields": self.vocabularies,
                "text": self.text.vocabulary,
            },
        )
        if self.text.model:
            self.text.model.save(folder / "text_model")

    @classmethod
    def load(cls, folder: Path) -> "ItemVectors":
        vectors, words = load_file(folder / "vectors.safetensors"), read_json(folder / "vocabularies.json")
        model = SentenceModel(str(folder / "text_model")) if (folder / "text_model").exists() else None
        text = TextEncoder(words["text"], vectors.pop("text"), model)
        early = {field: vectors.pop(f"early_{field}") for field in CONTENT_FIELDS}
        return cls(words["event_types"], words["fields"], vectors, early, text)

    def locate(self, items: pl.DataFrame) -> dict[str, np.ndarray]:
        return {field: positions(items[field], self._known[field]) for field in FIELDS}

    @cached_property
    def _known(self) -> dict[str, pl.Enum]:
        return {field: pl.Enum(words) for field, words in self.vocabularies.items()}

    def content(self, items: pl.DataFrame) -> np.ndarray:
        """Items by content width: the SVD vector of the product or URL, then the text vector. Unknown parts are 0."""
        places, width = self.locate(items), self.early_factors["product"].shape[1]
        known = np.flatnonzero(np.any([places[field] >= 0 for field in CONTENT_FIELDS], 0))
        product, url = (self.spread(field, places)[known] @ self.early_factors[field] for field in CONTENT_FIELDS)
        content = np.zeros((len(items), width + self.text.table.shape[1]), np.float32)
        content[known, :width], content[:, width:] = unit_rows(product + url), self.text.encode(items["text"])
        return content

    def spread(self, field: str, places: dict[str, np.ndarray]) -> sparse.csr_array:
        """Items by the field's vocabulary."""
        return indicator(places[field], len(self.vocabularies[field]))


def _factors(counts: sparse.csr_array, config: Config) -> np.ndarray:
    """A value that nobody met gets zeros. The SVD would give it rounding errors, which scaling would blow up."""
    met = np.unique(counts.indices)
    factors = np.zeros((counts.shape[1], config.features.svd_width), np.float32)
    factors[met] = principal_axes(counts[:, met].log1p().sorted_indices(), config.features.svd_width, config.seed)
    return factors
