"""The app's pages and its JSON, in this process. `tests/system/test_browser.py` has a real server and a browser."""

import io
import json
import os
import re
import time
from contextlib import closing, contextmanager
from html import unescape
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from marketers import END, LINES, ODD_ID, ODD_NAME, ODD_REGION, START, opt_out, publish
from support import HANG_SECONDS, overwrite, unpacked

import ubp_platform
from ubp_platform.api.live import Live
from ubp_platform.app.guard import Access
from ubp_platform.app.server import application
from ubp_platform.files import remove

PAGES = ["/", "/customers", "/customers?id=c3", "/segments", "/audiences", "/campaigns"]


@contextmanager
def serving(shop, access=None):
    with closing(Live(shop.workspace, shop.config)) as live:
        yield TestClient(application(live, access or Access()), "http://127.0.0.1:8000")


def eventually(find):
    for _ in range(10 * HANG_SECONDS):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


def whole(client, path):
    """The page, once none of it is pending."""
    return eventually(lambda: "data-pending" not in (answer := client.get(path)).text and answer)


def words(answer):
    return " ".join(unescape(re.sub("<[^>]*>", " ", answer.text)).split())


def count(answer):
    return int(re.search(r'id="count">([\d,]+)', answer.text)[1].replace(",", ""))


def rows_of(answer):
    return pl.read_csv(answer.content)


@pytest.fixture(scope="module")
def site(retailer, tmp_path_factory):
    return retailer.copy(tmp_path_factory.mktemp("site") / "shop")


@pytest.fixture(scope="module")
def client(site):
    with serving(site) as client:
        whole(client, "/customers?id=c3")
        yield client


@pytest.fixture(scope="module")
def profiles(site):
    return ubp_platform.open(site.workspace, site.config)


@pytest.fixture
def store(retailer, tmp_path):
    """Its value and next order are nightly, so that a server has nothing to fit."""
    shop = retailer.copy(tmp_path / "store")
    shop.configure('[nightly]\ntables = ["net_spend_predictions", "next_order"]')
    publish(shop, START)
    return shop


def test_a_customers_json_is_what_the_api_gives(client, profiles):
    for given, published in [("c3", "c3"), ("Person3@example.com", "c3"), (ODD_ID, ODD_ID)]:
        address = f"/api/customers/{quote(given, safe='')}"
        found, row = client.get(address).json(), profiles.customers().filter(client_id=published).row(0, named=True)
        assert (found["client_id"], found["as_of"], found["version"]) == (published, str(START), "000001")
        assert np.array_equal(found["embedding"], profiles.vectors([published])[0])
        flat = found["scores"] | found["history"] | found["attributes"] | {"segment": found["segment"]["number"]}
        assert flat | {"client_id": published} == pytest.approx(row) and not found["pending"]
        similar, products = (
            client.get(f"{address}/{part}?k=4").json()[part] for part in ("similar", "recommendations")
        )
        assert [each["client_id"] for each in similar] == profiles.similar(published, 4)["client_id"].to_list()
        assert [each["product_id"] for each in products] == list(
            profiles.recommend(4, client_ids=[published])["product_id"]
        )
    for part in ("", "/similar", "/recommendations"):
        assert client.get(f"/api/customers/nobody{part}").status_code == 404


def test_many_customers_come_at_once_and_in_order(client):
    wanted = ["c5", "nobody", "person3@example.com"]
    found = client.post("/api/customers", json={"ids": wanted}).json()
    assert found == client.get("/api/customers", params={"id": wanted}).json()
    assert found["customers"] == [client.get(f"/api/customers/{each}").json() for each in ("c5", "c3")]
    assert found["not_found"] == ["nobody"]
    assert "at most 1000" in client.post("/api/customers", json={"ids": ["c5"] * 1_001}).json()["detail"]


def test_embed_gives_the_published_vector_for_the_same_events(client, profiles):
    rows = LINES.filter(pl.col("customer_id").is_in(["c3", "c5"]))
    for frame in (rows, rows.cast(pl.String)):
        found = client.post("/api/embed", json={"events": json.loads(frame.write_json()), "as_of": str(START)}).json()
        assert [each["client_id"] for each in found["embeddings"]] == ["c3", "c5"]
        vectors = [each["embedding"] for each in found["embeddings"]]
        assert np.allclose(vectors, profiles.vectors(["c3", "c5"]), atol=0.01)


