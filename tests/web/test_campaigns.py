import asyncio
import base64
import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import vero
from tests.campaigns import HALF_RIGHT, RIGHT, WRONG, start_campaign
from tests.support import commit_all, git, make_agent, make_suite
from tests.web.reading import plain, reading, write_suite
from tests.web.writing import post, until
from vero.records.halt import Halt
from vero.reports.commit_tree import commit_tree
from vero.system.errors import VeroError
from vero.toolsets.catalog import outside_toolbox

pytestmark = pytest.mark.xdist_group("web")

ASKS = """
import json, os, urllib.request
body = {'model': 'm', 'max_tokens': 3000, 'messages': [{'role': 'user', 'content': input()}]}
headers = {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'Content-Type': 'application/json'}
url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'
reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
print(reply['choices'][0]['message']['content'])
"""


def begin(read, folder, command, code=WRONG, **more):
    """Starts c1 from the form, with a shell command as its optimizer."""
    files = {
        "agent": make_agent(folder / "agent", code),
        "suite": make_suite(folder / "tasks.jsonl", 1, 1, 1),
    }
    values = {name: str(path) for name, path in files.items()} | more
    reply = post(
        read, "/start/campaign", **values, optimizer="command", optimizer_command=command, budget="2"
    )
    assert reply.json().get("id") == "c1", reply.text


def status(read):
    return read.data("/campaigns")["campaigns"][0]["status"]


def test_the_page_and_the_reports_lead_with_the_answer_and_hand_over_the_winner(history, serving, tmp_path):
    with reading(serving, history.store) as read:
        text = read.text("/campaigns/c1")
        order = [
            "The winner is better than the baseline",
            "not_isolated",
            "+n = int(input())",
            "campaign apply c1",
        ]
        places = [text.index(words) for words in (*order, "Commits")]
        assert places == sorted(places)
        patch = read.http.get(read.link("/campaigns/c1", "Download the patch")).content
        embedded = re.search(r'base64,([^"]+)"', read.page("/campaigns/c1/report.html"))[1]
        assert base64.b64decode(embedded) == patch
        report = read.page("/campaigns/c1/report.md")
        assert "+n = int(input())" in report and "vero campaign apply c1" in report
    copy = shutil.copytree(history.folder / "agent", tmp_path / "copy")
    subprocess.run(["patch", "-p1"], input=patch, cwd=copy, check=True)
    assert (copy / "agent.py").read_text() == HALF_RIGHT


def test_the_winner_goes_on_a_branch_and_is_hidden_while_another_campaign_holds_out_its_train_tasks(
    read, store, tmp_path
):
    commit_all(make_agent(tmp_path / "agent", WRONG))
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    campaign.call("ExperimentViewer_trials", experiment="e1")
    campaign.evaluate(RIGHT)
    assert read.http.get("/campaigns/c1/winner.patch").status_code == 400
    campaign.finish()
    assert read.http.post("/api/campaigns/c1/apply").status_code == 401
    assert post(read, "/campaigns/c1/apply").json()["branch"] == "vero/c1"
    assert git(tmp_path / "agent", "show", "vero/c1:agent.py") == RIGHT.strip()

    assert "train-100" in read.page("/campaigns/c1")
    (other := tmp_path / "other").mkdir()
    rows = zip(("train", "validation", "test"), (1, 2, 100), strict=True)
    write_suite(other / "tasks.jsonl", [{"split": s, "input": str(n), "target": str(2 * n)} for s, n in rows])
    start_campaign(store, other)
    for path in (
        "/campaigns/c1",
        "/api/campaigns/c1",
        "/campaigns/c1/report.html",
        "/campaigns/c1/report.json",
    ):
        assert "train-100" not in read.page(path)
    assert read.http.get("/campaigns/c1/winner.patch").status_code == 403


