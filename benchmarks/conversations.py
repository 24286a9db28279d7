"""ECR on ReDial, its emotions on GoEmotions, and its block on a simulated log."""

import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import f1_score, roc_auc_score

import ubp_platform
from benchmarks.emotion_weights import COUNTERPARTS, labelled
from benchmarks.logs import Log
from benchmarks.window import SEEDS, over_seeds
from ubp_platform.config import Config
from ubp_platform.config.loader import load_config
from ubp_platform.embedding.training import Trainer
from ubp_platform.evaluation.conversations import FOLDS, fold_ranks, folds_of, summarise
from ubp_platform.evaluation.intervals import draws, estimate
from ubp_platform.features.text import SentenceModel
from ubp_platform.files import read_json
from ubp_platform.methods.ecr.corpus import Corpus
from ubp_platform.methods.ecr.emotions import emotion_probabilities
from ubp_platform.methods.ecr.mentions import TAG
from ubp_platform.schema import EMOTIONS, FINAL
from ubp_platform.store.version_data import open_events
from ubp_platform.workspace import Workspace

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
VARIANTS: dict[str, dict[str, Any]] = {
    " and ".join(parts): {"without": parts}
    for parts in (["emotions", "feedback"], ["feedback"], ["local"], ["global"], ["graph"], ["co_mention"])
} | {"MiniLM": {"text_model": MINILM}}
ANSWERS = 100


def ecr(log: Log) -> dict[str, Any]:
    """The settings were chosen on the first fold, so the others are also given alone."""
    full = _ranks(log)
    found = {
        "all": summarise(full, 0),
        "untuned folds": summarise(full.filter(folds_of(full["conversation_id"]) > 0), 0),
    }
    for name, settings in VARIANTS.items():
        ranks = _ranks(log, **settings)
        found[name] = {method: _beside(ranks, full, method) for method in ("ecr", "ecr_network")}
    return found


def ecr_cost(log: Log) -> dict[str, Any]:
    """Seconds: of one fold with its reading and scoring, of the whole asset, and of an answer to a real dialogue."""
    started = time.monotonic()
    corpus = _corpus(log)
    fold_ranks(corpus, 0, _settings(log).ecr, Trainer("ecr"))
    found = {"fold": time.monotonic() - started, "run": log.run("ubp", "run", "--select", "ecr_model").seconds}
    assistant, seconds = ubp_platform.open_assistant(log.folder / "workspace", log.folder / "ubp.toml"), []
    for turns in corpus.dialogues.turns.partition_by("conversation_id")[: ANSWERS + 1]:
        started = time.monotonic()
        assistant.converse(turns.select("speaker", "text"))
        seconds.append(time.monotonic() - started)
    return found | {"first answer": seconds[0], "median answer": np.median(seconds[1:]), "slowest": max(seconds[1:])}


def ecr_mentions(log: Log) -> dict[str, float]:
    """Each tag is replaced by the film's title without its year, and the films are then found by name."""
    corpus, counts = _corpus(log), np.zeros(3)
    graph = corpus.reader.graph
    titles = dict(graph.products.with_columns(pl.col("name").str.replace(r"\s*\(\d+\)\s*$", "")).rows())
    for text, listed in corpus.dialogues.turns.select("text", "products").rows():
        places, _ = graph.product_names.find(TAG.sub(lambda tag: titles.get(tag[1], ""), text))
        found = set(graph.products["product_id"].gather(places))
        counts += len(found & set(listed)), len(found), len(set(listed))
    return {"precision": counts[0] / counts[1], "recall": counts[0] / counts[2]}


def emotions(log: Log) -> dict[str, Any]:
    """F1 of each comment's strongest label, over the eight that GoEmotions has counterparts of."""
    table = _settings(log).source.conversations
    assert table
    file = Path(table.path).with_name("goemotions.parquet")
    (texts, labels), columns = labelled(file, "test"), [EMOTIONS.index(name) for name in COUNTERPARTS]
    guesses = {"majority": np.full(len(texts), columns[labelled(file, "train")[1].sum(0).argmax()])}
    for name, model in {"built in": None, "MiniLM": SentenceModel(MINILM)}.items():
        guesses[name] = emotion_probabilities(texts, model).argmax(1)
    return {
        name: {kind: f1_score(labels, guess[:, None] == columns, average=kind) for kind in ("macro", "micro")}
        for name, guess in guesses.items()
    }


def ecr_block(log: Log) -> dict[str, Any]:
    """The mean AUROC of the block alone, and of the final vector with and without it."""

    def means(seed: int, blocks: str) -> dict[str, float]:
        log.run("ubp", "run", "--select", "evaluation", UBP_SEED=str(seed), UBP_STACK__WITHOUT_BLOCKS=blocks)
        found = read_json(log.folder / "workspace/build/evaluation/evaluation.json")["means"]
        return {name: mean["auroc"] for name, mean in found.items()}

    runs = [(means(seed, "[]"), means(seed, '["ecr_embedding"]')[FINAL]) for seed in SEEDS]
    return over_seeds(
        [
            {"alone": found["ecr_embedding"], "without": without, "gain": found[FINAL] - without}
            for found, without in runs
        ]
    )


def _settings(log: Log) -> Config:
    return load_config(log.folder / "ubp.toml")


@cache
def _corpus(log: Log, text_model: str | None = None) -> Corpus:
    if not (log.folder / "workspace/build/emotions").exists():
        log.run("ubp", "run", "--select", "emotions")
    settings = _settings(log).changed(ecr={"text_model": text_model})
    return Corpus.read(open_events(Workspace(log.folder / "workspace"), settings), settings.ecr)


def _ranks(log: Log, **changes: Any) -> pl.DataFrame:
    settings = _settings(log).changed(ecr=changes).ecr
    corpus = _corpus(log, settings.text_model)
    return pl.concat(fold_ranks(corpus, fold, settings, Trainer("ecr")) for fold in range(FOLDS))


def _beside(ranks: pl.DataFrame, full: pl.DataFrame, method: str) -> dict[str, Any]:
    """Recall@10 and AUC, each with the paired interval of its difference from the full model's."""
    variant, full = ranks.filter(method=method), full.filter(method=method)
    conversation = full["conversation_id"].rank("dense").to_numpy() - 1
    counts = draws(conversation.max() + 1, 0)[conversation].T
    is_liked, is_judged = (full["feedback"] == "like").to_numpy(), (full["feedback"] != "not_said").to_numpy()

    def figures(rows: pl.DataFrame) -> dict[str, np.ndarray]:
        aucs = [roc_auc_score(is_liked, rows["score"], sample_weight=each * is_judged) for each in counts]
        return {"recall_at_10": counts @ (rows["rank"] <= 10).to_numpy() / counts.sum(1), "auc": np.array(aucs)}

    own, whole = figures(variant), figures(full)
    return {name: estimate("value", own[name] - whole[name]) | {"value": own[name][0]} for name in own}
