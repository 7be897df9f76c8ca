"""Running jobs (experiments, campaigns, studies, checks): leasing one to a process, stopping it, and detaching it."""

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from vero.budget.timer import watched
from vero.records.halt import Halt
from vero.records.stop_reason import StopReason
from vero.store.rows import Jobs
from vero.store.store import Store
from vero.store.tables import Campaign, CheckJob, Experiment, JobEnding, Study
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.system.processes import runner_name

STOP_WAIT_SECONDS = 60.0
_POLL_SECONDS = 0.1
Work = Experiment | Campaign | Study
Leased = Work | CheckJob

_LEASED: list[str] = []
"""The uids of the jobs that this process is working on. The store names a job's process, but not its thread."""


class Busy(VeroError):
    default_code = StopReason.ALREADY_RUNNING


class Stopped(VeroError):
    exit_code = 4
    default_code = StopReason.STOPPED


def busy(name: str) -> Busy:
    return Busy(f"{name} is already running. Wait for it, or end it with `vero stop {name}`.")


def _acquire(jobs: Jobs[Any], job_id: int) -> ExitStack:
    """Takes the job, or raises Busy if another process, thread or task has it. Closing the result frees the uid."""
    with ExitStack() as lease:
        with jobs.database.transaction():
            (job,) = jobs.lock(id=job_id)
            if (job.running and job.uid in _LEASED) or not jobs.claim(job_id):
                raise busy(job.name)
            _LEASED.append(job.uid)
            lease.callback(_LEASED.remove, job.uid)
        return lease.pop_all()


@asynccontextmanager
async def lease_job(
    jobs: Jobs[Any], job_id: int, on_end: Callable[[Any], None] | None = None
) -> AsyncIterator[JobEnding]:
    """Holds the job while the block runs. Raises Busy if it is held already, and Stopped after `vero stop`.

    At the end, one transaction writes what the block put in the yielded dict, frees the job and calls `on_end`.
    """
    stopped = f"{jobs.get(job_id).name} was stopped. What it had finished is kept, and it can be resumed."

    async def heartbeat() -> Stopped | None:
        return None if await asyncio.to_thread(jobs.beat, job_id) else Stopped(stopped)

    lease, ending = _acquire(jobs, job_id), JobEnding()
    try:
        async with watched(heartbeat):
            yield ending
    finally:
        with lease, jobs.database.transaction(alone=True):
            lease.close()  # Before the commit, so that whoever finds the job free can take it.
            jobs.hand_over(job_id, None, **ending)
            if on_end:
                on_end(jobs.get(job_id))


@contextmanager
def recording_halt(store: Store, ending: JobEnding) -> Iterator[None]:
    """Inside a lease: keeps why the block ended early, for whoever was not watching its process."""
    try:
        yield
    except BaseException as error:
        halt = Halt.of(error)
        ending["halt"] = halt.model_copy(update={"reason": store.artifacts.clean(halt.reason)})
        raise
    ending["halt"] = None


@contextmanager
def stopping_together(store: Store, job: Leased) -> Iterator[None]:
    """Inside a lease: passes a stop or Ctrl-C on to what the job started. After it, that could hit a resumed job."""
    try:
        yield
    except (Stopped, asyncio.CancelledError):
        ask_to_stop(store, job)
        raise


def stop_job(store: Store, job: Leased) -> list[str]:
    """Waits until the job, and all that it started, has ended. Returns the ids of what was running."""
    asked: dict[str, None] = {}
    deadline = time.monotonic() + STOP_WAIT_SECONDS
    jobs, _ = _family(store, job)[0]
    runner = jobs.get(job.id).runner

    def ask_unless_resumed() -> list[str]:
        with store.transaction():
            (now,) = jobs.lock(id=job.id)
            resumed = asked and now.running and now.runner != runner and not now.stop_requested
            return [] if resumed else ask_to_stop(store, job)

    # Asked again and again, since a campaign may start one more evaluation before it sees the request.
    while running := ask_unless_resumed():
        asked |= dict.fromkeys(running)
        if time.monotonic() > deadline:
            raise VeroError(
                f"{', '.join(running)} did not stop in {STOP_WAIT_SECONDS:g} s. The request stands; killing the "
                "process is safe too, and loses only the trials in flight.",
                "still_running",
            )
        time.sleep(_POLL_SECONDS)
    return list(asked)


def wait_while_stopping(store: Store, job: Leased) -> Leased:
    """The job, once all of it that was asked to stop has done so."""
    deadline, family = time.monotonic() + STOP_WAIT_SECONDS, _family(store, job)
    while any(each.running for jobs, own in family for each in jobs.find(stop_requested=True, **own)):
        if time.monotonic() > deadline:
            raise VeroError(f"{job.name} is still stopping. Resume it once it has.", "still_running")
        time.sleep(_POLL_SECONDS)
    found: Leased = family[0][0].get(job.id)
    return found


def ask_to_stop(store: Store, job: Leased) -> list[str]:
    # All are listed before any is asked: a job that stops at once ends what it started.
    running = [
        (jobs, member)
        for jobs, filters in _family(store, job)
        for member in jobs.find(**filters)
        if member.running
    ]
    for jobs, member in running:
        if not member.stop_requested:
            jobs.update(member.id, stop_requested=True)
    return [member.name for _, member in running]


def _family(store: Store, job: Leased) -> list[tuple[Jobs[Any], dict[str, Any]]]:
    """The table and the filter that find the job itself, and then each kind of job that it starts."""
    if isinstance(job, Experiment):
        return [(store.experiments, {"id": job.id})]
    if isinstance(job, CheckJob):
        return [(store.checks, {"id": job.id})]
    if isinstance(job, Campaign):
        return [(store.campaigns, {"id": job.id}), (store.experiments, {"campaign_id": job.id})]
    own = {"study_id": job.id}
    return [(store.studies, {"id": job.id}), (store.campaigns, own), (store.experiments, own)]


def start_worker(store: Store, job: Leased, *options: str) -> None:
    """Hands the job to a new process, `vero.worker`, which outlives this one. Does nothing if the job is running."""
    jobs, _ = _family(store, job)[0]
    with suppress(Busy), _acquire(jobs, job.id), log_of(store.home, job.name).open("ab") as log:
        # -P: the current folder may be an optimizer's worktree, whose files must not shadow vero's imports.
        command = [sys.executable, "-P", "-m", "vero.worker", str(store.home.root), job.name, *options]
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
        assert worker.stdin
        with worker.stdin:
            jobs.hand_over(job.id, runner_name(worker.pid))
        threading.Thread(target=worker.wait, daemon=True).start()


def log_of(home: Home, name: str) -> Path:
    return home.folder("logs") / f"{name}.log"
