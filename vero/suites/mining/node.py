"""Node projects: the runner that package.json names, and its packages at their versions of the time."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vero.suites.mining.runner import REPORT, TestCommand, Wanted, as_arguments, script
from vero.suites.repository.installed import Installer
from vero.suites.repository.reports import TAP_FILE
from vero.versioning.files import File, Files, read_files

_MANIFEST, _LOCK = "package.json", "package-lock.json"
_JSON_REPORT = "test-report.json"
_RUNNERS = ("vitest", "jest", "mocha", "ava", "tape", "tap")
_SOURCE = re.compile(r".*(?<!\.d)(?<!-d)(?<!\.tst)\.[cm]?[jt]sx?")
_HAS_TESTS = re.compile(rb"\b(test|it|describe|tape|tap|assert)\b[\w.]*\s*\(|node:test")
_SUPPORT = re.compile(r"(^|/)(fixtures?|support|helpers?|__mocks__|types)/")
_NOT_FOR_TESTS = re.compile(
    r"eslint|prettier|^(neo)?standard$|^(xo|tsd|tstyche|husky|lint-staged|snazzy|nyc|c8)$"
    r"|size-limit|benchmark|pre-?commit|commitlint|semantic-release|coveralls|^playwright-test$"
)
"""Linters and release tools, which are most of a small project's packages."""
_NPM = "--ignore-scripts --no-audit --no-fund --legacy-peer-deps"


class Node:
    language = "javascript"

    def runs(self, path: str, file: File) -> bool:
        return bool(_SOURCE.fullmatch(path) and _HAS_TESTS.search(file.content)) and not _SUPPORT.search(path)

    def command(self, tests: Sequence[str], tree: Files) -> TestCommand:
        files, runner = as_arguments(tests), _runner(tests, tree)
        program = f"../node_modules/.bin/{runner}"
        if runner in ("vitest", "jest"):
            options = "run --reporter=default --reporter=json"
            if runner == "jest":
                options = "--json --runTestsByPath --coverage=false --ci"
            return TestCommand(
                f"{program} {options} --outputFile={_JSON_REPORT} {files}", "jest", _JSON_REPORT
            )
        if runner == "mocha":
            options = f"{_mocha_options(tree)} --exit --reporter xunit --reporter-options output={REPORT}"
            return TestCommand(f"{program} {options.strip()} {files}", "junit", REPORT)
        if runner:
            each = f'{program} --tap "$file"' if runner == "ava" else 'node "$file"'
            return TestCommand(
                f'for file in {files}; do printf "\\n{TAP_FILE}%s\\n" "$file"; {each}; done', "tap"
            )
        reporters = (
            "--test-reporter=spec --test-reporter-destination=stdout "
            f"--test-reporter=junit --test-reporter-destination={REPORT}"
        )
        loader = "--import tsx " if "tsx" in _packages(_manifest(tree)) else ""
        return TestCommand(f"node {loader}--test {reporters} {files}", "junit", REPORT)

    async def dependencies(self, wanted: Wanted, installer: Installer) -> Files:
        manifest, own = _manifest(wanted.after), _manifest(wanted.before).get("name")
        packages = {
            name: version
            for name, version in _packages(manifest).items()
            if name in manifest.get("dependencies", ()) or not _NOT_FOR_TESTS.search(name)
        }
        for package in wanted.packages:
            name, _, version = package[1:].partition("@")
            packages[package[0] + name] = version or "*"
        if not packages:
            return {}
        reduced = {"name": "tests", "dependencies": packages, "overrides": manifest.get("overrides", {})}
        files = {_MANIFEST: File(json.dumps(reduced, indent=2, sort_keys=True).encode())}
        locks = {name: wanted.after[name] for name in (_LOCK, "yarn.lock") if name in wanted.after}
        resolve = (
            f"npm install --package-lock-only --omit-lockfile-registry-resolved --before={wanted.date} {_NPM}"
        )
        resolved = await installer.run(files | locks | script(resolve), "Choosing the packages' versions")
        steps = [f"npm ci {_NPM}"]
        if isinstance(own, str) and re.fullmatch(r"(@\w[\w.-]*/)?\w[\w.-]*", own):
            # A package that needs the project gets the workspace's code, never a release, which may hold the fix.
            link = shlex.quote(f"node_modules/{own}")
            steps += [
                f"find . -type d -path {shlex.quote(f'*/node_modules/{own}')} -prune -exec rm -rf {{}} +",
                f'mkdir -p "$(dirname {link})" && ln -s /workspace {link}',
            ]
        return files | read_files(resolved, [_LOCK]) | script(*steps)


def _manifest(tree: Files) -> dict[str, Any]:
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        return dict(json.loads(tree[_MANIFEST].content))
    return {}


def _table(manifest: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := manifest.get(key), dict) else {}


def _packages(manifest: dict[str, Any]) -> dict[str, Any]:
    return _table(manifest, "devDependencies") | _table(manifest, "dependencies")


def _runner(tests: Sequence[str], tree: Files) -> str | None:
    """The one that the tests import, or else the one that is installed. None is Node's own."""
    source = b"".join(tree[path].content for path in tests)
    if b"node:test" in source:
        return None
    installed = [name for name in _RUNNERS if name in _packages(_manifest(tree))]
    imported = [name for name in installed if re.search(rf"""['"]{name}['"]""".encode(), source)]
    return next(iter(imported or installed), None)


def _mocha_options(tree: Files) -> str:
    """Those of the project's own test script that its tests may rely on."""
    own = str(_table(_manifest(tree), "scripts").get("test", "")).partition("mocha")[2]
    options = re.findall(r"(?<!\S)(--require|-r|--ui|-u|--timeout|-t)[ =]([\w@./-]+)", own)
    return shlex.join(word for option in options for word in option)
