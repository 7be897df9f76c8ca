"""What the release stored opens whole, and reads the same through today's commands, tools and routes."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import commit_all, make_agent, make_suite, write_files
from tools.provider import Provider

pytestmark = [pytest.mark.xdist_group("released"), pytest.mark.timeout(900)]

ASKS = """
import json, os, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": input()}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
WRONG, RIGHT = ASKS + "print('about', reply)\n", ASKS + "print(reply)\n"
MODEL = ("--model", "openai/scripted", "--price", "1,2")
STUDY = 'agents = ["./agent"]\nsuites = ["tasks.jsonl"]\nmodels = ["mock/synthetic"]\nrepeats = 1\n'


def tool(campaign, name, **arguments):
    return ["tool", campaign, name, "--args", json.dumps(arguments)]


def as_json(*commands):
    return [[*command.split(), "--json"] for command in commands]


READS = [
    *as_json("experiments", "show e1 --trials --past-grades", "show e1 --task train-100", "compare e2 e3"),
    *as_json("campaign list", "campaign show c1", "campaign show c2", "campaign trajectory c1"),
    *as_json("study list", "study show s1", "leaderboard", "calibrate tasks.jsonl", "matrix e1"),
    *as_json("report e1", "report c1", "report s1", "report e2 e3", "suites show tasks.jsonl", "optimizers"),
    *as_json("show e999", "run --agent agent --suite tasks.jsonl --dry-run"),
]
TOOL_CALLS = [
    ["tool", "c2"],
    *(
        tool("c2", name)
        for name in ("ExperimentRunner_budget", "ExperimentViewer_list", "DatasetViewer_info")
    ),
    tool("c2", "DatasetViewer_samples", split="train"),
    tool("c2", "DatasetViewer_samples", split="test"),
]
ROUTES = [
    *("/experiments", "/experiments/e1", "/experiments/e1/trial?task=train-100", "/compare?a=e2&b=e3"),
    *("/campaigns", "/campaigns/c1", "/studies", "/studies/s1", "/leaderboard"),
]
PROSE = {
    *("assumptions", "description", "detail", "flags", "message", "note", "outlook", "rule", "sealed"),
    *("unknown", "warnings", "arguments", "command"),
}
"""Keys whose wording may change. They must still be there."""
BOUND_TO_TODAY = {"stale", "stale_experiments", "stale_tasks", "seconds", "cost_usd"}
"""In a report's provenance and an estimate, these say how stored work stands to today's scorer."""


@contextmanager
def dashboard(version, folder, env):
    command = [sys.executable, "-P", "-m", "vero", "serve", "--port", "0", "--token", "secret"]
    env = {**os.environ, **env, "PYTHONPATH": str(version.root), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1].rstrip("/")
        finally:
            server.terminate()