@pytest.mark.parametrize(
    "body",
    ['{"events": []}', '{"events": [{}]}', '{"events": [{"a": 1}]}', '{"events": [{"a": [1]}]}', "[", '{"event": 1}'],
)
def test_embed_says_what_is_wrong_with_a_body(client, body):
    answer = client.post("/api/embed", content=body, headers={"content-type": "application/json"})
    assert answer.status_code == 422 and isinstance(answer.json()["detail"], str)


def test_the_description_has_every_call_and_no_page(client):
    paths = client.get("/openapi.json").json()["paths"]
    calls = [
        "health",
        "customers",
        "customers/{id}",
        "customers/{id}/similar",
        "customers/{id}/recommendations",
        "embed",
    ]
    assert set(paths) == {f"/api/{each}" for each in calls} and client.get("/docs").status_code == 404


@pytest.mark.parametrize(
    "path", [*PAGES, f"/customers?id={quote(ODD_ID)}", "/customers?id=<u>", "/campaigns/result?name=<u>"]
)
def test_each_page_names_its_version_and_keeps_text_as_text(client, path):
    page = whole(client, path)
    assert (
        "As of 4 Mar 2024 · version 000001" in words(page)
        and "default-src 'none'" in page.headers["content-security-policy"]
    )
    assert not re.search("<script>|<i>|<u>|https?://", page.text)
    assert page.status_code == (404 if "<u>" in path else 200)


def test_the_pages_show_the_apis_figures(client, profiles):
    overview, at_risk = whole(client, "/"), profiles.customers().filter("is_overdue", pl.col("churn") >= 0.5)
    assert f"€{profiles.forecast_total()['value']:,.0f}" in words(overview)
    link = unescape(re.search(r'href="([^"]+)">See who', overview.text)[1])
    assert f"Customers at risk {len(at_risk)} " in words(overview) and count(client.get(link)) == len(at_risk) > 0
    page = words(whole(client, "/customers?id=person3@example.com"))
    for task in ("churn", "net_spend", "big_order"):
        assert all(reason in page for reason in profiles.reasons(["c3"], task=task)["reason"])
    assert ODD_NAME in page and "has opted out" not in page and "has opted out" in client.get("/customers?id=c2").text


def test_an_audience_is_counted_saved_reopened_and_downloaded(client, profiles):
    form = {"max.churn": "87.5", "among.region": ["south", ODD_REGION], "bought": "P1\r\np2\r\n", "name": "=Mine <u>"}
    where = {"churn": {"max": 0.875}, "region": ["south", ODD_REGION]}
    wanted = profiles.select_audience(where=where, bought=["P1", "P2"]).clients["client_id"]
    assert count(client.post("/audiences", data=form)) == len(wanted) and ODD_ID in wanted
    saved = client.post("/audiences", data=form | {"action": "save"})
    assert count(saved) == len(wanted) and 'value="87.5"' in saved.text and "<u>" not in saved.text
    assert "already an audience" in client.post("/audiences", data=form | {"action": "save"}).text
    file = client.get("/audiences/download", params={"name": form["name"]})
    assert list(rows_of(file)["client_id"]) == list(wanted.replace(ODD_ID, f"'{ODD_ID}"))
    again = client.post("/audiences", data={"size": 7}, files={"upload": ("mine.csv", file.content)})
    assert count(again) == 7 and "matched no customer" not in again.text
    assert "none yet" in client.post("/audiences/delete", data={"name": form["name"]}).text


def workbook(rows):
    rows.write_excel(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bare.txt", b"c3\r\nc4\r\n\r\n"),
        ("LIST.CSV", "\ufeffOur best\n\nName;Customer ID\nRené;c3\n;\nAnn;c4\n".encode()),
        ("list.xlsx", workbook(pl.DataFrame({"customer": ["person3@example.com", "c4"]}))),
    ],
    ids=["bare", "titled", "excel"],
)
def test_a_list_is_read_as_users_save_it(client, profiles, name, content):
    file = client.post("/audiences", data={"size": 9, "action": "download"}, files={"upload": (name, content)})
    assert list(rows_of(file)["client_id"].str.strip_prefix("'")) == list(
        profiles.audience(["c3", "c4"], 9).clients["client_id"]
    )


