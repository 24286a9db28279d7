"""The contract that every block, and the stack, must keep."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import HOLDOUT_START, same_vectors

import ubp_platform
from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.defs.fits import Fit
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.embedding.contrastive.relevance import client_weights
from ubp_platform.embedding.names import EXTRA_METHODS, block_names, methods
from ubp_platform.embedding.training import Trainer
from ubp_platform.features.purchases import purchase_counts
from ubp_platform.files import read_json, remove
from ubp_platform.history.timeline import DAY
from ubp_platform.methods.top_products import block_scorer
from ubp_platform.model import ENCODERS
from ubp_platform.sources.events import read_events
from ubp_platform.tasks.engine import fit_task
from ubp_platform.tasks.launch import Launch
from ubp_platform.tasks.shop import Shop

WITH_EXTRAS = Config(stack={"extra_blocks": list(EXTRA_METHODS)})
NAMES = [*block_names(WITH_EXTRAS, ()), "final_embedding"]
NOBODY, ONCE, BOT, TWIN, NOVEL = 9001, 9002, 9003, 9004, 9005
CUTOFF = date.fromisoformat(HOLDOUT_START)


def embed(model, events, client_ids):
    clients = pl.DataFrame({"client_id": client_ids}).join(events.read("clients"), "client_id", maintain_order="left")
    snapshots = clients.with_columns(cutoff=CUTOFF)
    vectors = {name: model.blocks[name].vectors(rows) for name, rows in model.block_tables(events, snapshots).items()}
    return vectors | {"final_embedding": model.embed(events, snapshots)["embedding"].to_numpy()}


@pytest.fixture(scope="module")
def published(published, tmp_path_factory):
    """The shared shop, retrained with every extra block named in its settings."""
    shop = published.copy(tmp_path_factory.mktemp("extras") / "shop")
    named = f"[stack]\nextra_blocks = {list(EXTRA_METHODS)}"
    shop.config.write_text(shop.config.read_text().replace("[stack]", named))
    shop.build(tracked=True).ensure(["final_embedding"])
    return shop


@pytest.fixture(scope="module")
def vectors(published, tmp_path_factory):
    """The published model on a log that has lost all events from the cut-off on, and gained some odd clients."""
    known = (
        published.build()
        .warehouse.read("clients")
        .filter("is_requested")
        .sort("events", descending=True)["client_id"][1:41]  # the twin's must be one that VELF's first stage saw
        .to_list()
    )
    odd = published.copy(tmp_path_factory.mktemp("odd") / "shop")

    def change(name, rows):
        rows = rows.filter(pl.col("timestamp") < HOLDOUT_START)
        added = [rows.filter(client_id=known[0]).with_columns(client_id=pl.lit(TWIN, pl.Int64))]
        if name == "product_buy":
            times = (
                pl.datetime_range(date(2024, 2, 1), date(2024, 3, 1), "100s", eager=True)[:25_000]
                .cast(pl.String)
                .to_list()
            )
            added.append(pl.DataFrame({"client_id": BOT, "timestamp": times + times[:1] * 25_000, "sku": 4}))
            added.append(
                pl.DataFrame({"client_id": [ONCE, NOVEL], "timestamp": "2024-03-01 10:00:00", "sku": [3, 777_777]})
            )
        return pl.concat([rows, *added], how="vertical_relaxed")

    odd.edit(change)
    odd.request(NOBODY, ONCE, BOT, TWIN, NOVEL)
    model, whole = published.model(), published.build().warehouse
    changed = read_events(load_config(odd.config), odd.folder / "scratch")
    return {
        "known": embed(model, whole, known),
        "alone": embed(model, whole, known[7:8]),
        "truncated": embed(model, changed, known),
        "odd": embed(model, changed, [NOBODY, ONCE, BOT, NOVEL, TWIN]),
    }


@pytest.mark.parametrize("name", NAMES)
class TestEveryBlock:
    def test_a_vector_does_not_depend_on_its_batch(self, vectors, name):
        np.testing.assert_allclose(vectors["alone"][name][0], vectors["known"][name][7], atol=1e-4)

    def test_a_vector_does_not_depend_on_later_events_or_other_clients(self, vectors, name):
        np.testing.assert_allclose(vectors["truncated"][name], vectors["known"][name], atol=1e-4)

    def test_none_one_or_50000_events_and_an_unknown_product_give_finite_distinct_vectors(self, vectors, name):
        assert np.isfinite(vectors["odd"][name].astype(np.float16)).all()
        assert len(np.unique(vectors["odd"][name], axis=0)) == 5

    def test_a_new_id_with_a_known_history_gets_that_vector_unless_ids_are_learned(self, vectors, name):
        knows_ids = name in ("velf_embedding", "final_embedding")  # here, the stack reads VELF
        assert np.allclose(vectors["odd"][name][-1], vectors["known"][name][0], atol=1e-4) != knows_ids

    def test_it_finds_the_planted_tastes(self, published, name):
        assert published.json("scores")[name]["propensity_category"]["auroc"] > 0.62


@pytest.mark.parametrize("method", methods(WITH_EXTRAS))
def test_a_saved_encoder_loads_as_it_was(published, method, tmp_path):
    data, examples = published.build(**{method: {"max_steps": 3}}).examples()
    fitted, loaded = ENCODERS[method](), ENCODERS[method]()
    fitted.fit(data, examples, Trainer("test"))
    fitted.save(tmp_path)
    loaded.load(tmp_path)
    snapshots = data.warehouse.read("snapshots")
    assert np.array_equal(fitted.embed(data, snapshots), loaded.embed(data, snapshots))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
def test_a_gpu_and_a_processor_give_the_same_vectors_from_the_same_weights(published):
    known = published.build().warehouse.read("snapshots")["client_id"]
    on_gpu, on_cpu = (
        embed(published.model(), published.build(compute={"device": device}).warehouse, known)
        for device in ("cuda", "cpu")
    )
    for name in NAMES:
        np.testing.assert_allclose(on_gpu[name], on_cpu[name], atol=1e-3, err_msg=name)


def test_nothing_fitted_sees_the_holdout(fresh, published):
    def change(name, rows):
        held, payload = pl.col("timestamp") >= HOLDOUT_START, rows.columns[2]
        novel = pl.lit("[1 2 3]") if payload == "query" else pl.col(payload) % 5 - 2
        return rows.with_columns(
            pl.when(held).then(novel).otherwise(payload).alias(payload),
            pl.when(held).then(pl.col("client_id") - 40).otherwise("client_id").alias("client_id"),
        )

    parts = [f"backtest_{part}" for part in Fit.both(WITH_EXTRAS, {})[0].parts if part != "alignment"]
    if torch.cuda.is_available():  # on which the catalogue's size moves the last digit of a product's vector
        parts.remove("backtest_predictor")
    fresh.edit(change)
    build, before = fresh.build(), published.build()
    build.ensure(parts)
    assert build.record("sequences").content != before.record("sequences").content
    assert [name for name in parts if build.record(name).content != before.record(name).content] == []


@pytest.mark.parametrize("name", EXTRA_METHODS)
def test_an_extra_block_is_tracked_reported_and_recommends(published, name):
    assert f"{name}_model" in published.json("manifest")["mlflow_run_ids"]
    assert f"{name}:" in (published.current / "report.html").read_text().lower()
    profiles, warehouse = ubp_platform.open(published.workspace, published.config), published.build().warehouse
    rows = profiles.recommend(3, repeats=False, exclude=[5], model=name)
    bought = warehouse.read("events").filter(event_type="purchase")
    assert len(rows) == 3 * len(profiles.embeddings()) and 5 not in rows["product_id"]
    assert rows.join(bought, ["client_id", "product_id"]).is_empty()


def test_the_extra_blocks_recommend_better_than_popularity(published):
    scores = ubp_platform.open(published.workspace, published.config).recommendation_scores().filter(products="all")
    ndcg = dict(scores.select("method", "ndcg").rows())
    assert all(ndcg[name] > ndcg["popularity"] for name in EXTRA_METHODS), ndcg
    assert "has no model 'pizza'" in published.ubp("recommend", "--model", "pizza", expect=1).err


@pytest.mark.parametrize("name", EXTRA_METHODS)
def test_the_predictor_reads_an_extra_block_only_where_it_is_out_of_sample(published, name):
    model = published.model()
    data, predictor = model.dataset(published.build().warehouse), model.predictor
    customers = data.clients.filter(pl.col("first_event_at") < date(2024, 2, 1)).head(20)
    first = date.fromisoformat(model.blocks[f"{name}_embedding"].spec["labels_until"][0])
    early, late = (
        predictor.networks.client_vectors(data, day, customers)[f"{name}_score"] for day in (first - DAY, first)
    )
    assert np.isnan(early).all() and late.std() > 0
    assert f"{name}_score" in predictor.fitted["buyers"].trees.feature_name()


def test_the_text_model_tells_who_will_buy_a_product_that_never_sold(published):
    model = published.model()
    shop = Shop(model.dataset(published.build().warehouse), model.fitted_until, model.predictor.networks)
    assert fit_task(Launch(), shop).trees.feature_name().count("jepa4rec_score") == 1
    category = shop.data.items["category"].drop_nulls().mode().min()
    profiles = ubp_platform.open(published.workspace, published.config)
    assert profiles.launch_audience(category=category)["lift"].std() > 0


def test_pisa_ranks_a_product_outside_its_vocabulary(published):
    data, examples = published.build(pisa={"max_learned_ids": 3, "max_steps": 2}).examples()
    block, snapshots = ENCODERS["pisa"](), data.warehouse.read("snapshots").sort("client_index")
    block.fit(data, examples, Trainer("test"))
    clients, is_unknown = snapshots["client_index"].to_numpy(), data.is_product & (block.product_ids(data, 3) == 0)
    scores = block_scorer(data, block, snapshots, repeats=True)(clients)[:, is_unknown]
    had = purchase_counts(data, clients, snapshots["cutoff"][0], np.inf).toarray()[:, is_unknown] > 0
    assert roc_auc_score(had.ravel(), scores.ravel()) > 0.8 and block.product_vectors(data)[is_unknown].std(0).all()


def test_a_retrain_that_turns_blocks_on_or_off_stays_in_the_space(published, tmp_path):
    without = published.copy(tmp_path / "shop").build(stack={"extra_blocks": []})
    without.ensure(["backtest_alignment"])
    assert 0 < published.json("model/alignment/comparison")["drift"] < 0.3
    assert 0 < without.record("backtest_alignment").metadata["drift"] < 0.3


@pytest.mark.parametrize("named", [["buhs"], list(EXTRA_METHODS)])
def test_a_refresh_keeps_the_published_blocks_whatever_is_named_since(shop, named, monkeypatch):
    if len(named) > 1:
        shop.ubp("rollback")  # to the version with no extra block
    before = shop.vectors()
    monkeypatch.setenv("UBP_STACK__EXTRA_BLOCKS", json.dumps(named))
    remove(shop.workspace / "build/pisa_embedding")
    shop.ubp("refresh")
    assert same_vectors(shop.vectors(), before)


def test_the_multitask_model_has_its_eight_tasks(published):
    assert len(read_json(published.current / "model/multitask_model/spec.json")["tasks"]) == 8


def test_other_clients_weigh_by_their_likeness_to_the_relevant(published):
    data, examples = published.build().examples()
    snapshots = examples.snapshots
    weights = snapshots.select("client_id", weight=client_weights(data, examples, snapshots))
    clients = weights.unique("client_id").join(data.clients, "client_id")
    others = clients.filter(~pl.col("is_requested"))
    assert (clients.filter("is_requested")["weight"] == 1).all() and others["weight"].max() < 1
    assert others.select(pl.corr("weight", "events")).item() > 0.4


def test_the_paper_preset_trains_at_the_winners_width(published, monkeypatch):
    monkeypatch.setenv("UBP_PRESET", "paper")
    settings = load_config().contrastive.model_dump() | {"max_steps": 1, "batch_size": 2, "max_tokens": 2}
    (data, examples), encoder = published.build(contrastive=settings).examples(), ContrastiveEncoder()
    encoder.fit(data, examples, Trainer("paper"))
    assert encoder.embed(data, data.warehouse.read("snapshots").head(3)).shape == (3, 512)
