"""Closes a campaign: fixes the winner on validation, then measures it on test."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from vero.analysis.goals import choose_winner
from vero.campaign.audit import audit_commit, audit_winner
from vero.campaign.batches import Batches, resize
from vero.campaign.commits import LEFT, Commits
from vero.campaign.crashes import CRASHES, never_ran_through
from vero.campaign.evaluation import build_experiment, get_or_create_experiment, payer_of, plan_of, wait
from vero.campaign.first_baseline import first_snapshot
from vero.campaign.must_pass import check_commit
from vero.campaign.reserve import FinalScoringReserve
from vero.campaign.resumption import lease_campaign, resume_evaluations
from vero.campaign.shares import EVALUATIONS, left_to_share, store_of
from vero.campaign.standings import Standings
from vero.campaign.wear import earlier_uses
from vero.engine.inputs import tasks_of
from vero.engine.interleaving import finish_interleaved, run_first
from vero.engine.jobs import Busy
from vero.engine.plan import Plan
from vero.engine.runner import finish_experiment, require_complete
from vero.records.agent import Snapshot
from vero.records.progress import Progress
from vero.records.stop_reason import StopReason
from vero.records.suite import Split, Task
from vero.store.notices import add_notices
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Purpose
from vero.system.errors import VeroError
from vero.system.text import clip, first_few

_TRIALS_TO_CHECK = 3
"""Of the baseline's test trials, those that may run before the winner's, to tell an outage from a commit's fault."""


async def finish_campaign(store: Store, campaign: Campaign, progress: Progress) -> Campaign:
    """Safe to repeat after any failure: a winner once fixed stays fixed, and only what is unscored runs."""
    if campaign.state != "closed":
        async with lease_campaign(store, campaign) as ending:
            plan = plan_of(campaign)
            if campaign.state == "open":
                for name in _with_last_edits(store.campaigns.get(campaign.id)):
                    _handle_last_edits(Commits(store_of(store, campaign, name), campaign), campaign, progress)
            store.campaigns.update(campaign.id, state="finishing")
            await _FinalScoring(store, store.campaigns.get(campaign.id), plan, progress).run()
            exposures, verdicts = earlier_uses(store, campaign, plan.tasks("test"))
            ending |= {"state": "closed", "finished_at": time.time()}
            ending |= {"test_exposures": exposures, "earlier_verdicts": verdicts}
    return store.campaigns.get(campaign.id)


def _with_last_edits(campaign: Campaign) -> list[str | None]:
    """Of several optimizers that vero runs, those that ended normally had theirs handled at the time."""
    if not campaign.team:
        return [None]
    members = campaign.team.members
    return [each.name for each in members if not campaign.optimizer or each.state in ("working", "failed")]


def _handle_last_edits(commits: Commits, campaign: Campaign, progress: Progress) -> None:
    if campaign.optimizer:
        commits.nominate_leftovers(progress)
    elif unsaved := commits.unsaved():
        progress.say(
            f"Edits to {clip(', '.join(unsaved), 200)} were never evaluated, so they are in no commit and cannot "
            f"win. They stay in {commits.worktree.folder}."
        )


def abandon_campaign(store: Store, campaign: Campaign) -> Campaign:
    """Closes it with no winner, which unseals its suite. Its running evaluations are asked to stop."""
    with store.transaction():
        (campaign,) = store.campaigns.lock(id=campaign.id)
        if campaign.running:
            raise Busy(f"{campaign.name} is running. End it first with `vero stop {campaign.name}`.")
        if campaign.state != "closed":
            store.campaigns.update(campaign.id, state="closed", winner=None, finished_at=time.time())
            for experiment in store.experiments.find(campaign_id=campaign.id, complete=False):
                store.experiments.update(experiment.id, stop_requested=True)
    return store.campaigns.get(campaign.id)


def evaluated_commits(store: Store, campaign: Campaign) -> list[str]:
    """The baseline, then the commits that have an experiment, in the order of their first, then any left over."""
    return _candidates(store, campaign)[0]


