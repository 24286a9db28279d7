"""Texts that hold a customer's id and came from nobody else's rows, such as the name of a personal gift card.

They get into catalogues and vocabularies, where their place matters. So each is replaced, and not removed.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from markupsafe import escape

from ubp_platform.files import digest, read_json, replacing, write_json
from ubp_platform.sources.ids import mention_pattern

_TEXTS = pl.selectors.by_name("product_id", "category", "name", "url", "query", "label", "value", require_all=False)
_COLUMNS = _TEXTS & pl.selectors.string()
VOCABULARIES, _REPORT = "vocabularies.json", "report.html"


@dataclass(frozen=True)
class OwnTexts:
    texts: set[str] = field(default_factory=set)
    word: str | None = None  # the id as a pattern, unless others' texts have that word too

    @classmethod
    def find(cls, spellings: list[str], files: Iterable[Path]) -> "OwnTexts":
        pattern, derived, sources = mention_pattern(spellings), [], []
        for file in (file for file in files if file.suffix == ".parquet"):
            columns = (rows := _scan(file)).collect_schema()
            if {"client_id", "occurred_at"} <= set(columns):
                sources.append(rows.filter(~pl.col("client_id").cast(pl.String).is_in(spellings).fill_null(False)))
            elif file.parent.name == "stg_products":
                sources.append(rows)
            elif "client_id" not in columns:
                derived.append(rows)
        if not (found := _matching(derived, pattern)):
            return cls()
        others = _matching(sources, pattern)
        # A bare number is a product's, or a price bucket's, and only happens to be the customer's too.
        return cls({text for text in found - others if not text.isdigit()}, None if others else pattern)

    def is_in(self, file: Path) -> bool:
        if not self.texts:
            return False
        if file.suffix in (".parquet", ".arrow"):
            rows, is_own = _scan(file), _COLUMNS.is_in(self.texts)
            return bool(_texts_of(rows)) and not rows.filter(pl.any_horizontal(is_own)).head(1).collect().is_empty()
        if file.name == VOCABULARIES:
            return bool(self._in_vocabularies(read_json(file)) != read_json(file))
        return file.name == _REPORT and self._in_report(page := file.read_text("utf-8")) != page

    def replaced(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.with_columns(_COLUMNS.replace({text: _stand_in(text) for text in self.texts})) if self.texts else rows
        )

    def write_without(self, file: Path, target: Path) -> None:
        if file.name == VOCABULARIES:
            write_json(target, self._in_vocabularies(read_json(file)))
        elif file.name == _REPORT:
            target.write_text(self._in_report(file.read_text("utf-8")), "utf-8")
        elif file.suffix == ".arrow":
            self.replaced(_scan(file)).collect().write_ipc(target)
        else:
            self.replaced(_scan(file)).sink_parquet(target)

    def remove_from(self, folder: Path) -> list[Path]:
        """The tables come last, since it is in them that a `forget` that was cut short finds the texts again."""
        having = sorted(filter(self.is_in, files_in(folder)), key=lambda file: file.suffix == ".parquet")
        for file in having:
            with replacing(file) as draft:
                self.write_without(file, draft)
        return having

    def _in_vocabularies(self, found: dict[str, Any]) -> dict[str, Any]:
        fields = {
            name: [_stand_in(each) if each in self.texts else each for each in values]
            for name, values in found["fields"].items()
        }
        words = [_stand_in(each) if self.word and re.search(self.word, each) else each for each in found["text"]]
        return found | {"fields": fields, "text": words}

    def _in_report(self, page: str) -> str:
        for text in self.texts:
            page = page.replace(f">{escape(text)}<", f">{_stand_in(text)}<")
        return page


def files_in(*folders: Path) -> list[Path]:
    return [file for folder in folders for file in folder.rglob("[!.]*") if file.is_file()]


def _stand_in(text: str) -> str:
    return f"forgotten-{digest(text)[:8]}"


def _scan(file: Path) -> pl.LazyFrame:
    return pl.read_ipc(file.read_bytes()).lazy() if file.suffix == ".arrow" else pl.scan_parquet(file, glob=False)


def _texts_of(rows: pl.LazyFrame) -> list[str]:
    return rows.select(_COLUMNS).collect_schema().names()


def _matching(tables: list[pl.LazyFrame], pattern: str) -> set[str]:
    columns = (rows.select(pl.col(name).unique()) for rows in tables for name in _texts_of(rows))
    return {text for each in columns for text in each.filter(pl.first().str.contains(pattern)).collect().to_series()}
