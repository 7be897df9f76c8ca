"""Scores and differences for each value of a column. Nothing here knows what may be disclosed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from vero.analysis.caching import cached_if_large
from vero.analysis.comparison import TaskKey, compare_with_pairs
from vero.analysis.statistics import mean_interval
from vero.analysis.summary import task_means
from vero.records.categories import MAX_LABEL_CHARACTERS, Group, Labels, labels_of
from vero.records.suite import Task
from vero.records.units import means_and_sizes, units_of
from vero.store.store import Store
from vero.store.tables import Experiment
from vero.suites.duplicates import plain_text
from vero.suites.registry import load_suite
from vero.system.errors import VeroError, suggest
from vero.system.text import clip

CATEGORY_COLUMNS = (
    *("category", "topic", "subject", "intent", "domain", "task_type", "question_type", "type", "kind"),
    *("tag", "language", "difficulty", "level", "synthesizer_name", "evolution_type"),
)
"""The columns that are taken for a category with no `--by`, best first."""
MOST_EVIDENT_VALUES = 30
NO_VALUE = "(none)"
_ANSWERS = ("target.", "logged_reply.")


class Breakdown(NamedTuple):
    by: str | None = None
    groups: list[Group] | None = None


class Categories(NamedTuple):
    """An experiment's tasks, by their values in one column."""

    tasks: dict[str, Collection[TaskKey]]
    """Those with no value are under `NO_VALUE`."""
    columns: list[str]
    """Every column that would sort them into a few categories."""

    def tasks_in(self, category: str) -> set[TaskKey]:
        wanted = plain_text(category)
        return {key for value, keys in self.tasks.items() if plain_text(value) == wanted for key in keys}


@cached_if_large
def categories(store: Store, experiment: Experiment, by: str | None = None) -> Categories:
    """Unlike a breakdown, it has the tasks that are not scored."""
    column, labels = _column(store, experiment, by)
    members = _members(labels, column, labels) if column else ()
    values: dict[str, set[object]] = defaultdict(set)
    for own in labels.values():
        for name, value in own.items():
            values[name].update(value if isinstance(value, list) else [value])
    most = min(MOST_EVIDENT_VALUES, len(labels) - 1)
    columns = sorted(name for name, found in values.items() if 1 < len(found) <= most)
    return Categories({NO_VALUE if value is None else value: keys for value, keys in members}, columns)


@cached_if_large
def breakdown(store: Store, experiment: Experiment, by: str | None = None) -> Breakdown:
    """Without `by`, it is by the evident category column, and empty if there is none."""
    column, labels = _column(store, experiment, by)
    if not column:
        return Breakdown()
    trials = store.trials.scores(experiment.id)
    scores, units, groups = task_means(trials), units_of(trials), []
    for value, keys in _members(labels, column, scores):
        own = {key: scores[key] for key in keys}
        means, sizes = means_and_sizes(own, units)
        score, interval = fmean(own.values()), mean_interval(means, sizes)
        groups.append(Group(value=value, tasks=len(own), score=score, interval=interval, units=len(sizes)))
    return Breakdown(column, groups)


def paired_breakdown(store: Store, a: Experiment, b: Experiment, by: str | None = None) -> Breakdown:
    """`b` minus `a`, on the same pairs as the comparison of the whole."""
    column, labels = _column(store, b, by)
    if not column:
        return Breakdown()
    pairs, groups = compare_with_pairs(store, a, b)[1], []
    for value, keys in _members(labels, column, pairs.before):
        own = replace(
            pairs, before={k: pairs.before[k] for k in keys}, after={k: pairs.after[k] for k in keys}
        )
        result, (before, after) = own.result(), own.by_unit()
        groups.append(
            Group(
                value=value,
                tasks=len(keys),
                score=result.difference,
                interval=result.interval,
                units=len(before),
                means=(fmean(before), fmean(after)),
            )
        )
    return Breakdown(column, groups)


