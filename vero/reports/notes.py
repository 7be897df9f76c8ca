"""People's notes on trials, as pages and reports show them, and rated trials as cases for `check-grader`."""

from collections.abc import Iterable, Sequence
from typing import Any

from vero.analysis.groups import tasks_now
from vero.campaign.disclosure import ResultsView
from vero.records.frozen import Frozen
from vero.records.trial import TrialRecord
from vero.store.tables import Experiment
from vero.suites.tabular.files.rows import plain_name
from vero.system.errors import VeroError


class NoteView(Frozen):
    id: int
    experiment: str
    split: str
    task_id: str
    attempt: int
    rating: int | None
    """1 if the person judged the answer right, and -1 if wrong."""
    text: str
    created_at: float

    @property
    def trial_key(self) -> tuple[str, str, int]:
        return self.split, self.task_id, self.attempt


def notes_on(view: ResultsView, experiments: Iterable[Experiment]) -> list[NoteView]:
    """Oldest first. A note may quote its task, so those on held-out trials are left out."""
    known = {each.id: each for each in experiments}
    return [
        NoteView(
            **note.model_dump(exclude={"trial_id"}),
            **trial.model_dump(include={"split", "task_id", "attempt"}),
            experiment=known[trial.experiment_id].name,
        )
        for note, trial in view.store.notes.with_trials(list(known))
        if view.shows_all(known[trial.experiment_id])
    ]


def by_trial(notes: Sequence[NoteView]) -> dict[tuple[str, str, int], list[NoteView]]:
    """Of one experiment."""
    found: dict[tuple[str, str, int], list[NoteView]] = {}
    for note in notes:
        found.setdefault(note.trial_key, []).append(note)
    return found


def rating_word(notes: Sequence[NoteView]) -> str:
    """Of one trial's notes, the latest that has a rating decides."""
    rating = next((note.rating for note in reversed(notes) if note.rating), None)
    return {1: "good", -1: "bad", None: ""}[rating]


def note_columns(notes: Sequence[NoteView]) -> dict[str, str]:
    return {"note_rating": rating_word(notes), "note_text": "\n".join(filter(None, (n.text for n in notes)))}


def grader_cases(view: ResultsView, experiment: Experiment) -> list[dict[str, Any]]:
    """One for each rated trial. It has the task's own columns too, from which a rubric takes its criteria."""
    view.require_everything(experiment)
    rated = {
        key: word for key, own in by_trial(notes_on(view, [experiment])).items() if (word := rating_word(own))
    }
    if not rated:
        raise VeroError(f"No trial of {experiment.name} is rated. Rate some on their pages in `vero serve`.")
    artifacts, now, cases = view.store.artifacts, tasks_now(experiment), []
    for (split, task_id, attempt), word in rated.items():
        trial = view.trial(experiment, task_id, attempt, split)
        record, task = artifacts.get(trial.artifact, TrialRecord), now.get((split, task_id))
        case = {
            "id": f"{experiment.name}/{split}/{task_id}/{attempt}",
            "input": record.instruction,
            "response": record.result.output.answer if record.result.output else "",
            "target": list(record.targets),
            "label": "pass" if word == "good" else "fail",
        }
        own = (
            artifacts.clean(task.fields) if task and task.digest == trial.task_digest else trial.labels or {}
        )
        cases.append(case | {name: value for name, value in own.items() if plain_name(name) not in case})
    return cases
