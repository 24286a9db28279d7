"""Workspaces that each release made. They open whole, and go on from where they were."""

import json
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import TINY, Shop, champion, same_vectors

import ubp_platform
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL, FORMAT_VERSION


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name("released") / f"{name}.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return Shop(folder)


@pytest.mark.parametrize("name", ["format-1", "format-1-extra-blocks"])
def test_format_1_opens_refreshes_and_retrains(name, tmp_path):
    old = unpacked(name, tmp_path)
    stored, churn = old.vectors(), ubp_platform.open(old.workspace).predict("churn")
    assert len(churn) > 30
    old.ubp("refresh")
    assert old.json("manifest")["version"] == "000002" and same_vectors(old.vectors(), stored, tolerance=0.01)
    profiles = ubp_platform.open(old.workspace, old.config)
    np.testing.assert_allclose(profiles.predict("churn")["probability"], churn["probability"], atol=1e-4)
    assert len(profiles.recommend(2)) == 2 * len(stored) and len(profiles.explain(churn["client_id"][0]).features)

    old.config.write_text(TINY.read_text() + '\n[source]\nchallenge = "log"\n')
    old.build(checks={"metric_floors": False}).ensure([FINAL])
    assert old.json("manifest")["format_version"] == FORMAT_VERSION
    assert old.json("model/alignment/comparison")["drift"] < 0.3


def test_format_2_keeps_its_ledger_campaign_segments_and_task(tmp_path):
    """The shop is simulated. `answers/` has what the release itself said of it."""
    old, answers = unpacked("format-2", tmp_path), tmp_path / "answers"
    stored, registered = old.vectors(), champion(old)

    def answers_as_it_did():
        profiles = ubp_platform.open(old.workspace, old.config)
        for name, rows in {
            "segments": profiles.segments(3).clients,
            "first_aisle": profiles.predict("first_aisle"),
        }.items():
            assert_frame_equal(rows, pl.read_parquet(answers / f"{name}.parquet"), check_row_order=False, abs_tol=0.02)
        assert json.loads(old.ubp("monitor", "--json").out) == read_json(answers / "monitor.json")
        report, expected = profiles.campaign_report("spring"), read_json(answers / "campaign.json")
        for measure in ("purchase_rate", "spend"):
            assert report.pop(measure) == pytest.approx(expected.pop(measure))
        assert report.items() >= expected.items()

    answers_as_it_did()
    old.ubp("verify")
    old.ubp("refresh")
    assert same_vectors(old.vectors(), stored, tolerance=0.01) and champion(old) == registered
    answers_as_it_did()
