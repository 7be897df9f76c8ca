"""Two experiments, paired task by task and counted unit by unit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, cast

from pydantic import Field

from vero.analysis.caveats import Caveat, caveat, caveats_of_suite, is_serious, is_trusted
from vero.analysis.differences import explain
from vero.analysis.goals import caveats_of_goal, verdict_under
from vero.analysis.ratios import UNMEASURED, PairedUsage, Ratios
from vero.analysis.staleness import stale_between
from vero.analysis.statistics import CONFIDENCE, Interval, Paired, Verdict, paired
from vero.analysis.stopping import (
    NOTHING_TO_SETTLE,
    Sample,
    caveats_of_stopping,
    confidence_for,
    more_tasks,
    stopping_of,
    wear_of,
)
from vero.analysis.summary import is_synthetic, task_means
from vero.records.categories import Group
from vero.records.goal import SCORE, Goal, GoalName
from vero.records.units import unit_means, units_of
from vero.store.store import Store
from vero.store.tables import MUST_PASS, Experiment
from vero.system.errors import VeroError

_ROUNDING = 1e-9
_COLUMNS = ("task_digest", "seen_before", "fault", "tampered", "start")

TaskKey = tuple[str, str]


class Comparison(Ratios, Sample):
    """`b` minus `a` in score, and `b` over `a` in cost and latency."""

    a: str
    b: str
    means: tuple[float, float]
    """The mean scores of `a` and of `b`, over the paired units."""
    difference: float
    interval: Interval | None
    verdict: Literal["better", "worse", "unclear"]
    measured: bool = True
    """False if the verdict is "unclear" only because none could be given. `warnings` then says why."""
    goal: GoalName = "score"
    margin: float | None = None
    """What the verdict is about. There is no margin under the goal `score`."""
    trusted: bool | None = None
    """False if the verdict may be wrong for a known reason. None where the disclosure policy hides whether it is."""
    caveats: list[Caveat] = Field(default_factory=list)
    paired: int
    units: int | None = None
    """How many independent units the paired tasks are."""
    left_out: int = 0
    """Tasks of a test split that are not paired, because they are also in train or validation."""
    fixed: list[str] | None
    broken: list[str] | None
    """None where the disclosure policy hides single tasks."""
    broken_must_pass: list[str] | None = None
    """Of the paired must-pass tasks, those that `a` passed at some attempt and `b` at none."""
    stale: list[str]
    """Inputs besides the commit that differ between the two, and may account for the difference."""
    warnings: list[str]
    by: str | None = None
    groups: list[Group] | None = None
    """The difference for each value of the column `by`."""
    fixed_splits: list[str] | None = None
    broken_splits: list[str] | None = None
    """The split of each task in `fixed` and in `broken`, if either experiment ran all splits."""

    def failure_on(self, verdict: Literal["worse", "unclear"] | None) -> str | None:
        """Why it fails the gate `--fail-on`, if it does. "Unclear" fails all but "better"."""
        if not verdict:
            return None
        failures = [f"{len(self.broken_must_pass)} must-pass task(s) broke"] if self.broken_must_pass else []
        if not (self.measured and self.paired):
            failures.append("no verdict could be given")
        elif self.verdict in ("worse", verdict):
            failures.append(f"the verdict is '{self.verdict}'")
        ratios = [each.message for each in self.caveats if each.code in ("over_limit", "unknown_ratio")]
        failures += [text[0].lower() + text[1:].removesuffix(".") for text in ratios]
        return ", and ".join(failures) or None


@dataclass(frozen=True)
class Pairs:
    """Two experiments' scores on the tasks that count."""

    before: dict[TaskKey, float]
    after: dict[TaskKey, float]
    units: dict[TaskKey, TaskKey]
    usage: PairedUsage = UNMEASURED
    confidence: float = CONFIDENCE
    """Of its intervals, unless another is asked for. It is higher after scoring that could stop early."""

    def without(self, tasks: set[TaskKey]) -> "Pairs":
        before, after = (
            {k: v for k, v in side.items() if k not in tasks} for side in (self.before, self.after)
        )
        return replace(self, before=before, after=after)

    def by_unit(self) -> tuple[list[float], list[float]]:
        return unit_means(self.before, self.units), unit_means(self.after, self.units)

    def result(self, confidence: float | None = None) -> Paired:
        return paired(*self.by_unit(), confidence or self.confidence)

    def ratios(self, confidence: float | None = None) -> Ratios:
        return self.usage.ratios(self.before, self.units, confidence or self.confidence)

    def verdict(self, goal: Goal, confidence: float | None = None) -> Verdict:
        return verdict_under(goal, self.result(confidence).interval, self.ratios(confidence))


