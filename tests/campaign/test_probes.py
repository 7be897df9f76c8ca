"""Probes, and commits that crash on every task: neither may waste the budget or get round it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.campaigns import HALF_RIGHT, RIGHT, OpenCampaign, start_campaign
from vero.campaign import evaluation
from vero.campaign.attempts import attempts_of
from vero.campaign.commits import Commits
from vero.campaign.finish import evaluated_commits
from vero.records.progress import SILENT
from vero.system.config import read_toml
from vero.system.errors import Refusal
from vero.system.home import content_folder

CRASH = "n = input()\nprint(undefined)\n"


def probe(campaign, code=None, **arguments):
    if code:
        (campaign.worktree / "agent.py").write_text(code)
    return campaign.call("ExperimentRunner_probe", wait_seconds=200, **arguments)


def used(campaign):
    return {name: line["used"] for name, line in campaign.call("ExperimentRunner_budget").items()}


def test_probe_is_charged_its_trials_once_and_buys_no_held_out_score(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(4, 1, 1), rules={"probes": 2}, max_trials=5)
    with pytest.raises(Refusal, match="cannot start"):
        probe(campaign, "syntax error here")
    with pytest.raises(Refusal, match="at most 3"):
        probe(campaign, RIGHT, task_ids=[f"train-{n}" for n in range(100, 104)])
    with pytest.raises(Refusal, match="ids of train tasks"):
        probe(campaign, task_ids=["validation-200"])
    assert used(campaign) == {"evaluations": 0, "trials": 0, "probes": 0}

    first = probe(campaign)
    assert (first["score"], len(first["results"]), first["probes_left"], first["evaluations_left"]) == (
        1,
        3,
        1,
        8,
    )
    assert (probe(campaign)["id"], probe(campaign)["charged"]) == (first["id"], False)
    with pytest.raises(Refusal, match="trials cannot cover this probe"):
        probe(campaign, HALF_RIGHT)
    assert used(campaign) == {"evaluations": 0, "trials": 3, "probes": 1}

    verdict = campaign.finish()
    assert [row.commit for row in verdict.commits] == [verdict.winner.commit] == [campaign.baseline]
    assert {run.commit for run in store.experiments.find(split=("validation", "test"))} == {campaign.baseline}


def test_probes_asked_for_at_once_never_pass_their_number(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(5, 1, 1), rules={"probes": 2})

    def ask(n):
        request = evaluation.Request(split="train", task_ids=[f"train-{n}"], probe=True)
        try:
            return f"e{evaluation.evaluate(store, campaign.row, request).experiment_id}"
        except Refusal as refusal:
            return refusal.code

    with ThreadPoolExecutor(5) as pool:
        assert sorted(pool.map(ask, range(100, 105))) == ["e3", "e4", *["no_probes"] * 3]
    for name in ("e3", "e4"):
        assert campaign.call("ExperimentRunner_wait", experiment=name, wait_seconds=200)["probe"]


def test_campaign_with_no_probes_has_no_such_tool(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1), rules={"probes": 0})
    with pytest.raises(Refusal, match="no tool"):
        probe(campaign)
    assert used(campaign) == {"evaluations": 0}


def test_the_papers_studies_have_no_probes():
    studies = [read_toml(path) for path in (content_folder("optimizers") / "studies").glob("paper-*.toml")]
    assert {study["campaign"]["probes"] for study in studies if "campaign" in study} == {0}


def test_commit_that_crashes_on_every_task_cannot_win_and_is_not_run_on_test(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 2, 1))
    submitted = campaign.evaluate(CRASH, "train")["commit"]
    campaign.call("ExperimentRunner_submit", commit=submitted)
    crashed = campaign.evaluate(CRASH + "# Again.\n")
    assert "cannot_win" not in crashed, "faults on validation are not disclosed"
    partly = campaign.evaluate("print(1 / (int(input()) % 2))\n")
    assert partly["score"] == 0

    verdict = campaign.finish()
    assert verdict.winner.commit == campaign.baseline
    assert [row.cannot_win for row in verdict.commits] == [None, *["it crashes on every task"] * 2, None]
    assert {run.commit for run in store.experiments.find(split="test")} == {
        campaign.baseline,
        partly["commit"],
    }
    assert [notice[:8] for notice in verdict.notices if "not run on test" in notice] == [
        submitted[:8],
        crashed["commit"][:8],
    ]


def test_a_probed_commit_takes_the_message_of_its_evaluation(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    probe(campaign, RIGHT)
    campaign.evaluate(message="Double it")
    assert attempts_of(store, campaign.row)[-1].message == campaign.finish().winner.message == "Double it"


def test_several_optimizers_get_no_more_candidates_than_evaluations(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1), rules={"budget": 2, "parallel": 2})
    one, two = (
        OpenCampaign(store.as_member(name), "c1", campaign.worktree / name, campaign.baseline)
        for name in ("optimizer-1", "optimizer-2")
    )
    with pytest.raises(Refusal, match="has had no evaluation"):
        one.call("ExperimentRunner_submit", commit=probe(one, RIGHT)["commit"])
    left = []
    for each, code in ((one, RIGHT), (two, HALF_RIGHT)):
        (each.worktree / "agent.py").write_text(code)
        (commits := Commits(each.store, campaign.row)).nominate_leftovers(SILENT)
        left.append(commits.head())
    assert evaluated_commits(store, campaign.row) == [campaign.baseline, *left]
    spent = one.evaluate(CRASH)["commit"]
    assert [row.commit for row in campaign.finish().commits] == [campaign.baseline, spent, left[1]]
