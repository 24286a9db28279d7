import contextlib
import io
import json
import logging
import shutil
import tarfile
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import dagster as dg
import numpy as np
import polars as pl
import tiny  # noqa: F401

from ubp_platform.cli.main import main
from ubp_platform.config.loader import load_config
from ubp_platform.defs.fits import Fit
from ubp_platform.defs.published import publish_checked
from ubp_platform.defs.run import Run
from ubp_platform.opening import open_model
from ubp_platform.progress import log
from ubp_platform.schema import CHALLENGE_TABLES, FINAL
from ubp_platform.tracking.connection import client_of
from ubp_platform.workspace import Workspace

ROOT = Path(__file__).parents[1]
TINY = Path(__file__).with_name("tiny.toml")
# The simulated log runs from 2024-01-01 for 105 days. The shared workspace is published a week before its end.
PUBLISHED_AS_OF, LOG_END = "2024-04-08", "2024-04-15"
HANG_SECONDS = 3_600  # a time limit is only for a hang: no machine is this slow
HOLDOUT_START, SCORED_START = "2024-03-11", "2024-03-25"


@dataclass
class Result:
    code: int
    out: str
    err: str


def ubp(*arguments, expect=0):
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    assert expect in (code, None), out.getvalue() + err.getvalue()
    assert "Stack Trace" not in err.getvalue(), err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def messages():
    """A list that fills with what the platform says."""
    said, handler = [], logging.Handler(logging.INFO)
    handler.emit = lambda record: said.append(record.getMessage())
    log.addHandler(handler)
    try:
        yield said
    finally:
        log.removeHandler(handler)


class Build:
    """A `Run` with no Dagster history and, unless it is `tracked`, no MLflow. They would double each test's time."""

    def __init__(self, workspace, settings, refresh=False, tracked=False):
        self.run = Run(Workspace(workspace), settings, refresh)
        self.run.tracker.is_down = not tracked
        if settings.compute.engine == "local":
            self.run.database = self.run.warehouse([]).connect()
        self.warehouse, self.record = self.run.warehouse(self.run.graph), self.run.cache.output

    def ensure(self, names):
        """Returns the assets that had to be built."""
        built = self.run.build(self.run.assets if FINAL in names else names)
        if FINAL in names:
            publish_checked(self.run)
        return built

    def verdicts(self, name):
        return {check.name: verdict for check, verdict in self.run.verdicts(name).items()}

    def examples(self):
        """The backtest's data and examples, with all the settings."""
        step = replace(self.run.step("backtest_contrastive_model", Path()), settings=self.run.settings)
        return Fit.both(self.run.settings, self.run.models)[0].examples(step)


@dataclass
class Shop:
    """A folder with a challenge log in `log/`, its `ubp.toml` and a `workspace/`."""

    folder: Path

    def __post_init__(self):
        self.log, self.config, self.workspace = (self.folder / name for name in ("log", "ubp.toml", "workspace"))
        self.current = self.workspace / "published/current"

    @classmethod
    def create(cls, folder, log, before=PUBLISHED_AS_OF):
        shop = cls(folder)
        shop.export(log, before)
        shop.config.write_text(TINY.read_text() + '\n[source]\nchallenge = "log"\n')
        return shop

    def copy(self, folder):
        def copied(source, target):
            try:
                shutil.copy2(source, target)
            except FileNotFoundError:
                if not source.endswith(("-wal", "-shm")):  # which come and go while another process reads SQLite
                    raise

        return Shop(shutil.copytree(self.folder, folder, symlinks=True, copy_function=copied))

    def export(self, log, before):
        shutil.copytree(log, self.log, dirs_exist_ok=True)
        self.edit(lambda name, rows: rows.filter(pl.col("timestamp") < before))

    def edit(self, change):
        for name in CHALLENGE_TABLES:
            file = self.log / f"{name}.parquet"
            change(name, pl.read_parquet(file.read_bytes())).write_parquet(file)

    def request(self, *client_ids):
        file = self.log / "input/relevant_clients.npy"
        np.save(file, np.r_[np.load(file), client_ids])

    def ubp(self, *arguments, expect=0):
        return ubp(*arguments, "--config", self.config, "--workspace", self.workspace, expect=expect)

    def build(self, refresh=False, tracked=False, **settings):
        return Build(self.workspace, load_config(self.config).changed(**settings), refresh, tracked)

    def model(self, part=""):
        return open_model(self.current / "model" / part)

    def configure(self, text):
        self.config.write_text(self.config.read_text() + "\n" + text)

    def json(self, name):
        return json.loads((self.current / f"{name}.json").read_text())

    def vectors(self):
        """The current version's vectors by id, having checked that its files agree with each other."""
        ids, vectors = np.load(self.current / "client_ids.npy"), np.load(self.current / "embeddings.npy")
        table = pl.read_parquet(self.current / "embeddings.parquet")
        assert table["client_id"].to_list() == ids.tolist()
        assert np.array_equal(table["embedding"].to_numpy(), vectors) and np.isfinite(vectors).all()
        assert self.json("manifest") and self.json("scores") and (self.current / "report.html").stat().st_size
        return dict(zip(ids.tolist(), vectors, strict=True))


def mlflow_of(shop):
    return client_of(f"sqlite:///{shop.workspace}/mlflow.db")


