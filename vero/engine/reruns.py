"""Experiments that build on earlier ones, in ways that cannot turn a second try into a score."""

from typing import Any

from vero.engine.fingerprint import Fingerprint, fingerprint_for_task, fingerprint_of, record_fingerprint
from vero.engine.inputs import current_suite, name_in, tasks_of
from vero.engine.plan import Plan
from vero.engine.recording import completion
from vero.records.stop_reason import StopReason
from vero.records.suite import Task, tasks_digest
from vero.store.rows import KEY, batches
from vero.store.store import Store
from vero.store.tables import Experiment, Trial
from vero.system.errors import VeroError

_TRIAL_KEY = ("split", "task_id", "task_digest", "attempt")
_OF_THE_RUN = (
    *("commit", "source_commit", "snapshot", "agent", "suite", "suite_source", "suite_digest", "split"),
    *("settings", "inputs", "facts", "payer", "campaign_id"),
)


def fresh_trials(
    store: Store,
    tasks: list[Task],
    attempts: int,
    sources: list[Experiment],
    present: Fingerprint | None = None,
) -> list[int]:
    """For each attempt at each unchanged task, the id of the first trial that was scored: never the best.

    Without `present`, images and dependencies are taken to be unchanged.
    """
    first: dict[tuple[object, ...], int] = {}
    for source in sorted(sources, key=lambda source: source.id):
        found = fingerprint_of(source)
        wanted = {
            (task.split, task.id, task.digest)
            for task in tasks
            if present is None or not found or fingerprint_for_task(task, found).items() <= present.items()
        }
        for trial_id, score, *key in store.trials.columns(
            "id", "score", *_TRIAL_KEY, experiment_id=source.id
        ):
            if score is not None and tuple(key[:3]) in wanted and key[3] <= attempts:
                first.setdefault(tuple(key), trial_id)
    return list(first.values())


def copy_fresh_trials(
    store: Store, experiment: Experiment, tasks: list[Task], sources: list[Experiment], present: Fingerprint
) -> None:
    """Copies the trials that `--only-missing` may reuse. `present` is from `resolve_fingerprint`."""
    if not sources:
        return
    with store.transaction():
        # A regrade may have changed a source since it was chosen.
        sources = [
            s for s in store.experiments.lock(id=[s.id for s in sources]) if s.inputs == experiment.inputs
        ]
        if ids := fresh_trials(store, tasks, experiment.attempts, sources, present):
            record_fingerprint(store, experiment, present)
        by_id = {(task.split, task.id): task for task in tasks}
        own = set(map(tuple, store.trials.columns(*KEY[1:], experiment_id=experiment.id)))
        for batch in batches(ids):
            for trial in store.trials.find(id=batch):
                if (trial.split, trial.task_id, trial.attempt) in own:  # It has grown since an earlier copy.
                    continue
                copy = Trial(**trial.model_dump(exclude={"id"}))
                copy.experiment_id, copy.copied_from = experiment.id, trial.copied_from or trial.experiment_id
                task = by_id[trial.split, trial.task_id]
                copy.unit, copy.seen_before = task.unit, task.seen_before
                copy.contaminated = task.contaminated_for(experiment.settings.cutoff)
                store.trials.add(copy)


def set_aside(store: Store, parent: Experiment, tasks: list[Task], kept: int) -> Experiment | None:
    """Moves the attempts after the first `kept`, and their calls, to an experiment that counts in no score.

    There they are numbered from 1. None if there are none. Call it inside a transaction.
    """
    later = range(kept + 1, parent.attempts + 1)
    if not (trials := store.trials.columns("id", *KEY[1:], experiment_id=parent.id, attempt=later)):
        return None
    tried = {(trial.split, trial.task_id) for trial in trials}
    tasks = [task for task in tasks if (task.split, task.id) in tried]
    own: dict[str, Any] = {
        "parent_id": parent.id,
        "purpose": "set_aside",
        "message": f"Added attempts of {parent.name} that count in no score",
        "task_ids": [name_in(parent.split, task) for task in tasks],
        "tasks": len(tasks),
        "tasks_digest": tasks_digest(tasks),
        "attempts": len(later),
        "reason": StopReason.STOPPED,
    }
    shared = {name: getattr(parent, name) for name in _OF_THE_RUN}
    aside = store.experiments.add(Experiment(**shared, **own))
    calls = store.calls.columns("id", "attempt", experiment_id=parent.id, attempt=later)
    for table, rows in ((store.trials, trials), (store.calls, calls)):
        for row in rows:
            table.update(row.id, experiment_id=aside.id, attempt=row.attempt - kept)
    if store.trials.scored(aside.id) == aside.total:
        store.experiments.update(aside.id, **completion(store, aside))
    return aside


def rerun_of(parent: Experiment, trials: list[Trial]) -> Experiment:
    """The row for a second try at each task that had an attempt under full marks. It is not yet stored."""
    failed = {(trial.split, trial.task_id) for trial in trials if trial.score is not None and trial.score < 1}
    if not failed:
        unscored = "" if parent.complete else f" `vero resume {parent.name}` runs what is unscored."
        raise VeroError(f"No scored trial of {parent.name} failed.{unscored}", "nothing_to_rerun")
    suite = current_suite(parent)
    chosen = [task for task in tasks_of(parent, suite) if (task.split, task.id) in failed]
    settings = parent.settings.model_copy(update={"reuse_calls": False, "only_missing": False})
    return Plan(parent.snapshot, parent.agent, suite, settings).experiment(
        parent.split, chosen, parent_id=parent.id
    )
