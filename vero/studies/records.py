"""A study in figures: the objects of `--json`."""

from typing import Literal

from vero.analysis.caveats import Caveat
from vero.analysis.ratios import Ratios
from vero.analysis.statistics import Interval, Verdict
from vero.campaign.contributions import OptimizerResult
from vero.records.frozen import Frozen
from vero.records.goal import GoalName
from vero.studies.grid import GridCoordinates

Status = Literal["complete", "running", "failed", "paused", "pending", "sealed"]


class CellResult(Frozen):
    place: GridCoordinates
    repeat: int
    id: str | None
    """Its campaign or experiment."""
    status: Status
    reason: str | None
    tries: int
    baseline: float | None = None
    score: float | None = None
    """The winner's on test, or a plain experiment's."""
    lift: float | None = None
    interval: Interval | None = None
    """Of the lift, or of a plain experiment's score."""
    stale: tuple[str, ...] = ()
    """Inputs that differ between its two test runs, or from those of the first plain experiment on its suite."""
    seconds: float | None
    cost_usd: float | None
    trusted: bool | None = None
    caveats: tuple[Caveat, ...] = ()
    """Those of a campaign's verdict."""
    isolated: bool | None = None
    findings: int | None = None
    """Of a campaign's audit, such as answers copied into the agent. Declared examples are not counted."""
    goal: GoalName = "score"
    verdict: Verdict | None = None
    ratios: Ratios | None = None
    """A campaign's verdict under its goal, and its winner's cost and latency over the baseline's."""
    winner_by: str | None = None
    """The optimizer that made the winner; `vero` for a combination, and null if the baseline won."""
    optimizers: tuple[OptimizerResult, ...] = ()
    """If its campaign has several."""


class Group(Frozen):
    """The repeats of one grid point. `mean`, `best` and `variance` are of lifts, or else of scores."""

    place: GridCoordinates
    repeats: int
    finished: int
    failed: int
    distinct: int = 0
    """Finished repeats that differ in their winner's files or in any task's score."""
    tasks: int | None = None
    baseline: float | None = None
    score: float | None = None
    mean: float | None = None
    interval: Interval | None = None
    verdict: Verdict | None = None
    trusted: bool | None = None
    caveats: tuple[Caveat, ...] = ()
    """Those of all its repeats."""
    best: float | None = None
    best_interval: Interval | None = None
    variance: float | None = None
    stale: tuple[str, ...] = ()
    """Those of its repeats, and the inputs that differ between repeats."""
    seconds: float | None = None
    cost_usd: float | None = None


class Overall(Frozen):
    """One optimizer configuration over all that the study improves. Null until each has a finished cell."""

    method: str
    budget: str | None
    mean: float | None
    interval: Interval | None
    trusted: bool | None = None
    stale: tuple[str, ...] = ()


class Difference(Frozen):
    """The test score of optimizer `b`'s winners minus that of `a`'s, task by task."""

    a: str
    b: str
    target: str | None
    """What both improved. Null for the mean over all that the study improves."""
    budget: str | None
    repeats: tuple[int, int]
    """The finished ones of each; over several targets, the fewest."""
    tasks: int | None = None
    difference: float | None = None
    interval: Interval | None = None
    verdict: Verdict | None = None
    trusted: bool | None = None
    stale: tuple[str, ...] = ()
    reason: str | None = None
    """Why there is no difference."""


class TransferResult(Frozen):
    campaign: str
    place: GridCoordinates
    suite: str
    model: str | None
    status: Status
    reason: str | None
    experiments: tuple[str, str] | None = None
    baseline: float | None = None
    score: float | None = None
    lift: float | None = None
    interval: Interval | None = None
    verdict: Verdict | None = None
    trusted: bool | None = None
    caveats: tuple[Caveat, ...] = ()
    regression: bool | None = None
    stale: tuple[str, ...] = ()


class StudySummary(Frozen):
    id: str
    title: str
    source: str
    kind: Literal["campaigns", "experiments"]
    status: Literal["running", "complete", "incomplete"]
    reason: str | None
    total: int
    finished: int
    failed: int
    cost_usd: float | None
    max_cost: float | None
    synthetic: bool


class StudyResults(StudySummary):
    overall: list[Overall]
    groups: list[Group]
    transfer: list[TransferResult]
    cells: list[CellResult]
    differences: tuple[Difference, ...] = ()
