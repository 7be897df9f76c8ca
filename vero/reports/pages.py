"""What each page holds. The JSON API, the dashboard and the reports all show these same values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from vero.analysis.groups import categories
from vero.analysis.leaderboard import Board, By, board, board_id, by_entry, rankable, told_apart
from vero.analysis.summary import Summary
from vero.analysis.trace import Trace, TrialSummary, trace
from vero.campaign.breakdowns import summary_by
from vero.records.frozen import Frozen
from vero.reports.campaign_pages import CampaignPages
from vero.reports.compare_pages import Attempt, ComparePages, attempts_of
from vero.reports.notes import NoteView, by_trial, notes_on
from vero.reports.paging import Paging as Paging
from vero.reports.questions import previews, questions_of
from vero.reports.trial_filter import TrialFilter
from vero.system.errors import Refusal, VeroError

ROWS = 20
TRIAL_ROWS = 100
EVENTS = 400
BOARDS = 4
EVERY_TRIAL = TrialFilter()


class ExperimentsPage(Frozen):
    experiments: list[Summary]
    paging: Paging
    note_counts: Mapping[str, int] = {}


class ExperimentPage(Frozen):
    experiment: Summary
    results: list[TrialSummary]
    sealed: str | None
    """Why there are no results, if they are held out."""
    paging: Paging
    questions: Sequence[str | None] = ()
    """The start of each result's question."""
    matches: int | None = None
    """How many trials pass the filter, on all pages. None if they are held out."""
    categories: Sequence[str] = ()
    columns: Sequence[str] = ()
    """The values of `category` and of `by` that are worth offering."""
    notes: Sequence[NoteView] = ()
    """All of the experiment's, whichever trials are listed."""


class TrialPage(Frozen):
    experiment: Summary
    trace: Trace
    feedback: list[dict[str, Any]]
    attempts: Sequence[Attempt] = ()
    """All of the experiment's at this task."""
    notes: Sequence[NoteView] = ()
    paging: Paging = Paging.of(1, 0, 1)
    events: tuple[int, int | None] = (0, None)
    """The start and the end of the part of the trace's events that this page shows. `trace` is whole."""


class LeaderboardPage(Frozen):
    by: By
    boards: list[Board]
    paging: Paging


class Pages(CampaignPages, ComparePages):
    def experiments(self) -> ExperimentsPage:
        paging, rows = self._slice(self.view.store.experiments.count(), ROWS)
        found = self.view.experiments(newest_first=True, **rows)
        return ExperimentsPage(
            experiments=[self.view.summary(each) for each in found],
            paging=paging,
            note_counts=Counter(note.experiment for note in notes_on(self.view, found)),
        )

    def experiment(
        self, name: str, wanted: TrialFilter = EVERY_TRIAL, by: str | None = None
    ) -> ExperimentPage:
        """For held-out trials the page is the same whatever is wanted."""
        view, experiment = self.view, self.view.experiment(name)
        summary = summary_by(view, experiment, by)
        try:
            view.require_everything(experiment)
        except Refusal as refusal:
            return ExperimentPage(
                experiment=summary, results=[], sealed=refusal.message, paging=Paging.of(1, 0, 1)
            )
        known = categories(view.store, experiment, by)
        matches = wanted.matches(view, experiment, known)
        paging, rows = self._slice(len(matches), TRIAL_ROWS)
        listed = matches[rows["skip"] :][: rows["first"]]
        ids = [row.id for row in listed]
        trials = {trial.id: trial for trial in view.trials(experiment, **({} if self.whole else {"id": ids}))}
        return ExperimentPage(
            experiment=summary,
            results=[TrialSummary.of(trials[key]) for key in ids],
            sealed=None,
            notes=notes_on(view, [experiment]),
            paging=paging,
            questions=[] if self.whole else previews(questions_of(view, experiment, listed)),
            matches=len(matches),
            categories=[*known.tasks],
            columns=known.columns,
        )

    def trial(self, name: str, task: str, attempt: int | None = None, split: str | None = None) -> TrialPage:
        experiment = self.view.experiment(name)
        trial = self.view.trial(experiment, task, attempt, split)
        notes = by_trial(notes_on(self.view, [experiment])).get(
            (trial.split, trial.task_id, trial.attempt), []
        )
        whole = trace(self.view.store, trial)
        paging, part = self._slice(len(whole.events()), EVENTS)
        return TrialPage(
            experiment=self.view.summary(experiment),
            trace=whole,
            paging=paging,
            events=(part["skip"], part["skip"] + part["first"]),
            attempts=attempts_of(self.view.trials(experiment, split=trial.split, task_id=trial.task_id)),
            notes=notes,
            feedback=[note.model_dump(include={"rating", "text", "created_at"}) for note in notes],
        )

    def leaderboard(
        self, by: By = "commit", k: int | None = None, suite: str | None = None, only: str | None = None
    ) -> LeaderboardPage:
        """Pages through the boards, or through the entries of the one whose id is `only`."""
        if k is not None and k < 1:
            raise VeroError("k counts attempts, so it is 1 or more.")
        store = self.view.store
        groups = rankable(store, self.view.shows_all, suite)
        if only:
            if not (group := next((each for each in groups if board_id(each) == only), None)):
                raise VeroError("There is no such board now. The leaderboard lists them.", "not_found")
            paging, rows = self._slice(len(by_entry(group, by)), ROWS)
            boards = [board(store, group, by, k, rows["first"], rows["skip"])]
        else:
            paging, rows = self._slice(len(groups), BOARDS)
            top = None if self.whole else ROWS
            boards = [board(store, group, by, k, top) for group in groups[rows["skip"] :][: rows["first"]]]
        return LeaderboardPage(by=by, boards=[told_apart(store, b, groups) for b in boards], paging=paging)
