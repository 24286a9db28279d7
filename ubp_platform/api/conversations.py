"""Recommending in a conversation."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ubp_platform.api.published import as_frame, positive, texts
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.exports import unescaped
from ubp_platform.files import digest, read_json, write_json
from ubp_platform.methods.ecr.emotions import emotion_labels
from ubp_platform.methods.ecr.mentions import TAG
from ubp_platform.methods.ecr.recommender import EcrRecommender
from ubp_platform.methods.ecr.replies import Writer, facts_of, reply
from ubp_platform.schema import EMOTIONS, MAX_MESSAGE_LENGTH, SPEAKER_NAMES
from ubp_platform.sources.id_lists import warn_of_unknown
from ubp_platform.sources.ids import respell
from ubp_platform.store.cache import Cache
from ubp_platform.store.checksums import cached
from ubp_platform.workspace import Workspace

MAX_TURNS = 200  # the latest are read
_TURNS = pl.Schema({"speaker": pl.String(), "text": pl.String(), "products": pl.List(pl.String)})


@dataclass(frozen=True)
class Answer:
    products: pl.DataFrame  # `rank`, `product_id`, `name` and `probability`
    emotions: pl.DataFrame  # for each of the customer's turns: `turn`, `labels`, and each emotion's probability
    mentioned: list[str]  # the ids of the products that were found in the dialogue
    reply: str


class Assistant:
    """The recommender as it was when it was opened."""

    def __init__(self, workspace: Path, config: Path | None, reply_model: str | None) -> None:
        self._workspace, self._settings = Workspace(workspace.resolve()), load_config(config)
        cache = Cache(self._workspace.build)
        if "ecr_model" not in cache.names():
            raise UbpError(
                f"{self._workspace.root} has no ecr_model. Set [source.conversations], and train one with "
                "`ubp run --select ecr_model`."
            )
        if damaged := cache.damaged_files("ecr_model"):
            raise UbpError(f"{damaged[0]} is damaged. `ubp run --select ecr_model` trains the model again.")
        self._recommender = EcrRecommender.load(cache.folder("ecr_model"))
        self._writer = Writer(reply_model) if reply_model else None

    def converse(self, dialogue: Any, k: int = 10) -> Answer:
        """`dialogue` is a message, a list of turns, or a frame with `speaker`, `text` and, if you like, `products`.

        A turn is a pair of the speaker and the text, a dict like a frame's row, or text such as `agent: Hello`.
        """
        turns, graph = self._turns(dialogue), self._recommender.reader.graph
        read = self._recommender.reader.read(turns if len(turns) else self._turns([""]))
        starts, ends = np.array([0]), np.array([len(turns)])
        scores = self._recommender.scores(read, starts, ends)["blend"][0]
        is_mentioned = read.mentioned(starts, ends, len(graph.products))[0]
        others = graph.products.with_columns(probability=np.exp(scores)).filter(~is_mentioned)
        best = others.sort("probability", descending=True, maintain_order=True).with_row_index("rank", 1)[: positive(k)]
        felt = read.turns.head(len(turns)).filter(speaker="customer").select("turn", *EMOTIONS)
        labels = emotion_labels(felt.select(EMOTIONS).to_numpy())
        emotions = felt.insert_column(1, pl.Series("labels", labels, pl.List(pl.String)))
        text = "I have nothing else to suggest."
        for product_id, name in best.select("product_id", "name").head(1).rows():
            facts = facts_of(graph.facts.filter(product_id=product_id))
            text = reply(name or f"product {product_id}", facts, labels[-1] if labels else [], self._writer)
        return Answer(best, emotions, graph.products["product_id"].filter(is_mentioned).to_list(), text)

    def evaluate(self) -> dict[str, dict[str, Any]]:
        """Each method's scores over five folds of the workspace's conversations. They are kept for the next call."""
        from ubp_platform.embedding.loading import choose_device
        from ubp_platform.embedding.training import Trainer
        from ubp_platform.evaluation.conversations import FOLDS, fold_ranks, summarise
        from ubp_platform.methods.ecr.corpus import Corpus
        from ubp_platform.store.version_data import open_events

        settings, cache = self._settings, Cache(self._workspace.build)
        if not settings.source.conversations:
            raise UbpError("The settings have no [source.conversations]. Name the file that has it with --config.")
        record = cache.output("ecr_model")
        data = [cache.output(name).version for name in record.inputs]

        def write(folder: Path) -> None:
            corpus = Corpus.read(open_events(self._workspace, settings), settings.ecr)
            device = choose_device(settings.compute.device)
            trainers = (Trainer(f"fold {fold + 1} of {FOLDS}", settings.seed, device) for fold in range(FOLDS))
            ranks = pl.concat(fold_ranks(corpus, fold, settings.ecr, each) for fold, each in enumerate(trainers))
            write_json(folder / "scores.json", summarise(ranks, settings.seed))

        key = digest(record.key, data, settings.ecr.model_dump(), settings.seed)
        return dict(read_json(cached(self._workspace.heads / f"ecr_folds.{key}", write) / "scores.json"))

    def _turns(self, dialogue: Any) -> pl.DataFrame:
        if isinstance(dialogue, pl.DataFrame) or hasattr(dialogue, "iloc"):
            dialogue = as_frame(dialogue).to_dicts()
        is_one_turn = isinstance(dialogue, str | Mapping) or not isinstance(dialogue, Iterable)
        given = [dialogue] if is_one_turn else list(dialogue)
        turns = pl.DataFrame(list(map(self._turn, given[-MAX_TURNS:])), _TURNS, orient="row")
        if len(given) > MAX_TURNS or (turns["text"].str.len_chars() > MAX_MESSAGE_LENGTH).any():
            message = (
                f"Only the last {MAX_TURNS} turns are read, and the first {MAX_MESSAGE_LENGTH:,} characters of each."
            )
            warnings.warn(message, UbpWarning, stacklevel=3)
        turns = turns.with_columns(pl.col("text").str.head(MAX_MESSAGE_LENGTH), conversation_id=pl.lit(""))
        ids = [*turns["products"].explode().drop_nulls(), *TAG.findall(" ".join(turns["text"]))]
        known = self._recommender.reader.graph.products["product_id"]
        warn_of_unknown(ids, known, "products given by id")
        return turns.with_row_index("turn", max(len(given) - MAX_TURNS, 0)).filter(pl.col("speaker") != "ignore")

    def _turn(self, turn: Any) -> tuple[str, str, list[str] | None]:
        if isinstance(turn, str):
            name, colon, text = turn.partition(":")
            speaker = self._speaker(name) if colon else None
            return (speaker, text.strip(), None) if speaker else ("customer", turn, None)
        if isinstance(turn, tuple | list) and len(turn) == 2:
            turn = {"speaker": turn[0], "text": turn[1]}
        if not isinstance(turn, Mapping) or not {"speaker", "text"} <= turn.keys():
            raise UbpError(f"A turn needs a speaker and a text, and this is none: {str(turn)[:80]}")
        if not (speaker := self._speaker(str(turn["speaker"]))):
            raise UbpError(f"The speaker {str(turn['speaker'])[:40]!r} is unknown. It must be customer or agent.")
        listed = turn.get("products")
        known = self._recommender.reader.graph.products["product_id"]
        written = unescaped(pl.Series(texts(() if listed is None else listed), dtype=pl.String), lambda: known)
        products = None if listed is None else respell(written, self._settings.source.product_ids)
        return speaker, str(turn["text"] or ""), products

    def _speaker(self, name: str) -> str | None:
        table = self._settings.source.conversations
        own = {_plain(each): speaker for each, speaker in table.speakers.items()} if table else {}
        return (SPEAKER_NAMES | own).get(_plain(name))


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.lower())
