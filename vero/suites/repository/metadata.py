"""A task's metadata.json, as VulcanBench defines it. Keys that do not bear on a run are passed over."""

import datetime
import json
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, ConfigDict, Field, PositiveFloat, StrictBool, field_validator

from vero.records.frozen import Frozen
from vero.scoring.rubric import Criterion
from vero.suites.repository.reports import ReportKind
from vero.system.config import MAX_TOML_BYTES, validate
from vero.system.errors import VeroError

METADATA, ISSUE, GOLD = "metadata.json", "issue.md", "gold_patch.diff"
REPO, SNAPSHOT, TESTS, VERIFIER = "repo", "repo_snapshot.tar.gz", "tests", "verifier.py"
REQUIREMENTS = "requirements.txt"
DEPENDENCIES, INLINE_TESTS, SPLITS_FILE = "dependencies", "inline_tests", "splits.json"
CANDIDATES = "candidates.jsonl"

_AGENT_SECONDS = {"small": 600, "medium": 1200, "large": 2700, "xlarge": 3600}
_MOST_VOTES = 15


class _Lenient(Frozen):
    model_config = ConfigDict(extra="ignore")


class Step(_Lenient):
    name: str = ""
    cmd: str = Field(min_length=1)
    cases: tuple[str, ...] = ()
    """In a mined task, the tests that the command's report must show as passed."""


class Tests(_Lenient):
    fail_to_pass: tuple[Step, ...] = Field((), validation_alias=AliasChoices("fail_to_pass", "FAIL_TO_PASS"))
    pass_to_pass: tuple[Step, ...] = Field((), validation_alias=AliasChoices("pass_to_pass", "PASS_TO_PASS"))
    model_config = ConfigDict(extra="forbid")


class _Weighted(_Lenient):
    criterion: str = Field(min_length=1, validation_alias=AliasChoices("criterion", "c"))
    weight: PositiveFloat = Field(1, validation_alias=AliasChoices("weight", "w"))


class _Rubric(_Lenient):
    blocking: tuple[str, ...] = ()
    weighted: tuple[_Weighted, ...] = ()
    pass_threshold: float = Field(1, gt=0, le=1)


class _Hints(_Lenient):
    suggested_timeout_s: PositiveFloat | None = None


class _Upstream(_Lenient):
    url: str = ""


class Mined(_Lenient):
    """What `vero suites mine` adds to the layout."""

    commit: str
    date: datetime.date
    report: ReportKind
    report_files: str | None = None
    """A shell pattern. Without one, the report is what the command prints."""
    env: dict[str, str] = Field(default_factory=dict)
    removed_tests: tuple[str, ...] = ()
    flags: dict[str, str] = Field(default_factory=dict)
    """Doubts about the instruction, by their codes."""


class Metadata(_Lenient):
    languages: tuple[str, ...] = ()
    image: str | None = None
    setup: tuple[Step, ...] = ()
    setup_timeout_s: PositiveFloat = 600
    grader: Literal["tests", "agentic", "rubric"] = "tests"
    tests: Tests = Tests()
    test_timeout_s: PositiveFloat = 120
    acceptance_criteria: tuple[str, ...] = ()
    rubric: _Rubric = _Rubric()
    grader_samples: int = Field(3, ge=1, le=_MOST_VOTES)
    agent_hints: _Hints = _Hints()
    repo_scale: str | None = None
    task_complexity: str | None = None
    source: str | None = None
    decontaminated: StrictBool | None = None
    base_commit: str | None = None
    upstream: _Upstream = _Upstream()
    mined: Mined | None = Field(None, validation_alias="vero_mined")

    @field_validator("languages", mode="before")
    @classmethod
    def _in_lower_case(cls, languages: object) -> object:
        listed = [languages] if isinstance(languages, str) else languages
        return [str(name).strip().lower() for name in listed] if isinstance(listed, list) else listed

    @classmethod
    def read(cls, folder: Path) -> "Metadata":
        path = folder / METADATA
        try:
            if path.stat().st_size > MAX_TOML_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_TOML_BYTES:,} bytes")
            values = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise VeroError(f"Cannot read {path} as JSON: {error}.", "bad_suite") from None
        return validate(cls, values, str(path))

    @property
    def commands(self) -> list[str]:
        return [step.cmd for step in (*self.setup, *self.tests.fail_to_pass, *self.tests.pass_to_pass)]

    @property
    def agent_seconds(self) -> float:
        return self.agent_hints.suggested_timeout_s or _AGENT_SECONDS.get(self.repo_scale or "", 300)

    @property
    def criteria(self) -> list[Criterion]:
        if self.grader == "agentic":
            return [Criterion(text=text, required=True) for text in self.acceptance_criteria if text]
        return [
            *(Criterion(text=text, required=True) for text in self.rubric.blocking if text),
            *(Criterion(text=item.criterion, weight=item.weight) for item in self.rubric.weighted),
        ]
