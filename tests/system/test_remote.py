"""Databases, object stores and Delta tables, in and out."""

import io
import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import boto3
import numpy as np
import polars as pl
import pytest
import servers
import sqlalchemy as sa
from deltalake import DeltaTable, write_deltalake
from support import HANG_SECONDS, LOG_END, PUBLISHED_AS_OF, built, figures_of, order_lines, shown, ubp, validated

from ubp_platform.errors import UbpError
from ubp_platform.remote.database_output import replace_tables
from ubp_platform.schema import FINAL
from ubp_platform.sources.pieces import files_at
from ubp_platform.store import delivery

LINES = order_lines().with_row_index("line_id").cast({"line_id": pl.Int64})
TRUTH = figures_of(LINES)
SECRET_KEY = "a-secret-of-the-store"
TYPES = {pl.Int64: sa.BigInteger, pl.String: sa.String(40), pl.Float64: sa.Numeric(10, 2), pl.Datetime: sa.DateTime}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", servers.PASSWORD)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="module")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="module")
def mysql():
    with servers.mysql() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return sa.create_engine(
        f"sqlite:///{tmp_path}/shop.db", isolation_level="AUTOCOMMIT"
    ), f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def endpoint():
    with servers.object_store() as url:
        yield url


@pytest.fixture
def bucket(endpoint, monkeypatch):
    """A client, and the name of an empty bucket."""
    given = {"aws_access_key_id": "the-key", "aws_secret_access_key": SECRET_KEY}
    for name, value in (given | {"aws_endpoint_url": endpoint}).items():
        monkeypatch.setenv(name.upper(), value)
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **given)
    client.create_bucket(Bucket=(name := uuid4().hex))
    return client, name


def load(engine, name, rows):
    columns = (sa.Column(column, TYPES[kind.base_type()]) for column, kind in rows.schema.items())
    table = sa.Table(name, sa.MetaData(), *columns)
    with engine.connect() as connection:
        table.drop(connection, checkfirst=True)
        table.create(connection)
        connection.execute(table.insert(), rows.to_dicts())
    return table


def run_sql(engine, sql, *rows):
    with engine.connect() as connection:
        result = connection.execute(sa.text(sql) if isinstance(sql, str) else sql, *rows)
        return list(map(tuple, result)) if result.returns_rows else None


def rows_cleaned():
    return json.loads(Path("workspace/build/stg_events/record.json").read_text())["metadata"]["rows_cleaned"]


def edit_settings(old, new):
    text = Path("ubp.toml").read_text()
    assert old in text
    Path("ubp.toml").write_text(text.replace(old, new, 1))


def assert_no_secret_in(folder, *texts):
    contents = [*(file.read_bytes() for file in folder.rglob("*") if file.is_file()), *map(str.encode, texts)]
    for secret in (servers.PASSWORD, quote(servers.PASSWORD, safe=""), SECRET_KEY):
        assert not any(secret.encode() in content for content in contents)


def test_tables_and_queries_are_sources(database):
    engine, address = database
    load(engine, "orders", LINES.select("order_id", "customer_id", "ordered_at").unique())
    load(engine, "order lines", LINES.drop("customer_id", "ordered_at"))
    assert "order lines, orders" in ubp("init", address, expect=1).err
    ubp("init", address, "--table", "orders", "--table", "order lines")
    assert validated() == TRUTH

    run_sql(engine, "delete from orders where order_id = 5000")
    query = "select * from orders where customer_id like 'c%' and customer_id != ':x' -- all of them"
    edit_settings('table = "orders"', f'sql = "{query}"')
    assert validated() == figures_of(LINES.filter(pl.col("order_id") > 5000))


@pytest.mark.parametrize("column", ["ordered_at", "line_id"])
def test_a_night_reads_only_what_is_new_and_misses_no_late_row(database, column):
    engine, address = database
    lines = LINES.with_columns(pl.col("line_id") * 100)
    table = load(engine, "sales", lines.head(-5))
    ubp("init", address, "--table", "sales")
    edit_settings('table = "sales"', f'table = "sales"\nnew_rows_by = "{column}"')
    assert validated() == figures_of(lines.head(-5)) and rows_cleaned() == len(lines) - 5
    assert validated() == figures_of(lines.head(-5)) and rows_cleaned() == 0

    run_sql(engine, table.insert(), lines.tail(5).to_dicts())
    assert validated() == TRUTH and 5 <= rows_cleaned() < 20
    late = lines.slice(40, 1).with_columns(pl.col("ordered_at") + timedelta(seconds=1), line_id=pl.lit(None, pl.Int64))
    run_sql(engine, table.insert(), late.to_dicts())
    run_sql(engine, "delete from sales where line_id = 0")
    assert validated() == figures_of(pl.concat([lines.slice(1), late])) and rows_cleaned() < len(lines) * 0.7


