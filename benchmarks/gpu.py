"""The networks on a GPU, beside the same on that machine's processor."""

from typing import Any

import numpy as np
import torch

from benchmarks.logs import Log
from ubp_platform.config.loader import load_config
from ubp_platform.evaluation.findings import Findings
from ubp_platform.files import remove
from ubp_platform.opening import open_model
from ubp_platform.schema import PREDICTED_TASKS
from ubp_platform.store.cache import Cache
from ubp_platform.store.version_data import open_events
from ubp_platform.workspace import Workspace


def gpu(log: Log) -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"skipped": "PyTorch finds no CUDA device."}
    trained = {device: _trained(log, device) for device in ("cuda", "cpu")}
    on_gpu, on_cpu = (_applied(log, device) for device in ("cuda", "cpu"))
    differences = {name: float(np.abs(on_gpu[name] - on_cpu[name]).max(initial=0)) for name in on_cpu}
    return {"gpu": torch.cuda.get_device_name(), "trained_on": trained, "largest_difference": differences}


def _trained(log: Log, device: str) -> dict[str, Any]:
    """The backtest and its scores, in a workspace that is named after the device."""
    remove(log.folder / device)
    for asset in ("evaluation", "prediction_evaluation"):
        log.run("ubp", "run", "--select", asset, "--workspace", device, UBP_COMPUTE__DEVICE=device)
    build = log.folder / device / "build"
    findings, networks = Findings.read(build), [each.parent.name for each in build.glob("backtest_*_model/curve.json")]
    return {
        "network_seconds": {name: Cache(build).output(name).metadata["seconds"] for name in sorted(networks)},
        "vectors": {name: found["auroc"] for name, found in findings.vectors["means"].items()},
        "predictions": {task: found["auroc"] for task, found in findings.predictions.items()},
    }


def _applied(log: Log, device: str) -> dict[str, np.ndarray]:
    """What the model that the GPU trained gives on a device."""
    workspace, settings = Workspace(log.folder / "cuda"), load_config(log.folder / "ubp.toml")
    events = open_events(workspace, settings.changed(compute={"device": device}))
    model, snapshots = open_model(workspace.build / "backtest_model"), events.read("snapshots")
    tables = model.block_tables(events, snapshots)
    found = {name: model.blocks[name].vectors(table) for name, table in tables.items()}
    found["final_embedding"] = model.embed(events, snapshots)["embedding"].to_numpy()
    chances = model.probabilities(events, snapshots, list(PREDICTED_TASKS))
    return found | {task: each.rows()["probability"].to_numpy() for task, each in chances.items()}
