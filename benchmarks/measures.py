"""One function for each table of the page. Each returns its figures, for one log."""

import json
import shutil
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl
import torch

import ubp_platform
from benchmarks import peers
from benchmarks.logs import Log
from ubp_platform.evaluation.probes import quick_protocol
from ubp_platform.evaluation.tasks import Holdout
from ubp_platform.files import read_json, remove, write_json
from ubp_platform.pipeline.evaluation_steps import evaluation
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
    if not log.build().config.source.challenge:
        figures["own_task_seconds"] = log.run("ubp", "predict", "spend", "--out", "spend.csv").seconds
    return figures


def quality(log: Log) -> dict[str, Any]:
    build = log.build()
    data, holdout, found = build.dataset(), Holdout.read(build.warehouse), evaluation(build)
    scores = {name: {task: score["auroc"] for task, score in tasks.items()} for name, tasks in found["scores"].items()}
    for peer in (peers.counts_and_svd, peers.als):
        vectors = peer(data, holdout.snapshots)
        scores[peer.__name__] = {
            task.name: quick_protocol(vectors, task, torch.device("cpu"))["auroc"] for task in holdout.tasks
        }
    table = {name: tasks | {"mean": np.mean(list(tasks.values()))} for name, tasks in scores.items()}
    return {"auroc": table, "churn": {key: found["churn"][key] for key in ("auroc", "calibration_error")}}


def stability(log: Log) -> dict[str, Any]:
    """A model is published five weeks before the log ends. One with another seed and a week more data takes over."""
    side, as_of = log.folder / "earlier", log.build().dataset().timeline.as_of
    remove(side)
    log.run("ubp", "run", "--workspace", side, "--as-of", as_of - timedelta(35))
    log.run("ubp", "run", "--workspace", side, "--as-of", as_of - timedelta(28), UBP_SEED="1")
    return dict(read_json(side / "published/current/model/alignment/comparison.json"))


def uses(log: Log) -> dict[str, Any]:
    from benchmarks.spend import classic_scores

    data = log.build().dataset()
    profiles = ubp_platform.open(log.folder / "workspace", log.folder / "ubp.toml")
    facts = profiles.backtest("spend")
    classic = classic_scores(data, date.fromisoformat(facts["tested_from"]), facts["horizon_days"])
    ranking = {
        f"{row.pop('method')}, {row.pop('products')}": row for row in profiles.recommendation_scores().to_dicts()
    }
    return {"spend": facts["scores"] | classic, "recommendations": ranking}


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
    write_json(folder / "manifest.json", {"format_version": 1, "version": "1", "settings": {}})
    ids.gather_every(100).to_frame("client_id").write_csv(log.folder / "seeds.csv")
    seconds = log.run(
        "ubp", "similar", "--workspace", "million", "--seeds", "seeds.csv", "-k", 50_000, "--out", "audience.csv"
    ).seconds
    remove(log.folder / "million")
    return {"seconds": seconds}
