"""Finds an experiment's trials by text, outcome, split and category."""

from collections.abc import Callable
from typing import Any, Literal

from vero.analysis.groups import Categories
from vero.campaign.disclosure import ResultsView
from vero.records.frozen import Frozen
from vero.reports.questions import COLUMNS, questions_of
from vero.store.tables import Experiment

Outcome = Literal["passed", "failed", "unscored", "fault"]

_HAS_OUTCOME: dict[Outcome, Callable[[Any], bool]] = {
    "passed": lambda trial: (trial.score or 0) >= 1,
    "failed": lambda trial: (trial.score or 0) < 1,
    "unscored": lambda trial: trial.score is None,
    "fault": lambda trial: trial.fault is not None,
}


class TrialFilter(Frozen):
    q: str = ""
    """Words that must all be in a trial's id, question, answer or feedback, in any letter case."""
    outcome: Outcome | None = None
    """`failed` is whatever did not pass, the unscored too."""
    split: str | None = None
    category: str | None = None

    def matches(self, view: ResultsView, experiment: Experiment, categories: Categories) -> list[Any]:
        """The `id` and the question's columns of each, by split, task and attempt."""
        view.require_everything(experiment)
        words = self.q.casefold().split()
        names = ("split", "task_id", "attempt", "id", "score", "fault", *COLUMNS)
        trials = view.store.trials.columns(
            *names, *(("answer", "feedback") if words else ()), experiment_id=experiment.id
        )
        if self.outcome:
            trials = [*filter(_HAS_OUTCOME[self.outcome], trials)]
        if self.split:
            trials = [trial for trial in trials if trial.split == self.split]
        if self.category:
            tasks = categories.tasks_in(self.category)
            trials = [trial for trial in trials if (trial.split, trial.task_id) in tasks]
        if words:
            questions = questions_of(view, experiment, trials)
            trials = [t for t, question in zip(trials, questions, strict=True) if _has(words, t, question)]
        return sorted(trials, key=lambda trial: trial[:3])


def _has(words: list[str], trial: Any, question: str | None) -> bool:
    text = " ".join(filter(None, (trial.task_id, question, trial.answer, trial.feedback))).casefold()
    return all(word in text for word in words)
