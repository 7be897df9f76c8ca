"""Whether one optimizer of a study beat another: their winners' scores, paired on the same test tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from vero.analysis.comparison import TaskKey
from vero.analysis.staleness import merged, stale_among
from vero.analysis.statistics import (
    Interval,
    across_suites,
    best_of,
    paired,
    verdict_for,
    with_repeats,
    within,
)
from vero.records.units import join, means_and_sizes
from vero.store.tables import Experiment
from vero.studies.grid import GridCoordinates
from vero.studies.records import Difference


@dataclass(frozen=True)
class Winner:
    """Of one finished campaign, on test."""

    scores: dict[TaskKey, float]
    units: dict[TaskKey, TaskKey]
    confidence: float
    trusted: bool
    run: Experiment


def differences(winners: Mapping[GridCoordinates, Sequence[Winner]]) -> list[Difference]:
    """Each two optimizers with the same target and budget, and then over all targets if there are several."""
    rivals = defaultdict(list)
    for place in winners:
        if place.optimizer:
            rivals[place.target, place.budget].append(place)
    rows, by_pair = [], defaultdict(list)
    for places in rivals.values():
        pairs = list(combinations(places, 2))
        for a, b in pairs:
            rows.append(_difference(a, b, winners[a], winners[b], len(pairs)))
            by_pair[a.method, b.method, a.budget].append((a.suite, rows[-1]))
    return [_overall(own) for own in by_pair.values() if len(own) > 1] + rows


def paired_over_repeats(
    a: Sequence[Sequence[float]], b: Sequence[Sequence[float]], confidence: float, pairs: int = 1
) -> tuple[float, Interval | None]:
    """`b` minus `a`. Each has, for each of its repeats, a score for each unit.

    The interval over units is widened by the spread of each side's repeats, and for the number of `pairs` compared.
    """
    before, after = ([fmean(scores) for scores in zip(*side, strict=True)] for side in (a, b))
    over_units = paired(before, after, confidence)
    interval = with_repeats(over_units.interval, [fmean(after) - fmean(repeat) for repeat in a])
    interval = with_repeats(interval, [fmean(repeat) - fmean(before) for repeat in b])
    interval = best_of(over_units.difference, interval, pairs)
    bounded = all(0 <= score <= 1 for repeat in (*a, *b) for score in repeat)
    return over_units.difference, within(interval, -1, 1) if bounded else interval


def _difference(
    a: GridCoordinates, b: GridCoordinates, of_a: Sequence[Winner], of_b: Sequence[Winner], pairs: int
) -> Difference:
    row = Difference(a=a.method, b=b.method, target=a.target, budget=a.budget, repeats=(len(of_a), len(of_b)))
    if not (of_a and of_b):
        return row.model_copy(update={"reason": "each needs a finished campaign"})
    both = [*of_a, *of_b]
    shared = [task for task in both[0].scores if all(task in each.scores for each in both)]
    if not shared or len({each.run.suite_digest for each in both}) > 1:
        return row.model_copy(update={"reason": "their campaigns had different test tasks"})
    units = join(
        (task, (index, unit)) for index, each in enumerate(both) for task, unit in each.units.items()
    )
    by_unit = [means_and_sizes({task: each.scores[task] for task in shared}, units)[0] for each in both]
    confidence = max(each.confidence for each in both)
    difference, interval = paired_over_repeats(by_unit[: len(of_a)], by_unit[len(of_a) :], confidence, pairs)
    stale = merged(stale_among([each.run for each in both]))
    return row.model_copy(
        update={
            "tasks": len(shared),
            "difference": difference,
            "interval": interval,
            "verdict": verdict_for(interval),
            "trusted": not stale and all(each.trusted for each in both),
            "stale": stale,
        }
    )


def _overall(own: list[tuple[str, Difference]]) -> Difference:
    rows, suites = [row for _, row in own], defaultdict(list)
    repeats = min(row.repeats[0] for row in rows), min(row.repeats[1] for row in rows)
    overall = Difference(a=rows[0].a, b=rows[0].b, target=None, budget=rows[0].budget, repeats=repeats)
    for suite, row in own:
        if row.difference is None or not row.interval:
            return overall.model_copy(update={"reason": "each target needs a difference"})
        suites[suite].append((row.difference, row.interval))
    difference, interval = across_suites(list(suites.values()))
    return overall.model_copy(
        update={
            "difference": difference,
            "interval": interval,
            "verdict": verdict_for(interval),
            "trusted": all(row.trusted for row in rows),
            "stale": merged(row.stale for row in rows),
        }
    )
