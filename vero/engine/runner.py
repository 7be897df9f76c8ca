"""Runs an experiment's unscored trials, starting them as fast as the provider can take them."""

import asyncio
import errno
import os
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from vero.budget.ledger import Balance, OverBudget
from vero.budget.timer import timed
from vero.engine.executor import Executor, HasNodes, WorkerLost, open_executor
from vero.engine.fingerprint import require_same_fingerprint
from vero.engine.inputs import Stale, current_suite, tasks_of
from vero.engine.jobs import Busy, Stopped, lease_job
from vero.engine.plan import bundle_of, check_models, needs_of
from vero.engine.recording import completion, record_trial, stored_output
from vero.gateway.gateway import Gateway
from vero.gateway.unserved import unserved_trials
from vero.records.agent import Bundle
from vero.records.call import Grant
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.stop_reason import StopReason
from vero.records.suite import Suite, Task
from vero.records.trial import TrialRequest, TrialResult
from vero.store.store import Store
from vero.store.tables import CAP_REACHED, Experiment, JobEnding
from vero.suites.protocol import Needs
from vero.system.errors import Hint, ProviderError, SandboxError, VeroError

if TYPE_CHECKING:
    from vero.engine.ray.gateway_pool import GatewayPool

PROVIDER_FAULTS_IN_A_ROW = 64
"""After this many, the provider is taken to be down, and the rest of the run is left for `resume`."""
MAX_WORKERS_LOST = 3
"""A trial that has lost this many workers is left unscored, since it may be what crashes them."""
TRIES_AFTER_A_STALL = 1
"""How often a trial that its provider's silence left unscored is run again before it is left for `resume`."""
LONGEST_GAP = 0.015
"""Seconds between starts. About what the lightest trial costs a laptop, so a longer gap would gain nothing."""

EarlyStop = Callable[[list[Task]], VeroError | None]
"""Called with the tasks in order, as trials finish. Once it returns an error, no more trials start."""


class Schedule(Protocol):
    """Decides when each trial of an experiment may start."""

    gateway: Gateway
    """Shared by the experiments that it schedules."""

    def turn(self, task: Task, attempt: int) -> AbstractAsyncContextManager[bool]:
        """Entered before each trial, and held while it runs. False skips it; `early_stop` must then say why."""


async def run_experiment(
    store: Store,
    experiment_id: int,
    progress: Progress = SILENT,
    suite: Suite | None = None,
    on_end: Callable[[Experiment], None] | None = None,
    early_stop: EarlyStop | None = None,
    preflight: Callable[[Suite], Awaitable[None]] | None = None,
    fingerprinted: bool = False,
    schedule: Schedule | None = None,
) -> Experiment:
    """Returns the experiment, complete or with the reason why not.

    `suite` saves loading it again. `on_end` runs inside the transaction that records how the run ended.
    `preflight` runs before any trial, and may end the experiment by raising.
    `fingerprinted` skips checking that the image and packages are unchanged, since the caller just did.
    """
    from vero.engine.regrade import regrade_if_corrected  # That module builds on this one.

    with suppress(Stopped):
        async with lease_job(store.experiments, experiment_id, on_end) as ending:
            experiment = store.experiments.get(experiment_id)
            if not experiment.complete and experiment.reason != StopReason.RACED:
                ending |= {"reason": StopReason.STOPPED, "detail": None}
                failure = None
                try:
                    suite = current_suite(experiment, suite)
                    if not fingerprinted:
                        await require_same_fingerprint(store, experiment, suite)
                    await regrade_if_corrected(store, experiment, suite, progress)
                    if preflight:
                        await preflight(suite)
                    await _execute(store, experiment, suite, progress, early_stop, schedule)
                except (VeroError, OSError) as error:
                    failure = error
                except Exception as error:
                    ending |= {
                        "reason": StopReason.CRASHED,
                        "detail": f"vero itself failed: {type(error).__name__}",
                    }
                    raise
                ending |= {**_ending(store, experiment, failure), "finished_at": time.time()}
    return store.experiments.get(experiment_id)


async def finish_experiment(
    store: Store,
    experiment_id: int,
    progress: Progress,
    suite: Suite,
    early_stop: EarlyStop | None = None,
    schedule: Schedule | None = None,
) -> Experiment:
    """As `run_experiment`, but waits if the experiment is already running."""
    while True:
        try:
            return await run_experiment(
                store, experiment_id, progress, suite, early_stop=early_stop, schedule=schedule
            )
        except Busy:
            await asyncio.sleep(0.2)


