"""The speed of the commands, and the worth of the uses and of each part of the method."""

import json
import shutil
from typing import Any

import numpy as np
import polars as pl

import ubp_platform
from benchmarks.logs import Log
from ubp_platform.config.loader import load_config
from ubp_platform.files import remove, write_json
from ubp_platform.schema import FORMAT_VERSION
from ubp_platform.sources.layouts import layout
from ubp_platform.store.checksums import seal
from ubp_platform.store.entries import write_entry


def speed(log: Log) -> dict[str, Any]:
    """The main job from nothing; then a refresh that has to clean and embed everything again; then an own task."""
    workspace = log.folder / "workspace"
    remove(workspace)
    run = log.run("dagster", "asset", "materialize", "--select", "final_embedding")
    unchanged = log.run("ubp", "refresh")
    shutil.copytree(workspace / "published", log.folder / "cold/published", symlinks=True)
    cold = log.run("ubp", "refresh", "--workspace", "cold")
    remove(log.folder / "cold")
    figures = {
        "run_seconds": run.seconds,
        "run_gb": run.peak_gb,
        "unchanged_refresh_seconds": unchanged.seconds,
        "cold_refresh_seconds": cold.seconds,
    }
    customer = np.load(workspace / "published/current/client_ids.npy")[0]
    figures["explain_seconds"] = float(np.median([log.run("ubp", "explain", customer).seconds for _ in range(5)]))
    return figures | {"own_task_seconds": log.run("ubp", "predict", "spend", "--out", "spend.csv").seconds}


def validation(log: Log) -> dict[str, Any]:
    """`ubp validate` from nothing, on the first rows of the export as a CSV file."""
    small = Log(log.folder / "first_rows")
    small.folder.mkdir(exist_ok=True)
    export = pl.read_parquet(layout(load_config(log.folder / "ubp.toml").source).events[0].path)
    export.head(340_000).write_csv(small.folder / "orders.csv")
    small.run("ubp", "init", "orders.csv", "--force")
    seconds = []
    for _ in range(9):
        remove(small.folder / "workspace")
        seconds.append(small.run("ubp", "validate").seconds)
    return {"median_seconds": float(np.median(seconds)), "range": [min(seconds), max(seconds)]}


def recommendations(log: Log) -> dict[str, Any]:
    log.run("ubp", "run")
    scores = ubp_platform.open(log.folder / "workspace", log.folder / "ubp.toml").recommendation_scores()
    return {f"{row.pop('method')}, {row.pop('products')}": row for row in scores.to_dicts()}


def ablations(log: Log) -> dict[str, Any]:
    means = json.loads(log.run("ubp", "ablate", "--json").output)
    return {
        variant: {block: found[block]["auroc"] for block in ("contrastive_embedding", "final_embedding")}
        for variant, found in means.items()
    }


def audience(log: Log) -> dict[str, Any]:
    """A million random vectors: only the time means anything."""
    folder, ids = log.folder / "million/published/current", pl.int_range(1_000_000, eager=True)
    (folder.parent / "versions/1").mkdir(parents=True)
    folder.symlink_to("versions/1")
    vectors = np.random.default_rng(0).standard_normal((len(ids), 512), np.float32)
    write_entry(folder, pl.DataFrame({"client_id": ids, "embedding": vectors, "has_history": True}).iter_slices(50_000))
    write_json(folder / "manifest.json", {"format_version": FORMAT_VERSION, "version": "1", "settings": {}})
    seal(folder)
    ids.gather_every(100).to_frame("client_id").write_csv(log.folder / "seeds.csv")
    seconds = log.run(
        "ubp", "similar", "--workspace", "million", "--seeds", "seeds.csv", "-k", 50_000, "--out", "audience.csv"
    ).seconds
    remove(log.folder / "million")
    return {"seconds": seconds}
