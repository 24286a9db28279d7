"""The vectors: of today, of a past date and of a frame of events; and the audiences and segments that they give."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ubp_platform.api.published import Id, Published, as_date, as_frame, positive
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.exports import PAGE_SUFFIXES, writing
from ubp_platform.history.timeline import DAY
from ubp_platform.schema import EMBEDDING_WIDTH, KEYS
from ubp_platform.sources.aliases import published_customers
from ubp_platform.sources.id_lists import is_in
from ubp_platform.store.entries import ENTRY_FILES
from ubp_platform.store.version import MANIFEST, Version
from ubp_platform.store.versions import all_versions

if TYPE_CHECKING:
    from ubp_platform.marketing.audiences.look_alikes import LookAlikes
    from ubp_platform.serving.frames import FrameEmbedder
    from ubp_platform.serving.loaded_version import LoadedVersion


@dataclass(frozen=True)
class Audience:
    clients: pl.DataFrame
    seeds_not_found: list[str]


@dataclass(frozen=True)
class Segments:
    clients: pl.DataFrame
    summary: pl.DataFrame
    moves: pl.DataFrame
    """`client_id`, `previous_segment` and `segment`, of those who are elsewhere than in the version before, or new."""
    map: pl.DataFrame
    """Of a sample: `client_id`, `segment`, `churn`, and `x` and `y` along the first two principal components."""
    as_of: date
    version: str
    horizon_days: int  # of the churn

    def write_page(self, file: str | Path) -> None:
        from ubp_platform.pages.segments import standalone_page

        with writing(Path(file), PAGE_SUFFIXES) as draft:
            draft.write_text(standalone_page(self), "utf-8")


class Vectors(Published):
    def embeddings(self) -> pl.DataFrame:
        """`client_id`, `embedding` and `has_history`."""
        return self._table("embeddings").collect()

    def vectors(self, client_ids: Any = None, as_of: date | str | None = None) -> np.ndarray:
        """Float32, a row for each id in the order given; by default, in the order of `embeddings()`.

        With `as_of`, or a frame of `client_id` and `as_of`, each is made from the events before that day alone.
        """
        days = None if as_of is None else pl.Series([as_date(as_of)])
        if hasattr(client_ids, "columns"):
            client_ids, days = _ids_and_days(as_frame(client_ids), days)
        rows = slice(None) if client_ids is None else self._rows(client_ids)
        if days is None or (wanted := self._clients[rows].select("client_id")).is_empty():
            return np.asarray(self._vectors[rows], np.float32)
        return self._past_vectors(wanted.with_columns(cutoff=days if len(days) > 1 else days[0]))

    def embed(self, events: Any, as_of: date | str | None = None) -> pl.DataFrame:
        """`client_id` and `embedding`, from a Polars or pandas frame of whole histories in the export's own columns."""
        rows = self._embedder.embed(as_frame(events), None if as_of is None else as_date(as_of))
        forgotten = self._workspace.forgotten()
        return rows.filter(~pl.col("client_id").cast(pl.String).is_in(self._spelt(forgotten))) if forgotten else rows

    def similar(self, client_id: Id, k: int = 10, exclude: Iterable[Id] = ()) -> pl.DataFrame:
        """`client_id` and `similarity` of the k nearest other customers."""
        self._rows([client_id])
        return self.audience([client_id], k, exclude).clients

    def audience(self, seeds: Iterable[Id], size: int = 1_000, exclude: Iterable[Id] = ()) -> Audience:
        """The customers most like any of the seeds. Seeds, the excluded and those with no history are left out."""
        from ubp_platform.marketing.audiences.filters import most_alike

        wanted = pl.Series(self._spelt(seeds), dtype=pl.String).unique(maintain_order=True)
        barred = pl.Series(list(chain(*self._barred(exclude).values())), dtype=pl.String)
        is_seed, is_barred = (self._ids.is_in(ids.implode()).to_numpy() for ids in (wanted, barred))
        has_history = self._clients["has_history"].to_numpy()
        rows, cosines = most_alike(self._look_alikes(), is_seed, has_history, ~is_barred, positive(size))
        unknown = wanted.filter(~is_in(wanted, self._ids))
        return Audience(self._clients[rows].select("client_id", similarity=cosines), unknown.to_list())

    def _look_alikes(self) -> "LookAlikes":
        from ubp_platform.marketing.audiences.look_alikes import LookAlikes

        return LookAlikes(self._vectors)

    def segments(self, count: int = 6) -> Segments:
        from ubp_platform.marketing.segments.centres import mapped, segments_of
        from ubp_platform.marketing.segments.summary import summarise

        positive(count)

        def clients_of(version: Version) -> pl.DataFrame:
            ids = pl.read_parquet(version.file("embeddings.parquet"), columns=["client_id"], glob=False)
            vectors, centres = (
                np.load(version.file("embeddings.npy"), mmap_mode="r"),
                self._writable(self._workspace.segments),
            )
            return ids.with_columns(segment=segments_of(vectors, version.manifest["model_version"], count, centres))

        self._require_kept()
        before = all_versions(self._workspace).get(self.manifest.get("previous_version", ""))
        is_sound = before and not before.damaged_files(MANIFEST, *ENTRY_FILES)
        is_comparable = before and is_sound and before.manifest["source_kind"] == self.manifest["source_kind"]
        # The earlier version comes first, so that a new model's centres start from those of the old.
        earlier = clients_of(before) if before and is_comparable else None
        clients = clients_of(self._version)
        previous = (clients if earlier is None else earlier).rename({"segment": "previous_segment"})
        moves = clients.join(previous, "client_id", "left", maintain_order="left").filter(
            pl.col("segment").ne_missing(pl.col("previous_segment"))
        )
        churn = self._table("churn_predictions").collect()
        risks = churn.select("client_id", churn="probability")
        with self._reading() as events:
            return Segments(
                clients,
                summarise(events, clients, churn),
                moves.select("client_id", "previous_segment", "segment"),
                mapped(self._vectors, clients).join(risks, "client_id", "left", maintain_order="left"),
                self._version.as_of,
                self._version.name,
                self.manifest["horizon_days"],
            )

    def _past_vectors(self, wanted: pl.DataFrame) -> np.ndarray:
        first, last = min(wanted["cutoff"]), max(wanted["cutoff"])
        with self._serving() as version:
            first_day = version.data.timeline.first_day
            if first <= first_day or last > version.as_of:
                raise UbpError(
                    f"The date {first if first <= first_day else last} is outside the data: choose one from "
                    f"{first_day + DAY} to {version.as_of}."
                )
            if first < version.model.fitted_until:
                warnings.warn(
                    f"The model was trained on events before {version.model.fitted_until}, so it has seen the future "
                    f"of {first}. No vector reads a later event, but a test on such dates may be a little too good.",
                    UbpWarning,
                    stacklevel=3,
                )
            distinct = wanted.unique()
            snapshots = version.snapshots(distinct["client_id"]).with_columns(distinct["cutoff"])
            # In this order, a chunk's customers are from one shard or two.
            found = version.for_customers(snapshots.sort("client_index", "cutoff"), _embedded)
        rows = wanted.join(found.select(KEYS).with_row_index(), KEYS, maintain_order="left")["index"]
        return found["embedding"].gather(rows).to_numpy().astype(np.float32)

    @cached_property
    def _embedder(self) -> "FrameEmbedder":
        from ubp_platform.serving.frames import FrameEmbedder

        with self._serving() as version:
            events, first_day = version.events, version.data.timeline.first_day
            published_ids = partial(published_customers, events)
            return FrameEmbedder(version.model, events.read("products"), first_day, self.manifest, published_ids)


def _embedded(version: "LoadedVersion", snapshots: pl.DataFrame) -> pl.DataFrame:
    """In float16, as they would be published."""
    parts = (version.model.embed(version.events, part) for part in version.data.history.chunks(snapshots))
    return pl.concat(part.cast({"embedding": pl.Array(pl.Float16, EMBEDDING_WIDTH)}) for part in parts)


def _ids_and_days(rows: pl.DataFrame, days: pl.Series | None) -> tuple[pl.Series, pl.Series]:
    """`days` is the one date that was given beside the frame, if any."""
    dated = [name for name in ("as_of", "date", "cutoff") if name in rows.columns]
    if "client_id" not in rows.columns or (days is None) == (not dated):
        raise UbpError(
            "The frame needs a column client_id, and either a column as_of or the argument as_of, but not both. "
            f"Its columns are {', '.join(rows.columns)}."
        )
    if days is None:
        written = rows[dated[0]].cast(pl.String)
        days = written.replace_strict({day: as_date(day) for day in written.unique()}, return_dtype=pl.Date)
    return rows["client_id"], days
