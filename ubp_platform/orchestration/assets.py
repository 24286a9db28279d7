"""Each step as a Dagster asset, with its checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from ubp_platform.errors import UbpError, explained
from ubp_platform.pipeline.step import Build, Metadata, Step, Verdict
from ubp_platform.schema import FINAL


def step_asset(step: Step) -> dg.AssetsDefinition:
    @dg.asset(
        name=step.name,
        deps=step.deps,
        group_name=step.group,
        description=step.description,
        kinds={step.kind},
        required_resource_keys={"build"},
        check_specs=[
            dg.AssetCheckSpec(check.name, asset=step.name, description=check.description, blocking=check.blocking)
            for check in step.checks
        ],
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        build = _reporting(context.resources.build, context.log)
        if step.name in build.steps:
            with plain_failure():
                metadata = _run(build, step)
                verdicts = [(check, check.judge(build)) for check in step.checks]
            outcome = "still valid" if metadata["reused"] else f"built in {metadata['seconds']} s"
        else:
            outcome = "left out until a retrain, since the published model does not have it"
            metadata, verdicts = {"skipped": True}, [(check, Verdict(True, outcome)) for check in step.checks]
        context.log.info(f"{step.name}: {outcome}")
        yield dg.MaterializeResult(metadata=_shown(metadata))
        for check, verdict in verdicts:
            if not verdict.passed and not check.blocking:
                build.report(f"Warning: {verdict.message}")
            yield dg.AssetCheckResult(
                check_name=check.name,
                passed=verdict.passed,
                description=verdict.message,
                severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            )

    return materialize


def final_asset(step: Step, run_upstream: Callable[[dg.DagsterInstance], None]) -> dg.AssetsDefinition:
    """Dagster builds only what is selected, so when this asset is selected alone it runs the rest as a child run."""

    @dg.op(ins={dep: dg.In(dg.Nothing) for dep in step.deps}, out=dg.Out(dg.Nothing), required_resource_keys={"build"})
    def build_upstream(context: dg.OpExecutionContext) -> None:
        if context.run.asset_selection == {dg.AssetKey(FINAL)}:
            run_upstream(context.instance)

    @dg.op(ins={"upstream": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing), required_resource_keys={"build"})
    def publish(context: dg.OpExecutionContext) -> dg.Output[None]:
        build = _reporting(context.resources.build, context.log)
        with plain_failure():
            metadata = _run(build, step)
        context.log.info(f"Published version {metadata['version']} at {build.workspace.current}")
        return dg.Output(None, metadata=_shown(metadata))

    @dg.graph(name=FINAL, ins={dep: dg.GraphIn() for dep in step.deps})
    def graph(**upstream: Any) -> Any:
        return publish(build_upstream(**upstream))

    return dg.AssetsDefinition.from_graph(
        graph,
        keys_by_input_name={dep: dg.AssetKey(dep) for dep in step.deps},
        group_name=step.group,
        descriptions_by_output_name={"result": step.description},
    )


def _run(build: Build, step: Step) -> Metadata:
    """A published model may read a block that has been turned off since, and so is no asset."""
    build.ensure(set(build.steps[step.name].deps) - set(step.deps))
    return build.run(step.name)


def failure_message(events: Any) -> str:
    """Why a run failed, in the words of its failed checks or of its first error."""
    checks = [event.event_specific_data for event in events if event.event_type_value == "ASSET_CHECK_EVALUATION"]
    if failed := [check for check in checks if not check.passed and check.severity == dg.AssetCheckSeverity.ERROR]:
        lines = [
            f"The check {check.check_name} of {check.asset_key.path[-1]} failed. {check.description}"
            for check in failed
        ]
        return "\n".join([*lines, "Nothing was published."])
    for event in events:
        if error := getattr(event.event_specific_data, "error", None):
            while error.cause and error.cls_name != "Failure":
                error = error.cause
            text = error.message.partition(": ")[2].strip() if error.cls_name == "Failure" else error.to_string()
            return str(text)
    return "The run was interrupted."


@contextmanager
def plain_failure() -> Iterator[None]:
    try:
        with explained():
            yield
    except UbpError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def _reporting(build: Build, log: dg.DagsterLogManager) -> Build:
    def report(message: str) -> None:
        (log.warning if message.startswith("Warning") else log.info)(message)

    build.report = report
    return build


def _shown(metadata: Metadata) -> dict[str, Any]:
    def shown(key: str, value: Any) -> Any:
        return dg.MetadataValue.url(value) if key.endswith("_url") else value

    return {"dagster/row_count" if key == "rows" else key: shown(key, value) for key, value in metadata.items()}
