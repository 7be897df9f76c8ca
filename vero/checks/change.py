"""Checks a change to an agent against its base revision: the must-pass tasks first, then the score, until decided."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from vero.analysis.comparison import Comparison, TaskKey, compare_with_pairs
from vero.analysis.statistics import least_detectable_gain
from vero.budget.ledger import Ledger
from vero.campaign.batches import Batches
from vero.campaign.reserve import MARGIN
from vero.campaign.resumption import reusable_experiments
from vero.engine.fingerprint import resolve_fingerprint
from vero.engine.must_pass import MustPass, check_must_pass, must_pass_tasks
from vero.engine.plan import Plan, store_run
from vero.engine.reruns import copy_fresh_trials
from vero.engine.runner import require_complete
from vero.records.frozen import Frozen
from vero.records.goal import Goal
from vero.records.progress import Progress
from vero.records.settings import MAX_ATTEMPTS, Attempts
from vero.records.stop_reason import StopReason
from vero.records.suite import SplitChoice, Task
from vero.records.trial import TrialRecord
from vero.records.units import count_units
from vero.store.store import Store
from vero.store.tables import Experiment, Trial
from vero.system.errors import Hint, VeroError
from vero.system.text import clip

SHOWN_TASKS = 10
SHOWN_CHARACTERS = 1000
"""Of each text of a broken task. With `SHOWN_TASKS`, it keeps a report within the size of a comment on GitHub."""
_AGAIN = "Finished trials are kept: run the check again, and it goes on from them."


class CheckSettings(Goal):
    split: SplitChoice = "all"
    fail_on: Literal["worse", "unclear"] = "worse"
    max_attempts: Attempts = MAX_ATTEMPTS
    reuse: bool = True
    """Stored trials of the same files, and stored replies to the same calls."""


class BrokenTask(Frozen):
    """The base's best attempt at a task, and the change's worst."""

    task_id: str
    split: str
    must_pass: bool
    input: str
    target: str | None
    scores: tuple[float, float]
    answers: tuple[str, str]
    feedback: str


class CheckResult(Comparison):
    """`a` is the base's experiment, and `b` that of the agent as it is."""

    passed: bool
    failure: str | None
    """Why it did not pass."""
    must_pass: MustPass | None
    broken_tasks: list[BrokenTask]
    """The first few, must-pass tasks first."""
    trials_run: int
    trials_reused: int
    cost_usd: float | None
    """What this check spent."""


class NothingMeasured(VeroError):
    exit_code = 4
    default_code = "nothing_measured"


def require_enough_tasks(plan: Plan, split: SplitChoice) -> None:
    units = count_units(task for task in plan.tasks(split) if not (task.seen_before and split == "test"))
    if not units or (least_detectable_gain(units) is None and not must_pass_tasks(plan)):
        raise NothingMeasured(
            f"With {units} independent task(s) no change can be shown to be worse, so the check could not fail. "
            "Use at least 4, or mark tasks in a `must_pass` column."
        )


