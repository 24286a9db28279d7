"""The checks that stand between a training and the publish."""

from ubp_platform.defs.asset import Check, Verdict
from ubp_platform.defs.data_checks import OTHER_SHOP
from ubp_platform.defs.run import Run
from ubp_platform.evaluation.findings import BASELINES, TASK_NAMES, Findings
from ubp_platform.schema import FINAL

COMPARISON_FILE = "comparison.json"


def _findings(run: Run) -> Findings:
    return Findings.read(run.cache.root)


def _above_chance(run: Run) -> Verdict:
    checks, mean = run.settings.checks, _findings(run).vectors["means"][FINAL]
    passed = not checks.metric_floors or (mean["auroc"] >= checks.min_auroc and mean["low"] > 0.5)
    found = f"{mean['auroc']:.4f} ({mean['low']:.4f} to {mean['high']:.4f})"
    needs = f"It must reach checks.min_auroc, which is {checks.min_auroc}, and its interval must be above 0.5."
    return Verdict(passed, f"The mean AUROC is {found}. {needs}")


def _not_clearly_below(run: Run, lead: dict[str, float], other: str, setting: str) -> Verdict:
    """It fails if the gap is over the limit, and significant."""
    if reason := _findings(run).too_few_buyers:
        return Verdict(True, reason)
    limit = getattr(run.settings.checks, setting)
    return Verdict(
        not run.settings.checks.metric_floors or lead["auroc"] >= -limit or lead["high"] >= 0,
        f"The mean AUROC differs from that of {other} by {lead['auroc']:+.4f} ({lead['low']:+.4f} to "
        f"{lead['high']:+.4f}); checks.{setting} is {limit}.",
    )


def _beats_features(run: Run) -> Verdict:
    lead = _findings(run).vectors["leads"]["aggregated_features"]
    return _not_clearly_below(run, lead, "the 166 features", "max_drop_from_features")


def _beats_baselines(run: Run) -> Verdict:
    found = _findings(run)
    name = found.strongest_baseline
    return _not_clearly_below(run, found.vectors["leads"][name], BASELINES[name], "max_drop_from_baselines")


def _beats_trees(run: Run) -> Verdict:
    leads = _findings(run).prediction_leads
    verdicts = [
        _not_clearly_below(run, leads[task], f"the baseline trees on {TASK_NAMES[task]}", "max_drop_from_baselines")
        for task in sorted(leads, key=lambda task: leads[task]["auroc"])
    ]
    return min(verdicts, key=lambda verdict: verdict.passed, default=Verdict(True, "No prediction can be scored."))


def _not_worse(run: Run) -> Verdict:
    lead = run.cache.record("backtest_alignment").metadata.get("lead")
    if not lead:
        return Verdict(True, "There is no published model that can be compared on this hold-out.")
    return _not_clearly_below(run, lead, "the published model's backtest", "max_drop_from_published")


def compatible(alignment: str) -> Check:
    def judge(run: Run) -> Verdict:
        found, checks = run.cache.record(alignment).metadata, run.settings.checks
        if "compatibility_loss" not in found:
            return Verdict(True, "There are no published vectors to stay compatible with.")
        passed = not checks.metric_floors or found["compatibility_loss"] <= checks.max_compatibility_loss
        return Verdict(
            passed,
            f"A churn model fitted to the published vectors loses {found['compatibility_loss']:.4f} AUROC on the new "
            f"ones; checks.max_compatibility_loss is {checks.max_compatibility_loss}. Neighbour overlap is "
            f"{found['neighbour_overlap']:.2f} and drift {found['drift']:.3f}." + ("" if passed else f" {OTHER_SHOP}"),
        )

    return Check("compatible", "A model fitted to the published vectors still works on the new ones.", judge)


EVALUATION_CHECKS = (
    Check("above_chance", "The final vector's mean AUROC reaches checks.min_auroc.", _above_chance),
    Check("beats_features", "The final vector is not clearly worse than the 166 features alone.", _beats_features),
    Check("beats_baselines", "The final vector is not clearly worse than the strongest baseline.", _beats_baselines),
    Check("not_worse", "The new recipe is not clearly worse than the published one.", _not_worse),
)
PREDICTION_CHECKS = (Check("beats_trees", "No prediction is clearly worse than the baseline trees'.", _beats_trees),)
