"""From the ids that somebody gives to those that a version has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from ubp_platform.config.source import Source, Table
from ubp_platform.exports import unescaped
from ubp_platform.sources.id_lists import is_in, to_exclude
from ubp_platform.sources.ids import respell


@dataclass(frozen=True)
class CustomerIds:
    known: pl.Series  # as text
    source: Source
    published: Callable[[pl.Series], pl.Series]  # for each of a customer's further ids, the one that they are under

    def spelt(self, ids: Iterable[str]) -> pl.Series:
        """Respelt, and in place of any further id."""
        written = unescaped(pl.Series(list(ids), dtype=pl.String), lambda: self.known)
        spelt = pl.Series(respell(written, self.source.client_ids), dtype=pl.String)
        return self.published(spelt) if self.source.links_customers and not is_in(spelt, self.known).all() else spelt

    def listed(self, ids: Iterable[str]) -> pl.Series:
        """The same for a list, in which pandas writes `7.0` for `7` if the column has a blank."""
        written = pl.Series(list(ids), dtype=pl.String)
        is_float = written.str.contains(r"^\d+\.0$") & ~is_in(written, self.known)
        return self.spelt(written.str.strip_suffix(".0").zip_with(is_float, written))

    def opted_out(self, table: Table | None, forgotten: list[str], also_known: pl.Series | None = None) -> list[str]:
        """The table is read afresh. Those whom `ubp forget` has yet to remove everywhere count too."""
        gone = self.spelt(forgotten)
        if not table:
            return gone.to_list()
        from ubp_platform.sources.lists import read_ids

        listed = self.listed(read_ids(table, "client_id"))
        known = self.known if also_known is None else pl.concat([self.known, also_known]).unique()
        return [*gone, *to_exclude(listed.filter(~is_in(listed, gone)), known, f"opt-outs in {table.label}")]
