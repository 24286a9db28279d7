"""A seeded shop with planted structure, written in the challenge's layout.

Each customer has a visit rate, a few favourite categories, a price level, staples that they buy again and, for some,
a day on which they leave. A visit may open with a search, views products, and carts, removes and buys some of them.
Some products are launched along the way. Relevant customers visit several times as often as the others.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from ubp_platform.errors import UbpError
from ubp_platform.files import write_json
from ubp_platform.schema import SIMULATED_MARK
from ubp_platform.sources import simulated_chats

START = np.datetime64("2024-01-01T00:00:00", "ms")
CLIENTS_PER_CHUNK = 50_000
CODES, FAVOURITES, STAPLES = 16, 3, 3


@dataclass(frozen=True)
class _Shop:
    """Products are numbered by category, then by price: product = category * per_category + price rank."""

    categories: int
    per_category: int
    launch_day: np.ndarray
    category_codes: np.ndarray


def simulate(
    folder: Path,
    clients: int = 5_000,
    days: int = 140,
    products: int = 1_000,
    relevant_share: float = 0.5,
    seed: int = 0,
    chats: bool = False,
) -> dict[str, int]:
    """Write a log to `folder`, and return the number of rows in each table."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UbpError(f"{folder} is not an empty folder. Choose another, or delete it first.")
    rng = np.random.default_rng(seed)
    categories = max(2, round(products**0.5))
    per_category = max(1, products // categories)
    count = categories * per_category
    launch_day = np.where(rng.random(count) < 0.2, rng.integers(0, days, count), -days)
    shop = _Shop(categories, per_category, launch_day, rng.integers(0, 256, (categories, CODES)))
    is_relevant = np.arange(clients) < max(1, round(clients * relevant_share))
    client_ids = rng.permutation(clients) + 1

    (folder / "input").mkdir(parents=True)
    np.save(folder / "input/relevant_clients.npy", np.sort(client_ids[is_relevant]))
    write_json(folder / SIMULATED_MARK, {"clients": clients, "days": days, "products": count, "seed": seed})
    sku = np.arange(count)
    properties = {
        "sku": sku,
        "category": sku // per_category,
        "price": (100 * (sku % per_category + rng.random(count)) / per_category).astype(np.int64),
        "name": _quantised_text(rng, shop, sku // per_category),
    }
    pl.DataFrame(properties).filter(rng.random(count) > 0.01).write_parquet(folder / "product_properties.parquet")

    if chats:
        (folder / "ubp.toml").write_text(simulated_chats.SETTINGS)
    rows: Counter[str] = Counter()
    with ExitStack() as opened:
        writers: dict[str, pq.ParquetWriter] = {}
        for start in range(0, clients, CLIENTS_PER_CHUNK):
            chunk = slice(start, start + CLIENTS_PER_CHUNK)
            tables, visits = _events(rng, shop, client_ids[chunk], is_relevant[chunk], days)
            if chats:  # with a generator of their own, so that the events are the same without them
                own = np.random.default_rng([seed, start])
                tables |= simulated_chats.chats(own, visits, shop.categories, shop.per_category, START)
            for name, frame in tables.items():
                table = frame.sample(fraction=1, shuffle=True, seed=seed).to_arrow()
                if name not in writers:
                    writers[name] = opened.enter_context(pq.ParquetWriter(folder / f"{name}.parquet", table.schema))
                writers[name].write_table(table)
                rows[name] += len(table)
    return rows


def _events(
    rng: np.random.Generator, shop: _Shop, ids: np.ndarray, is_relevant: np.ndarray, days: int
) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
    count = len(ids)
    visits_per_day = rng.lognormal(np.where(is_relevant, -2.2, -4.2), 0.8)
    joins = np.where(rng.random(count) < 0.25, rng.uniform(0, days, count), 0)
    leaves = np.where(rng.random(count) < 0.35, rng.uniform(joins, days), days)
    favourites = (shop.categories * rng.random((count, FAVOURITES)) ** 1.5).astype(int)
    price_level, resolve = rng.beta(2, 2, count), rng.beta(4, 3, count)

    def product_for(client: np.ndarray, category: np.ndarray) -> np.ndarray:
        rank = np.clip(price_level[client] + rng.normal(0, 0.15, client.shape), 0, 0.999) * shop.per_category
        return category * shop.per_category + rank.astype(int)

    staples = product_for(np.arange(count)[:, None].repeat(STAPLES, 1), favourites[:, :STAPLES])

    visitor = np.repeat(np.arange(count), rng.poisson(visits_per_day * (leaves - joins)))
    visit_day = rng.uniform(joins[visitor], leaves[visitor])
    # Interest dwells on one favourite for some weeks, so that recent events say more than old ones.
    phase = (visit_day / 35 + rng.uniform(0, FAVOURITES, count)[visitor]).astype(int) % FAVOURITES
    favourite = np.where(rng.random(len(visitor)) < 0.6, phase, rng.integers(0, FAVOURITES, len(visitor)))
    wandering = rng.integers(0, shop.categories, len(visitor))
    interest = np.where(rng.random(len(visitor)) < 0.8, favourites[visitor, favourite], wandering)

    visit = np.repeat(np.arange(len(visitor)), 1 + rng.poisson(2.5, len(visitor)))
    client, day = visitor[visit], visit_day[visit] + rng.uniform(30, 900, len(visit)) / 86_400
    is_staple = rng.random(len(visit)) < 0.2
    sku = np.where(is_staple, staples[client, favourite[visit]], product_for(client, interest[visit]))
    viewed = shop.launch_day[sku] <= day
    carted = viewed & (rng.random(len(visit)) < np.where(is_staple, 0.7, 0.25))
    bought = carted & (rng.random(len(visit)) < resolve[client])
    removed = carted & ~bought & (rng.random(len(visit)) < 0.6)
    searched = rng.random(len(visitor)) < 0.3

    def table(who: np.ndarray, when: np.ndarray, keep: np.ndarray, **payload: np.ndarray | pl.Series) -> pl.DataFrame:
        times = pl.Series(START + (when * 86_400).astype("timedelta64[s]")).dt.strftime("%Y-%m-%d %H:%M:%S")
        return pl.DataFrame({"client_id": ids[who], "timestamp": times, **payload}).filter(keep & (when < days))

    tables = {
        "product_buy": table(client, visit_day[visit] + 1_200 / 86_400, bought, sku=sku),
        "add_to_cart": table(client, day + 20 / 86_400, carted, sku=sku),
        "remove_from_cart": table(client, day + 120 / 86_400, removed, sku=sku),
        "page_visit": table(client, day, viewed, url=sku + 1_000_000),
        "search_query": table(visitor, visit_day, searched, query=_quantised_text(rng, shop, interest)),
    }
    days_left = np.where(leaves < days, leaves, np.inf)[visitor] - visit_day
    return tables, pl.DataFrame(
        {"client_id": ids[visitor], "day": visit_day, "interest": interest, "days_left": days_left}
    )


def _quantised_text(rng: np.random.Generator, shop: _Shop, category: np.ndarray) -> pl.Series:
    """The category's codes with a third of them changed, written as the challenge writes them."""
    shape = (len(category), CODES)
    codes = np.where(rng.random(shape) < 1 / 3, rng.integers(0, 256, shape), shop.category_codes[category])
    padded = pl.concat_str(pl.all().cast(pl.String).str.pad_start(3), separator=" ")
    return pl.DataFrame(codes, orient="row").select("[" + padded + "]").to_series()
