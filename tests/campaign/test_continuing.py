"""`--from`: what a campaign takes from an earlier one, and that nothing held out comes with it."""

import json
from pathlib import Path

import pytest

import vero
from tests.campaigns import HALF_RIGHT, RIGHT, WRONG, start_campaign
from tests.support import commit_all, git, make_agent, make_suite
from vero.analysis.provenance import campaign_command
from vero.api.campaigns import call_tool, instructions
from vero.api.reports import report
from vero.campaign.inheritance import settings_after
from vero.system.errors import Refusal, VeroError


def moved(path, task, split):
    """A copy of the suite, with one task in another split and under another id."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows = [row | {"id": "renamed", "split": split} if row["id"] == task else row for row in rows]
    other = path.with_name(f"{task}-in-{split}.jsonl")
    other.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return other


def test_a_chain_of_campaigns_keeps_what_was_learned_and_nothing_of_test(store, tmp_path):
    commit_all(agent := make_agent(tmp_path / "agent", WRONG))
    suite = make_suite(tmp_path / "tasks.jsonl", 2, 2, 4)
    first = start_campaign(store, tmp_path, timeout=77)
    first.call("Notes_add", text="Odd numbers were easy")
    first.evaluate(HALF_RIGHT, message="Double the odd ones")
    with pytest.raises(VeroError, match="no winner to start from yet"):
        vero.start(from_="c1", budget=2)
    closed = first.finish()
    first.call("Notes_add", text="Test task 300 fails")

    for task, split in (("train-100", "test"), ("train-100", "validation"), ("validation-200", "test")):
        with pytest.raises(Refusal, match="holds out 1 task"):
            vero.start(suite=moved(suite, task, split), from_="c1", budget=2)
    estimate = vero.estimate(suite=moved(suite, "test-300", "train"), from_=closed, budget=2)
    assert "first baseline on test" in [part.name for part in estimate.parts]
    assert store.campaigns.count() == 1

    second = vero.start(from_=closed, budget=2, holdout="winner")
    assert (second.continues, second.baseline.validation, second.since_first) == ("c1", 0.5, None)
    assert store.campaigns.get("c2").settings.timeout == 77
    told = instructions(second, None, None)
    assert '"Double the odd ones": validation 0.5' in told and "Odd numbers were easy" in told
    assert "300" not in told.replace(second.worktree, "").replace(closed.winner.commit[:10], "").replace(
        closed.baseline.commit[:10], ""
    )
    assert call_tool("c2", "Notes_read", "{}")["notes"] == ["Odd numbers were easy"]
    with pytest.raises(VeroError, match="no experiment"):
        call_tool(
            "c2", "ExperimentViewer_trials", json.dumps({"experiment": closed.winner.experiments["test"].id})
        )

    Path(second.worktree, "agent.py").write_text(RIGHT)
    vero.evaluate(second)
    verdict = vero.finish(second)
    gain = verdict.since_first
    assert (verdict.lift, gain.lift, gain.means, gain.paired, gain.commit) == (
        0.5,
        1,
        (0, 1),
        4,
        first.baseline,
    )
    assert gain.interval[0] < 1 == gain.interval[1] and len(verdict.commits) == 2
    assert "Since the first baseline" in report("c2").render("md")
    assert "--from c1 --suite" in campaign_command(store.campaigns.get("c2"))

    vero.apply(verdict, patch=tmp_path / "all.patch")
    assert f"-{WRONG}" in (tmp_path / "all.patch").read_text()
    git(agent, "merge", vero.apply(closed))
    vero.apply(verdict, patch=tmp_path / "rest.patch")
    assert "-n = int(input())" in (tmp_path / "rest.patch").read_text()
    git(agent, "merge", "--ff-only", vero.apply(verdict))
    assert (agent / "agent.py").read_text() == RIGHT

    store.campaigns.update(2, unsealed=True)
    third = vero.start(from_="c2", budget=1)
    assert third.unsealed and call_tool("c3", "Notes_read", "{}")["notes"] == []
    assert store.campaigns.get("c3").origin.first_baseline.commit == first.baseline


def test_a_price_is_not_carried_over_to_another_model():
    class Earlier:
        settings = vero.RunSettings(model="openai/a", price=(1, 2), command="run", max_cost=3)

    assert settings_after(Earlier, vero.RunSettings()) == Earlier.settings
    changed = settings_after(Earlier, vero.RunSettings(model="openai/b", entry="a.py:f"))
    assert changed == vero.RunSettings(model="openai/b", entry="a.py:f", max_cost=3)


def test_a_dry_run_finds_stored_commits(store, tmp_path):
    first = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    winner, suite = first.evaluate(RIGHT)["commit"], tmp_path / "tasks.jsonl"
    first.finish()
    before = set(store.home.state.glob("mirror.git/**/*"))
    assert vero.estimate(f"vero:{winner[:8]}", suite).seconds is not None
    assert set(store.home.state.glob("mirror.git/**/*")) == before
    assert vero.estimate(from_="c1", budget=1, model="mock/synthetic", pilot=1).pilot.score == 1