def compare(store: Store, a: Experiment, b: Experiment, goal: Goal = SCORE) -> Comparison:
    comparison, pairs = compare_with_pairs(store, a, b, goal)
    return comparison.model_copy(update={"broken_must_pass": _broken_must_pass(store, a, b, pairs)})


def _broken_must_pass(store: Store, a: Experiment, b: Experiment, pairs: Pairs) -> list[str]:
    marked = {task for side in (a, b) for task in cast("list[str]", side.facts.get(MUST_PASS, ()))}
    if not (marked := {task for task in marked if ("train", task) in pairs.before}):
        return []
    before, after = (
        store.trials.columns("task_id", "score", experiment_id=e.id, split="train") for e in (a, b)
    )
    passed_a, passed_b = ({t.task_id for t in rows if (t.score or 0) >= 1} for rows in (before, after))
    return sorted((marked & passed_a) - passed_b)


def compare_with_pairs(
    store: Store, a: Experiment, b: Experiment, goal: Goal = SCORE
) -> tuple[Comparison, Pairs]:
    rows_a, rows_b = (store.trials.scores(side.id, *_COLUMNS) for side in (a, b))
    digests_a, digests_b = ({(t.split, t.task_id): t.task_digest for t in rows} for rows in (rows_a, rows_b))
    before, after = task_means(rows_a), task_means(rows_b)
    shared = [key for key in before if key in after]
    keys = [key for key in shared if digests_a[key] == digests_b[key]]
    if not keys:
        why = "every task that they share has changed" if shared else "they have no scored task in common"
        raise VeroError(
            f"{a.name} and {b.name} cannot be compared: {why}.", "stale" if shared else "no_common_tasks"
        )

    whole = Pairs(
        {key: before[key] for key in keys},
        {key: after[key] for key in keys},
        units_of(rows_a, rows_b),
        PairedUsage.of(store, a, b),
        confidence_for(a, b),
    )
    on_test = "test" in (a.split, b.split)
    pairs = whole.without({(t.split, t.task_id) for t in (*rows_a, *rows_b) if t.seen_before and on_test})
    result, left_out = pairs.result(), len(keys) - len(pairs.before)
    ratios = pairs.ratios()
    verdict = verdict_under(goal, result.interval, ratios)
    means_a, means_b = (pairs if pairs.before else whole).by_unit()
    stale = stale_between(store, a, b)
    explained = {what: sentence for name in stale for what, sentence in explain(name, a, b)}
    warnings, differing = [*explained.values()], [*explained]
    if len(keys) < len(shared):
        stale.append("tasks")
        differing.append("tasks")
        warnings.append(
            f"{len(shared) - len(keys)} tasks changed between the two; they are stale and left out."
        )
    if len(shared) < max(len(before), len(after)):
        warnings.append(
            f"Only tasks scored in both are paired: {a.name} has {len(before)}, {b.name} {len(after)}."
        )
    partial = [side.name for side in (a, b) if not side.complete or (side.looks and not side.looks.ended)]
    warnings += [f"{name} is not complete, so no verdict is given." for name in partial]
    reruns = [side.name for side in (a, b) if side.parent_id]
    warnings += [f"{name} is a second try at failed tasks, so no verdict is given." for name in reruns]
    warnings += [
        f"{side.name} ran chosen tasks. If they were chosen for how they scored, chance alone will move them."
        for side in (a, b)
        if side.chosen and not (side.parent_id or side.campaign_id)
    ]
    if "scorer" in stale:
        warnings.append("Scores from different scorers are stale to each other, so no verdict is given.")
    measured = not (partial or reruns or "scorer" in stale)
    sample, worn = wear_of(store, a, b, pairs, goal)
    if measured and verdict == "unclear" and pairs.before and a.id != b.id:
        sample["more_tasks"] = more = more_tasks(pairs, goal)
        if more is None:
            ratios = ratios.model_copy(update={"unknown": ratios.unknown | {"more_tasks": NOTHING_TO_SETTLE}})
    caveats = [
        *worn,
        *caveats_of_suite(a, b),
        *caveats_of_stopping(a, b, verdict),
        *_caveats_of_tasks(pairs, result, left_out),
        *_caveats_of_trials((a, b), (rows_a, rows_b), pairs, goal),
        *caveats_of_goal(goal, ratios),
        *([caveat("low_baseline")] if goal.saves and 0 <= fmean(means_a) < goal.margin else []),
        *([caveat("stale", inputs=" and ".join(differing))] if stale else []),
    ]
    fixed = [key for key in pairs.before if after[key] - before[key] > _ROUNDING]
    broken = [key for key in pairs.before if before[key] - after[key] > _ROUNDING]
    several_splits = "all" in (a.split, b.split)
    comparison = Comparison(
        a=a.name,
        b=b.name,
        means=(fmean(means_a), fmean(means_b)),
        difference=result.difference,
        interval=result.interval,
        verdict=verdict if measured else "unclear",
        measured=measured,
        stopping=stopping_of(a, b, len(pairs.before)),
        goal=goal.goal,
        margin=goal.margin if goal.saves else None,
        trusted=is_trusted(caveats),
        caveats=sorted(caveats, key=is_serious, reverse=True),
        paired=len(pairs.before),
        units=len(means_a) if pairs.before else 0,
        left_out=left_out,
        fixed=[task_id for _, task_id in fixed],
        broken=[task_id for _, task_id in broken],
        fixed_splits=[split for split, _ in fixed] if several_splits else None,
        broken_splits=[split for split, _ in broken] if several_splits else None,
        stale=stale,
        warnings=warnings,
        **ratios.ratio_fields(),
        **sample,
    )
    return comparison, pairs


