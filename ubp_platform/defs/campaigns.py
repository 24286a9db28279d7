"""The campaigns and their results, as two tables of each version. Neither names a customer."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.answers import ANSWERED, or_failure
from ubp_platform.defs.asset import Asset, Step, asset
from ubp_platform.store.cache import Metadata
from ubp_platform.store.campaign_files import CONTROL, Record, by_start
from ubp_platform.warehouse.tables import TABLE_FILE

_ARMS = pl.Schema(
    {"campaign": pl.String, "start": pl.Date, "horizon_days": pl.Int64, "offer": pl.String, "customers": pl.Int64}
    | dict.fromkeys(["cost", "share", "margin"], pl.Float64)
)
_RESULTS = pl.Schema(
    dict.fromkeys(["campaign", "offer", "against", "measure"], pl.String)
    | dict.fromkeys(["days_seen", "horizon_days", "customers"], pl.Int64)
    | dict.fromkeys(["mailed", "control", "lift", "low", "high"], pl.Float64)
    | {"verdict": pl.String}
)


def campaigns(step: Step, campaign_records: list[Record]) -> Metadata:
    """Each campaign's arms, with their sizes and costs."""

    def rows() -> Iterator[dict[str, Any]]:
        for record in by_start(campaign_records):
            facts, offers = record.facts, record.members["offer"].fill_null(CONTROL)
            for name, costs in ({CONTROL: {}} | facts["offers"]).items():
                named = {"campaign": facts["name"], "start": record.start, "offer": name}
                yield facts | costs | named | {"customers": (offers == name).sum()}

    return _written(step, rows(), _ARMS)


def campaign_results(step: Step, campaign_records: list[Record]) -> Metadata:
    """Each offer's lift so far in profit, spend and purchase rate, against the control and each other offer."""

    def rows() -> Iterator[dict[str, Any]]:
        if not campaign_records:  # the statistics are slow to import
            return
        from ubp_platform.marketing.campaigns.report import MEASURES, days_seen, report

        timeline = step.warehouse.timeline
        for record in by_start(campaign_records):
            if days_seen(record, timeline.as_of) > 0 and record.start >= timeline.first_day:
                found = report(record, step.warehouse, others=[])
                for each in found["comparisons"]:
                    for measure in filter(each.get, MEASURES):
                        yield found | each | each[measure] | {"campaign": found["name"], "measure": measure}

    return _written(step, rows(), _RESULTS)


def _written(step: Step, rows: Iterator[dict[str, Any]], schema: pl.Schema) -> Metadata:
    def write() -> Metadata:
        table = pl.DataFrame([[row.get(name) for name in schema] for row in rows], schema, orient="row")
        table.write_parquet(step.out / TABLE_FILE)
        return {}

    return or_failure(step, write)


def assets(settings: Config) -> list[Asset]:
    reads = ("campaigns", "events", "event_counts", "timeline", *["client_aliases"] * settings.source.links_customers)
    return [
        asset("marketing", checks=(ANSWERED,), is_optional=True)(campaigns),
        asset("marketing", checks=(ANSWERED,), is_optional=True, reads=reads, settings=("source",))(campaign_results),
    ]