def require_complete(experiment: Experiment, retry: str, explain: bool) -> Experiment:
    """Raises if not, and suggests the command `retry`. `explain` adds `detail`, which may quote a task."""
    if experiment.complete:
        return experiment
    if experiment.reason == StopReason.STALE_ENVIRONMENT:
        raise Stale(str(experiment.detail))
    reason = experiment.reason or StopReason.INTERRUPTED
    detail = f" {experiment.detail}" if explain and experiment.detail else ""
    if experiment.campaign_id and reason.startswith("budget_"):
        retry = f"vero campaign extend c{experiment.campaign_id} dollars=USD`, then `{retry}"
    fix = f"Nothing is lost: `{retry}` resumes it."
    if experiment.campaign_id and experiment.reason == StopReason.NO_MODEL:
        fix = f"A campaign keeps its models: `vero campaign abandon c{experiment.campaign_id}`, then start again."
    if experiment.campaign_id and experiment.reason == StopReason.UNSERVED:
        named = "" if detail else f" `vero show {experiment.name}` then names the cause."
        fix = (
            "The agent needs a request that vero cannot serve, or holds a task's fix. Change it or the flags, "
            f"and start again. First run `vero campaign abandon c{experiment.campaign_id}`.{named}"
        )
    error = VeroError(
        f"{experiment.label} is incomplete ({reason}).{detail}", reason, Hint(fix, needs_open_job=True)
    )
    error.exit_code = reason.exit_code
    raise error


def _ending(store: Store, experiment: Experiment, failure: Exception | None) -> JobEnding:
    # One slow trial can hold a checkpoint until all the rest are scored. That must not change its outcome.
    raced = failure is not None and _reason(failure) == StopReason.RACED
    if not raced and store.trials.scored(experiment.id) == experiment.total:
        return completion(store, experiment)
    # In a campaign such a trial is never run again, so nothing else that went wrong can be made good.
    final = experiment.campaign_id and not raced
    if (final or not failure) and (unserved := unserved_trials(store, experiment.id)):
        return {"reason": StopReason.UNSERVED, "detail": unserved[0].feedback}
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        detail = "The disk is full. Finished trials are safe: free some space, then resume."
        return {"reason": StopReason.IO_ERROR, "detail": detail}
    if isinstance(failure, OverBudget) and not experiment.campaign_id:
        facts = store.experiments.get(experiment.id).facts
        store.experiments.update(experiment.id, facts={**facts, CAP_REACHED: failure.balance.resource})
    if failure:
        return {"reason": _reason(failure), "detail": store.artifacts.clean(str(failure))}
    unscored = store.trials.columns("fault", "feedback", experiment_id=experiment.id, score=None)
    fault = Counter(trial.fault for trial in unscored).most_common(1)[0][0]
    detail = next(trial.feedback for trial in unscored if trial.fault == fault)
    return {"reason": StopReason(fault or StopReason.BUDGET_EXHAUSTED), "detail": detail}


def _reason(failure: Exception) -> StopReason:
    if isinstance(failure, ProviderError):
        return StopReason.PROVIDER_STOPPED
    if isinstance(failure, SandboxError):
        return StopReason.SANDBOX_UNAVAILABLE
    return StopReason(failure.code) if isinstance(failure, VeroError) else StopReason.IO_ERROR


async def _execute(
    store: Store,
    experiment: Experiment,
    suite: Suite,
    progress: Progress,
    early_stop: EarlyStop | None,
    schedule: Schedule | None,
) -> None:
    settings, tasks = experiment.settings, tasks_of(experiment, suite)
    needs = needs_of(suite, tasks, settings, agent_runs=bool(experiment.agent))
    agent = bundle_of(store, experiment.snapshot, experiment.agent)
    opened = nullcontext(schedule.gateway) if schedule else Gateway(store, progress)
    async with opened as gateway, open_executor(settings.executor) as executor:
        await check_models(gateway, settings, needs)
        await executor.start(settings, agent, needs.image, experiment.uid)
        try:
            async with (
                _serving(gateway, executor, store, experiment, needs, progress) as served,
                timed(store, experiment.payer),
            ):
                await _Run(store, experiment, suite, agent, served, executor, schedule).trials(
                    tasks, progress, early_stop
                )
        finally:
            progress.done(experiment.label)