def tasks_now(experiment: Experiment) -> dict[TaskKey, Task]:
    """The tasks of its suite as that is now. Empty if it cannot be loaded here."""
    try:
        suite = load_suite(experiment.suite_source, experiment.settings.scorer)
    except VeroError:
        return {}
    return {(task.split, task.id): task for task in suite.tasks}


def _column(store: Store, experiment: Experiment, by: str | None) -> tuple[str | None, dict[TaskKey, Labels]]:
    """The column's own name, and the labels of each task that has a trial."""
    trials = store.trials.columns("split", "task_id", "labels", experiment_id=experiment.id)
    labels: dict[TaskKey, Labels] = {
        (t.split, t.task_id): (t.labels or {}) | {"split": t.split} for t in trials
    }
    if by is None:
        return _evident(labels), labels
    if not trials:
        return by, labels
    if (column := _named(by, _names(labels))) and all(t.labels is not None for t in trials):
        return column, labels
    # The column was added after the run, or the trials are from a release that kept no labels.
    now = tasks_now(experiment)
    labels = {key: (labels_of(now[key]) if key in now else {}) | own for key, own in labels.items()}
    if column := _named(by, names := _names(labels)):
        return column, labels
    raise VeroError(
        f"The tasks of {experiment.name} have no column '{clip(by, 60)}' with values of up to "
        f"{MAX_LABEL_CHARACTERS} characters. {suggest(by, names)}",
        "not_found",
    )


def _names(labels: dict[TaskKey, Labels]) -> list[str]:
    return sorted({name for own in labels.values() for name in own})


def _words(name: str) -> list[str]:
    """Without letter case, separators and plurals: `Sub-Categories` is sub, category."""
    return [
        re.sub("ies$", "y", word).removesuffix("s") for word in re.split(r"[\s_.-]+", name.strip().casefold())
    ]


def _named(wanted: str, names: list[str]) -> str | None:
    """The column of that name, or else the only one that ends so: `scale` finds `repo_scale`."""
    if wanted in names:
        return wanted
    words = _words(wanted)
    found = [name for name in names if _words(name) == words] or [
        name for name in names if _words(name)[-len(words) :] == words
    ]
    if len(found) > 1:
        raise VeroError(f"'{wanted}' may be any of the columns {', '.join(found)}. Name one.", "ambiguous")
    return next(iter(found), None)


def _evident(labels: dict[TaskKey, Labels]) -> str | None:
    """A task's own column comes before a field of its answer, which must be the label of a classification."""
    usual = [*map(_words, CATEGORY_COLUMNS)]
    ranked = sorted(
        (name.startswith(_ANSWERS), usual.index(words), len(name), name)
        for name in _names(labels)
        if (words := _words(name.rpartition(".")[2])) in usual
    )
    for in_answer, _, _, name in ranked:
        values = len([*_members(labels, name, labels)])
        single = [own[name] for own in labels.values() if isinstance(own.get(name), str)]
        is_label = 2 * len(single) > len(labels) and len(set(single)) < len(single)
        if 1 < values <= MOST_EVIDENT_VALUES and (is_label or not in_answer):
            return name
    return None


def _members(
    labels: dict[TaskKey, Labels], column: str, tasks: Iterable[TaskKey]
) -> Iterator[tuple[str | None, Collection[TaskKey]]]:
    """Values that differ only in letter case or spacing are one. A task with a list of values is in each."""
    members: dict[str, set[TaskKey]] = defaultdict(set)
    spelled: dict[str, str] = {}
    without = []
    for key in sorted(tasks):
        found = labels.get(key, {}).get(column)
        if found is None:
            without.append(key)
            continue
        for value in map(str, found if isinstance(found, list) else [found]):
            members[plain := plain_text(value)].add(key)
            spelled.setdefault(plain, value)
    for plain in sorted(members, key=lambda text: re.sub(r"\d+", lambda n: n[0].zfill(20), text)):
        yield spelled[plain], sorted(members[plain])
    if without:
        yield None, without
