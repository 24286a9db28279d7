"""The group `conversations`: what customers said and felt, and the recommender that learns from it."""

from dataclasses import replace

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.asset import Asset, Check, Step, Verdict, asset
from ubp_platform.defs.fits import loss_logger
from ubp_platform.evaluation.intervals import standing
from ubp_platform.schema import EMOTIONS
from ubp_platform.sources.conversations import kept, summarise_conversations
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.warehouse.tables import TABLE_FILE


def assets(settings: Config) -> list[Asset]:
    staged = tuple(f"stg_{name}" for name in settings.source.conversation_tables)
    reading = [replace(each, reads=(*staged, *each.reads)) for each in (conversation_quality, ecr_model)]
    return [*reading, conversation_turns, emotions] if staged else []


def _few_malformed(output: AssetOutput, settings: Config) -> Verdict:
    found, limit = output.metadata, settings.source.max_malformed_share
    shares = {name: counts["malformed"] / max(counts["read"], 1) for name, counts in found["tables"].items()}
    name = max(shares, key=lambda name: shares[name])
    headline = (
        f"{found['tables'][name]['malformed']:,} rows of source.{name} ({shares[name]:.1%}) are malformed; "
        f"source.max_malformed_share allows {limit:.1%}."
    )
    return Verdict(shares[name] <= limit, "\n".join([headline, *found["malformed_examples"] * (shares[name] > limit)]))


def _nothing_odd(output: AssetOutput) -> Verdict:
    warnings = output.metadata["warnings"]
    return Verdict(not warnings, "\n".join(warnings) or "Nothing looks odd.")


def _beats(control: str, description: str) -> Check:
    """A weak recommender is no reason to hold back the vectors, so it only warns."""

    def judge(output: AssetOutput) -> Verdict:
        found = output.metadata
        return Verdict(
            control in found["scores"] and standing(found["scores"][control]["lead"]) in wanted, found["verdict"]
        )

    wanted = ("ahead",) if control == "popularity" else ("ahead", "within noise")
    return Check(f"beats_{control}", description, judge, blocking=False)


@asset(
    "conversations",
    reads=("products", "product_facts", "rejects"),
    settings=("source",),
    checks=(
        Check("few_malformed", "Each table's malformed rows stay under source.max_malformed_share.", _few_malformed),
        Check("nothing_odd", "The mentions, the feedback and the graph match up.", _nothing_odd, blocking=False),
    ),
)
def conversation_quality(step: Step) -> Metadata:
    """What became of every row of the conversations, the feedback and the knowledge graph."""
    return summarise_conversations(step.warehouse)


@asset(
    "conversations",
    reads=("stg_conversations", "stg_products", "products", "product_facts"),
    after=("conversation_quality",),
    settings=("source", "ecr.emotion_model", "ecr.text_model"),
)
def conversation_turns(step: Step) -> None:
    """Each turn, with the products that it mentions and, for a customer's, the probability of each emotion."""
    from ubp_platform.methods.ecr.corpus import Reader, known_graph

    turns = kept(step.warehouse, "conversations").sort("conversation_id", "turn").collect()
    graph = known_graph(step.warehouse, turns)
    node, ids = pl.element(), graph.products["product_id"]
    products = pl.col("mentions").list.filter(node < len(ids)).list.eval(node.replace_strict(range(len(ids)), ids))
    rows = Reader.of(graph, step.settings.ecr).label(turns).with_columns(products=products)
    rows.drop("mentions", "wording").write_parquet(step.out / TABLE_FILE)


@asset("conversations", reads=("conversation_turns",))
def emotions(step: Step) -> None:
    """Nine emotions' probabilities in each customer's turn, with the strongest as `labels`. Model-labelled."""
    from ubp_platform.methods.ecr.emotions import emotion_labels

    rows = step.warehouse.read("conversation_turns").filter(speaker="customer").drop("speaker", "text", "products")
    labels = pl.Series(emotion_labels(rows.select(EMOTIONS).to_numpy()), dtype=pl.List(pl.String))
    rows.with_columns(labels=labels).write_parquet(step.out / TABLE_FILE)


@asset(
    "conversations",
    reads=("stg_products", "products", "product_facts"),
    after=("emotions",),
    settings=("source", "ecr", "seed"),
    checks=(
        _beats("popularity", "It is clearly better than recommending the most mentioned products."),
        _beats("co_mention", "It is not clearly worse than recommending what is mentioned together."),
    ),
    kind="pytorch",
    is_training=True,
)
def ecr_model(step: Step) -> Metadata:
    """ECR, which recommends in a conversation. It is scored on a fifth of the conversations, then trained on all."""
    from ubp_platform.embedding.loading import choose_device
    from ubp_platform.embedding.training import Trainer
    from ubp_platform.evaluation.conversations import fold_ranks, summarise, verdict
    from ubp_platform.methods.ecr.corpus import Corpus
    from ubp_platform.methods.ecr.recommender import EcrRecommender

    settings, table = step.settings.ecr, step.settings.source.conversations
    assert table
    data_set = table.label, step.inputs["stg_conversations"].content
    with step.tracker.running(
        step.name, {"seed": step.settings.seed} | settings.model_dump(), data_set, step.out
    ) as link:
        corpus, device = Corpus.read(step.warehouse, settings), choose_device(step.settings.compute.device)
        trainer = Trainer("ecr_model", step.settings.seed, device, on_point=loss_logger(step.tracker, link))
        scores = summarise(fold_ranks(corpus, 0, settings, trainer.apart("backtest")), step.settings.seed)
        EcrRecommender.fit(corpus, corpus.conversations, settings, trainer).save(step.out)
        if link:
            recalls = {f"recall_at_10/{method}": found["recall_at_10"] for method, found in scores.items()}
            step.tracker.log_metrics(link["mlflow_run_id"], recalls)
    return {"conversations": len(corpus.conversations), "verdict": verdict(scores), "scores": scores, **link}
