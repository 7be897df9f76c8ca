import pytest

import vero
from tests.campaigns import WRONG, start_campaign
from tests.support import make_agent, make_suite
from vero.campaign.disclosure import Window
from vero.campaign.seal import SEAL
from vero.drivers.trajectory import trajectory
from vero.records.errors import Refusal
from vero.suites.registry import load_suite
from vero.web.pages import Pages


def write_rows(path, *rows, header="split,input,target"):
    path.write_text("\n".join((header, *rows)))
    return path


def test_a_run_of_another_suite_that_shares_a_held_out_question_is_refused(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    (tmp_path / "tasks.jsonl").unlink()
    part = make_suite(tmp_path / "part.jsonl", 2, 0, 2)
    relabelled = write_rows(tmp_path / "a.csv", "train,300,six hundred,x", header="split,input,target,note")
    with pytest.raises(Refusal, match=r"--split train.* c1 .*--unseal"):
        vero.run("oracle", part, split="test")
    with pytest.raises(Refusal, match=r"all\. c1 "):
        vero.run("oracle", relabelled, split="train")
    assert vero.run("oracle", part, split="train").score == 1
    assert vero.run("oracle", write_rows(tmp_path / "b.csv", "test,100,200", "test,7,14")).score == 1
    assert not campaign.row.unsealed
    assert vero.run("oracle", relabelled, unseal=True).score == 1
    assert campaign.row.unsealed
    steps = [*trajectory(store, campaign.row), *Pages(Window(store)).campaign("c1").steps]
    assert SEAL not in {step.kind for step in steps}


def test_earlier_runs_of_such_a_suite_are_hidden_and_get_no_more_trials(store, tmp_path):
    agent = make_agent(tmp_path / "agent", WRONG)
    same = write_rows(tmp_path / "a.csv", "train,200,400", "validation,300,600")
    for split in ("train", "validation"):
        vero.run(agent, same, split=split)
    other_key = write_rows(tmp_path / "b.csv", "train,300,601", "test,300,602")
    unfinished = vero.run(agent, other_key, vero.RunSettings(max_trials=1))
    start_campaign(store, tmp_path, sizes=(1, 1, 1))
    window = Window(store)
    for experiment in map(window.experiment, ("e1", "e2")):
        assert window.summary(experiment).score is None
        with pytest.raises(Refusal, match="--unseal"):
            window.trials(experiment)
    assert [board.suite for board in Pages(window).leaderboard().boards] == ["tasks"]
    for more in (vero.resume, vero.rerun):
        with pytest.raises(Refusal, match="held out"):
            more(unfinished.id)


def test_no_campaign_trains_on_what_another_holds_out(store, tmp_path):
    start_campaign(store, tmp_path, sizes=(1, 1, 1))
    swapped = write_rows(tmp_path / "a.csv", "train,300,600", "validation,1,2", "test,2,4")
    with pytest.raises(Refusal, match="that c1 holds out"):
        vero.optimize(tmp_path / "agent", swapped, None, vero.CampaignSettings(budget=1))
    larger = make_suite(tmp_path / "larger.jsonl", 1, 1, 2)
    second = vero.optimize(tmp_path / "agent", larger, None, vero.CampaignSettings(budget=1))
    assert (second.baseline.train, second.baseline.validation) == (0, 0)


def test_a_campaign_with_no_record_of_its_seal_is_sealed_by_its_suite(store, tmp_path):
    start_campaign(store, tmp_path, sizes=(1, 1, 1))
    store.steps.update(store.steps.one(kind=SEAL).id, kind="other")
    with pytest.raises(Refusal, match="held out"):
        Window(store).allow_run(load_suite(str(write_rows(tmp_path / "a.csv", "train,300,600"))), "train")
