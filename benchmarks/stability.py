"""What retraining does to the published space."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
from scipy.stats import entropy

from benchmarks.logs import Log
from ubp_platform.config.loader import load_config
from ubp_platform.evaluation.comparison import align_final
from ubp_platform.files import read_json, remove
from ubp_platform.model import fit
from ubp_platform.sources.events import read_events

MAX_WEEKS, FIRST_WEEKS = 52, 10
# A year of default fits would take hours. Shorter trainings differ more from each other, so this is the harder test.
SHORT = {"time": {"encoder_cutoffs": 6, "stack_cutoffs": 3}, "features": {"max_examples": 6_000}} | {
    section: {"max_steps": 30} for section in ("contrastive", "multitask", "propensity", "stack")
}


def retrain(log: Log) -> dict[str, Any]:
    """A model is published five weeks before the log ends. One with another seed and a week more data takes over."""
    side, as_of = log.folder / "earlier", log.backtest().events.timeline.as_of
    remove(side)
    log.run("ubp", "run", "--workspace", side, "--as-of", as_of - timedelta(35))
    log.run("ubp", "run", "--workspace", side, "--as-of", as_of - timedelta(28), UBP_SEED="1")
    model = side / "published/current/model"
    return {part: read_json(model / part / "comparison.json") for part in ("backtest_model/alignment", "alignment")}


def weekly_retrains(log: Log) -> dict[str, Any]:
    """Up to a year of them, each with a new seed and aligned to the one before, as the asset `alignment` does it."""
    settings, scratch = load_config(log.folder / "ubp.toml").changed(**SHORT), log.folder / "scratch"
    timeline, published, weeks = read_events(settings, scratch).timeline, None, []
    count = min(MAX_WEEKS, (timeline.as_of - timeline.first_day).days // 7 - FIRST_WEEKS)
    for week in range(count + 1):
        settings = settings.changed(seed=week, time={"as_of": timeline.as_of - timedelta(weeks=count - week)})
        events = read_events(settings, scratch)
        model = fit(events, events.timeline.holdout_end, settings)
        if published:
            alignment, comparison = align_final(model, published, events)
            vectors = model.embed(events, events.timeline.as_of)["embedding"].to_numpy()
            weeks.append(
                comparison
                | {"rank_before": _effective_rank(vectors), "rank_after": _effective_rank(alignment(vectors))}
            )
            model = replace(model, alignment=alignment)
        published = model
    summaries = {"first": lambda values: values[0], "last": lambda values: values[-1], "median": np.median, "most": max}
    return {
        key: {name: summary([week[key] for week in weeks]) for name, summary in summaries.items()} for key in weeks[0]
    }


def _effective_rank(vectors: np.ndarray) -> float:
    """The exponential of the entropy of the principal components' shares of the variance."""
    return float(np.exp(entropy(np.linalg.eigvalsh(np.cov(vectors.T)).clip(0))))
