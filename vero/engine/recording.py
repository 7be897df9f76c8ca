"""Stores a finished trial, and adds up an experiment's trials when it is complete."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from vero.engine.fingerprint import record_fingerprint, trial_fingerprint
from vero.engine.missing_files import left_out_notice
from vero.records.categories import labels_of
from vero.records.trial import MARKS, Output, TrialRecord, TrialRequest, TrialResult
from vero.records.units import Outcome, Tally, means_and_sizes, task_scores, units_of
from vero.sandbox.protocol import COLD_START, PARTLY_WARM_START
from vero.store.notices import add_notices
from vero.store.rows import KEY
from vero.store.store import Store
from vero.store.tables import Experiment, JobEnding
from vero.system.text import clip

ROW_CHARACTERS = 10_000
"""The most of an answer or of feedback that the database keeps. The trial's artifact has all of it."""


def record_trial(
    store: Store,
    experiment: Experiment,
    request: TrialRequest,
    result: TrialResult,
    run: str,
    capped: bool,
    marks: Mapping[str, bool] | None = None,
) -> None:
    trial = trial_values(store, experiment, request, result, run, capped)
    trial.update(dict.fromkeys(MARKS, False), **(marks or {}))
    # If only the verifier ran this time, the agent's calls, cap and marks are those of the earlier try.
    if request.output and (earlier := store.trials.one(**{name: trial[name] for name in KEY})):
        trial.update({name: getattr(earlier, name) for name in ("run", "capped", *MARKS)})
    if result.output:
        record_fingerprint(store, experiment, trial_fingerprint(request.task, result.output.facts))
        for notice in (_cold_start_notice(result.output), left_out_notice(experiment.snapshot, result)):
            if notice and notice not in (known := experiment.notices or []):
                add_notices(store.experiments, experiment.id, [notice])
                experiment.notices = [*known, notice]
    store.trials.record(trial)


def _cold_start_notice(output: Output) -> str | None:
    opening = PARTLY_WARM_START if output.facts.get("start") == "partly warm" else COLD_START
    return f"{opening} {reason}." if (reason := output.facts.get("cold_reason")) else None


def trial_values(
    store: Store, experiment: Experiment, request: TrialRequest, result: TrialResult, run: str, capped: bool
) -> dict[str, Any]:
    """Stores the artifact, and returns the columns of the row that would record it."""
    task, output, grade = request.task, result.output, result.grade
    record = TrialRecord(instruction=task.instruction, targets=task.targets, result=result)
    return {
        "experiment_id": experiment.id,
        "split": task.split,
        "task_id": task.id,
        "attempt": request.attempt,
        "task_digest": task.digest,
        "unit": task.unit,
        "seen_before": task.seen_before,
        "score": grade.score if grade else None,
        "fault": result.fault,
        "answer": _short(store, output.answer) if output else None,
        "feedback": _short(store, _feedback(result)),
        "seconds": output.seconds if output else None,
        "latency": output.latency if output else None,
        "startup": output.startup if output else None,
        "capped": capped,
        "start": str(output.facts["start"]) if output and "start" in output.facts else None,
        "contaminated": task.contaminated_for(experiment.settings.cutoff),
        "tampered": bool(output and output.facts.get("tampering")),
        "metrics": store.artifacts.clean(grade.model_dump()["metrics"]) if grade else {},
        "artifact": store.artifacts.put(record),
        "run": run,
        "labels": store.artifacts.clean(labels_of(task)),
    }


def completion(store: Store, experiment: Experiment) -> JobEnding:
    """The values that mark an experiment complete."""
    trials = store.trials.scores(experiment.id, "seconds")
    scores = task_scores(trials)
    outcomes = Counter(
        (fmean(each), sum(score >= 1 for score in each), len(each)) for each in scores.values()
    )
    means, sizes = means_and_sizes({key: fmean(each) for key, each in scores.items()}, units_of(trials))
    units = [(*kind, count) for kind, count in sorted(Counter(zip(means, sizes, strict=True)).items())]
    seconds = [trial.seconds for trial in trials if trial.seconds is not None]
    tally = Tally(
        score=fmean(map(fmean, scores.values())),
        outcomes=[Outcome(*outcome, tasks) for outcome, tasks in sorted(outcomes.items())],
        seconds=fmean(seconds) if seconds else None,
        cost_usd=cost_of_a_trial(store, experiment.id),
        contaminated=len({(trial.split, trial.task_id) for trial in trials if trial.contaminated}),
        units=units if len(sizes) < len(scores) else None,
    )
    return {"complete": True, "reason": None, "detail": None, "tally": tally}


def cost_of_a_trial(store: Store, experiment_id: int) -> float | None:
    """The mean, as if no call had been reused. Calls are found by their run, so a copied trial's count too."""
    trials = store.calls.usage_by_trial(experiment_id)
    if not trials or any(trial.priced < trial.calls for trial in trials):
        return None
    return round(fmean(trial.dollars or 0.0 for trial in trials), 12)


def stored_output(store: Store, artifact: str) -> Output | None:
    output = store.artifacts.get(artifact, TrialRecord).result.output
    return output if output and output.regradable else None


def _feedback(result: TrialResult) -> str:
    if not result.grade:
        return result.detail or ""
    return f"The agent {result.detail}. {result.grade.feedback}" if result.detail else result.grade.feedback


def _short(store: Store, text: str) -> str:
    # Redacted before it is cut, or the cut could leave half of a secret that no longer matches.
    return clip(store.artifacts.clean(text), ROW_CHARACTERS)
