"""What the models are trained on: cut-offs, item vectors, client weights and features."""

from pathlib import Path

import polars as pl

from ubp_platform.encoders.named import BEHAVIOUR_INPUTS
from ubp_platform.errors import UbpError
from ubp_platform.features.behaviour import behaviour_features
from ubp_platform.features.history import seconds_of
from ubp_platform.features.items import ItemVectors
from ubp_platform.features.relevance import client_weights
from ubp_platform.pipeline.step import Build, Metadata, Step, write_table
from ubp_platform.schema import KEYS
from ubp_platform.timeline import window_end

MIN_BUYERS = 30


def training_steps() -> list[Step]:
    return [
        Step(
            "training_cutoffs",
            "training_data",
            "The past dates that give training examples: earlier ones for the encoders, later ones for the stack.",
            lambda build, folder: write_table(training_cutoffs(build), folder),
            deps=("timeline", "data_quality", "events"),
            settings=("time",),
        ),
        Step(
            "item_vectors",
            "fitted",
            "Vocabularies, SVD vectors and text vectors of products, pages and queries.",
            _fit_item_vectors,
            deps=("history", "items", "catalogue", "clients", "timeline", "training_cutoffs"),
            settings=("features", "seed"),
            fitted=True,
        ),
        Step(
            "client_weights",
            "training_data",
            "How like a requested client each training client is, by a LightGBM classifier.",
            lambda build, folder: write_table(client_weights(build.dataset()), folder),
            deps=("training_snapshots", "activity_features", "client_days", "timeline"),
            settings=("seed",),
            kind="lightgbm",
        ),
        Step(
            "training_behaviour",
            "training_data",
            "The behaviour features of every training example, worked out once for all the models.",
            _training_behaviour,
            deps=("training_snapshots", *BEHAVIOUR_INPUTS),
        ),
    ]


def training_cutoffs(build: Build) -> pl.DataFrame:
    """The cut-offs and their roles; or an error that says how much more data training and evaluating need."""
    time, timeline = build.config.time, build.dataset().timeline
    purchases = build.warehouse.scan("events").filter(event_type="purchase")
    if purchases.head(1).collect().is_empty():
        raise UbpError("The log has no purchase. Say which event is one under [source.event_names].")
    encoders, stack = timeline.training_cutoffs(time)
    spans = {
        "the encoders' training": (encoders[0], window_end(encoders[-1], time.horizon_days)),
        "the stack's training": (stack[0], timeline.fit_end),
        "the first hold-out window": (timeline.holdout_start, timeline.scored_start),
        "the second hold-out window": (timeline.scored_start, timeline.holdout_end),
    }
    for purpose, (start, end) in spans.items():
        inside = purchases.filter(pl.col("occurred_at").is_between(start, end, closed="left"))
        if (buyers := inside.select(pl.col("client_id").n_unique()).collect().item()) < MIN_BUYERS:
            raise UbpError(
                f"Too few buyers: {purpose} ({start} to {end}) has {buyers}, and needs at least {MIN_BUYERS}. "
                "Export more customers, or raise time.horizon_days."
            )
    return pl.DataFrame({"cutoff": encoders + stack, "role": ["encoder"] * len(encoders) + ["stack"] * len(stack)})


def _fit_item_vectors(build: Build, folder: Path) -> Metadata:
    data = build.dataset()
    fit_end = data.timeline.fit_end
    clients = data.seen_before(fit_end)
    vectors = ItemVectors.fit(data.items, data.history, clients, seconds_of(pl.Series([fit_end]))[0], build.config)
    vectors.save(folder)
    return {f"{field}_vocabulary": len(values) for field, values in vectors.vocabularies.items()}


def _training_behaviour(build: Build, folder: Path) -> None:
    snapshots = build.warehouse.read("training_snapshots")
    snapshots.select(KEYS).hstack(behaviour_features(build.dataset(), snapshots)).write_ipc(folder / "features.arrow")
