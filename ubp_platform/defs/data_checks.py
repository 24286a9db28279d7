"""The checks that stand between the source files and any training or embedding."""

from statistics import median

import polars as pl

from ubp_platform.config import Config
from ubp_platform.defs.asset import Check, Verdict
from ubp_platform.history.timeline import DAY, local_time, same_span_in_earlier_weeks, today
from ubp_platform.schema import MALFORMED_REASONS, MAX_DOUBT
from ubp_platform.sources.growth import growth_of, has_stopped
from ubp_platform.sources.quality import gap_notice, reconciled_notice
from ubp_platform.sources.statuses import status_question
from ubp_platform.store.cache import AssetOutput
from ubp_platform.store.version import ACCEPTED, Version
from ubp_platform.warehouse.engine import Warehouse

MIN_ROWS_TO_COMPARE = 100
ACCEPTING = "run once with --accept-changes; in Dagster's launchpad, set accept_changes: true under checks."
OTHER_SHOP = "If this is another shop's log, give it another --workspace."


def unless_accepted(settings: Config, change: str) -> Verdict:
    if settings.checks.accept_changes:
        return Verdict(True, ACCEPTED + change)
    return Verdict(False, f"{change} If that is right, {ACCEPTING} {OTHER_SHOP}")


def _rows_reconcile(output: AssetOutput) -> Verdict:
    found = output.metadata
    read, kept, rejected = found["rows_read"], sum(found["events"].values()), sum(found["rejected"].values())
    return Verdict(read == kept + rejected, f"{read:,} rows were read: {kept:,} kept and {rejected:,} rejected.")


def _few_malformed(output: AssetOutput, settings: Config) -> Verdict:
    found, limit = output.metadata, settings.source.max_malformed_share
    malformed = sum(found["rejected"].get(reason, 0) for reason in MALFORMED_REASONS)
    share = malformed / found["rows_read"]
    headline = f"{malformed:,} rows ({share:.1%}) are malformed; source.max_malformed_share allows {limit:.1%}."
    return Verdict(share <= limit, "\n".join([headline, *found["malformed_examples"] * (share > limit)]))


def _one_currency(output: AssetOutput) -> Verdict:
    currencies = output.metadata["currencies"]
    if len(currencies) < 2:
        return Verdict(True, "The amounts are in one currency.")
    main, other, *_ = currencies
    listed = ", ".join(f"{name} ({rows:,} rows)" for name, rows in currencies.items())
    return Verdict(
        False,
        f"The amounts are in several currencies, and cannot be added up: {listed}. Under [source], give what one unit "
        f'of each is worth, as in exchange_rates = {{ "{other}" = RATE }}; or keep one, with currency = "{main}".',
    )


def _known_statuses(output: AssetOutput) -> Verdict:
    if not (unknown := output.metadata["unknown_statuses"]):
        return Verdict(True, "Every status is known.")
    return Verdict(False, status_question(unknown))


def _all_priced(output: AssetOutput) -> Verdict:
    large = [gap_notice(name, gap) for name, gap in output.metadata["gaps"].items() if gap["share"] > MAX_DOUBT]
    return Verdict(not large, "\n".join(large) or "Blank prices and quantities leave no doubt about the revenue.")


def _orders_reconcile(output: AssetOutput, settings: Config) -> Verdict:
    if not (found := output.metadata["reconciled"]):
        return Verdict(True, "No order states a total to compare with.")
    headline, limit = reconciled_notice(found), settings.source.max_unreconciled_share
    if found["share"] <= limit:
        return Verdict(True, headline)
    advice = (
        f"They differ by {found['share']:.1%} of the totals, and source.max_unreconciled_share allows {limit:.1%}. "
        "Are lines missing or repeated? Or is there a discount or a charge that [source.events.money] does not name?"
    )
    return Verdict(False, "\n".join([headline, *found["examples"], advice]))


