"""That every block learns the simulator's structure, and that none of it comes from seeing its own labels."""

import copy
import shutil
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from support import TINY

from ubp_platform.config.loader import load_config
from ubp_platform.embedding.contrastive.encoder import ContrastiveEncoder
from ubp_platform.embedding.examples import Examples
from ubp_platform.embedding.feature_blocks import BehaviourFeatures
from ubp_platform.embedding.names import CORE_METHODS, EXTRA_METHODS
from ubp_platform.embedding.reader import HistoryReader
from ubp_platform.embedding.stack.stack import Stack
from ubp_platform.embedding.training import Trainer
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.label_history import label_matrix
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.methods.ranker import Ranker
from ubp_platform.model import ENCODERS
from ubp_platform.schema import CHALLENGE_TABLES
from ubp_platform.sources.events import read_events

NETWORKS = [ENCODERS[name] for name in ("contrastive", "multitask", "propensity")]
UNTRAINED = {"learning_rate": 1e-12, "max_steps": 1}


@dataclass
class Fit:
    """A fit that ends two horizons before the log does. Each block is trained when it is first asked for."""

    data: Dataset
    examples: Examples
    blocks: dict

    @classmethod
    def of(cls, source, scratch, **settings):
        config = load_config(TINY, {"source": source, **settings})
        events = read_events(config, scratch)
        until = events.timeline.holdout_start
        data = Vocabulary.fit(events, until, config).dataset(events, config)
        examples = Examples.draw(data, until)
        data.precomputed = examples.precomputed()
        return cls(data, examples, {})

    def changed(self, **settings):
        data = copy.copy(self.data)
        data.config = data.config.changed(**settings)
        return Fit(data, self.examples, {})

    def block(self, kind):
        if kind not in self.blocks:
            self.blocks[kind] = kind()
            self.blocks[kind].fit(self.data, self.examples, Trainer("test"))
        return self.blocks[kind]

    def stack(self, *blocks):
        stack = Stack({block.name: block for block in blocks})
        stack.fit(self.data, self.examples, Trainer("test"))
        return stack

    def held_out(self):
        """The clients at the end of the fit, and how often they bought each item after it."""
        data, until = self.data, self.examples.until
        snapshots = data.snapshots_at(data.clients.filter(pl.col("first_event_at") < until), until)
        future = data.history.of(snapshots).following((data.timeline.as_of - until).days)
        return snapshots, future.decayed_counts(np.inf, len(data.items), "purchase")


@pytest.fixture(scope="module")
def fit(log, tmp_path_factory):
    return Fit.of({"challenge": log}, tmp_path_factory.mktemp("fit"))


@pytest.fixture(scope="module")
def other_future(fit, log, tmp_path_factory):
    """The same log, but from the stack's first cut-off on, the clients who were there already swap their events."""
    return swapped(fit, log, tmp_path_factory.mktemp("swapped"), fit.examples.stack_start)


def swapped(fit, log, folder, cutoff):
    shutil.copytree(log, folder / "log")
    ids = fit.data.clients.filter(pl.col("first_event_at") < cutoff)["client_id"].cast(pl.Int64)
    others = pl.col("client_id").replace(ids, ids.reverse())
    for name in CHALLENGE_TABLES:
        rows = pl.read_parquet(log / f"{name}.parquet")
        rows = rows.with_columns(
            client_id=pl.when(pl.col("timestamp") >= str(cutoff)).then(others).otherwise("client_id")
        )
        rows.write_parquet(folder / "log" / f"{name}.parquet")
    return Fit.of({"challenge": folder / "log"}, folder)


def mean_auroc(labels, scores):
    mixed = labels.any(0) & ~labels.all(0)
    ranks, positives = rankdata(scores[:, mixed], axis=0), labels[:, mixed].sum(0)
    wins = (ranks * labels[:, mixed]).sum(0) - positives * (positives + 1) / 2
    return (wins / positives / (len(labels) - positives)).mean()


