"""The page that compares two experiments, and the one on which the second is chosen."""

from typing import Any, Literal

from vero.analysis.comparison import Comparison, TaskKey
from vero.analysis.summary import Summary, task_means
from vero.analysis.trace import Trace, trace
from vero.campaign.breakdowns import comparison_by
from vero.records.frozen import Frozen
from vero.records.goal import SCORE
from vero.records.ids import kind_of
from vero.reports.paging import Paged, Paging
from vero.reports.questions import COLUMNS, previews, questions_of
from vero.store.tables import Experiment, Trial
from vero.system.errors import VeroError
from vero.system.text import clip
from vero.versioning.command import GitFailed
from vero.versioning.mirror import Mirror

CHOICE_ROWS = 20
CHANGE_ROWS = 100
DIFF_CHARACTERS = 200_000
_SHORTEST_COMMIT = 7
_WORST_SPLIT_FIRST = ("train", "all", "validation", "test")

Direction = Literal["fixed", "broken"]


class ChangedTask(Frozen):
    split: str
    task_id: str
    question: str | None
    """Its start. None if the trial's artifact is not on this machine."""
    outcome: Direction
    scores: tuple[float, float]
    """Each side's mean over its attempts."""


class Attempt(Frozen):
    attempt: int
    score: float | None


class OpenedTask(Frozen):
    """The task whose traces are wanted. Whatever is not given is chosen to show the change."""

    task_id: str
    split: str | None = None
    attempts: tuple[int | None, int | None] = (None, None)


class ComparePage(Frozen):
    a: Summary
    b: Summary
    comparison: Comparison
    seconds: tuple[float | None, float | None]
    """For one trial of each."""
    diff: str | None
    """None if either commit is not in this machine's mirror, or if `diff_sealed`."""
    diff_sealed: bool = False
    """A side is of a campaign whose train tasks another now holds out, so its files may quote them."""
    traces: tuple[Trace, Trace] | None
    attempts: tuple[list[Attempt], list[Attempt]] | None
    """All of each side's at the task of `traces`."""
    changes: list[ChangedTask] | None
    """The broken tasks, and then the fixed. None where the disclosure policy hides single tasks."""
    paging: Paging


class Choice(Frozen):
    experiment: Summary
    a: str
    b: str
    """The pair to compare, the older first."""


class ChoicesPage(Frozen):
    chosen: list[Summary]
    """The experiment that was named, or the newest on each split of the commit."""
    choices: list[Choice]
    paging: Paging