def _candidates(store: Store, campaign: Campaign) -> tuple[list[str], list[str]]:
    """Those, and the last edits that the budget has no evaluation for, since a later round spent it."""
    rows = sorted(store.experiments.columns("id", "commit", "reason", "purpose", campaign_id=campaign.id))
    # A probe does not count, or it would buy its commit a score on validation.
    rows = [row for row in rows if row.purpose not in ("first_baseline", "probe")]
    ran = [row.commit for row in rows if row.reason not in StopReason.REFUNDED]
    # What final scoring runs must not change which commits it takes.
    tried = {
        row.commit
        for row in rows
        if row.purpose in ("baseline", "evaluation") or row.reason in StopReason.REFUNDED
    }
    steps = store.steps.find(campaign_id=campaign.id, kind=LEFT)
    left = list(dict.fromkeys(step.commit for step in steps if step.commit and step.commit not in tried))
    over = max(0, len(left) - int(left_to_share(store, campaign)[EVALUATIONS])) if campaign.team else 0
    return list(dict.fromkeys([campaign.baseline.commit, *ran, *left[over:]])), left[:over]


@contextmanager
def _unless_unserved() -> Iterator[None]:
    """No retry would complete a run that vero cannot serve. The campaign closes, and its verdict says why."""
    try:
        yield
    except VeroError as error:
        if error.code != StopReason.UNSERVED:
            raise


@dataclass(frozen=True)
class _Sponsor:
    """Batches of tasks are paid from the reserve, and added attempts only from what is left over."""

    reserve: FinalScoringReserve
    require: Callable[[Experiment], Experiment]

    async def prepare(self, pair: Sequence[Experiment], tasks: list[Task]) -> None:
        self.reserve.set_aside()

    def affords(self, pair: Sequence[Experiment], trials: int) -> bool:
        return self.reserve.affords_more([each.commit for each in pair], trials)


