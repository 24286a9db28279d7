"""The asset `audiences`: tonight's members of each saved audience."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ubp_platform.config import Config
from ubp_platform.config.tasks import table_name
from ubp_platform.defs.answers import ANSWERED, candidate_vectors, loaded, or_failure, read_by_answers
from ubp_platform.defs.asset import Asset, Check, Step, Verdict, asset
from ubp_platform.errors import UbpError
from ubp_platform.sources.aliases import published_customers
from ubp_platform.sources.customer_ids import CustomerIds
from ubp_platform.store.audience_files import SavedAudience
from ubp_platform.store.cache import FAILURE, AssetOutput, Metadata
from ubp_platform.store.version import Version
from ubp_platform.warehouse.engine import Warehouse
from ubp_platform.warehouse.tables import TABLE_FILE

if TYPE_CHECKING:
    from ubp_platform.marketing.audiences.filters import Selector

_TABLES = ("net_spend_predictions", "next_order")  # which it works out for itself, unless they are nightly


def audiences(
    step: Step,
    audience_records: list[SavedAudience],
    published: Version | None,
    segment_centres: Path,
    forgotten: list[str],
    source_files: list[Any],
) -> Metadata:
    """The members of each saved audience, without those who have opted out."""

    def write() -> Metadata:
        events, tables, problems = step.warehouse, dict[str, str](), []
        parts = [events.scan("snapshots").select(audience=pl.lit(""), client_id="client_id").head(0).collect()]
        if audience_records:
            from ubp_platform.marketing.audiences.filters import Filters

            ids = customer_ids(events)
            barred = ids.opted_out(step.settings.marketing.opt_outs, forgotten)
            with _selectors(step, published, segment_centres) as selector_for:
                for saved in audience_records:
                    try:
                        name, filters = saved.facts["name"], Filters.of(saved.facts["filters"])
                        seeds = None if saved.seeds is None else ids.spelt(saved.seeds)
                        members = selector_for(set(filters.where)).members(filters, seeds, barred)
                    except UbpError as error:
                        problems.append(f"{saved.folder.name} could not be worked out. {error}")
                    else:
                        parts.append(members.select("client_id").select(audience=pl.lit(name), client_id="client_id"))
                        tables[saved.folder.name] = name
        pl.concat(parts).write_parquet(step.out / TABLE_FILE)
        return {"tables": tables, "problems": problems}

    return or_failure(step, write)


def customer_ids(events: Warehouse) -> CustomerIds:
    known = events.read("snapshots")["client_id"].cast(pl.String)
    return CustomerIds(known, events.config.source, partial(published_customers, events))


@contextmanager
def _selectors(step: Step, published: Version | None, centres: Path) -> Iterator[Callable[[set[str]], "Selector"]]:
    """What takes a fit, or a search of the vectors, is worked out only if some audience needs it."""
    from ubp_platform.marketing.audiences.customers import FITTED, CustomerTable
    from ubp_platform.marketing.audiences.filters import Selector
    from ubp_platform.marketing.audiences.look_alikes import LookAlikes
    from ubp_platform.marketing.segments.centres import segments_of
    from ubp_platform.serving.answers import Answers
    from ubp_platform.serving.nightly import fitted_table

    events, settings = step.warehouse, step.settings
    made = {name for name, output in step.inputs.items() if FAILURE not in output.metadata}
    tasks = {task: events.read(name) for task in settings.tasks if (name := table_name(task)) in made}
    with loaded(step, published) as version, candidate_vectors(step) as (ids, vectors):
        table = CustomerTable.of(
            version.data, version.snapshots(ids["client_id"]), events.read("churn_predictions"), tasks
        )
        has_history = ids.join(version.data.clients, "client_id", maintain_order="left")["events"].to_numpy() > 0
        look_alikes = cache(lambda: LookAlikes(vectors))

        def selector_for(columns: set[str]) -> "Selector":
            nonlocal table
            lacking = columns - set(table.rows.columns)
            if "segment" in lacking:
                segments = segments_of(vectors, version.manifest["model_version"], settings.nightly.segments, centres)
                table = table.with_segments(ids.with_columns(segment=segments))
            for name in (name for name, given in FITTED.items() if lacking & given.keys()):
                is_nightly = name in made and name not in map(table_name, settings.tasks)
                table = table.with_fitted(
                    name, events.read(name) if is_nightly else fitted_table(Answers(version), name, settings)
                )
            return Selector(table, version.data, has_history, look_alikes)

        yield selector_for


def _all_worked_out(output: AssetOutput) -> Verdict:
    problems = output.metadata.get("problems")
    return Verdict(not problems, "\n".join(problems or ["No saved audience was left out."]))


def assets(settings: Config) -> list[Asset]:
    nightly = [name for name in settings.answers if name in (*_TABLES, *map(table_name, settings.tasks))]
    check = Check("complete", "Each saved audience could be worked out.", _all_worked_out, blocking=False)
    return [
        asset(
            "marketing",
            reads=(*read_by_answers(settings), "churn_predictions", *nightly),
            settings=("preset", "seed", "source", "nightly", "marketing", "tasks"),
            files=(settings.marketing.opt_outs,) if settings.marketing.opt_outs else (),
            checks=(ANSWERED, check),
            is_optional=True,
        )(audiences)
    ]