def _serving(
    gateway: Gateway,
    executor: Executor,
    store: Store,
    experiment: Experiment,
    needs: Needs,
    progress: Progress,
) -> AbstractAsyncContextManager["Gateway | GatewayPool"]:
    """What serves the trials' calls. A local model is in this process's memory, so its calls must come here."""
    names = experiment.settings.model_names
    if not (isinstance(executor, HasNodes) and names) or any(name.startswith("local/") for name in names):
        return nullcontext(gateway)
    from vero.engine.ray.gateway_pool import open_pool

    trials = min(concurrency(experiment.settings), experiment.total)
    return open_pool(
        gateway,
        store,
        progress,
        executor.driver_host(),
        experiment.settings,
        needs,
        bool(experiment.agent),
        trials,
    )


class Pace:
    """Spaces out the starts of trials. In bunches, they would leave the CPU and the provider idle by turns.

    The gap is never so long that the shortest of recent trials could not keep every slot filled.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._durations: deque[float] = deque(maxlen=64)
        self._last_start = -LONGEST_GAP

    def delay(self, now: float) -> float:
        """Reserves the next start, and returns the seconds until it."""
        gap = min(LONGEST_GAP, min(self._durations, default=0.0) / self._slots)
        self._last_start = max(now, self._last_start + gap)
        return self._last_start - now

    def ended(self, seconds: float) -> None:
        self._durations.append(seconds)


@dataclass
class _Run:
    store: Store
    experiment: Experiment
    suite: Suite
    agent: Bundle | None
    gateway: "Gateway | GatewayPool"
    executor: Executor
    schedule: Schedule | None
    provider_faults: int = 0
    outage: VeroError | None = None

    @cached_property
    def request(self) -> Callable[..., TrialRequest]:
        return request_factory(self.store, self.experiment, self.suite, self.agent)

    async def trials(self, tasks: list[Task], progress: Progress, early_stop: EarlyStop | None) -> None:
        ceiling, total = concurrency(self.experiment.settings), self.experiment.total
        done, unscored = self.store.trials.scored(self.experiment.id), self._pending(tasks)
        pending = islice(unscored, self._trials_left())
        in_flight: set[asyncio.Task[bool]] = set()
        finished: asyncio.Queue[asyncio.Task[bool]] = asyncio.Queue()
        pace = Pace(ceiling)
        try:
            while True:
                progress.count(self.experiment.label, done, total)
                halted = (early_stop and early_stop(tasks)) or self.gateway.halted or self.outage
                capacity = 0 if halted else max(1, self.gateway.capacity(ceiling))
                while len(in_flight) < capacity and (trial := next(pending, None)):
                    in_flight.add(task := asyncio.create_task(self._paced(pace, *trial)))
                    task.add_done_callback(finished.put_nowait)
                if not in_flight:
                    break
                for task in await _take_finished(finished):
                    in_flight.remove(task)
                    done += task.result()
        finally:
            for task in in_flight:
                task.cancel()
            await asyncio.gather(*in_flight, return_exceptions=True)
        if halted:
            raise halted
        if next(unscored, None):
            cap = self.experiment.settings.max_trials or 0
            balance = Balance(resource="trials", split=None, limit=cap, used=cap, reserve=0)
            raise OverBudget(self.experiment.name, balance)

    def _trials_left(self) -> int | None:
        """A campaign pays for an evaluation's trials when it admits it. Lost and reused trials are free."""
        most = self.experiment.settings.max_trials
        if not most or self.experiment.campaign_id:
            return None
        own = self.store.trials.columns("score", experiment_id=self.experiment.id, copied_from=None)
        return max(0, most - sum(trial.score is not None for trial in own))

    def _pending(self, tasks: list[Task]) -> Iterator[tuple[Task, int, str | None]]:
        """Each unscored attempt, with the artifact of its last try if it had one.

        A campaign does not retry what it could not serve: an agent could ask for that to earn a second try.
        """
        unserved = unserved_trials(self.store, self.experiment.id) if self.experiment.campaign_id else []
        settled, tried = {(trial.split, trial.task_id, trial.attempt) for trial in unserved}, {}
        names = ("split", "task_id", "attempt", "score", "artifact")
        for *key, score, artifact in self.store.trials.columns(*names, experiment_id=self.experiment.id):
            if score is None:
                tried[tuple(key)] = artifact
            else:
                settled.add(tuple(key))
        for task in tasks:
            for attempt in range(1, self.experiment.attempts + 1):
                if (trial := (task.split, task.id, attempt)) not in settled:
                    yield task, attempt, tried.get(trial)

    async def _paced(self, pace: Pace, task: Task, attempt: int, last_try: str | None) -> bool:
        """Whether the trial ran."""
        async with self.schedule.turn(task, attempt) if self.schedule else nullcontext(True) as may_run:
            if may_run:
                if delay := pace.delay(time.monotonic()):
                    await asyncio.sleep(delay)
                began = time.monotonic()
                await self._trial(task, attempt, last_try)
                pace.ended(time.monotonic() - began)
            return may_run

    async def _trial(self, task: Task, attempt: int, last_try: str | None) -> None:
        for _ in range(1 + TRIES_AFTER_A_STALL):
            stalled = await self._try(task, attempt, last_try)
            if not stalled or self.gateway.halted or self.outage:
                return

    async def _try(self, task: Task, attempt: int, last_try: str | None) -> bool:
        """Runs the trial and records it. True if only a provider's silence left it unscored."""
        experiment = self.experiment
        output = stored_output(self.store, last_try) if last_try else None
        request = self.request(task=task, attempt=attempt, output=output)
        for _ in range(MAX_WORKERS_LOST):
            async with self.gateway.issue(grant_for(experiment, task, attempt)) as session:
                try:
                    result = await self.executor.run(request, session)
                    break
                except WorkerLost as loss:
                    result = TrialResult(output=request.output, fault="sandbox", detail=loss.message)
                    # Its calls in flight get time to finish, so that their cost is known.
                    with suppress(VeroError):
                        await session.end_turn()
        # What an agent left without something that it needed is not kept, or resuming would grade it.
        if cause := session.unserved_request(bool(result.output.failure)) if result.output else None:
            result = TrialResult(fault="provider", detail=cause)
        record_trial(self.store, experiment, request, result, session.run, session.capped, session.marks)
        self.provider_faults = self.provider_faults + 1 if result.fault == "provider" else 0
        if self.provider_faults >= PROVIDER_FAULTS_IN_A_ROW:
            message = f"{self.provider_faults} trials in a row failed: {result.detail}"
            self.outage = VeroError(message, StopReason.UNSERVED) if cause else ProviderError(message)
        return session.stalled and result.fault == "provider"


