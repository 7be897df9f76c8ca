"""Every page under axe-core, on a phone, and by keyboard alone."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from playwright.sync_api import expect

from tests.campaigns import RIGHT
from tests.support import make_agent, make_suite, unavailable
from tests.web.browser import sample
from vero.api.reports import LiveResults
from vero.store.store import Store
from vero.system.home import Home, cache_folder
from vero.web.server import PAGES

pytestmark = pytest.mark.xdist_group("web")

AXE_VERSION = "4.14.1"
WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
RUN_AXE = """async () => {
  document.querySelectorAll("details").forEach((details) => (details.open = true));
  const options = { preload: false, resultTypes: ["violations"], rules: { "target-size": { enabled: true } } };
  const { violations } = await axe.run(document, options);
  return violations.flatMap((rule) => rule.nodes.map((node) => `${rule.id}: ${node.html.slice(0, 120)}`));
}"""


@pytest.fixture(scope="module")
def axe():
    """The source of Deque's axe-core, installed from npm for the tests alone."""
    if not shutil.which("npm"):
        unavailable("npm is not installed")
    folder = cache_folder("test-axe", AXE_VERSION)
    with FileLock(folder / "lock"):
        if not (folder / "installed").exists():
            command = f"npm install --prefix . --ignore-scripts --no-audit --no-fund axe-core@{AXE_VERSION}"
            done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"axe-core could not be installed: {done.stderr[-500:]}")
            (folder / "installed").touch()
    return (folder / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Filled from another thread, since Playwright's event loop may be running in this one."""
    folder = tmp_path_factory.mktemp("filled")
    with Store(Home(folder / "home")) as store, ThreadPoolExecutor() as pool:
        pool.submit(sample.fill, store, folder).result()
        yield store


def faults(page, axe, addresses):
    found = []
    for address in addresses:
        assert page.goto(address).status == (404 if address.endswith("/nowhere") else 200), address
        found += faults_here(page, axe)
    print(*found, sep="\n")  # pytest would show only the first.
    return found


def faults_here(page, axe):
    """Light on a wide screen, and dark on a phone, which no page may be wider than."""
    found = []
    page.evaluate(axe)
    for scheme, size in (("light", WIDE), ("dark", PHONE)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        own = page.evaluate(RUN_AXE)
        if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
            own.append("wider than the screen")
        found += [f"{page.url} {scheme} {fault}" for fault in own]
    return found


def test_the_check_covers_every_route_and_finds_a_fault(page, axe, tmp_path):
    assert sample.PAGES.keys() == {*PAGES, "/start/{name}"}
    (tmp_path / "bad.html").write_text('<p style="color: #ccc; width: 500px">Faint</p><input>')
    found = " ".join(faults(page, axe, [(tmp_path / "bad.html").as_uri()]))
    assert all(fault in found for fault in ("color-contrast", "label", "wider than the screen"))


def test_every_page_is_accessible(page, axe, filled, serving):
    with serving(filled) as url:
        page.goto(f"{url}/?token=secret")
        assert faults(page, axe, [url + address for address in sample.addresses()]) == []


def test_empty_read_only_and_error_pages_are_accessible(page, axe, store, serving):
    with serving(store) as url:
        assert (
            faults(page, axe, [url + path for path in ("/", "/leaderboard", "/start/check", "/nowhere")])
            == []
        )


def test_reports_are_accessible(page, axe, filled, tmp_path):
    results = LiveResults(filled)
    names = [("e8", None), ("e7", "e8"), ("c1", None), ("s1", None)]
    files = []
    for number, report in enumerate([*(results.report(*each) for each in names), results.replay("e8")]):
        files.append(tmp_path / f"{number}-{report.template}.html")
        files[-1].write_text(report.render("html"), encoding="utf-8")
    assert faults(page, axe, [file.as_uri() for file in files]) == []


def test_a_long_id_leaves_the_scores_in_view_on_a_phone(page, filled, serving):
    page.set_viewport_size(PHONE)
    with serving(filled) as url:
        for path in ("/experiments/e8", "/compare?a=e7&b=e8"):
            page.goto(url + path)
            score = page.locator("tr", has_text=sample.LONG_ID).first.locator(".tag").first.bounding_box()
            assert score["x"] + score["width"] <= PHONE["width"], path


def tab_to(page, target):
    """Presses Tab until it has the focus, which must then be visible."""
    target.wait_for()
    for _ in range(120):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            assert target.evaluate("(element) => getComputedStyle(element).outlineStyle") != "none"
            return
    pytest.fail(f"Tab never reaches {target}")


def follow(page, name):
    tab_to(page, page.get_by_role("link", name=name).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_keyboard_alone_searches_rates_compares_and_downloads(page, filled, serving):
    with serving(filled) as url:
        page.goto(f"{url}/?token=secret")
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
        page.keyboard.press("Enter")
        follow(page, "e7")

        tab_to(page, page.get_by_label("Search trials"))
        page.keyboard.type("cancel")
        page.keyboard.press("Tab")
        page.keyboard.type("Did")
        tab_to(page, page.get_by_role("button", name="Filter"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("search")).to_contain_text("2 trials found")
        expect(page.get_by_label("Outcome")).to_have_value("failed")
        follow(page, "Cancel my plan")
        tab_to(page, page.get_by_label("Feedback", exact=True))
        page.keyboard.type("Wrong intent")
        tab_to(page, page.get_by_role("button", name="Bad"))
        page.keyboard.press("Space")
        expect(page.locator("main")).to_contain_text("Wrong intent")

        follow(page, "Experiments")
        follow(page, "Compare e7 with another")
        follow(page, "Compare with e8")
        follow(page, "Cancel my plan")
        follow(page, "Attempt 2")
        expect(page.locator(".attempts [aria-current]")).to_have_text(
            ["Attempt 2, score 0", "Attempt 1, score 1"]
        )
        tab_to(page, page.get_by_role("link", name="CSV"))
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert download.value.suggested_filename == "e7-e8.csv"

        follow(page, "Campaigns")
        follow(page, "c1")
        tab_to(page, page.locator("summary").last)
        page.keyboard.press("Enter")
        expect(page.locator("details").last).to_have_attribute("open", "")
        tab_to(page, page.locator("#theme"))
        page.keyboard.press("Space")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_the_keyboard_alone_signs_in_and_starts_a_run_from_an_accessible_form(
    page, axe, store, serving, tmp_path
):
    agent, suite = make_agent(tmp_path / "agent", RIGHT), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)
    with serving(store) as url:
        page.goto(url)
        tab_to(page, page.get_by_label("Token"))
        page.keyboard.type("secret")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        follow(page, "New experiment")
        tab_to(page, page.locator("#field-agent"))
        page.keyboard.insert_text(str(agent))
        page.keyboard.press("Enter")
        expect(page.locator("#field-suite[aria-invalid]")).to_be_focused()
        page.keyboard.insert_text(str(suite))
        assert faults_here(page, axe) == []
        page.keyboard.press("Enter")
        tab_to(page, page.get_by_role("button", name="Start"))
        assert faults_here(page, axe) == []
        page.keyboard.press("Enter")
        expect(page.locator(".figures")).to_contain_text("100.0%")
