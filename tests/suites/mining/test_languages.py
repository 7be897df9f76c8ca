"""Each runner that the miner knows, for real. Those that install or compile need VERO_TEST_EVERY=1."""

import json
import shutil

import pytest

from tests.suites.mining.support import Project, cases, heavy, only_task
from tests.suites.repository.support import trial_of
from tests.support import unavailable
from vero.suites.mining.python import _Declared
from vero.versioning.files import File

MESSAGE = "Doubling five does not give ten"
COMMON = "const assert = require('assert'), double = require('..');\n"
NODE = {
    "node:test": (COMMON + "const { test } = require('node:test');\n", "test('{}', () => assert({}));\n"),
    "mocha": (COMMON, "it('{}', () => assert({}));\n"),
    "jest": (COMMON, "test('{}', () => assert({}));\n"),
    "tape": (COMMON + "const test = require('tape');\n", "test('{}', t => {{ t.ok({}); t.end() }});\n"),
    "ava": (COMMON + "const test = require('ava');\n", "test('{}', t => {{ t.true({}) }});\n"),
    "vitest": (
        "import { test, assert } from 'vitest';\nimport double from '../index.js';\n",
        "test('{}', () => assert({}));\n",
    ),
}


def mined(tmp_path, program, before, after):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    project = Project(tmp_path / "project", before)
    project.commit(MESSAGE, after)
    folder, metadata = only_task(project.mine(test_command=None, junit=None))
    names = [
        [case.split("::")[-1] for case in cases(metadata, kind)] for kind in ("fail_to_pass", "pass_to_pass")
    ]
    return folder, names


@pytest.mark.parametrize(
    "runner", [pytest.param(it, marks=[] if it == "node:test" else heavy) for it in NODE]
)
def test_node(tmp_path, store, runner):
    head, test = NODE[runner]
    kept = head + test.format("two", "double(2) === 4")
    manifest = {"name": "calc", "devDependencies": {} if runner == "node:test" else {runner: "*"}}
    before = {
        "package.json": json.dumps(manifest),
        "index.js": "module.exports = n => n + 2",
        "test/calc.test.js": kept,
        **({"vitest.config.mjs": "export default {}"} if runner == "vitest" else {}),
    }
    after = {
        "index.js": "module.exports = n => n * 2",
        "test/calc.test.js": kept + test.format("five", "double(5) === 10"),
    }
    folder, names = mined(tmp_path, "node", before, after)
    assert names == [["five"], ["two"]]
    assert trial_of(store, str(folder), "echo 'process.exit(0)' > index.js")[0].score == 0


@heavy
def test_go(tmp_path):
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    code = "package calc\n\nfunc Double(n int) int {{ return n {} 2 }}\n"
    test = "func Test{}(t *testing.T) {{ if Double({}) != {} {{ t.Fail() }} }}\n"
    kept = 'package calc\n\nimport "testing"\n\n' + test.format("Two", 2, 4)
    before = {"go.mod": "module calc\n\ngo 1.20\n", "calc.go": code.format("+"), "calc_test.go": kept}
    after = {"calc.go": code.format("*"), "calc_test.go": kept + test.format("Five", 5, 10)}
    assert mined(tmp_path, "go", before, after)[1] == [["TestFive"], ["TestTwo"]]


@heavy
def test_rust_tests_inside_a_file_of_code_are_hidden_and_put_back(tmp_path, store):
    code = "pub fn double(n: i32) -> i32 {{ n {} 2 }}\n\n#[cfg(test)]\nmod tests {{\n{}}}\n"
    two, five = (
        f"    #[test]\n    fn of_{n}() {{ assert_eq!(super::double({n}), {2 * n}); }}\n" for n in (2, 5)
    )
    before = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n',
        "src/lib.rs": code.format("+", two),
    }
    folder, names = mined(tmp_path, "cargo", before, {"src/lib.rs": code.format("*", two + five)})
    assert names == [["of_5"], ["of_2"]]
    assert "of_5" not in (folder / "gold_patch.diff").read_text()
    assert trial_of(store, str(folder), "sed -i 's/n + 2/n + n/' src/lib.rs")[0].score == 1
    assert trial_of(store, str(folder), "sed -i 's/of_2/of_5/' src/lib.rs")[0].score == 0


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": '[project]\ndependencies = ["a>=1"]\noptional-dependencies = {test = ["b"], dev = ["c"]}'
        },
        {
            "pyproject.toml": '[project]\nname = "p"\ndependencies = ["a>=1"]\n'
            '[dependency-groups]\ndev = [{include-group = "x"}]\nx = ["b", {include-group = "dev"}]'
        },
        {"setup.py": 'NEEDS = ["a>=1"]\nsetup(install_requires=NEEDS, extras_require={"tests": ["b"]})'},
        {"setup.cfg": "[options]\ninstall_requires =\n  a>=1\n[options.extras_require]\ntesting = b"},
        {
            "requirements.txt": "\ufeffa>=1 \\\n  --hash=sha256:00  # pinned\r\n-e .\r\n",
            "requirements/dev.txt": "-r more.txt\n--index-url https://example.invalid",
            "requirements/more.txt": "-r dev.txt\nb",
        },
    ],
)
def test_python_requirements_are_read_wherever_a_project_declares_them(files):
    assert sorted(set(_Declared({path: File(text.encode()) for path, text in files.items()}).lines())) == [
        "a>=1",
        "b",
    ]
