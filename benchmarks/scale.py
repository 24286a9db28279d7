"""Time and peak memory at the challenge's size, and at a tenth of it."""

import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.generated import TABLES, generate
from benchmarks.logs import Log
from ubp_platform.files import read_json, remove
from ubp_platform.schema import CHALLENGE_TABLES
from ubp_platform.warehouse.engine import connect

PAST_VECTORS, QUIET_SHARE, SIZE_1_MINUTES = 50_000, 0.02, "0.55"
OWN_TASK = '{"carts": {"event": "cart", "who": "all"}}'


def events_at(log: Log, scale: float) -> Path:
    folder = log.folder / f"scale_{scale}"
    if not (folder / "input/relevant_clients.npy").exists():
        generate(folder, scale)
    return folder


def features(log: Log) -> dict[str, Any]:
    """From the raw files to the 166 features as one process, beside one pass of DuckDB over the same files."""
    figures = {}
    for scale in (0.1, 1):
        folder = events_at(log, scale)
        one_pass = np.median([_one_pass_seconds(folder) for _ in range(3 if scale < 1 else 1)])
        remove(log.folder / "workspace")
        run = log.run("ubp", "run", "--data", folder, "--select", "aggregated_features")
        figures[scale] = {"seconds": run.seconds, "gb": run.peak_gb, "one_pass_seconds": one_pass}
    remove(log.folder / "workspace")
    return figures | {"help_seconds": np.median([log.run("ubp", "--help").seconds for _ in range(5)])}


def whole_run(log: Log) -> dict[str, Any]:
    """A run at scale 1; then a refresh after a usual day, and one after a day on which few customers came."""
    folder, workspace = _as_folders(events_at(log, 1), log.folder / "nightly"), log.folder / "workspace"
    remove(workspace)
    runs = {"run": log.run("ubp", "run", "--data", folder, UBP_TRAINING__MINUTES=SIZE_1_MINUTES)}
    files = [file for file in workspace.rglob("*") if file.is_file()]
    disk_gb = sum({file.stat().st_ino: file.stat().st_size for file in files}.values()) / 1e9
    for name, share in {"refresh": None, "quiet_refresh": QUIET_SHARE}.items():
        _add_a_day(folder, day := _as_of(workspace), share)
        # So quiet a day would be taken for an unfinished one, and wait.
        runs[name] = log.run("ubp", "refresh", "--data", folder, "--accept-changes", "--as-of", day + timedelta(1))
    figures = {name: {"seconds": run.seconds, "gb": run.peak_gb} for name, run in runs.items()}
    return figures | {"vectors": len(np.load(workspace / "published/current/client_ids.npy")), "disk_gb": disk_gb}


def large_shop(log: Log) -> dict[str, Any]:
    """What needs amounts, and `forget`, on a million customers. Each is a whole process that fits what it needs."""
    if not (log.folder / "workspace/published/current").exists():
        log.run("ubp", "run")
    remove(log.folder / "workspace/heads")
    commands = [
        ["predict", "net_spend", "--out", "answer.parquet"],
        ["forecast", "--out", "answer.parquet"],
        ["forget", np.load(log.folder / "workspace/published/current/client_ids.npy")[0]],
    ]
    runs = {words[0]: log.run("ubp", *words) for words in commands}
    return {name: {"seconds": run.seconds, "gb": run.peak_gb} for name, run in runs.items()}