def _fresh(
    output: AssetOutput, settings: Config, warehouse: Warehouse, published: Version | None, refreshed: Version | None
) -> Verdict:
    as_of = warehouse.timeline.as_of
    if settings.time.as_of:
        return Verdict(True, "An as-of date is set, so the age of the export does not matter.")
    last_day, limit = as_of - DAY, settings.checks.max_age_days
    if limit and (age := (today(settings.source.timezone) - last_day).days) > limit:
        return Verdict(
            False, f"The export is stale: it ends on {last_day}, {age} days ago, and checks.max_age_days is {limit}."
        )
    # A version may have been made with a day that now waits, by --as-of.
    if published and published.as_of > min(as_of, warehouse.timeline.last_day) + DAY:
        return Verdict(
            False,
            f"The export is stale: it ends on {last_day}, and the published vectors are as of {published.as_of}. "
            f"If that date is wrong, run `ubp rollback`. To go back on purpose, use --as-of. {OTHER_SHOP}",
        )
    if refreshed and not limit and not settings.checks.accept_changes:
        growth = growth_of(as_of, output.metadata, refreshed.manifest.get("growth"))
        if has_stopped(growth, warehouse.read("event_counts")["day"].unique().to_list()):
            return Verdict(
                False,
                f"The export is stale: it has stopped growing. Its last whole day has been {last_day} since "
                f"{local_time(growth['at'], settings.source.timezone):%Y-%m-%d %H:%M}. Unless the shop is shut, "
                "see what has stopped it. If it grows at uneven times, set checks.max_age_days.",
            )
    return Verdict(True, f"The export ends on {last_day}.")


def _usual_volume(output: AssetOutput, settings: Config, warehouse: Warehouse, published: Version | None) -> Verdict:
    if not published or settings.time.as_of:
        return Verdict(True, "There is no earlier export to compare with.")
    found, before = output.metadata, published.manifest["data"]
    total, usual_total = (
        sum(each["events"].values()) + each["rejected"].get("forgotten", 0) for each in (found, before)
    )
    if total < settings.checks.min_volume_share * usual_total:
        return unless_accepted(
            settings, f"The export is far smaller than usual: {total:,} events, against {usual_total:,} last published."
        )
    start, end = published.as_of, warehouse.timeline.as_of
    spans = [(start, end), *same_span_in_earlier_weeks(start, end, weeks=4)]
    sums = [
        pl.col("events").filter(pl.col("day").is_between(*span, "left")).sum().alias(str(number))
        for number, span in enumerate(spans)
    ]
    counts = warehouse.read("event_counts")
    for name, rows in {"purchases": counts.filter(event_type="purchase"), "events": counts}.items():
        new, *earlier = rows.select(sums).row(0)
        usual = median(earlier)
        if usual >= MIN_ROWS_TO_COMPARE and new < settings.checks.min_new_volume_share * usual:
            return unless_accepted(
                settings,
                f"The new part of the export is far smaller than usual: {new:,} {name} since {start}, against "
                f"{usual:,.0f} on the same days of earlier weeks.",
            )
    return Verdict(True, f"{total:,} events, {new:,} of them since the published version.")


def _nothing_odd(output: AssetOutput) -> Verdict:
    found = output.metadata
    warnings = found["warnings"] + [doubt["message"] for doubt in found["doubts"]]
    return Verdict(not warnings, "\n".join(warnings) or "Nothing looks odd.")


CHECKS = (
    Check("rows_reconcile", "Rows read = rows kept + rows rejected.", _rows_reconcile),
    Check("few_malformed", "Malformed rows stay under source.max_malformed_share.", _few_malformed),
    Check("one_currency", "All amounts are in one currency, or have a rate.", _one_currency),
    Check("known_statuses", "Every purchase has a status that is known.", _known_statuses),
    Check("all_priced", "Blank prices and quantities put no more than 1% of the revenue in doubt.", _all_priced),
    Check("orders_reconcile", "The orders' lines add up to their own totals.", _orders_reconcile),
    Check("fresh", "The export still grows, and is no older than the published version.", _fresh),
    Check("usual_volume", "The export, and its new part, are not far smaller than usual.", _usual_volume),
    Check("nothing_odd", "No missing days, bots, doubtful ids or unmapped names.", _nothing_odd, blocking=False),
)
