"""What tiny.toml does for the networks, for all that has no setting. Each process that runs a test imports it."""

import os

from dagster._core.storage.event_log.sqlite import sqlite_event_log

from ubp_platform.evaluation import baseline_trees, probes
from ubp_platform.tasks import propensity, recommend

propensity.CUTOFFS, propensity.LEVEL_PAIRS, recommend.CUTOFFS = 3, 5_000, 2
baseline_trees.PAIRS_PER_SIDE, probes.MAX_PROBES = 1_500, 2

# The tests kill processes, and not the power.
os.fsync = lambda descriptor: None
# Dagster makes an engine for every event, and so compiles each statement anew.
_create_engine, _engines = sqlite_event_log.create_engine, {}


def _kept_engine(url, **options):
    if url not in _engines:
        _engines[url] = _create_engine(url, **options)
    return _engines[url]


sqlite_event_log.create_engine = _kept_engine
