"""What every part of the API reads of one published version."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.config.source import IdRules
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.files import digest
from ubp_platform.schema import FINAL
from ubp_platform.sources.ids import respell
from ubp_platform.store.versions import require_current
from ubp_platform.warehouse.tables import files_of
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.models.model import Model
    from ubp_platform.serving.server import Server
    from ubp_platform.warehouse.engine import Warehouse

Id = str | int


class Published:
    def __init__(self, workspace: Path, config: Path | None) -> None:
        self._workspace, self._config_file = Workspace(workspace.resolve()), config
        self._version = require_current(self._workspace)

    @property
    def manifest(self) -> dict[str, Any]:
        return self._version.manifest

    def _require_kept(self) -> None:
        if not self._version.folder.exists():
            raise UbpError(f"Version {self._version.name} is no longer kept. Open the workspace again.")

    def _table(self, name: str) -> pl.LazyFrame:
        self._require_kept()
        return pl.scan_parquet(self._version.tables[name], glob=False)

    @cached_property
    def _clients(self) -> pl.DataFrame:
        return self._table(FINAL).select("client_id", "has_history").collect()

    @cached_property
    def _ids(self) -> pl.Series:
        return self._clients["client_id"].cast(pl.String)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return np.asarray(np.load(self._version.folder / "embeddings.npy", mmap_mode="r"))

    def _spelt(self, ids: Iterable[Id], rules: str = "client_ids") -> list[str]:
        """As this version spells them."""
        return respell(texts(ids), IdRules(**self.manifest["settings"].get("source", {}).get(rules, {})))

    def _rows(self, client_ids: Iterable[Id]) -> np.ndarray:
        wanted = pl.Series("client_id", self._spelt(client_ids), pl.String).to_frame()
        rows = wanted.join(self._ids.to_frame().with_row_index(), "client_id", "left", maintain_order="left")
        if len(unknown := rows.filter(pl.col("index").is_null())):
            first = unknown["client_id"][0]
            hint = " Was it saved as a float?" * first.endswith(".0") + " Is an id missing?" * (
                first in ("None", "nan")
            )
            raise UbpError(f"There is no client {first!r} in version {self._version.name}.{hint}")
        return rows["index"].to_numpy()

    def _settings(self) -> Config:
        """The version may have come from `--data`, and so from other settings than today's file has."""
        today = load_config(self._config_file)
        return Config.model_validate(self.manifest["settings"] | {"sql": today.sql, "compute": today.compute})

    def _events(self) -> "Warehouse":
        """The data that this version was made from, whatever later runs have read."""
        from ubp_platform.store.version_data import open_published

        self._require_kept()
        return open_published(self._workspace, self._version, self._settings())

    def _chosen(self, client_ids: Iterable[Id] | None) -> pl.Series:
        """Each once; by default, everyone."""
        ids = self._clients["client_id"]
        return ids if client_ids is None else ids[self._rows(client_ids)].unique(maintain_order=True)

    @cached_property
    def _models(self) -> tuple["Model", "Model | None"]:
        """The published one, and the one that was fitted without the hold-out."""
        from ubp_platform.store.opening import open_backtest_model, open_model

        settings, version = self._settings(), self._version
        return open_model(version.model, self.manifest, settings), open_backtest_model(version, settings)

    @contextmanager
    def _serving(self, writes: bool = True) -> Iterator["Server"]:
        """Work that writes nothing need not wait for the lock: it can do with the version's own tables."""
        from ubp_platform.serving.server import Server
        from ubp_platform.sources.pieces import file_stamp
        from ubp_platform.store.version_data import open_kept

        settings = self._settings()
        with ExitStack() as held:
            try:
                held.enter_context(self._workspace.locked(settings.compute.lock_wait_seconds * writes))
                events = self._events()
            except UbpError:
                if writes or not (kept := open_kept(self._workspace, self._version, settings)):
                    raise
                events = kept
            stamps = digest([file_stamp(file)[1:] for file in files_of(events.locate("events"))])
            yield Server(events, *self._models, self.manifest, self._workspace.heads, stamps)


def texts(ids: Iterable[Id] | Id) -> list[str]:
    """pandas reads whole numbers as floats if any is missing."""
    listed: Any = [ids] if np.isscalar(ids) else ids
    return [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in listed]


def matched(ids: Iterable[str], known: pl.Series, what: str) -> list[str]:
    """A list whose ids were respelled, as by a spreadsheet, would otherwise do nothing and say nothing."""
    given = pl.Series(list(ids), dtype=pl.String).unique(maintain_order=True)
    if len(unknown := given.filter(~given.is_in(known.implode()))):
        message = f"{len(unknown):,} of the {len(given):,} {what} are not in the data, such as {unknown[0]!r}."
        warnings.warn(message, UbpWarning, stacklevel=3)
    return given.to_list()


def positive(count: int, name: str = "A count") -> int:
    if count < 1:
        raise UbpError(f"{name} must be at least 1, and not {count}.")
    return count


def as_date(day: date | str) -> date:
    """A time counts as its day."""
    try:
        return date.fromisoformat(str(day)[:10])
    except ValueError:
        raise UbpError(f"as_of must be a date such as 2024-03-31, and not {day!r}.") from None


def as_frame(rows: Any) -> pl.DataFrame:
    if isinstance(rows, pl.DataFrame):
        return rows
    if not hasattr(rows, "iloc"):
        raise UbpError(f"This needs a Polars or pandas frame, and not a {type(rows).__name__}.")
    # pandas lets a column mix numbers and text, and Arrow does not.
    return pl.from_pandas(
        rows.astype({name: "string" for name in rows.select_dtypes("object", exclude="string") if _is_flat(rows[name])})
    )


def _is_flat(column: Any) -> bool:
    return bool(column.map(lambda value: np.ndim(value) == 0 and not isinstance(value, dict)).all())
