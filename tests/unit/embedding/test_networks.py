import math

import numpy as np
import polars as pl
import pytest
import torch
from schedulefree import RAdamScheduleFree
from scipy.special import expit

from ubp_platform.embedding.contrastive.network import nt_xent
from ubp_platform.embedding.history_encoder import softmax_loss
from ubp_platform.embedding.layers import piecewise_linear
from ubp_platform.embedding.multitask.network import ExtractionLevel
from ubp_platform.embedding.pca import PcaProjection
from ubp_platform.embedding.training import Budget, Trainer, seed_step
from ubp_platform.errors import UbpError
from ubp_platform.features.labels import BaseLogits


def test_piecewise_linear_time():
    encoded = piecewise_linear(torch.tensor([0.0, 4.0, 99.0]), torch.tensor([0.0, 1.0, 7.0, 30.0]))
    assert encoded.tolist() == [[0, 0, 0], [1, 0.5, 0], [1, 1, 1]]


def test_a_client_is_not_its_own_negative():
    vectors = torch.tensor([[1.0, 0], [1.0, 0], [0, 1.0]])
    losses = nt_xent(vectors, 3 * vectors, torch.tensor([5, 5, 6]), temperature=0.5)
    one_negative, two_negatives = math.log(1 + math.exp(-2)), math.log(1 + 2 * math.exp(-2))
    assert losses.tolist() == pytest.approx([one_negative, one_negative, two_negatives])


def test_a_task_reads_its_own_and_the_shared_experts_and_the_shared_gate_reads_all():
    level = ExtractionLevel(tasks=2, experts=2, inputs=4, width=3, is_last=False)
    streams = [torch.randn(5, 4, requires_grad=True) for _ in range(3)]

    def reads(output):
        grads = torch.autograd.grad(level(streams)[output].sum(), streams, allow_unused=True)
        return [grad is not None for grad in grads]

    assert [reads(output) for output in range(3)] == [[True, False, True], [False, True, True], [True, True, True]]


def test_the_choice_loss_adds_the_batchs_popularity():
    targets, logits = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]]), torch.zeros(4, 2)
    assert softmax_loss(logits, targets, torch.ones(4)).item() == pytest.approx(
        -0.75 * math.log(0.75) - math.log(0.25) / 4
    )


def test_base_logits_are_each_windows_own_weighted_rates():
    snapshots, targets = pl.DataFrame({"cutoff": [1, 1, 2, 2]}), np.array([[True], [False], [True], [False]])
    base_logits = BaseLogits(snapshots, targets, np.array([100, 100, 100, 300]))
    assert expit(base_logits[np.arange(4)])[:, 0] == pytest.approx([0.5, 0.5, 0.25, 0.25], abs=1e-3)


def test_the_projection_gives_each_part_its_share_of_a_variance_of_one():
    values = torch.randn(200, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7) + 50
    small, large = values.split(3, 1)
    projection = PcaProjection([3, 3], [3, 1], 16)
    projection.fit([small, large])
    alone = projection([small, large.mean(0).expand_as(large)])
    ratios = torch.pdist(alone) / torch.pdist(small)
    assert ratios.std() < 1e-3 * ratios.mean()
    assert [each.var(0).sum() for each in (alone, projection([small, large]))] == pytest.approx([0.75, 1], abs=0.01)


def test_a_projection_takes_in_the_map_that_follows_it():
    torch.manual_seed(0)
    parts, matrix, shift = [torch.randn(50, 6), torch.randn(50, 3)], torch.randn(4, 4), torch.randn(4)
    (projection := PcaProjection([6, 3], [1, 1], 4)).fit(parts)
    expected = projection(parts) @ matrix + shift
    projection.follow_with(matrix, shift)
    torch.testing.assert_close(projection(parts), expected)


def fit_line(trainer, validation_sign=1, steps=40, poison=None):
    x = torch.linspace(-1, 1, 100)[:, None]
    y = torch.where(torch.arange(100)[:, None] % 5 == 0, validation_sign * x, x)
    network = trainer.create(lambda: torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(1, 1)))
    calls = []

    def losses(rows):
        calls.append(rows)
        return {"error": (network(x[rows]) - y[rows]).square().mean() * (math.nan if len(calls) == poison else 1)}

    rows = np.arange(100)
    trainer.fit(
        network,
        RAdamScheduleFree(network.parameters(), lr=0.2),
        lambda rows: (rows,),
        losses,
        rows[rows % 5 > 0],
        rows[::5],
        Budget(99, steps, 20),
    )
    return network


def test_training_stops_early_and_keeps_the_best_weights():
    trainer = Trainer("line")
    network = fit_line(trainer, validation_sign=-1, steps=160)
    x = torch.linspace(-1, 1, 100)[::5, None]
    assert trainer.curve[-1]["step"] < 160
    assert (network(x) + x).square().mean().item() == pytest.approx(min(point["validation"] for point in trainer.curve))


def test_a_nan_stops_training_and_the_checkpoint_resumes_exactly(tmp_path):
    resumable = {"checkpoints": tmp_path, "checkpoint_seconds": 0}
    with pytest.raises(UbpError, match="loss of line is NaN"):
        fit_line(Trainer("line", **resumable), poison=20)
    points = []
    resumed, whole = fit_line(Trainer("line", on_point=points.append, **resumable)), fit_line(Trainer("line"))
    assert points[0]["step"] > 8  # it did not start again
    assert all(torch.equal(one, other) for one, other in zip(resumed.parameters(), whole.parameters(), strict=True))


def test_each_worker_and_step_has_its_own_dropout():
    def mask(step, rank):
        seed_step(step, rank)
        return tuple(torch.nn.functional.dropout(torch.ones(64)).tolist())

    assert len({mask(step, rank) for step in range(4) for rank in range(4)}) == 16 and mask(1, 2) == mask(1, 2)
