"""A whole campaign: start, the optimizer, then finish."""

from dataclasses import replace
from typing import Unpack

from vero.budget.ledger import OverBudget
from vero.budget.timer import timed
from vero.campaign.commits import Commits
from vero.campaign.evaluation import payer_of, plan_of
from vero.campaign.finish import finish_campaign
from vero.campaign.resumption import lease_campaign, resume_evaluations
from vero.campaign.shares import begin_round
from vero.campaign.start import StudyCell, create_campaign, score_baseline
from vero.drivers.protocol import Assignment, ModelOptions, Optimizer
from vero.drivers.registry import make_driver, members_of
from vero.drivers.team import Rounds, form_team
from vero.engine.executor import EXECUTORS
from vero.engine.plan import Plan, needs_of
from vero.gateway.cost_bound import no_price
from vero.gateway.models import SYNTHETIC
from vero.gateway.prices import pricing_of
from vero.records.progress import Progress
from vero.records.settings import CampaignSettings
from vero.records.stop_reason import StopReason
from vero.records.suite import Task
from vero.sandbox.registry import check_images
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.toolsets.catalog import toolbox_for


async def open_campaign(
    store: Store,
    plan: Plan,
    rules: CampaignSettings,
    optimizer: Optimizer | None,
    progress: Progress,
    **cell: Unpack[StudyCell],
) -> Campaign:
    """Checks and stores a campaign. With no optimizer, the user's own will call the tools from outside the sandbox."""
    team = form_team(optimizer, rules, plan.snapshot.commit)
    if optimizer:
        plan = await check_optimizer(store, plan, optimizer)
    described = optimizer.model_dump(mode="json") if optimizer else None
    exposed = not (optimizer and all(make_driver(each).isolated for each in members_of(optimizer)))
    return await create_campaign(
        store, plan, rules, progress, optimizer=described, exposed=exposed, team=team, **cell
    )


async def check_optimizer(store: Store, plan: Plan, optimizer: Optimizer) -> Plan:
    """Raises if the optimizer cannot run this plan. Returns the plan, limited to the files that it may edit."""
    members, limited = members_of(optimizer), plan
    for each in members:
        driver = make_driver(each)
        limited = _resources_only(plan, each) if each.resources_only else plan
        await driver.check(store, limited)
    return limited if all(each.resources_only for each in members) else plan


async def require_optimizer(store: Store, campaign: Campaign) -> None:
    """Before a resume: an optimizer that lacks its key or its program would fail, and a team go on without it."""
    if campaign.state == "open" and campaign.optimizer:
        await check_optimizer(store, plan_of(campaign), Optimizer.model_validate(campaign.optimizer))


async def check_dry_run(
    scratch: Home, plan: Plan, tasks: list[Task], optimizer: Optimizer | None
) -> list[str]:
    """Refuses the options that the real run would, but needs no key and loads no model.

    `scratch` holds the snapshot. Returns a warning if this machine lacks a program or package that the optimizer needs.
    """
    check_images(plan.settings.sandbox, needs_of(plan.suite, tasks, plan.settings).image)
    EXECUTORS.load(plan.settings.executor)
    members = members_of(optimizer) if optimizer else []
    return [warning for each in members for warning in await _check_without_key(scratch, plan, each)]


async def _check_without_key(scratch: Home, plan: Plan, optimizer: Optimizer) -> list[str]:
    options = getattr(make_driver(optimizer), "options", None)
    if isinstance(options, ModelOptions) and (model := options.model(optimizer.model, plan.settings)):
        if (options.max_cost or plan.settings.max_cost) and not pricing_of(model):
            unpriced = no_price(model.name)
            unpriced.hints = [hint._replace(flag="--optimizer-price") for hint in unpriced.hints]
            raise unpriced
        optimizer = optimizer.model_copy(update={"model": SYNTHETIC})
    try:
        with Store(scratch) as store:
            await check_optimizer(store, plan, optimizer)
    except VeroError as error:
        if (
            error.code not in ("missing_client", "missing_extra", "no_sandbox")
            or "client" in optimizer.options
        ):
            raise
        return [error.message]
    return []


def _resources_only(plan: Plan, optimizer: Optimizer) -> Plan:
    if not (plan.agent and plan.agent.resources):
        raise VeroError(
            f"{optimizer.name} changes declared resources only, and this agent declares none. Add to its "
            'agent.toml a table [resources] with a line such as prompt = { file = "prompts/system.md" }.',
            "no_resources",
        )
    return replace(plan, agent=plan.agent.model_copy(update={"editable": ()}))


async def run_campaign(store: Store, campaign: Campaign, progress: Progress) -> Campaign:
    """Starts or resumes a campaign. It ends in a verdict if vero runs the optimizer, and else after the baseline."""
    if campaign.state == "open":
        async with lease_campaign(store, campaign):
            await score_baseline(store, campaign, progress)
            await resume_evaluations(store, campaign, progress)
            if (team := store.campaigns.get(campaign.id).team) and not team.round:
                begin_round(store, campaign, {member.name: member.start for member in team.members})
            if campaign.optimizer is None:
                return store.campaigns.get(campaign.id)
            try:
                async with timed(store, payer_of(campaign, None, "evaluation")):
                    await (
                        Rounds(store, campaign, progress).run()
                        if team
                        else _run_alone(store, campaign, progress)
                    )
            except OverBudget as spent:
                if spent.code == StopReason.STUDY_CAP:
                    raise
                progress.say(f"{spent.message} The search is over.")
            if paused := store.experiments.one(campaign_id=campaign.id, reason=StopReason.STUDY_CAP):
                raise VeroError(f"{paused.label} reached the cap of its study.", StopReason.STUDY_CAP)
    return await finish_campaign(store, store.campaigns.get(campaign.id), progress)


async def _run_alone(store: Store, campaign: Campaign, progress: Progress) -> None:
    worktree, toolbox = Commits(store, campaign).worktree.folder, toolbox_for(store, campaign, progress)
    driver = make_driver(Optimizer.model_validate(campaign.optimizer))
    await driver.run(Assignment(store, campaign, worktree, toolbox, progress))