@pytest.mark.parametrize(
    ("form", "upload", "message"),
    [
        ({"min.churn": "much"}, None, "must be a number"),
        ({"min.churn') or 1=1 --": "1"}, None, "cannot be filtered"),
        ({"seeds": "[1,"}, None, "did not arrive whole"),
        ({"action": "save"}, None, "needs a name"),
        ({}, ("a.pdf", b"c3"), "must be a file that ends in"),
        ({}, ("a.csv", b""), "no customers"),
        ({}, ("a.csv", "client_id,name\nc3,René\n".encode("cp1252")), "not UTF-8"),
        ({}, ("a.csv", b"1\n" * 300_000), "limit of 100,000"),
        ({}, ("a.xlsx", b"c3"), "Cannot read"),
        ({}, ("a.csv", b"x" * 10_000_001), "limit of 10 MB"),
    ],
    ids=range(10),
)
def test_a_form_that_cannot_be_used_says_why_and_gives_no_count(client, form, upload, message):
    answer = client.post("/audiences", data=form, files=upload and {"upload": upload})
    assert message in words(answer) and "ubp-temporary" not in answer.text
    assert ('id="count"' in answer.text) == (form.get("action") == "save")


def test_it_follows_a_publish_a_rollback_opt_outs_and_a_forget(store):
    def shows(as_of):
        found = eventually(lambda: (each := client.get("/api/customers/c3").json())["as_of"] == str(as_of) and each)
        profiles = ubp_platform.open(store.workspace, store.config)
        assert np.array_equal(found["embedding"], profiles.vectors(["c3"])[0])
        assert found["scores"]["churn"] == profiles.predict("churn").filter(client_id="c3")["probability"][0]

    with serving(store) as client:
        shows(START)
        publish(store, END)
        shows(END)
        assert "Customers who order again from 4 Mar 2024" in words(whole(client, "/"))
        store.ubp("rollback")
        assert client.get("/api/health").json()["as_of"] == str(START)  # at once
        shows(START)

        nearest, second, third = (
            each["client_id"] for each in client.get("/api/customers/c3/similar?k=3").json()["similar"]
        )
        everyone = count(client.get("/audiences"))
        opt_out(store, nearest)
        store.ubp("forget", second)
        assert client.get(f"/api/customers/{quote(second, safe='')}").status_code == 404
        assert client.get("/customers", params={"id": second}).status_code == 404
        assert client.get("/api/customers/c3/similar").json()["similar"][0]["client_id"] == third
        assert count(client.get("/audiences")) == everyone - 2

        overwrite(store.current / "embeddings.npy")
        assert "is damaged" in client.get("/api/customers/c3").json()["detail"]


