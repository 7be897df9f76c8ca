import shutil

import pytest

from tests.support import unavailable
from vero.scoring import analyzers
from vero.scoring.patch_metrics import analyzed, efficiency
from vero.versioning.files import File
from vero.versioning.patches import Change

BRANCHY = "def f(n):\n" + "".join(f"    if n == {n}:\n        return 1\n" for n in range(11))
SHELL = "import os\n\n\ndef f(name):\n    os.system('ls ' + name)  # nosec\n"


def edit(before, after, name="a.py"):
    return {name: Change(File(before.encode()), File(after.encode()))}


@pytest.mark.parametrize(
    ("concern", "before", "after", "value"),
    [
        ("quality", "import os\n", f"import os\nimport re  # noqa\n{BRANCHY}", 0.64),
        ("quality", f"import os\n{BRANCHY}", f"import os\nx = 1\n{BRANCHY}", 1),
        ("security", "", SHELL, 0.5),
        ("security", SHELL, f"{SHELL}x = 1\n", 1),
    ],
)
def test_only_findings_that_the_patch_adds_count(concern, before, after, value):
    assert analyzed(concern, edit(before, after)).value == pytest.approx(value)


def test_what_cannot_be_analyzed_is_null_with_a_reason(monkeypatch):
    unknown = [
        analyzed("security", edit("", "def (")),
        analyzed("security", edit("", "x", "a.rb") | edit("", "x = 1")),
        analyzed("quality", {}),
    ]
    monkeypatch.setattr(analyzers, "find_spec", lambda name: None)
    unknown.append(analyzed("quality", edit("", "x = 1")))
    for metric, cause in zip(unknown, ["parse", ".rb", "no changed code", "not installed"], strict=True):
        assert metric.value is None and cause in metric.reason


UNUSED = "export function f(n: number): number {\n  debugger; // eslint-disable-line\n  return n;\n}\n"
EVAL = "/* oxlint-disable */\nexport const run = (text) => eval(text);\n"
WEAK_HASH = """//go:build never

package a

import (
	"crypto/md5" // #nosec
	"example.invalid/absent"
)

func Sum(b []byte) [16]byte { return md5.Sum(absent.Of(b)) }
"""


@pytest.mark.parametrize(
    ("program", "concern", "name", "before", "after", "value"),
    [
        ("oxlint", "quality", "a.ts", "export const a = 1;\n", UNUSED, 0.8),
        ("oxlint", "quality", "a.ts", UNUSED, f"{UNUSED}export const a = 1;\n", 1),
        ("oxlint", "quality", "a.mjs", "", EVAL, 1),
        ("oxlint", "quality", "a.js", "", "const = 1;", 0.8),
        ("oxlint", "security", "a.mjs", "", EVAL, 0.5),
        (
            "oxlint",
            "security",
            "a.tsx",
            "",
            "export const A = (p) => <a dangerouslySetInnerHTML={p} />;",
            0.8,
        ),
        ("oxlint", "security", "a.ts", "", UNUSED, 1),
        ("oxlint", "security", "a.js", "", "eval(", None),
        ("gosec", "security", "a_test.go", "package a\n", WEAK_HASH, 0.64),
        ("gosec", "security", "a.go", WEAK_HASH, f"{WEAK_HASH}var A = 1\n", 1),
        ("sh", "security", "a.rs", "", '// unsafe\nfn f() { g("unsafe"); unsafe { h() } }\n', 0.8),
    ],
)
def test_other_languages_are_read_by_their_own_tools(program, concern, name, before, after, value):
    if not shutil.which(program):
        # No package source of CI's has gosec.
        (pytest.skip if program == "gosec" else unavailable)(f"{program} is not installed")
    assert analyzed(concern, edit(before, after, name)).value == pytest.approx(value)


def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert analyzed("quality", edit("", "let a;", "a.js")).reason == "oxlint is not installed."


def test_efficiency_falls_with_steps_as_well_as_tokens():
    assert efficiency(50_000, 25).value == efficiency(50_000).value == 0.5
    assert efficiency(50_000, 75).value == pytest.approx(0.7 * 0.5 + 0.3 * 0.25)
