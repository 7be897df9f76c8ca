"""Separates a change into the fix and its tests, and chooses the test files to run."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from vero.records.frozen import digest
from vero.records.mining import MiningSettings, Reason
from vero.suites.repository.cases import split_test_modules
from vero.suites.repository.copies import CODE_SUFFIXES
from vero.versioning.files import File, Files, changed_paths, matching, outward_links
from vero.versioning.history import History, Revision
from vero.versioning.patches import Change, Changes

MOST_FILES = 100

_TESTS = (
    *("test/", "tests/", "spec/", "__tests__/", "__mocks__/", "__snapshots__/", "testdata/"),
    *("test_*.py", "*_test.py", "tests.py", "conftest.py", "*_test.go", "tests.rs", "*_spec.rb", "*_test.rb"),
    *("*.test.*", "*.spec.*", "*.test-d.*", "*.tst.*", "/test.js", "/test.mjs", "/test.ts"),
)
_NOT_CODE = ("/docs/", "/doc/", "/examples/", "/bench*/", "/setup.py", "/noxfile.py", "/.*/", "*.d.ts")
_KEYS = ("/.env", "/.env.*", "!/.env.example")
_TEST_AFFIX = re.compile(r"^_+|^test[_-]|[._-](tests?|spec)$|Test$")
_MOST_NEAR = 3


class Dropped(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Parts:
    before: Files
    after: Files
    gold: Changes
    tests: Changes
    """The changes to test files, and to what only they use."""
    inline: Changes
    """The modules of tests in each Rust file whose tests changed."""
    test_paths: set[str]
    """Every test file that there is after the change."""

    @property
    def code(self) -> Changes:
        return {path: self.gold[path] for path in sorted(_code(self.gold))}

    @property
    def fix_digest(self) -> str:
        """The same for a fix and for its cherry-pick."""
        return digest([[path, *changed_lines(change)] for path, change in self.code.items()])

    def near_tests(self, runnable: Collection[str]) -> list[str]:
        """Test files that are named after the changed code, or that name a changed fixture; or else neighbours."""
        stems = {_subject(path) for path in self.code}
        fixtures = [
            PurePosixPath(path).stem.encode() for path in self.tests if not path.endswith(CODE_SUFFIXES)
        ]
        near = [
            path
            for path in sorted(runnable)
            if _subject(path) in stems or any(name in self.after[path].content for name in fixtures)
        ]
        # New test files alone would leave nothing that must keep passing.
        if not any(path in self.before for path in (*near, *self.tests.keys() & runnable)):
            folders = {PurePosixPath(path).parent for path in self.tests}
            beside = (path for path in sorted(runnable) if PurePosixPath(path).parent in folders)
            near = sorted(beside, key=lambda path: -len(self.after[path].content))
        return [path for path in near if path not in self.tests][:_MOST_NEAR]


def changed_lines(change: Change) -> tuple[list[str], list[str]]:
    """The lines removed, and the lines added."""
    before, after = (file.text.splitlines() if file else [] for file in change)
    blocks = [it for it in difflib.SequenceMatcher(None, before, after).get_opcodes() if it[0] != "equal"]
    return (
        [line for _, start, end, _, _ in blocks for line in before[start:end]],
        [line for _, _, _, start, end in blocks for line in after[start:end]],
    )


def separate(history: History, revision: Revision, settings: MiningSettings) -> Parts:
    patterns = (*_TESTS, *settings.test_files)
    paths = history.changed(revision)
    tests = matching(patterns, paths)
    if not tests and not any(path.endswith(".rs") for path in paths):
        raise Dropped("no_tests")
    if not _code(set(paths) - tests):
        raise Dropped("no_code" if tests else "no_tests")
    if len(paths) > MOST_FILES:
        raise Dropped("too_large", f"It changes {len(paths):,} files; the limit is {MOST_FILES}.")
    before, after = (_portable(history.files(commit)) for commit in (revision.base, revision.tip))
    changes = {path: Change(before.get(path), after.get(path)) for path in changed_paths(before, after)}
    gold, inline = _without_inline_tests({path: it for path, it in changes.items() if path not in tests})
    hidden = {path: change for path, change in changes.items() if path in tests}
    parts = Parts(before, after, gold, hidden, inline, matching(patterns, after))
    if not (hidden or inline):
        raise Dropped("no_tests")
    if not parts.code:
        raise Dropped("no_code")
    if (
        size := sum(len(side) for it in parts.code.values() for side in changed_lines(it))
    ) > settings.max_lines:
        raise Dropped(
            "too_large", f"It changes {size:,} lines of code; --max-lines is {settings.max_lines:,}."
        )
    return parts


def _code(paths: Iterable[str]) -> set[str]:
    sources = {path for path in paths if path.endswith(CODE_SUFFIXES)}
    return sources - matching(_NOT_CODE, sources)


def _portable(files: Files) -> Files:
    """Without files of keys, and links that lead out of the repository."""
    left_out = {*matching(_KEYS, files), *outward_links(files)}
    return {path: file for path, file in files.items() if path not in left_out}


def _without_inline_tests(changes: Changes) -> tuple[Changes, Changes]:
    gold, inline = {}, {}
    for path, change in changes.items():
        if path.endswith(".rs") and change.after:
            old_code, old_tests = split_test_modules(change.before.content if change.before else b"")
            code, tests = split_test_modules(change.after.content)
            if tests != old_tests:
                inline[path] = Change(File(old_tests), File(tests))
                if code.strip() == old_code.strip():
                    continue
                change = Change(change.before, File(code + old_tests, change.after.mode))
        gold[path] = change
    return gold, inline


def _subject(path: str) -> str:
    file = PurePosixPath(path)
    return _TEST_AFFIX.sub("", file.parent.name if file.stem in ("__init__", "mod") else file.stem)
