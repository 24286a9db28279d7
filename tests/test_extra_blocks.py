"""The formulas of the four extra blocks, on cases worked out on paper. Their contract is in test_blocks.py."""

import math
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse
from support import built

from ubp_platform.defs.fits import BACKTEST
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.metrics import ranking_scores, repeat_scores
from ubp_platform.features.purchases import Bought
from ubp_platform.models.buhs.encoder import biased_sample
from ubp_platform.models.buhs.network import BuhsNetwork
from ubp_platform.models.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.models.jepa4rec.network import Pretraining, SmallBody, TextEncoder, in_batch_loss, masked
from ubp_platform.models.jepa4rec.sentences import NAME, VALUE, Sentences, hashed_tokens
from ubp_platform.models.pisa import memory
from ubp_platform.models.pisa.network import PisaNetwork
from ubp_platform.models.training import Trainer
from ubp_platform.models.velf.encoder import VelfEncoder
from ubp_platform.models.velf.network import GaussianIds, gaussian_kl

DAY = 86_400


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


def test_jepa4rec_refuses_products_with_no_text(log, tmp_path):
    shutil.copytree(log, "log", ignore=shutil.ignore_patterns("product_properties.parquet"))
    with pytest.raises(UbpError, match="names and categories"):
        built(tmp_path, 'source.challenge = "log"\nstack.extra_blocks = ["jepa4rec"]', "backtest_jepa4rec_model")


def test_velf_reads_only_the_named_columns_of_the_clients_table(log, tmp_path):
    ids = np.load(log / "input/relevant_clients.npy")
    pl.DataFrame({"id": ids, "region": ids % 2, "status": ids % 3}).write_csv("clients.csv")
    source = f"[source]\nchallenge = '{log}'\nclients = {{path = 'clients.csv', client_id = 'id'}}\n"
    velf = "[stack]\nextra_blocks = ['velf']\n[velf]\nmax_steps = 1\nattributes = "
    build = built(tmp_path, f"{source}{velf}['region']", "backtest_examples")
    block = VelfEncoder()
    block.fit(*BACKTEST.examples(build.run), Trainer("test"))
    assert {name: sorted(values) for name, values in block.spec["values"].items()} == {"region": ["0", "1"]}
    with pytest.raises(UbpError, match="names 'age'"):
        built(tmp_path, f"{source}{velf}['age']", "backtest_velf_model")


def test_a_product_is_a_sentence_of_names_and_values():
    items = pl.DataFrame({"text": [None, "Red mug"], "category": [None, "Cups"], "price": [None, None]})
    nothing, mug = Sentences(items, hashed_tokens, 22).of(np.array([0, 1]))
    assert mug[:, 0].tolist() == hashed_tokens("title red mug category cups") and not nothing.any()
    assert mug[:, 1].tolist() == [NAME, VALUE, VALUE, NAME, VALUE]


def test_masking_is_80_10_10_and_spares_the_padding():
    torch.manual_seed(0)
    text = torch.tensor([[7, 1], [0, 0]]).expand(20_000, 1, 2, 2)
    hidden, selected = masked(text, 0.5, mask_token=1_000, tokens=1_000)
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
    task, text = Pretraining(TextEncoder(SmallBody(9, 3, 8, 1), 2), 100, True), torch.ones(4, 2, 3, 2).long()
    before = task.target.kinds.weight.clone()
    task.context.kinds.weight.data += 1
    sum(task.losses(text, text[:, :1]).values()).backward()
    assert torch.allclose(task.target.kinds.weight, before + 0.01, atol=1e-6)
    assert task.context.kinds.weight.grad.any() and all(weight.grad is None for weight in task.target.parameters())


def test_a_pretrained_encoder_is_kept_whole_with_the_model(published, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "title", "category", "price", *map(str, range(256))]
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    source = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **shape))
    source.save_pretrained("bert")
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained("bert")
    settings = {"model": "bert", "pretraining_steps": 2, "max_steps": 2, "learning_rate": 1e-5}
    data, examples = BACKTEST.examples(published.build(jepa4rec=settings).run)
    fitted, loaded = Jepa4RecEncoder(), Jepa4RecEncoder()
    fitted.fit(data, examples, Trainer("test"))
    fitted.save(tmp_path)
    (tmp_path / "bert").rename("gone")
    loaded.load(tmp_path)
    assert torch.allclose(loaded.network.body.words.weight, source.get_input_embeddings().weight, atol=1e-3)
    assert len(np.unique(loaded.product_vectors(data), axis=0)) > 50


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
    assert ranking_scores(lists, targets)["mrr"] == 0.5
