"""The four extra blocks, each against its own controls, on the first hold-out window and with three seeds."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from benchmarks.logs import Log
from ubp_platform.encoders.registry import EXTRA_ENCODERS, trained_blocks
from ubp_platform.evaluation.metrics import auroc, ranking_scores, repeat_scores
from ubp_platform.evaluation.probes import quick_protocol
from ubp_platform.evaluation.tasks import Holdout
from ubp_platform.features import memory
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Purchases
from ubp_platform.files import remove
from ubp_platform.networks.training import Trainer
from ubp_platform.pipeline.evaluation_steps import HOLDOUT_TABLES
from ubp_platform.pipeline.graph import open_build
from ubp_platform.pipeline.stack_steps import stack_tables, tables_at
from ubp_platform.pipeline.step import Build
from ubp_platform.profiles.ranking import Scorer, as_lists, block_scorer, top_products
from ubp_platform.profiles.recommender import bought_next, purchases
from ubp_platform.profiles.recommender_scores import K, next_buyers
from ubp_platform.stacking.stack import Stack
from ubp_platform.workspace import Workspace

SEEDS = (0, 1, 2)
RARE = 10  # purchases in training, at most
Figures = dict[str, float]


@dataclass
class Window:
    """The clients who had bought before the hold-out and bought in its first window."""

    build: Build

    def __post_init__(self) -> None:
        self.build.ensure(["training_behaviour", "stg_clients"])
        self.data: Dataset = self.build.dataset()
        self.cutoff, horizon_days = self.data.timeline.holdout_start, self.data.config.time.horizon_days
        self.snapshots = next_buyers(self.data, self.cutoff, horizon_days)[1]
        self.clients, self.purchases = self.snapshots["client_index"].to_numpy(), Purchases(self.data, self.snapshots)
        self.had = purchases(self.data, self.clients, self.cutoff, np.inf).sign()
        self.bought = bought_next(self.data, self.clients, self.cutoff, horizon_days)
        self.novel = sparse.csr_array(self.bought - self.bought.multiply(self.had))

    @cached_property
    def next_baskets(self) -> sparse.csr_array:
        futures = map(self.purchases.future, range(len(self.clients)))
        baskets = [np.unique(each.items[memory.session_numbers(each.seconds) == 0]) for each in futures]
        starts = np.cumsum([0, *map(len, baskets)])
        return sparse.csr_array((np.ones(starts[-1]), np.concatenate(baskets), starts), self.bought.shape)

    def lists(self, scorer: Scorer, repeats: bool, allowed: np.ndarray | None = None) -> np.ndarray:
        allowed = self.data.is_product if allowed is None else allowed
        return as_lists(
            top_products(self.data, scorer, self.clients, self.cutoff, allowed, repeats, K), self.clients, K
        )

    def fitted(self, name: str, seed: int, **settings: Any) -> Any:
        block, build = EXTRA_ENCODERS[name](), replace(self.build, config=self.build.config.changed(**{name: settings}))
        block.fit(build.training_dataset(), Trainer(name, seed))
        return block

    def compare(
        self, name: str, variants: dict[str, dict[str, Any]], score: Callable[["Window", Any], Figures]
    ) -> dict[str, Any]:
        def once(seed: int, settings: dict[str, Any]) -> Figures:
            started = time.monotonic()
            block = self.fitted(name, seed, **settings)
            return {"seconds": time.monotonic() - started} | score(self, block)

        return {variant: over_seeds([once(seed, settings) for seed in SEEDS]) for variant, settings in variants.items()}


def over_seeds(runs: list[Figures]) -> dict[str, str]:
    """The mean, and the standard deviation between seeds."""
    return {
        key: f"{np.mean(values := [run[key] for run in runs]):.4f} ± {np.std(values, ddof=1):.4f}" for key in runs[0]
    }


def pisa(log: Log) -> dict[str, Any]:
    window, parts = Window(log.build()), ["base_level", "spreading", "matching"]
    variants = {"full": {}} | {f"no {part}": {"components": [p for p in parts if p != part]} for part in parts}
    return pisa_controls(window) | window.compare("pisa", variants, score_pisa)


def pisa_controls(window: Window) -> dict[str, Figures]:
    def base_level(chunk: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(chunk), len(window.data.items)), np.float32)
        for scored, row in zip(scores, np.searchsorted(window.clients, chunk), strict=True):
            last = memory.sessions(*window.purchases.past(row), count=1, size=1)
            scored[last.remembered] = last.remembered_levels
        return scores

    def most_bought(chunk: np.ndarray) -> np.ndarray:
        return purchases(window.data, chunk, window.cutoff, np.inf).toarray()

    return {scorer.__name__: _next_basket(window, scorer) for scorer in (most_bought, base_level)}


def score_pisa(window: Window, block: Any) -> Figures:
    return _next_basket(window, block_scorer(window.data, block, window.snapshots))


def _next_basket(window: Window, scorer: Scorer) -> Figures:
    lists = window.lists(scorer, repeats=True)
    overall = ranking_scores(lists, window.next_baskets)
    return {"ndcg": overall["ndcg"], "recall": overall["recall"]} | repeat_scores(
        lists, window.next_baskets, window.had
    )


def buhs(log: Log) -> dict[str, Any]:
    variants = {
        f"{pooling}, {sampling}": {"pooling": pooling, "sampling": sampling}
        for pooling in ("mean", "attention", "gru")
        for sampling in ("biased", "uniform")
    }
    return Window(log.build()).compare("buhs", variants, score_buhs)


def score_buhs(window: Window, block: Any) -> Figures:
    """On products that are new to the client, since its sample never holds the target."""
    counts, lists = (
        block.training_counts(window.data),
        window.lists(block_scorer(window.data, block, window.snapshots), False),
    )
    is_head, overall = counts >= np.quantile(counts[counts > 0], 0.8), ranking_scores(lists, window.novel)
    slices = {"head": is_head, "tail": ~is_head}
    return {"ndcg": overall["ndcg"], "hit_rate": overall["hit_rate"]} | {
        name: ranking_scores(lists, sparse.csr_array(window.novel.multiply(part)))["ndcg"]
        for name, part in slices.items()
    }


def jepa4rec(log: Log) -> dict[str, Any]:
    variants = {"full": {}, "no L_map": {"mapping_loss": False}, "no pre-training": {"pretraining_steps": 0}}
    return Window(log.build()).compare("jepa4rec", variants, score_jepa4rec)


def score_jepa4rec(window: Window, block: Any) -> Figures:
    """`unseen` ranks only the products that training never saw, and that are on sale by the window's end."""
    scorer = block_scorer(window.data, block, window.snapshots)
    on_sale = (window.had + window.bought).sum(0) > 0
    is_unseen = on_sale & (block.training_counts(window.data) == 0)
    overall = ranking_scores(window.lists(scorer, True, on_sale), window.bought)
    unseen = ranking_scores(window.lists(scorer, True, is_unseen), sparse.csr_array(window.bought.multiply(is_unseen)))
    return {key: overall[key] for key in ("ndcg", "recall", "mrr")} | {"unseen": unseen["ndcg"]}


