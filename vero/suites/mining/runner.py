"""What the miner needs to know of a language: its test files, how to run them, and what to install."""

import datetime
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vero.suites.repository.installed import INSTALL, Installer
from vero.suites.repository.reports import ReportKind
from vero.versioning.files import File, Files

REPORT = "test-report.xml"


@dataclass(frozen=True)
class TestCommand:
    script: str
    report: ReportKind
    report_files: str | None = None
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Wanted:
    """What to install for."""

    before: Files
    after: Files
    tests: Sequence[str]
    date: datetime.date
    """Nothing that was published on this day or later."""
    packages: Sequence[str]
    """The user's additions."""


class Runner(Protocol):
    language: str

    def runs(self, path: str, file: File) -> bool:
        """Whether a file among the tests holds tests, and not only their helpers or data."""

    def command(self, tests: Sequence[str], tree: Files) -> TestCommand: ...

    async def dependencies(self, wanted: Wanted, installer: Installer) -> Files:
        """The task's `dependencies/` folder, with versions pinned."""


def script(*lines: str) -> Files:
    return {INSTALL: File("".join(f"{line}\n" for line in lines).encode())}


def as_arguments(paths: Sequence[str]) -> str:
    """Quoted, and never taken for an option."""
    return shlex.join(f"./{path}" if path.startswith("-") else path for path in paths)
