"""Asks running work to stop, from any process or machine that shares the store."""

import time
from typing import Any

from vero.records.errors import VeroError
from vero.store.rows import Jobs
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Study

PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.1

Work = Experiment | Campaign | Study


def stop_job(store: Store, job: Work) -> list[str]:
    """Waits until the job, and all that it started, has ended. Gives the ids of what was running."""
    asked: dict[str, None] = {}
    deadline = time.monotonic() + PATIENCE_SECONDS
    # Asked again and again, since a campaign may start one more evaluation before it hears.
    while running := ask_to_stop(store, job):
        asked |= dict.fromkeys(running)
        if time.monotonic() > deadline:
            raise VeroError(
                f"{', '.join(running)} did not stop in {PATIENCE_SECONDS:g} s. The request stands; killing the "
                "process is safe too, and loses only the trials in flight.",
                "still_running",
            )
        time.sleep(_POLL_SECONDS)
    return list(asked)


def ask_to_stop(store: Store, job: Work) -> list[str]:
    # All are listed before any is asked: a job that hears at once ends what it started.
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


def _family(store: Store, job: Work) -> list[tuple[Jobs[Any], dict[str, Any]]]:
    if isinstance(job, Experiment):
        return [(store.experiments, {"id": job.id})]
    if isinstance(job, Campaign):
        return [(store.campaigns, {"id": job.id}), (store.experiments, {"campaign_id": job.id})]
    own = {"study_id": job.id}
    return [(store.studies, {"id": job.id}), (store.campaigns, own), (store.experiments, own)]
