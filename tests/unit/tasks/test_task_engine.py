"""The engine, on tasks whose answers are known."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

from ubp_platform.errors import UbpError
from ubp_platform.tasks.engine import FittedTask, Task, TrainingSet, draw_examples, fit_examples, fit_task


@dataclass(frozen=True)
class Made(Task):
    """At each cut-off, the target follows one feature: by `rule(signal, day)`."""

    rule: object
    days: tuple = (10, 20)

    lacks = "There is no example."

    def cutoffs(self, shop):
        return self.days

    def examples(self, at, rng):
        signal = rng.random(400)
        return self.rule({"signal": signal, "constant": np.ones(400)}, at.day)


SHOP, ENDS = SimpleNamespace(seed=0), {"signal": np.array([0.1, 0.9])}


def test_the_trees_read_the_features_that_vary_and_come_back_from_disk(tmp_path):
    fitted = fit_task(Made(14, lambda features, day: TrainingSet(features, features["signal"] > 0.5)), SHOP)
    replace(fitted, state={"level": 2}).save(tmp_path)
    loaded = FittedTask.load(tmp_path)
    assert loaded.trees.feature_name() == ["signal"] and loaded.state == {"level": 2}
    assert loaded.probability(ENDS).tolist() == fitted.probability(ENDS).tolist() == pytest.approx([0, 1], abs=0.1)


def test_an_offset_or_a_scale_is_not_learned():
    def rule(features, day):
        return TrainingSet(features, 300 * features["signal"], scale=100 * features["signal"])

    task = Made(14, rule)
    scaled = task.fit(SHOP, task.drawn(SHOP), objective="tweedie")
    assert np.exp(scaled.score(ENDS)) == pytest.approx([3, 3], rel=0.01)
    known = Made(
        14,
        lambda features, day: TrainingSet(
            features, features["signal"] > 0.5, offset=np.where(features["signal"] > 0.5, 9, -9)
        ),
    )
    assert fit_task(known, SHOP).score(ENDS) == pytest.approx([0, 0], abs=0.1)


def test_older_examples_weigh_less_where_a_task_has_a_half_life():
    class Fading(Made):
        half_life_days = 10

    task = Fading(14, lambda features, day: TrainingSet(features, np.full(400, day == 20), np.ones(400)))
    assert fit_task(task, SHOP).probability(ENDS) == pytest.approx([2 / 3, 2 / 3], abs=0.1)


def test_each_task_gets_its_own_cutoffs_and_one_with_no_example_says_so():
    def rule(features, day):
        return TrainingSet(features, features["signal"])

    one, other, none = draw_examples([Made(14, rule), Made(14, rule, (20, 30)), Made(14, lambda *_: None)], SHOP)
    assert (set(one.day), set(other.day), none) == ({10, 20}, {20, 30}, None)
    with pytest.raises(UbpError, match="There is no example"):
        fit_task(Made(14, rule, ()), SHOP)


@pytest.mark.parametrize("leaves", [2, 8, 16, 31])
def test_contributions_are_lightgbms_shap_values_summed_by_group(leaves):
    rng = np.random.default_rng(leaves)
    matrix = np.where(rng.random((3_000, 4)) < 0.1, np.nan, rng.normal(size=(3_000, 4))).astype(np.float32)
    features, groups = dict(zip("abcd", matrix.T, strict=True)), np.eye(3)[[0, 1, 1, 2]]
    target = np.nansum(matrix, 1) * rng.normal(1, 1, 3_000) > 0
    fitted = fit_examples(TrainingSet(features, target), 0, rounds=12, num_leaves=leaves)
    wanted = fitted.trees.predict(matrix, pred_contrib=True)[:, :-1] @ groups
    assert fitted.contributions(features, groups)[:, 0] == pytest.approx(wanted)
