import numpy as np

from ubp_platform.evaluation.few_labels import few_label_scores
from ubp_platform.evaluation.intervals import standing

RNG = np.random.default_rng(0)
TELLING, NOISE = RNG.normal(size=(900, 3)), RNG.normal(size=(900, 300))
ROWS = np.arange(900)


def test_a_vector_that_holds_the_answer_leads_and_noise_is_not_scored_on_its_own_labels():
    [found] = few_label_scores({"ours": TELLING, "noise": NOISE}, {"task": (ROWS, TELLING[:, 0] > 0.5)}, 0)
    assert found["labels"] == 100, "900 customers are too few for 1,000 labels"
    assert found["means"]["ours"]["auroc"] > 0.95 and abs(found["means"]["noise"]["auroc"] - 0.5) < 0.04
    assert standing(found["leads"]["noise"]) == "ahead"


def test_the_scale_of_a_vector_does_not_matter_and_a_task_with_one_answer_is_left_out():
    tasks = {"task": (ROWS, TELLING[:, 0] + NOISE[:, 0] > 0), "constant": (ROWS, ROWS >= 0)}
    [found] = few_label_scores({"ours": TELLING, "scaled": 1_000 * TELLING + 7}, tasks, 0)
    assert list(found["tasks"]) == ["task"] and abs(found["leads"]["scaled"]["auroc"]) < 1e-4
