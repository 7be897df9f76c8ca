"""How a history is to be mined, and what came of it."""

import datetime
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from vero.records.frozen import Frozen
from vero.records.settings import LastDay, Price, split_price
from vero.records.suite import Split

Reason = Literal[
    "no_tests",
    "no_code",
    "too_large",
    "duplicate",
    "no_instruction",
    "no_runner",
    "no_toolchain",
    "install_failed",
    "cannot_run",
    "fails_after",
    "passes_before",
    "flaky",
    "fix_in_base",
    "flagged",
]
REASONS: dict[Reason, str] = {
    "no_tests": "It changes no test",
    "no_code": "It changes tests, but no code",
    "too_large": "It is too large",
    "duplicate": "Another task has the same fix",
    "no_instruction": "No message or issue describes it; --model can",
    "no_runner": "No test file of a known runner goes with it",
    "no_toolchain": "This machine lacks its language's tools",
    "install_failed": "Its dependencies could not be installed",
    "cannot_run": "Its sandbox could not be set up",
    "fails_after": "No test passes with the fix",
    "passes_before": "No test fails before the fix and passes after it",
    "flaky": "Its tests differ from run to run",
    "fix_in_base": "The repository already holds a copy with the fix",
    "flagged": "Its instruction was flagged",
}


def _whole_date(date: object) -> object:
    """A year or a month stands for its first day."""
    if isinstance(date, str) and re.fullmatch(r"\d{4}(-\d\d)?", date):
        return f"{date}-01-01"[:10]
    return date


class MiningSettings(Frozen):
    since: Annotated[datetime.date | None, BeforeValidator(_whole_date)] = None
    until: LastDay = None
    limit: PositiveInt | None = None
    """Tasks in the folder, with those of earlier runs."""
    rev: str = "HEAD"
    """A branch, or a range `A..B`."""
    commits: tuple[str, ...] = ()
    grep: str | None = None
    security: bool = False
    max_lines: PositiveInt = 500
    test_files: tuple[str, ...] = ()
    test_command: str | None = None
    junit: str | None = Field(None, pattern=r"^[\w./*?-]+\.xml$")
    setup: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    test_timeout: PositiveFloat = 120
    issues: str | None = None
    """A JSON file of issues, or `github`."""
    model: str | None = None
    price: Annotated[Price | None, BeforeValidator(split_price)] = None
    max_cost: PositiveFloat | None = None
    drop_flagged: bool = False
    private: bool | None = None
    """None: private unless it has a licence file."""
    sandbox: str = "auto"
    image: str | None = None
    concurrency: int | None = Field(None, ge=1, le=256)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.test_command) != bool(self.junit):
            raise ValueError("Give --test-command and --junit together")
        if self.commits and self.rev != "HEAD":
            raise ValueError("Give either --commit or --rev")
        try:
            re.compile(self.grep or "")
        except re.error as error:
            raise ValueError(f"--grep is not a regular expression: {error}") from None
        return self


class Candidate(Frozen):
    """What became of one commit or merged branch."""

    commit: str
    date: datetime.datetime
    subject: str
    task: str | None = None
    dropped: Reason | None = None
    detail: str = ""
    flags: dict[str, str] = Field(default_factory=dict)
    fix: str | None = None
    """A digest of the lines that the fix changes."""
    seconds: float = 0
    settings: str = ""
    """A digest of the settings that could change whether it is kept."""
    depth: int = 0
    """Of one that is kept, the commits up to it. It orders those of one second, as a rebase leaves them."""


class Mining(Frozen):
    folder: Path
    tasks: int
    """All that the folder holds."""
    splits: dict[Split, int]
    examined: int
    """The chosen commits and branches that were looked at, in this run or an earlier one."""
    unexamined: int
    kept: int
    flagged: int
    dropped: dict[Reason, int]
    seconds_per_task: float | None
    """All the time spent on those examined, over the number kept."""
    cost_usd: float | None = None
    notes: tuple[str, ...]
    candidates: tuple[Candidate, ...]
