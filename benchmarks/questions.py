"""A shop's own questions: each one's backtest."""

from contextlib import suppress
from typing import Any

import ubp_platform
from benchmarks.logs import Log
from ubp_platform.api import Profiles
from ubp_platform.schema import QUESTIONS


def questions(log: Log) -> dict[str, Any]:
    """A question that the log cannot answer, as for want of categories, is left out."""
    profiles, figures = _published(log), {}
    for question, days in [*((question, None) for question in QUESTIONS), ("net_spend", 14)]:
        with suppress(ubp_platform.UbpError):
            facts = profiles.backtest(question, horizon_days=days)
            figures[f"{question}, {facts['horizon_days']} days"] = {
                key: facts[key] for key in ("tested_examples", "scores", "leads")
            }
    return figures


def _published(log: Log) -> Profiles:
    if not (log.folder / "workspace/published/current").exists():
        log.run("ubp", "run")
    return ubp_platform.open(log.folder / "workspace", log.folder / "ubp.toml")
