"""Reports, rankings, and the pages that the dashboard and `vero watch` show."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vero.analysis.calibration import Calibration
from vero.analysis.calibration import calibrate as build_calibration
from vero.analysis.leaderboard import Board, By, Matrix
from vero.analysis.leaderboard import Entry as Entry
from vero.analysis.leaderboard import matrix as build_matrix
from vero.api.common import Ref, id_of, open_store, open_view
from vero.api.notes import require_content
from vero.campaign.disclosure import ResultsView
from vero.drivers.registry import shipped_optimizers
from vero.gateway.models import SYNTHETIC, canonical
from vero.reports.files import Report, replay_of, report_on, with_tasks
from vero.reports.pages import Pages
from vero.store.store import Store
from vero.store.tables import Note


def report(
    name: Ref, other: Ref | None = None, *, by: str | None = None, tasks: bool = False, unseal: bool = False
) -> Report:
    """A report on an experiment, a campaign or a study; with `other`, a comparison of two experiments.

    `tasks` adds each task's input, target and columns to its CSV form.
    """
    with open_view(unseal=unseal) as view:
        made = report_on(view, id_of(name, view.store), id_of(other, view.store) if other else None, by)
        return with_tasks(view, made) if tasks else made


def replay(name: Ref, *, unseal: bool = False) -> Report:
    """An experiment's report with the trace of each trial."""
    with open_view(unseal=unseal) as view:
        return replay_of(view, id_of(name, view.store))


def leaderboard(
    suite: str | None = None, *, by: By = "commit", k: int | None = None, unseal: bool = False
) -> list[Board]:
    """Ranks complete experiments: one board for each set of tasks."""
    with open_view(unseal=unseal) as view:
        return Pages(view, whole=True).leaderboard(by, k, suite).boards


def calibrate(suite: str | None = None, *, unseal: bool = False) -> Calibration:
    """Each task's difficulty, as the stored experiments measured it."""
    with open_view(unseal=unseal) as view:
        return build_calibration(view.store, view.shows_all, suite)


def matrix(
    name: Ref, models: Sequence[str] = (), efforts: Sequence[str] = (), *, unseal: bool = False
) -> Matrix:
    """The scores of an experiment's commit by model and effort. `models` and `efforts` add rows and columns."""
    with open_view(unseal=unseal) as view:
        view.require_everything(like := view.experiment(id_of(name, view.store)))
        return build_matrix(view.store, view.shows_all, like, list(map(canonical, models)), list(efforts))


@dataclass(frozen=True)
class LiveResults:
    """For a front end that keeps running. Each read sees the campaigns that are open at that moment."""

    _store: Store
    _unseal: bool = False

    @property
    def home(self) -> Path:
        return self._store.home.root

    def pages(self, page: int = 1) -> Pages:
        return Pages(ResultsView(self._store, unseal=self._unseal), page)

    def report(self, name: str, other: str | None, by: str | None = None, tasks: bool = False) -> Report:
        view = self.pages().view
        made = report_on(view, name, other, by)
        return with_tasks(view, made) if tasks else made

    def replay(self, name: str) -> Report:
        return replay_of(self.pages().view, name)

    def suggestions(self) -> dict[str, list[str]]:
        """By flag, values that a form may offer: those of recent work, and the optimizers that vero ships."""
        recent = self._store.experiments.find(newest_first=True, first=50)
        found: dict[str, Sequence[object]] = {
            "agent": [each.snapshot.folder for each in recent],
            "suite": [each.suite_source for each in recent],
            "model": [*(each.settings.model for each in recent), SYNTHETIC],
            "optimizer": list(shipped_optimizers()),
        }
        return {name: list(dict.fromkeys(str(v) for v in values if v)) for name, values in found.items()}

    def add_feedback(
        self, name: str, task: str, attempt: int | None, split: str | None, rating: int | None, text: str
    ) -> dict[str, object]:
        """Stores a person's note on one trial of the experiment `name`."""
        require_content(rating, text)
        store, view = self._store, self.pages().view
        trial = view.trial(view.experiment(name), task, attempt, split)
        note = store.notes.add(Note(trial_id=trial.id, rating=rating, text=store.artifacts.clean(text)))
        return note.model_dump(include={"id", "rating", "text", "created_at"})


@contextmanager
def live_results(*, unseal: bool = False) -> Iterator[LiveResults]:
    with open_store() as store:
        yield LiveResults(store, unseal)
