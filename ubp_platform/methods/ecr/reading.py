"""What the model makes of turns before its network sees them: mentions, emotions and words."""

import zlib
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ubp_platform.features.text import SentenceModel, tokens
from ubp_platform.methods.ecr.emotions import emotion_probabilities
from ubp_platform.methods.ecr.graph import Graph
from ubp_platform.methods.ecr.network import HASHED_WORDS
from ubp_platform.schema import EMOTIONS


def read_turns(turns: pl.DataFrame, graph: Graph, emotion_model: SentenceModel | None) -> pl.DataFrame:
    """Add `mentions`, which are nodes; `wording`, the text without products' names; and each emotion's probability.

    A turn that lists its `products` is not searched for their names. The user's own emotions are kept.
    """
    mentions, wordings, names = [], [], graph.product_names
    for text, listed in turns.select("text", "products").iter_rows():
        products, wording = names.find(text, by_name=listed is None)
        products += [names.ids[each] for each in listed or () if each in names.ids]
        mentions.append(list(dict.fromkeys([*graph.entity_names.find(wording)[0], *products])))
        wordings.append(wording)
    turns = turns.with_columns(
        mentions=pl.Series(mentions, dtype=pl.List(pl.Int64)), wording=pl.Series(wordings, dtype=pl.String)
    )
    is_customer, own = pl.col("speaker") == "customer", [name for name in EMOTIONS if name in turns.columns]
    has_own = pl.any_horizontal(pl.lit(False), *(pl.col(name).is_not_null() for name in own))
    said = turns.filter(is_customer & ~has_own).select(pl.col("wording").unique().sort())
    found = emotion_probabilities(said["wording"].to_list(), emotion_model)
    labelled = said.hstack(pl.DataFrame(found, [f"found:{name}" for name in EMOTIONS], orient="row"))
    chosen = {
        name: pl.when(has_own).then(pl.col(name) if name in own else 0).otherwise(f"found:{name}") for name in EMOTIONS
    }
    return turns.join(labelled, "wording", "left", maintain_order="left").select(
        pl.exclude(*EMOTIONS, "^found:.*$"),
        **{name: pl.when(is_customer).then(each).fill_null(0).cast(pl.Float32) for name, each in chosen.items()},
    )


@dataclass
class Words:
    """A text's tokens: their hashes, which leave no customer's word in the model, or a frozen encoder's outputs."""

    model: SentenceModel | None
    _encoded: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, texts: list[str]) -> list[np.ndarray]:
        if not self.model:
            return [
                np.array([zlib.crc32(word.encode()) % HASHED_WORDS for word in tokens(text)], int) for text in texts
            ]
        # Only the latest call's texts are kept, which are most of the next one's, in a conversation or over folds.
        known = {text: self._encoded[text] for text in texts if text in self._encoded}
        new = sorted(set(texts) - known.keys())
        self._encoded = known | dict(zip(new, self.model.token_vectors(new), strict=True))
        return [self._encoded[text] for text in texts]

    @property
    def width(self) -> int:
        return self.model.token_vectors([""])[0].shape[1] if self.model else 0
