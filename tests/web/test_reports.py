import asyncio
import csv
import io
import json
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import vero as library
from tests.campaigns import HALF_RIGHT, RIGHT
from tests.support import make_agent, make_suite
from vero.api.reports import LiveResults
from vero.campaign.disclosure import ResultsView
from vero.cli.watch import Watch
from vero.reports.files import format_for, report_on
from vero.system.errors import VeroError

pytestmark = pytest.mark.xdist_group("web")


@pytest.mark.parametrize("names", [("e7",), ("c1",), ("e1", "e3")])
def test_hostile_text_stays_text_in_every_format(history, names):
    report = report_on(ResultsView(history.store), *names)
    html, markdown, table, document = (report.render(kind) for kind in ("html", "md", "csv", "json"))
    assert not any("\x1b" in text for text in (html, markdown, table, document))
    assert "&lt;img src=x" in html
    for page in (html, MarkdownIt("gfm-like", {"linkify": False}).render(markdown)):
        assert "<img" not in page
        assert page.count("<a ") == page.count(
            '<a class="button" href="data:application/octet-stream;base64,'
        )
    assert not any(cell.startswith(("=", "@")) for row in csv.reader(io.StringIO(table)) for cell in row)
    assert all(
        "vero " in text for text in (html, markdown, table, json.loads(document)["provenance"][0]["command"])
    )


def test_markdown_keeps_the_space_before_a_remark(history):
    campaign = report_on(ResultsView(history.store), "c1")
    winner = json.loads(campaign.render("json"))["campaign"]["winner"]["commit"]
    assert f"| {winner[:8]} (winner) |" in campaign.render("md")


def test_a_reports_command_reproduces_it_and_changed_tasks_are_flagged(vero, store, tmp_path):
    agent, suite = (
        make_agent(tmp_path / "my agent", HALF_RIGHT),
        make_suite(tmp_path / "tasks.jsonl", 2, 1, 1),
    )
    first = library.run(
        agent, suite, library.RunSettings(repeat=2, timeout=99, scorer="number"), split="train"
    )
    (agent / "agent.py").write_text(RIGHT)
    (source,) = vero("report", "e1", "--json").json["provenance"]
    again = vero(*shlex.split(source["command"])[1:], "--json").json
    assert (again["commit"], again["score"], again["agent"], source["flags"]) == (
        first.commit,
        0.5,
        "my agent",
        [],
    )
    assert store.experiments.get("e2").inputs == store.experiments.get("e1").inputs

    suite.write_text(suite.read_text().replace('"target": "200"', '"target": "201"'))
    assert report_on(ResultsView(store), "e1").sources[0].stale_tasks == ["train-100"]


def test_watch_drills_down_from_an_experiment_to_a_trace(history):
    async def drive():
        app = Watch(LiveResults(history.store))
        async with app.run_test(size=(140, 30)) as pilot:
            for _ in range(2):
                screen = app.screen
                await pilot.pause()
                await pilot.press("enter")
                while app.screen is screen:
                    await pilot.pause(0.01)
            await pilot.pause()
            shown = str(app.screen.query_one("Static").render())
            await pilot.press("escape", "escape", "q")
        return shown

    shown = asyncio.run(drive())
    assert r"\x1b[2J[link]" in shown
    assert "score 0" in shown


def test_watch_turns_pages_and_stays_scrolled(history, monkeypatch):
    monkeypatch.setattr("vero.reports.pages.ROWS", 4)

    async def drive():
        app = Watch(LiveResults(history.store))
        async with app.run_test(size=(50, 24)) as pilot:
            await pilot.press("n", "n")
            table = app.screen.query_one("DataTable")
            table.scroll_to(x=10, animate=False, immediate=True)
            app.screen.reload()
            await pilot.pause()
            return [row[0] for row in app.screen.rows], table.scroll_x

    assert asyncio.run(drive()) == (["e3", "e2", "e1"], 10)


def test_a_report_is_not_written_under_another_formats_ending():
    with pytest.raises(VeroError, match="no report format"):
        format_for(Path("report.pdf"), "md")


def test_an_attempt_too_large_for_the_database_is_not_found(history):
    window = ResultsView(history.store)
    with pytest.raises(VeroError, match="no such trial"):
        window.trial(window.experiment("e1"), "train-100", 10**30)
