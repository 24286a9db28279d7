"""With two cores, a second process makes the final fit. Nothing but the time depends on it."""

import sys
import time

import pytest
import torch
from support import HANG_SECONDS, mlflow_of, shown

from ubp_platform.config.loader import load_config
from ubp_platform.defs import paired_fits
from ubp_platform.defs.paired_fits import PairedRun
from ubp_platform.defs.run import Run
from ubp_platform.workspace import Workspace


@pytest.fixture
def filled_here(monkeypatch):
    """The fit that each step of this process belongs to, on two cores."""
    fits, fill = [], Run.fill
    monkeypatch.setattr(Run, "fill", lambda run, asset, key: (fits.append(asset.fit), fill(run, asset, key))[1])
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    yield fits
    torch.set_num_threads(1)


def statuses(shop):
    return {run.info.status for run in mlflow_of(shop).search_runs(["1"])}


def test_two_cores_give_the_model_of_one(fresh, published, filled_here):
    fresh.ubp("run")
    assert "backtest" in filled_here and "final" not in filled_here
    # Not the propensity trees, whose samples are made smaller in this process alone.
    for file in ("contrastive_model/weights.safetensors", "stack_model/weights.safetensors", "predictor/churn.json"):
        assert (fresh.current / "model" / file).read_bytes() == (published.current / "model" / file).read_bytes()
    assert not shown(fresh, "contrastive_model")["reused"] and statuses(fresh) == {"FINISHED"}


def test_the_run_makes_up_for_a_second_process_that_dies(fresh, published, filled_here, monkeypatch):
    (killed := fresh.folder / "killed.sh").write_text("#!/bin/sh\nkill -9 $$\n")
    killed.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(killed))
    assert "the final fit was killed" in fresh.ubp("run", "--select", "model").err and "final" in filled_here
    assert shown(fresh, "model")["model_version"] == published.json("manifest")["model_version"]


def test_the_backtest_alone_starts_no_final_fit(fresh, filled_here, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nowhere")
    fresh.ubp("run", "--select", "backtest_vocabulary")
    assert filled_here[-1] == "backtest"


def test_the_second_process_starts_with_the_tables_but_not_for_a_large_log(fresh, filled_here, monkeypatch):
    run = PairedRun(Workspace(fresh.workspace), load_config(fresh.config))
    run.build(["events"])
    second = run._second
    assert second.poll() is None
    monkeypatch.setattr(paired_fits, "MAX_EVENTS", 10)
    run.build(["backtest_vocabulary"])
    assert second.poll() is not None and not run.cache.folder("vocabulary").exists()
    run.cache.invalidate("events")
    run.build(["events"])
    assert run._second is None


def test_a_run_that_is_killed_before_the_fit_leaves_nobody_writing(fresh, filled_here):
    (fresh.workspace / "mlflow.db").unlink()
    run = PairedRun(Workspace(fresh.workspace), load_config(fresh.config))
    second = run._start()
    second.stdin.close()  # as the system does when the run dies
    assert second.wait(HANG_SECONDS) == 1 and not (fresh.workspace / "mlflow.db").exists()
    run.close()


def test_the_second_process_ends_with_a_killed_run_and_its_mlflow_run_is_closed(fresh, filled_here):
    endless = {"max_steps": 10**9, "epochs": 10**9}
    run = PairedRun(Workspace(fresh.workspace), load_config(fresh.config).changed(contrastive=endless))
    run.build(["backtest_vocabulary"])
    second, mark = run._second, fresh.workspace / "scratch/open_mlflow_run.contrastive_model.json"
    while second.poll() is None and not (mark.exists() and mark.stat().st_size):
        time.sleep(0.1)
    second.stdin.close()  # as the system does when the run dies
    assert second.wait(HANG_SECONDS) == 1 and "RUNNING" in statuses(fresh)
    run.close()
    assert statuses(fresh) == {"FINISHED", "KILLED"}
