import shutil
from pathlib import Path

import pytest

import vero
from tests.campaigns import RIGHT, WRONG, start_campaign
from tests.support import commit_all, git, make_agent, make_suite, write_files
from vero import api
from vero.maintenance.moves import Move
from vero.store.store import Store
from vero.system.home import Home


@pytest.mark.parametrize(("home_in", "recorded"), [(".", True), (".", False), ("evals", True)])
def test_an_open_campaign_goes_on_in_its_new_folder(tmp_path, monkeypatch, home_in, recorded):
    old, new = tmp_path / "old", tmp_path / "deeper" / "new name"
    commit_all(make_agent(old / "agent", WRONG))
    with Store(Home.locate(old / home_in)) as store:
        campaign = start_campaign(store, old, sizes=(1, 1, 2))
    (campaign.worktree / "agent.py").write_text(RIGHT)
    if not recorded:  # As an earlier release left it.
        (old / ".vero" / "root").unlink()
    new.parent.mkdir()
    old.rename(new)
    monkeypatch.setenv("VERO_HOME", str(new / home_in))

    shown = vero.verdict("c1")
    assert git(Path(shown.worktree), "status", "--short") == "M agent.py"
    assert any("was moved" in notice for notice in shown.notices)
    with pytest.raises(vero.VeroError, match="held out"):
        vero.run(new / "agent", new / "tasks.jsonl", split="test")
    assert vero.evaluate("c1", split="validation").score == 1
    assert vero.finish("c1").lift == 1
    assert git(new / "agent", "show", f"{vero.apply('c1')}:agent.py") == RIGHT.strip()


def test_a_copied_study_pays_for_no_cell_again(tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "new"
    make_agent(old / "agent", WRONG)
    make_suite(old / "tasks.jsonl", 1, 1, 1)
    make_suite(old / "other.jsonl", 1, 1, 2)
    study = """
        agents = "agent"
        suites = "tasks.jsonl"
        budgets = 1
        optimizers = [{ optimizer = "command", options = { command = "sh edit.sh" } }]
        transfer = { suites = ["other.jsonl"] }
    """
    write_files(old, {"study.toml": study, "edit.sh": f"echo '{RIGHT}' > agent.py"})

    def run_in(folder):
        monkeypatch.setenv("VERO_HOME", str(folder))
        results = api.studies.run(api.studies.read_grid(str(folder / "study.toml")))
        return results.id, results.status, [t.lift for t in results.transfer], len(vero.experiments())

    before = run_in(old)
    shutil.copytree(old, new, symlinks=True)
    shutil.rmtree(old / "agent")
    assert run_in(new) == before and before[:3] == ("s1", "complete", [1])


def test_a_path_that_did_not_move_stays(tmp_path):
    write_files(tmp_path, {"shared/tasks.csv": "", "old/left.csv": "", "far/new/run me.sh": ""})
    move = Move(tmp_path / "old", tmp_path / "far" / "new")
    for name in ("gsm8k", "bbh/word_sorting", f"{tmp_path}/shared/tasks.csv", f"{tmp_path}/old/left.csv"):
        assert move.path(name) == name
    optimizer = {"description": f"{move.old}/x", "options": {"command": f"sh '{move.old}/run me.sh' --fast"}}
    assert move.optimizer(optimizer) == optimizer | {
        "options": {"command": f"sh '{move.new}/run me.sh' --fast"}
    }