def _caveats_of_tasks(pairs: Pairs, result: Paired, left_out: int) -> Iterator[Caveat]:
    if not pairs.before:
        yield caveat("nothing_held_out")
    elif left_out:
        yield caveat("left_out", tasks=left_out)
    if (units := len(unit_means(pairs.before, pairs.units))) < len(pairs.before):
        yield caveat("units", units=units, tasks=len(pairs.before))
        by_task = fmean(pairs.after.values()) - fmean(pairs.before.values())
        if result.verdict != "unclear" and by_task * result.difference < 0:
            yield caveat("uneven_units")


def _caveats_of_trials(
    sides: Sequence[Experiment], rows: Sequence[Sequence[Any]], pairs: Pairs, goal: Goal
) -> Iterator[Caveat]:
    a, b = sides
    counted = [
        [t for t in own if (t.split, t.task_id) in pairs.before and t.score is not None] for own in rows
    ]
    faults_a, faults_b = (Counter((t.split, t.task_id) for t in own if t.fault == "agent") for own in counted)
    uneven = {key for key in faults_a | faults_b if faults_a[key] * b.attempts != faults_b[key] * a.attempts}
    if uneven and (verdict := pairs.without(uneven).verdict(goal)) != pairs.verdict(goal):
        yield caveat(
            "agent_faults", a=a.name, b=b.name, in_a=faults_a.total(), in_b=faults_b.total(), verdict=verdict
        )
    tampered = {side.name: sum(t.tampered for t in own) for side, own in zip(sides, rows, strict=True)}
    if where := [f"{trials} trial(s) of {name}" for name, trials in tampered.items() if trials]:
        yield caveat("tampering", where=" and ".join(where))
    if "latency" in goal.measures and (what := _timing_differences(sides, counted)):
        yield caveat("timing", what=" and ".join(what))
    if any(is_synthetic(side.settings) for side in sides):
        yield caveat("synthetic")
    if contaminated := {(t.split, t.task_id) for t in counted[1] if t.contaminated}:
        yield caveat("contaminated", tasks=len(contaminated))


def _timing_differences(sides: Sequence[Experiment], rows: Sequence[Sequence[Any]]) -> list[str]:
    """What changes how long a trial takes, and is neither the agent's doing nor an input of its score."""
    a, b = (side.settings for side in sides)
    warm = [2 * sum(trial.start == "warm" for trial in own) > len(own) for own in rows]
    differs = {
        "--concurrency": a.concurrency != b.concurrency,
        "--executor": a.executor != b.executor,
        "whether trials started warm": warm[0] != warm[1],
    }
    return [what for what, found in differs.items() if found]
