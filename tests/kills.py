"""Doing something to a shop in a process of its own, which is sent SIGKILL just before a chosen change to the disk."""

import multiprocessing
import os
import signal
import sys
from itertools import count

from ubp_platform.config.loader import load_config
from ubp_platform.opening import open_to_write
from ubp_platform.schema import FINAL
from ubp_platform.store.warehouse_export import export_warehouse
from ubp_platform.workspace import Workspace

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "support",
        "ubp_platform.defs.launch",
        "ubp_platform.evaluation.report",
        "ubp_platform.legacy.format1.model",
        "ubp_platform.tracking",
        "mlflow",
        "torch._dynamo",
        "kills",
    ]
)
CHANGES = ("os.rename", "os.symlink", "shutil.rmtree", "shutil.copytree")


def build(shop, goal=FINAL, refresh=True, **settings):
    workspace = Workspace(shop.workspace)
    with open_to_write(workspace, load_config(shop.config)):
        (made := shop.build(refresh, **settings)).ensure([goal])
        export_warehouse(workspace, made.run.settings)


def is_killed(work, marker, survives):
    """`survives` is the number of changes that it may make, among those whose paths have the `marker`."""
    process = PROCESSES.Process(target=_until_killed, args=(work, marker, survives))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _until_killed(work, marker, survives):
    changes = count()

    def hook(event, arguments):
        if event in CHANGES and marker in str(arguments) and next(changes) == survives:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    work()
