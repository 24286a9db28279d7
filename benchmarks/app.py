"""The app's speed and memory, through a real server on loopback."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
import requests

from benchmarks.logs import Log
from ubp_platform.config.loader import load_config
from ubp_platform.sources.layouts import layout

CLIENTS, LOOK_UPS, REPEATS, EMBEDDED, SEEDS = 8, 20_000, 7, 30, 10_000


def app(log: Log) -> dict[str, Any]:
    """Once the server has worked out all that it begins with. Memory is the peak, with mapped files."""
    if not (log.folder / "workspace/published/current").exists():
        log.run("ubp", "run")
    ids = np.random.default_rng(0).permutation(np.load(log.folder / "workspace/published/current/client_ids.npy"))
    ids, started = ids.astype(str).tolist(), time.monotonic()
    with _server(log) as (port, process):
        address, figures = f"http://127.0.0.1:{port}", {"start_seconds": time.monotonic() - started}
        fits_gb = 0.0
        while any("data-pending" in requests.get(address + each).text for each in ("/", f"/customers?id={ids[0]}")):
            with suppress(psutil.Error):
                fits_gb = max([fits_gb, *map(_peak_gb, process.children())])
            time.sleep(2)
        figures |= {"ready_seconds": time.monotonic() - started, "fits_gb": fits_gb}
        figures["json_ms"] = _percentiles(asyncio.run(_look_ups(port, ids)))
        figures["page_seconds"] = _pages(address, ids)
        figures["embed_ms"] = _percentiles(_embeds(address, log, ids))
        return figures | {"server_gb": _peak_gb(process)}


@contextmanager
def _server(log: Log) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("ubp"), "serve", "--port", str(port)]
    with subprocess.Popen(command, cwd=log.folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline()
            requests.get(f"http://127.0.0.1:{port}/api/health").raise_for_status()
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def _peak_gb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0) / 1e6


def _percentiles(seconds: list[float]) -> dict[str, float]:
    return dict(zip(("median", "99th"), 1000 * np.percentile(seconds, [50, 99]), strict=True))


async def _look_ups(port: int, ids: list[str]) -> list[float]:
    """Each client asks again as soon as it is answered. They are bare sockets, since they share the server's cores."""

    async def client(wanted: list[str]) -> list[float]:
        (reader, writer), seconds = await asyncio.open_connection("127.0.0.1", port), []
        for each in wanted:
            started = time.perf_counter()
            writer.write(f"GET /api/customers/{each} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            seconds.append(time.perf_counter() - started)
            assert json.loads(body)["client_id"] == each
        writer.close()
        return seconds

    shares = await asyncio.gather(*(client(ids[start:LOOK_UPS:CLIENTS]) for start in range(CLIENTS)))
    return [each for share in shares for each in share]


def _pages(address: str, ids: list[str]) -> dict[str, dict[str, float]]:
    def count(**fields: object) -> Callable[[int], requests.Response]:
        return lambda _: requests.post(f"{address}/audiences", fields)

    product = requests.get(f"{address}/api/customers/{ids[0]}/recommendations").json()["recommendations"][0]
    scores = {"min.churn": 50, "min.value": 5, "among.segment": [1, 2, 3]}
    asks = {
        path: lambda _, path=path: requests.get(address + path)
        for path in ("/", "/segments", "/audiences", "/campaigns")
    }
    asks |= {
        "customer": lambda turn: requests.get(f"{address}/customers?id={ids[turn + 1]}"),
        "count of scores": count(**scores),
        "count of products": count(bought=product["product_id"], not_bought=product["name"][:-1], **scores),
        "count of look-alikes of 100": count(seeds=json.dumps(ids[:100]), size=1_000),
        "count of look-alikes of 10,000": count(seeds=json.dumps(ids[:SEEDS]), size=50_000),
    }
    found = {}
    for name, ask in asks.items():
        seconds = []
        for turn in range(REPEATS):
            started, answer = time.perf_counter(), ask(turn)
            seconds.append(time.perf_counter() - started)
            assert (
                answer.ok and "data-pending" not in answer.text and ("count" not in name or 'id="count"' in answer.text)
            )
        found[name] = {"median": float(np.median(seconds)), "slowest": max(seconds)}
    return found


def _embeds(address: str, log: Log, ids: list[str]) -> list[float]:
    table = layout(load_config(log.folder / "ubp.toml").source).events[0]
    whose = pl.col(table.client_id).cast(pl.String).str.strip_suffix(".0")
    export, seconds = pl.scan_parquet(table.path).filter(whose.is_in(ids[:EMBEDDED])).collect(), []
    for rows in export.partition_by(table.client_id):
        body, started = f'{{"events": {rows.write_json()}}}', time.perf_counter()
        answer = requests.post(f"{address}/api/embed", body.encode(), headers={"content-type": "application/json"})
        seconds.append(time.perf_counter() - started)
        assert len(answer.json()["embeddings"]) == 1
    return seconds
