"""Whatever is damaged, a reader gets the right answer or one message, and the next run recovers."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import kills
import polars as pl
import pytest
from support import LOG_END, PUBLISHED_AS_OF, built, messages, order_lines, overwrite, same_vectors, ubp

import ubp_platform
from ubp_platform.errors import UbpError
from ubp_platform.schema import MAX_ID_LENGTH

ORDERS = """
[source]
max_malformed_share = 0.5
[[source.events]]
path = "orders_*.csv"
client_id = "customer_id"
timestamp = "ordered_at"
product_id = "sku"
price = "price"
"""


@pytest.fixture(scope="module")
def refreshed(published, log, tmp_path_factory):
    shop = published.copy(tmp_path_factory.mktemp("refreshed") / "shop")
    shop.export(log, LOG_END)
    kills.build(shop)
    return shop


@pytest.fixture
def two_versions(refreshed, tmp_path):
    return refreshed.copy(tmp_path / "shop")


def test_a_reader_from_before_a_forget_is_told_to_open_again(shop):
    [gone, other, *_], inode = shop.vectors(), (shop.current / "report.html").stat().st_ino
    readers = [ubp_platform.open(shop.workspace) for _ in range(3)]
    readers[0].vectors([other])
    readers[1].embeddings(), readers[1]._rows([other])  # it has the ids, and not yet the vectors
    shop.ubp("forget", gone)
    for reader in readers:
        for ask in (partial(reader.vectors, [other]), partial(reader.similar, other), partial(reader.explain, other)):
            with pytest.raises(UbpError, match="has been forgotten since"):
                ask()
    assert ubp_platform.open(shop.workspace).explain(other).scores is not None
    assert (shop.current / "report.html").stat().st_ino == inode and shop.json("manifest")["version"] == "000001"


def test_a_reader_does_not_take_another_version_of_the_same_name_for_its_own(shop, published):
    reader, other = ubp_platform.open(shop.workspace), next(iter(shop.vectors()))
    reader._rows([other])
    shutil.rmtree(shop.workspace / "published")
    shutil.copytree(
        published.workspace / "published", shop.workspace / "published", True, copy_function=shutil.copyfile
    )
    with pytest.raises(UbpError, match="Open it again"):
        reader.vectors([other])


def test_a_forgotten_customers_broken_lines_go_too_and_no_file_is_cleaned_again(tmp_path):
    lines = order_lines().with_columns(pl.col("customer_id").replace("c7", "Zelda.Q"))
    for number, rows in enumerate(lines.iter_slices(250)):
        rows.write_csv(f"orders_{number}.csv")
    with Path("orders_0.csv").open("a") as file:
        file.write(f"1,{'x' * 300},ZELDA.Q\n2,Zelda.Q,no date,P1,Thing,1,2\n3,Zelda.Queen\n4,only_broken\n")
        file.write("5,2024-01-02,Zelda.Q,P1,Thing,1,2\n")  # two cells have changed places
    Path("ubp.toml").write_text(ORDERS.replace("0.5", "0"))
    assert "'4,only_broken'" in ubp("run", "--select", "data_quality", expect=1).err

    def traces(text):
        files = [file for file in Path("workspace").rglob("*") if file.is_file() and file.name != "forgotten.json"]
        texts = {file: pl.read_parquet(file).write_json().encode() for file in files if file.suffix == ".parquet"}
        return [file for file in files if text.encode() in (texts.get(file) or file.read_bytes()).lower()]

    assert "Deleted 1 runs" in ubp("forget", "only_broken").out
    ubp("forget", "Zelda.Q")
    for is_from_nothing in (False, True):
        assert not traces('zelda.q"') + traces("zelda.q'") + traces("only_broken")
        if is_from_nothing:
            shutil.rmtree("workspace/build")
        build = built(tmp_path, ORDERS, "data_quality")
        assert bool(build.record("stg_events").metadata["files_cleaned"]) == is_from_nothing
        rejects = build.warehouse.read("rejects")
        assert rejects.filter(reason="malformed_line")["value"].to_list() == [None, "3,Zelda.Queen", None]
        assert len(rejects.filter(reason="forgotten")) == (lines["customer_id"] == "Zelda.Q").sum() + 1
    assert not traces('zelda.q"') + traces("zelda.q'") + traces("only_broken")


def test_every_file_of_a_version_has_a_checksum_that_other_tools_can_check(shop):
    assert "000001 (current) is sound" in shop.ubp("verify").out
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=shop.current, check=True)
    files = [file for part in ("versions", "data") for file in (shop.workspace / "published" / part).rglob("*")]
    for file in filter(Path.is_file, files):
        whole = file.read_bytes()
        overwrite(file)
        assert str(file) in shop.ubp("verify", expect=1).err or file.name == "SHA256SUMS"
        file.write_bytes(whole)
    (shop.current / "scores.json").unlink()
    assert "scores.json" in shop.ubp("verify", expect=1).err


def test_damaged_vectors_are_not_served_and_a_refresh_replaces_them(shop, published):
    client, reader = next(iter(shop.vectors())), ubp_platform.open(shop.workspace)
    reader.vectors([client])
    overwrite(shop.current / "embeddings.npy")
    for each in (reader, ubp_platform.open(shop.workspace)):
        with pytest.raises(UbpError, match=r"embeddings\.npy has changed"):
            each.vectors([client])
    assert "embeddings.npy" in shop.ubp("forget", client, expect=1).err  # it would get a checksum of its own
    assert "embeddings.npy" in shop.ubp("refresh").err and same_vectors(shop.vectors(), published.vectors())
    assert "embeddings.npy" in shop.ubp("rollback", expect=1).err and shop.json("manifest")["version"] == "000002"
    assert "so it is deleted" in shop.ubp("forget", client).err
    shop.ubp("verify")


@pytest.mark.parametrize("name", ["manifest.json", "model/stack_model/weights.safetensors"])
def test_a_damaged_model_stops_a_refresh_and_a_rollback_or_a_run_fixes_it(two_versions, name, log, tmp_path):
    shop, client = two_versions, next(iter(two_versions.vectors()))
    overwrite(shop.current / name)
    for command in (["refresh"], ["reasons", client], ["verify"]):
        assert name in shop.ubp(*command, expect=1).err
    assert "000002" in shop.ubp("versions").out
    other = shop.copy(tmp_path / "other")
    assert "000001" in other.ubp("rollback").out
    shop.export(log, PUBLISHED_AS_OF)  # the cache still has a training on those days
    with messages() as said:
        kills.build(shop, refresh=False)
    assert "Version 000001 stands in" in " ".join(said) and shop.json("manifest")["version"] == "000003"


def test_damaged_cached_files_are_built_again(shop, published):
    kills.build(shop)
    build, client = shop.workspace / "build", next(iter(shop.vectors()))
    part = next((build / "stg_events").glob("*.parquet"))
    part.write_bytes(part.read_bytes()[:100])
    overwrite(build / "history/item.bin")
    overwrite(next((build / "stacked_embedding").glob("*.parquet")))
    (build / "products/record.json").write_text("{")
    (next((shop.workspace / "published/ledger").iterdir())).write_bytes(b"PAR1")
    expected = ubp_platform.open(published.workspace).reasons([client])
    assert ubp_platform.open(shop.workspace).reasons([client]).equals(expected)
    shutil.rmtree(build / "prediction_matrices")
    with pytest.raises(UbpError, match=r"item\.bin is damaged"):
        shop.build(refresh=True).run.materialize("prediction_matrices")
    kills.build(shop)
    assert shop.build().record("stg_events").metadata["files_cleaned"] == 1
    assert same_vectors(shop.vectors(), published.vectors())


def test_a_lost_link_is_named_and_never_begins_a_new_space(two_versions, published):
    shop = two_versions
    shop.current.unlink()
    for command in (["run"], ["verify"], ["rollback"], ["predict", "churn"]):
        assert "ubp rollback VERSION" in shop.ubp(*command, expect=1).err
    shop.ubp("rollback", "1")
    assert same_vectors(shop.vectors(), published.vectors())


def test_a_damaged_campaign_is_named_and_damaged_segments_are_fitted_again(shop):
    profiles, clients = ubp_platform.open(shop.workspace), list(shop.vectors())
    profiles.create_campaign("spring", clients)
    (shop.workspace / "campaigns/spring/members.parquet").write_bytes(b"PAR1")
    for command in (["campaign", "report", "spring"], ["forget", clients[0]]):
        assert "spring/members.parquet is damaged" in shop.ubp(*command, expect=1).err
    assert not (shop.workspace / "forgotten.json").exists()
    before = profiles.segments(3).clients
    overwrite(next(shop.workspace.glob("segments/**/*.npy")))
    with pytest.warns(UserWarning, match="fitted again"):
        assert profiles.segments(3).clients.equals(before)


def test_an_id_past_the_limit_is_rejected_by_name(tmp_path):
    longest, too_long = "a" * MAX_ID_LENGTH, "b" * 100_000
    order_lines().with_columns(pl.col("customer_id").replace({"c1": longest, "c2": too_long})).write_csv("orders_0.csv")
    build = built(tmp_path, ORDERS.replace("0.5", "0"), "data_quality")
    assert build.warehouse.read("clients")["client_id"].str.len_chars().max() == MAX_ID_LENGTH
    assert f"up to {MAX_ID_LENGTH} characters" in build.verdicts("data_quality")["few_malformed"].message
    Path("wanted.csv").write_text(f"id\nc3\n{too_long}\n")
    with pytest.raises(UbpError, match="longer than the limit"):
        built(tmp_path, ORDERS + '[source.embed]\npath = "wanted.csv"\nclient_id = "id"', "clients")
