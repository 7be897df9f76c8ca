from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import vero
from tests.campaigns import RIGHT
from tests.support import make_agent, make_suite
from vero.store.tables import Experiment
from vero.system.processes import runner_name

pytestmark = pytest.mark.xdist_group("web")


def tab_to(page, target):
    for _ in range(120):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reached {target}")


def press(page, role, name):
    tab_to(page, page.get_by_role(role, name=name, exact=True))
    page.keyboard.press("Enter")


def scored(folder):
    agent, suite = make_agent(folder / "agent", RIGHT), make_suite(folder / "tasks.jsonl", 1, 0, 0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(vero.run, agent, suite).result()


def test_by_keyboard_a_reader_signs_in_corrects_a_form_and_starts_and_follows_a_run(page, store, serving):
    make_agent(store.home.root / "agent", RIGHT)
    make_suite(store.home.root / "tasks.jsonl", 1, 1, 1)
    store.home.defaults.write_text('suite = "tasks.jsonl"\n')
    with serving(store) as url:
        page.goto(url)
        expect(page.locator("#sign-in")).to_contain_text("Read-only. To start or stop work")
        press(page, "link", "New experiment")
        expect(page.locator("main")).to_contain_text("This form needs the token")
        tab_to(page, page.get_by_label("Token"))
        page.keyboard.type("wrong\n")
        expect(page.locator("#sign-in")).to_contain_text("Read-only. That token is wrong")
        tab_to(page, page.get_by_label("Token"))
        page.keyboard.type("secret\n")
        expect(page).to_have_url(f"{url}/start/experiment")

        agent, start = page.get_by_label("Agent", exact=True), page.get_by_role("button", name="Start")
        press(page, "button", "Estimate")
        expect(agent).to_be_focused()
        expect(page.locator("#field-agent-error")).to_have_text("This is needed.")
        page.keyboard.type("agent\n")
        expect(page.locator("#estimate")).to_contain_text("all: 3 tasks")
        expect(page.locator("#field-agent-error")).to_be_empty()
        tab_to(page, page.get_by_label("Repeat", exact=True))
        page.keyboard.type("2")
        expect(start).to_have_count(0)
        page.keyboard.press("Enter")
        expect(start).to_be_visible()
        assert store.experiments.count() == 0
        press(page, "button", "Start the experiment")
        expect(page.locator("h1")).to_contain_text("complete")
        expect(page.locator(".figures")).to_contain_text("6 / 6")


def test_when_the_server_stops_the_page_says_so_and_keeps_the_note(page, store, serving, tmp_path):
    scored(tmp_path)
    store.experiments.update(1, complete=False, runner=runner_name())
    other = page.context.new_page()
    with serving(store) as url:
        page.goto(f"{url}/experiments/e1/trial?task=train-100&token=secret")
        other.goto(f"{url}/experiments/e1")
    expect(other.locator("#connection")).to_contain_text("The server does not answer")
    assert (
        other.evaluate("getComputedStyle(document.querySelector('.tag.running'), '::before').content")
        == '"last seen "'
    )
    other.get_by_role("button", name="Stop").click()
    expect(other.locator("#message")).to_contain_text("It has not confirmed “Stop”")

    page.get_by_label("Feedback").fill("well done")
    press(page, "button", "Good answer")
    expect(page.locator("#message")).to_contain_text("What you typed is still here")
    with serving(store, at=urlsplit(url).port):
        page.keyboard.press("Enter")
        expect(page.locator(".note-text")).to_have_text("good well done")
        expect(page.get_by_label("Feedback")).to_have_value("")
        expect(other.locator("#connection")).to_be_empty()

        tab_to(page, page.locator(".note summary"))
        for key in ("Enter", "Tab", "End", "!", "Tab", "End", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".note-text")).to_have_text("bad well done!")
        expect(page.locator(".note summary")).to_be_focused()
        page.keyboard.press("Enter")
        press(page, "button", "Delete")
        expect(page.get_by_label("Feedback")).to_be_focused()
        assert store.notes.count() == 0


def test_live_refresh_keeps_text_focus_and_scroll(page, store, serving, tmp_path):
    def add_experiment():
        first = {name: value for name, value in store.experiments.get(1) if name not in ("id", "uid")}
        return store.experiments.add(Experiment(**first)).name

    scored(tmp_path)
    add_experiment()
    page.set_viewport_size({"width": 390, "height": 800})
    with serving(store) as url:
        page.goto(f"{url}/?token=secret")
        field, table = page.locator("input[name=a]"), page.locator(".card:has(table)")
        field.fill("e1")
        for focused in (
            field,
            page.get_by_role("button", name="Compare"),
            page.get_by_role("link", name="e1", exact=True),
        ):
            focused.focus()
            assert table.evaluate("node => (node.scrollLeft = 40, node.scrollLeft)") == 40
            expect(page.get_by_role("link", name=add_experiment(), exact=True)).to_be_attached()
            expect(focused).to_be_focused()
            assert (field.input_value(), table.evaluate("node => node.scrollLeft")) == ("e1", 40)
        shown = page.locator("main").inner_html()
        page.reload()
        assert page.locator("main").inner_html() == shown
