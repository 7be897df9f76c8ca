"""`run` with several efforts, `regrade` with several experiments, and a dry run with pilot trials."""

import pytest

import vero as api
from tests.campaigns import RIGHT
from tests.support import make_agent, make_suite
from tools.provider import Say, double

ASKS = """
import json, os, urllib.request
body = {"model": "any", "max_tokens": 50, "messages": [{"role": "user", "content": input()}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
MODEL = {"model": "openai/gpt-5.4", "price": "0,100"}


@pytest.fixture
def work(tmp_path):
    return make_agent(tmp_path / "agent", ASKS), make_suite(tmp_path / "tasks.jsonl", 4, 2, 2)


def test_each_effort_is_an_experiment_compared_with_the_one_before(vero, work, provider):
    provider.reply = lambda request: "0" if request["reasoning_effort"] == "low" else double(request)
    flags = ("--agent", work[0], "--suite", work[1], "--model", MODEL["model"])

    said = vero("run", *flags, "--effort", "high", "--effort", "low,medium").stdout

    rows = [line.split() for line in said.splitlines() if line.split()[1:2] in (["e1"], ["e2"], ["e3"])]
    assert [row[:3] for row in rows] == [
        ["low", "e1", "0.0%"],
        ["medium", "e2", "100.0%"],
        ["high", "e3", "100.0%"],
    ]
    assert "better" in rows[1] and "unclear" in rows[2]
    assert "Stale" not in said
    assert "one effort" in vero("run", *flags, "--effort", "low,high", "--detach", expect=1).stderr


def test_a_cap_holds_for_all_the_efforts_together(work, provider):
    provider.reply = lambda request: Say("0", output_tokens=50)  # Half a cent for each of 8 trials.

    sweep = api.run_efforts(*work, ["low", "medium", "high"], **MODEL, max_cost=0.06, concurrency=1)

    assert [(each.status, each.cost_usd) for each in sweep.experiments] == [
        ("complete", 0.04),
        ("incomplete", 0.02),
    ]
    assert (sweep.not_run, sweep.steps, provider.served) == (["high"], [], 12)
    assert api.run_efforts(*work, ["low", "high"], **MODEL, max_trials=8).not_run == ["high"]


def test_regrading_goes_on_past_an_experiment_that_is_refused(vero, tmp_path):
    agent = make_agent(tmp_path / "agent", f"print('It is', end=' ')\n{RIGHT}")
    suites = [make_suite(tmp_path / f"{name}.jsonl", 1, 0, 0) for name in "abc"]
    for suite in suites:
        api.run(agent, suite, scorer="exact")
    make_suite(suites[1], 2, 0, 0)
    assert "no experiment 'e9'" in vero("regrade", "e1", "e9", "--scorer", "number", expect=1).stderr

    done = vero("regrade", "e1", "e2", "e3", "--scorer", "number", "--json", expect=1).json

    assert done["before"] == {"e1": 0, "e2": 0, "e3": 0} and list(done["failed"]) == ["e2"]
    assert [(each["id"], each["score"]) for each in done["experiments"]] == [("e1", 1), ("e3", 1)]


def test_a_first_dry_run_is_priced_from_its_pilot_and_the_next_spends_nothing(vero, work, provider):
    provider.reply = lambda request: Say("0", output_tokens=50)
    flags = ("--agent", work[0], "--suite", work[1], "--model", MODEL["model"], "--price", MODEL["price"])
    assert "goes with --dry-run" in vero("run", *flags, "--pilot", "2", expect=1).stderr

    first = vero("run", *flags, "--repeat", "3", "--dry-run", "--pilot", "2", "--json").json

    assert (first["pilot"]["split"], first["pilot"]["cost_usd"]) == ("train", 0.01)
    assert (first["trials"], first["cost_usd"]) == (24, pytest.approx(0.12))
    again = api.estimate(*work, **MODEL, budget=2, pilot=2)
    assert again.pilot is None and again.cost_usd > 0 and provider.served == 2


def test_the_pilots_of_several_efforts_share_one_cap(vero, work, provider):
    flags = ("--agent", work[0], "--suite", work[1], "--model", MODEL["model"], "--max-trials", "3")

    said = vero("run", *flags, "--effort", "low,medium,high", "--dry-run", "--pilot", "2", "--json").json

    pilots = [each["pilot"] and each["pilot"]["trials"]["scored"] for each in said["efforts"].values()]
    assert (pilots, provider.served) == ([2, 1, None], 3)
