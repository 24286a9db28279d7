"""A model is a value: it reads nothing but itself and the events that it is given."""

import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import as_dict, same_vectors, save_encoder

from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.features.items import ItemVectors
from ubp_platform.features.text import TextEncoder
from ubp_platform.model import Model, fit
from ubp_platform.sources.events import read_events


def test_fit_gives_the_model_that_the_assets_publish(published):
    settings = load_config(published.config)
    events = read_events(settings, Path("scratch").resolve())
    model = fit(events, events.timeline.as_of, settings)
    assert same_vectors(as_dict(model.embed(events, events.timeline.as_of)), published.vectors(), tolerance=0.001)
    churn = model.predict(events, events.timeline.as_of, "churn")
    assert churn.equals(pl.read_parquet(published.current / "churn_predictions.parquet"))
    with pytest.raises(UbpError, match="have seen 2024-02-20"):
        fit(events, date(2024, 2, 20), settings)


def test_a_model_keeps_its_own_price_buckets_top_lists_and_sql(published):
    Path("sql").mkdir()
    Path("sql/price_buckets.sql").write_text("select 0 as price_bucket, 0 as lowest_price")
    Path("sql/activity_features.sql").write_text("select client_id, cutoff, 1 as x from {{ ref('snapshots') }}")
    events = read_events(load_config(published.config).changed(sql={"folder": "sql"}), Path("scratch").resolve())
    model = Model.load(shutil.copytree(published.current / "model", Path("elsewhere")))
    assert same_vectors(as_dict(model.embed(events, events.timeline.as_of)), published.vectors(), tolerance=0.001)


def test_a_model_keeps_its_own_copy_of_the_text_model(published):
    save_encoder("bert", ["red", "blue", "mug", "sock"])
    texts = pl.Series(["red mug", "blue mug", "red sock"])
    fitted = replace(published.model().vocabulary.item_vectors, text=TextEncoder.fit(texts, 3, "bert", seed=0))
    Path("saved").mkdir()
    fitted.save(Path("saved"))
    shutil.rmtree("bert")
    vectors = ItemVectors.load(Path("saved")).text.encode(texts)
    np.testing.assert_allclose(vectors, fitted.text.encode(texts), atol=1e-5)
    assert len(np.unique(vectors, axis=0)) == 3
