import re

import pytest

import vero
from tests.analysis.test_rankings import ASKS
from tests.campaigns import RIGHT, WRONG, start_campaign
from tests.support import make_agent
from tests.web.reading import pad, write_suite
from vero.cli.views import show_comparison, show_trials
from vero.records.frozen import digest
from vero.reports.questions import previews

pytestmark = pytest.mark.xdist_group("web")


@pytest.fixture
def run(tmp_path):
    def go(code, rows=({"id": "q", "input": "21", "target": "42"},), **settings):
        suite = write_suite(tmp_path / "tasks.jsonl", [{"split": "train"} | row for row in rows])
        return vero.run(make_agent(tmp_path / "agent", code), suite, **settings)

    return go


def opened(read, path):
    return [
        (t["trial"]["split"], t["trial"]["attempt"], t["trial"]["score"]) for t in read.data(path)["traces"]
    ]


def test_a_changed_task_opens_at_the_attempt_that_failed_and_offers_the_others(run, read):
    second = int(digest("q", 2)[:8], 16) >> 1
    run(RIGHT, repeat=3)
    run(f"import os\nprint(0 if os.environ['VERO_SEED'] == '{second}' else 42)\n", repeat=3)
    assert opened(read, "/compare?a=e1&b=e2&task=q") == [("train", 1, 1), ("train", 2, 0)]
    assert opened(read, "/compare?a=e2&b=e1&task=q") == [("train", 2, 0), ("train", 1, 1)]
    third_of_a = read.link("/compare?a=e1&b=e2&task=q", "Attempt 3")
    assert opened(read, third_of_a) == [("train", 3, 1), ("train", 2, 0)]
    assert read.http.get("/compare?a=e1&b=e2&task=q&attempt_b=4").status_code == 404


def test_tasks_of_one_id_in_several_splits_are_kept_apart(run, read, capsys):
    rows = [
        {"id": "1", "split": split, "input": str(n), "target": str(2 * n)}
        for split, n in (("train", 111), ("validation", 222), ("test", 333))
    ]
    run("print(666)\n", rows)
    run("n = int(input())\nprint(666 if n == 222 else 2 * n)\n", rows)
    run(WRONG, rows, split="validation")
    fixed = [("train", 1, 0), ("train", 1, 1)]
    assert opened(read, "/compare?a=e1&b=e2&task=1") == fixed
    assert opened(read, link := read.link("/compare?a=e1&b=e2", "111")) == fixed
    assert "Task 1 of train" in read.text(link)
    assert opened(read, "/compare?a=e1&b=e3&task=1") == [("validation", 1, 0)] * 2

    comparison = vero.compare("e1", "e2")
    assert (comparison.fixed, comparison.fixed_splits) == (["1"], ["train"])
    show_comparison(comparison)
    show_trials(vero.api.results.details("e2", with_trials=True)[1])
    assert {"Fixed 1: train/1", "validation/1"} <= set(
        re.findall(r"Fixed.*|validation/1", capsys.readouterr().out)
    )
    assert vero.trace("e2", "train/1").record.instruction == "111"
    assert "| train/1 | 111 |" in read.page("/compare/report.md?a=e1&b=e2")
    assert "| validation/1 |" in read.page("/experiments/e2/report.md")

    rows[0]["target"] = "0"
    run(RIGHT, rows, split="train")
    table = [line.split(",") for line in read.page("/compare/report.csv?a=e1&b=e2").splitlines()]
    assert [row[0] for row in table if row[table[0].index("stale")] == "True"] == ["train"]


@pytest.mark.parametrize("saving", ["reuse_calls", "only_missing"])
def test_a_run_that_paid_nothing_shows_its_cost_without_reuse(run, read, provider, saving):
    code, settings = ASKS.format(calls=1, answer="42"), {"model": "openai/m", "price": "10000,10000"}
    cost = vero.analysis.formatting.dollars(run(code, **settings).cost_usd)
    assert run(code, **settings, **{saving: True}).cost_usd == 0
    row = read.text("/compare?a=e1&b=e2").partition("The two commits")[2].partition(" e2 ")[2]
    assert f"{cost} $0.00 paid" in row
    for path in ("/compare/report.md?a=e1&b=e2", "/experiments/e2", "/experiments"):
        assert f"{cost} without reuse" in read.text(path)


def test_every_changed_task_can_be_reached_and_is_listed_by_its_question(run, read, store):
    run(RIGHT)
    run(WRONG)
    for experiment in (1, 2):
        pad(store, experiment, 250)
    path, seen = "/compare?a=e1&b=e2", []
    for _ in range(3):
        seen += read.data(path)["changes"]
        path = read.link(path, "Next") if len(seen) < 251 else path
    assert len({change["task_id"] for change in seen}) == 251
    assert {(change["question"], change["outcome"]) for change in seen} == {("21", "broken")}
    assert read.data("/compare?a=e1&b=e2&outcome=fixed")["changes"] == []
    assert read.page("/compare/report.html?a=e1&b=e2").count("more-") >= 250


def test_questions_that_open_alike_are_listed_by_what_differs():
    opening = "system: You are a careful assistant who answers in one word. " * 5
    assert previews([f"{opening}user: Capital of Peru?", f"{opening}user: Capital of Chad?", None]) == [
        "…one word. user: Capital of Peru?",
        "…one word. user: Capital of Chad?",
        None,
    ]
    assert previews(["What is 1 + 1?", "What is 2 + 2?"]) == ["What is 1 + 1?", "What is 2 + 2?"]


def test_an_effort_is_named_where_it_is_all_that_differs(run, read, provider):
    for effort in ("low", "high"):
        run(RIGHT, model="openai/m", effort=effort)
    text = read.text("/compare?a=e1&b=e2")
    assert "The effort differs between e1 and e2: low and high." in text
    assert "model differs" not in text
    assert "differ in their effort" in text
    for path in ("/compare?a=e1&b=e2", "/experiments", "/leaderboard", "/compare/report.md?a=e1&b=e2"):
        assert all(f"{effort} effort" in read.text(path) for effort in ("low", "high")), path
    vero.regrade("e2", "contains")
    assert "The scorer differs between e1 and e2: exact and contains." in vero.compare("e1", "e2").warnings


def test_any_two_experiments_or_commits_can_be_chosen_and_held_out_ones_stay_sealed(store, read, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    commit = campaign.evaluate(RIGHT)["commit"]
    for listing in ("/experiments", "/experiments/e3"):
        assert read.link(listing, "Compare") == "/compare/choose?a=e3"
    assert read.link("/leaderboard", "Compare") == "/compare/choose?a=e1"
    assert [each["experiment"]["id"] for each in read.data("/compare/choose?a=e3")["choices"]] == ["e2"]
    assert read.link(f"/compare/choose?a={commit}", "Compare with") == "/compare?a=e2&b=e3"

    page = read.data(f"/compare?a={campaign.baseline}&b={commit}")
    assert (page["a"]["id"], page["b"]["id"], page["comparison"]["difference"]) == ("e2", "e3", 1)
    assert (page["changes"], page["comparison"]["fixed_splits"]) == (None, None)
    for ending in ("html", "md", "csv", "json"):
        for path in (f"/compare/report.{ending}?a=e2&b=e3", f"/experiments/e3/report.{ending}"):
            assert "validation-200" not in read.page(path)
    for path in ("/experiments/e3/replay.html", "/compare?a=e2&b=e3&task=no-such-task"):
        assert read.http.get(path).status_code == 403
