"""Resumes unfinished experiments, under the rules with which they began."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from vero.campaign.disclosure import ResultsView
from vero.campaign.evaluation import plan_of, run_evaluation
from vero.engine.inputs import Stale, current_suite, inputs_of, tasks_of
from vero.engine.jobs import (
    Busy,
    busy,
    lease_job,
    recording_halt,
    start_worker,
    stopping_together,
)
from vero.engine.plan import Plan, check_models, needs_of, open_accounts
from vero.engine.regrade import regrade_campaign
from vero.gateway.gateway import Gateway
from vero.records.progress import Progress
from vero.records.settings import RunSettings
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, JobEnding
from vero.system.errors import Refusal, VeroError

_CHANGEABLE = {"concurrency", "max_cost", "max_trials", "max_tokens", "max_time"}


@asynccontextmanager
async def lease_campaign(store: Store, campaign: Campaign) -> AsyncIterator[JobEnding]:
    """Leases a campaign to this process, and passes a stop or Ctrl-C on to its evaluations' workers."""
    async with lease_job(store.campaigns, campaign.id) as ending:
        with recording_halt(store, ending), stopping_together(store, campaign):
            yield ending


async def resume_experiment(store: Store, experiment_id: int, progress: Progress) -> Experiment:
    experiment = store.experiments.get(experiment_id)
    if experiment.complete:
        return experiment
    if experiment.campaign_id:
        _require_resumable(store.campaigns.get(experiment.campaign_id), experiment)
    experiment = await run_evaluation(store, experiment.id, progress)
    if experiment.reason == StopReason.STALE_ENVIRONMENT:
        raise Stale(str(experiment.detail))
    return experiment


async def require_models(store: Store, job: Experiment | Campaign) -> None:
    """Raises at once, and before anything is charged, if the job's tasks changed or a model of its has no key."""
    if isinstance(job, Campaign):
        suite = plan_of(job).suite
        tasks = suite.select("all", job.settings.limit)
    else:
        tasks = tasks_of(job, suite := current_suite(job))
    async with Gateway(store) as gateway:
        await check_models(
            gateway, job.settings, needs_of(suite, tasks, job.settings, agent_runs=bool(job.agent))
        )


def resume_elsewhere(store: Store, experiment: Experiment) -> None:
    """As `resume_experiment`, in a process of its own."""
    if experiment.campaign_id:
        _require_resumable(store.campaigns.get(experiment.campaign_id), experiment)
    else:
        ResultsView(store).allow_more(experiment)
    current_suite(experiment)
    start_worker(store, experiment)


async def resume_evaluations(store: Store, campaign: Campaign, progress: Progress) -> None:
    """Finishes the evaluations that were paid for and then cut short, after regrading any whose scorer changed."""
    await regrade_campaign(store, campaign.id, plan_of(campaign).suite, progress)
    for experiment in store.experiments.find(
        campaign_id=campaign.id, purpose=("evaluation", "probe"), complete=False
    ):
        if (experiment.reason or StopReason.INTERRUPTED) in StopReason.CUT_SHORT and not experiment.running:
            with suppress(Busy):
                await run_evaluation(store, experiment.id, progress)


def change_settings(store: Store, experiment: Experiment, changes: RunSettings) -> None:
    """Gives an unfinished experiment the settings that were set in `changes`, if it can still be resumed."""
    given = changes.model_dump(exclude_unset=True, exclude_none=True)
    if fixed := sorted(given.keys() - _CHANGEABLE):
        raise VeroError(f"A resumed experiment keeps its {', '.join(fixed)}. Start a new run to change that.")
    if experiment.campaign_id and changes.caps:
        raise VeroError(
            f"{experiment.name} spends the budget of its campaign. "
            f"Add to that with `vero campaign extend c{experiment.campaign_id}`."
        )
    if experiment.complete:
        return
    if experiment.running:
        raise busy(experiment.name)
    current_suite(experiment)
    if changes.max_cost and store.calls.spend(experiment_id=experiment.id).cost_usd is None:
        raise VeroError(
            f"{experiment.name} used a model with no known price, so it takes no cap in dollars.",
            "unknown_price",
        )
    experiment.settings = experiment.settings.model_copy(update=given)
    with store.transaction():
        store.experiments.update(experiment.id, settings=experiment.settings)
        if not experiment.campaign_id:
            open_accounts(store, experiment)


def reusable_experiments(store: Store, plan: Plan) -> list[Experiment]:
    """Those whose trials `--only-missing` may take: the same files and inputs, not held out, and unbiased.

    A rerun holds only second tries, and a campaign picks its commits for their luck on validation.
    """
    if not plan.settings.only_missing:
        return []
    view, inputs = ResultsView(store), inputs_of(plan.suite, plan.settings, plan.agent)
    return [
        experiment
        for experiment in store.experiments.find(parent_id=None)
        if (experiment.snapshot.tree, experiment.inputs) == (plan.snapshot.tree, inputs)
        and not (experiment.campaign_id and experiment.split == "validation")
        and view.shows_all(experiment)
    ]


def _require_resumable(campaign: Campaign, experiment: Experiment) -> None:
    if campaign.state == "closed":
        raise Refusal(
            f"{experiment.name} is part of {campaign.name}, which is closed and spends no more.",
            "campaign_closed",
        )
    if experiment.reason in StopReason.FINAL:
        raise Refusal(
            f"{experiment.name} was stopped because it could not win, and never runs again.",
            experiment.reason,
        )
    if experiment.reason in StopReason.REFUNDED and not experiment.payer.capped_by_dollars_only:
        raise Refusal(
            f"{experiment.name} could not start, and its evaluation was given back. "
            "Ask for it again with ExperimentRunner_run.",
            experiment.reason,
        )
