import json
import re
from datetime import date
from operator import attrgetter
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import HOLDOUT_START, PUBLISHED_AS_OF, SCORED_START, as_dict, same_vectors, ubp

from ubp_platform.config.loader import load_config
from ubp_platform.defs.asset import with_upstream
from ubp_platform.defs.published import passed_checks
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.holdout import Holdout, ProbeTask, ProbeVectors
from ubp_platform.evaluation.probes import challenge_protocol
from ubp_platform.files import read_json, remove
from ubp_platform.schema import FINAL, TASKS
from ubp_platform.sources.layouts import active_clients
from ubp_platform.warehouse.engine import Warehouse


def test_what_is_published_keeps_the_contract(published):
    ids, vectors = np.load(published.current / "client_ids.npy"), np.load(published.current / "embeddings.npy")
    assert (ids.dtype, vectors.dtype, vectors.shape) == (np.int64, np.float16, (len(ids), 512))
    assert np.array_equal(ids, np.load(published.log / "input/relevant_clients.npy"))
    table = pl.read_parquet(published.current / "embeddings.parquet")
    assert table.columns == ["client_id", "embedding", "has_history"] and 0.8 < table["has_history"].mean() < 1
    manifest, scores = published.json("manifest"), published.json("scores")
    assert (manifest["format_version"], manifest["version"], manifest["as_of"]) == (3, "000001", PUBLISHED_AS_OF)
    assert manifest["model_version"] and manifest["input_fingerprint"] and manifest["settings"]["seed"] == 0
    assert all(tuple(scores[block]) == TASKS for block in (*manifest["blocks"], FINAL))
    assert {file.suffix for file in (published.current / "model").rglob("*.*")} == {
        ".safetensors",
        ".parquet",
        ".arrow",
        ".json",
    }


def test_analysts_see_every_table_in_a_copied_workspace(shop):
    with duckdb.connect(shop.workspace / "warehouse.duckdb", read_only=True) as connection:
        tables = {name for (name,) in connection.sql("show tables").fetchall()}
        assert {*shop.build().warehouse.models, FINAL, "feature_importance", "churn_predictions"} - tables == {
            "stg_events"
        }
        ids = connection.sql("select client_id from aggregated_features join final_embedding using (client_id)").pl()
    assert set(ids["client_id"]) == set(shop.vectors())


def test_shuffled_rows_and_the_same_seed_give_the_same_vectors(fresh, published, monkeypatch):
    derive = Warehouse.derive

    def only_what_is_there(warehouse, name, write):
        assert name in warehouse.tables, "A step that does not declare a table derives it again, which is slow"
        return derive(warehouse, name, write)

    monkeypatch.setattr(Warehouse, "derive", only_what_is_there)
    fresh.edit(lambda name, rows: rows.sample(fraction=1, shuffle=True, seed=5))
    fresh.build().ensure([FINAL])
    assert same_vectors(fresh.vectors(), published.vectors())
    assert fresh.json("scores") == published.json("scores")


def test_purchases_given_to_random_clients_block_the_publish(fresh):
    clients, rng = np.load(fresh.log / "input/relevant_clients.npy"), np.random.default_rng(0)

    def scramble(name, rows):
        for window in (
            pl.col("timestamp").is_between(pl.lit(HOLDOUT_START), pl.lit(SCORED_START)),
            pl.col("timestamp") > SCORED_START,
        ):
            others = pl.col("client_id").replace(clients, rng.permutation(clients))
            rows = rows.with_columns(client_id=pl.when(window).then(others).otherwise("client_id"))
        return rows

    fresh.edit(scramble)
    assert "The check above_chance of evaluation failed" in fresh.ubp("run", expect=1).err
    assert not fresh.current.exists()

    build = fresh.build()
    # Nor can the check be gone round, by materializing only what is after it.
    with pytest.raises(UbpError, match="Nothing was published: the check above_chance"):
        passed_checks(build.run, with_upstream(["evaluation"], build.run.assets))