def skill(fit, block):
    """The mean AUROC on later purchases: of a ranker's own scores, or else of similar clients' and buyers' votes."""
    snapshots, bought = fit.held_out()
    vectors = block.embed(fit.data, snapshots)
    if isinstance(block, Ranker):
        products = fit.data.is_product
        return mean_auroc(bought.toarray().T[products] > 0, block.product_vectors(fit.data)[products] @ vectors.T)
    labels = (bought @ label_matrix(fit.data)).toarray() > 0
    return (vote(vectors, labels) + vote(vectors[labels[:, 0]], labels[labels[:, 0]])) / 2


def vote(vectors, labels):
    centred = vectors - vectors.mean(0)
    scores = np.empty(labels.shape)
    for half in (np.arange(len(labels)) % 2 == parity for parity in (0, 1)):
        scores[half] = centred[half] @ centred[~half].T @ (labels[~half] - labels[~half].mean(0))
    return mean_auroc(labels, scores)


@pytest.mark.parametrize("kind", [ENCODERS[name] for name in CORE_METHODS | EXTRA_METHODS])
def test_a_block_beats_its_untrained_self(fit, kind):
    if issubclass(kind, Ranker):  # its network is scored alone, so popularity must not have been left to a signal
        fit = fit.changed(**{kind.section: {"popularity": False}})
    untrained = UNTRAINED | ({"pretraining_steps": 0} if kind.section == "jepa4rec" else {})
    assert skill(fit, fit.block(kind)) > skill(fit, fit.changed(**{kind.section: untrained}).block(kind)) + 0.01


def test_pair_scores_tell_buyers_apart_by_label(fit):
    """Among buyers, a label's own scores beat another label's, so they know more than who is active."""
    (snapshots, bought), labels = fit.held_out(), label_matrix(fit.data)
    block, hits = fit.block(ContrastiveEncoder), (bought @ labels).toarray() > 0
    vectors, purchase = block.client_scores(fit.data, snapshots)
    scores = vectors @ block.label_vectors(fit.data, labels).T
    assert roc_auc_score(hits[:, 0], purchase) > 0.75
    for task in ("propensity_sku", "propensity_category"):
        chosen = np.ix_(hits[:, 0], np.r_[False, fit.data.candidates["task"] == task])
        own = mean_auroc(hits[chosen], scores[chosen])
        assert own > mean_auroc(hits[chosen], np.roll(scores[chosen], 1, 1)) + 0.05


def test_the_final_vector_does_not_overfit_a_default_logistic_regression(fit):
    blocks = [BehaviourFeatures(), *map(fit.block, NETWORKS)]
    snapshots, bought = fit.held_out()
    vectors = fit.stack(*blocks).embed({block.name: block.table(fit.data, snapshots) for block in blocks})
    buys = bought.sum(1) > 0

    def auroc(values):
        return cross_val_score(
            LogisticRegression(max_iter=500), values.astype(np.float16), buys, scoring="roc_auc", cv=3
        )

    assert 0.5 < vectors.var(0).sum() < 2
    assert auroc(vectors).mean() > max(0.75, auroc(16 * vectors).mean() + 0.02)


def test_the_bags_read_events_that_the_tokens_do_not_reach(fit):
    snapshots = fit.held_out()[0]
    reader = HistoryReader(fit.data, fit.data.growth.applied(fit.data.config.contrastive), snapshots)
    row = np.argmax(reader.spans.end - reader.spans.start, keepdims=True)
    items = fit.data.history.item[reader.spans.start[row[0]] : reader.spans.end[row[0]]]
    past = reader.past(row)
    assert set(past.tokens.ids.tolist()) < set(past.bags.ids.tolist()) == set(reader.tokenizer.ids_of[items].indices)


@pytest.mark.parametrize("kind", NETWORKS[:2])
def test_an_id_that_training_never_met_has_no_vector(fit, kind):
    """Products that were launched late are in the vocabulary, but the earlier weights never met them."""
    data, block, start = fit.data, fit.block(kind), fit.examples.stack_start
    met = data.history.before(data.seen_before(start), start).decayed_counts(1e9, len(data.items))
    launched = np.setdiff1d(data.item_places["product"], np.r_[-1, data.item_places["product"][met.indices]])
    assert len(launched) and not block.before(start).network.past.table[launched].any()
    assert block.network.past.table[launched].any()


