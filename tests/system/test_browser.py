"""`ubp serve` as a process, and Chromium as a marketer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import servers
from marketers import ODD_ID, ODD_NAME
from playwright.sync_api import expect, sync_playwright
from support import HANG_SECONDS

import ubp_platform

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 360, "height": 740}
# The browser itself reaches nothing but loopback.
ALONE = [
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
UNNAMED = """() => [...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
    .filter(each => !each.labels.length && !each.ariaLabel).map(each => each.name)"""


@pytest.fixture(scope="module")
def site(retailer, tmp_path_factory):
    shop, port = retailer.copy(tmp_path_factory.mktemp("site") / "shop"), servers.free_port()
    command = [Path(sys.executable).with_name("ubp"), "serve", "--port", str(port)]
    with subprocess.Popen(
        command, cwd=shop.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            assert server.stdout.readline() == f"The app is at http://127.0.0.1:{port}\n"
            yield f"http://127.0.0.1:{port}", ubp_platform.open(shop.workspace, shop.config)
        finally:
            server.terminate()
        assert server.stdout.read() == "" and server.wait() == 0  # so its log holds no id


@pytest.fixture(scope="module")
def browser():
    """`.ci/run` installs it and names it, so there it is never skipped."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or pytest.skip("chromium is not installed")
    expect.set_options(timeout=1000 * HANG_SECONDS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=ALONE) as browser:
        yield browser


@pytest.fixture
def opened(browser, site):
    """Any script's error, any refusal by the page's policy, and any request to another host fails the test."""
    faults, address = [], site[0]

    def open_page(viewport=LAPTOP, is_refused=False, **options):
        def note(said):
            if said.type == "error" and not (is_refused and "status of 422" in said.text):
                faults.append(said.text)

        page = browser.new_page(base_url=address, viewport=viewport, **options)
        page.set_default_timeout(1000 * HANG_SECONDS)
        page.on("pageerror", faults.append)
        page.on("console", note)
        page.on("request", lambda asked: asked.url.startswith(address) or faults.append(asked.url))
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults


def settled(page):
    expect(page.locator("[data-pending]")).to_have_count(0)


def tab_to(page, target):
    for _ in range(150):
        page.keyboard.press("Tab")
        if target.evaluate("each => each === document.activeElement"):
            assert target.evaluate("each => getComputedStyle(each).outlineStyle") != "none"
            return
    raise AssertionError(f"The keyboard cannot reach {target}")


def follow(page, target):
    tab_to(page, target)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_every_page_fits_the_screen_and_names_its_fields(opened, viewport):
    def check():
        settled(page)
        expect(page.locator("#version")).to_have_text("As of 4 Mar 2024 · version 000001")
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        assert page.evaluate(UNNAMED) == []

    page = opened(viewport)
    page.goto("/")
    for name in ("Overview", "Segments", "Audiences", "Campaigns", "Customer"):
        with page.expect_navigation():
            page.get_by_role("navigation").get_by_role("link", name=name).click()
        check()
    page.get_by_role("searchbox").fill(ODD_ID)
    page.get_by_role("button", name="Find").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Customer {ODD_ID}")
    check()
    page.goto("/customers?id=c3")
    check()
    assert ODD_NAME in page.inner_text("main")


def test_the_map_changes_its_colours(opened):
    page = opened()
    page.goto("/")
    settled(page)
    page.goto("/segments")
    colourings = set()
    for name in ("Segment", "Risk", "Value"):
        page.get_by_role("radio", name=name).check()
        colours = page.locator("circle").evaluate_all("dots => dots.map(each => getComputedStyle(each).fill)")
        assert len(set(colours)) > 2 and page.locator(".legend:visible").count() == 1
        colourings.add(tuple(colours))
    assert len(colourings) == 3


def test_the_keyboard_alone_goes_from_a_segment_to_a_mailing(opened, site):
    page, profiles = opened(), site[1]
    page.goto("/")
    settled(page)
    follow(page, page.get_by_role("link", name="Segments"))
    follow(page, page.get_by_role("link", name="Make an audience").first)
    expect(page.locator("#count")).to_have_text(str(len(profiles.select_audience(where={"segment": 1}).clients)))
    tab_to(page, page.get_by_label("Expected spend in 180 days, from"))
    valued = profiles.select_audience(where={"segment": 1, "value": {"min": 0}}).clients
    page.keyboard.type(str(least := round(valued["value"].quantile(0.2))))
    wanted = profiles.select_audience(where={"segment": 1, "value": {"min": least}}).clients
    expect(page.locator("#count")).to_have_text(str(len(wanted)))
    tab_to(page, page.get_by_label("Name", exact=True))
    page.keyboard.type("Worth a letter")
    with page.expect_navigation():
        page.keyboard.press("Enter")

    follow(page, page.get_by_role("link", name="Start a campaign with it"))
    for field, text in {"[name=name]": "spring", "[name=offer]": "Letter", "[name=cost]": "0.8"}.items():
        tab_to(page, page.locator(f"input{field}").first)
        page.keyboard.type(text)
    follow(page, page.get_by_role("button", name="Draw the groups"))
    settled(page)
    tab_to(page, page.get_by_role("link", name="Download the mailing"))
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    mailing = pl.read_csv(download.value.path())
    assert download.value.suggested_filename == "spring_mailing.csv" and set(mailing["offer"]) == {"Letter"}
    assert set(mailing["client_id"].str.strip_prefix("'")) < set(wanted["client_id"])
    assert len(mailing) == pytest.approx(0.8 * len(wanted), abs=1)


@pytest.mark.parametrize("has_scripts", [True, False])
def test_an_uploaded_list_stays_while_other_filters_change(opened, site, has_scripts):
    def counted(number):
        if not has_scripts:
            page.get_by_role("button", name="Count").click()
        expect(page.locator("#count")).to_have_text(str(number))

    page = opened(PHONE, java_script_enabled=has_scripts)
    page.goto("/audiences")
    page.get_by_text("Look-alikes of a list").click()
    page.get_by_label("How many look-alikes").fill("12")
    page.get_by_label("A file of customer ids").set_input_files(
        {"name": "best.csv", "mimeType": "text/csv", "buffer": b"c3\nc4"}
    )
    counted(12)
    page.get_by_label("How many look-alikes").fill("5")
    counted(5)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    found = pl.read_csv(download.value.path())["client_id"].str.strip_prefix("'")
    assert list(found) == list(site[1].audience(["c3", "c4"], 5).clients["client_id"])


@pytest.mark.parametrize("content", ["café".encode("cp1252"), b"1" * 10_000_001], ids=["encoding", "size"])
def test_a_refused_list_never_gives_way_to_everyone_unasked(opened, site, content):
    page = opened(is_refused=True)
    page.goto("/audiences")
    page.get_by_text("Look-alikes of a list").click()
    page.get_by_label("A file of customer ids").set_input_files(
        {"name": "best.csv", "mimeType": "text/csv", "buffer": content}
    )
    expect(page.get_by_label("Wait for another file")).to_be_checked()
    page.get_by_label("Name", exact=True).fill("Refused")
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()
    assert "Refused" not in [each["name"] for each in site[1].audiences()] and not page.locator("#count").count()
    page.get_by_label("Wait for another file").uncheck()
    expect(page.locator("#count")).to_have_text(str(len(site[1].select_audience().clients)))


def test_the_filters_and_their_count_outlast_going_back_and_a_reload(opened, site):
    page, wanted = opened(), len(site[1].select_audience(where={"churn": {"max": 0.3}}).clients)
    page.goto("/audiences")
    page.get_by_label("Risk of going quiet, %, to").fill("30")
    expect(page.locator("#count")).to_have_text(str(wanted))
    page.locator("#result td a").first.click()
    for step in (page.go_back, page.reload):
        step()
        expect(page.get_by_label("Risk of going quiet, %, to")).to_have_value("30")
        expect(page.locator("#count")).to_have_text(str(wanted))
