"""A shop whose ids are telephone numbers, and whose product names hold anything."""

import re
import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest
from support import LINES_MAPPING, TINY, Shop, as_dict, busy_shop, same_vectors

import ubp_platform
from ubp_platform.errors import UbpError, UbpWarning
from ubp_platform.schema import FINAL
from ubp_platform.sources.ids import mention_pattern
from ubp_platform.tracking.connection import client_of
from ubp_platform.workspace import Workspace

GONE, AS_OF = "Anna77", date(2024, 3, 11)
LINES = busy_shop(orders_a_day=25).with_columns(
    customer_id="+49151" + pl.col("customer_id").str.slice(1),
    sku="-" + pl.col("sku"),
    product_name="\x1b[2J" + pl.col("product_name"),
)
OWN_LINES = LINES.gather_every(40).with_columns(
    customer_id=pl.lit(GONE), sku=pl.lit(f"CARD {GONE}"), product_name=pl.lit(f"Gift card for {GONE}")
)


@pytest.fixture(scope="module")
def phones(published, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("phones"))
    namesake = LINES.head(1).with_columns(customer_id=pl.lit(GONE.lower()))
    pl.concat([LINES, OWN_LINES, namesake]).write_parquet(shop.folder / "lines.parquet")
    shop.config.write_text(f'{TINY.read_text()}\n[[source.events]]\npath = "lines.parquet"{LINES_MAPPING}')
    Workspace(shop.workspace).claim()
    shutil.copy(published.workspace / "mlflow.db", shop.workspace)
    shop.build(tracked=True, refit=False, checks={"metric_floors": False}).ensure([FINAL])
    return shop


@pytest.fixture
def store(phones, tmp_path):
    return phones.copy(tmp_path / "store")


def ids_in(file, column="client_id"):
    return set(pl.read_parquet(file)[column])


def test_the_ids_that_we_write_are_read_back(store):
    seed = LINES["customer_id"][0]
    for file in ("near.csv", "near.parquet"):
        store.ubp("similar", seed, "--out", file, "-k", 60)
    assert "\n'+49151" in Path("near.csv").read_text()
    near = ids_in("near.parquet")
    assert not store.ubp("similar", seed, "--exclude", "near.csv", "--out", "others.parquet").err
    assert not near & ids_in("others.parquet")
    store.ubp("campaign", "create", "spring", "near.csv")
    assert ids_in(store.workspace / "campaigns/spring/members.parquet") == near
    store.ubp("vectors", "near.csv", "--as-of", AS_OF, "--out", "vectors.parquet")
    assert ids_in("vectors.parquet") == near

    store.configure(f'[source.embed]\npath = "{Path("near.csv").resolve()}"\nclient_id = "client_id"')
    (build := store.build(refresh=True)).ensure(["stg_requested_clients"])
    assert set(build.warehouse.read("stg_requested_clients")["client_id"]) == near


def test_the_product_ids_that_we_write_are_read_back(phones):
    Path("out.csv").write_text("product_id\n'-P1\n'-P2\n")
    phones.ubp("recommend", "--in-stock", "out.csv", "--out", "offers.parquet")
    assert ids_in("offers.parquet", "product_id") == {"-P1", "-P2"}


def test_a_respelt_list_lets_nobody_slip_through(phones):
    profiles, (seed, *others) = ubp_platform.open(phones.workspace, phones.config), LINES["customer_id"].unique().sort()
    with pytest.raises(UbpError, match="None of the customers to exclude"):
        profiles.similar(seed, exclude=["x", "y"])
    half_respelt = [*others[:30], *(each.lstrip("+") for each in others[30:60])]
    with pytest.warns(UbpWarning, match="nearly the same there are excluded"):
        assert not set(profiles.similar(seed, 1_000, half_respelt)["client_id"]) & set(others[:60])
    with pytest.raises(UbpError, match=r"spelt otherwise in the data: '49151\d+' is '\+49151"):
        profiles.create_campaign("spring", half_respelt)


def test_escape_sequences_do_not_reach_the_terminal(phones):
    for command in (["recommend"], ["explain", LINES["customer_id"][0]]):
        said = phones.ubp(*command).out
        assert "\x1b" not in said and "[2J" in said


def test_a_lapsed_customer_is_embedded_as_of_today(store, monkeypatch):
    lapsed = LINES.filter(pl.col("ordered_at").max().over("customer_id") < date(2024, 2, 15))
    profiles = ubp_platform.open(store.workspace, store.config)
    found, published = as_dict(profiles.embed(lapsed)), store.vectors()
    assert len(found) > 10 and same_vectors(found, {each: published[each] for each in found}, tolerance=0.01)

    # The same log, where it is a live one.
    monkeypatch.setattr("ubp_platform.history.timeline.now", lambda: datetime(2024, 3, 14, tzinfo=UTC))
    pl.concat([LINES.slice(1), OWN_LINES]).write_parquet(store.folder / "lines.parquet")
    store.build(refresh=True).ensure([FINAL])
    profiles = ubp_platform.open(store.workspace, store.config)
    assert profiles.embed(lapsed).equals(profiles.embed(lapsed, "2024-03-14"))


def mentions(folder):
    def text_of(file):
        return (
            str(pl.read_parquet(file).to_dict(as_series=False)) if file.suffix == ".parquet" else str(file.read_bytes())
        )

    return {file.name for file in folder.rglob("*") if file.is_file() and GONE in text_of(file)}


def test_forget_reaches_the_texts_that_came_only_from_the_customer(store, tmp_path):
    uri = f"sqlite:///{shutil.copy(store.workspace / 'mlflow.db', tmp_path / 'shared.db')}"
    client_of(uri).create_experiment("shared", (tmp_path / "artifacts").as_uri())
    store.configure(f'[tracking]\nuri = "{uri}"\nexperiment = "shared"')
    store.build(tracked=True, refresh=True).ensure([FINAL])
    assert mentions(tmp_path / "artifacts")
    before = store.vectors()

    assert f"Did you mean {GONE!r}" in store.ubp("forget", GONE.upper(), expect=1).err
    assert f"the id {GONE.lower()!r} is nearly the same" in store.ubp("forget", GONE).out
    assert mentions(store.workspace) == {"forgotten.json"} and not mentions(tmp_path / "artifacts")
    assert GONE.lower() not in (store.current / "model/vocabulary/vocabularies.json").read_text()
    assert same_vectors(store.vectors(), {each: before[each] for each in before if each != GONE})
    assert GONE not in ubp_platform.open(store.workspace, store.config).embed(OWN_LINES.vstack(LINES))["client_id"]
    store.ubp("refresh")
    assert mentions(store.workspace) == {"forgotten.json"}


def test_a_telephone_number_is_found_without_its_plus():
    assert re.search(mention_pattern(["+4915112345100"]), "Keyring tel.4915112345100")
