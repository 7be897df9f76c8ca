"""Runs one commit at several reasoning efforts, and tells how the score responds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, get_args

from vero.analysis.caveats import is_trusted
from vero.analysis.comparison import Comparison
from vero.analysis.summary import Summary
from vero.api.campaigns import estimate
from vero.api.common import StrPath, complete, open_store, open_view, with_keywords
from vero.api.functions import AgentLike, agent_source
from vero.api.running import Interrupted, open_run, plan_run, result_of
from vero.budget.ledger import Ledger
from vero.campaign.estimate import Estimate
from vero.engine.chosen_tasks import TaskIds
from vero.engine.plan import check_plan
from vero.engine.runner import run_experiment
from vero.records.frozen import Frozen
from vero.records.progress import SILENT, Progress
from vero.records.settings import Effort, RunSettings
from vero.records.suite import SplitChoice
from vero.store.store import Store
from vero.suites.given_rows import SuiteLike
from vero.system.errors import VeroError

_CAPS = {"dollars": "max_cost", "tokens": "max_tokens", "seconds": "max_time", "trials": "max_trials"}


class EffortSweep(Frozen):
    experiments: list[Summary]
    """From the least effort to the most."""
    steps: list[Comparison]
    """Each complete experiment against the one before it."""
    not_run: list[str]
    """The efforts that a cap, a fault or Ctrl-C left out."""


def run_efforts(
    agent: AgentLike,
    suite: SuiteLike,
    efforts: Sequence[str],
    settings: RunSettings | None = None,
    *,
    split: SplitChoice = "all",
    task: TaskIds | None = None,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> EffortSweep:
    """As `run`, once for each effort. The caps hold for all of them together."""
    source, settings = agent_source(agent, with_keywords(RunSettings, settings, keywords))
    ordered = in_order(efforts)
    if not settings.model:
        raise VeroError("An effort is a setting of the agent's model. Pass --model.")
    done: list[Summary] = []
    with open_view(home, unseal) as view:
        first = settings.model_copy(update={"effort": ordered[0]})
        plan, split, chosen = plan_run(view, source, suite, first, split, task, progress)
        plans = [replace(plan, settings=plan.settings.model_copy(update={"effort": e})) for e in ordered]
        for other in plans[1:]:
            complete(check_plan(view.store, other, chosen or plan.tasks(split), SILENT))
        for each in plans:
            caps = _caps_left(view.store, settings, done)
            if any(left <= 0 for left in caps.values()) or (done and done[-1].status != "complete"):
                break
            progress.say(f"At effort {each.settings.effort}:")
            each = replace(each, settings=each.settings.model_copy(update=caps))
            experiment = open_run(view.store, each, split, chosen)
            work = run_experiment(view.store, experiment.id, progress, plan.suite, fingerprinted=True)
            try:
                done.append(result_of(view, experiment, work))
            except Interrupted as interrupted:
                done.append(interrupted.summary)
                break
        whole = [view.experiment(each.id) for each in done if each.status == "complete"]
        steps = [_as_step(view.compare(a, b)) for a, b in pairwise(whole)]
    return EffortSweep(experiments=done, steps=steps, not_run=ordered[len(done) :])


def _as_step(comparison: Comparison) -> Comparison:
    """The effort is what a step measures, so that it differs casts no doubt."""
    if comparison.stale != ["model"]:  # The effort is part of that input.
        return comparison
    caveats = [each for each in comparison.caveats if each.code != "stale"]
    return comparison.model_copy(update={"caveats": caveats, "trusted": is_trusted(caveats)})


def estimate_efforts(
    agent: AgentLike,
    suite: SuiteLike,
    efforts: Sequence[str],
    settings: RunSettings | None = None,
    *,
    split: SplitChoice = "all",
    task: TaskIds | None = None,
    pilot: int | None = None,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> dict[str, Estimate]:
    """As `estimate`, once for each effort. The caps hold for all of their pilots together."""
    settings = with_keywords(RunSettings, settings, keywords)
    found: dict[str, Estimate] = {}
    for effort in in_order(efforts):
        caps = {}
        if pilots := [each.pilot for each in found.values() if each.pilot]:
            with open_store(home) as store:
                caps = _caps_left(store, settings, pilots)
        if any(left <= 0 for left in caps.values()):
            progress.say(f"A cap is spent, so no pilot runs at effort {effort}.")
            caps, pilot = {}, None
        own = settings.model_copy(update={"effort": effort, **caps})
        found[effort] = estimate(
            agent, suite, own, split=split, task=task, pilot=pilot, home=home, progress=progress
        )
    return found


def in_order(efforts: Sequence[str]) -> list[str]:
    """Each once, the least first. One may be several, with commas."""
    names = [name.strip() for each in efforts for name in each.split(",")]
    given = {with_keywords(RunSettings, None, {"effort": name}).effort for name in names}
    if not given:
        raise VeroError("Give at least one effort, such as low or high.")
    return [name for name in get_args(Effort) if name in given]


def _caps_left(store: Store, settings: RunSettings, done: list[Summary]) -> dict[str, float]:
    """By the ledger, which also counts the worst case of a call whose reply was lost."""
    used: dict[str, float] = {"trials": sum((each.trials.total or 0) - (each.copied or 0) for each in done)}
    for balance in Ledger(store).balances(*(each.id for each in done)):
        used[balance.resource] = used.get(balance.resource, 0) + balance.used
    return {
        flag: cap - used.get(resource, 0)
        for resource, flag in _CAPS.items()
        if (cap := getattr(settings, flag)) is not None
    }
