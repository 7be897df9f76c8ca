"""Which open campaigns hold out some of a run's tasks, whatever suite or split the run takes them from."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import permutations

from vero.records.frozen import digest
from vero.records.suite import SPLITS, Split, SplitChoice, Suite, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Step
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

HOLDOUT_STEP = "seal"
"""The kind of step that keeps a campaign's held-out tasks, as digests. It is no part of the trajectory."""

_HeldOut = dict[str, list[str]]
"""The digests of the "tasks" and of the "questions" that they ask; and of the questions of each split, by its name."""


def record_holdout(store: Store, campaign: Campaign, suite: Suite) -> None:
    """Stores the tasks' digests, so that they stay held out if the suite moves, changes or is on another machine."""
    artifact = store.artifacts.write(json.dumps(_held_out(suite)).encode())
    store.steps.add(
        Step(campaign_id=campaign.id, kind=HOLDOUT_STEP, title="The held-out tasks", artifact=artifact)
    )


def recorded_questions(store: Store, campaign: Campaign) -> dict[Split, set[str]] | None:
    """As `questions_of`, for the suite as the campaign had it. None if it kept no record and the suite has changed."""
    with suppress(VeroError):
        step = store.steps.one(campaign_id=campaign.id, kind=HOLDOUT_STEP)
        if step and step.artifact and "test" in (kept := store.artifacts.get_json(step.artifact)):
            return {split: set(kept[split]) for split in SPLITS}
        suite = load_suite(campaign.suite_source, campaign.settings.scorer)
        if suite.digest == campaign.suite_digest:
            return questions_of(suite)
    return None


class HoldoutIndex:
    """The tasks that one open campaign holds out. It caches what it reads, so make one for each request."""

    def __init__(self, store: Store, campaign: Campaign) -> None:
        self._store, self.campaign = store, campaign

    def is_on(self, source: str, suite_digest: str) -> bool:
        """Whether this is the campaign's own suite, under any name."""
        return _overlap(source, self.campaign.suite_source) or suite_digest == self.campaign.suite_digest

    def blocks_run(self, suite: Suite, split: SplitChoice, tasks: Sequence[Task]) -> bool:
        """Whether a run of these tasks of the split would ask a held-out question, or have its results hidden."""
        if split != "train" and self.is_on(suite.source, suite.digest):
            return True
        if suite.digest == self.campaign.suite_digest:
            return False
        held_out = {*self._tasks["questions"], *self._tasks["tasks"]}
        return any(task.digest in held_out or _question(task) in held_out for task in tasks)

    def split_conflict(self, suite: Suite) -> tuple[Split, Split] | None:
        """The splits, in the campaign and then in this suite, of some question that the two place differently."""
        if suite.digest == self.campaign.suite_digest:
            return None
        theirs = questions_of(suite)
        for own, other in permutations(SPLITS, 2):
            if not theirs[other].isdisjoint(self._splits.get(own, ())):
                return own, other
        return None

    def contains(self, experiment: Experiment) -> bool:
        """Whether it ran a held-out task. Trials store no question, so the whole task must be the same."""
        if experiment.split != "train" and self.is_on(experiment.suite_source, experiment.suite_digest):
            return True
        return experiment.suite_digest != self.campaign.suite_digest and experiment.id in self._experiments

    @cached_property
    def _experiments(self) -> set[int]:
        return self._store.trials.experiments_on(self._tasks["tasks"])

    @cached_property
    def _tasks(self) -> _HeldOut:
        step = self._store.steps.one(campaign_id=self.campaign.id, kind=HOLDOUT_STEP)
        with suppress(VeroError):
            if step and step.artifact:
                return dict(self._store.artifacts.get_json(step.artifact))
        # An older campaign kept none, and a teammate's artifacts may not be shared.
        return self._from_suite()

    @cached_property
    def _splits(self) -> _HeldOut:
        """An older record does not tell the splits apart."""
        return self._tasks if "test" in self._tasks else self._from_suite()

    def _from_suite(self) -> _HeldOut:
        with suppress(VeroError):
            return _held_out(load_suite(self.campaign.suite_source, self.campaign.settings.scorer))
        return {"tasks": [], "questions": []}


def _held_out(suite: Suite) -> _HeldOut:
    """A task that is in train too is shown there, and so is not held out."""
    shown, questions = suite.select("train"), questions_of(suite)
    return {
        "tasks": sorted({task.digest for task in suite.tasks} - {task.digest for task in shown}),
        "questions": sorted(questions["validation"] | questions["test"]),
        **{split: sorted(questions[split]) for split in SPLITS},
    }


def questions_of(suite: Suite) -> dict[Split, set[str]]:
    """One that is in several splits belongs to the one that discloses the most."""
    train, validation, test = (set(map(_question, suite.select(split))) for split in SPLITS)
    return {"train": train, "validation": validation - train, "test": test - validation - train}


def _question(task: Task) -> str:
    """A plain question is the same whatever its id, answer and other columns. Other tasks are more than words."""
    if (task.format == "question" or task.form_of) and not task.files:
        return digest(task.instruction.casefold().split())
    return task.digest


def _overlap(one: str, other: str) -> bool:
    """A built-in suite and its part, such as bbh and bbh/word_sorting, split their common tasks alike."""
    whole, part = sorted((one, other), key=len)
    return whole == part or ("/" not in whole and part.startswith(f"{whole}/"))
