import gc
import os
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")  # the tests run in parallel, and their data is tiny
for name in [name for name in os.environ if name.startswith(("UBP_", "DAGSTER_", "MLFLOW_"))]:
    del os.environ[name]
# For the processes that tests start: they import the helpers too, and should not each compile the package.
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import marketers
import pytest
import torch
from filelock import FileLock
from hypothesis import Phase, settings
from support import Shop

from ubp_platform.sources.simulator import simulate

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "log"
    simulate(folder, clients=700, days=105, products=64, seed=1)
    return folder


@pytest.fixture(scope="session")
def published(log, tmp_path_factory):
    """A shop after its first run, shared by all test processes. Tests that change it take `shop`."""
    # With no model yet, a refresh trains one.
    return made_once(tmp_path_factory, "published", lambda folder: Shop.create(folder, log).ubp("refresh"))


@pytest.fixture(scope="session")
def retailer(tmp_path_factory):
    """The same for a shop with prices, attributes, further ids and opt-outs."""
    return made_once(tmp_path_factory, "retailer", marketers.create)


def made_once(tmp_path_factory, name, make):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            make(folder)
            gc.collect()  # which closes SQLite's connections, so that nothing changes while others copy the folder
    return Shop(folder)


@pytest.fixture
def shop(published, tmp_path):
    return published.copy(tmp_path / "shop")


@pytest.fixture
def fresh(shop):
    """The same shop with nothing built. It keeps MLflow's database, which is slow to create."""
    from ubp_platform.files import remove

    for name in ("build", "published", "warehouse.duckdb"):
        remove(shop.workspace / name)
    return shop


@pytest.fixture
def four_cores():
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)
