"""The checks that stand between a training and the publish."""

from ubp_platform.config import Config
from ubp_platform.defs.asset import Check, Verdict
from ubp_platform.defs.data_checks import OTHER_SHOP
from ubp_platform.evaluation.findings import BASELINES, TASK_NAMES, Findings
from ubp_platform.evaluation.intervals import Estimate
from ubp_platform.files import read_json
from ubp_platform.schema import FINAL
from ubp_platform.store.cache import AssetOutput

COMPARISON_FILE, SCORES_FILE = "comparison.json", "evaluation.json"
MIN_PROBED_BUYERS = 100  # a probe learns each product from its own few buyers, where the baseline's trees pool them all


def findings_of(evaluation: AssetOutput) -> Findings:
    return Findings(read_json(evaluation.folder / SCORES_FILE), {})


def _above_chance(output: AssetOutput, settings: Config) -> Verdict:
    checks, mean = settings.checks, findings_of(output).vectors["means"][FINAL]
    passed = not checks.metric_floors or (mean["auroc"] >= checks.min_auroc and mean["low"] > 0.5)
    found = f"{mean['auroc']:.4f} ({mean['low']:.4f} to {mean['high']:.4f})"
    needs = f"It must reach checks.min_auroc, which is {checks.min_auroc}, and its interval must be above 0.5."
    return Verdict(passed, f"The mean AUROC is {found}. {needs}")


def not_clearly_below(found: Findings, settings: Config, lead: Estimate, other: str, setting: str) -> Verdict:
    """It fails if the gap is over the limit, and significant."""
    if found.too_few_buyers:
        return Verdict(True, found.too_few_buyers)
    limit = getattr(settings.checks, setting)
    return Verdict(
        not settings.checks.metric_floors or lead["auroc"] >= -limit or lead["high"] >= 0,
        f"The mean AUROC differs from that of {other} by {lead['auroc']:+.4f} ({lead['low']:+.4f} to "
        f"{lead['high']:+.4f}); checks.{setting} is {limit}.",
    )


def _beats_features(output: AssetOutput, settings: Config) -> Verdict:
    found = findings_of(output)
    lead = found.vectors["leads"]["aggregated_features"]
    return not_clearly_below(found, settings, lead, "the 166 features", "max_drop_from_features")


def _beats_baselines(output: AssetOutput, settings: Config) -> Verdict:
    found = findings_of(output)
    name = found.strongest_baseline
    if not found.too_few_buyers and (buyers := found.vectors.get("buyers", MIN_PROBED_BUYERS)) < MIN_PROBED_BUYERS:
        return Verdict(True, f"Only {buyers} customers bought in a hold-out window, which is too few to stop a run on.")
    return not_clearly_below(found, settings, found.vectors["leads"][name], BASELINES[name], "max_drop_from_baselines")


def _beats_trees(output: AssetOutput, settings: Config) -> Verdict:
    found = Findings({"buyers": output.metadata["buyers"]}, read_json(output.folder / SCORES_FILE))
    verdicts = [
        not_clearly_below(found, settings, lead, f"the baseline trees on {TASK_NAMES[task]}", "max_drop_from_baselines")
        for task, lead in sorted(found.prediction_leads.items(), key=lambda each: each[1]["auroc"])
    ]
    return min(verdicts, key=lambda verdict: verdict.passed, default=Verdict(True, "No prediction can be scored."))


def _not_worse(output: AssetOutput, settings: Config, backtest_model: AssetOutput) -> Verdict:
    lead = read_json(backtest_model.folder / "alignment" / COMPARISON_FILE).get("lead")
    other = "the published model's backtest"
    if not lead:
        return Verdict(True, "There is no published model that can be compared on this hold-out.")
    return not_clearly_below(findings_of(output), settings, lead, other, "max_drop_from_published")


def _compatible(output: AssetOutput, settings: Config) -> Verdict:
    found, checks = output.metadata, settings.checks
    if "compatibility_loss" not in found:
        return Verdict(True, "There are no published vectors to stay compatible with.")
    passed = not checks.metric_floors or found["compatibility_loss"] <= checks.max_compatibility_loss
    return Verdict(
        passed,
        f"A churn model fitted to the published vectors loses {found['compatibility_loss']:.4f} AUROC on the new "
        f"ones; checks.max_compatibility_loss is {checks.max_compatibility_loss}. Neighbour overlap is "
        f"{found['neighbour_overlap']:.2f} and drift {found['drift']:.3f}." + ("" if passed else f" {OTHER_SHOP}"),
    )


COMPATIBLE = Check("compatible", "A model fitted to the published vectors still works on the new ones.", _compatible)
EVALUATION_CHECKS = (
    Check("above_chance", "The final vector's mean AUROC reaches checks.min_auroc.", _above_chance),
    Check("beats_features", "The final vector is not clearly worse than the 166 features alone.", _beats_features),
    Check("beats_baselines", "The final vector is not clearly worse than the strongest baseline.", _beats_baselines),
    Check("not_worse", "The new recipe is not clearly worse than the published one.", _not_worse),
)
PREDICTION_CHECKS = (Check("beats_trees", "No prediction is clearly worse than the baseline trees'.", _beats_trees),)