def large_questions(log: Log) -> dict[str, Any]:
    """Each use of a million published customers, as a whole process that fits what it needs first."""
    current, answer = log.folder / "workspace/published/current", log.folder / "answer.parquet"
    if not current.exists():
        whole_run(log)
    remove(log.folder / "workspace/heads")
    best_seller = {
        task: pl.read_parquet(current / f"propensity_{task}_predictions.parquet", n_rows=1)["label"].item()
        for task in ("sku", "category")
    }
    some = pl.DataFrame({"client_id": np.load(current / "client_ids.npy")[:: 1_000_000 // PAST_VECTORS]})
    some.write_csv(seeds := log.folder / "seeds.csv")
    day = _as_of(log.folder / "workspace") - timedelta(7)
    commands = [
        ["recommend"],
        ["next-order", "--by-product"],
        ["buyers", "--product", best_seller["sku"]],
        ["launch", "--category", best_seller["category"]],
        ["reasons"],
        ["predict", "carts"],
        ["segments"],
        ["similar", "--seeds", seeds],
        ["similar-products", best_seller["sku"]],
        ["bought-together", best_seller["sku"]],
        ["vectors", seeds, "--as-of", day],
    ]
    runs = {words[0]: log.run("ubp", *words, "--out", answer, UBP_TASKS=OWN_TASK) for words in commands}
    return {name: {"seconds": run.seconds, "gb": run.peak_gb} for name, run in runs.items()}


def _as_folders(events: Path, folder: Path) -> Path:
    """The same log, with each table as a folder that can take more files."""
    remove(folder)
    for name in TABLES:
        (folder / f"{name}.parquet").mkdir(parents=True)
        (folder / f"{name}.parquet/history.parquet").symlink_to(events / f"{name}.parquet")
    for name in ("input", "product_properties.parquet"):
        (folder / name).symlink_to(events / name)
    return folder


def _as_of(workspace: Path) -> date:
    return date.fromisoformat(read_json(workspace / "published/current/manifest.json")["as_of"])


def _add_a_day(folder: Path, day: date, share: float | None = None) -> None:
    """It repeats the day a week before. With a `share`, only that much of the requested customers have an event."""
    earlier, written = str(day - timedelta(7)), pl.col("timestamp")
    tables = {
        name: pl.scan_parquet(folder / f"{name}.parquet/history.parquet")
        .filter(written.str.starts_with(earlier))
        .collect()
        for name in TABLES
    }
    requested, active = (
        np.load(folder / "input/relevant_clients.npy"),
        pl.concat(rows["client_id"] for rows in tables.values()),
    )
    absent = np.random.default_rng(0).permutation(np.intersect1d(requested, active))[
        round((share or 1) * len(requested)) :
    ]
    for name, rows in tables.items():
        kept = rows.filter(~pl.col("client_id").is_in(pl.Series(absent).implode()))
        kept.with_columns(written.str.replace(earlier, str(day))).write_parquet(
            folder / f"{name}.parquet/{day}.parquet"
        )


def _one_pass_seconds(folder: Path) -> float:
    started = time.monotonic()
    connect().execute(
        """select sum(events), max(latest) from (
            select count(*) as events, max(timestamp::timestamp) as latest
            from read_parquet(?, union_by_name = true) group by client_id
        )""",
        [[str(folder / f"{name}.parquet") for name in TABLES]],
    ).fetchall()
    return time.monotonic() - started


def linked_ids(log: Log) -> dict[str, Any]:
    """From the raw files to the models' history, where everyone browses under cookies and a third buy as guests."""
    figures = {}
    for scale in (0.1, 1):
        shop = Log(log.folder / f"linked_{scale}")
        if not (shop.folder / "ubp.toml").exists():
            _with_many_ids(events_at(log, scale), shop.folder)
        remove(shop.folder / "workspace")
        run = shop.run("ubp", "run", "--select", "history")
        rows = {
            name: pl.scan_parquet(shop.folder / "workspace/build" / name / "*.parquet")
            for name in ("clients", "client_aliases")
        }
        counts = {name: table.select(pl.len()).collect().item() for name, table in rows.items()}
        figures[scale] = {"seconds": run.seconds, "gb": run.peak_gb, **counts}
        remove(shop.folder / "workspace")
    return figures


def _with_many_ids(events: Path, folder: Path) -> None:
    """Everyone has a new cookie each month, and is known only when they buy."""
    folder.mkdir(exist_ok=True)
    customer, time = pl.col("client_id"), pl.col("timestamp")
    account = (
        pl.when(customer % 3 == 0)
        .then(pl.format("g{}-{}", customer, time.str.head(10)))
        .otherwise(customer.cast(pl.String))
    )
    settings = []
    for name, event_type in CHALLENGE_TABLES.items():
        columns = {"device_id": pl.format("ck{}-{}", customer, time.str.slice(5, 2)), "timestamp": time}
        if event_type == "purchase":
            columns |= {"client_id": account, "other_client_ids": pl.format("{}@example.com", customer)}
        role = {"view": "url", "search": "query"}.get(event_type, "product_id")
        columns[role] = pl.col("sku" if role == "product_id" else role)
        pl.scan_parquet(events / f"{name}.parquet").select(**columns).sink_parquet(folder / f"{name}.parquet")
        settings += ["[[source.events]]", f'path = "{name}.parquet"', f'event_type = "{event_type}"']
        settings += [f'{role} = "{role}"' for role in columns]
    (folder / "ubp.toml").write_text("\n".join(settings))
