"""The four extra blocks, each against its own controls, on the first hold-out window and with three seeds."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from benchmarks.logs import Log
from benchmarks.window import SEEDS, Figures, Window, ndcg, over_seeds, repeat_scores
from ubp_platform.embedding.block import Block
from ubp_platform.embedding.names import EXTRA_METHODS
from ubp_platform.embedding.stack.stack import Stack
from ubp_platform.embedding.training import Trainer
from ubp_platform.evaluation.backtest import backtest_task
from ubp_platform.evaluation.holdout import Holdout, ProbeVectors
from ubp_platform.evaluation.metrics import auroc
from ubp_platform.evaluation.probes import quick_protocol
from ubp_platform.features.purchases import purchase_counts
from ubp_platform.methods.network_scores import Networks
from ubp_platform.methods.pisa import memory
from ubp_platform.methods.pisa.encoder import COMPONENTS
from ubp_platform.methods.top_products import Scorer
from ubp_platform.tasks.backtest import backtest
from ubp_platform.tasks.launch import Launch
from ubp_platform.tasks.predictor import Predictor
from ubp_platform.tasks.recommendation_scores import Recommendations
from ubp_platform.tasks.shop import Shop

RARE_PRODUCT = 10  # purchases in training, at most
RARE_CLIENT = 4  # training examples, at most
UNTRAINED = {"max_steps": 1, "learning_rate": 1e-9}  # its signals are still weighed


def budgets(log: Log) -> dict[str, Any]:
    """With the default settings and the first seed: the seconds of one fit, and `recommendation_scores()`."""
    window, blocks, seconds = Window.of(log), {}, {}
    for name in EXTRA_METHODS:
        started = time.monotonic()
        blocks[name], seconds[name] = window.fitted(name, SEEDS[0]), round(time.monotonic() - started)
    scores = Recommendations(blocks).table(Shop(window.data, window.data.timeline.as_of))
    return {"seconds": seconds} | {f"{kind}, {method}": round(score, 4) for kind, method, score, _ in scores.rows()}


def pisa(log: Log) -> dict[str, Any]:
    window = Window.of(log)

    def most_bought(chunk: np.ndarray) -> np.ndarray:
        return purchase_counts(window.data, chunk, window.cutoff, np.inf).toarray() + window.tie_break

    def base_level(chunk: np.ndarray) -> np.ndarray:
        scores = np.tile(window.tie_break / 1_000, (len(chunk), 1))
        for scored, row in zip(scores, np.searchsorted(window.clients, chunk), strict=True):
            items, levels, _ = memory.recall(*window.purchases.past(row), window.purchases.cutoff[row])
            scored[items] += levels
        return scores

    controls = {scorer.__name__: _next_basket(window, scorer) for scorer in (most_bought, base_level)}
    return controls | window.compare("pisa", {"full": {}, "untrained": UNTRAINED}, score_pisa)


def pisa_ablations(log: Log) -> dict[str, Any]:
    variants = {f"no {part}": {"components": [each for each in COMPONENTS if each != part]} for part in COMPONENTS}
    return Window.of(log).compare("pisa", variants, score_pisa)


def score_pisa(window: Window, block: Any) -> Figures:
    pure = _next_basket(window, window.dot_product(block))["ndcg"]
    return _next_basket(window, window.scorer(block, repeats=True)) | {"pure": pure}


def _next_basket(window: Window, scorer: Scorer) -> Figures:
    lists = window.lists(scorer, repeats=True)
    scores = {"ndcg": ndcg(lists, window.next_baskets)}
    scores["horizon"] = ndcg(lists, window.bought)
    return scores | repeat_scores(lists, window.next_baskets, window.had)


def buhs(log: Log) -> dict[str, Any]:
    window, variants = Window.of(log), {"biased": {}, "uniform": {"sampling": "uniform"}, "untrained": UNTRAINED}
    return {"popularity": _by_slice(window, window.by_popularity)} | window.compare("buhs", variants, score_buhs)


def score_buhs(window: Window, block: Any) -> Figures:
    pure = _by_slice(window, window.dot_product(block))
    return _by_slice(window, window.scorer(block, repeats=False)) | {"pure": pure["ndcg"], "pure_tail": pure["tail"]}


def _by_slice(window: Window, scorer: Scorer) -> Figures:
    """On products that are new to the client. `tail` is the tail's purchases in the same list."""
    lists, in_tail = window.lists(scorer, False), sparse.csr_array(window.novel.multiply(window.is_tail))
    return {
        "ndcg": ndcg(lists, window.novel),
        "tail": ndcg(lists, in_tail),
        "tail_alone": ndcg(window.lists(scorer, False, window.is_tail), in_tail),
    }


def jepa4rec(log: Log) -> dict[str, Any]:
    window = Window.of(log)
    variants = {"full": {}, "no L_map": {"mapping_loss": False}, "no pre-training": {"pretraining_steps": 0}}
    variants["untrained"] = UNTRAINED | {"pretraining_steps": 0}
    return {"popularity": _all_and_new(window, None)} | window.compare("jepa4rec", variants, score_jepa4rec)


