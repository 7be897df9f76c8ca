"""The campaign's goal as GEPA takes it: one value for each task to raise, and words for the model that rewrites."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from vero.analysis.goals import Standing, holds_score
from vero.records.goal import LESS, Goal, Measure

BEST = 2.0
"""A set of tasks on which a candidate keeps the goal's conditions has values from 1 to this, and any other under 1."""
_LEAST = 2**-10
"""No value is 0, since GEPA fails on merging candidates whose common ancestor has that."""

_UNITS: dict[Measure, str] = {"cost": "dollars", "latency": "seconds"}


class Outcome(NamedTuple):
    """One task's means over its attempts. None is unknown."""

    score: float
    usage: Mapping[Measure, float | None]


class Objective:
    def __init__(self, goal: Goal, baseline: Mapping[str, Outcome], must_pass: Collection[str] = ()) -> None:
        self._goal, self._baseline = goal, baseline
        self._must_pass = {task for task in must_pass if task in baseline and baseline[task].score >= 1}

    def values(self, tasks: Sequence[str], outcomes: Sequence[Outcome]) -> list[float]:
        """Margins and limits are about means, so they are judged on all these tasks together."""
        if shortfalls := self._shortfalls(tasks, outcomes):
            return [max(_LEAST, min(shortfalls) * (1 - _LEAST))] * len(tasks)
        return [1 + self._merit(outcome) for outcome in outcomes]

    def _shortfalls(self, tasks: Sequence[str], outcomes: Sequence[Outcome]) -> list[float]:
        """For each condition that is not kept, how near it comes, from 0 to 1."""
        before, after = _standing([self._baseline[task] for task in tasks]), _standing(outcomes)
        found = [
            o.score
            for task, o in zip(tasks, outcomes, strict=True)
            if task in self._must_pass and o.score < 1
        ]
        if self._goal.saves and not holds_score(self._goal, before, after):
            found.append(after.score / before.score)
        for measure, limit in self._goal.ratio_limits.items():
            allowed, used = limit * (before.usage[measure] or 0), after.usage[measure]
            if used is None or used > allowed:
                found.append(allowed / used if used else 0)
        return found

    def _merit(self, outcome: Outcome) -> float:
        """Linear in the cost or latency, so that a lower total is a higher sum."""
        if not (measure := self._goal.saves):
            return outcome.score
        most = 2 * max(each.usage[measure] or 0 for each in self._baseline.values())
        used = outcome.usage[measure]
        return 0 if used is None or used > most else 1 - used / most if most else 1

    def remarks(self, task: str, outcome: Outcome) -> list[str]:
        """What the model that rewrites is told of one task, beside its score."""
        said = ["This task must be answered correctly."] if task in self._must_pass else []
        for measure in self._goal.measures:
            now, first = outcome.usage[measure], self._baseline[task].usage[measure]
            if now is not None and first is not None:
                said.append(f"Its {measure} was {now:.3g} {_UNITS[measure]}, and {first:.3g} at the start.")
        return said

    @property
    def template(self) -> str | None:
        """GEPA's own asks for ever more detail, which suits only a score with no limit. None keeps that one."""
        goal = self._goal
        if not goal.measures:
            return None
        aim = (
            f"becomes {LESS[goal.saves]} and answers as many tasks correctly as now. Cut what it does not need, "
            "and have it write less"
            if goal.saves
            else "answers more tasks correctly"
        )
        limits = "".join(
            f" Its {measure} may be at most {limit:g} times what it was at the start."
            for measure, limit in goal.ratio_limits.items()
        )
        return (
            "This text is part of an agent's prompt:\n```\n<curr_param>\n```\n\n"
            "These are some of the agent's recent tasks:\n```\n<side_info>\n```\n\n"
            f"Rewrite the text so that the agent {aim}.{limits} Each word of the text is paid for in every task. "
            "Reply with the whole new text between lines of three backticks."
        )


def _standing(outcomes: Sequence[Outcome]) -> Standing:
    usage: dict[Measure, float | None] = {}
    for measure in outcomes[0].usage:
        known = [used for outcome in outcomes if (used := outcome.usage[measure]) is not None]
        usage[measure] = fmean(known) if len(known) == len(outcomes) else None
    return Standing(fmean(outcome.score for outcome in outcomes), usage)
