"""Deletes experiments, campaigns and studies from the database."""

from collections.abc import Sequence
from typing import Any

from vero.archive.export import parts_of
from vero.campaign.wear import NO_EXPOSURE, verdict_drawn_from
from vero.engine.jobs import Leased, busy
from vero.maintenance.worktrees import edits_by_folder
from vero.store.rows import Jobs, batches
from vero.store.store import Store
from vero.store.tables import Campaign, CheckJob, DeletedJob, Experiment
from vero.studies.ablation import ablation_owner
from vero.system.errors import Refusal
from vero.system.text import first_few


def deletable(store: Store, named: Sequence[Leased]) -> list[Leased]:
    """The jobs with all their parts, each before whatever it refers to. Raises if any of them must stay."""
    jobs = {job.name: job for whole in named for job in _with_parts(store, whole)}
    for check in store.checks.find():
        if not jobs.keys().isdisjoint((f"e{check.base_id}", f"e{check.change_id}")):
            jobs[check.name] = check
    for job in jobs.values():
        _require_whole(job, jobs)
    for job in jobs.values():
        if job.running:
            raise busy(job.name)
        if isinstance(job, Campaign):
            _require_closed_and_saved(store, job)
    _require_unused(store, [job.id for job in jobs.values() if isinstance(job, Experiment)])
    return sorted(jobs.values(), key=lambda job: ("kecs".index(job.name[0]), -job.id))


def delete_jobs(store: Store, named: Sequence[Leased]) -> list[Leased]:
    """All of them or none. Their files are then unused, and `space.free_space` removes them."""
    with store.transaction():
        jobs = deletable(store, [_table_of(store, job).get(job.id) for job in named])
        for job in jobs:
            store.deleted_jobs.add(_record_of(store, job))
        for job in jobs:
            store.accounts.delete(owner=job.name)
            if isinstance(job, Experiment):
                _delete_trials(store, job)
            elif isinstance(job, Campaign):
                store.accounts.delete(owner=ablation_owner(job))
                store.calls.delete(campaign_id=job.id)
                store.steps.delete(campaign_id=job.id)
            _table_of(store, job).delete(id=job.id)
    return jobs


def _table_of(store: Store, job: Leased) -> Jobs[Any]:
    table: Jobs[Any] = getattr(store, str(job.__tablename__))
    return table


def _with_parts(store: Store, job: Leased) -> list[Leased]:
    parts: Sequence[Leased] = (
        store.experiments.find(id=(job.base_id, job.change_id))
        if isinstance(job, CheckJob)
        else parts_of(store, job)
    )
    return [job, *(each for part in parts for each in _with_parts(store, part))]


def _require_whole(job: Leased, jobs: dict[str, Leased]) -> None:
    """A verdict or a study's table would change if one of its results were taken away."""
    for letter, column in (("s", "study_id"), ("c", "campaign_id")):
        if (number := getattr(job, column, None)) and (whole := f"{letter}{number}") not in jobs:
            raise Refusal(
                f"{job.name} is part of {whole}, whose results rest on it. `vero delete {whole}` removes both.",
                "in_use",
            )


def _require_closed_and_saved(store: Store, campaign: Campaign) -> None:
    if campaign.state != "closed":
        raise Refusal(
            f"{campaign.name} is open. Close it first, with `vero campaign finish {campaign.name}` or "
            f"`vero campaign abandon {campaign.name}`.",
            "campaign_open",
        )
    for folder, edits in edits_by_folder(store, campaign).items():
        raise Refusal(
            f"A worktree of {campaign.name} has edits that are in no commit: {first_few(edits, 5)}. Copy what "
            f"you want from {folder}, remove that folder, and delete {campaign.name} again.",
            "unsaved_edits",
        )


def _require_unused(store: Store, ids: list[int]) -> None:
    users: set[int] = set()
    for batch in batches(ids):
        users |= store.experiments.distinct("id", parent_id=batch)
        users |= store.trials.distinct("experiment_id", copied_from=batch)
    if names := [f"e{number}" for number in sorted(users.difference(ids))]:
        raise Refusal(
            f"{first_few(names, 8)} reran or reused trials that would be deleted. Name "
            f"{'it' if len(names) == 1 else 'them'} too, or keep both.",
            "in_use",
        )


def _record_of(store: Store, job: Leased) -> DeletedJob:
    record = DeletedJob(kind=str(job.__tablename__), job_id=job.id, uid=job.uid)
    if isinstance(job, Experiment) and job.purpose not in NO_EXPOSURE:
        record.task_digests = sorted(store.trials.distinct("task_digest", experiment_id=job.id))
        record.verdict = verdict_drawn_from(store, job)
    return record


def _delete_trials(store: Store, experiment: Experiment) -> None:
    for batch in batches(sorted(store.trials.distinct("id", experiment_id=experiment.id))):
        store.notes.delete(trial_id=batch)
        store.past_grades.delete(trial_id=batch)
    store.trials.delete(experiment_id=experiment.id)
    store.calls.delete(experiment_id=experiment.id)
