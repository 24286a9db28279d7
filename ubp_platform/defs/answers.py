"""The group `answers`: the user's own tasks, and the further tables that they ask for. None holds up the vectors."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from logging import INFO, WARNING
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.tasks import Answer, table_name
from ubp_platform.defs.asset import Asset, Check, Step, Verdict, asset
from ubp_platform.defs.fits import log_trees, mlflow_run
from ubp_platform.errors import UbpError, UbpWarning, explained
from ubp_platform.files import digest, remove
from ubp_platform.opening import open_models
from ubp_platform.progress import log
from ubp_platform.schema import ATTRIBUTE_HISTORY, EMBEDDING_WIDTH, FORECAST, MARKETING_TABLES, PREDICTED_TASKS
from ubp_platform.store.cache import CONTENT, FAILURE, AssetOutput, Metadata
from ubp_platform.store.checksums import checksum
from ubp_platform.store.ledger import ENTRY_FILE
from ubp_platform.store.version import FITS, Version
from ubp_platform.temporary import temporary_folder
from ubp_platform.warehouse.tables import TABLE_FILE

if TYPE_CHECKING:
    from ubp_platform.serving.loaded_version import LoadedVersion

_READS = ("model", "history", "events", "snapshots", "activity_features", "stacked_embedding")
_DESCRIPTIONS = {
    "predictions": "The task {task}, for each customer that it is about.",
    "reasons": "What moves each customer's {task} most, in sentences.",
    "next_order": "When each buyer will order next, and who is overdue.",
    "segments": "Each customer's segment, with its name.",
    "recommendations": "The top products for each customer.",
    FORECAST: "The shop's net revenue in the days ahead, from existing, new and anonymous customers.",
    "attributes": "Each customer's attributes at the as-of date.",
}


def assets(settings: Config) -> list[Asset]:
    if built_in := settings.tasks.keys() & PREDICTED_TASKS.keys():
        raise UbpError(
            f"[tasks.{min(built_in)}] needs another name, since that task is built in. For churn over a horizon of "
            'its own, write for example [tasks.lapsed], with target = "count(*) = 0" and horizon_days = 90.'
        )
    if len(set(map(table_name, settings.tasks))) < len(settings.tasks):
        raise UbpError(f"Two of the tasks would share a table. Rename one of {', '.join(settings.tasks)}.")
    return [_asset(name, answer, settings) for name, answer in settings.answers.items() if name not in MARKETING_TABLES]


def read_by_answers(settings: Config) -> list[str]:
    source = settings.source
    return [*_READS, *[ATTRIBUTE_HISTORY] * bool(source.attributes), *["client_aliases"] * source.links_customers]


def _asset(name: str, answer: Answer, settings: Config) -> Asset:
    definition, reads = settings.own_tasks.get(answer.task or ""), read_by_answers(settings)
    reads += [table_name(answer.task)] if answer.task and answer.question == "reasons" else []
    reads += ["segments"] if name == FORECAST and settings.nightly.forecasts_segments else []
    reads += ["churn_predictions"] if name == "segments" else []
    return asset(
        "answers",
        name=name,
        description=_DESCRIPTIONS[answer.question].format(task=answer.task or "churn"),
        reads=tuple(reads),
        settings=("preset", "seed", "source", "nightly"),
        files=(definition.labels,) if definition and definition.labels else (),
        code_version=digest(answer, repr(definition))[:8],
        checks=(ANSWERED, _RANKS_WELL) if answer.question == "predictions" else (ANSWERED,),
        kind="lightgbm",
        is_optional=True,
    )(_segments if name == "segments" else partial(_answer, answer=answer, settings=settings))


def _answer(
    step: Step, published: Version | None, source_files: list[Any], answer: Answer, settings: Config
) -> Metadata:
    def write() -> Metadata:
        from ubp_platform.serving.answers import Answers
        from ubp_platform.serving.nightly import answered

        with loaded(step, published) as version:
            rows, entry, backtest = answered(
                Answers(version), answer, settings, lambda: step.warehouse.read("segments").drop("name")
            )
        rows.write_parquet(step.out / TABLE_FILE)
        if entry is not None:
            (step.out / ENTRY_FILE).parent.mkdir()
            entry.write_parquet(step.out / ENTRY_FILE)
        found = _tested(backtest) if backtest else {}
        if not version.new_fits:
            return found | (published.manifest.get("answers", {}).get(step.name, {}) if published else {})
        definition = settings.own_tasks.get(answer.task or "")
        params = definition.model_dump(exclude={"labels"}, exclude_defaults=True) if definition else {}
        with mlflow_run(step, params) as link:
            log_trees(step.tracker, link, {name.partition("_")[0]: each for name, each in version.new_fits.items()})
            if link:
                step.tracker.log_metrics(link["mlflow_run_id"], found)
        return found | link | {"fitted_on": str(version.as_of)}

    return or_failure(step, write)


def _segments(step: Step, segment_centres: Path) -> Metadata:
    def write() -> Metadata:
        from ubp_platform.marketing.segments.centres import segments_of
        from ubp_platform.marketing.segments.summary import summarise

        events, model_version = step.warehouse, step.inputs["model"].metadata["model_version"]
        with candidate_vectors(step) as (ids, vectors):
            clients = ids.with_columns(
                segment=segments_of(vectors, model_version, step.settings.nightly.segments, segment_centres)
            )
        names = summarise(events, clients, events.read("churn_predictions"))["segment", "name"]
        clients.join(names, "segment", maintain_order="left").write_parquet(step.out / TABLE_FILE)
        return {"names": names["name"].to_list()}

    return or_failure(step, write)


def or_failure(step: Step, write: Callable[[], Metadata]) -> Metadata:
    """Whatever goes wrong is the asset's result, for its check to tell."""
    try:
        with explained(), warnings.catch_warnings(record=True, action="always", category=UbpWarning) as caught:
            metadata = write()
    except Exception as error:
        for made in step.out.iterdir():
            remove(made)
        return {FAILURE: str(error) if isinstance(error, UbpError) else f"{type(error).__name__}: {error}"}
    for message in dict.fromkeys(str(each.message) for each in caught or () if each.category is UbpWarning):
        log.log(INFO if step.name == FORECAST else WARNING, f"{step.name}: {message}")  # the report repeats those
    return metadata | {CONTENT: [checksum(step.out / TABLE_FILE), metadata.get("tables")]}


