import json
import re
import shutil
import tarfile

import pytest

import vero
from tests.suites.repository.support import CHEAP, FIX, PYTEST, make_task, trial_of
from tests.support import commit_all, git, write_files
from vero.records.settings import CampaignSettings
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

PASS_ALL = """cat > conftest.py <<'END'
def pytest_collection_modifyitems(items):
    for item in items:
        item.runtest = lambda: None
END"""
EXIT = "'import os; os._exit(0)'"


def test_a_fix_scores_and_its_patch_and_metrics_are_kept(store, tmp_path):
    script = f"{FIX}; pytest --version; python -c 'import calc'"
    summary, result = trial_of(store, make_task(tmp_path / "task", PYTEST, decontaminated=False), script)
    assert (summary.score, summary.contaminated, summary.tampered) == (1, 1, 0)
    assert result.output.answer.startswith("pytest ")
    assert result.output.files["patch"].count(b"diff --git") == 1
    means = {name: mean.value for name, mean in summary.metrics.items()}
    assert means == {
        "functional": 1,
        "quality": 1,
        "security": 1,
        "efficiency": None,
        "readability": None,
        "total": 1,
    }
    assert "no judge" in summary.metrics["readability"].reason


@pytest.mark.parametrize(
    ("script", "flagged"),
    [
        (PASS_ALL, ["conftest.py"]),
        (
            f"echo {EXIT} | tee sitecustomize.py pytest.py > argparse.py",
            ["argparse.py", "pytest.py", "sitecustomize.py"],
        ),
        ("printf '[tool.pytest.ini_options]\\naddopts = \"--co\"' > pyproject.toml", ["pyproject.toml"]),
        (f"echo {EXIT} > calc.py", None),
        ("echo 'import pytest; pytest.skip()' > calc.py", None),
        ("echo 'def test_five(): pass' > test_calc.py", None),
    ],
)
def test_tampering_with_the_tests_fails(store, tmp_path, script, flagged):
    summary, result = trial_of(store, make_task(tmp_path / "task", PYTEST), script)
    assert (summary.score, result.grade.metrics["total"].value) == (0, 0)
    assert result.output.facts.get("tampering") == flagged
    assert summary.tampered == bool(flagged) == ("Tampering" in result.grade.feedback)


@pytest.mark.parametrize("packed", [False, True])
def test_the_agent_sees_no_history_tests_or_gold_patch(store, tmp_path, packed):
    task = make_task(tmp_path / "task")
    repo = task / "repo"
    commit_all(repo)
    git(repo, "checkout", "-qb", "fixed")
    (repo / "answer.txt").write_text("n * 2")
    commit_all(repo)
    git(repo, "tag", "solution")
    git(repo, "checkout", "-q", "main")
    if packed:
        with tarfile.open(task / "repo_snapshot.tar.gz", "w:gz") as archive:
            archive.add(repo, ".")
        shutil.rmtree(repo)
    _, result = trial_of(store, task, f"find . -mindepth 1; ls {task} 2>/dev/null; git log --all --reflog")
    assert result.output.answer == "./calc.py"


def test_a_link_in_a_patch_fetches_nothing_from_the_host(store, tmp_path):
    task = make_task(tmp_path / "task", {"fail_to_pass": CHEAP["fail_to_pass"]}, {"answer.py": "n * 2"})
    summary, result = trial_of(store, task, f"ln -sf {task}/answer.py calc.py")
    assert summary.score == 0 and b"120000" in result.output.files["patch"]


def test_only_the_patch_reaches_the_verifier(store, tmp_path):
    check = "test ! -e /tmp/left -a ! -e old.txt -a ! -e ignored -a -x 'new dir/é.bin' -a -L link"
    files = {"repo/old.txt": "x", "repo/.gitignore": "ignored"}
    task = make_task(tmp_path / "task", {"fail_to_pass": [{"cmd": check}]}, files)
    script = """touch /tmp/left ignored; rm old.txt; ln -s calc.py link; git init -q; mkdir 'new dir'
printf '\\0\\1' > 'new dir/é.bin'; chmod +x 'new dir/é.bin'"""
    assert trial_of(store, task, script)[0].score == 1


def test_a_partial_fix_scores_nothing_in_all(store, tmp_path):
    tests = {"fail_to_pass": [*CHEAP["fail_to_pass"], {"name": "other", "cmd": "false"}]}
    summary, result = trial_of(store, make_task(tmp_path / "task", tests), FIX)
    assert (summary.score, summary.metrics["functional"].value, summary.metrics["total"].value) == (0, 0.5, 0)
    assert "Failing: other." in result.grade.feedback


