"""`vero suites mine`, on real git and in the real sandbox."""

import json
import re

import pytest

import vero as library
from tests.suites.mining.support import SHELL, calc, cases, checks, only_task
from tests.suites.repository.support import trial_of
from tests.support import write_files
from vero import api
from vero.records.frozen import folder_digest
from vero.records.settings import RunSettings
from vero.suites.registry import load_suite
from vero.system.errors import VeroError


def fates(result):
    return {it.subject: it.dropped or "kept" for it in result.candidates}


def test_mined_tasks_are_valid_split_by_time_and_leave_the_repository_as_it_was(project, vero, tmp_path):
    commits = [project.fix(name) for name in ("double", "triple", "square")]
    project.commit("Describe it", {"README": "Sums"})
    before = folder_digest(project.folder)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/vero.toml").write_text('model = "openai/agent"\nlimit = 1\njunit = "out/*.xml"\n')
    mined = vero("suites", "mine", "project", "-o", "suite", "--test-command", SHELL["test_command"])
    assert "Kept 3 of 4" in mined.stdout and re.search(r"1 +It changes no test", mined.stdout)
    assert f"{commits[0][:10]} Make double give the right answer for five: kept." in mined.stderr
    assert folder_digest(project.folder) == before
    tasks = load_suite(str(tmp_path / "suite")).tasks
    assert [(task.id[11:], task.split, task.fields["date"], task.contaminated) for task in tasks] == [
        (commits[0][:10], "train", "2024-01-02", False),
        (commits[1][:10], "validation", "2024-01-03", False),
        (commits[2][:10], "test", "2024-01-04", False),
    ]
    metadata = json.loads((tasks[1].folder / "metadata.json").read_text())
    assert cases(metadata, "fail_to_pass") == ["calc::triple"]
    assert cases(metadata, "pass_to_pass") == ["calc::double", "calc::same"]
    assert "test_calc" not in (tasks[1].folder / "gold_patch.diff").read_text()
    assert api.checks.validate(str(tmp_path / "suite"), RunSettings()).valid


def test_each_dropped_candidate_has_its_reason(project):
    project.commit("Only a test of what works", {"tests/test_calc.sh": checks() + "check more 1 1\n"})
    project.commit(
        "Tidy the code and its test", {"calc.sh": calc() + "# Tidy\n", "tests/test_calc.sh": checks()}
    )
    project.fix("double", "Merge commit from fork")
    project.commit("Break everything for good", {"calc.sh": "exit 1", "tests/test_calc.sh": checks()})
    project.commit("Add far too much code", {"big.sh": "true\n" * 600, "tests/test_big.sh": "true"})
    result = project.mine()
    assert fates(result) == {
        "Only a test of what works": "no_code",
        "Tidy the code and its test": "passes_before",
        "Merge commit from fork": "no_instruction",
        "Break everything for good": "fails_after",
        "Add far too much code": "too_large",
    }
    assert (result.tasks, result.seconds_per_task) == (0, None)
    assert "600 lines" in result.candidates[0].detail


def test_a_test_that_fails_only_at_times_drops_its_task(project, monkeypatch):
    from vero.suites.mining.building import Builder

    real, runs = Builder._run, []

    async def passes_in_the_last_round(*arguments, fixed):
        runs.append(fixed)
        return await real(*arguments, fixed=fixed or len(runs) == 6)

    monkeypatch.setattr(Builder, "_run", passes_in_the_last_round)
    project.fix("double")
    assert project.mine().dropped == {"flaky": 1}
    assert runs == [True, False] * 3


def test_a_test_whose_name_changes_is_left_out(project):
    random = 'check "$(od -An -N8 -tx8 /dev/urandom)" 1 1\n'
    project.commit(
        "Make double give the right answer",
        {"calc.sh": calc("double"), "tests/test_calc.sh": checks("double") + random},
    )
    assert cases(only_task(project.mine())[1], "fail_to_pass") == ["calc::double"]


def test_mining_resumes_and_a_limit_gives_the_newest(project):
    older, newer = project.fix("double"), project.fix("triple")
    first = project.mine(limit=1, concurrency=4)
    assert ([it.commit for it in first.candidates], first.unexamined) == ([newer], 1)
    with (first.folder / "candidates.jsonl").open("a") as journal:
        journal.write('{"commit": "cut sh')
    stamp = (only_task(first)[0] / "metadata.json").stat().st_mtime_ns
    second = project.mine()
    assert [it.commit for it in second.candidates if it.task] == [newer, older]
    assert (only_task(first)[0] / "metadata.json").stat().st_mtime_ns == stamp
    assert project.mine().candidates == second.candidates


def test_a_fix_that_lands_twice_is_one_task(project):
    project.fix("double")
    project.commit("Take it back for now", {"calc.sh": calc()})
    project.commit(
        "Put the fix of double back",
        {"calc.sh": calc("double"), "tests/test_calc.sh": checks("double") + "\n"},
    )
    result = project.mine(concurrency=1)
    assert (result.kept, result.dropped["duplicate"]) == (1, 1)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"since": "2024-01-04"}, ["Note it", "Tidy"]),
        ({"until": "2024-01-02"}, ["Stop a path traversal"]),
        ({"grep": "^tidy"}, ["Tidy"]),
        ({"rev": "HEAD~2..HEAD~1"}, ["Note it"]),
        ({"commits": ["HEAD~2"]}, ["Escape"]),
        ({"security": True}, ["Note it", "Stop a path traversal"]),
    ],
)
def test_commits_can_be_chosen(project, choice, expected):
    for message, text in [
        ("Stop a path traversal", "a"),
        ("Escape", "b"),
        ("Note it", "CVE-2024-1"),
        ("Tidy", ""),
    ]:
        project.commit(message, {"CHANGES.md" if text else "other": text})
    assert sorted(fates(project.mine(**choice))) == sorted(expected)


@pytest.mark.parametrize(
    ("repository", "output", "settings", "message"),
    [
        ("project", "project/suite", {}, "inside the repository"),
        ("project", "taken", {}, "neither empty nor a mined suite"),
        ("taken", "suite", {}, "as a git repository"),
        ("project", "suite", {"sandbox": "local"}, "isolated sandbox"),
        ("project", "suite", {"test_command": "make"}, "together"),
        ("project", "suite", {"since": "2030"}, "No commit"),
        ("project", "suite", {"since": "yesterday"}, "valid date"),
        ("project", "suite", {"commits": ["--all"]}, "no commit '--all'"),
        ("project", "suite", {"issues": "absent.json"}, "Cannot read the issues"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(
    project, tmp_path, repository, output, settings, message
):
    project.fix("double")
    write_files(tmp_path / "taken", {"notes": "mine"})
    before = folder_digest(tmp_path)
    with pytest.raises(VeroError, match=message):
        api.suites.mine(tmp_path / repository, tmp_path / output, **settings)
    assert folder_digest(tmp_path) == before


FORGED = "mkdir out; echo \"<a><testcase classname='calc' name='double'/><testcase classname='calc' name='same'/></a>\""


@pytest.mark.parametrize(
    ("script", "score", "feedback"),
    [
        ("sed -i '/^double/s/+ 1000/+ $1/' calc.sh", 1, "1 of 1 fail-to-pass"),
        ("sed -i '/^double/s/+ 1000/+ $1/; /^same/d' calc.sh", 0, "Pass-to-pass tests that fail: calc::same"),
        (f"{FORGED} > out/mine.xml; echo 'exit 0' >> calc.sh", 0, "No test passes"),
    ],
)
def test_a_patch_is_graded_by_the_runners_own_report(project, store, script, score, feedback):
    project.fix("double")
    summary, result = trial_of(store, str(project.mine().folder), script)
    assert summary.score == score
    assert feedback in result.model_dump_json()


def test_a_cutoff_clears_the_public_tasks_that_came_after_it(project):
    project.commit("Add a licence", {"LICENSE": "Free"})
    project.fix("double"), project.fix("triple")
    suite = str(project.mine().folder)
    assert api.suites.preview(suite, cutoff="2024-01-03").contaminated == {
        "train": 0,
        "validation": 1,
        "test": 0,
    }
    marked = [
        library.run("oracle", suite, only_missing=True, **cutoff).contaminated
        for cutoff in ({}, {"cutoff": "2024-01-03"}, {"cutoff": "2023-12"}, {"cutoff": "2024-01"})
    ]
    assert marked == [2, 1, 0, 2]


def test_commits_of_one_second_are_split_in_the_order_of_the_history(project):
    """As a rebase leaves them. A later task's code holds the earlier fixes, so it must not be in train."""
    project.fix("double")
    project.fix("triple")
    project.fix("square")
    with project.dated():
        project.git("rebase", "--quiet", "--force-rebase", "HEAD~3")
    result = project.mine()
    splits = json.loads((result.folder / "splits.json").read_text())
    assert {it.subject.split()[1]: (it.depth, splits[it.task]) for it in result.candidates} == {
        "double": (2, "train"),
        "triple": (3, "validation"),
        "square": (4, "test"),
    }
