"""A small project in shell, whose runner writes JUnit XML, and its history."""

import json
import os
from unittest import mock

import pytest

from tests.support import commit_all, git, write_files
from vero import api

heavy = pytest.mark.skipif(os.environ.get("VERO_TEST_EVERY") != "1", reason="set VERO_TEST_EVERY=1")

RUNNER = r"""
    . ./calc.sh
    mkdir -p out
    check() {
        if [ "$2" = "$3" ]; then inner=""; else inner="<failure/>"; fi
        echo "<testcase classname='calc' name='$1'>$inner</testcase>"
    }
    { echo "<testsuite>"; for file in "$@"; do . "./$file"; done; echo "</testsuite>"; } > out/report.xml
"""
SHELL = {"test_command": "sh run.sh {tests}", "junit": "out/*.xml"}
NAMES = ("double", "triple", "square", "negate")
_RIGHT = {"double": "$1 * 2", "triple": "$1 * 3", "square": "$1 * $1", "negate": "0 - $1"}
_OF_FIVE = {"double": 10, "triple": 15, "square": 25, "negate": -5}


def calc(*fixed):
    lines = (f"{name}() {{ echo $(({_RIGHT[name] if name in fixed else '$1 + 1000'})); }}" for name in NAMES)
    return "\n".join(["same() { echo $1; }", *lines, ""])


def checks(*names):
    lines = (f'check {name} "$({name} 5)" {_OF_FIVE[name]}' for name in names)
    return "\n".join(['check same "$(same 5)" 5', *lines, ""])


class Project:
    """Each commit is a day after the last, from 1 January 2024."""

    def __init__(self, folder, files=None):
        self.folder, self.days, self.fixed = folder, 0, []
        self.commit("Start", files or {"run.sh": RUNNER, "calc.sh": calc(), "tests/test_calc.sh": checks()})

    def dated(self):
        self.days += 1
        date = f"2024-01-{self.days:02}T12:00:00Z"
        return mock.patch.dict(os.environ, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)

    def commit(self, message, files):
        with self.dated():
            return commit_all(write_files(self.folder, files), message)

    def fix(self, name, message=None):
        self.fixed.append(name)
        files = {"calc.sh": calc(*self.fixed), "tests/test_calc.sh": checks(*self.fixed)}
        return self.commit(message or f"Make {name} give the right answer for five", files)

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def merge(self, branch, message):
        with self.dated():
            self.git("merge", "--no-ff", "--quiet", "--message", message, branch)
        return self.git("rev-parse", "HEAD")

    def mine(self, **settings):
        return api.suites.mine(self.folder, self.folder.parent / "suite", **(SHELL | settings))


def only_task(result):
    """Its folder, and its metadata."""
    assert result.kept == 1, result.candidates
    [name] = [it.task for it in result.candidates if it.task]
    return result.folder / name, json.loads((result.folder / name / "metadata.json").read_text())


def cases(metadata, kind):
    return [case for step in metadata["tests"][kind] for case in step["cases"]]