def request(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Authorization": "Bearer secret"})) as got:
        return json.load(got) if "/api/" in url else got.read().decode()


def read_all(version, folder, env):
    found = version.commands([*READS, *TOOL_CALLS], cwd=folder, env=env)
    with dashboard(version, folder, env) as url:
        for route in ROUTES:
            assert "<main" in request(url + route)
        return found | {route: request(f"{url}/api{route}") for route in ROUTES}


def losses(old, new, where):
    """Each key, item or value of `old` that `new` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{where}.{key} is gone"
            elif key not in PROSE and not (
                key in BOUND_TO_TODAY and ("provenance" in where or "--dry-run" in where)
            ):
                yield from losses(value, new[key], f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{where}[{index}]")
    elif isinstance(old, float) and where.startswith("tool ") and "ExperimentViewer" in where:
        if new not in (float(f"{old:.3g}"), float(f"{old:.4g}")):  # These tools round their figures.
            yield f"{where} was {old!r}, and is {new!r}"
    elif old != new:
        yield f"{where} was {old!r}, and is {new!r}"


@pytest.fixture(scope="module")
def stored(release, today, tmp_path_factory):
    """Three runs, a study, a closed campaign, an archive of those and an open campaign, all by the release."""
    folder = tmp_path_factory.mktemp("stored")
    commit_all(make_agent(folder / "agent", WRONG))
    make_agent(folder / "right", RIGHT)
    make_suite(folder / "tasks.jsonl", 2, 2, 6)
    other = [
        {"split": split, "input": str(n), "target": str(2 * n)}
        for n, split in enumerate(["train"] * 2 + ["validation"] * 2 + ["test"] * 6, 500)
    ]
    write_files(folder, {"other.jsonl": "\n".join(map(json.dumps, other)), "study.toml": STUDY})
    with Provider() as provider:
        env = {
            **provider.environment,
            "VERO_HOME": str(folder),
            "VERO_DATABASE_URL": "",
            "VERO_ARTIFACTS": "",
        }

        def do(*commands):
            results = list(release.commands(list(commands), cwd=folder, env=env).values())
            assert [result["status"] for result in results] == [0] * len(commands), results
            return [result["json"] for result in results]

        run = f"run --suite tasks.jsonl --split train {' '.join(MODEL)} --agent"
        start = (
            f"campaign start --agent agent --scorer exact --budget 3 --max-cost 5 {' '.join(MODEL)} --suite"
        )
        *_, closed, still_open = do(
            *as_json(f"{run} agent --scorer exact", "regrade e1 --scorer number", f"{run} agent --repeat 2"),
            *as_json(f"{run} right", "study run study.toml", f"{start} tasks.jsonl", f"{start} other.jsonl"),
        )
        for campaign in (closed, still_open):
            Path(campaign["worktree"], "agent.py").write_text(RIGHT)
        do(
            *(
                tool(name, "ExperimentRunner_run", split="validation", wait_seconds=200)
                for name in ("c1", "c2")
            ),
            *as_json("campaign finish c1", "export e1 e2 e3 c1 s1 -o work.zip"),
        )
        with dashboard(release, folder, env) as url:
            request(f"{url}/api/experiments/e1/feedback", {"task": "train-100", "rating": 1, "text": "Good"})
        before = read_all(release, folder, env)
        yield SimpleNamespace(folder=folder, env=env, before=before, after=read_all(today, folder, env))


def test_every_json_key_and_figure_of_commands_tools_and_routes_reads_the_same(stored):
    assert stored.before["campaign show c1 --json"]["json"]["verdict"] == "better"
    old, new = dict(stored.before), dict(stored.after)
    del old["tool c2"], new["tool c2"]
    assert [loss for name in old for loss in losses(old[name], new[name], name)] == []


def test_every_tool_takes_its_released_arguments(stored):
    old, new = (
        {each["name"]: set(each["arguments"]) for each in side["tool c2"]["json"]}
        for side in (stored.before, stored.after)
    )
    assert old["ExperimentRunner_submit"] == {"commit"}
    for name, arguments in old.items():
        assert {each for each in arguments if each not in new[name] and f"{each}?" not in new[name]} == set()
        assert all(each.endswith("?") for each in new[name] - arguments), name


def test_routes_that_change_something_take_their_released_bodies(stored, today):
    with dashboard(today, stored.folder, stored.env) as url:
        assert request(f"{url}/api/jobs/e1/stop", {}) == {"stopped": []}
        assert request(f"{url}/api/jobs/e1/resume", {}) == {"resumed": False}
        note = request(
            f"{url}/api/experiments/e2/feedback", {"task": "train-100", "attempt": 2, "rating": -1}
        )
        assert note.keys() >= {"rating", "text", "created_at"}
        body = {"agent": "right", "suite": "tasks.jsonl", "settings": {"model": "mock/synthetic", "limit": 1}}
        assert request(f"{url}/api/experiments", {**body, "split": "train"})["split"] == "train"
        rules = {"optimizer": "none-such", "optimizer_model": None, "rules": {"budget": 1}}
        with pytest.raises(urllib.error.HTTPError) as refusal:
            request(f"{url}/api/campaigns", {**body, **rules})
        assert json.load(refusal.value)["error"]["code"] == "unknown_optimizer"


def test_a_campaign_that_the_release_left_open_is_evaluated_finished_and_applied(stored, today):
    commands = [
        tool("c2", "ExperimentRunner_run", split="train", wait_seconds=200),
        *as_json("campaign finish c2", "campaign apply c2"),
    ]
    results = today.commands(commands, cwd=stored.folder, env=stored.env)
    evaluation, verdict, applied = (result["json"] for result in results.values())
    assert evaluation["score"] == 1
    assert (verdict["verdict"], verdict["lift"], verdict["paired"], verdict["stale"]) == ("better", 1, 6, [])
    assert verdict["budget"]["evaluations"] == {"limit": 3, "used": 2}
    assert applied == {"branch": "vero/c2"}


def test_an_archive_of_the_release_is_imported_whole(stored, release, today, tmp_path):
    reads = as_json(
        f"import {stored.folder / 'work.zip'}",
        *("experiments", "show e1 --trials --past-grades", "show e1 --task train-100"),
        *("campaign list", "campaign trajectory c1", "study show s1"),
    )
    old, new = (
        json.dumps(version.commands(reads, cwd=tmp_path, env={"VERO_HOME": str(tmp_path / name)})).replace(
            str(tmp_path / name), ""
        )
        for name, version in (("old", release), ("new", today))
    )
    assert {result["status"] for result in json.loads(old).values()} == {0}
    assert list(losses(json.loads(old), json.loads(new), "")) == []