def champion(shop):
    return mlflow_of(shop).get_model_version_by_alias("ubp", "champion").tags["model_version"]


def shown(shop, name):
    """The metadata on an asset's page in the Dagster UI."""
    with dg.DagsterInstance.from_config(str(shop.workspace / "dagster")) as instance:
        metadata = instance.get_latest_materialization_event(dg.AssetKey(name)).asset_materialization.metadata
    return {key: entry.value for key, entry in metadata.items()}


def as_dict(table):
    return dict(zip(table["client_id"].to_list(), map(np.asarray, table["embedding"].to_list()), strict=True))


def same_vectors(one, other, tolerance=0.0):
    return one.keys() == other.keys() and all(np.abs(one[key] - other[key]).max() <= tolerance for key in one)


def features(shop):
    names = ("aggregated_features", "activity_features", "behaviour_features")
    return [shop.build().warehouse.read(name).sort("client_id") for name in names]


def built(folder, settings, *names):
    """Build some assets from the given settings, with paths relative to `folder`."""
    (folder / "ubp.toml").write_text(settings, "utf-8")
    build = Build(folder / "workspace", load_config(folder / "ubp.toml"))
    build.ensure(names)
    return build


def as_orders(log):
    """A simulated log's purchases as a shop would export them, with text ids and real prices."""
    rows = pl.read_parquet(log / "product_buy.parquet").join(pl.read_parquet(log / "product_properties.parquet"), "sku")
    return rows.sort("timestamp", "client_id", "sku").select(
        pl.col("client_id").cast(pl.String).str.zfill(5).alias("Customer ID"),
        pl.col("timestamp").alias("Order Date"),
        pl.format("P{}", "sku").alias("SKU"),
        pl.format("=aisle <b>{}</b>", "category").alias("Category"),
        pl.format("=thing {} of kind {}", "sku", "category").alias("Description"),
        pl.lit(1).alias("Qty"),
        ((pl.col("price") + 1) / 4).alias("Unit Price"),
    )


def order_lines(orders=240, seed=0):
    """A small shop's lines. Every order has a moment of its own, and product `P7` costs 8.50."""
    rng = np.random.default_rng(seed)
    order = np.repeat(np.arange(orders), rng.integers(1, 4, orders))
    product = (rng.integers(0, 20, orders)[order] + np.arange(len(order))) % 20
    return pl.DataFrame(
        {
            "order_id": order + 5000,
            "customer_id": [f"c{each}" for each in rng.integers(0, 60, orders)[order]],
            "ordered_at": [datetime(2024, 1, 1, 9) + timedelta(hours=7 * int(each)) for each in order],
            "sku": [f"P{each}" for each in product],
            "product_name": [f"Thing {each}" for each in product],
            "quantity": rng.integers(1, 5, len(order)),
            "price": product + 1.5,
        }
    )


def figures_of(lines):
    """What a shop's own dashboard would say of them."""
    counts = {"orders": "order_id", "buyers": "customer_id", "products": "sku"}
    revenue = round((lines["price"] * lines["quantity"]).sum(), 2)
    return {name: lines[column].n_unique() for name, column in counts.items()} | {
        "lines": len(lines),
        "revenue": revenue,
    }


def accounted(*arguments):
    """`ubp validate`, on a log that may be too small to train on."""
    result = ubp("validate", *arguments, expect=None)
    assert result.code == 0 or "Every row is accounted for" in result.err, result.out + result.err
    return result


def validated():
    found = json.loads(accounted("--json").out)
    return {key: found[key] for key in ("orders", "buyers", "products", "revenue")} | {
        "lines": found["events"]["purchase"]
    }


def save_encoder(folder, words, kind="bert", precision="float32"):
    """A tiny untrained text model, which stands in for a download."""
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), **shape)
    transformers.AutoModel.from_config(config).to(getattr(torch, precision)).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    return folder


def busy_shop(days=70, orders_a_day=40, seed=0, start=datetime(2024, 1, 1)):
    """Lines as those of `order_lines`, of a shop that takes orders round the clock."""
    rng, orders = np.random.default_rng(seed), days * orders_a_day
    times = [start + timedelta(seconds=int(each)) for each in np.sort(rng.choice(days * 86_400, orders, replace=False))]
    customers, order = (rng.random(orders) ** 2 * orders / 5).astype(int), pl.col("order_id") - 5000
    return order_lines(orders, seed).with_columns(
        customer_id=pl.format("c{}", pl.lit(pl.Series(customers)).gather(order)),
        ordered_at=pl.lit(pl.Series(times)).gather(order),
    )


LINES_MAPPING = """
client_id = "customer_id"
timestamp = "ordered_at"
product_id = "sku"
name = "product_name"
quantity = "quantity"
price = "price"
"""


def overwrite(file):
    """Its size stays, and so does a header."""
    with file.open("r+b") as opened:
        opened.seek(file.stat().st_size // 2)
        opened.write(b"\x01" * 64)


def unpacked(name, folder):
    with tarfile.open(ROOT / "tests/released" / f"{name}.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return Shop(folder)


# For what `as_orders` gives.
ORDERS_SOURCE = """
[[source.events]]
path = "orders.parquet"
client_id = "Customer ID"
timestamp = "Order Date"
product_id = "SKU"
category = "Category"
name = "Description"
price = "Unit Price"
"""
