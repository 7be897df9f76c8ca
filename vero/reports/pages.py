"""What each page holds. The JSON API, the dashboard and the reports all show these same values."""

from typing import Any

from vero.analysis.comparison import Comparison
from vero.analysis.leaderboard import Board, By, board, rankable
from vero.analysis.summary import Summary
from vero.analysis.trace import Trace, TrialSummary, trace
from vero.campaign.breakdowns import comparison_by, summary_by
from vero.records.frozen import Frozen
from vero.records.goal import SCORE
from vero.reports.campaign_pages import CampaignPages
from vero.reports.paging import Paging as Paging
from vero.store.tables import Experiment
from vero.system.errors import Refusal, VeroError
from vero.system.text import clip
from vero.versioning.command import GitFailed
from vero.versioning.mirror import Mirror

ROWS = 20
TRIAL_ROWS = 100
BOARDS = 4
DIFF_CHARACTERS = 200_000


class ExperimentsPage(Frozen):
    experiments: list[Summary]
    paging: Paging


class ExperimentPage(Frozen):
    experiment: Summary
    results: list[TrialSummary]
    sealed: str | None
    """Why there are no results, if they are held out."""
    paging: Paging


class TrialPage(Frozen):
    experiment: Summary
    trace: Trace
    feedback: list[dict[str, Any]]


class ComparePage(Frozen):
    a: Summary
    b: Summary
    comparison: Comparison
    seconds: tuple[float | None, float | None]
    """For one trial of each."""
    diff: str | None
    """None if either commit is not in this machine's mirror."""
    traces: tuple[Trace, Trace] | None


class LeaderboardPage(Frozen):
    by: By
    boards: list[Board]
    paging: Paging


class Pages(CampaignPages):
    def experiments(self) -> ExperimentsPage:
        paging, rows = self._slice(self.view.store.experiments.count(), ROWS)
        found = self.view.experiments(newest_first=True, **rows)
        return ExperimentsPage(experiments=[self.view.summary(each) for each in found], paging=paging)

    def experiment(self, name: str, failed: bool = False, by: str | None = None) -> ExperimentPage:
        view, experiment = self.view, self.view.experiment(name)
        summary = summary_by(view, experiment, by)
        try:
            view.require_everything(experiment)
        except Refusal as refusal:
            return ExperimentPage(
                experiment=summary, results=[], sealed=refusal.message, paging=Paging.of(1, 0, 1)
            )
        keys = view.store.trials.columns(
            "split", "task_id", "attempt", "score", "id", experiment_id=experiment.id
        )
        ids = [key.id for key in sorted(keys, key=lambda key: key[:3]) if not failed or (key.score or 0) < 1]
        paging, rows = self._slice(len(ids), TRIAL_ROWS)
        ids = ids[rows["skip"] :][: rows["first"]]
        trials = {trial.id: trial for trial in view.trials(experiment, **({} if self.whole else {"id": ids}))}
        results = [TrialSummary.of(trials[key]) for key in ids]
        return ExperimentPage(experiment=summary, results=results, sealed=None, paging=paging)

    def trial(self, name: str, task: str, attempt: int | None = None, split: str | None = None) -> TrialPage:
        experiment = self.view.experiment(name)
        trial = self.view.trial(experiment, task, attempt, split)
        notes = self.view.store.notes.find(trial_id=trial.id)
        return TrialPage(
            experiment=self.view.summary(experiment),
            trace=trace(self.view.store, trial),
            feedback=[note.model_dump(include={"rating", "text", "created_at"}) for note in notes],
        )

    def compare(self, a: str, b: str, task: str | None = None, by: str | None = None) -> ComparePage:
        view = self.view
        first, second = view.experiment(a), view.experiment(b)
        try:
            diff = clip(Mirror(view.store.home).diff(first.commit, second.commit), DIFF_CHARACTERS)
        except GitFailed:
            diff = None
        of_one_campaign = first.campaign_id if first.campaign_id == second.campaign_id else None
        goal = view.store.campaigns.get(of_one_campaign).rules if of_one_campaign else SCORE
        return ComparePage(
            a=view.summary(first),
            b=view.summary(second),
            comparison=comparison_by(view, first, second, by, goal),
            seconds=(self._seconds(first), self._seconds(second)),
            diff=diff,
            traces=(view.trace(first, task), view.trace(second, task)) if task else None,
        )

    def leaderboard(
        self, by: By = "commit", k: int | None = None, suite: str | None = None
    ) -> LeaderboardPage:
        if k is not None and k < 1:
            raise VeroError("k counts attempts, so it is 1 or more.")
        store = self.view.store
        groups = rankable(store, self.view.shows_all, suite)
        paging, rows = self._slice(len(groups), BOARDS)
        boards = [
            board(store, group, by, k, None if self.whole else ROWS)
            for group in groups[rows["skip"] :][: rows["first"]]
        ]
        return LeaderboardPage(by=by, boards=boards, paging=paging)

    def _seconds(self, experiment: Experiment) -> float | None:
        known = experiment.complete and self.view.shows_all(experiment)
        return experiment.tally.seconds if known and experiment.tally else None
