"""A shop's own questions: each one's backtest, and the time that one customer's vector takes."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

import ubp_platform
from benchmarks.logs import Log
from ubp_platform.api import Profiles
from ubp_platform.config.loader import load_config
from ubp_platform.schema import QUESTIONS
from ubp_platform.sources.layouts import layout

TIMED_CLIENTS = 50


def questions(log: Log) -> dict[str, Any]:
    """A question that the log cannot answer, as for want of categories, is left out."""
    profiles, figures = _published(log), {}
    for question, days in [*((question, None) for question in QUESTIONS), ("net_spend", 14)]:
        with suppress(ubp_platform.UbpError):
            facts = profiles.backtest(question, horizon_days=days)
            figures[f"{question}, {facts['horizon_days']} days"] = {
                key: facts[key] for key in ("tested_examples", "scores", "leads")
            }
    return figures


def one_vector(log: Log) -> dict[str, Any]:
    profiles = _published(log)
    table = layout(load_config(log.folder / "ubp.toml").source).events[0]
    export, seconds, differences = pl.read_parquet(table.path), [], []
    for client_id in profiles.embeddings().filter("has_history")["client_id"].sample(TIMED_CLIENTS + 2, seed=0):
        rows, started = export.filter(pl.col(table.client_id).cast(pl.Int64) == int(client_id)), time.perf_counter()
        vector = profiles.embed(rows, profiles.manifest["as_of"])["embedding"].to_numpy()
        seconds.append(time.perf_counter() - started)
        differences.append(float(np.abs(vector - profiles.vectors([client_id])).max()))
    # The first call loads the model, and the second plans the queries.
    return {"median_ms": 1000 * float(np.median(seconds[2:])), "largest_difference_from_the_batch": max(differences)}


def _published(log: Log) -> Profiles:
    if not (log.folder / "workspace/published/current").exists():
        log.run("ubp", "run")
    return ubp_platform.open(log.folder / "workspace", log.folder / "ubp.toml")