def test_the_svd_that_networks_read_sees_no_label(fit, log, tmp_path):
    other = swapped(fit, log, tmp_path, fit.examples.snapshots["cutoff"].min())
    assert fit.data.item_vectors.early_factors["product"].any()
    np.testing.assert_allclose(fit.data.item_content, other.data.item_content, atol=1e-4)
    assert not np.allclose(
        fit.data.item_vectors.factors["product"], other.data.item_vectors.factors["product"], atol=0.01
    )


@pytest.mark.parametrize("kind", NETWORKS)
def test_earlier_weights_see_no_later_label_and_the_latest_do(fit, other_future, kind):
    start = fit.examples.stack_start
    snapshots = fit.examples.of("stack").filter(cutoff=start)

    def vectors(cutoff):
        return [each.block(kind).before(cutoff).embed(fit.data, snapshots) for each in (fit, other_future)]

    assert np.allclose(*vectors(start), atol=1e-4)
    assert not np.allclose(*vectors(fit.examples.until), atol=1e-2)
    with pytest.raises(ValueError, match=f"saw labels until {start}"):
        fit.block(kind).before(start - timedelta(1))


def test_both_sets_of_weights_are_saved(fit, tmp_path):
    block, loaded, snapshots = fit.block(ContrastiveEncoder), ContrastiveEncoder(), fit.held_out()[0]
    block.save(tmp_path)
    loaded.load(tmp_path)
    for cutoff in (fit.examples.stack_start, fit.examples.until):
        assert np.array_equal(*(each.before(cutoff).embed(fit.data, snapshots) for each in (block, loaded)))


def test_the_stack_trains_on_neither_the_latest_weights_nor_the_fresh_svd(fit):
    block, other = fit.block(ContrastiveEncoder), fit.changed()
    spoilt = copy.copy(block)
    spoilt.network = block.build().eval()
    factors = {field: -each[::-1] for field, each in fit.data.item_vectors.factors.items()}
    other.data.item_vectors, other.data._latest = replace(fit.data.item_vectors, factors=factors), {}
    one, two = fit.stack(block, BehaviourFeatures()).network, other.stack(spoilt, BehaviourFeatures()).network
    assert all(map(torch.equal, one.parameters(), two.parameters()))
    assert not torch.equal(one.projection.mean, two.projection.mean)  # the bypass does read the fresh SVD


def test_weights_undo_the_oversampling_of_buyers(fit):
    start = fit.examples.stack_start
    every = fit.examples.of("stack").filter(cutoff=start)
    few = Examples.draw(fit.changed(features={"max_examples": 400}).data, fit.examples.until)
    drawn = few.of("stack").filter(cutoff=start)
    share = np.average(fit.examples.labels.matrix(every, "any")[:, 0], weights=every["weight"])
    buys = few.labels.matrix(drawn, "any")[:, 0]
    assert len(drawn) < len(every) and buys.mean() != pytest.approx(share, abs=0.02)
    assert np.average(buys, weights=drawn["weight"]) == pytest.approx(share)


def test_35_days_of_single_purchases_without_products_give_vectors(tmp_path):
    days = [date(2024, 1, 1) + timedelta(client % 35) for client in range(140)]
    pl.DataFrame({"who": range(140), "when": days}).write_parquet(tmp_path / "orders.parquet")
    table = {"path": tmp_path / "orders.parquet", "client_id": "who", "timestamp": "when", "event_type": "purchase"}
    few = {section: {"max_steps": 4} for section in ("contrastive", "multitask", "propensity", "stack")}
    fit = Fit.of({"events": [table]}, tmp_path, time={"horizon_days": 7}, **few)
    blocks, snapshots = [BehaviourFeatures(), *map(fit.block, NETWORKS)], fit.held_out()[0]
    vectors = fit.stack(*blocks).embed({block.name: block.table(fit.data, snapshots) for block in blocks})
    scores = (
        blocks[1].client_scores(fit.data, snapshots).vectors
        @ blocks[1].label_vectors(fit.data, label_matrix(fit.data)).T
    )
    assert np.isfinite(vectors).all() and vectors.var(0).sum() > 0.5 and np.isfinite(scores).all()
