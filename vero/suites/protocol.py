"""The protocols of a task source, which loads a suite, and of a task format, which runs and grades a task."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from vero.records.settings import Limits, RunSettings
from vero.records.suite import ScorerSpec, Suite, Task
from vero.records.trial import Grade, Output
from vero.sandbox.protocol import Image
from vero.suites.trial_context import TrialContext


class TaskSource(Protocol):
    def accepts(self, source: str) -> bool:
        """Whether `--suite SOURCE` is this kind of suite."""

    def load(self, source: str, scorer: str | None) -> Suite:
        """`scorer` is the user's `--scorer`, which replaces the suite's own."""


@dataclass(frozen=True)
class Needs:
    image: bool = False
    judge: bool = False
    """A model besides the agent's, to grade with."""
    user: bool = False
    """The same model, to play a user for the agent. A reference solution needs none."""
    speech: str | None = None
    """A provider's model that speaks the task."""


class TaskFormat(Protocol):
    """Built with no arguments, once for each trial, so it may keep the trial's state."""

    def needs(self, task: Task, scorer: ScorerSpec, settings: RunSettings) -> Needs:
        """Asked before anything is spent. Refuses, by name, a feature that cannot be honoured."""

    def rule(self, task: Task, scorer: ScorerSpec) -> str:
        """The scoring rule in words."""

    async def attempt(self, stage: TrialContext) -> Output:
        """Runs the agent and collects what it left."""

    async def reference(self, stage: TrialContext) -> Output:
        """As `attempt`, with the task's reference solution in the agent's place."""

    async def verify(self, stage: TrialContext, output: Output) -> Grade:
        """Grades output, perhaps a stored one. Sandboxes that `attempt` put in `stage.kept` are still open."""


@runtime_checkable
class UsesImages(Protocol):
    """A task format whose images `vero prepare` can build ahead."""

    def images(self, task: Task, settings: RunSettings) -> list[Image]: ...


@runtime_checkable
class SetsLimits(Protocol):
    """A task format with limits of its own, for which `vero prepare` can build machines of the right size."""

    def limits(self, task: Task) -> list[Limits]:
        """In the order of its images: first the agent's sandbox."""


@dataclass(frozen=True)
class Size:
    """What a cluster sets aside for a trial. The default suits one that mostly waits for a model."""

    cpus: float = 0.25
    memory_mb: int = 256


BUILDS_CODE = Size(cpus=1, memory_mb=2048)


@runtime_checkable
class HasSize(Protocol):
    """A task format whose trials need more of a machine than the default."""

    def size(self, task: Task) -> Size: ...


@runtime_checkable
class MakesClaims(Protocol):
    """A task format whose tasks must declare facts about themselves, which `vero validate` checks."""

    def false_claims(self, task: Task) -> list[str]:
        """A sentence for each declaration that is missing or untrue."""