async def _take_finished(finished: asyncio.Queue[asyncio.Task[bool]]) -> list[asyncio.Task[bool]]:
    """All trials that have finished, after a wait of up to a second for the first."""
    try:
        async with asyncio.timeout(1):
            first = await finished.get()
    except TimeoutError:
        return []
    return [first, *(finished.get_nowait() for _ in range(finished.qsize()))]


def request_factory(
    store: Store, experiment: Experiment, suite: Suite, agent: Bundle | None
) -> Callable[..., TrialRequest]:
    """Builds the experiment's requests from a `task`, an `attempt` and any stored `output`."""
    # A suite of many files is hidden by its folders, since each trial pays for each path.
    paths = suite.paths if len(suite.paths) <= 16 else {path.parent for path in suite.paths}
    hidden, settings = (*paths, *store.home.private_paths()), experiment.settings
    return partial(
        TrialRequest, scorer=suite.scorer, agent=agent, settings=settings, owner=experiment.uid, hidden=hidden
    )


def grant_for(experiment: Experiment, task: Task, attempt: int) -> Grant:
    settings = experiment.settings
    # Attempts that a `fresh` evaluation bought are new draws, never another commit's replies.
    reusable = attempt <= settings.repeat
    return Grant(
        model=settings.agent_model,
        allowed=settings.allowed_models,
        embedding=settings.embedder,
        transcription=settings.transcriber,
        prices=settings.prices,
        judge=settings.judge,
        payer=experiment.payer,
        campaign=experiment.campaign_id,
        experiment=experiment.id,
        split=task.split,
        task_id=task.id,
        task_digest=task.digest,
        attempt=attempt,
        max_cost=settings.max_trial_cost,
        reuse_scope=experiment.reuse_scope if reusable else None,
        replay=settings.reuse_calls or experiment.campaign_id is not None,
    )


def concurrency(settings: RunSettings) -> int:
    """Trials that wait on a remote model need little of this machine; the others need a core."""
    remote = settings.model and not settings.model.startswith(("local/", "mock/"))
    return settings.concurrency or (16 if remote else min(16, 2 * (os.cpu_count() or 1)))
