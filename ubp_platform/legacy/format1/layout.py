"""Giving a version of format 1 what it lacks: checksums, data, and today's places for the parts of its model."""

import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from ubp_platform.config import Config
from ubp_platform.evaluation.findings import PREDICTION_SCORES
from ubp_platform.features.items import CONTENT_FIELDS
from ubp_platform.files import read_json, remove, replacing, write_json
from ubp_platform.schema import DAGSTER_COPY_MARK
from ubp_platform.store.checksums import seal
from ubp_platform.store.entries import ENTRY_FILES, VECTOR_TABLE, id_array
from ubp_platform.store.ledger import COLUMNS, SCORES
from ubp_platform.store.version import Damage, Version
from ubp_platform.store.version_data import keep_data, open_events
from ubp_platform.warehouse.models import load_models
from ubp_platform.warehouse.tables import TABLE_FILE, read_parts
from ubp_platform.workspace import Workspace

_OPENERS: dict[str, Callable[[Path], object]] = {
    ".json": read_json,
    ".parquet": lambda file: pl.scan_parquet(file, glob=False).collect_schema(),
    ".safetensors": lambda file: safe_open(file, "np"),
}
FORMAT_1_MARK = "format_1_networks"  # an empty file in the model's folder
_UNMATCHED = "0" * 64  # the checksum of a file that was found to be damaged
_DAGSTER_SETTINGS = "telemetry:\n  enabled: false\nnux:\n  enabled: false\npython_logs:\n  python_log_level: INFO\n"


def add_checksums(workspace: Workspace, version: Version, settings: Config) -> None:
    """It kept no data either. That is taken from the cache, if the cache has it."""
    for leftover in version.folder.glob(".draft.*"):
        remove(leftover)
    damaged = _inconsistent_files(version.folder)
    if any(file.is_relative_to(version.model) for file in damaged):
        raise Damage(version, damaged)
    if not version.data.exists():
        summary, events = workspace.build / "data_quality/summary.json", open_events(workspace, settings)
        is_its_own = summary.exists() and read_json(summary).items() >= version.unverified_manifest()["data"].items()
        keep_data(version, events if is_its_own else replace(events, tables={}), {})
    if SCORES not in version.tables:
        with replacing(version.folder / f"{SCORES}.parquet") as draft:
            COLUMNS[SCORES].to_frame().write_parquet(draft)
    seal(version.folder, {file.relative_to(version.folder).as_posix(): _UNMATCHED for file in damaged})


def rearrange(folder: Path, settings: Config) -> None:
    """The model becomes one of format 2 in all but its networks. It held neither its settings nor the user's SQL."""
    sql, vocabulary = load_models(settings), (folder / "item_vectors").rename(folder / "vocabulary")
    (vocabulary / "tables").mkdir()
    for name in (name for name, model in sql.items() if model.fitted and (folder / name).exists()):
        (folder / name / TABLE_FILE).rename(vocabulary / "tables" / f"{name}.parquet")
    pl.read_parquet((folder / "candidates" / TABLE_FILE).read_bytes()).write_ipc(vocabulary / "candidates.arrow")
    write_json(vocabulary / "own_sql.json", [asdict(model) for model in sql.values() if model.is_own])
    _add_arrays(vocabulary / "vectors.safetensors", lambda had: {f"early_{name}": had[name] for name in CONTENT_FIELDS})
    _add_arrays(folder / "alignment/alignment.safetensors", lambda had: {"shift": np.zeros_like(had["matrix"][0])})
    (folder / PREDICTION_SCORES).parent.mkdir()
    write_json(folder / PREDICTION_SCORES, {})
    stored = settings.model_dump(mode="json", include={"seed", "refit", "source", "time", "features", "stack"})
    until = read_json(folder / "stack_model/spec.json")["fitted_until"]
    write_json(folder / "model.json", {"fitted_until": until, "settings": stored})
    (folder / FORMAT_1_MARK).touch()
    if not settings.refit:  # its one model was fitted without the hold-out
        shutil.copytree(folder, folder / "backtest_model", symlinks=True, copy_function=os.link)


def tidy(workspace: Workspace) -> None:
    """These tables held customers by position. And Dagster's settings were written once, and never replaced."""
    for name in ("training_behaviour", "stack_inputs"):
        remove(workspace.build / name)
    if (file := workspace.root / "dagster/dagster.yaml").exists() and file.read_text("utf-8") == _DAGSTER_SETTINGS:
        file.write_text(DAGSTER_COPY_MARK + _DAGSTER_SETTINGS, "utf-8")


def _add_arrays(file: Path, more: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]) -> None:
    had = load_file(file)
    file.unlink()
    save_file(had | more(had), file)


def _inconsistent_files(folder: Path) -> list[Path]:
    """With no checksums, its files must open, and the two formats must hold the same vectors."""

    def is_sound(file: Path) -> bool:
        try:
            if file.suffix == ".npy":
                return _agrees(np.load(file, mmap_mode="r"), folder / VECTOR_TABLE)
            _OPENERS.get(file.suffix, Path.stat)(file)
        except (FileNotFoundError, ValueError, EOFError, pl.exceptions.PolarsError, SafetensorError):
            return False
        return True

    places = [folder / part for part in {*ENTRY_FILES, "model", *(file.name for file in folder.iterdir())}]
    return sorted(file for place in places for file in (place, *place.rglob("*")) if not is_sound(file))


def _agrees(array: np.ndarray, table: Path) -> bool:
    if array.ndim == 1:
        return np.array_equal(array, id_array(pl.read_parquet(table, columns=["client_id"], glob=False).to_series()))
    done = 0
    for part in read_parts(table):
        if not np.array_equal(part["embedding"].to_numpy(), array[done : (done := done + len(part))]):
            return False
    return done == len(array)