class ComparePages(Paged):
    def choices(self, name: str) -> ChoicesPage:
        """The experiments that may share tasks with this one or this commit's, those of its campaign first."""
        view, own = self.view, self._named(name)
        newest = {(each.suite_digest, each.split): each for each in own}.values()
        pairs, taken = [], {each.id for each in own}
        for row in view.store.experiments.columns("id", "suite", "suite_digest", "split", "campaign_id"):
            partners = [each for each in newest if row.id not in taken and _may_share_tasks(each, row)]
            if partners:
                pairs.append((row, max(partners, key=lambda each: (each.split == row.split, each.id))))
        pairs.sort(key=lambda pair: (pair[0].campaign_id != pair[1].campaign_id, -pair[0].id))
        paging, rows = self._slice(len(pairs), CHOICE_ROWS)
        choices = []
        for row, partner in pairs[rows["skip"] :][: rows["first"]]:
            other = view.store.experiments.get(row.id)
            a, b = sorted((partner, other), key=lambda each: each.id)
            choices.append(Choice(experiment=view.summary(other), a=a.name, b=b.name))
        return ChoicesPage(chosen=[*map(view.summary, newest)], choices=choices, paging=paging)

    def compare(
        self,
        a: str,
        b: str,
        task: OpenedTask | None = None,
        by: str | None = None,
        outcome: Direction | None = None,
    ) -> ComparePage:
        view = self.view
        first, second = self._pair(a, b)
        sealed = any(map(view.policy.files_may_quote_held_out, (first, second)))
        of_one_campaign = first.campaign_id if first.campaign_id == second.campaign_id else None
        goal = view.store.campaigns.get(of_one_campaign).rules if of_one_campaign else SCORE
        comparison = comparison_by(view, first, second, by, goal)
        changed = _changed(comparison, first)
        listed = [(key, own) for key, own in changed.items() if outcome in (None, own)]
        paging, rows = self._slice(len(listed), CHANGE_ROWS)
        listed = listed[rows["skip"] :][: rows["first"]]
        traces, attempts = self._open(first, second, task, changed) if task else (None, None)
        return ComparePage(
            a=view.summary(first),
            b=view.summary(second),
            comparison=comparison,
            seconds=(self._seconds(first), self._seconds(second)),
            diff=None if sealed else self._diff(first, second),
            diff_sealed=sealed,
            traces=traces,
            attempts=attempts,
            changes=None if comparison.fixed is None else self._changes(first, second, listed),
            paging=paging,
        )

    def _diff(self, a: Experiment, b: Experiment) -> str | None:
        try:
            return clip(Mirror(self.view.store.home).diff(a.commit, b.commit), DIFF_CHARACTERS)
        except GitFailed:
            return None

    def _named(self, name: str) -> list[Experiment]:
        """An experiment by its id, or all those of a commit. Uncommitted edits make another commit."""
        name, experiments = name.strip().lower(), self.view.store.experiments
        if not name:
            raise VeroError("Name two experiments or commits to compare, as in /compare?a=e1&b=e2.")
        if kind_of(name) or len(name) < _SHORTEST_COMMIT:
            return [self.view.experiment(name)]
        rows = experiments.columns("id", "commit", "source_commit")
        found = experiments.find(id=[r.id for r in rows if any(c and c.startswith(name) for c in r[1:])])
        exact = [each for each in found if each.commit.startswith(name) or not each.snapshot.dirty]
        return exact or [self.view.experiment(name)]

    def _pair(self, a: str, b: str) -> tuple[Experiment, Experiment]:
        """Of two commits' experiments on the same tasks, the pair that says most and may be shown."""

        def worth(pair: tuple[Experiment, Experiment]) -> tuple[object, ...]:
            first, second = pair
            return (
                all(self.view.level(each) != "nothing" for each in pair),
                all(each.complete and not each.chosen for each in pair),
                first.tasks_digest == second.tasks_digest,
                first.snapshot.name == second.snapshot.name,
                first.inputs["model"] == second.inputs["model"],
                _WORST_SPLIT_FIRST.index(first.split),
                first.id + second.id,
            )

        seconds = self._named(b)
        pairs = [(first, second) for first in self._named(a) for second in seconds]
        return max([pair for pair in pairs if _may_share_tasks(*pair)] or pairs, key=worth)

    def _changes(
        self, a: Experiment, b: Experiment, listed: list[tuple[TaskKey, Direction]]
    ) -> list[ChangedTask]:
        if not listed:
            return []
        before, after = (self.view.store.trials.scores(side.id, *COLUMNS) for side in (a, b))
        trials = {(trial.split, trial.task_id): trial for trial in after}
        questions = previews(questions_of(self.view, b, [trials[key] for key, _ in listed]))
        means_a, means_b = task_means(before), task_means(after)
        return [
            ChangedTask(
                split=key[0], task_id=key[1], question=text, outcome=own, scores=(means_a[key], means_b[key])
            )
            for (key, own), text in zip(listed, questions, strict=True)
        ]

    def _open(
        self, a: Experiment, b: Experiment, task: OpenedTask, changed: dict[TaskKey, Direction]
    ) -> tuple[Any, Any]:
        """Both traces, and both lists of attempts."""
        sides = [self.view.trials(side, task_id=task.task_id) for side in (a, b)]
        splits = {t.split for t in sides[0] if task.split in (None, t.split)} & {t.split for t in sides[1]}
        if not splits:
            raise VeroError(
                f"{a.name} and {b.name} did not both run '{clip(task.task_id, 80)}'.", "not_found"
            )
        split = min(splits, key=lambda name: ((name, task.task_id) not in changed, name))
        sides = [sorted((t for t in own if t.split == split), key=lambda t: t.attempt) for own in sides]
        fixed = changed.get((split, task.task_id)) == "fixed"
        trials = [
            self.view.trial(side, task.task_id, asked, split) if asked else _extreme(own, lowest)
            for side, own, asked, lowest in zip((a, b), sides, task.attempts, (fixed, not fixed), strict=True)
        ]
        return [trace(self.view.store, trial) for trial in trials], [*map(attempts_of, sides)]

    def _seconds(self, experiment: Experiment) -> float | None:
        known = experiment.complete and self.view.shows_all(experiment)
        return experiment.tally.seconds if known and experiment.tally else None


def attempts_of(trials: list[Trial]) -> list[Attempt]:
    return [Attempt(attempt=t.attempt, score=t.score) for t in sorted(trials, key=lambda t: t.attempt)]


def _may_share_tasks(a: Any, b: Any) -> bool:
    one_suite = a.suite == b.suite or a.suite_digest == b.suite_digest
    return one_suite and (a.split == b.split or "all" in (a.split, b.split))


def _changed(comparison: Comparison, a: Experiment) -> dict[TaskKey, Direction]:
    lists: dict[Direction, Any] = {
        "broken": (comparison.broken or [], comparison.broken_splits),
        "fixed": (comparison.fixed or [], comparison.fixed_splits),
    }
    return {
        key: outcome
        for outcome, (ids, splits) in lists.items()
        for key in zip(splits or [a.split] * len(ids), ids, strict=True)
    }


def _extreme(attempts: list[Trial], lowest: bool) -> Trial:
    """The first with the lowest or the highest score. An unscored attempt had no part in the change."""
    return min(attempts, key=lambda t: (t.score is None, (t.score or 0) * (1 if lowest else -1)))