@dataclass(frozen=True)
class _FinalScoring:
    store: Store
    campaign: Campaign
    plan: Plan
    progress: Progress
    snapshots: dict[str, Snapshot] = field(default_factory=dict)

    @cached_property
    def final_reserve(self) -> FinalScoringReserve:
        return FinalScoringReserve(self.store, self.campaign)

    async def run(self) -> None:
        store, campaign = self.store, self.campaign
        for experiment in store.experiments.find(campaign_id=campaign.id):
            if experiment.running:
                await wait(store, experiment.id, float("inf"), self.progress)
        if not campaign.winner:
            await resume_evaluations(store, campaign, self.progress)
            for commit in _candidates(store, campaign)[1]:
                self.progress.say(
                    f"{commit[:8]} cannot win: it was never evaluated, and the budget is spent."
                )
        for commit in evaluated_commits(store, campaign):
            audit_commit(store, campaign, self.plan.suite, commit)
        winner = campaign.baseline.commit  # It stays if it can have no validation score.
        with _unless_unserved():
            winner = campaign.winner or await self._choose()
        store.campaigns.update(campaign.id, winner=winner)
        audit_commit(store, campaign, self.plan.suite, winner)
        audit_winner(store, campaign, self.plan.suite, winner)
        await self._measure(winner)
        if campaign.origin:
            await self._measure_first_baseline()
        if campaign.rules.holdout == "all":
            for commit in evaluated_commits(store, campaign):
                if commit not in (winner, campaign.baseline.commit) and self._only_crashes(commit):
                    continue
                self._match_sample(commit)
                experiment = await self._score(commit, "test", "final")
                if experiment.reason in StopReason.OUTAGE:
                    self._require(experiment)
                if experiment.reason == StopReason.BUDGET_EXHAUSTED:
                    self.progress.say("The money ran out, so some commits have no test score.")
                    break

    def _only_crashes(self, commit: str) -> bool:
        if crashes := never_ran_through(self.store, self.campaign, commit):
            notice = f"{commit[:8]} was not run on test: {CRASHES} that it was given."
            for line in add_notices(self.store.campaigns, self.campaign.id, [notice]):
                self.progress.say(f"Notice: {line}")
        return crashes

    async def _measure(self, winner: str) -> None:
        both = [self._prepare(commit, "test", "final") for commit in (self.campaign.baseline.commit, winner)]
        if self.campaign.rules.until_decided and both[0].id != both[1].id:
            with _unless_unserved():
                await self._score_until_decided(*both)
            both = []
        unfinished = list({each.id: each for each in both if not each.complete}.values())
        if len(unfinished) == 2 and not any(each.reason in StopReason.FINAL for each in unfinished):
            ended = await finish_interleaved(self.store, unfinished, self.progress, self.plan.suite)
            with _unless_unserved():
                for experiment in ended:
                    self._require(experiment)
        for commit in (self.campaign.baseline.commit, winner):
            with _unless_unserved():
                self._mark_units(self._require(await self._score(commit, "test", "final")))

    async def _measure_first_baseline(self) -> None:
        """Under this campaign's settings, so that its gain is paired like any other."""
        first = first_snapshot(self.store, self.campaign)
        self.snapshots[first.commit] = first
        self._prepare(first.commit, "test", "first_baseline")
        self._match_sample(first.commit)
        experiment = await self._score(first.commit, "test", "first_baseline")
        if experiment.reason in StopReason.OUTAGE:
            self._require(experiment)
        self._mark_units(experiment)

    async def _score_until_decided(self, baseline: Experiment, winner: Experiment) -> None:
        for experiment in (baseline, winner):
            self._mark_units(experiment)
        if not all(task.seen_before for task in self.plan.tasks("test")):
            sponsor, rules = _Sponsor(self.final_reserve, self._require), self.campaign.rules
            ids = baseline.id, winner.id
            await Batches(
                self.store, self.plan, "test", ids, sponsor, self.progress, rules, rules.max_attempts
            ).run()

    def _match_sample(self, commit: str) -> None:
        """Another commit takes only the test tasks that the baseline did."""
        baseline = self._prepare(self.campaign.baseline.commit, "test", "final")
        if baseline.task_ids and not (other := self._prepare(commit, "test", "final")).looks:
            tasks = tasks_of(baseline, self.plan.suite)
            resize(self.store, other, tasks, len(self.plan.tasks("test")), other.attempts)

    async def _choose(self) -> str:
        baseline, submitted = self.campaign.baseline.commit, self.campaign.submitted
        stopped = self.store.experiments.columns(
            "commit", campaign_id=self.campaign.id, reason=StopReason.FINAL
        )
        out = {experiment.commit for experiment in stopped}
        if submitted and (submitted == baseline or (submitted not in out and await self._may_win(submitted))):
            return submitted
        self._require(await self._score(baseline, "validation", "baseline"))
        validated = [
            commit
            for commit in evaluated_commits(self.store, self.campaign)[1:]
            if commit not in (submitted, *out) and (await self._validate(commit)).complete
        ]
        standings = self._standings()
        candidates = {
            commit: standing
            for commit in validated
            if self._allowed(commit, standings)
            and self._affordable(commit)
            and (standing := standings.of(self._snapshot(commit).tree))
        }
        to_beat = standings.of(self.campaign.baseline.tree)
        assert to_beat, "its validation run is complete"
        while best := choose_winner(self.campaign.rules, to_beat, candidates):
            if await self._passes(best):
                return best
            del candidates[best]
        return baseline

    async def _may_win(self, submitted: str) -> bool:
        experiment, rules = await self._validate(submitted), self.campaign.rules
        if rules.measures:
            self._require(await self._score(self.campaign.baseline.commit, "validation", "baseline"))
        # Money that the search used up is no fault of its choice: test scoring has a reserve of its own.
        excused = experiment.reason == StopReason.BUDGET_EXHAUSTED and not rules.ratio_limits
        return (
            (experiment.complete or excused)
            and self._allowed(submitted, self._standings())
            and self._affordable(submitted)
            and await self._passes(submitted)
        )

    def _standings(self) -> Standings:
        """With the units of the suite as it is now, which trials lack if an earlier vero ran them."""
        units = {(str(task.split), task.id): task.unit for task in self.plan.tasks("validation") if task.unit}
        return Standings(self.store, self.campaign, units)

    def _allowed(self, commit: str, standings: Standings) -> bool:
        if barred := standings.obstacle(self._snapshot(commit).tree):
            self.progress.say(f"{commit[:8]} cannot win: {barred}.")
        return not barred

    async def _passes(self, commit: str) -> bool:
        """Whether it is known to break no must-pass task. An outage raises, since it says nothing of the commit."""
        store, payer = self.store, payer_of(self.campaign, "train", "selection")
        for is_last_try in (False, True):
            checked = await check_commit(
                store, self.campaign, self.plan, self._snapshot(commit), payer, self.progress
            )
            if not checked or checked.passed:
                return True
            if checked.broken or is_last_try:
                break
            if (last := store.experiments.get(checked.experiments[-1])).reason in StopReason.OUTAGE:
                self._require(last)
            await self._require_no_outage()
        assert checked
        why = "it breaks" if checked.broken else "there is no score for"
        tasks = first_few(checked.broken or checked.unchecked, 8)
        self.progress.say(f"{commit[:8]} cannot win: {why} the must-pass task(s) {tasks}.")
        return False

    def _affordable(self, commit: str) -> bool:
        if not (affordable := self.final_reserve.affords(commit)):
            self.progress.say(f"{commit[:8]} cannot win: the money that is left would not score it on test.")
        return affordable

    async def _validate(self, commit: str) -> Experiment:
        experiment = await self._score(commit, "validation", "selection")
        scored: int | None = None
        # Unscored trials may be the commit's doing or an outage. It is out only if it gets no further
        # once the baseline has shown that all is working.
        while not experiment.complete and experiment.reason not in (
            *StopReason.OUTAGE,
            *StopReason.FINAL,
            StopReason.BUDGET_EXHAUSTED,
        ):
            if scored is None:
                await self._require_no_outage()
            if scored == (scored := self.store.trials.scored(experiment.id)):
                break
            experiment = await self._score(commit, "validation", "selection")
        if experiment.reason in StopReason.OUTAGE:
            self._require(experiment)
        if not experiment.complete:
            self.progress.say(f"{commit[:8]} has no complete validation score ({experiment.reason}).")
        return experiment

    async def _require_no_outage(self) -> None:
        baseline = self._prepare(self.campaign.baseline.commit, "test", "final")
        if failed := await run_first(self.store, baseline, _TRIALS_TO_CHECK, self.progress, self.plan.suite):
            with _unless_unserved():
                self._require(failed)

    async def _score(self, commit: str, split: Split, purpose: Purpose) -> Experiment:
        experiment = self._prepare(commit, split, purpose)
        if experiment.complete or experiment.reason in StopReason.FINAL:
            return experiment
        return await finish_experiment(self.store, experiment.id, self.progress, self.plan.suite)

    def _prepare(self, commit: str, split: Split, purpose: Purpose) -> Experiment:
        """The commit's experiment, with the money for it set aside if it has yet to run."""
        wanted = build_experiment(self.campaign, self.plan, self._snapshot(commit), split, purpose)
        experiment = get_or_create_experiment(self.store, wanted)
        if not experiment.complete and experiment.reason not in StopReason.FINAL:
            self.store.experiments.update(experiment.id, payer=wanted.payer)
            self.final_reserve.set_aside(starting=experiment if purpose == "selection" else None)
        return experiment

    def _snapshot(self, commit: str) -> Snapshot:
        if commit not in self.snapshots:
            commits = Commits(self.store, self.campaign)
            self.snapshots.update({known.commit: commits.snapshot_of(known) for known in commits.all()})
        return self.snapshots[commit]

    def _mark_units(self, experiment: Experiment) -> None:
        """Updates `unit` and `seen_before`, which trials lack if they ran under an earlier vero or with no `group`."""
        tasks = {task.id: task for task in self.plan.tasks("test")}
        trials = self.store.trials.columns(
            "id", "task_id", "unit", "seen_before", experiment_id=experiment.id
        )
        with self.store.transaction():
            for trial in trials:
                task = tasks[trial.task_id]
                if (trial.unit, trial.seen_before) != (task.unit, task.seen_before):
                    self.store.trials.update(trial.id, unit=task.unit, seen_before=task.seen_before)

    def _require(self, experiment: Experiment) -> Experiment:
        return require_complete(experiment, f"vero campaign finish {self.campaign.name}", explain=False)
