"""The formulas of the four extra blocks, on cases worked out on paper."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse

from benchmarks.window import repeat_scores
from ubp_platform.embedding.layers import TransformerLayer
from ubp_platform.evaluation.metrics import list_scores
from ubp_platform.features.purchases import Bought
from ubp_platform.methods.buhs.encoder import biased_sample, usual_temperature
from ubp_platform.methods.buhs.network import BuhsNetwork
from ubp_platform.methods.jepa4rec.network import (
    Body,
    FineTuning,
    Pretraining,
    SentenceEncoder,
    Text,
    in_batch_loss,
    masked,
)
from ubp_platform.methods.jepa4rec.sentences import NAME, VALUE, Sentences, hashed_tokens
from ubp_platform.methods.pisa import memory
from ubp_platform.methods.pisa.network import UNKNOWN, PisaNetwork
from ubp_platform.methods.signal_weights import Candidates, weights_for_the_top
from ubp_platform.methods.velf.network import GaussianIds, gaussian_kl

DAY = 86_400


def text_of(ids):
    """Products of one token each."""
    ids = torch.as_tensor(ids)
    return Text(torch.stack([ids, torch.ones_like(ids)], -1)[:, :, None], torch.zeros(*ids.shape, 0))


def pisa_inputs(sessions, base_level=0.0):
    products = torch.tensor([sessions])
    levels = torch.rand(products.shape) * base_level
    return products, levels, torch.zeros(products.shape), products, levels


def test_base_levels_come_from_earlier_sessions_only():
    """Product 5 is bought on days 0, 3 and 4, product 7 on days 0 and 4, and product 9 on day 4 alone."""
    seconds = np.array([0, 600, 3 * DAY, 4 * DAY, 4 * DAY, 4 * DAY + 1_200])
    found = memory.sessions(np.array([5, 7, 5, 5, 7, 9]), seconds, count=3, size=4)
    assert found.products.tolist() == [[5, 7, 0], [5, 0, 0], [5, 7, 9]]
    # On day 4: B(5) = 4^-0.5 + 1^-0.5 and B(7) = 4^-0.5, in days.
    np.testing.assert_allclose(found.base_levels, [[0, 0, 0], [0.5, 0, 0], [0.75, 0.25, 0]], atol=1e-6)
    week_later = np.array([11**-0.5 + 8**-0.5 + 7**-0.5, 11**-0.5 + 7**-0.5, 7**-0.5])
    assert found.remembered[-1].tolist() == [5, 7, 9]
    np.testing.assert_allclose(found.remembered_levels[-1], week_later / week_later.sum(), rtol=1e-5)


def test_spreading_sums_the_normalised_co_occurrences():
    held = sparse.csr_array(np.array([[0, 1, 1, 0]] * 6 + [[0, 1, 0, 1]] * 3, np.float32))
    one_two, one_three = 6 / math.sqrt(9 * 6), 3 / math.sqrt(9 * 3)
    found = memory.spreading(np.array([[1, 2, 3], [2, 3, 0], [1, 0, 0]]), memory.associations(held))
    np.testing.assert_allclose(found, [[one_two + one_three, one_two, one_three], [0, 0, 0], [0, 0, 0]], rtol=1e-6)


def test_a_sessions_weights_are_the_roots_of_its_activations():
    network, products = PisaNetwork(4, 8, 2, [True] * 3), torch.tensor([[[1, 2, 0]]])
    vectors = torch.tensor([[[[1.0, 0], [1, 1], [0, 0]]]])  # each matches the other by 1
    found = network.session_vectors(products, vectors, torch.tensor([[[0.0, 1, 0]]]), torch.tensor([[[-5.0, 2, 0]]]))
    assert found[0, 0].tolist() == pytest.approx([1, 2 / 3], abs=1e-4)  # r is 0.1 and 0.4, so the weights are 1 to 2


def test_the_unknown_product_is_never_a_target():
    torch.manual_seed(0)
    network, is_target = PisaNetwork(5, 8, 2, [True] * 3), torch.ones(1, 2, dtype=torch.bool)

    def losses(second_session):
        torch.manual_seed(0)
        return {
            name: loss.item()
            for name, loss in network.losses(is_target, *pisa_inputs([[2, 3], second_session])).items()
        }

    assert losses([UNKNOWN, UNKNOWN]) == {"ranking": 0, "session": 0}
    assert losses([4, UNKNOWN])["ranking"] == pytest.approx(losses([4, 0])["ranking"]) and losses([4, 0])["ranking"] > 0


@pytest.mark.parametrize("counts", [True, False])
def test_without_the_base_level_neither_the_sessions_nor_the_long_term_read_it(counts):
    torch.manual_seed(0)
    network = PisaNetwork(5, 8, 2, [counts, True, True])
    first, second = (network(*pisa_inputs([[2, 3], [3, 4]], base_level=1)) for _ in range(2))
    assert torch.equal(first, second) != counts


@pytest.mark.parametrize("scale", [1, 100])
def test_the_usual_temperature_biases_the_draw_at_any_scale_of_sales(scale):
    rng, counts = np.random.default_rng(0), scale * (2_000 // np.arange(1, 1_001))
    history = rng.choice(counts, 50, p=counts / counts.sum())
    drawn = np.concatenate([biased_sample(history, usual_temperature(counts), 15, rng) for _ in range(200)])
    assert np.abs(np.bincount(drawn, minlength=50) / len(drawn) - 1 / 50).sum() / 2 > 0.25


def test_a_signal_that_says_nothing_at_the_very_top_still_ranks():
    values = np.tile(-np.arange(100.0), (500, 1))[..., None]
    gains = np.tile((np.arange(100) == 25) * 1.0, (500, 1))
    assert weights_for_the_top(Candidates(values, gains >= 0, gains)) > 0


def test_the_sample_favours_rare_products_by_the_softmax():
    rng, counts = np.random.default_rng(0), np.array([1, 2, 1_000_000])
    expected = np.exp([2, 1, 0]) / np.exp([2, 1, 0]).sum()
    singly = np.concatenate([biased_sample(counts, 0.5, 1, rng) for _ in range(4_000)])
    for draws in (singly, biased_sample(counts, 0.5, 4_000, rng)):
        np.testing.assert_allclose(np.bincount(draws) / len(draws), expected, atol=0.025)
    assert biased_sample(counts, 1e-9, 3, rng).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("pooling", "minds_order"), [("mean", False), ("attention", False), ("gru", True)])
def test_only_the_gru_reads_the_order_of_the_sample(pooling, minds_order):
    torch.manual_seed(0)
    network, client, sample = BuhsNetwork(1, 1, 1, 4, pooling), torch.randn(2, 4), torch.randn(2, 5, 4)
    assert (
        torch.allclose(network.pooled(client, sample), network.pooled(client, sample.flip(1)), atol=1e-6) != minds_order
    )


def test_the_basket_that_only_partly_fits_is_thinned_evenly():
    bought = Bought(np.array([7, 1, 2, 3, 4, 5, 6, 7, 9]), np.array([0, 5, 5, 5, 5, 5, 5, 8, 8]))
    assert bought.latest(5).tolist() == [9, 7, 6, 4, 2]


def test_a_product_is_a_sentence_of_names_and_values():
    items = pl.DataFrame({"text": [None, "Red mug"], "category": [None, "Cups"], "price": [None, None]})
    nothing, mug = Sentences(items, 22).of(np.array([0, 1])).tokens
    mug = mug[mug[:, 1] > 0]
    assert mug[:, 0].tolist() == hashed_tokens("title red mug category cups") and not nothing.any()
    assert mug[:, 1].tolist() == [NAME, VALUE, VALUE, NAME, VALUE]


def test_masking_is_80_10_10_and_spares_the_padding():
    torch.manual_seed(0)
    text = torch.tensor([[7, 1], [0, 0]]).expand(20_000, 1, 2, 2)
    (hidden, _), selected = masked(Text(text, torch.zeros(20_000, 1, 0)), 0.5, mask_token=1_000)
    ids = hidden[..., 0][selected]
    assert not selected[..., 1].any() and torch.equal(hidden[~selected], text[~selected])
    shares = [len(ids) / 20_000, (ids == 1_000).float().mean(), (ids == 7).float().mean()]
    assert shares == pytest.approx([0.5, 0.8, 0.1], abs=0.015)


def test_the_same_sentence_is_no_negative():
    vectors, texts = torch.tensor([[1.0, 0], [1, 0], [0.95, 0]]), torch.tensor([4, 4, 5]).view(3, 1, 1, 1)
    # Over the temperature, the third target is 1 less likely for each client than the other two.
    expected = (2 * math.log(1 + math.exp(-1)) + math.log(1 + 2 * math.e)) / 3
    assert in_batch_loss(torch.tensor([[1.0, 0]] * 3), vectors, texts).item() == pytest.approx(expected, abs=1e-4)


def test_the_target_encoder_is_a_moving_average_with_no_gradient():
    task, text = Pretraining(SentenceEncoder(Body(9, 3, 8, 1), 2), 100, True), text_of(np.ones((4, 2), int))
    before = task.target.kinds.weight.clone()
    task.context.kinds.weight.data += 1
    sum(task.losses(text, text_of(np.ones((4, 1), int))).values()).backward()
    assert torch.allclose(task.target.kinds.weight, before + 0.01, atol=1e-6)
    assert task.context.kinds.weight.grad.any() and all(weight.grad is None for weight in task.target.parameters())


def test_fine_tuning_trains_the_products_side_too():
    task = FineTuning(SentenceEncoder(Body(9, 3, 8, 1), 2))
    task.losses(text_of([[1, 2]]), text_of([[3], [4]]), torch.tensor([[0]]), torch.zeros(2))["next"].backward()
    assert task.context.body.words.weight.grad.any(1).nonzero().ravel().tolist() == [1, 2, 3, 4]


def test_the_first_token_alone_is_as_in_the_whole_layer():
    torch.manual_seed(0)
    layer, x, real = TransformerLayer(8, 2, 8), torch.randn(3, 5, 8), torch.arange(5) < torch.tensor([[1], [3], [5]])
    assert torch.allclose(layer.first(x, real), layer(x, real[:, None, None])[:, 0], atol=1e-5)


def test_the_divergence_of_two_gaussians():
    mu_q, sigma_q, mu_p, sigma_p = torch.tensor([[1.0, 0], [1, 3], [0, 0], [2, 3]])
    expected = math.log(2) + (1 + 1) / 8 - 0.5  # and 0 for the second dimension, where they are the same
    assert gaussian_kl(mu_q, sigma_q.log(), mu_p, sigma_p.log()).item() == pytest.approx(expected, abs=1e-6)


def test_an_id_is_trusted_by_how_often_it_was_seen():
    side, attributes = GaussianIds(3, 2, "learned", trust_after=3), torch.ones(3, 2)
    side.counts.copy_(torch.tensor([0, 3, 100]))
    own, prior = side.posterior.weight[:, :2], side.prior(attributes)[0, :2]
    assert torch.allclose(side(torch.arange(3), attributes), torch.stack([prior, (own[1] + prior) / 2, own[2]]))


def test_rep_exp_and_rep_bias():
    lists = np.array([[1, 2]])
    targets, had = (sparse.csr_array(np.array([row], float)) for row in ([0, 0, 1, 1, 1], [0, 1, 1, 0, 0]))
    assert repeat_scores(lists, targets, had) == pytest.approx(
        {"rep": 1 / math.log2(3), "exp": 0, "rep_bias": 1 - 1 / 3}
    )
    assert list_scores(lists, targets)["mrr"] == [0.5]