def test_a_query_cannot_write(postgres):
    engine, address = postgres
    run_sql(engine, "create sequence counter")
    query = "select nextval('counter') as id, now() as at"
    Path("ubp.toml").write_text(
        f'[[source.events]]\npath = "{address}"\nsql = "{query}"\nclient_id = "id"\ntimestamp = "at"'
    )
    assert "read-only transaction" in ubp("validate", expect=1).err


def test_a_password_is_never_written_or_shown(postgres, monkeypatch, tmp_path):
    engine, address = postgres
    load(engine, "sales", LINES)
    whole = address.replace("${DB_PASSWORD}", quote(servers.PASSWORD, safe=""))
    said = [ubp("init", whole, "--table", "sales", expect=1).err]
    assert "holds a password" in said[0]
    monkeypatch.setenv("SHOP_URL", whole)
    said.append(ubp("init", whole, "--table", "sales").out)
    assert 'path = "${SHOP_URL}"' in said[1] and validated() == TRUTH

    for broken in (whole.replace("shop:", "nobody:"), f"{whole}?{quote(servers.PASSWORD, safe='')}=1"):
        monkeypatch.setenv("SHOP_URL", broken)
        said.append(ubp("validate", expect=1).err)
        assert "Cannot read ${SHOP_URL}" in said[-1]
    monkeypatch.delenv("SHOP_URL")
    assert "SHOP_URL, which is not set" in ubp("validate", expect=1).err
    assert_no_secret_in(tmp_path, *said)


def test_objects_are_a_source_and_only_new_ones_are_fetched(bucket, monkeypatch):
    client, name = bucket

    def put(key, rows):
        rows.write_csv(body := io.BytesIO()) if key.endswith("csv") else rows.write_parquet(body := io.BytesIO())
        client.put_object(Bucket=name, Key=key, Body=body.getvalue())

    put("sales/part=1/a.parquet", LINES.head(300))
    put("sales/_temporary/0/a.parquet", LINES.head(300))
    put("sales-of-another-shop/a.parquet", LINES.head(300))
    ubp("init", f"s3://{name}/sales")
    assert validated() == figures_of(LINES.head(300))
    put("sales/part=2/b.csv", LINES.slice(300))
    assert validated() == TRUTH and rows_cleaned() == len(LINES) - 300
    edit_settings("/sales", "/sales/*/*.csv")
    assert validated() == figures_of(LINES.slice(300))

    edit_settings(name, "no-such-bucket")
    assert "NoSuchBucket" in ubp("validate", expect=1).err
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "AWS_SECRET_ACCESS_KEY" in ubp("validate", expect=1).err


@pytest.mark.parametrize("kind", ["local", "with_deletion_vectors", "in_a_store"])
def test_a_delta_table_gives_its_current_rows(kind, request, tmp_path):
    place, options = str(tmp_path / "sales"), {}
    if kind == "in_a_store":
        place = f"s3://{request.getfixturevalue('bucket')[1]}/sales"
        options = {"storage_options": {"aws_region": "us-east-1", "aws_allow_http": "true"}}
    features = {"delta.enableDeletionVectors": "true"} if kind == "with_deletion_vectors" else None
    write_deltalake(place, LINES.to_arrow(), configuration=features, partition_by="quantity", **options)
    write_deltalake(place, LINES.head(400).to_arrow(), mode="overwrite", **options)
    ubp("init", place)
    assert validated() == figures_of(LINES.head(400))
    write_deltalake(place, LINES.slice(400).to_arrow(), mode="append", **options)
    assert validated() == TRUTH and rows_cleaned() == len(LINES) - (0 if features else 400)
    DeltaTable(place, **options).delete("sku = 'P3'")
    assert validated() == figures_of(LINES.filter(pl.col("sku") != "P3"))
    assert "Give that table's folder" in ubp("init", f"{place}/*/*.parquet", "--force", expect=1).err


def test_a_version_is_delivered_whole_to_a_database(database, shop):
    engine, address = database
    shop.configure(f'[outputs.shop]\npath = "{address}"\n')
    shop.ubp("deliver")
    shop.ubp("deliver")
    rows = run_sql(engine, "select client_id, embedding, as_of, version from ubp_embeddings")
    assert {(str(row[2]), row[3]) for row in rows} == {(PUBLISHED_AS_OF, "000001")}
    assert len(rows) == len(vectors := shop.vectors())
    for client_id, vector, *_ in rows:
        assert np.allclose(json.loads(vector) if isinstance(vector, str) else vector, vectors[client_id], atol=1e-7)
    churn = pl.read_parquet(shop.current / "churn_predictions.parquet")
    [(count, total)] = run_sql(engine, "select count(*), sum(probability) from ubp_churn_predictions")
    assert (count, total) == (len(churn), pytest.approx(churn["probability"].sum(), rel=1e-4))

    shop.ubp("forget", rows[0][0])
    assert run_sql(engine, f"select count(*), count(nullif(client_id, {rows[0][0]})) from ubp_embeddings") == [
        (len(rows) - 1,) * 2
    ]