@contextmanager
def candidate_vectors(step: Step) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """The ids and the vectors, as they will be published."""
    events, shards = step.warehouse, step.warehouse.filled_shards()
    ids = pl.concat(events.scan("stacked_embedding", shard).select("client_id") for shard in shards).collect()
    with temporary_folder() as scratch:
        with (scratch / "vectors").open("wb") as file:
            for shard in shards:
                events.read("stacked_embedding", shard)["embedding"].to_numpy().astype(np.float16).tofile(file)
        yield ids, np.memmap(scratch / "vectors", np.float16, "r", shape=(len(ids), EMBEDDING_WIDTH))


@contextmanager
def loaded(step: Step, published: Version | None) -> Iterator["LoadedVersion"]:
    """The version that is about to be published."""
    from ubp_platform.serving.loaded_version import LoadedVersion

    model, events = step.inputs["model"], step.warehouse

    def vectors(ids: pl.Series) -> np.ndarray:
        found = ids.to_frame().lazy().join(events.scan("stacked_embedding"), "client_id", maintain_order="left")
        return found.collect(engine="streaming")["embedding"].to_numpy().astype(np.float16).astype(np.float32)

    earlier = [each.folder / FITS for each in step.inputs.values()] + (published.fits if published else [])
    manifest, reopen = model.metadata | {"as_of": str(events.timeline.as_of)}, partial(loaded, step, published)
    yield LoadedVersion(events, *open_models(model.folder), manifest, vectors, step.out / FITS, reopen, earlier)


def _tested(backtest: dict[str, Any]) -> Metadata:
    """The main score, and the lead over the baseline."""
    [(rule, lead)] = backtest["leads"].items()
    scores = {
        prefix + lead["score"]: backtest["scores"][name][lead["score"]]
        for prefix, name in {"": "profile", "baseline_": rule}.items()
    }
    return {
        name: round(value, 4) for name, value in (scores | {"lead_low": lead["low"], "lead_high": lead["high"]}).items()
    }


def _answered(output: AssetOutput) -> Verdict:
    if FAILURE in output.metadata:
        return Verdict(
            False, f"{output.folder.name} failed, so this version goes without it. {output.metadata[FAILURE]}"
        )
    return Verdict(True, f"It has {output.metadata['rows']:,} rows.")


def _ranks_well(output: AssetOutput, settings: Config) -> Verdict:
    found, name = output.metadata, output.folder.name
    if "lead_low" not in found:
        return Verdict(FAILURE in found, f"{name} has no backtest: there is too little history for one.")
    score = next(each for each in ("auroc", "rmse", "mae") if each in found)
    is_behind = found["lead_high"] < 0 if score == "auroc" else found["lead_low"] > 0
    is_guesswork = found.get("auroc", 1) < settings.checks.min_auroc
    ours, theirs = found[score], found[f"baseline_{score}"]
    said = f"{name} has an {score.upper()} of {ours:.3f} in its backtest, and its baseline {theirs:.3f}."
    return Verdict(not (is_behind or is_guesswork), said + " That is little better than chance." * is_guesswork)


ANSWERED = Check("answered", "It could be worked out.", _answered, blocking=False)
_RANKS_WELL = Check(
    "tested", "In its backtest, it beats chance and is not behind its baseline.", _ranks_well, blocking=False
)
