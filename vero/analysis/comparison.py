"""Two experiments, paired task by task."""

from statistics import fmean
from typing import Literal

from vero.analysis.staleness import stale_between
from vero.analysis.statistics import Interval, paired
from vero.analysis.summary import task_means
from vero.records.errors import VeroError
from vero.records.frozen import Frozen
from vero.store.store import Store
from vero.store.tables import Experiment

_ROUNDING = 1e-9


class Comparison(Frozen):
    """`b` minus `a`."""

    a: str
    b: str
    means: tuple[float, float]
    """Of each, over the paired tasks."""
    difference: float
    interval: Interval | None
    verdict: Literal["better", "worse", "unclear"]
    paired: int
    fixed: list[str] | None
    broken: list[str] | None
    """None where the disclosure policy hides single tasks."""
    stale: list[str]
    """Inputs besides the commit that differ between the two, and may account for the difference."""
    warnings: list[str]


def compare(store: Store, a: Experiment, b: Experiment) -> Comparison:
    names = ("split", "task_id", "score", "task_digest")
    rows_a, rows_b = (store.trials.columns(*names, experiment_id=side.id) for side in (a, b))
    digests_a, digests_b = ({(t.split, t.task_id): t.task_digest for t in rows} for rows in (rows_a, rows_b))
    before, after = task_means(rows_a), task_means(rows_b)
    shared = [key for key in before if key in after]
    keys = [key for key in shared if digests_a[key] == digests_b[key]]
    if not keys:
        why = "every task that they share has changed" if shared else "they have no scored task in common"
        raise VeroError(
            f"{a.name} and {b.name} cannot be compared: {why}.", "stale" if shared else "no_common_tasks"
        )

    result = paired([before[key] for key in keys], [after[key] for key in keys])
    stale = stale_between(store, a, b)
    warnings = [
        f"The {name} differs between {a.name} and {b.name}."
        if name in a.inputs
        else f"{a.name} and {b.name} asked for the same {name}, but did not get the same."
        for name in stale
    ]
    if len(keys) < len(shared):
        stale.append("tasks")
        warnings.append(
            f"{len(shared) - len(keys)} tasks changed between the two; they are stale and left out."
        )
    if len(shared) < max(len(before), len(after)):
        warnings.append(
            f"Only tasks scored in both are paired: {a.name} has {len(before)}, {b.name} {len(after)}."
        )
    partial = [side.name for side in (a, b) if not side.complete]
    warnings += [f"{name} is not complete, so no verdict is given." for name in partial]
    reruns = [side.name for side in (a, b) if side.parent_id]
    warnings += [f"{name} is a second try at failed tasks, so no verdict is given." for name in reruns]
    if "scorer" in stale:
        warnings.append("Scores from different scorers are stale to each other, so no verdict is given.")
    return Comparison(
        a=a.name,
        b=b.name,
        means=(fmean(before[key] for key in keys), fmean(after[key] for key in keys)),
        difference=result.difference,
        interval=result.interval,
        verdict="unclear" if partial or reruns or "scorer" in stale else result.verdict,
        paired=len(keys),
        fixed=[key[1] for key in keys if after[key] - before[key] > _ROUNDING],
        broken=[key[1] for key in keys if before[key] - after[key] > _ROUNDING],
        stale=stale,
        warnings=warnings,
    )
