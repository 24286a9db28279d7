"""Scoring ECR on conversations that it has not seen, beside two rules."""

import zlib
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from ubp_platform.config.models import Ecr
from ubp_platform.embedding.training import Trainer
from ubp_platform.evaluation.intervals import draws, estimate, standing
from ubp_platform.features.linear import ratio
from ubp_platform.methods.ecr.corpus import Corpus
from ubp_platform.methods.ecr.recommender import BATCH, EcrRecommender

FOLDS, MAX_EXAMPLES = 5, 10_000
CONTROLS = {"co_mention": "products mentioned together", "popularity": "the most mentioned products"}
Scores = dict[str, dict[str, Any]]


def folds_of(conversations: pl.Series) -> pl.Series:
    """By the id's remainder, where the ids are numbers that fill every fold, and otherwise by its hash."""
    folds = conversations.cast(pl.Int64, strict=False) % FOLDS
    if folds.null_count() or folds.n_unique() < FOLDS:
        return pl.Series([zlib.crc32(each.encode()) % FOLDS for each in conversations])
    return folds


def fold_ranks(corpus: Corpus, fold: int, settings: Ecr, trainer: Trainer) -> pl.DataFrame:
    """Train on the other folds. For each method and each product that an agent brings up: its `rank` and `score`."""
    conversations, is_held = corpus.conversations, folds_of(corpus.conversations) == fold
    recommender = EcrRecommender.fit(corpus, conversations.filter(~is_held), settings, trainer)
    examples = corpus.examples.filter(
        "is_recommended", pl.col("conversation_id").is_in(conversations.filter(is_held).implode())
    )
    columns = {
        "conversation_id": pl.String,
        "feedback": pl.String,
        "method": pl.String,
        "rank": pl.Int64,
        "score": pl.Float64,
    }
    parts = [pl.DataFrame(schema=columns)]
    for rows in examples.gather_every(len(examples) // MAX_EXAMPLES + 1).iter_slices(BATCH):
        starts, ends, targets = rows.select("start", "end", "node").to_numpy().T
        ours = recommender.scores(corpus.dialogues, starts, ends)
        mentioned = corpus.dialogues.mentioned(starts, ends, ours["blend"].shape[1])
        methods = {"ecr": ours["blend"], "ecr_network": ours["network"]} | recommender.counts.controls(mentioned)
        for method, scores in methods.items():
            order = np.argsort(np.where(mentioned, np.inf, -scores), 1, kind="stable")
            rank, score = (order == targets[:, None]).argmax(1) + 1, scores[np.arange(len(rows)), targets].astype(float)
            parts.append(rows.select("conversation_id", "feedback", method=pl.lit(method), rank=rank, score=score))
    return pl.concat(parts)


def summarise(ranks: pl.DataFrame, seed: int) -> Scores:
    """The intervals resample conversations. `lead` is ECR's over the method, in Recall@10."""
    scores: Scores = {}
    resampled = {}
    for (method,), rows in ranks.group_by("method", maintain_order=True):
        conversation = rows["conversation_id"].rank("dense").to_numpy() - 1
        counts, rank = draws(conversation.max() + 1, seed)[conversation], rows["rank"].to_numpy()
        resampled[method] = ratio((rank <= 10) @ counts, counts.sum(0, float))
        judged, is_liked = rows.filter(pl.col("feedback") != "not_said"), (rows["feedback"] == "like").to_numpy()
        has_both = judged["feedback"].n_unique() == 2
        scores[method] = {
            **{f"recall_at_{top}": float((rank <= top).mean()) for top in (1, 10, 50)},
            **estimate("recall_at_10", resampled[method]),
            "liked_recall_at_10": float((rank[is_liked] <= 10).mean()) if is_liked.any() else None,
            "auc": float(roc_auc_score(judged["feedback"] == "like", judged["score"])) if has_both else None,
            "examples": len(rows),
        }
    for method in scores.keys() - {"ecr"}:
        scores[method]["lead"] = estimate("recall_at_10", resampled["ecr"] - resampled[method])
    return scores


def verdict(scores: Scores) -> str:
    if not scores:
        return "No conversation could be held out to score it on."
    compared = (
        f"{scores[name]['recall_at_10']:.3f} for {rule} ({standing(scores[name]['lead'])})"
        for name, rule in CONTROLS.items()
    )
    found = scores["ecr"]
    return (
        f"On {found['examples']:,} held-out recommendations, Recall@10 is {found['recall_at_10']:.3f}, "
        f"against {' and '.join(compared)}."
    )
