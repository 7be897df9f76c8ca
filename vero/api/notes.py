"""Changes people's notes, and exports rated trials."""

import json
from typing import Any

from vero.api.common import Ref, StrPath, id_of, open_view
from vero.campaign.disclosure import ResultsView
from vero.reports.notes import grader_cases
from vero.system.errors import VeroError


def edit(note: int, rating: int | None, text: str, *, view: ResultsView) -> None:
    require_content(rating, text)
    _require_visible(view, note)
    view.store.notes.update(note, rating=rating, text=view.store.artifacts.clean(text))


def delete(note: int, *, view: ResultsView) -> None:
    _require_visible(view, note)
    view.store.notes.delete(id=note)


def cases(*names: Ref, unseal: bool = False, home: StrPath | None = None) -> list[dict[str, Any]]:
    """The rated trials of these experiments, as cases for `vero check-grader`."""
    with open_view(home, unseal) as view:
        found = {(each := view.experiment(id_of(name, view.store))).id: each for name in names}
        return [case for experiment in found.values() for case in grader_cases(view, experiment)]


def cases_file(view: ResultsView, name: str) -> str:
    return as_lines(grader_cases(view, view.experiment(name)))


def as_lines(cases: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(case) + "\n" for case in cases)


def require_content(rating: int | None, text: str) -> None:
    if not (rating or text.strip()):
        raise VeroError("A note needs some text, or a rating.")


def _require_visible(view: ResultsView, number: int) -> None:
    store = view.store
    if not ((note := store.notes.one(id=number)) and (trial := store.trials.one(id=note.trial_id))):
        raise VeroError(f"There is no note {number}. It may have been deleted.", "not_found")
    view.require_everything(store.experiments.get(trial.experiment_id))