def test_a_replacement_is_atomic_and_spares_a_strangers_table(database):
    engine, address = database
    place = Path(address.removeprefix("sqlite:///")) if "sqlite" in address else address
    ids = ["", "007", 'a "b", c', "\\N", "'); drop table a; --"]

    def failing():
        yield pl.DataFrame({"id": ["new"]})
        assert sorted(run_sql(engine, "select id from a")) == sorted(zip(ids))  # what a reader sees meanwhile
        raise OSError("the line went down")

    replace_tables(place, {"a": iter([pl.DataFrame({"id": ids})])})
    with pytest.raises(UbpError, match="the line went down"):
        replace_tables(place, {"a": failing()})
    with pytest.raises(UbpError, match="there already, with other columns"):
        replace_tables(place, {"a": iter([pl.DataFrame({"other": [1]})])})
    assert sorted(run_sql(engine, "select id from a")) == sorted(zip(ids))


def test_pgvector_is_used_where_it_is_there(postgres, shop):
    engine, address = postgres
    if not run_sql(engine, "select 1 from pg_available_extensions where name = 'vector'"):
        pytest.skip("this PostgreSQL has no pgvector")
    run_sql(engine, "create extension vector; create schema results")
    shop.configure(f'[outputs.shop]\npath = "{address}"\nprefix = "results."\ntables = ["embeddings"]\n')
    shop.ubp("deliver")
    client_id, vector = next(iter(shop.vectors().items()))
    distance = f"embedding <-> '{vector.tolist()}'"
    nearest = f"select client_id, pg_typeof(embedding)::text from results.embeddings order by {distance}"
    assert run_sql(engine, nearest)[0] == (client_id, "vector")
    run_sql(engine, "drop schema results cascade; drop extension vector")


def test_a_failed_delivery_is_retried_is_visible_and_leaves_the_publish_alone(postgres, bucket, shop, log):
    client, name = bucket
    down = postgres[1] + "_is_missing"
    shop.configure(f'[outputs.db]\npath = "{down}"\nretry_seconds = 0\n[outputs.lake]\npath = "s3://{name}/ubp"\n')
    shop.export(log, LOG_END)
    said = shop.ubp("refresh", expect=1).err
    assert said.count("will be tried again") == 2 and "Version 000002 is published, but its delivery failed" in said
    assert shop.json("manifest")["version"] == shown(shop, "final_embedding")["version"] == "000002"

    def delivered():
        body = client.get_object(Bucket=name, Key="ubp/ubp_embeddings.parquet")["Body"].read()
        return pl.read_parquet(body).select("as_of", "version").unique().rows()

    assert delivered() == [(date.fromisoformat(LOG_END), "000002")]
    shop.config.write_text(shop.config.read_text().replace(down, postgres[1]))
    shop.ubp("rollback")
    assert delivered() == [(date.fromisoformat(PUBLISHED_AS_OF), "000001")]
    assert shown(shop, "delivery")["version"] == "000001"
    assert_no_secret_in(shop.folder, said)


