"""The last step: publishing a candidate that has passed its checks."""

import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.pipeline.data_checks import summary
from ubp_platform.pipeline.fitting import tracker
from ubp_platform.pipeline.step import Build, Metadata, Step
from ubp_platform.pipeline.vector_tables import filled_shards
from ubp_platform.profiles.entries import write_entry
from ubp_platform.profiles.versions import Version, current_version, publishing, require_current, source_kind
from ubp_platform.schema import FINAL, FORMAT_VERSION
from ubp_platform.sources.layouts import is_simulated
from ubp_platform.warehouse.tables import TABLE_FILE

ABOUT_THE_MODEL = ("evaluation", "feature_importance", "report")


def final_step(steps: dict[str, Step]) -> Step:
    """It follows every step that nothing else does, so that a user's own models are built too."""
    followed = {dep for step in steps.values() for dep in step.deps}
    return Step(
        FINAL,
        "published",
        "The checked 512-dimension vector of each client, published atomically to published/current.",
        _publish,
        deps=tuple(dict.fromkeys(["stacked_embedding", *(name for name in steps if name not in followed)])),
        outside=lambda build: time.time_ns(),  # never reused: what is current may have changed
    )


def _publish(build: Build, folder: Path) -> Metadata:
    _refuse_unchecked(build)
    manifest, current = _manifest(build), current_version(build.workspace)
    if not current or current.manifest["content"] != manifest["content"]:
        with publishing(build.workspace, build.config.publish.keep_versions) as (name, draft):
            _write_version(build, draft)
            write_json(draft / "manifest.json", {"format_version": FORMAT_VERSION, "version": name, **manifest})
    version = require_current(build.workspace)
    if not build.model:
        crown(build, version)
    return {"version": version.name, "model_version": manifest["model_version"], "as_of": manifest["as_of"]}


def crown(build: Build, version: Version) -> None:
    tracker(build).crown(version.manifest["model_version"], version.model)


def _refuse_unchecked(build: Build) -> None:
    """Dagster's checks block only within their own run, and any selection of assets can be run."""
    for name in build.upstream(build.steps[FINAL].deps):
        if not build.is_valid(name):
            raise UbpError(
                f"Nothing was published: {name} is out of date. Materialize {FINAL} alone to build all it needs."
            )
        for check in build.steps[name].checks:
            if check.blocking and not (verdict := check.judge(build)).passed:
                raise UbpError(f"Nothing was published: the check {check.name} of {name} failed. {verdict.message}")


def _write_version(build: Build, folder: Path) -> None:
    def vectors(shard: int) -> pl.DataFrame:
        rows, clients = (build.warehouse.read(name, shard) for name in ("stacked_embedding", "clients"))
        joined = rows.join(clients, "client_id", maintain_order="left")
        return joined.select("client_id", "embedding", has_history=pl.col("events") > 0)

    write_entry(folder, map(vectors, filled_shards(build)))
    write_json(folder / "scores.json", read_json(build.locate("evaluation") / "evaluation.json")["scores"])
    shutil.copyfile(build.locate("report") / "report.html", folder / "report.html")
    for name in _named(build, "predictions"):
        shutil.copyfile(build.locate(name) / TABLE_FILE, folder / f"{name}.parquet")
    for name in _fitted(build):
        shutil.copytree(build.locate(name), folder / "model" / name)


def _manifest(build: Build) -> dict[str, Any]:
    records = {name: build.record(name) for name in _fitted(build)}
    model_version = digest([record["digest"] for name, record in records.items() if name not in ABOUT_THE_MODEL])[:12]
    outputs = ["stacked_embedding", "data_quality", *_named(build, "predictions"), *records]
    settings = build.config.model_dump(mode="json", exclude={"tracking": {"uri"}, "schedule": {"failure_webhook"}})
    stack = read_json(build.locate("stack_model") / "spec.json")
    return {
        "model_version": model_version,
        "as_of": str(build.dataset().timeline.as_of),
        "fitted_until": stack["fitted_until"],
        "horizon_days": stack["horizon_days"],
        "published_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "is_refresh": bool(build.model),
        "blocks": stack["blocks"],
        "settings": settings,  # without those that may hold a password
        "source_kind": source_kind(build.config.source),
        "is_simulated": is_simulated(build.config.source.challenge),
        "input_fingerprint": digest([build.record(name)["digest"] for name in ("sequences", "products", "clients")]),
        "content": digest([build.record(name)["digest"] for name in outputs]),
        "data": {key: summary(build)[key] for key in ("events", "rejected", "clients", "first_event", "last_event")},
        "mlflow_run_ids": {
            name: record["metadata"]["mlflow_run_id"]
            for name, record in records.items()
            if "mlflow_run_id" in record["metadata"]
        },
    }


def _fitted(build: Build) -> list[str]:
    return sorted(name for name, step in build.steps.items() if step.fitted)


def _named(build: Build, group: str) -> list[str]:
    return [name for name, step in build.steps.items() if step.group == group and not step.fitted]
