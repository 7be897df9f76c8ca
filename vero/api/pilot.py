"""Runs a few real trials, so that a first dry run has something to go by."""

from vero.analysis.summary import Summary
from vero.api.common import StrPath
from vero.api.running import run
from vero.engine.inputs import name_in
from vero.engine.plan import Plan
from vero.records.progress import Progress
from vero.records.suite import SplitChoice, shuffled
from vero.suites.given_rows import SuiteLike
from vero.system.errors import VeroError


def run_pilot(
    agent: str,
    suite: SuiteLike,
    plan: Plan,
    split: SplitChoice,
    trials: int,
    home: StrPath | None,
    progress: Progress,
) -> Summary:
    """On train tasks where there are any, so that no held-out one is exposed. The run's caps hold for it."""
    if not isinstance(trials, int) or trials < 1:
        raise VeroError(f"--pilot takes a number of trials, such as 5, not {trials!r}.")
    split = "train" if plan.suite.select("train") else split
    tasks = [name_in(split, task) for task in shuffled(plan.tasks(split))[:trials]]
    progress.say(f"There are no earlier trials to go by, so {len(tasks)} pilot trials run now.")
    once = plan.settings.model_copy(update={"repeat": 1, "limit": None})
    summary = run(agent, suite, once, split=split, task=tasks, home=home, progress=progress)
    if not summary.trials.scored:
        raise VeroError(f"No pilot trial of {summary.id} was scored. {summary.detail or ''}", summary.reason)
    return summary