def test_a_campaign_goes_from_an_audience_to_the_next_list(store):
    form = {"name": "spring mail", "audience": "all", "offer": ["<u>letter", "rebate", ""], "cost": ["0.01", "", ""]}
    form |= {"discount": ["", "10", ""], "margin": "40", "control": "25", "days": "14", "start": str(START)}
    with serving(store) as client:
        assert "no campaigns yet" in (page := client.get("/campaigns").text) and "Make one first" in page
        client.post("/audiences", data={"name": "all", "action": "save"})
        for change, message in [
            ({"margin": ""}, "needs your margin"),
            ({"cost": ["-1"]}, "negative"),
            ({"name": "../a"}, "name is"),
            ({"start": "2024-03-03"}, "cannot be before 2024-03-04"),
            ({"start": "2124-03-04"}, "more than a year away"),
        ]:
            assert message in words(client.post("/campaigns", data=form | change))
        mistake = client.post("/campaigns", data=form | {"name": "mistake", "discount": ["60"]})
        assert "cannot make a profit" in whole(client, str(mistake.url)).text
        assert "no campaigns yet" in client.post("/campaigns/delete", data={"name": "mistake"}).text
        address = client.post("/campaigns", data=form, follow_redirects=False).headers["location"]
        assert "There is none yet" in whole(client, address).text
        [facts] = ubp_platform.open(store.workspace).campaigns()
        assert facts["offers"] == {"<u>letter": {"cost": 0.01, "share": 0}, "rebate": {"cost": 0, "share": 0.1}}
        mailing = rows_of(client.get("/campaigns/mailing?name=spring_mail"))
        assert (
            len(mailing) == facts["mailed"] == pytest.approx(3 * facts["control"], abs=4)
            and "c2" not in mailing["client_id"]
        )
        opt_out(store, mailing["client_id"][-1])
        assert rows_of(client.get("/campaigns/mailing?name=spring_mail")).equals(mailing.head(-1))

        moved = mailing.filter(offer="<u>letter").select(customer_id=pl.col("client_id").str.strip_prefix("'"))
        extra = (
            LINES.join(moved, "customer_id")
            .unique("customer_id")
            .with_columns(ordered_at=pl.datetime(2024, 3, 12), price=500.0)
        )
        publish(store, END, pl.concat([LINES, extra]))
        eventually(lambda: client.get("/api/health").json()["as_of"] == str(END))
        profiles, page = ubp_platform.open(store.workspace, store.config), whole(client, address)
        profit = profiles.campaign_report("spring_mail")["comparisons"][0]["profit"]["total"]
        assert f"Extra profit +€{profit:,.0f}" in words(page) and "<u>" not in page.text
        assert "so it is kept" in client.post("/campaigns/delete", data={"name": "spring_mail"}).text
        assert "Ended" in client.get("/campaigns").text
        plan, page = (
            profiles.campaign_plan("spring_mail", 2),
            whole(client, "/campaigns/next?name=spring_mail&budget=2"),
        )
        assert plan.profit_range[0] < plan.targets["expected_profit"].sum() < plan.profit_range[1]
        assert "Send <u>letter to" in words(page) and f"to +€{plan.profit_range[1]:,.0f}" in words(page)
        targets = rows_of(client.get("/campaigns/next/download?name=spring_mail&budget=2"))
        assert len(targets) == plan.targets["offer"].count() > 0
        again = client.post("/campaigns/next", data={"after": "spring_mail", "budget": "2", "name": "again"})
        assert "Download the mailing" in whole(client, str(again.url)).text
        assert sum(profiles.campaigns()[1][each] for each in ("mailed", "control")) == len(targets)


def test_with_no_version_it_says_what_to_do_and_then_takes_the_first(store, tmp_path):
    (store.workspace / "published").rename(tmp_path / "aside")
    with serving(store) as client:
        assert all("ubp run" in client.get(path).text and "no version yet" in client.get(path).text for path in PAGES)
        assert client.get("/api/health").status_code == 503
        (tmp_path / "aside").rename(store.workspace / "published")
        assert client.get("/api/health").json()["status"] == "ok"


def test_with_no_prices_it_says_so_and_a_failed_run_shows(shop):
    with serving(shop) as client:
        assert "Last run Good It ended on" in (page := words(client.get("/"))) and "has no prices" in page
        some = shop.vectors().popitem()[0]
        assert "Expected spend" not in whole(client, f"/customers?id={some}").text
        assert all(whole(client, path).status_code == 200 for path in PAGES if "=" not in path)
        remove(shop.log / "product_buy.parquet")
        shop.ubp("refresh", expect=1)
        assert "Last run Failed" in words(client.get("/"))


def test_on_a_read_only_workspace_it_reads_and_says_why_it_cannot_save(store, monkeypatch):
    """The tests may run as root, whom no permission stops."""
    may = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode, **rest: (
            may(path, mode, **rest) and not (mode & os.W_OK and str(store.workspace) in str(path))
        ),
    )
    before = set(store.workspace.rglob("*"))
    with serving(store) as client:
        assert all(whole(client, path).status_code == 200 for path in PAGES)
        assert "read-only" in client.get("/audiences").text and "read-only" in client.get("/campaigns").text
        assert client.post("/audiences", data={"name": "all", "action": "save"}).status_code == 422
        assert len(rows_of(client.post("/audiences", data={"action": "download"}))) == count(client.get("/audiences"))
    assert set(store.workspace.rglob("*")) == before


def test_it_serves_a_workspace_of_an_earlier_release(tmp_path):
    shop = unpacked("format-2", tmp_path / "old")
    with serving(shop) as client:
        assert (health := client.get("/api/health")).status_code == 200, health.text
        some = np.load(shop.current / "client_ids.npy")[0]
        assert np.array_equal(
            client.get(f"/api/customers/{some}").json()["embedding"], np.load(shop.current / "embeddings.npy")[0]
        )
        assert all(client.get(path.replace("c3", str(some))).status_code == 200 for path in PAGES)