def test_the_main_job_delivers_too(shop):
    shop.configure('[outputs.files]\npath = "out"\ntables = ["churn_predictions"]\n')
    command = [Path(sys.executable).with_name("dagster"), "asset", "materialize", "--select", "final_embedding"]
    done = subprocess.run(command, cwd=shop.folder, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stderr[-3000:]
    delivered = pl.read_parquet(shop.folder / "out/ubp_churn_predictions.parquet")
    assert delivered.drop("as_of", "version").equals(pl.read_parquet(shop.current / "churn_predictions.parquet"))


def test_a_change_that_keeps_a_days_count_and_latest_time_is_read(database):
    engine, address = database
    table = load(engine, "sales", LINES)
    ubp("init", address, "--table", "sales")
    edit_settings('table = "sales"', 'table = "sales"\nnew_rows_by = "ordered_at"')
    assert validated() == TRUTH
    other = LINES.slice(20, 1).with_columns(sku=pl.lit("P99"), price=500.0)
    run_sql(engine, "delete from sales where line_id = 20")
    run_sql(engine, table.insert(), other.to_dicts())
    assert validated() == figures_of(pl.concat([LINES.filter(pl.col("line_id") != 20), other]))
    assert rows_cleaned() < len(LINES) / 2


def test_an_update_of_a_joined_delta_table_is_read(tmp_path):
    LINES.drop("customer_id", "ordered_at").write_parquet("lines.parquet")
    orders = LINES.select("order_id", "customer_id", "ordered_at", status=pl.lit("paid")).unique()
    write_deltalake(tmp_path / "orders", orders.to_arrow())
    ubp("init", "orders", "lines.parquet")
    assert validated() == TRUTH
    DeltaTable(tmp_path / "orders").update({"status": "'cancelled'"}, predicate="order_id < 5100")
    assert validated() == figures_of(LINES.filter(pl.col("order_id") >= 5100))


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv", "*/*.csv", "[ab].csv", "**/old/*"])
def test_a_pattern_finds_the_same_objects_as_it_does_files(bucket, pattern, tmp_path):
    client, name = bucket
    for key in ("a.csv", "c.csv", "old/b.csv", "old/old/d.csv", "old/e.parquet"):
        (file := tmp_path / "drops" / key).parent.mkdir(exist_ok=True)
        file.touch()
        client.put_object(Bucket=name, Key=f"drops/{key}", Body=b"")
    assert list(files_at(f"s3://{name}/drops/{pattern}")) == list(files_at(tmp_path / "drops" / pattern))


def test_mysqls_instants_and_bits_are_read_as_meant(mysql):
    engine, address = mysql
    run_sql(engine, "create table typed (id text, at timestamp, void bit(1))")
    noon = "from_unixtime(1719835200)"  # of 2024-07-01, in UTC
    run_sql(engine, f"insert into typed values ('a', {noon}, 0), ('b', {noon}, 1)")
    table = f'path = "{address}"\ntable = "typed"\nclient_id = "id"\ntimestamp = "at"\ncancelled = "void"'
    build = built(Path.cwd(), f'[source]\ntimezone = "America/Los_Angeles"\n[[source.events]]\n{table}', "events")
    assert build.warehouse.read("events").select("client_id", "occurred_at").rows() == [("a", datetime(2024, 7, 1, 5))]


def test_a_date_that_python_cannot_hold_stops_no_read(postgres):
    engine, address = postgres
    load(engine, "sales", LINES)
    run_sql(engine, "alter table sales add valid_until timestamp default '10000-01-01'")
    ubp("init", address, "--table", "sales")
    assert validated() == TRUTH


@pytest.mark.parametrize(
    ("server", "lock"),
    [("postgres", "lock table {}"), ("mysql", "lock tables {} write"), ("sqlite", "begin exclusive")],
)
def test_a_lock_ends_a_read_and_a_delivery_with_an_error(request, server, lock, monkeypatch):
    engine, address = request.getfixturevalue(server)
    monkeypatch.setattr("ubp_platform.remote.connection.LOCK_SECONDS", 1)
    load(engine, "sales", LINES)
    ubp("init", address, "--table", "sales")
    with engine.connect() as other:
        if server == "postgres":
            other.exec_driver_sql("begin")
        other.exec_driver_sql(lock.format("sales"))
        assert "lock" in ubp("validate", expect=1).err.lower()
        with pytest.raises(UbpError, match=r"(?i)lock"):
            replace_tables(address, {"sales": iter([LINES.head(1).select("sku")])})
        other.exec_driver_sql("unlock tables" if server == "mysql" else "rollback")
    assert validated() == TRUTH


@pytest.mark.parametrize(
    "address", ["ubp@srv:hunter2@127.0.0.1/shop", "ubp:hun@ter2@127.0.0.1/shop", "ubp@127.0.0.1/shop?password=hunter2"]
)
def test_a_password_is_refused_wherever_the_address_has_it(address):
    said = ubp("init", f"postgresql://{address}", expect=1).err
    assert "holds a password" in said and "ter2" not in said


def test_a_replaced_row_leaves_no_trace_in_sqlite(tmp_path):
    for ids in ([f"gone-{number}" for number in range(5_000)], ["kept"]):
        replace_tables(tmp_path / "out.db", {"a": iter([pl.DataFrame({"id": ids})])})
    assert b"gone-" not in (tmp_path / "out.db").read_bytes()


def test_a_delivery_that_fails_half_way_leaves_one_version(bucket, shop, monkeypatch):
    client, name = bucket
    shop.configure(f'[outputs.files]\npath = "out"\nattempts = 1\n[outputs.lake]\npath = "s3://{name}"\nattempts = 1\n')
    shop.ubp("deliver")

    def delivered():
        objects = [each["ETag"] for each in client.list_objects_v2(Bucket=name)["Contents"]]
        return objects, {file.name: file.read_bytes() for file in (shop.folder / "out").iterdir()}

    def failing(version, table):
        yield from parts(version, table)
        if table == "propensity_sku_predictions":
            raise OSError("the line went down")

    before, parts = delivered(), delivery._parts
    shop.edit(lambda _, rows: rows.slice(1))
    shop.build(refresh=True).ensure([FINAL])
    monkeypatch.setattr(delivery, "_parts", failing)
    assert shop.ubp("deliver", expect=1).err.count("the line went down") == 2 and delivered() == before
