"""Whatever is killed, everyone keeps their own vector."""

import os
import random
from contextlib import suppress
from functools import partial

import kills
import numpy as np
import polars as pl
import pytest
from support import same_vectors

import ubp_platform
from ubp_platform.errors import UbpError
from ubp_platform.schema import FINAL


def served(profiles):
    ids = profiles.embeddings()["client_id"].to_list()
    return dict(zip(ids, profiles.vectors(ids), strict=True))


def holders(shop, client):
    files = [file for file in shop.workspace.rglob("*.parquet") if "client_id" in pl.read_parquet_schema(file)]
    return [file for file in files if client in pl.read_parquet(file)["client_id"]]


def test_a_forget_that_is_killed_anywhere_leaves_everyone_their_own_vector(published, tmp_path):
    before = published.vectors()
    gone = next(iter(before))
    rest = {client: vector for client, vector in before.items() if client != gone}
    points = [("forgotten.json", 0), ("/data/.draft", 3), ("/versions/.draft", 1), (".draft.current", 1)]
    for number, (marker, survives) in enumerate([*points, ("versions/.discarded", 1), ("/build/", 9)]):
        shop = published.copy(tmp_path / str(number))
        assert kills.is_killed(partial(shop.ubp, "forget", gone), marker, survives), marker
        for found in (shop.vectors(), served(ubp_platform.open(shop.workspace))):
            assert same_vectors(found, before) or same_vectors(found, rest)
        assert "now finished" in shop.ubp("rollback", "1").err
        assert same_vectors(shop.vectors(), rest) and not holders(shop, gone)
        shop.ubp("verify")


class History:
    """Random steps on one shop, and what must hold after each."""

    def __init__(self, shop, log, seed):
        self.shop, self.log, self.random = shop, log, random.Random(seed)
        self.truth, self.readers, self.forgotten, self.maybe_forgotten, self.day = {}, [], set(), set(), 8
        self.check()

    def step(self):
        name = self.random.choice(["run", "refresh", "refresh", "forget", "forget", "forget", "rollback", "rollback"])
        marker, most = self.random.choice([("/published/", 6), ("/published/", 45), ("/build/", 60), ("never", 1)])
        client, kept = self.random.choice(list(self.shop.vectors())), self.kept()
        work = {
            "forget": partial(self.shop.ubp, "forget", client),
            "rollback": partial(self.shop.ubp, "rollback", self.random.choice(kept)),
        }.get(name) or self.build(refresh=name == "refresh")
        is_killed = kills.is_killed(work, marker, survives := self.random.randrange(most))
        print(name, marker, survives, "killed" if is_killed else "done")
        if name == "forget":
            (self.maybe_forgotten if is_killed else self.forgotten).add(client)
        self.check()

    def kept(self):
        return sorted({folder.name[:6] for folder in (self.shop.workspace / "published/versions").glob("[0-9]*")})

    def build(self, refresh):
        self.day = min(self.day + 1, 15)
        self.shop.export(self.log, f"2024-04-{self.day:02}")
        lenient = {"metric_floors": False, "max_compatibility_loss": 1}
        return partial(
            kills.build, self.shop, FINAL, refresh, refit=False, checks=lenient, publish={"keep_versions": 3}
        )

    def check(self):
        self.shop.ubp("verify")
        self.readers.append(reader := ubp_platform.open(self.shop.workspace))
        found = served(reader)
        if (name := reader.manifest["version"]) not in self.truth:
            # The model's own output for each id, worked out anew from that customer's events.
            some = self.random.sample(list(found), 40)
            anew = reader.vectors(some, as_of=reader.manifest["as_of"])
            np.testing.assert_allclose([found[client] for client in some], anew, atol=0.01)
            self.truth[name] = found
        assert same_vectors(found, self.shop.vectors()) and not self.forgotten & found.keys()
        assert self.truth[name].keys() - found.keys() <= self.forgotten | self.maybe_forgotten
        for each in self.readers:
            truth = self.truth[each.manifest["version"]]
            ids = [client for client in truth if client in found]
            with suppress(UbpError):
                assert np.array_equal(each.vectors(ids), [truth[client] for client in ids])


@pytest.mark.filterwarnings("ignore:The model was trained on events before")
@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 1))))
def test_random_steps_and_kills_never_give_a_customer_anothers_vector(shop, log, seed):
    history = History(shop, log, seed)
    for _ in range(7):
        history.step()
    history.build(refresh=True)()
    history.check()
    assert shop.json("manifest")["as_of"] == f"2024-04-{history.day:02}"
    assert not [file for client in history.forgotten for file in holders(shop, client)]
