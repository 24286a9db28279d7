"""How an `Asset` becomes Dagster's, with its lineage, versions and checks."""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from ubp_platform.defs.asset import Asset
from ubp_platform.defs.messages import failed_check, plain_failure, sent_to
from ubp_platform.defs.run import Run
from ubp_platform.errors import printable
from ubp_platform.progress import log
from ubp_platform.store.cache import FAILURE, NOTES, Metadata

_QUOTING_CLIENTS = ("malformed_examples", "doubts", FAILURE)  # the history outlives `ubp forget`
_IN_THE_UI = (
    "If you fix the export, choose Re-execute all, so that it is read again. To change a setting for one run, "
    "choose Open in Launchpad, and put it under resources: settings: config:."
)


def to_dagster(
    asset: Asset, before: Callable[[dg.OpExecutionContext], None] = lambda context: None
) -> dg.AssetsDefinition:
    """The step runs the asset of that name as the run's own settings make it, which may differ from this one."""

    @dg.asset(
        name=asset.name,
        deps=asset.upstream,
        group_name=asset.group,
        description=asset.description,
        code_version=asset.code_version,
        kinds={asset.kind},
        op_tags={"dagster/priority": -1} if asset.needs_all_cores else None,
        required_resource_keys={"run"},
        check_specs=[
            dg.AssetCheckSpec(check.name, asset=asset.name, description=check.description, blocking=check.blocking)
            for check in asset.checks
        ],
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        run: Run = context.resources.run
        with sent_to(context.log), plain_failure():
            before(context.op_execution_context)
            metadata, verdicts = run.materialize(asset.name), run.verdicts(asset.name)
            failed = {check: verdict.message for check, verdict in verdicts.items() if not verdict.passed}
            for check in (check for check in failed if not check.blocking):
                log.warning(failed[check])
        data_version = dg.DataVersion(run.cache.output(asset.name).version)
        yield dg.MaterializeResult(metadata=shown(metadata), data_version=data_version)
        for check, verdict in verdicts.items():
            yield dg.AssetCheckResult(
                check_name=check.name,
                passed=verdict.passed,
                description=printable(verdict.message),
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            )
        # Dagster's own error would name the check, and no more.
        if causes := [failed_check(asset.name, check.name, said) for check, said in failed.items() if check.blocking]:
            raise dg.Failure(
                printable("\n".join([*causes, f"Nothing was published. {_IN_THE_UI}"])), allow_retries=False
            )

    return compute


def shown(metadata: Metadata) -> dict[str, Any]:
    def value_of(key: str, value: Any) -> Any:
        if key == "verdict":
            return dg.MetadataValue.md("\n\n".join(map(_narrow, [value] if isinstance(value, str) else value)))
        if key.endswith("_url"):
            return dg.MetadataValue.url(value)
        return dg.MetadataValue.path(value) if isinstance(value, Path) else value

    kept = {key: value_of(key, value) for key, value in metadata.items() if key not in (*_QUOTING_CLIENTS, NOTES)}
    return {"dagster/row_count" if key == "rows" else key: value for key, value in kept.items()}


def _narrow(paragraph: str) -> str:
    """The page's table grows as wide as its longest link, and a line that wraps only there runs out of sight."""
    return "  \n".join(textwrap.wrap(paragraph, width=48))