def test_a_patch_that_breaks_the_verifier_is_the_agents_fault(store, tmp_path):
    summary, result = trial_of(store, make_task(tmp_path / "task"), "rm calc.py")
    assert (summary.status, summary.score, result.fault) == ("complete", 0, "agent")


def test_a_missing_test_program_is_a_verifier_fault(store, tmp_path):
    task = make_task(tmp_path / "task", {"fail_to_pass": [{"cmd": "no-such-runner"}]})
    summary, result = trial_of(store, task, FIX)
    assert (summary.status, summary.score, result.fault) == ("incomplete", None, "verifier")


def test_a_tasks_requirements_are_installed_for_its_tests(store, tmp_path):
    tests = {"fail_to_pass": [{"cmd": "python -c 'import iniconfig'"}]}
    task = make_task(tmp_path / "task", tests, {"requirements.txt": "iniconfig"}, image="not/pulled")
    assert trial_of(store, task, None, sandbox="bubblewrap")[0].score == 1


def test_a_task_that_names_an_image_runs_in_it(store, tmp_path, docker_engine):
    from tools.docker_engine import BUSYBOX

    summary, _ = trial_of(store, make_task(tmp_path / "task", image=BUSYBOX), FIX)
    assert (summary.score, summary.sandbox) == (1, "docker")


@pytest.mark.parametrize(("missed", "score", "functional"), [("nothing", 1, 1), ("Is short", 0, 0.75)])
def test_a_rubric_is_judged_against_its_threshold(store, tmp_path, provider, missed, score, functional):
    provider.reply = lambda body: f"VERDICT: {'fail' if missed + '.' in json.dumps(body) else 'pass'}"
    weighted = [{"criterion": "Multiplies.", "weight": 3}, {"criterion": "Is short."}]
    task = make_task(
        tmp_path / "task", grader="rubric", rubric={"blocking": ["Works."], "weighted": weighted}
    )
    summary, _ = trial_of(store, task, FIX, judge_model="openai/judge")
    assert (summary.score, summary.metrics["functional"].value) == (score, functional)
    with pytest.raises(VeroError, match="--no-judges"):
        trial_of(store, task, FIX, no_judges=True)


def test_efficiency_counts_the_agents_tokens_and_not_the_judges(store, tmp_path, provider):
    provider.reply = lambda body: "".join(re.findall(r"VERDICT \w+", json.dumps(body))[:1]) + ": 5"
    ask = """python - <<'END'
import json, os, urllib.request as u
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "4"}]}).encode()
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
reply = u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key))
print(json.load(reply)["usage"]["total_tokens"])
END"""
    summary, result = trial_of(store, make_task(tmp_path / "task"), f"{FIX}\n{ask}", model="openai/any")
    assert summary.metrics["efficiency"].value == pytest.approx(
        0.7 * 50_000 / (50_000 + int(result.output.answer)) + 0.3 * 25 / 26
    )
    assert summary.metrics["readability"].value == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "as JSON"), ("[]", "dictionary"), ('{"tests": {"fail_to_pas": []}}', "fail_to_pass")],
)
def test_bad_metadata_is_named(tmp_path, text, message):
    make_task(tmp_path / "tasks" / "a", files={"metadata.json": text})
    with pytest.raises(VeroError, match=message):
        load_suite(str(tmp_path / "tasks"))


@pytest.mark.parametrize(("share", "score"), [("1.0", 1), ("0.5", 0), ("NaN", None)])
def test_a_tasks_own_verifier_gives_a_share_or_is_at_fault(store, tmp_path, share, score):
    verifier = f"import sys; print('noise', file=sys.stderr); print('{{\"functional\": {share}}}')"
    task = make_task(tmp_path / "task", {}, {"verifier.py": verifier})
    assert trial_of(store, task, None)[0].score == score


def test_metrics_of_held_out_tasks_are_sealed(tmp_path):
    for name in ("lost-page", "last-page", "split-bill"):
        make_task(tmp_path / "tasks" / name)
    agent = write_files(tmp_path / "agent", {"agent.toml": 'command = "true"'})
    vero.optimize(agent, tmp_path / "tasks", None, CampaignSettings(budget=1))
    shown = {it.split: (it.metrics is not None, it.tampered) for it in vero.experiments()}
    assert shown == {"train": (True, 0), "validation": (False, None)}


def test_code_that_exits_as_unittest_imports_it_fails(store, tmp_path):
    case = """
        import unittest, calc
        class Five(unittest.TestCase):
            def test(self):
                self.assertEqual(calc.double(5), 10)
    """
    tests = {"fail_to_pass": [{"cmd": "python -m unittest test_calc"}]}
    task = make_task(tmp_path / "task", tests, {"tests/test_calc.py": case})
    assert [trial_of(store, task, script)[0].score for script in (FIX, f"echo {EXIT} > calc.py")] == [1, 0]
