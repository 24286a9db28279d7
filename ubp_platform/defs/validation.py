"""What `ubp validate` and `ubp init` report: the assets that account for the rows, and their checks."""

from typing import Any, NamedTuple

from ubp_platform.config import Config
from ubp_platform.defs.run import Run
from ubp_platform.errors import UbpError
from ubp_platform.sources.quality import require_trainable
from ubp_platform.workspace import Workspace


class ValidationReport(NamedTuple):
    found: dict[str, Any]  # the summary of `data_quality`, or of `conversation_quality`
    failures: list[str]  # of its blocking checks
    shortage: str | None = None  # what more data a training would need

    @property
    def warnings(self) -> list[str]:
        doubts = [doubt["message"] for doubt in self.found.get("doubts", ())]
        return [*self.found["warnings"], *doubts, *filter(None, [self.shortage])]


def report_on(name: str, workspace: Workspace, settings: Config) -> ValidationReport:
    run = Run(workspace, settings.changed(compute={"engine": "local"}))
    run.database = run.warehouse([]).connect()
    failures = list[str]()
    for each in (name, "data_changes") if name == "data_quality" and run.published else (name,):
        if not failures:
            run.build([each])
            verdicts = run.verdicts(each, only_blocking=True).items()
            failures = [f"The check {check.name} failed. {said}" for check, (passed, said) in verdicts if not passed]
    report = ValidationReport(run.cache.output(name).metadata, failures)
    try:
        if name == "data_quality":
            require_trainable(run.warehouse(run.assets))
    except UbpError as shortage:
        return report._replace(shortage=str(shortage))
    return report