def score_jepa4rec(window: Window, block: Any) -> Figures:
    """`unseen` ranks only the products that had not sold by the cut-off, of which popularity knows nothing."""
    pure, is_unseen = window.dot_product(block), window.data.is_product & ~window.is_sold
    unseen = ndcg(window.lists(pure, True, is_unseen), sparse.csr_array(window.bought.multiply(is_unseen)))
    alone = ndcg(window.lists(pure, True), window.bought)
    return _all_and_new(window, block) | {"pure": alone, "unseen": unseen}


def _all_and_new(window: Window, block: Any) -> Figures:
    """NDCG, of a block or else of popularity."""
    return {
        name: ndcg(window.lists(window.scorer(block, repeats) if block else window.by_popularity, repeats), targets)
        for name, repeats, targets in (("ndcg", True, window.bought), ("ndcg_new", False, window.novel))
    }


def velf(log: Log) -> dict[str, Any]:
    window = Window.of(log)
    variants = {"learned": {}} | {prior: {"prior": prior} for prior in ("none", "fixed", "unregularised")}
    return {"popularity": _all_and_new(window, None)} | window.compare("velf", variants, score_velf)


def score_velf(window: Window, block: Any) -> Figures:
    """The AUC of each purchase against a product of the same slice that the client did not buy."""
    data, rng, bought = window.data, np.random.default_rng(0), window.bought.tocoo()
    scores = window.scorer(block, repeats=True)(window.clients)
    client_counts = block.network.clients.counts.numpy(force=True)[block.client_ids(window.snapshots)]
    counts, on_sale = block.training_counts(data), data.is_product

    def auc(in_clients: np.ndarray, in_products: np.ndarray) -> float:
        inside = in_clients[bought.row] & in_products[bought.col]
        rows = np.tile(bought.row[inside], 2)
        items = np.r_[bought.col[inside], rng.choice(np.flatnonzero(in_products), inside.sum())]
        return auroc(scores[rows, items][:, None], window.bought[rows, items][:, None] > 0)

    everyone = client_counts >= 0
    return _all_and_new(window, block) | {
        "all": auc(everyone, on_sale),
        "new_clients": auc(client_counts == 0, on_sale),
        "rare_clients": auc((client_counts > 0) & (client_counts <= RARE_CLIENT), on_sale),
        "new_products": auc(everyone, on_sale & (counts == 0)),
        "rare_products": auc(everyone, on_sale & (counts > 0) & (counts <= RARE_PRODUCT)),
    }


def stack_gains(log: Log) -> dict[str, Any]:
    """The final vector's mean AUROC with each extra block, less that without any. The core blocks stay as they are."""
    window, runs = Window.of(log), []
    data, backtest, holdout = window.data, window.backtest, Holdout.read(window.backtest.events)

    def mean_auroc(seed: int, *added: Block) -> float:
        stack = Stack(backtest.model.blocks | {block.name: block for block in added})
        stack.fit(data, backtest.examples, Trainer("stack", seed))
        vectors = stack.embed({name: block.table(data, holdout.snapshots) for name, block in stack.blocks.items()})
        scores = [quick_protocol(ProbeVectors(vectors, vectors), task, torch.device("cpu")) for task in holdout.tasks]
        return float(np.mean([score["auroc"] for score in scores]))

    for seed in SEEDS:
        without = mean_auroc(seed)
        gains = {name: mean_auroc(seed, window.fitted(name, seed)) - without for name in EXTRA_METHODS}
        runs.append({"without": without} | gains)
    return over_seeds(runs)


def predictor_gains(log: Log) -> dict[str, Any]:
    """What each extra block's scores add to the predictions' AUROC, and JEPA4Rec's to that of launches."""
    window = Window.of(log)
    core = Networks.of(window.backtest.model.blocks.values())

    def aurocs(networks: Networks) -> Figures:
        predictor, scores = Predictor.fit(window.data, window.cutoff, networks), {}
        model = replace(window.backtest.model, predictor=predictor)
        for task in ("propensity_sku", "propensity_category"):
            if len((outcomes := backtest_task(model, window.backtest.events, task)).predicted):
                scores[task] = outcomes.trial().scores("profile")["auroc"]
        if all(each.section == "jepa4rec" for each in networks.rankers):
            shop = Shop(window.data, window.data.timeline.as_of, networks)
            scores["launch"] = backtest(Launch(), shop).scores["profile"]["auroc"]
        return scores

    def gains(name: str, seed: int) -> Figures:
        found = aurocs(Networks(core.contrastive, (window.fitted(name, seed),)))
        return {task: found[task] - without[task] for task in found}

    without = aurocs(core)
    return {"without": without} | {name: over_seeds([gains(name, seed) for seed in SEEDS]) for name in EXTRA_METHODS}
