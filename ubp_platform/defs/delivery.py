"""The asset `delivery`, which follows `final_embedding` where there are outputs."""

from functools import partial

import dagster as dg

from ubp_platform.defs.audiences import customer_ids
from ubp_platform.defs.graph import DELIVERY
from ubp_platform.defs.messages import plain_failure, sent_to
from ubp_platform.defs.run import Run
from ubp_platform.schema import FINAL
from ubp_platform.store.delivery import deliver
from ubp_platform.store.version import Version
from ubp_platform.store.version_data import open_published
from ubp_platform.store.versions import require_current


@dg.asset(name=DELIVERY, deps=[FINAL], group_name="published", required_resource_keys={"run"})
def delivery(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """The current version's vectors and predictions, in each place under [outputs]."""
    run = context.resources.run
    with sent_to(context.log), plain_failure():
        version = require_current(run.workspace)
        deliver(version, run.settings.outputs, partial(_opted_out, run, version))
    places = {name: str(output.path) for name, output in run.settings.outputs.items()}
    return dg.MaterializeResult(metadata={"version": version.name, "as_of": str(version.as_of), "outputs": places})


def _opted_out(run: Run, version: Version) -> list[str]:
    events = open_published(run.workspace, version, run.settings, run.workspace.scratch / "tables")
    return customer_ids(events).opted_out(run.settings.marketing.opt_outs, run.workspace.forgotten())
