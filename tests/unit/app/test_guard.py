import logging
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from support import ubp

from ubp_platform.api.live import Live
from ubp_platform.app.guard import Access
from ubp_platform.app.server import application

SECRET = "a secret that is long enough"
PATHS = ["/", "/api/health", "/openapi.json", "/static/app.css", "/nowhere"]


@pytest.fixture
def live(tmp_path):
    with closing(Live(tmp_path / "workspace", None)) as live:
        yield live


def client_of(live, **access):
    return TestClient(application(live, Access(**access)), "http://localhost:8000")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "[::1]:8000"}, 200),
        (
            {"origin": "http://localhost:8000", "referer": "http://localhost:8000/a", "sec-fetch-site": "same-origin"},
            200,
        ),
        *(
            ({"host": host}, 400)
            for host in ["shop.example", "localhost.shop.example", "a@localhost", "192.0.2.1", "", "["]
        ),
        *(({"origin": origin}, 403) for origin in ["http://shop.example", "http://localhost:3000", "null"]),
        ({"referer": "http://shop.example/localhost:8000"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_only_this_machines_own_pages_may_ask(live, headers, status):
    assert client_of(live).get("/openapi.json", headers=headers).status_code == status


def test_with_a_secret_everything_needs_it(live):
    client = client_of(live, host="0.0.0.0", names=("App.example",), secret=SECRET)
    for wrong in ["", "Bearer", f"Bearer {SECRET}x", "Basic !", "Basic YTpi"]:
        assert {client.get(path, headers={"authorization": wrong}).status_code for path in PATHS} == {401}
    assert client.get("/", auth=("anyone", SECRET)).status_code == 200
    for host, status in {"app.example": 200, "192.0.2.1:8000": 200, "other.example": 400}.items():
        assert client.get("/", headers={"authorization": f"Bearer {SECRET}", "host": host}).status_code == status


@pytest.mark.parametrize("secret", ["", "short"])
@pytest.mark.parametrize("option", [["--host", "0.0.0.0"], ["--host", ""], ["--allow-host", "app.example"]])
def test_it_listens_for_others_only_with_a_secret(option, secret, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("UBP_SERVE_SECRET", secret)
    assert "UBP_SERVE_SECRET" in ubp("serve", *option, expect=1).err


def test_a_large_body_is_refused_even_if_it_hides_its_length(live):
    chunks, kind = (b" " * 1_000_000 for _ in range(11)), {"content-type": "application/json"}
    answer = client_of(live).post("/api/customers", content=chunks, headers=kind)
    assert answer.status_code == 413 and "10 MB" in answer.json()["detail"]


def test_a_fault_is_logged_without_its_message(live, monkeypatch, caplog):
    client_id = "c" + "123"
    monkeypatch.setattr(live, "current", lambda *_: {}[client_id])
    with caplog.at_level(logging.ERROR):
        answer = client_of(live).get(f"/api/customers/{client_id}")
    assert answer.status_code == 500 and "KeyError" in caplog.text and client_id not in caplog.text + answer.text
