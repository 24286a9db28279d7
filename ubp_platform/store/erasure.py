"""Finding a customer in stored files, and writing those files without them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ubp_platform.config.source import IdRules
from ubp_platform.schema import MALFORMED_REASONS
from ubp_platform.sources.aliases import customers_aliases
from ubp_platform.sources.ids import look_alikes, mention_pattern, respell
from ubp_platform.store.own_texts import OwnTexts

# Of the staged rows and of `rejects`. Their rows are emptied, and not removed, so that every row stays accounted for.
_REASON_AND_VALUE = {"reject_reason": "reject_value", "reason": "value"}
_ROW_NUMBER = ("source_file", "source_row")


@dataclass(frozen=True)
class Client:
    spellings: list[str]  # of their ids. The first is the user's
    own_texts: OwnTexts = field(default_factory=OwnTexts)

    @classmethod
    def named(cls, client_id: str, rules: IdRules, files: list[Path]) -> "Client":
        """With all their ids. A version from before a rule was set has them as the export wrote them."""
        own = [client_id, *_linked_ids(respell([client_id], rules)[0], files)]
        if rules == IdRules():
            return cls(own)
        ids, wanted = _ids_in(files), set(respell(own, rules))
        alike = (each for each, spelling in zip(ids, respell(ids, rules), strict=True) if spelling in wanted)
        return cls(list(dict.fromkeys([*own, *alike])))

    def namesakes(self, files: Iterable[Path]) -> list[str]:
        """Other ids that may well be the same person's, such as one that differs only by letter case."""
        alike = look_alikes(pl.Series(self.spellings), _ids_in(files))["known"]
        return sorted(set(alike) - set(self.spellings))

    @property
    def is_row(self) -> pl.Expr:
        return pl.col("client_id").cast(pl.String).is_in(self.spellings).fill_null(False)

    def is_in(self, file: Path) -> bool:
        if self.own_texts.is_in(file):
            return True
        if not _has_clients(file):
            return False
        rows = _scan(file)
        return not rows.filter(self.is_row | self._is_in_malformed(rows)).head(1).collect().is_empty()

    def write_without(self, file: Path, target: Path) -> None:
        if not _has_clients(file):
            self.own_texts.write_without(file, target)
            return
        rows = self.own_texts.replaced(_scan(file))
        if not (reason := _reason_column(rows)):
            rows.filter(~self.is_row).sink_parquet(target)
            return
        value = _REASON_AND_VALUE[reason]
        rows.with_columns(
            pl.when(~self.is_row).then(pl.exclude(*_ROW_NUMBER, "source_table", reason, value)).name.keep(),
            pl.when(~self.is_row & ~self._is_in_malformed(rows)).then(value).alias(value),
            pl.when(self.is_row).then(pl.lit("forgotten")).otherwise(reason).alias(reason),
        ).sink_parquet(target)

    def _is_in_malformed(self, rows: pl.LazyFrame) -> pl.Expr:
        if not (reason := _reason_column(rows)):
            return pl.lit(False)
        mentions = pl.col(_REASON_AND_VALUE[reason]).str.contains(mention_pattern(self.spellings))
        return (pl.col(reason).is_in(MALFORMED_REASONS) & mentions).fill_null(False)


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False)


def _has_clients(file: Path) -> bool:
    return file.suffix == ".parquet" and "client_id" in _scan(file).collect_schema()


def _ids_in(files: Iterable[Path]) -> pl.Series:
    written = pl.col("client_id").unique().drop_nulls().cast(pl.String)
    found = [_scan(file).select(written).collect().to_series() for file in filter(_has_clients, files)]
    return pl.concat([pl.Series(dtype=pl.String), *found]).unique()


def _linked_ids(client_id: str, files: list[Path]) -> list[str]:
    """Each version knows the links of its own time."""
    tables = [_scan(file).select("alias", "client_id") for file in files if file.parent.name == "client_aliases"]
    if not tables:
        return []
    aliases, found, more = pl.concat(tables), set[str](), {client_id}
    more |= set(customers_aliases(aliases, pl.Series([client_id]))["client_id"])
    while more:
        found |= more
        linked = aliases.filter(pl.any_horizontal(pl.all().is_in(more))).collect()
        more = {*linked["alias"], *linked["client_id"]} - found
    return sorted(found - {client_id})


def _reason_column(rows: pl.LazyFrame) -> str | None:
    columns = set(rows.collect_schema())
    return next((name for name, value in _REASON_AND_VALUE.items() if {name, value, *_ROW_NUMBER} <= columns), None)
