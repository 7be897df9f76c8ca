"""The pages of experiments, trials, comparisons and rankings."""

from vero.api.reports import By
from vero.records.frozen import Frozen
from vero.system.config import validate
from vero.web.query import Query, Routes


class _Ranking(Frozen):
    by: By


def _ranked_by(query: Query) -> By:
    """On other pages, `by` is a column of the tasks."""
    return validate(_Ranking, {"by": query.by or "commit"}, "The address").by


PAGES: Routes = {
    "/experiments": ("experiments", lambda pages, q: pages.experiments()),
    "/experiments/{name}": ("experiment", lambda pages, q: pages.experiment(q.name, q.failed, q.by)),
    "/experiments/{name}/trial": ("trial", lambda pages, q: pages.trial(q.name, q.task, q.attempt, q.split)),
    "/compare": ("compare", lambda pages, q: pages.compare(q.a, q.b, q.task, q.by)),
    "/leaderboard": ("leaderboard", lambda pages, q: pages.leaderboard(_ranked_by(q), q.k, q.suite)),
}