@pytest.mark.parametrize(("minutes", "steps"), [(0.06, 32), (30, 40)])
def test_the_run_says_when_the_time_limit_stopped_a_network(shop, caplog, minutes, steps):
    left_to_the_rule = {"max_steps": 0} if minutes < 1 else {}
    build = shop.build(training={"minutes": minutes}, contrastive=left_to_the_rule, compute={"device": "cpu"})
    build.ensure(["backtest_contrastive_model"])
    assert build.run.cache.output("backtest_contrastive_model").metadata["steps"] == steps
    assert ("still learning when training.minutes" in caplog.text) == (minutes < 1)


def test_a_rerun_notices_settings_and_sql_and_skips_the_rest(shop):
    goal = ["backtest_stack_model"]
    assert not {name for name in shop.build().ensure(goal) if name.startswith("backtest")}  # the files have moved
    assert not shop.build().ensure(goal)
    assert shop.build(stack={"max_steps": 4}).ensure(goal) == {"backtest_stack_model"}
    (shop.folder / "sql").mkdir()
    (shop.folder / "sql/client_outliers.sql").write_text("select client_id, events from {{ ref('clients') }} limit 2")
    assert shop.build(sql={"folder": shop.folder / "sql"}).ensure(["history"]) == {
        "client_outliers",
        "data_quality",
    }


def test_what_ships_has_seen_all_the_data_and_what_is_scored_has_not(published):
    assert published.json("manifest")["fitted_until"] == PUBLISHED_AS_OF
    assert str(published.model("backtest_model").fitted_until) == HOLDOUT_START


def test_without_refit_the_backtests_own_weights_are_published(shop, published):
    shop.build(refit=False, publish={"align": False}).ensure([FINAL])
    assert shop.json("manifest")["fitted_until"] == HOLDOUT_START and shop.json("scores") == published.json("scores")
    events = shop.build().warehouse
    tested = shop.model("backtest_model").embed(events, events.timeline.as_of)
    assert same_vectors(shop.vectors(), as_dict(tested), tolerance=0.002)
    assert not same_vectors(shop.vectors(), published.vectors(), tolerance=0.01)


def test_the_vectors_suit_a_default_logistic_regression(published):
    events = published.build().warehouse
    holdout = Holdout.read(events)
    vectors = published.model("backtest_model").embed(events, holdout.snapshots)["embedding"].to_numpy()
    task = holdout.tasks[1]
    scores = LogisticRegression().fit(vectors, task.train_labels[:, 0]).decision_function(vectors)
    assert roc_auc_score(task.test_labels[:, 0], scores) > published.json("scores")[FINAL][task.name]["auroc"] - 0.02


def test_a_run_ends_with_a_few_lines_and_only_verbose_shows_dagsters_log(shop):
    said = shop.ubp("run")
    assert said.out.startswith("Nothing new to publish") and len(said.out.splitlines()) <= 5
    assert f"{published_mean(shop):.3f}" in said.out and "report.html" in said.out and "STEP_" not in said.err
    assert "STEP_SUCCESS" in shop.ubp("run", "--select", "stg_clients", "--verbose").err


def test_the_predictions_backtest_can_be_selected_alone(shop):
    remove(shop.workspace / "build/prediction_evaluation")
    assert "Built prediction_evaluation" in shop.ubp("run", "--select", "prediction_evaluation").out


def published_mean(shop):
    return shop.json("model/evaluation/evaluation")["means"][FINAL]["auroc"]


def test_importance_finds_that_activity_predicts_churn(published):
    importance = published.build().warehouse.read("feature_importance")
    assert importance.group_by("task").agg(pl.col("share").sum())["share"].to_list() == pytest.approx([1] * 5)
    assert re.search("half_life|day|recency", importance.filter(task="churn")["feature"][0])


