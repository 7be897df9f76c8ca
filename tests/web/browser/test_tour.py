import subprocess
import sys

import pytest
from playwright.sync_api import expect

import vero
from tests.support import make_agent, make_suite
from vero.campaign.disclosure import ResultsView
from vero.reports.files import replay_of

pytestmark = pytest.mark.xdist_group("web")


def test_a_reader_can_click_from_a_campaign_to_both_traces_of_a_fixed_task(page, history, serving):
    with serving(history.store) as url:
        page.goto(f"{url}/?token=secret")
        assert page.url == f"{url}/"
        page.get_by_role("link", name="Campaigns").click()
        page.get_by_role("link", name="c1", exact=True).click()
        expect(page.locator(".figures")).to_contain_text("+50.0")
        expect(page.locator("svg.chart circle")).to_have_count(6)
        expect(page.locator("#step details").first).to_contain_text("<img src=x")
        page.locator("tr.winner").get_by_role("link", name="test", exact=True).click()
        expect(page.locator(".diff .added").first).to_contain_text("n = int(input())")
        page.get_by_role("link", name="301", exact=True).click()
        expect(page.locator(".event.answer").last).to_contain_text("602")
        expect(page.locator(".event.answer").first).to_contain_text("<img src=x")

        page.goto(f"{url}/experiments/e7")
        page.locator("td", has_text="=1+1<b>").get_by_role("link").click()
        page.get_by_label("Feedback").fill("<i>too short</i>")
        page.get_by_role("button", name="Bad").click()
        expect(page.locator("main")).to_contain_text("bad <i>too short</i>")
        assert page.locator("img, main i").count() == 0

        page.get_by_role("link", name="Leaderboard").click()
        page.get_by_role("link", name="experiment", exact=True).click()
        expect(page.locator("main")).to_contain_text("50.0%")
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.locator("#theme").click()
        page.reload()
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_no_page_is_wider_than_a_phone(page, history, serving):
    page.set_viewport_size({"width": 390, "height": 800})
    paths = ["/", "/campaigns", "/campaigns/c1", "/experiments/e1", "/experiments/e1/trial?task=train-100"]
    with serving(history.store) as url:
        for path in [*paths, "/compare?a=e1&b=e3&task=train-101", "/leaderboard"]:
            assert page.goto(url + path).status == 200
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_an_empty_dashboard_says_what_to_do_then_follows_and_stops_live_work(page, store, serving, tmp_path):
    with serving(store) as url:
        page.goto(f"{url}/?token=secret")
        expect(page.locator("main")).to_contain_text("vero demo")
        agent = make_agent(tmp_path / "agent", "import time\ntime.sleep(280)\n")
        vero.run(agent, make_suite(tmp_path / "tasks.jsonl", 1, 0, 0), detach=True)
        try:
            page.get_by_role("link", name="e1", exact=True).click()
            page.get_by_role("button", name="Stop").click()
            expect(page.get_by_role("button", name="Resume")).to_be_visible()
            assert store.experiments.get("e1").reason == "stopped"
        finally:
            vero.stop("e1")


def test_a_replay_opens_from_a_file_and_fetches_nothing(page, history, tmp_path):
    (tmp_path / "e7.html").write_text(replay_of(ResultsView(history.store), "e7").render("html"))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "e7.html").as_uri())
    page.locator("summary").click()
    expect(page.locator(".event.answer")).to_contain_text("<img src=x")
    assert len(requests) == 1


def test_a_study_is_reached_from_the_nav_with_its_plots_and_fits_a_phone(page, store, serving, tmp_path):
    make_agent(tmp_path / "agent", "print(2 * int(input()))\n")
    make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    (tmp_path / "study.toml").write_text('title = "<img src=x>"\nagents = "agent"\nsuites = "tasks.jsonl"')
    page.set_viewport_size({"width": 390, "height": 800})
    with serving(store) as url:
        page.goto(f"{url}/?token=secret")
        page.get_by_role("link", name="Studies").click()
        expect(page.locator("main")).to_contain_text("vero study run")
        command = [sys.executable, "-m", "vero", "study", "run", tmp_path / "study.toml"]
        subprocess.run(command, check=True)
        page.reload()
        page.get_by_role("link", name="s1").click()
        expect(page.locator("h1")).to_contain_text("<img src=x>")
        expect(page.locator(".plots circle")).to_have_count(1)
        expect(page.locator("table").first).to_contain_text("100.0%")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
