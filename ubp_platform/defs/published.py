"""The group `published`: `final_embedding`, which publishes a candidate that has passed its checks."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import dagster as dg
import numpy as np

from ubp_platform.defs.dagster_asset import shown
from ubp_platform.defs.messages import plain_failure, sent_to
from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.findings import Findings
from ubp_platform.progress import log
from ubp_platform.schema import EMBEDDING_WIDTH, FINAL
from ubp_platform.sources.quality import waiting_notice
from ubp_platform.store.ledger import verdict_on
from ubp_platform.store.publishing import publish
from ubp_platform.store.version import Version
from ubp_platform.store.versions import require_current

CODE_VERSION = "1"


Child = Callable[[dg.OpExecutionContext], None]


def final_embedding(upstream: list[str], build: Child, deliver: Child) -> dg.AssetsDefinition:
    """Where this asset is selected alone, child runs `build` those before it, and `deliver` after it."""

    @dg.op(ins={name: dg.In(dg.Nothing) for name in upstream}, out=dg.Out(dg.Nothing), required_resource_keys={"run"})
    def build_upstream(context: dg.OpExecutionContext) -> None:
        if context.run.asset_selection == {dg.AssetKey(FINAL)}:
            build(context)

    @dg.op(
        name="publish",
        ins={"built": dg.In(dg.Nothing)},
        out={"result": dg.Out(dg.Nothing, code_version=CODE_VERSION), "complete": dg.Out(dg.Nothing)},
        required_resource_keys={"run"},
    )
    def publish_candidate(context: dg.OpExecutionContext) -> Any:
        run: Run = context.resources.run
        with sent_to(context.log), plain_failure():
            metadata, version = publish_checked(run), require_current(run.workspace)
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            result = dg.Output(None, "result", metadata, data_version=dg.DataVersion(version.manifest["content"]))
        _link_report(context, metadata["report_url"])
        yield result
        yield _complete(version, run.cache.output("snapshots").metadata["rows"])
        if context.run.asset_selection == {dg.AssetKey(FINAL)}:
            deliver(context)

    check = dg.AssetCheckSpec("complete", asset=FINAL, description="The published files hold every customer's vector.")

    @dg.graph(
        name=FINAL,
        ins={name: dg.GraphIn() for name in upstream},
        out={"result": dg.GraphOut(), check.get_python_identifier(): dg.GraphOut()},
    )
    def graph(**inputs: Any) -> Any:
        published, complete = publish_candidate(build_upstream(**inputs))
        return {"result": published, check.get_python_identifier(): complete}

    return dg.AssetsDefinition.from_graph(
        graph,
        keys_by_input_name={name: dg.AssetKey(name) for name in upstream},
        keys_by_output_name={"result": dg.AssetKey(FINAL)},
        check_specs=[check],
        group_name="published",
        code_versions_by_output_name={"result": CODE_VERSION},
        descriptions_by_output_name={
            "result": "The checked 512-dimension vector of each customer, published atomically to published/current."
        },
    )


def publish_checked(run: Run) -> dict[str, Any]:
    for name in (name for name, each in run.assets.items() if each.is_optional):
        # A task may have been declared since Dagster loaded the definitions.
        if not run.cache.holds(name, run.key(run.assets[name])):
            run.materialize(name)
            for verdict in run.verdicts(name).values():
                if not verdict.passed:
                    log.warning(verdict.message)
    is_new = publish(
        run.workspace, run.warehouse(run.assets), passed_checks(run, run.assets), is_refresh=bool(run.refreshed)
    )
    version, outcome = require_current(run.workspace), "Published" if is_new else "Nothing new to publish"
    log.info(f"{outcome}: version {version.name} is current, in {run.workspace.current}")
    if waiting := version.manifest.get("waiting"):
        log.info(waiting_notice(waiting))
    log.info("\n".join(verdict_on(version)))
    report_url = run.tracker.set_champion(version)
    run.tracker.prune(run.settings.publish.keep_history_days)
    return describe_version(version, report_url) | {"outcome": outcome}


def describe_version(version: Version, report_url: str | None) -> dict[str, Any]:
    """What the asset's page shows. A browser follows no link to a file, so the report is MLflow's copy, if any."""
    manifest, report = version.manifest, version.folder / "report.html"
    means = Findings.read(version.model).vectors["means"]
    scores = [dg.TableRecord({"vector": name, "mean AUROC": round(mean["auroc"], 4)}) for name, mean in means.items()]
    checks = [dg.TableRecord({"check": name, "found": said}) for name, said in manifest.get("checks", {}).items()]
    return shown(
        {
            "rows": len(np.load(version.folder / "client_ids.npy", mmap_mode="r")),
            **{key: manifest[key] for key in ("version", "as_of", "model_version", "fitted_until")},
            "verdict": verdict_on(version),
            "mean_auroc": round(means[FINAL]["auroc"], 4),
            "report_url": report_url or report.as_uri(),
            "report_file": report,
            "scores": dg.MetadataValue.table(scores),
            **({"checks_passed": dg.MetadataValue.table(checks)} if checks else {}),
        }
    )


def passed_checks(run: Run, names: Iterable[str]) -> dict[str, str]:
    """Dagster's checks block only within their own run, and any selection of assets can be run."""
    passed = {}
    for name in names:
        if not run.cache.holds(name, run.key(run.assets[name])):
            raise UbpError(
                f"Nothing was published: {name} is out of date. Materialize {FINAL} alone to build all it needs."
            )
        for check, verdict in run.verdicts(name, only_blocking=True).items():
            if not verdict.passed:
                raise UbpError(f"Nothing was published: the check {check.name} of {name} failed. {verdict.message}")
            # A data check's message may quote customers' rows, which must not outlive `ubp forget` in a manifest.
            passed[f"{name}: {check.name}"] = verdict.message.partition("\n")[0]
    return passed


def _link_report(context: dg.OpExecutionContext, url: dg.UrlMetadataValue) -> None:
    """The report has an address only now. Its page shows no observation, so its last event is repeated with it."""
    last = context.instance.get_latest_materialization_event(dg.AssetKey("report"))
    if last and (built := last.asset_materialization):
        context.log_event(built.with_metadata({**built.metadata, "report_url": url}))


def _complete(version: Version, clients: int) -> dg.AssetCheckResult:
    ids, vectors = (np.load(version.folder / f"{name}.npy", mmap_mode="r") for name in ("client_ids", "embeddings"))
    return dg.AssetCheckResult(
        asset_key=FINAL,
        check_name="complete",
        passed=len(ids) == clients and vectors.shape == (clients, EMBEDDING_WIDTH),
        description=f"It has {len(ids):,} ids and {len(vectors):,} vectors for {clients:,} customers.",
    )
