"""The pages of experiments, trials, comparisons and rankings."""

from pydantic import BaseModel

from vero.api.reports import By
from vero.records.frozen import Frozen
from vero.reports.compare_pages import Direction, OpenedTask
from vero.reports.pages import Pages
from vero.reports.trial_filter import TrialFilter
from vero.system.config import validate
from vero.web.query import Query, Routes


class _Ranking(Frozen):
    by: By


class _Changes(Frozen):
    outcome: Direction | None


def _leaderboard(pages: Pages, query: Query) -> BaseModel:
    """On other pages, `by` is a column of the tasks."""
    by = validate(_Ranking, {"by": query.by or "commit"}, "The address").by
    return pages.leaderboard(by, query.k, query.suite, query.board)


def _experiment(pages: Pages, query: Query) -> BaseModel:
    wanted = query.model_dump(include=set(TrialFilter.model_fields))
    wanted["outcome"] = query.outcome or ("failed" if query.failed else None)
    return pages.experiment(query.name, validate(TrialFilter, wanted, "The address"), query.by)


def _compare(pages: Pages, query: Query) -> BaseModel:
    attempts = query.attempt_a or query.attempt, query.attempt_b or query.attempt
    task = OpenedTask(task_id=query.task, split=query.split, attempts=attempts) if query.task else None
    outcome = validate(_Changes, {"outcome": query.outcome}, "The address").outcome
    return pages.compare(query.a, query.b, task, query.by, outcome)


PAGES: Routes = {
    "/experiments": ("experiments", lambda pages, q: pages.experiments()),
    "/experiments/{name}": ("experiment", _experiment),
    "/experiments/{name}/trial": ("trial", lambda pages, q: pages.trial(q.name, q.task, q.attempt, q.split)),
    "/compare": ("compare", _compare),
    "/compare/choose": ("choose", lambda pages, q: pages.choices(q.a)),
    "/leaderboard": ("leaderboard", _leaderboard),
}