def test_nothing_that_an_optimizer_wrote_is_shown_once_its_train_tasks_are_held_out(read, store, tmp_path):
    commit_all(make_agent(tmp_path / "agent", WRONG))
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    worktree = Path(read.data("/campaigns/c1")["campaign"]["worktree"])
    (worktree / "agent.py").write_text(RIGHT)
    (worktree / "quoted.py").write_text("# experiments.db\n")
    run = vero.evaluate("c1", message="Answer the quoted task").id
    campaign.finish()
    suite, winner = tmp_path / "tasks.jsonl", f"vero:{vero.verdict('c1').winner.commit}"
    before, after = (vero.run(agent, suite, split="test").id for agent in (tmp_path / "agent", winner))
    paths = ["/experiments", f"/experiments/{run}", "/campaigns", "/campaigns/c1", f"/compare?a=e2&b={run}"]
    paths.append(f"/compare?a={before}&b={after}")
    paths = [
        *paths,
        *(f"/api{path}" for path in paths),
        "/campaigns/c1/report.md",
        "/campaigns/c1/report.csv",
    ]
    shown = [path for path in paths if "quoted" in read.page(path)]
    assert len(shown) >= len(paths) - 1

    (other := tmp_path / "other").mkdir()
    rows = zip(("train", "validation", "test"), (1, 2, 100), strict=True)
    write_suite(other / "tasks.jsonl", [{"split": s, "input": str(n), "target": str(2 * n)} for s, n in rows])
    start_campaign(store, other)
    assert [path for path in paths if "quoted" in read.page(path)] == []
    result = read.data("/campaigns/c1")["campaign"]
    assert "probing" in [each["code"] for each in result["caveats"]]
    assert [each["kind"] for each in result["findings"]] == ["probing"]
    assert "The diff is hidden" in read.text(f"/compare?a=e2&b={run}")

    branch = post(read, "/campaigns/c1/apply").json()["branch"]
    assert git(tmp_path / "agent", "log", "-1", "--format=%s", branch) == "Answer the quoted task"
    vero.abandon("c2")
    assert [path for path in paths if "quoted" in read.page(path)] == shown


def test_a_resume_is_refused_when_only_the_optimizer_has_no_key(read, provider, tmp_path, monkeypatch):
    begin(read, tmp_path, "exit 3", optimizer_model="openai/m")
    until(lambda: status(read) == "failed")
    for name in provider.environment:
        monkeypatch.delenv(name)
    assert "OPENAI_API_KEY" in post(read, "/jobs/c1/resume").json()["error"]["message"]
    assert status(read) == "failed"


def test_no_optimizer_of_a_stopped_campaign_is_said_to_be_working(read, store, tmp_path):
    suite = make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    vero.start(make_agent(tmp_path / "agent", WRONG), suite, budget=2, parallel=2)
    assert "optimizer-2 working" in read.text("/campaigns/c1")
    store.campaigns.update(1, halt=Halt.of(KeyboardInterrupt()))
    assert "optimizer-2 stopped" in read.text("/campaigns/c1")


