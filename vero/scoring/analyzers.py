"""The programs that find faults of quality and security in a patch's files.

They read the code and never run it. Each file is given a plain name in an empty folder, so that no
configuration of the repository's or the agent's reaches them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from vero.system.temporary import temporary_folder
from vero.versioning.patches import Change

Concern = Literal["quality", "security"]
Finding = tuple[str, str]
"""A file's name, and the kind of thing found there, which may begin with its severity."""

MOST_COMPLEXITY = 10
_SECONDS = 120
_TOOLCHAIN_VARIABLES = ("PATH", "HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT")
_FETCH_NOTHING = {"RUSTUP_AUTO_INSTALL": "0", "GOPROXY": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
_SCRIPTS = (".js", ".jsx", ".mjs", ".ts", ".tsx")
_UNSAFE_SCRIPT = {
    "high": ("no-eval", "no-new-func", "no-implied-eval"),
    "medium": ("no-script-url", "no-danger", "no-new-buffer", "require-post-message-target-origin"),
    "low": ("no-proto", "no-document-cookie"),
}
"""oxlint's rules that bear on security, by the severity that vero gives them."""


class Unavailable(Exception):
    """An analyzer gave no result. The message says why."""


@dataclass(frozen=True)
class Analyzer:
    name: str
    concern: Concern
    suffix: str
    find: Callable[[Path], Iterable[Finding]]

    def added(self, changes: Iterable[Change]) -> list[str]:
        """The kind of each finding that a file has more of after its change than before."""
        with temporary_folder() as folder:
            for number, change in enumerate(changes):
                for side, file in change._asdict().items():
                    if file:
                        Path(folder, f"{side}_{number}{self.suffix}").write_bytes(file.content)
            counts: Counter[Finding] = Counter()
            try:
                for path, kind in self.find(Path(folder)):
                    side, _, name = Path(path).name.partition("_")
                    counts[name, kind] += 1 if side == "after" else -1
            except (ValueError, subprocess.TimeoutExpired):
                raise Unavailable(f"{self.name} failed on these files") from None
        return [kind for _, kind in counts.elements()]


def _run(folder: Path, *command: str, stdin: bytes = b"") -> bytes:
    env = {name: os.environ[name] for name in _TOOLCHAIN_VARIABLES if name in os.environ}
    return subprocess.run(
        command, cwd=folder, env=env | _FETCH_NOTHING, input=stdin, capture_output=True, timeout=_SECONDS
    ).stdout


def _module(folder: Path, name: str, arguments: str) -> bytes:
    if not find_spec(name):
        raise Unavailable(f"{name} is not installed (it comes with vero's 'metrics' extra)")
    return _run(folder, sys.executable, "-P", "-m", name, *arguments.split(), ".")


def _ruff(folder: Path) -> Iterator[Finding]:
    options = "check --isolated --no-cache --ignore-noqa --select E4,E7,E9,F,B --output-format json"
    for found in json.loads(_module(folder, "ruff", options)):
        yield found["filename"], found["code"] or "syntax"


def _radon(folder: Path) -> Iterator[Finding]:
    for path, blocks in json.loads(_module(folder, "radon", "cc --json")).items():
        # A file that does not parse has an error in place of a list; ruff counts that.
        for block in blocks if isinstance(blocks, list) else ():
            if block["type"] != "class" and block["complexity"] > MOST_COMPLEXITY:
                yield path, "complex"


def _bandit(folder: Path) -> Iterator[Finding]:
    report = json.loads(_module(folder, "bandit", "--quiet --ignore-nosec --skip B101 --format json -r"))
    if any(Path(error["filename"]).name.startswith("after") for error in report["errors"]):
        raise Unavailable("bandit could not parse a changed file")
    for found in report["results"]:
        yield found["filename"], f"{found['issue_severity'].lower()} {found['test_id']}"


def _formatter(program: str, sample: bytes, *options: str) -> Callable[[Path], Iterator[Finding]]:
    def find(folder: Path) -> Iterator[Finding]:
        if not (shutil.which(program) and _run(folder, program, *options, stdin=sample)):
            raise Unavailable(f"{program} is not installed")
        for path in folder.iterdir():
            if _run(folder, program, *options, stdin=path.read_bytes()) != path.read_bytes():
                yield path.name, "unformatted"

    return find


def _program(folder: Path, name: str, *arguments: str) -> bytes:
    if not shutil.which(name):
        raise Unavailable(f"{name} is not installed")
    return _run(folder, name, *arguments)


def _gosec(folder: Path) -> Iterator[Finding]:
    """Each file is a package of its own. What it cannot import is no error, but some rules then do not apply."""
    _program(folder, "go", "version")
    for path in list(folder.iterdir()):
        (package := folder / path.stem).mkdir()
        # A build constraint would have it skipped.
        (package / path.name).write_bytes(re.sub(rb"//\s*(go:|\+)build", b"//", path.read_bytes()))
        path.unlink()
    (folder / "go.mod").write_text("module patch\n")
    for found in json.loads(_program(folder, "gosec", "-fmt=json", "-nosec", "./..."))["Issues"] or ():
        yield found["file"], f"{found['severity'].lower()} {found['rule_id']}"


def _oxlint(folder: Path, *options: str) -> Iterator[Finding]:
    for path in folder.iterdir():
        path.write_bytes(re.sub(rb"(es|ox)lint-disable", b"", path.read_bytes()))
    report = json.loads(_program(folder, "oxlint", "--format=json", "--no-ignore", *options, "."))
    for found in report["diagnostics"]:
        rule = re.fullmatch(r"(?!TS).*\((.+)\)", found.get("code", ""))
        yield found["filename"], rule[1] if rule else "syntax"


def _script_quality(folder: Path) -> Iterator[Finding]:
    unsafe = (f"--allow={rule}" for rules in _UNSAFE_SCRIPT.values() for rule in rules)
    return _oxlint(folder, "--deny=correctness", *unsafe)


def _script_security(folder: Path) -> Iterator[Finding]:
    severities = {rule: severity for severity, rules in _UNSAFE_SCRIPT.items() for rule in rules}
    for path, rule in _oxlint(
        folder, "--react-plugin", "--allow=all", *(f"--deny={it}" for it in severities)
    ):
        if rule in severities:
            yield path, f"{severities[rule]} {rule}"
        elif Path(path).name.startswith("after"):
            raise Unavailable("oxlint could not parse a changed file")


def _unsafe_rust(folder: Path) -> Iterator[Finding]:
    from pygments.lexers.rust import RustLexer
    from pygments.token import Keyword

    for path in folder.iterdir():
        for kind, text in RustLexer().get_tokens(path.read_text(errors="replace")):
            if kind in Keyword and text == "unsafe":
                yield path.name, "medium unsafe"


ANALYZERS = (
    Analyzer("ruff", "quality", ".py", _ruff),
    Analyzer("radon", "quality", ".py", _radon),
    Analyzer("bandit", "security", ".py", _bandit),
    Analyzer("gofmt", "quality", ".go", _formatter("gofmt", b"package a\n")),
    Analyzer("rustfmt", "quality", ".rs", _formatter("rustfmt", b"fn a() {}\n", "--edition", "2021")),
    Analyzer("gosec", "security", ".go", _gosec),
    Analyzer("unsafe", "security", ".rs", _unsafe_rust),
    *(Analyzer("oxlint", "quality", suffix, _script_quality) for suffix in _SCRIPTS),
    *(Analyzer("oxlint", "security", suffix, _script_security) for suffix in _SCRIPTS),
)
