"""How an `Asset` becomes Dagster's, with its lineage, versions and checks."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from ubp_platform.defs.asset import Asset
from ubp_platform.defs.messages import plain_failure, sent_to
from ubp_platform.defs.run import Run
from ubp_platform.errors import printable
from ubp_platform.progress import log
from ubp_platform.store.cache import NOTES, Metadata

_QUOTING_CLIENTS = ("malformed_examples", "doubts")  # the history outlives `ubp forget`


def to_dagster(
    asset: Asset, materialize: Callable[[dg.AssetExecutionContext, Run], Metadata] | None = None
) -> dg.AssetsDefinition:
    @dg.asset(
        name=asset.name,
        deps=asset.upstream,
        group_name=asset.group,
        description=asset.description,
        code_version=asset.code_version,
        kinds={asset.kind},
        required_resource_keys={"run"},
        check_specs=[
            dg.AssetCheckSpec(check.name, asset=asset.name, description=check.description, blocking=check.blocking)
            for check in asset.checks
        ],
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        run: Run = context.resources.run
        with sent_to(context.log), plain_failure():
            metadata = materialize(context, run) if materialize else asset.materialize(run)
            verdicts = {check: check.judge(run) for check in asset.checks}
            for check, verdict in verdicts.items():
                if not verdict.passed and not check.blocking:
                    log.warning(verdict.message)
        data_version = dg.DataVersion(run.cache.record(asset.name).version)
        yield dg.MaterializeResult(metadata=shown(metadata), data_version=data_version)
        for check, verdict in verdicts.items():
            yield dg.AssetCheckResult(
                check_name=check.name,
                passed=verdict.passed,
                description=printable(verdict.message),
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            )

    return compute


def shown(metadata: Metadata) -> dict[str, Any]:
    def value_of(key: str, value: Any) -> Any:
        if key.endswith("_url"):
            return dg.MetadataValue.url(value)
        return dg.MetadataValue.path(value) if isinstance(value, Path) else value

    kept = {key: value_of(key, value) for key, value in metadata.items() if key not in (*_QUOTING_CLIENTS, NOTES)}
    return {"dagster/row_count" if key == "rows" else key: value for key, value in kept.items()}