@dataclass
class Check:
    """All its experiments spend from the accounts of the first, so each cap holds for the check as a whole."""

    store: Store
    base: Plan
    change: Plan
    rules: CheckSettings
    progress: Progress
    experiments: list[Experiment] = field(default_factory=list)

    def admit_pair(self) -> list[Experiment]:
        """The base's experiment and the change's, which are stored unless the check was given them."""
        if not self.experiments:
            self._admit(self.base.experiment(self.rules.split))
            self._admit(self.change.experiment(self.rules.split, purpose="check"))
        return self.experiments[:2]

    async def run(self) -> CheckResult:
        store, split = self.store, self.rules.split
        before, after = self.admit_pair()
        self.progress.say(f"{before.name} scores the base, and {after.name} the agent as it is.")
        sources = [each for plan in (self.base, self.change) for each in reusable_experiments(store, plan)]
        must_pass = await check_must_pass(store, self.base, self.change, self.progress, sources, self._admit)
        if must_pass and must_pass.unchecked:
            for experiment in self.experiments[2:]:
                self.require(store.experiments.get(experiment.id))
        ids, rules = (before.id, after.id), self.rules
        await Batches(
            store, self.change, split, ids, self, self.progress, rules, rules.max_attempts, thorough=True
        ).run()
        return self._result(store.experiments.get(before.id), store.experiments.get(after.id), must_pass)

    async def prepare(self, pair: Sequence[Experiment], tasks: list[Task]) -> None:
        for plan, experiment in zip((self.base, self.change), pair, strict=True):
            sources = reusable_experiments(self.store, plan)
            present = await resolve_fingerprint(self.store, plan, tasks, sources)
            copy_fresh_trials(self.store, experiment, tasks, sources, present)
        self._require_trials(sum(each.total - self.store.trials.scored(each.id) for each in pair))

    def affords(self, pair: Sequence[Experiment], trials: int) -> bool:
        rates = filter(None, (self.store.calls.rate([each.id]) for each in pair))
        cost = sum(MARGIN * trials * (rate.dollars or 0) + rate.room for rate in rates)
        balances = Ledger(self.store).balances(self.experiments[0].name)
        left = self._trials_left()
        return (left is None or 2 * trials <= left) and all(
            cost <= each.left for each in balances if each.resource == "dollars"
        )

    def require(self, experiment: Experiment, /) -> None:
        try:
            require_complete(experiment, "vero check", explain=True)
        except VeroError as error:
            error.hints = [Hint(_AGAIN)]
            raise

    def _admit(self, wanted: Experiment) -> Experiment:
        if self.experiments:
            wanted.payer = self.experiments[0].payer
        if wanted.purpose == "must_pass" and (left := self._trials_left()) is not None:
            self._require_trials(1)
            wanted.settings = wanted.settings.model_copy(update={"max_trials": left})
        self.experiments.append(store_run(self.store, wanted))
        return wanted

    def _trials_left(self) -> int | None:
        most = self.change.settings.max_trials
        return None if most is None else most - self._count_trials()[0]

    def _require_trials(self, trials: int) -> None:
        if (left := self._trials_left()) is not None and trials > left:
            raise NothingMeasured(
                f"The check is not decided, and --max-trials leaves {left} trial(s), too few for its next step. "
                f"Raise the cap. {_AGAIN}",
                StopReason.BUDGET_EXHAUSTED,
            )

    def _own_ids(self) -> set[int]:
        """With the experiments that hold attempts which were set aside."""
        ids = {each.id for each in self.experiments}
        return ids | {row.id for row in self.store.experiments.columns("id", parent_id=ids)}

    def _count_trials(self) -> tuple[int, int]:
        """Those that it has run, and those that it took from before it began."""
        own = self._own_ids()
        rows = [
            t
            for t in self.store.trials.columns("score", "copied_from", "run", experiment_id=own)
            if t.score is not None
        ]
        reused = {t.run for t in rows if t.copied_from is not None and t.copied_from not in own}
        return sum(t.copied_from is None for t in rows), len(reused)

    def _result(self, before: Experiment, after: Experiment, must_pass: MustPass | None) -> CheckResult:
        comparison, pairs = compare_with_pairs(self.store, before, after, self.rules)
        # Their own runs decide, since those try a failure again.
        comparison = comparison.model_copy(update={"broken_must_pass": must_pass.broken if must_pass else []})
        barred = [("train", task_id) for task_id in comparison.broken_must_pass or ()]
        if not barred and not any(comparison.means):
            raise NothingMeasured(
                "Both the base and the change scored 0 on every task that ran, so nothing could be shown to be worse. "
                f"`vero show {after.name} --trials` says why they fail."
            )
        lower = [key for key in pairs.before if pairs.after[key] < pairs.before[key] and key not in barred]
        lower.sort(key=lambda key: pairs.after[key] - pairs.before[key])
        failures = list(filter(None, [comparison.failure_on(self.rules.fail_on)]))
        if must_pass and must_pass.unchecked:
            failures.append(f"{len(must_pass.unchecked)} must-pass task(s) could not be checked")
        ran, reused = self._count_trials()
        return CheckResult(
            **dict(comparison),
            passed=not failures,
            failure=", and ".join(failures) or None,
            must_pass=must_pass,
            broken_tasks=[self._broken(key, key in barred) for key in (barred + lower)[:SHOWN_TASKS]],
            trials_run=ran,
            trials_reused=reused,
            cost_usd=self.store.calls.spend(experiment_id=self._own_ids()).cost_usd,
        )

    def _broken(self, key: TaskKey, must_pass: bool) -> BrokenTask:
        before, after = self.experiments[:2]
        if must_pass:
            own = self.experiments[2:]
            sides = [
                [e.id for e in own if e.commit == plan.snapshot.commit] for plan in (self.base, self.change)
            ]
        else:
            sides = [[before.id], [after.id]]
        found = [self.store.trials.find(experiment_id=ids, split=key[0], task_id=key[1]) for ids in sides]
        best, worst = max(found[0], key=_score), min(found[1], key=_score)
        record = self.store.artifacts.get(worst.artifact, TrialRecord)
        return BrokenTask(
            task_id=key[1],
            split=key[0],
            must_pass=must_pass,
            input=_short(record.instruction),
            target=_short(record.targets[0]) if record.targets else None,
            scores=(_score(best), _score(worst)),
            answers=(_short(best.answer), _short(worst.answer)),
            feedback=_short(worst.feedback),
        )


def _score(trial: Trial) -> float:
    return trial.score or 0.0


def _short(text: str | None) -> str:
    return clip(text or "", SHOWN_CHARACTERS)