def zero_shot(source: Log, log: Log) -> dict[str, Any]:
    """Pre-trained on one shop, and used as it is on the other; beside the same network after one step."""
    theirs, ours, runs = Window(source.build()), Window(log.build()), {"pre-trained": [], "untrained": []}
    counts = ours.fitted("jepa4rec", 0, pretraining_steps=1, fine_tune=False).tables
    for seed in SEEDS:
        for name, settings in {"pre-trained": {}, "untrained": {"pretraining_steps": 1}}.items():
            block = theirs.fitted("jepa4rec", seed, fine_tune=False, **settings)
            block.tables = counts
            runs[name].append({"ndcg": score_jepa4rec(ours, block)["ndcg"]})
    return {name: over_seeds(each) for name, each in runs.items()}


def velf(log: Log) -> dict[str, Any]:
    variants = {prior: {"prior": prior} for prior in ("learned", "none", "fixed", "unregularised")}
    return Window(log.build()).compare("velf", variants, score_velf)


def score_velf(window: Window, block: Any) -> Figures:
    """The AUC of each purchase against a product of the same slice that the client did not buy."""
    data, rng, bought = window.data, np.random.default_rng(0), window.bought.tocoo()
    clients, products = block.embed(data, window.snapshots), block.product_vectors(data)
    client_counts = block.network.clients.counts.numpy()[block.client_ids(window.snapshots)]
    counts, on_sale = block.training_counts(data), (window.had + window.bought).sum(0) > 0

    def auc(in_clients: np.ndarray, in_products: np.ndarray) -> float:
        inside = in_clients[bought.row] & in_products[bought.col]
        rows = np.tile(bought.row[inside], 2)
        items = np.r_[bought.col[inside], rng.choice(np.flatnonzero(in_products), inside.sum())]
        return auroc((clients[rows] * products[items]).sum(1, keepdims=True), window.bought[rows, items][:, None] > 0)

    everyone = client_counts >= 0
    return {
        "all": auc(everyone, on_sale),
        "new_clients": auc(client_counts == 0, on_sale),
        "rare_clients": auc((client_counts > 0) & (client_counts <= 5 * RARE), on_sale),
        "new_products": auc(everyone, on_sale & (counts == 0)),
        "rare_products": auc(everyone, on_sale & (counts > 0) & (counts <= RARE)),
    }


def stack_gains(log: Log) -> dict[str, Any]:
    """The final vector's mean AUROC with each extra block, less that of the same seed without any."""
    base, side, gains = log.build(), Workspace(log.folder / "gains"), []
    remove(side.root)
    shutil.copytree(base.workspace.build, side.build)
    for seed in SEEDS:
        config = base.config.changed(seed=seed, stack={"extra_blocks": list(EXTRA_ENCODERS)})
        gains.append(_gains(open_build(side, config)))
    remove(side.root)
    return over_seeds(gains)


def _gains(build: Build) -> Figures:
    build.ensure(["stack_inputs", *HOLDOUT_TABLES])
    data, holdout, blocks = build.dataset(), Holdout.read(build.warehouse), trained_blocks(build.dataset())
    tables, held = stack_tables(build), tables_at(data, holdout.snapshots)
    extras = {name: encoder.name for name, encoder in EXTRA_ENCODERS.items()}

    def mean_auroc(*added: str) -> float:
        stack, kept = Stack(blocks), [name for name in tables if name not in extras.values() or name in added]
        stack.fit(data, {name: tables[name] for name in kept}, Trainer("stack", build.config.seed))
        vectors = stack.embed(held)
        scored = holdout.each(lambda task: quick_protocol(vectors, task, torch.device("cpu"))["auroc"])
        return float(np.mean([score for _, score in scored]))

    without = mean_auroc()
    return {"without": without} | {name: mean_auroc(block) - without for name, block in extras.items()}
