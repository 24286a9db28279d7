"""The four extra blocks, each against its own controls, on the first hold-out window and with three seeds."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from benchmarks.logs import Log, prepare
from benchmarks.window import SEEDS, Figures, Window, over_seeds
from ubp_platform.evaluation.metrics import auroc, ranking_scores, repeat_scores
from ubp_platform.evaluation.probes import quick_protocol
from ubp_platform.evaluation.tasks import Holdout, Vectors
from ubp_platform.models.block import Block
from ubp_platform.models.names import EXTRA_METHODS
from ubp_platform.models.pisa import memory
from ubp_platform.models.stack.stack import Stack
from ubp_platform.models.training import Trainer
from ubp_platform.serving.ranking import Scorer, block_scorer, purchases

RARE_PRODUCT = 10  # purchases in training, at most
RARE_CLIENT = 4  # training examples, at most


def pisa(log: Log) -> dict[str, Any]:
    window, parts = Window(log.backtest()), ["base_level", "spreading", "matching"]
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
    return Window(log.backtest()).compare("buhs", variants, score_buhs)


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
    window = Window(log.backtest())
    untrained = window.fitted("jepa4rec", 0, pretraining_steps=1, fine_tune=False)
    popularity = purchases(window.data, window.clients, window.cutoff, 28).sign().sum(0)
    controls = {
        "popularity": lambda chunk: np.tile(popularity, (len(chunk), 1)),
        "chance": lambda chunk: np.random.default_rng(chunk).random((len(chunk), len(popularity))),
    }
    scores = {name: _by_text(window, scorer, untrained) for name, scorer in controls.items()}
    return scores | window.compare("jepa4rec", variants, score_jepa4rec)


def score_jepa4rec(window: Window, block: Any) -> Figures:
    return _by_text(window, block_scorer(window.data, block, window.snapshots), block)


def _by_text(window: Window, scorer: Scorer, block: Any) -> Figures:
    """`unseen` ranks only the products that the block's training never saw."""
    is_unseen = window.data.is_product & (block.training_counts(window.data) == 0)
    overall = ranking_scores(window.lists(scorer, True), window.bought)
    unseen = ranking_scores(window.lists(scorer, True, is_unseen), sparse.csr_array(window.bought.multiply(is_unseen)))
    return {key: overall[key] for key in ("ndcg", "recall", "mrr")} | {"unseen": unseen["ndcg"]}


def zero_shot(log: Log) -> dict[str, Any]:
    """Pre-trained on Complete Journey, and used as it is on this shop; beside the same network after one step."""
    source = prepare("complete_journey", log.folder.parent, None)
    theirs, ours, runs = Window(source.backtest()), Window(log.backtest()), {"pre-trained": [], "untrained": []}
    counts = ours.fitted("jepa4rec", 0, pretraining_steps=1, fine_tune=False).tables
    for seed in SEEDS:
        for name, settings in {"pre-trained": {}, "untrained": {"pretraining_steps": 1}}.items():
            block = theirs.fitted("jepa4rec", seed, fine_tune=False, **settings)
            block.tables = counts
            runs[name].append({"ndcg": score_jepa4rec(ours, block)["ndcg"]})
    return {name: over_seeds(each) for name, each in runs.items()}


def velf(log: Log) -> dict[str, Any]:
    variants = {prior: {"prior": prior} for prior in ("learned", "none", "fixed", "unregularised")}
    return Window(log.backtest()).compare("velf", variants, score_velf)


def score_velf(window: Window, block: Any) -> Figures:
    """The AUC of each purchase against a product of the same slice that the client did not buy."""
    data, rng, bought = window.data, np.random.default_rng(0), window.bought.tocoo()
    clients, products = block.embed(data, window.snapshots), block.product_vectors(data)
    client_counts = block.network.clients.counts.numpy()[block.client_ids(window.snapshots)]
    counts, on_sale = block.training_counts(data), data.is_product

    def auc(in_clients: np.ndarray, in_products: np.ndarray) -> float:
        inside = in_clients[bought.row] & in_products[bought.col]
        rows = np.tile(bought.row[inside], 2)
        items = np.r_[bought.col[inside], rng.choice(np.flatnonzero(in_products), inside.sum())]
        return auroc((clients[rows] * products[items]).sum(1, keepdims=True), window.bought[rows, items][:, None] > 0)

    everyone = client_counts >= 0
    return {
        "all": auc(everyone, on_sale),
        "new_clients": auc(client_counts == 0, on_sale),
        "rare_clients": auc((client_counts > 0) & (client_counts <= RARE_CLIENT), on_sale),
        "new_products": auc(everyone, on_sale & (counts == 0)),
        "rare_products": auc(everyone, on_sale & (counts > 0) & (counts <= RARE_PRODUCT)),
    }


def stack_gains(log: Log) -> dict[str, Any]:
    """The final vector's mean AUROC with each extra block, less that without any. The core blocks stay as they are."""
    window, runs = Window(log.backtest()), []
    data, backtest, holdout = window.data, window.backtest, Holdout.read(window.backtest.events)

    def mean_auroc(seed: int, *added: Block) -> float:
        stack = Stack(backtest.model.blocks | {block.name: block for block in added})
        stack.fit(data, backtest.examples, Trainer("stack", seed))
        vectors = stack.embed({name: block.table(data, holdout.snapshots) for name, block in stack.blocks.items()})
        scores = [quick_protocol(Vectors(vectors, vectors), task, torch.device("cpu")) for task in holdout.tasks]
        return float(np.mean([score["auroc"] for score in scores]))

    for seed in SEEDS:
        without = mean_auroc(seed)
        gains = {name: mean_auroc(seed, window.fitted(name, seed)) - without for name in EXTRA_METHODS}
        runs.append({"without": without} | gains)
    return over_seeds(runs)
