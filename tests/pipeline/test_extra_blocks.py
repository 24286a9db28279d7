"""The extra blocks, trained on a log. Their contract is in test_blocks.py."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from support import built, save_encoder

from ubp_platform.embedding.training import Trainer
from ubp_platform.errors import UbpError
from ubp_platform.features.purchases import log_popularity
from ubp_platform.features.text import SentenceModel
from ubp_platform.methods.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.methods.purchase_examples import BARRED, ChoiceSampler, PurchaseExamples
from ubp_platform.methods.velf.encoder import VelfEncoder


def test_the_offsets_undo_how_often_a_product_is_among_the_choices(published):
    """So a sampled softmax's denominator is, on average, the whole catalogue's: here, its total popularity."""
    data, drawn = published.build().examples()
    examples, rng = PurchaseExamples.of(data, drawn, 0, "test", new_only=False), np.random.default_rng(0)
    cutoff = examples.snapshots["cutoff"].max()
    rows = np.flatnonzero(examples.snapshots["cutoff"] == cutoff)
    sampler = ChoiceSampler(data, examples, rows, with_popularity=True)
    totals = [np.exp(sampler.draw(rng.choice(rows, 8), 1, 16, rng).offsets[0]).sum() for _ in range(400)]
    assert np.mean(totals) == pytest.approx(np.exp(log_popularity(data, cutoff))[sampler.seen].sum(), rel=0.05)


def test_a_product_that_could_not_be_a_target_is_no_negative(published):
    data, drawn = published.build().examples()
    examples, batch = PurchaseExamples.of(data, drawn, 0, "test", new_only=True), np.arange(32)
    items, targets, offsets = ChoiceSampler(data, examples, batch, True).draw(batch, 4, 99, np.random.default_rng(0))
    had = np.array([np.isin(items, examples.purchases.past(row).items) for row in batch])
    assert had.any() and np.array_equal(offsets < BARRED / 2, had) and not np.take_along_axis(had, targets, 1).any()


def test_buhs_trains_where_customers_only_ever_reorder(tmp_path):
    clients, weeks = np.indices((200, 30)).reshape(2, -1)
    days = np.datetime64("2024-01-01") + 7 * weeks + clients % 7
    pl.DataFrame({"client_id": clients, "timestamp": days, "product_id": clients % 5}).write_csv("orders.csv")
    columns = "client_id = 'client_id', timestamp = 'timestamp', product_id = 'product_id'"
    source = f"source.events = [{{path = 'orders.csv', {columns}}}]"
    build = built(tmp_path, f"{source}\nstack.extra_blocks = ['buhs']\nbuhs.max_steps = 4", "backtest_buhs_model")
    assert build.record("backtest_buhs_model").metadata["steps"] == 4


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
    block.fit(*build.examples(), Trainer("test"))
    assert {name: sorted(values) for name, values in block.spec["values"].items()} == {"region": ["0", "1"]}
    with pytest.raises(UbpError, match="names 'age'"):
        built(tmp_path, f"{source}{velf}['age']", "backtest_velf_model")


def test_without_fine_tuning_both_stages_pretrain(published):
    data, examples = published.build(jepa4rec={"fine_tune": False, "pretraining_steps": 5}).examples()
    Jepa4RecEncoder().fit(data, examples, trainer := Trainer("test"))
    assert trainer.curve[-1]["step"] == 5 and {"words", "mapping"} < set(trainer.curve[0])


@pytest.mark.parametrize(("kind", "precision"), [("bert", "float16"), ("albert", "float32"), ("roberta", "bfloat16")])
def test_a_pretrained_encoder_is_kept_whole_and_reads_a_product_once(published, tmp_path, monkeypatch, kind, precision):
    save_encoder("encoder", map(str, range(256)), kind, precision)
    settings = {"model": "encoder", "pretraining_steps": 2, "max_steps": 2}
    data, examples = published.build(jepa4rec=settings).examples()
    fitted, loaded = Jepa4RecEncoder(), Jepa4RecEncoder()
    fitted.fit(data, examples, Trainer("test"))
    fitted.save(tmp_path)
    (tmp_path / "encoder").rename("gone")
    loaded.load(tmp_path)

    read, encode = [], SentenceModel.encode
    monkeypatch.setattr(SentenceModel, "encode", lambda model, texts: read.extend(texts) or encode(model, texts))
    searches = data.items.filter(~data.is_product)["text"].drop_nulls()
    assert len(searches) and not searches.is_in(loaded.meanings.known["sentence"].implode()).any()
    items = data.items.filter(data.is_product)
    items = items.vstack(items.tail(1).with_columns(text=pl.lit("7 8 9"), category=pl.lit(None, pl.String)))
    vectors = loaded.described(items, torch.device("cpu"))
    assert read == ["7 8 9"] and len(np.unique(vectors, axis=0)) > 50
    np.testing.assert_allclose(vectors, fitted.described(items, torch.device("cpu")), atol=1e-4)
