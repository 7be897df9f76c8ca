"""Suites that ship only commits and statements, as `security-fixes` does."""

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.suites.mining.support import Project
from tests.support import git, unavailable, write_files
from vero import api
from vero.records.suite import SPLITS
from vero.suites.catalogue import find_entry
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

pytestmark = pytest.mark.usefixtures("suite_cache")


def test_security_fixes_ships_no_code_and_is_split_by_time():
    entry = find_entry("security-fixes")
    fixes = sorted((fix for it in entry.definition.download for fix in it.fixes), key=lambda fix: fix.date)
    assert len({fix.commit for fix in fixes}) >= 12
    assert [fix.split for fix in fixes] == sorted((fix.split for fix in fixes), key=SPLITS.index)
    assert [path.name for path in entry.file.parent.iterdir()] == ["suite.toml"]


def test_fetching_builds_the_same_task_from_an_address_or_from_a_clone(tmp_path):
    if not shutil.which("node"):
        unavailable("node is not installed")
    project = Project(tmp_path / "clones/calc", {"index.js": "module.exports = n => n + 2"})
    test = "require('node:test')('five', () => require('assert').equal(require('..')(5), 10))"
    fix = project.commit("Fix", {"index.js": "module.exports = n => n * 2", "test/five.js": test})
    git(tmp_path, "clone", "-q", "--bare", project.folder, "served/calc.git")
    git(tmp_path / "served/calc.git", "update-server-info")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        definition = f"""
            source = "repository"
            parts = true
            [[download]]
            git = "http://127.0.0.1:{server.server_port}/calc.git"
            [[download.fixes]]
            id = "five"
            commit = "{fix}"
            date = 2024-01-02
            split = "validation"
            statement = "Doubling five does not give ten."
        """
        suite = str(write_files(tmp_path / "suite", {"suite.toml": definition}))
        with pytest.raises(VeroError, match="holds no clone"):
            api.suites.fetch(suite, tmp_path / "suite")
        api.suites.fetch(suite)
        server.shutdown()
    [task] = load_suite(suite).tasks
    assert (task.id, task.split, task.contaminated) == ("five", "validation", True)
    assert task.instruction == "Doubling five does not give ten.\n"
    api.suites.fetch(suite, tmp_path / "clones")
    assert load_suite(suite).tasks[0].digest == task.digest
