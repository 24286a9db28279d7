import re
import shutil

from support import PUBLISHED_AS_OF

from ubp_platform.evaluation import few_labels
from ubp_platform.evaluation.feature_names import in_words
from ubp_platform.evaluation.findings import Findings
from ubp_platform.evaluation.holdout import Holdout
from ubp_platform.files import read_json, write_json
from ubp_platform.schema import FINAL


def lead(auroc, spread):
    return {"auroc": auroc, "low": auroc - spread, "high": auroc + spread}


def test_the_report_is_one_file_that_opens_with_its_verdict(published):
    page = (published.current / "report.html").read_text()
    opening = page[: page.index("<h2")]
    assert all(sentence in opening for sentence in Findings.read(published.current / "model").verdict())
    assert published.json("manifest")["model_version"] in opening and PUBLISHED_AS_OF in opening
    assert "a simulated log" in page and "Decayed counts + SVD" in page and "data:image/" in page
    assert "are of size 1." in page and "Contrastive transformer, 40 steps" in page
    assert "Too few customers bought in the hold-out to try this" in page
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)


def test_the_report_scores_new_questions_on_few_labels(shop, monkeypatch):
    monkeypatch.setattr(few_labels, "LABELLED", (30,))
    monkeypatch.setattr(few_labels, "MIN_SCORED", 20)
    shutil.rmtree(shop.workspace / "build/evaluation")
    shop.build().ensure(["evaluation"])
    [found] = Findings.read(shop.workspace / "build").vectors["few_labels"]
    assert found["means"][FINAL]["auroc"] > 0.55
    shop.ubp("run")
    page = (shop.current / "report.html").read_text()
    assert "AUROC with 30 answers" in page and "<td>Tries the most new products" in page
    assert "Spends most on a line</i> is left out" in page  # the log has no amounts


def test_in_a_log_of_orders_alone_churn_counts_once(published):
    events = published.build().warehouse
    orders_alone = events.replacing({"event_counts": events.read("event_counts").filter(event_type="purchase")})
    for log, counted in ((events, True), (orders_alone, False)):
        names = [task.name for task in Holdout.read(log).averaged_tasks]
        assert "churn" in names and ("conversion" in names) == counted


def test_every_important_feature_has_a_name_in_words(published):
    events = published.build().warehouse
    columns = set(events.read("feature_importance")["feature"])
    names = {in_words(column, events.read("top_values")) for column in columns}
    assert len(names) > 200 and not [name for name in names if "_" in name]


def test_the_baselines_are_strong_and_their_checks_can_fail(shop):
    found = Findings.read(shop.current / "model")
    assert found.vectors["means"]["counts_and_svd"]["auroc"] > found.vectors["means"]["recency_only"]["auroc"]
    assert all(scores["baseline_auroc"] > 0.7 for scores in found.predictions.values())

    for asset, check in {"evaluation": "beats_baselines", "prediction_evaluation": "beats_trees"}.items():
        assert shop.build().verdicts(asset)[check].passed
        file = shop.workspace / "build" / asset / "evaluation.json"
        scores = read_json(file)
        if asset == "evaluation":
            scores["leads"][found.strongest_baseline] = lead(-0.05, 0.01)
        else:
            scores["propensity_sku"]["lead"] = lead(-0.05, 0.01)
        write_json(file, scores)
        assert not shop.build().verdicts(asset)[check].passed


def test_a_handful_of_buyers_gives_no_verdict_and_blocks_nothing(shop):
    file = shop.workspace / "build/evaluation/evaluation.json"
    scores = read_json(file)
    assert scores["buyers"] > 30
    scores["leads"]["aggregated_features"] = lead(-0.05, 0.01)
    for buyers, passed in {30: False, 29: True}.items():
        write_json(file, scores | {"buyers": buyers})
        assert shop.build().verdicts("evaluation")["beats_features"].passed == passed
    assert "Only 29" in (verdict := " ".join(Findings.read(file.parents[1]).verdict())) and "AUROC" not in verdict
