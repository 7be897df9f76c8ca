"""Tasks and suites."""

import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, JsonValue

from vero.records.frozen import Frozen, digest

Split = Literal["train", "validation", "test"]
SplitChoice = Literal["train", "validation", "test", "all"]
SPLITS: tuple[Split, ...] = get_args(Split)


class Task(Frozen):
    """One problem. Only `id`, `instruction`, `messages` and `files` may enter the agent's sandbox."""

    id: str
    split: Split
    instruction: str
    """All that is asked. Of a chat, that is its transcript."""
    messages: tuple[dict[str, JsonValue], ...] = ()
    """The turns of a chat that the agent is shown, as OpenAI-style messages."""
    last_turn: str | None = None
    """A chat's last user turn, which takes the place of `instruction` on stdin."""
    targets: tuple[str, ...] = ()
    """The accepted answers."""
    fields: dict[str, JsonValue] = Field(default_factory=dict)
    """Whatever else the task's format or its scorer needs."""
    files: dict[str, Path] = Field(default_factory=dict)
    """Attachments: their names in the workspace, and where they are on this machine."""
    folder: Path | None = None
    """The task's own folder, in formats that have one."""
    format: str = "question"
    """The name of the `TaskFormat` that runs and verifies it."""
    contaminated: bool = False
    """Its authors say that it, or its solution, was public, so a model may have been trained on it."""
    unit: str | None = None
    """Shared by tasks that are not independent: equal questions, and those of one group. None if it is independent."""
    seen_before: bool = False
    """A test task whose question is also in train or validation, so that it can show no gain."""
    must_pass: bool = False
    """A train task that a commit may not break."""
    form_of: str | None = None
    """In a spoken suite, the id of the question. Only the written form gives its `instruction` to the agent."""
    digest: str
    """Covers all of the task's content, its files' bytes too, and no path of this machine."""

    @property
    def stdin(self) -> str:
        return self.instruction if self.last_turn is None else self.last_turn

    def contaminated_for(self, cutoff: datetime.date | None) -> bool:
        """For a model whose training data ends on that day. A task with no date may be of any."""
        return self.contaminated and not (cutoff and str(self.fields.get("date", "")) > str(cutoff))

    def model_post_init(self, _: object) -> None:
        # pydantic's note of the fields that were given is half of a small task's memory, so tasks share it.
        object.__setattr__(self, "__pydantic_fields_set__", _shared(frozenset(self.model_fields_set)))


@cache
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)


class ScorerSpec(Frozen):
    kind: str
    options: dict[str, JsonValue] = Field(default_factory=dict)
    folder: Path | None = None
    """Where the scorer's own files are, if it has any."""
    files: tuple[str, ...] = ()
    """Those that `files_digest` covers, relative to `folder`. No others reach the scorer's sandbox."""
    files_digest: str | None = None

    @property
    def digest(self) -> str:
        return digest(self.kind, self.options, self.files_digest)


class Suite(Frozen):
    name: str
    source: str
    """What loads this suite again from any folder: a built-in name or an absolute path."""
    tasks: tuple[Task, ...]
    scorer: ScorerSpec
    paths: tuple[Path, ...] = ()
    """The files and folders that hold answers, to be left out of every snapshot."""
    description: str = ""
    columns: dict[str, str] = Field(default_factory=dict)
    """In a suite of rows, the columns that were taken as the input, the target and the id."""
    warnings: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Those of the warnings that change what a score means, and so stand beside each. They quote no task."""

    @cached_property
    def digest(self) -> str:
        """Covers the tasks and their splits, but not their order or the scorer."""
        return tasks_digest(self.tasks)

    def select(self, split: SplitChoice, limit: int | None = None) -> list[Task]:
        """A split's tasks. `limit` takes a fixed, seeded subset, which a larger limit contains."""
        tasks = [task for task in self.tasks if split in ("all", task.split)]
        if limit is None or limit >= len(tasks):
            return tasks
        return sorted(tasks, key=_order)[:limit]


def shuffled(tasks: list[Task]) -> list[Task]:
    """The same random order every time, so that any prefix is a fair sample of a sorted file.

    The tasks of a unit stay together.
    """
    return sorted(
        tasks, key=lambda task: digest("order", task.unit) + _order(task) if task.unit else _order(task)
    )


def _order(task: Task) -> str:
    return digest("order", task.split, task.form_of or task.id)


def tasks_digest(tasks: tuple[Task, ...] | list[Task]) -> str:
    return digest(sorted((task.split, task.id, task.digest) for task in tasks))