def test_calibration_is_measured_on_the_predictions_as_they_are_published(shop):
    measured = read_json(shop.current / "model/prediction_evaluation/evaluation.json")["churn"]
    mean = (
        shop.model("backtest_model")
        .predict(shop.build().warehouse, date.fromisoformat(HOLDOUT_START), "churn")["probability"]
        .mean()
    )
    assert np.mean([group["predicted"] for group in measured["bins"]]) == pytest.approx(mean, abs=0.005)
    assert measured["calibration_error"] < 0.12


def test_churn_takes_the_networks_ranking_and_not_its_level(published):
    events = published.build().warehouse

    def churn(scale, shift):
        model = published.model()
        for network in (model.predictor.networks.contrastive.network, model.predictor.networks.contrastive.earlier):
            network.activity[-1].weight.data *= scale
            network.activity[-1].bias.data += shift
        return model.predict(events, events.timeline.as_of, "churn")["probability"].to_numpy()

    assert churn(1, shift=5) == pytest.approx(churn(1, 0), abs=1e-4)
    assert churn(-1, shift=5) != pytest.approx(churn(1, 0), abs=1e-2)


def test_evaluate_scores_anyones_entry(published, tmp_path):
    ids = np.load(published.log / "input/relevant_clients.npy")
    late = pl.read_parquet(published.log / "product_buy.parquet").filter(pl.col("timestamp") > SCORED_START)
    will_buy = np.isin(ids, late["client_id"])
    np.save(tmp_path / "client_ids.npy", ids[::-1])
    np.save(tmp_path / "embeddings.npy", np.column_stack([will_buy, ~will_buy])[::-1].astype(np.float16))
    scores = json.loads(ubp("evaluate", tmp_path, "--data", published.log, "--json").out)
    assert tuple(scores) == TASKS and scores["conversion"]["auroc"] == 1

    np.save(tmp_path / "client_ids.npy", ids + 1)
    assert "has no vector for" in ubp("evaluate", tmp_path, "--data", published.log, expect=1).err


def test_the_challenge_scores_the_churn_of_its_own_active_clients(shop):
    ours = Holdout.read(shop.build().warehouse)
    (shop.log / "target").mkdir()
    np.save(shop.log / "target/active_clients.npy", listed := ours.snapshots["client_id"].to_numpy()[::2])
    theirs = Holdout.read(shop.build().warehouse, active_clients(load_config(shop.config).source))
    assert theirs.snapshots["client_id"][theirs.churn().rows].to_list() == listed.tolist()
    assert len(ours.churn().rows) != len(listed) and len(theirs.tasks[1].rows) == len(ours.snapshots)


def test_the_challenge_protocol_learns_and_gives_all_three_metrics():
    vectors = np.random.default_rng(0).normal(size=(100, 12)).astype(np.float32)
    task = ProbeTask("propensity_sku", np.arange(100), vectors > 0, vectors > 0, np.arange(12.0))
    found = challenge_protocol(ProbeVectors(vectors, vectors), task, torch.device("cpu"))
    assert found["auroc"] > 0.6
    assert found["score"] == pytest.approx(0.8 * found["auroc"] + 0.1 * found["novelty"] + 0.1 * found["diversity"])


def test_an_ablation_changes_only_what_it_names_and_publishes_nothing(shop):
    means = json.loads(shop.ubp("ablate", "--only", "without_propensity_embedding", "--json").out)
    full, without = means["full"], means["without_propensity_embedding"]
    assert full[FINAL] == read_json(shop.current / "model/evaluation/evaluation.json")["means"][FINAL] != without[FINAL]
    assert full["contrastive_embedding"] == without["contrastive_embedding"]
    assert shop.json("manifest")["version"] == "000001"


def test_a_step_has_only_the_settings_and_tables_that_it_declares(published):
    step = published.build().run.step("backtest_multitask_model", Path())
    assert step.settings.multitask.width == 16 and step.settings.source.timezone == "UTC" and "events" in step.inputs
    for hidden in ("contrastive", "checks", "source.challenge"):
        with pytest.raises(AttributeError):
            attrgetter(hidden)(step.settings)
    with pytest.raises(UbpError, match="lacks the table evaluation"):
        step.warehouse.read("evaluation")
