"""What every part of the API reads of one published version."""

import copy
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.config.marketing import Marketing
from ubp_platform.config.source import Source
from ubp_platform.errors import UbpError
from ubp_platform.exports import unescaped
from ubp_platform.opening import open_models, open_to_read
from ubp_platform.sources.aliases import current_products, published_customers
from ubp_platform.sources.customer_ids import CustomerIds
from ubp_platform.sources.id_lists import to_exclude
from ubp_platform.sources.ids import respell
from ubp_platform.store.versions import all_versions, require_current
from ubp_platform.temporary import lasting_folder
from ubp_platform.workspace import Workspace

if TYPE_CHECKING:
    from ubp_platform.model import Model
    from ubp_platform.serving.answers import Answers
    from ubp_platform.serving.loaded_version import LoadedVersion
    from ubp_platform.warehouse.engine import Warehouse

Id = str | int


class Published:
    def __init__(self, workspace: Path, config: Path | None) -> None:
        self._config_file = config
        self._given_settings: Config | None = None
        self._workspace = open_to_read(Workspace(workspace.resolve()), config, lambda: self._scratch)
        self._version = require_current(self._workspace)
        self.manifest = self._version.manifest
        self._mark = self._version.folder / "report.html"  # in a mirror too, it is the workspace's own file
        self._published_at = _modified(self._mark)

    def require_writable(self) -> None:
        """For what is saved: audiences and campaigns."""
        if not os.access(self._workspace.root, os.W_OK):
            raise UbpError(
                "The workspace is read-only here, so nothing can be saved. It takes the right to write in it."
            )

    def _file(self, name: str) -> Path:
        """A file of this version, which is as it was published."""
        try:
            return self._version.file(name)
        finally:
            self._require_kept()

    def _is_kept(self) -> bool:
        """A workspace that is made anew has another version of the same name."""
        return _modified(self._mark) == self._published_at

    def _require_kept(self) -> None:
        if not self._is_kept():
            self._require_unrevised()
            raise UbpError(f"Version {self._version.name} is no longer kept in the workspace. Open it again.")

    def _require_unrevised(self) -> None:
        """Rows that are in memory outlive their version, but must not outlive `ubp forget`."""
        if self._published_at and not self._mark.exists() and self._version.name in all_versions(self._workspace):
            raise UbpError("A customer has been forgotten since the workspace was opened. Open it again.")

    def _table(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self._file(f"{name}.parquet"), glob=False)

    @cached_property
    def _clients(self) -> pl.DataFrame:
        return self._table("embeddings").select("client_id", "has_history").collect()

    @cached_property
    def _ids(self) -> pl.Series:
        return self._clients["client_id"].cast(pl.String)

    @property
    def _vectors(self) -> np.ndarray:
        self._require_unrevised()
        if self._is_kept():  # a map shows any later change to its file
            self._file("embeddings.npy")
        return self._mapped_vectors

    @cached_property
    def _mapped_vectors(self) -> np.ndarray:
        return np.asarray(np.load(self._file("embeddings.npy"), mmap_mode="r"))

    @cached_property
    def _scratch(self) -> Path:
        """This reader's own folder. It may have no right to write in the workspace."""
        return lasting_folder(self)

    def _writable(self, folder: Path) -> Path:
        """A folder of the workspace for what is fitted on demand; or, with no right to write there, a copy of it."""
        if os.access(folder if folder.exists() else folder.parent, os.W_OK):
            return folder
        if not (own := self._scratch / folder.name).exists() and folder.exists():
            for file in filter(Path.is_file, folder.glob("[!.]*/**/*")):
                (target := own / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target)
        return own

    @cached_property
    def _source(self) -> Source:
        return Source.model_validate(self.manifest["settings"].get("source", {}))

    @property
    def _customer_ids(self) -> CustomerIds:
        def published(ids: pl.Series) -> pl.Series:
            with self._reading() as events:
                return published_customers(events, ids)

        return CustomerIds(self._ids, self._source, published)

    def _spelt(self, ids: Iterable[Id]) -> list[str]:
        return self._customer_ids.spelt(texts(ids)).to_list()

    def _spelt_products(self, ids: Iterable[Id]) -> list[str]:
        """As this version has them: respelt, and in place of any earlier id."""

        def products() -> pl.DataFrame:
            with self._reading() as events:
                return events.read("products")

        written = unescaped(pl.Series(texts(ids), dtype=pl.String), lambda: products()["product_id"])
        spelt = pl.Series(respell(written, self._source.product_ids), dtype=pl.String)
        return (current_products(products(), spelt) if self._source.links_products and len(spelt) else spelt).to_list()

    def _rows(self, client_ids: Iterable[Id]) -> np.ndarray:
        wanted = pl.Series("client_id", self._spelt(client_ids), pl.String).to_frame()
        known = self._ids.to_frame().with_row_index().filter(self._ids.is_in(wanted["client_id"].implode()))
        rows = wanted.join(known, "client_id", "left", maintain_order="left")
        if len(unknown := rows.filter(pl.col("index").is_null())):
            first = unknown["client_id"][0]
            hint = " Was it saved as a float?" * first.endswith(".0") + " Is an id missing?" * (
                first in ("None", "nan")
            )
            raise UbpError(f"There is no customer {first!r} in version {self._version.name}.{hint}")
        return rows["index"].to_numpy()

    def _has_table(self, name: str) -> bool:
        return self._version.was_published_with(f"{name}.parquet")

    def _settings(self) -> Config:
        """The version may have come from `--data`, and so from other settings than today's file has."""
        today = self._given_settings or load_config(self._config_file)
        return Config.model_validate(self.manifest["settings"] | {"sql": today.sql, "compute": today.compute})

    def _marketing(self) -> Marketing:
        """A program that opens the workspace from elsewhere, with no settings, still obeys the opt-outs."""
        today = load_config(self._config_file).marketing
        has_settings = self._config_file or Path("ubp.toml").exists() or today.opt_outs
        return today if has_settings else Marketing.model_validate(self.manifest["settings"].get("marketing", {}))

    def _barred(self, exclude: Iterable[Id] = (), also_known: pl.Series | None = None) -> dict[str, list[str]]:
        """Whom not to address, by the reason."""
        known = self._ids if also_known is None else pl.concat([self._ids, also_known]).unique()
        excluded = to_exclude(self._customers_in(exclude), known, "customers to exclude")
        return {"opted out": self._opted_out(also_known), "were excluded": excluded}

    def _opted_out(self, also_known: pl.Series | None = None) -> list[str]:
        return self._customer_ids.opted_out(self._marketing().opt_outs, self._workspace.forgotten(), also_known)

    def _customers_in(self, listed: Any) -> list[str]:
        """Ids, or a frame with `client_id`."""
        ids = with_client_ids(listed)["client_id"] if hasattr(listed, "columns") else listed
        return self._customer_ids.listed(texts(ids)).to_list()

    @contextmanager
    def _reading(self) -> Iterator["Warehouse"]:
        """The data that this version was made from, whatever later runs have read."""
        from ubp_platform.store.version_data import open_published

        folders: dict[Path, int | None] = {}
        try:
            self._require_kept()
            events = open_published(self._workspace, self._version, self._settings(), self._scratch)
            folders = {folder: _modified(folder) for folder in events.tables.values()}
            yield events
        finally:
            self._require_kept()
            if any(_modified(folder) != before for folder, before in folders.items()):
                raise UbpError("A run replaced the tables while they were being read. Ask again.")

    def _chosen(self, client_ids: Iterable[Id] | None) -> pl.Series:
        """Each once; by default, everyone."""
        ids = self._clients["client_id"]
        return ids if client_ids is None else ids[self._rows(client_ids)].unique(maintain_order=True)

    @cached_property
    def _models(self) -> tuple["Model", "Model | None"]:
        return open_models(self._file("model"))

    @contextmanager
    def _serving(self) -> Iterator["LoadedVersion"]:
        from ubp_platform.serving.loaded_version import LoadedVersion

        def vectors(ids: pl.Series) -> np.ndarray:
            return self._vectors[self._rows(ids)].astype(np.float32)

        with self._reading() as events:
            heads, reopen = self._writable(self._workspace.heads), self._for_worker(events.config)._serving
            yield LoadedVersion(events, *self._models, self.manifest, vectors, heads, reopen, self._version.fits)

    @contextmanager
    def _answering(self) -> Iterator["Answers"]:
        from ubp_platform.serving.answers import Answers

        with self._serving() as version:
            yield Answers(version)

    def _for_worker(self, settings: Config) -> "Published":
        """The same version with nothing loaded, for a machine that has the workspace but not the file of settings."""
        bare = copy.copy(self)
        for name in [name for name in vars(bare) if isinstance(getattr(type(bare), name, None), cached_property)]:
            delattr(bare, name)
        bare._given_settings = settings
        return bare


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def texts(ids: Iterable[Id] | Id) -> list[str]:
    """pandas reads whole numbers as floats if any is missing."""
    listed: Any = [ids] if np.isscalar(ids) else ids
    return [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in listed]


