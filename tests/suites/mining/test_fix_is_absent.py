"""No sandbox of a mined task holds its fix: not in files, history or installed packages."""

import colorsys
import zipfile
from contextlib import closing
from pathlib import Path

import docker

import vero
from tests.suites.mining.support import Project, calc, cases, checks, heavy, only_task
from tests.suites.repository.support import make_task, trial_of
from tests.support import write_files
from tools.docker_engine import DEBIAN
from vero.suites.repository.copies import copies_under, fixed_files
from vero.versioning.files import File
from vero.versioning.patches import Change

RELEASED = Path(colorsys.__file__).read_text()
LINE = next(line.strip() for line in RELEASED.splitlines() if line.strip().startswith("y = 0.30"))
BROKEN = RELEASED.replace(LINE, "y = 0")


def test_a_later_release_on_the_machine_and_the_history_are_out_of_sight(project, store, tmp_path):
    """The project is a module that this machine's Python has too, with the fix."""
    project.commit("Add colours", {"colorsys.py": BROKEN, ".env": "KEY=made-up"})
    test = checks() + "check luma \"$(grep -c 'y = 0$' colorsys.py)\" 0\n"
    fix = project.commit(
        "Luma is always zero, which is wrong", {"colorsys.py": RELEASED, "tests/test_calc.sh": test}
    )
    suite = project.mine(commits=[fix]).folder
    probe = f"""
        grep -lsF '{LINE}' {colorsys.__file__} colorsys.py
        find {Path(colorsys.__file__).parent}/__pycache__ -name 'colorsys.*' -size +0
        grep -rlsE 'luma|{fix[:10]}|made-up' . /vero/task-* /tmp
        ls -d .git {project.folder} {suite}
    """
    assert trial_of(store, str(suite), probe)[1].output.answer == ""
    elsewhere = make_task(tmp_path / "other")
    assert colorsys.__file__ in trial_of(store, str(elsewhere), probe)[1].output.answer


@heavy
def test_a_later_release_in_the_image_is_removed(project, store, tmp_path, docker_engine):
    dockerfile = f"FROM {DEBIAN}\nCOPY vendor /opt/vendor\n"
    files = {"Dockerfile": dockerfile, "vendor/calc.sh": calc("double"), "vendor/other.sh": "true"}
    image = write_files(tmp_path / "image", files)
    with zipfile.ZipFile(image / "vendor/calc.zip", "w") as archive:
        archive.writestr("calc/calc.sh", calc("double", "triple"))
    with closing(docker.from_env()) as client:
        client.images.build(path=str(image), tag="vero-test:vendored", rm=True)
    project.fix("double")
    suite = project.mine(image="vero-test:vendored").folder
    assert trial_of(store, str(suite), "ls /opt/vendor")[1].output.answer == "other.sh"


def test_an_agent_that_brings_the_fix_along_is_refused(project, tmp_path):
    project.fix("double")
    suite = str(project.mine().folder)
    agent = write_files(tmp_path / "agent", {"agent.toml": 'command = "true"', "vendor/calc.sh": calc()})
    assert vero.run(agent, suite).score == 0
    write_files(agent, {"vendor/calc.sh": calc("double", "triple")})
    refused = vero.run(agent, suite)
    assert (refused.score, refused.reason) == (None, "unserved")
    assert "hold this task's fix, in /agent/vendor/calc.sh" in refused.detail
    assert "vero doctor" not in refused.common_failure.next_step


@heavy
def test_a_fix_of_a_test_task_in_the_agent_gives_no_gain_and_lets_the_campaign_close(project, tmp_path):
    project.fix("double")
    project.fix("triple")
    helpers = "".join(f"times_{n}() {{ echo $(($1 * {n})); }}\n" for n in range(3))
    write_files(project.folder, {"helpers.sh": helpers})
    project.fix("square")
    suite = str(project.mine().folder)
    files = {"agent.toml": 'command = "true"', "vendor/helpers.sh": helpers}
    campaign = vero.start(write_files(tmp_path / "agent", files), suite, budget=1)
    verdict = vero.finish(campaign.id)
    assert (verdict.state, verdict.verdict, verdict.lift) == ("closed", "unclear", None)
    assert "/agent/vendor/helpers.sh" in verdict.caveats[0].message


def test_a_repository_that_already_has_a_fixed_copy_gives_no_task(project):
    project.commit("Build", {"dist/calc.sh": calc("double")})
    project.fix("double")
    assert project.mine().dropped["fix_in_base"] == 1


def test_a_package_that_needs_the_project_gets_the_workspace_and_no_release(tmp_path, store):
    """python-dateutil requires six."""
    declared = '[project]\nname = "six"\nversion = "1.5"\n[dependency-groups]\ntest = ["python-dateutil"]\n'
    test = "import six\n\n\ndef test_kept():\n    assert six.PY3\n"
    files = {"pyproject.toml": declared, "src/six.py": "PY3 = True\n", "tests/test_six.py": test}
    project = Project(tmp_path / "project", files)
    test += "\n\ndef test_two():\n    assert six.PY2 is False\n"
    project.commit(
        "Say with PY2 whether this is Python 2",
        {"src/six.py": "PY3, PY2 = True, False\n", "tests/test_six.py": test},
    )
    folder, metadata = only_task(project.mine(test_command=None, junit=None))
    assert cases(metadata, "fail_to_pass") == ["tests.test_six::test_two"]
    assert cases(metadata, "pass_to_pass") == ["tests.test_six::test_kept"]
    pinned = (folder / "dependencies/pinned.txt").read_text().split()
    assert {"python-dateutil==2.8.2", "pytest==8.0.0"} <= set(pinned), "the versions of January 2024"
    probe = """
        find /vero/task-python -name 'six*.py*'
        cd / && PATH=$VERO_TASK_PATH python -c 'import six, importlib.metadata as m
print(six.__file__, m.version("six"))'
    """
    assert trial_of(store, str(folder), probe)[1].output.answer == "/workspace/src/six.py 1.5"


def test_vendored_and_archived_copies_are_found_and_namesakes_are_not(tmp_path):
    fixed = fixed_files({"src/paint/util/colours.py": Change(File(BROKEN.encode()), File(RELEASED.encode()))})
    later = RELEASED + "def added_in_a_later_release(): ...\n"
    copies = {"pip/_vendor/paint/util/colours.py": later, "old/colours.py": BROKEN, "other/colours.py": LINE}
    write_files(tmp_path, copies)
    with zipfile.ZipFile(tmp_path / "pip.whl", "w") as wheel:
        wheel.writestr("pip/_vendor/paint/util/colours.py", later)
    found = [str(path.relative_to(tmp_path)) for path in copies_under(tmp_path, fixed)]
    assert found == ["old/colours.py", "pip/_vendor/paint", "pip.whl"]
    assert len(copies_under(tmp_path, fixed, only_fixed=True)) == 2
