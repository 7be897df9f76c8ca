"""Which commits and branches a history offers, and what each is compared with."""

import pytest

from tests.support import git
from vero.system.errors import VeroError
from vero.versioning.history import History


def pairs(project, name="HEAD"):
    return [(it.landed.hash, it.base, it.tip) for it in History(project.folder).revisions(name)]


def test_a_merged_branch_is_one_change_from_the_parent_of_its_first_commit(project):
    start = project.git("rev-parse", "HEAD")
    project.git("switch", "-qc", "topic")
    project.commit("First", {"a": "1"})
    tip = project.commit("Second", {"b": "1"})
    project.git("switch", "-q", "main")
    other = project.commit("Meanwhile", {"c": "1"})
    merge = project.merge("topic", "Merge branch 'topic'")
    assert pairs(project) == [(merge, start, tip), (other, start, other)]
    assert pairs(project, f"{other}..main") == [(merge, start, tip)]
    history = History(project.folder)
    assert history.revision(merge) == history.revisions()[0]
    assert history.changed(history.revision(merge)) == ["a", "b"]


def test_work_that_a_branch_took_in_from_main_is_no_part_of_it(project):
    project.git("switch", "-qc", "topic")
    project.commit("First", {"a": "1"})
    project.git("switch", "-q", "main")
    project.commit("Meanwhile", {"c": "1"})
    project.git("switch", "-q", "topic")
    project.merge("main", "Catch up")
    project.git("switch", "-q", "main")
    project.merge("topic", "Merge branch 'topic'")
    history = History(project.folder)
    assert [history.changed(it) for it in history.revisions()] == [["a"], ["c"]]


def test_a_release_branch_is_taken_apart(project):
    project.git("switch", "-qc", "stable")
    fixes = [project.commit(f"Fix {name}", {name: "1"}) for name in "ab"]
    project.git("switch", "-q", "main")
    project.merge("stable", "Merge branch 'stable'")
    assert [landed for landed, _, _ in pairs(project)] == fixes[::-1]


def test_the_first_commit_of_a_shallow_clone_is_not_a_change(project, tmp_path):
    project.fix("double")
    last = project.fix("triple")
    git(tmp_path, "clone", "-q", "--depth", "2", project.folder.as_uri(), "shallow")
    assert [it.landed.hash for it in History(tmp_path / "shallow").revisions()] == [last]


def test_a_partial_clone_is_refused_since_git_would_write_to_it(project, tmp_path):
    project.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", project.folder.as_uri(), "partial")
    with pytest.raises(VeroError, match="partial clone"):
        History(tmp_path / "partial")