def positive(count: int, name: str = "A count") -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise UbpError(f"{name} must be a whole number of at least 1, and not {count!r}.")
    return count


def as_date(day: date | str, name: str = "as_of") -> date:
    """A time counts as its day."""
    try:
        return date.fromisoformat(str(day)[:10])
    except ValueError:
        raise UbpError(f"{name} must be a date such as 2024-03-31, and not {day!r}.") from None


def as_frame(rows: Any) -> pl.DataFrame:
    if isinstance(rows, pl.DataFrame):
        return rows
    if not hasattr(rows, "iloc"):
        raise UbpError(f"This needs a Polars or pandas frame, and not a {type(rows).__name__}.")
    # pandas lets a column mix numbers and text, and Arrow does not.
    return pl.from_pandas(
        rows.astype({name: "string" for name in rows.select_dtypes("object", exclude="string") if _is_flat(rows[name])})
    )


def with_client_ids(rows: Any) -> pl.DataFrame:
    if "client_id" not in (frame := as_frame(rows)).columns:
        raise UbpError(f"The list needs a column client_id. Its columns are {', '.join(frame.columns)}.")
    return frame.drop_nulls("client_id")


def _is_flat(column: Any) -> bool:
    return bool(column.map(lambda value: np.ndim(value) == 0 and not isinstance(value, dict)).all())
