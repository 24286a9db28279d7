"""Making a version of what the cache holds."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.config import Config
from ubp_platform.evaluation.findings import VECTOR_SCORES
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.history import timeline
from ubp_platform.schema import EXPLANATIONS, FORMAT_VERSION, PREDICTION_TABLES, PRODUCT_VECTORS
from ubp_platform.sources.growth import growth_of
from ubp_platform.sources.layouts import is_simulated
from ubp_platform.store import ledger
from ubp_platform.store.cache import FAILURE, Cache, copy_output
from ubp_platform.store.entries import write_entry
from ubp_platform.store.version import FITS, MANIFEST
from ubp_platform.store.version_data import keep_data, keep_derived
from ubp_platform.store.versions import current_version, drop_leftovers, publishing, require_current, source_kind
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE
from ubp_platform.workspace import Workspace

# What a manifest says of its model, and a refresh carries over.
MODEL_FACTS = ("model_version", "fitted_until", "horizon_days", "blocks", "mlflow_run_ids")
_COPIED = (*PREDICTION_TABLES, EXPLANATIONS, PRODUCT_VECTORS, ledger.SCORES, ledger.CHALLENGERS)
PUBLISHED_ASSETS = ("stacked_embedding", "model", "report", "data_quality", *_COPIED)
_ANSWER_FACTS = ("fitted_on", "mlflow_run_id", "mlflow_url", "tables")
_AT_ONCE = 8_192  # vectors: few enough that their copies use the same memory again
_MAY_HOLD_SECRETS = {"tracking": {"uri"}, "schedule": {"failure_webhook", "webhook_headers"}}


def publish(workspace: Workspace, events: Warehouse, checks: dict[str, str], is_refresh: bool) -> bool:
    """Returns False, and makes no version, if the current one is the same."""
    is_new = _publish_version(workspace, events, checks, is_refresh)
    # These follow the swap of the pointer, and the next run makes up for them if this one is killed.
    drop_leftovers(workspace)
    keep_derived(workspace, current := require_current(workspace))
    ledger.record(workspace, current, events.config.publish.keep_ledger_days)
    return is_new


def _publish_version(workspace: Workspace, events: Warehouse, checks: dict[str, str], is_refresh: bool) -> bool:
    cache, settings, current = Cache(workspace.build), events.config, current_version(workspace)
    manifest = _manifest(cache, events, is_refresh) | {"checks": checks}
    before = current.manifest if current and not current.damaged_files(MANIFEST) else {}
    if current and before.get("content") == manifest["content"] and not current.damaged_files():
        return False
    if not settings.time.as_of:
        account = cache.output("data_quality").metadata
        manifest["growth"] = growth_of(events.timeline.as_of, account, before.get("growth"))
    data_versions = {table: cache.output(table).version for table in (*events.models, "history")}
    with publishing(workspace, settings.publish.keep_versions) as (version, draft), ThreadPoolExecutor(1) as pool:
        # Copying waits for the disk, and encoding the vectors for the processor.
        copies = (
            pool.submit(keep_data, version, events, data_versions),
            pool.submit(_copy_results, cache, draft, manifest["answers"]),
        )
        _write_vectors(events, draft)
        for each in copies:
            each.result()
        write_json(
            draft / MANIFEST, {"version": version.name, "previous_version": current and current.name, **manifest}
        )
    return True


def _write_vectors(events: Warehouse, folder: Path) -> None:
    def vectors(shard: int) -> pl.DataFrame:
        rows, clients = (events.read(name, shard) for name in ("stacked_embedding", "clients"))
        counts = rows.select("client_id").join(clients, "client_id", maintain_order="left")["events"]
        return rows.select("client_id", "embedding", has_history=counts > 0)

    write_entry(folder, (part for shard in events.filled_shards() for part in vectors(shard).iter_slices(_AT_ONCE)))


def _copy_results(cache: Cache, folder: Path, answers: Iterable[str]) -> None:
    model = cache.folder("model")
    copy_output(model, folder / "model")
    write_json(folder / "scores.json", read_json(model / VECTOR_SCORES)["scores"])
    shutil.copyfile(cache.folder("report") / "report.html", folder / "report.html")
    for name in (*_COPIED, *answers):
        if FAILURE in (output := cache.output(name)).metadata and TABLE_FILE not in output.checksums:
            continue
        shutil.copyfile(cache.folder(name) / TABLE_FILE, folder / f"{name}.parquet")
        if (fits := cache.folder(name) / FITS).exists():
            shutil.copytree(fits, folder / FITS / name)


def _manifest(cache: Cache, events: Warehouse, is_refresh: bool) -> dict[str, Any]:
    def contents(*names: str) -> str:
        return digest([cache.output(name).content for name in names])

    settings: Config = events.config
    model, data = cache.output("model").metadata, cache.output("data_quality").metadata
    answers = {name: found for name in settings.answers if FAILURE not in (found := cache.output(name).metadata)}
    return {key: model[key] for key in MODEL_FACTS} | {
        "format_version": FORMAT_VERSION,
        "as_of": str(events.timeline.as_of),
        "published_at": timeline.now().isoformat(timespec="seconds"),
        "is_refresh": is_refresh,
        "settings": settings.model_dump(mode="json", exclude=_MAY_HOLD_SECRETS),
        "source_kind": source_kind(settings.source),
        "is_simulated": is_simulated(settings.source.challenge),
        "input_fingerprint": contents("sequences", "products", "clients"),
        # The report names the model's version, so it stands for the model, wherever the source files have moved to.
        "content": contents("report", "stacked_embedding", "data_quality", *_COPIED, *answers),
        "answers": {
            name: {key: found[key] for key in _ANSWER_FACTS if key in found} for name, found in answers.items()
        },
        "data": {key: data[key] for key in ("events", "rejected", "clients", "first_event", "last_event")},
        "waiting": data["waiting"],
        # A frame of events is too small to show which ids are shared. As digests, they name nobody.
        "shared_ids": list(map(digest, events.read("shared_ids")["id"])) if "shared_ids" in events.models else [],
    }
