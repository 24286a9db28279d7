"""What a pretrained encoder makes of each product. It stays frozen, so a sentence is encoded once and then kept."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.features.text import SentenceModel

SETTING = "jepa4rec.model"


@dataclass
class Meanings:
    model: SentenceModel
    known: pl.DataFrame  # `sentence` and `vector`

    @classmethod
    def download(cls, name: str) -> "Meanings":
        model = SentenceModel(name, SETTING)
        return cls(model, _encoded(model, [""]))

    @property
    def width(self) -> int:
        return len(self.known["vector"][0])

    def of(self, items: pl.DataFrame) -> np.ndarray:
        wanted = items.select(sentence=pl.concat_str("text", "category", separator=". ", ignore_nulls=True))
        if new := wanted.join(self.known, "sentence", "anti")["sentence"].unique().sort().to_list():
            self.known = pl.concat([self.known, _encoded(self.model, new)])
        return wanted.join(self.known, "sentence", "left", maintain_order="left")["vector"].to_numpy()

    def save(self, folder: Path) -> None:
        """The encoder is kept too, for the products that come later. So only training downloads."""
        self.model.save(folder / "text_model")
        with (folder / "meanings.parquet").open("wb") as file:
            self.known.write_parquet(file)

    @classmethod
    def load(cls, folder: Path) -> "Meanings":
        known = pl.read_parquet((folder / "meanings.parquet").read_bytes())
        return cls(SentenceModel(str(folder / "text_model"), SETTING), known)


def _encoded(model: SentenceModel, sentences: list[str]) -> pl.DataFrame:
    return pl.DataFrame({"sentence": sentences, "vector": model.encode(sentences).astype(np.float16)})
