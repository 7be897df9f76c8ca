"""The keys of `suite.toml`."""

import datetime
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from vero.records.frozen import Frozen
from vero.records.speech import Speech
from vero.records.suite import SPLITS, Split
from vero.system.config import read_toml, validate

DEFINITION = "suite.toml"

Names = Annotated[tuple[str, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class Data(Frozen):
    path: Names = ()
    train: Names = ()
    validation: Names = ()
    test: Names = ()
    table: str | None = None
    layout: Literal["drop", "mbpp", "widesearch", "log"] | None = None
    input: str | None = None
    messages: str | None = None
    target: Names = ()
    id: str | None = None
    group: str | None = None
    instruction: str | None = None
    target_separator: str | None = Field(None, min_length=1)
    target_pattern: re.Pattern[str] | None = None
    choices: Names = ()
    shuffle: bool = False
    first_choice: int | None = None
    attachments: str | None = None
    fields: dict[str, str] | None = None

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.path and (self.train or self.validation or self.test):
            raise ValueError("give either `path` or `train`, `validation` and `test`, not both")
        if self.messages and (self.input or self.instruction):
            raise ValueError("`messages` names the input, so give it without `input` and `instruction`")
        return self

    def files(self) -> list[tuple[str, Split | None]]:
        """Each file or pattern, with the split that it is given."""
        by_split = [(name, split) for split in SPLITS for name in getattr(self, split)]
        return [*((name, None) for name in self.path), *by_split]


class Fix(Frozen):
    """A commit or a merge, of which fetching makes a repository task."""

    id: str = Field(pattern=r"^\w[\w.-]*$")
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    date: datetime.date
    split: Split
    statement: str = Field(min_length=1)
    advisory: str | None = None


class Download(Frozen):
    url: str | None = Field(None, pattern="^https?://")
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    huggingface: str | None = Field(None, pattern=r"^[\w.-]+(/[\w.-]+)?$")
    revision: str | None = None
    inside: str | None = None
    """The file or folder to take from an archive or a Hugging Face data set; "." is all of it."""
    git: str | None = Field(None, pattern="^https?://")
    fixes: tuple[Fix, ...] | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.url, self.huggingface, self.git))) != 1:
            raise ValueError("give either `url` or `huggingface`, or `git` with `fixes`")
        if bool(self.git) != bool(self.fixes) or (self.git and (self.sha256 or self.revision or self.inside)):
            raise ValueError("`git` goes with `fixes`, and with nothing else")
        if len({fix.id for fix in self.fixes or ()}) < len(self.fixes or ()):
            raise ValueError("two fixes have the same id")
        if (self.url and self.revision) or (self.huggingface and self.sha256):
            raise ValueError("`sha256` goes with `url`, and `revision` with `huggingface`")
        inside = PurePosixPath(self.inside or ".")
        if inside.is_absolute() or ".." in (*inside.parts, self.name):
            raise ValueError("`inside` must be a relative path without '..'")
        return self

    @property
    def name(self) -> str:
        """What the file or folder is called once fetched."""
        address = self.url or (self.git or "").rstrip("/").removesuffix(".git")
        return PurePosixPath(self.inside or urlsplit(address).path).name or "files"

    @property
    def origin(self) -> str:
        return self.url or self.git or f"the Hugging Face data set {self.huggingface}"


class Tiers(Frozen):
    """Subsets of the tasks, each also a suite of its own, NAME/TIER."""

    file: str
    """A JSON object with a list of task ids for each."""
    whole: str
    """The list that the suite's own name stands for."""
    names: Names


class Definition(Frozen):
    name: str | None = None
    description: str = ""
    homepage: str | None = None
    licence: str | None = None
    credit: str | None = None
    access: str | None = None
    """How to be let in, for a gated data set."""
    source: str | None = None
    """The task source that reads the files, if they are not rows of data."""
    exclude: Names = ()
    """Ids of tasks to leave out."""
    parts: bool = False
    """Whether each download is also a suite of its own, NAME/PART."""
    tiers: Tiers | None = None
    download: tuple[Download, ...] = ()
    data: Data = Data()
    speech: Speech | None = None
    scorer: dict[str, JsonValue] | list[dict[str, JsonValue]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _distinct_downloads(self) -> Self:
        if len({download.name for download in self.download}) < len(self.download):
            raise ValueError("Two downloads have the same name")
        return self


def read_definition(path: Path) -> Definition:
    return validate(Definition, read_toml(path), str(path))