def test_new_steps_past_100_are_on_the_first_page_and_a_baseline_that_stays_is_said_to(read, store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    toolbox = outside_toolbox(store, campaign.row)

    async def work():
        for _ in range(105):
            await toolbox.call("ExperimentRunner_budget", {})
        with pytest.raises(VeroError):
            await toolbox.call("ExperimentViewer_trials", {"experiment": "e2"})

    asyncio.run(work())
    newest = plain(
        re.search(r'<details id="latest-\d+"><summary>(.*?)</summary>', read.page("/campaigns/c1"), re.S)[1]
    )
    assert re.match(
        r'10\d failed ExperimentViewer_trials {"experiment": "e2"} → e2 ran on held-out tasks', newest
    )
    assert len(read.data("/campaigns/c1")["steps"]) == 100

    campaign.finish()
    for path in ("/campaigns/c1", "/campaigns/c1/report.html", "/campaigns/c1/report.md"):
        assert "No commit beat the baseline" in read.text(path) and "--patch" not in read.text(path)


def test_a_crash_is_failed_with_its_reason_and_a_refused_resume_says_why(
    read, provider, tmp_path, monkeypatch
):
    begin(read, tmp_path, "echo out of ideas >&2; exit 3", model="openai/m")
    until(lambda: status(read) == "failed")
    for path in ("/campaigns", "/campaigns/c1"):
        assert "failed" in read.text(path) and "status 3" in read.text(path)

    make_suite(tmp_path / "tasks.jsonl", 2, 1, 1)
    assert "The tasks of c1 changed" in post(read, "/jobs/c1/resume").json()["error"]["message"]
    make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    with monkeypatch.context() as keyless:
        for name in provider.environment:
            keyless.delenv(name)
        assert "OPENAI_API_KEY" in post(read, "/jobs/c1/resume").json()["error"]["message"]

    post(read, "/campaigns/c1/finish").raise_for_status()
    until(lambda: status(read) == "closed")
    assert "No commit beat the baseline" in read.text("/campaigns/c1")


def test_resume_just_after_stop_runs_and_a_killed_campaign_is_failed(read, store, tmp_path):
    begin(read, tmp_path, "sleep 280")
    try:
        for _ in range(2):
            before = store.campaigns.get("c1").runner
            with ThreadPoolExecutor(1) as pool:
                stopping = pool.submit(post, read, "/jobs/c1/stop")
                until(lambda: store.campaigns.get("c1").stop_requested)
                assert post(read, "/jobs/c1/resume").json() == {"resumed": True}
                assert stopping.result().status_code == 200
            after = store.campaigns.get("c1")
            assert (after.running, after.stop_requested, after.runner != before) == (True, False, True)
        os.kill(int(after.runner.split(":")[-2]), signal.SIGKILL)
        until(lambda: status(read) == "failed")
        assert "it was killed" in read.text("/campaigns")
        post(read, "/jobs/c1/resume").raise_for_status()
    finally:
        vero.stop("c1")
    for path in ("/campaigns", "/campaigns/c1"):
        assert "stopped on request" in read.text(path)
    post(read, "/campaigns/c1/abandon").raise_for_status()
    assert "It was abandoned" in read.text("/campaigns/c1")


def test_spent_and_reserved_dollars_are_apart_and_rounded(read, store, provider, tmp_path):
    waiting, answer = threading.Event(), threading.Event()

    async def slow(request):
        waiting.set()
        await asyncio.to_thread(answer.wait, 240)
        return "0"

    provider.reply = slow
    begin(read, tmp_path, "true", ASKS, model="openai/m", price="1.2345,111.111", max_cost="2")
    try:
        assert waiting.wait(240)
        text = read.text("/campaigns/c1")
    finally:
        answer.set()
        vero.stop("c1")
    assert re.search(r"Spent \$0\.0000\d\d? of a cap of \$2\.00", text), text
    assert re.search(r"Reserved \$\d\.\d\d \$0\.33 for calls whose cost is not yet known", text), text


def test_commits_form_a_tree_for_each_optimizer_past_commits_that_were_never_evaluated():
    made = {"base": (None,), "a1": ("a", "base"), "b1": ("b", "unseen"), "a2": ("a", "a1"), "a3": ("a", "a1")}
    made |= {"a4": ("a", "a2"), "both": (None, "a3", "b1")}
    commits = [SimpleNamespace(commit=name, optimizer=by, parents=rest) for name, (by, *rest) in made.items()]
    tree = commit_tree(SimpleNamespace(commits=commits, optimizers=["a", "b"]), {"unseen": "base"})
    assert {
        part.optimizer: [(row.lines, row.commit, *row.parents) for row in part.rows] for part in tree
    } == {
        None: [("●", "base"), ("●", "both", "a3", "b1")],
        "a": [("●", "a1", "base"), ("├─●", "a2", "a1"), ("│ ●", "a4", "a2"), ("●", "a3", "a1")],
        "b": [("●", "b1", "base")],
    }
