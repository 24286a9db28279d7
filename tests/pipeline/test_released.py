"""Workspaces that each release made. They open whole, and go on from where they were."""

import json
import shutil
from datetime import date

import kills
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import logit
from support import ROOT, TINY, as_dict, champion, overwrite, same_vectors, unpacked

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.files import read_json
from ubp_platform.legacy.format1.extra_blocks import EXTRA_BLOCKS
from ubp_platform.schema import FINAL
from ubp_platform.serving.frames import FrameEmbedder
from ubp_platform.warehouse.models import load_models


@pytest.mark.parametrize("name", ["format-1", "format-1-extra-blocks"])
def test_format_1_opens_refreshes_and_retrains(name, tmp_path):
    old = unpacked(name, tmp_path)
    stored, churn = old.vectors(), ubp_platform.open(old.workspace).predict("churn")
    assert len(churn) > 30
    old.ubp("refresh")
    assert old.json("manifest")["version"] == "000002" and same_vectors(old.vectors(), stored, tolerance=0.01)
    profiles = ubp_platform.open(old.workspace, old.config)
    np.testing.assert_allclose(profiles.predict("churn")["probability"], churn["probability"], atol=1e-4)
    assert len(profiles.recommend(2)) == 2 * len(stored) and len(profiles.explain(churn["client_id"][0]).reasons)

    if name != "format-1":
        return

    old.config.write_text(TINY.read_text() + '\n[source]\nchallenge = "log"\n')
    old.build(refit=False, checks={"metric_floors": False}).ensure([FINAL])
    assert old.model().predictor.networks.contrastive
    assert old.json("model/alignment/comparison")["drift"] < 0.3


def assert_close(now, then, mean_gap):
    """Another processor rounds otherwise, which sends a few customers down another branch of a tree."""
    assert_frame_equal(now, then, check_row_order=False, abs_tol=10 * mean_gap + 0.02)
    assert (now.sort("client_id")["probability"] - then.sort("client_id")["probability"]).abs().mean() < mean_gap


def test_format_2_keeps_its_ledger_campaign_segments_and_task(tmp_path):
    """The shop is simulated. `answers/` has what the release itself said of it."""
    old, answers = unpacked("format-2", tmp_path), tmp_path / "answers"
    stored, registered = old.vectors(), champion(old)

    def answers_as_it_did():
        profiles = ubp_platform.open(old.workspace, old.config)
        segments = pl.read_parquet(answers / "segments.parquet")
        assert_frame_equal(profiles.segments(3).clients, segments, check_row_order=False, abs_tol=0.02)
        # It is fitted again, on today's features. One answer for everybody would be 0.08 off.
        assert_close(profiles.predict("first_aisle"), pl.read_parquet(answers / "first_aisle.parquet"), 0.02)
        for now, then in zip(
            json.loads(old.ubp("monitor", "--json").out), read_json(answers / "monitor.json"), strict=True
        ):
            assert now.items() >= then.items()
        report, expected = profiles.campaign_report("spring"), read_json(answers / "campaign.json")
        for measure in ("purchase_rate", "spend"):
            now, then = report.pop(measure), expected.pop(measure)
            assert now["low"] <= then.pop("low") + 1e-3 and now["high"] >= then.pop("high") - 1e-3  # for daily looks
            assert {key: now[key] for key in then} == pytest.approx(then)
        assert [each["offer"] for each in report["comparisons"]] == ["mailing"]
        assert report.items() >= expected.items()

    answers_as_it_did()
    old.ubp("verify")
    churn = ubp_platform.open(old.workspace).predict("churn")
    old.ubp("refresh")
    both = ubp_platform.open(old.workspace).predict("churn").join(churn, "client_id")
    shifts = logit(both["probability"].to_numpy()) - logit(both["probability_right"].to_numpy())
    assert len(both) == len(churn) and shifts.std() < 0.02 and abs(shifts.mean()) < 0.15  # the forecast sets the level
    assert same_vectors(old.vectors(), stored, tolerance=0.002) and champion(old) == registered
    answers_as_it_did()


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_model_keeps_its_results_when_our_feature_sql_changes(name, tmp_path, monkeypatch):
    old, changed = unpacked(name, tmp_path), shutil.copytree(ROOT / "dbt_like_sql", tmp_path / "next_release")
    stored = old.vectors()
    for file in (changed / "marts/activity_features.sql", changed / "marts/aggregated_features.sql"):
        file.write_text(
            file.read_text().replace("< snapshots.cutoff", "< snapshots.cutoff - 9").replace("< cutoff", "< cutoff - 9")
        )
    before = old.build().run.models
    monkeypatch.setattr("ubp_platform.warehouse.models.BUILT_IN", changed)
    assert all(
        load_models(load_config(old.config))[each] != before[each]
        for each in ("activity_features", "aggregated_features")
    )
    kills.build(old)
    assert same_vectors(old.vectors(), stored, tolerance=0.01)


def test_a_model_that_format_2_registered_in_mlflow_still_loads(tmp_path):
    """MLflow keeps the code that loads it, which makes just these calls."""
    old = unpacked("format-2", tmp_path)
    embedder = FrameEmbedder.load(old.current / "model", old.current / "manifest.json")
    found = embedder.embed(
        pl.read_csv("orders.csv", infer_schema=False), date.fromisoformat(old.json("manifest")["as_of"])
    )
    assert same_vectors(as_dict(found), old.vectors(), tolerance=0.002) and old.json("manifest")["format_version"] == 2


def test_the_extra_blocks_of_format_1_recommend_as_they_did(tmp_path):
    old = unpacked("format-1-extra-blocks", tmp_path)
    old.ubp("refresh")
    profiles = ubp_platform.open(old.workspace, old.config)
    for (name,), then in pl.read_parquet("recommendations.parquet").partition_by("model", as_dict=True).items():
        np.testing.assert_allclose(profiles.recommend(1, model=name)["score"], then["score"], atol=1e-4)

    block = EXTRA_BLOCKS["jepa4rec_embedding"](tmp_path / "pretrained_jepa4rec_model")
    data = old.model().dataset(old.build().warehouse)
    scores = block.embed(data, data.warehouse.read("snapshots").sort("client_id")) @ block.product_vectors(data).T
    then = pl.read_parquet("pretrained_recommendations.parquet").join(data.products, "product_id").sort("client_id")
    np.testing.assert_allclose(scores[np.arange(len(then)), then["item_index"]], then["score"], atol=1e-4)


def test_a_version_of_release_0_1_is_checked_against_itself(tmp_path):
    sound, old = unpacked("format-1", tmp_path / "sound"), unpacked("format-1", tmp_path / "damaged")
    gone, *rest = sound.vectors()
    sound.ubp("forget", gone)
    assert (
        "is sound" in sound.ubp("verify").out
        and ubp_platform.open(sound.workspace).embeddings()["client_id"].to_list() == rest
    )
    np.save(old.current / "client_ids.npy", [*rest, gone])
    overwrite(old.current / "embeddings.npy")
    said = old.ubp("verify", expect=1).err
    assert "client_ids.npy" in said and "embeddings.npy" in said
    with pytest.raises(UbpError, match="is damaged"):
        ubp_platform.open(old.workspace).vectors()
