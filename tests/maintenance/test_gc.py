import os
import tracemalloc

import pytest

import vero
from tests.campaigns import RIGHT, WRONG, start_campaign
from tests.support import commit_all, git, make_agent, make_suite
from vero import api
from vero.archive import export
from vero.store.store import Store


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def gc():
    return api.maintenance.collect_garbage(False)


def test_a_closed_campaign_keeps_only_its_commits_and_still_applies(home, tmp_path):
    agent = make_agent(tmp_path / "agent", "pass")
    (agent / "weights.bin").write_bytes(os.urandom(size := 8_000_000))
    commit_all(agent)
    (agent / "agent.py").write_text(WRONG)
    with Store(home) as store:
        campaign = start_campaign(store, tmp_path, sizes=(1, 1, 2))
        campaign.evaluate(RIGHT)
        before = campaign.finish()
        unused = store.artifacts.write(b"of a try that was replaced")
    (campaign.worktree / "__pycache__").mkdir()
    (campaign.worktree / "__pycache__" / "agent.pyc").write_text("left by Python")

    done = gc()

    assert not done.kept and done.freed["worktrees"] > 2 * size and done.freed["checkouts"] > size
    assert size < sum(done.space.values()) < 1.2 * size
    assert not list(home.state.rglob(f"{unused}*")) and gc().freed == {}
    tracemalloc.start()
    after = vero.verdict("c1")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert after == before and peak < size / 2
    assert git(agent, "show", f"{vero.apply('c1')}:agent.py") == RIGHT.strip()
    assert vero.run(f"vero:{before.winner.commit}", tmp_path / "tasks.jsonl").score == 1


def test_no_edit_that_is_in_no_commit_is_removed(home, tmp_path):
    make_agent(tmp_path / "agent", WRONG, files={".gitignore": "drafts/\n"})
    with Store(home) as store:
        worktree = start_campaign(store, tmp_path, sizes=(1, 1, 1)).worktree
    assert not gc().kept and worktree.is_dir()
    vero.abandon("c1")

    for name in ("drafts/plan.md", ".env", "agent.py"):
        (worktree / name).parent.mkdir(exist_ok=True)
        (worktree / name).write_text("mine")
        assert f"({name})" in gc().kept[0] and (worktree / name).read_text() == "mine"
        if name != "agent.py":
            (worktree / name).unlink()
    git(worktree, "stash")
    assert "refs/stash" in gc().kept[0]
    git(worktree, "stash", "drop")
    assert not gc().kept and not list(worktree.parent.iterdir())


def test_a_commit_of_ones_own_stays_though_an_evaluation_moved_the_branch_off_it(home, tmp_path):
    with Store(home) as store:
        tried, evaluated = (start_campaign(store, tmp_path, sizes=(1, 1, 1)) for _ in range(2))
        for campaign, code in ((tried, "print('an idea')"), (evaluated, RIGHT)):
            (campaign.worktree / "agent.py").write_text(code)
            git(campaign.worktree, "commit", "-am", "Try it")
            campaign.evaluate(RIGHT)
    vero.abandon("c1")
    vero.abandon("c2")
    idea = git(tried.worktree, "log", "-g", "-1", "--format=%H", "--grep=Try it")

    (kept,) = gc().kept

    assert f"commit {idea[:8]}" in kept and "an idea" in git(tried.worktree, "show", f"{idea}:agent.py")
    assert not evaluated.worktree.exists()


def test_a_file_beside_the_worktrees_of_several_optimizers_stays(home, tmp_path):
    with Store(home) as store:
        folder = start_campaign(store, tmp_path, sizes=(1, 1, 1), rules={"parallel": 2}).worktree
    vero.abandon("c1")
    (folder / "notes.md").write_text("mine")
    assert "(notes.md)" in gc().kept[0] and list(folder.iterdir()) == [folder / "notes.md"]
    with pytest.raises(vero.VeroError, match=r"notes\.md"):
        vero.delete("c1")
    (folder / "notes.md").rename(folder / ".DS_Store")
    assert not gc().kept and not folder.exists()


def test_artifacts_stay_if_the_team_shares_the_projects_own_folder(home, monkeypatch):
    monkeypatch.setenv("VERO_ARTIFACTS", str(home.state / "artifacts"))
    with Store(home) as store:
        name = store.artifacts.write(b"a row of another store names it")
    assert "VERO_ARTIFACTS" in gc().kept[0] and list(home.state.rglob(f"{name}.gz"))


def test_files_stay_while_another_command_may_be_about_to_name_them(home):
    with Store(home) as store:
        name = store.artifacts.write(b"its row comes next")
        assert "Another vero command" in gc().kept[0]
        assert store.artifacts.read(name)
    assert gc().freed["artifacts"] > 0


def test_files_stay_if_another_database_has_used_the_folder(home, tmp_path, postgres, monkeypatch):
    run = vero.run(make_agent(tmp_path / "agent", RIGHT), make_suite(tmp_path / "tasks.jsonl"), limit=1)
    with monkeypatch.context() as forgetful:
        forgetful.delenv("VERO_DATABASE_URL")
        assert "Another database" in gc().kept[0]
    assert vero.trace(run, vero.trials(run)[0].task_id).trial.score == 1


def test_what_a_killed_export_left_is_removed(home, tmp_path):
    vero.run(make_agent(tmp_path / "agent", RIGHT), make_suite(tmp_path / "tasks.jsonl"), limit=1)
    (out := tmp_path / "out").mkdir()
    (out / ".mine.partial").write_text("not vero's")
    if not (child := os.fork()):
        export.write_pack = lambda *_: os._exit(9)
        try:
            api.maintenance.export_archive(out / "all.zip")
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    assert len(list(out.iterdir())) == 2
    assert "partial exports" in gc().freed
    assert [file.name for file in out.iterdir()] == [".mine.partial"]


def test_the_command_shows_the_space_and_makes_no_store(vero, home):
    assert vero("gc", "--json").json["space"] == {}
    assert not home.root.exists()
    with Store(home) as store:
        store.artifacts.write(os.urandom(2_000_000))
    said = vero("gc").stdout
    assert "artifacts" in said and "2.0 MB of unused files" in said
