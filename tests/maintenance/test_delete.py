import pytest

import vero
from tests.campaigns import RIGHT, WRONG, start_campaign
from tests.support import commit_all, git, make_agent, make_suite
from vero import api
from vero.store.rows import Rows
from vero.store.store import Store
from vero.system.errors import VeroError
from vero.versioning.mirror import Mirror
from vero.versioning.objects import holds


def rows_in(home):
    with Store(home) as store:
        counts = {name: rows.count() for name, rows in vars(store).items() if isinstance(rows, Rows)}
    return {name: count for name, count in counts.items() if count}


def closed_campaign(home, folder, code=RIGHT):
    with Store(home) as store:
        campaign = start_campaign(store, folder, sizes=(1, 1, 2))
        campaign.evaluate(code)
        return campaign.finish()


def test_deleting_a_campaign_frees_all_that_was_its_own_and_keeps_what_it_shared(home, tmp_path):
    verdict = closed_campaign(home, tmp_path)
    kept = vero.run(tmp_path / "agent", tmp_path / "tasks.jsonl", split="train")
    before = vero.trials(kept)
    with pytest.raises(VeroError, match="vero delete c1"):
        vero.delete("e1")

    done = vero.delete(verdict)

    assert done.deleted[0] == "c1" and not done.kept and done.freed["worktrees"] > 0
    assert rows_in(home) == {"experiments": 1, "trials": 1, "deleted_jobs": len(done.deleted)}
    assert vero.trials(kept) == before and vero.trace(kept, "train-100").trial.answer == "100"
    assert len(list(home.state.glob("artifacts/*/*"))) == 1
    assert not list(home.state.glob("worktrees/*"))
    mirror = Mirror(home).git
    assert [holds(mirror, commit) for commit in (kept.commit, verdict.winner.commit)] == [True, False]
    mirror.run("fsck", "--strict")


def test_deleted_work_still_counts_as_exposure_and_once_only(home, tmp_path):
    first = closed_campaign(home, tmp_path)
    assert first.test_exposures == 0
    api.maintenance.export_archive(tmp_path / "c1.zip")
    vero.delete("c1")
    assert api.maintenance.import_archive(tmp_path / "c1.zip").added["c1"] == "c2"
    assert vero.verdict("c2").lift == first.lift == 1
    vero.delete("c2")

    third = closed_campaign(home, tmp_path)

    with Store(home) as store:
        assert (third.id, third.test_exposures, store.campaigns.get("c3").earlier_verdicts) == ("c3", 2, 1)


def test_an_export_holds_all_that_deleting_the_campaign_removes(home, tmp_path):
    agent = make_agent(tmp_path / "agent", WRONG)
    with Store(home) as store:
        campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
        (campaign.worktree / "notes.txt").write_text(agent.name)
        campaign.evaluate(RIGHT)
        campaign.finish()
    api.studies.ablate("c1", "file")
    before = rows_in(home)["experiments"]
    exported = api.maintenance.export_archive(tmp_path / "c1.zip", ["c1"]).exported
    assert exported == vero.delete("c1").deleted
    api.maintenance.import_archive(tmp_path / "c1.zip")
    assert len(vero.delete("c2").deleted) == 1 + before


def test_a_continued_campaign_applies_from_its_archive_alone(home, tmp_path):
    agent = make_agent(tmp_path / "agent", "pass")
    commit_all(agent)
    (agent / "agent.py").write_text(WRONG)
    closed_campaign(home, tmp_path)
    vero.finish(vero.start(from_="c1", budget=1))
    vero.delete("c1")
    api.maintenance.export_archive(tmp_path / "c2.zip")
    vero.delete("c2")
    api.maintenance.import_archive(tmp_path / "c2.zip")
    assert git(agent, "show", f"{vero.apply('c3')}:agent.py") == RIGHT.strip()


def test_an_experiment_that_others_rest_on_goes_only_with_them(either_store, tmp_path):
    agent, suite = make_agent(tmp_path / "agent", WRONG), make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    first = vero.run(agent, suite, split="train")
    copy, again = vero.run(agent, suite, split="train", only_missing=True), vero.rerun(first)
    either_store.notes.insert({"trial_id": either_store.trials.one().id, "text": "odd", "created_at": 0})
    with pytest.raises(VeroError, match="e2, e3 reran or reused"):
        vero.delete(first)
    with pytest.raises(VeroError, match="no experiment 'e9'"):
        vero.delete(copy, "e9")
    assert either_store.experiments.count() == 3

    assert vero.delete(first, copy, again).deleted == ["e1", "e2", "e3"]

    assert vero.run(agent, suite, split="train").id == "e4"


def test_open_running_or_unsaved_work_is_not_deleted(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    with pytest.raises(VeroError, match="vero campaign abandon c1"):
        vero.delete("c1")
    vero.abandon("c1")
    (campaign.worktree / "idea.py").write_text("worth keeping")
    with pytest.raises(VeroError, match=r"in no commit: idea\.py"):
        vero.delete("c1")
    (campaign.worktree / "idea.py").unlink()
    store.experiments.claim(1)
    with pytest.raises(VeroError, match="e1 is already running"):
        vero.delete("c1")
    assert store.campaigns.count() == 1


def test_the_command_deletes_a_study_whole(vero, home, tmp_path):
    make_agent(tmp_path / "agent", RIGHT)
    make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    (tmp_path / "study.toml").write_text('agents = "agent"\nsuites = "tasks.jsonl"\nrepeats = 2\n')
    api.studies.run(api.studies.read_grid(str(tmp_path / "study.toml")))
    assert "part of s1" in vero("delete", "e2", expect=None).stderr
    assert "Deleted s1, e1, e2, and freed" in vero("delete", "s1").stdout
    assert rows_in(home) == {"deleted_jobs": 3}
