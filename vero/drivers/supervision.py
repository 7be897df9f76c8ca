"""Runs an optimizer with a gateway key of its own, within its limits on steps, cost and time."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from vero.budget.ledger import OverBudget
from vero.campaign.commits import Commits
from vero.campaign.evaluation import payer_of
from vero.campaign.shares import own_unspent
from vero.drivers.protocol import Assignment, ModelOptions, Optimizer
from vero.drivers.trajectory import record
from vero.engine.plan import Plan
from vero.gateway.gateway import Gateway, GatewaySession
from vero.records.call import Grant
from vero.records.progress import SILENT, Progress
from vero.records.settings import ModelChoice
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.config import validate
from vero.system.errors import Hint, VeroError

Options = TypeVar("Options", bound=ModelOptions)

WATCH_SECONDS = 0.25


class LimitReached(VeroError):
    """An ordinary ending: the campaign goes on to its verdict."""

    default_code = "optimizer_limit"


class OptimizerFailed(VeroError):
    """The campaign stays open."""

    exit_code = 4
    default_code = "optimizer_failed"


@dataclass(frozen=True)
class OptimizerModelClient:
    """One optimizer's access to its model. Sub-agents share it, and so share its limits."""

    store: Store
    campaign: Campaign
    gateway: Gateway
    session: GatewaySession
    model: ModelChoice | None
    max_steps: int

    @property
    def steps(self) -> int:
        return self.store.calls.count(
            campaign_id=self.campaign.id, role="optimizer", member=self.store.member
        )

    async def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The model's next message."""
        if self.steps >= self.max_steps:
            raise self.out_of_steps()
        try:
            reply = await self.session.ask("optimizer", request)
        except OverBudget as spent:
            raise _out_of_money(spent) from None
        return dict(reply["choices"][0]["message"])

    def raise_if_stopped(self) -> None:
        """Raises if the gateway now refuses the optimizer's calls. A program may ignore that and keep running."""
        if self.session.capped or isinstance(self.gateway.halted, OverBudget):
            raise _out_of_money(self.gateway.halted)
        if self.gateway.halted:
            raise self.gateway.halted
        if self.session.out_of_calls:
            raise self.out_of_steps()

    def out_of_steps(self) -> LimitReached:
        return LimitReached(f"The optimizer reached its limit of {self.max_steps} steps.")


def _out_of_money(cause: VeroError | None) -> VeroError:
    if cause and cause.code == StopReason.STUDY_CAP:
        return cause
    return LimitReached("The optimizer reached the limit of what it may spend.")


@asynccontextmanager
async def open_model_client(
    store: Store,
    campaign: Campaign,
    model_name: str | None,
    options: ModelOptions,
    progress: Progress = SILENT,
) -> AsyncIterator[OptimizerModelClient]:
    model = options.model(model_name, campaign.settings)
    spent = store.calls.spend(campaign_id=campaign.id, role="optimizer", member=store.member)
    own_cap = options.max_cost and max(0.0, options.max_cost - (spent.cost_usd or 0.0))
    caps = [cap for cap in (own_cap, own_unspent(store, campaign).get("dollars")) if cap is not None]
    grant = Grant(
        role="optimizer",
        model=model,
        payer=payer_of(campaign, None, "run"),
        campaign=campaign.id,
        max_cost=min(caps, default=None),
        max_calls=options.max_steps - spent.calls,
    )
    async with Gateway(store, progress) as gateway, gateway.issue(grant) as session:
        yield OptimizerModelClient(store, campaign, gateway, session, model, options.max_steps)


async def check_model(store: Store, model: ModelChoice | None, dollar_cap: bool) -> None:
    if model is None:
        raise VeroError("This optimizer needs a model. Name one with --optimizer-model.", StopReason.NO_MODEL)
    try:
        async with Gateway(store) as gateway:
            await gateway.check(model, dollar_cap=dollar_cap)
    except VeroError as error:
        error.hints = [
            h._replace(flag="--optimizer-price") if h.flag == "--price" else h for h in error.hints
        ]
        raise


class SupervisedDriver(ABC, Generic[Options]):
    options_type: type[Options]
    needs_model = True

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.options = validate(self.options_type, optimizer.options, f"The options of {optimizer.name}")

    @abstractmethod
    async def work(self, assignment: Assignment, client: OptimizerModelClient) -> None: ...

    async def check(self, store: Store, plan: Plan) -> None:
        if plan.agent is None:
            raise VeroError("The oracle has no files to improve. Give an agent's folder as --agent.")
        model = self.options.model(self.optimizer.model, plan.settings)
        if model or self.needs_model:
            await check_model(store, model, bool(self.options.max_cost or plan.settings.max_cost))

    async def run(self, assignment: Assignment) -> None:
        store, campaign = assignment.store, assignment.campaign
        commits = Commits(store, campaign)
        try:
            try:
                ending = await self._supervise(assignment)
            finally:
                commits.save_leftovers(assignment.progress)
            if len(commits.all()) == 1 and not (store.campaigns.get(campaign.id).submitted or store.member):
                raise OptimizerFailed(f"{ending} It made no edit that could be kept.", "no_edit")
        except VeroError as error:
            record(store, campaign.id, "end", error.message, {"error": error.message})
            advice = (
                f"{campaign.name} keeps its commits. `vero campaign resume {campaign.name}` runs the optimizer "
                f"again, and `vero campaign finish {campaign.name}` scores what there is."
            )
            error.hints.append(Hint(advice, needs_open_job=True))
            raise
        record(store, campaign.id, "end", ending)
        assignment.progress.say(ending)

    async def _supervise(self, assignment: Assignment) -> str:
        store, campaign = assignment.store, assignment.campaign
        async with open_model_client(
            store, campaign, self.optimizer.model, self.options, assignment.progress
        ) as client:
            thinking = f", on {client.model.name}" if client.model else ""
            assignment.progress.say(
                f"{self.optimizer.name} is at work{thinking}. `vero campaign trajectory {campaign.name}` shows it."
            )
            try:
                await _first_of(self.work(assignment, client), self._watch(assignment, client))
            except LimitReached as limit:
                return limit.message
        return "The optimizer ended."

    async def _watch(self, assignment: Assignment, client: OptimizerModelClient) -> None:
        options, started = self.options, time.monotonic()
        last_sign, last_seen = started, None
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            client.raise_if_stopped()
            now = time.monotonic()
            seen = (client.steps, client.store.steps.count(campaign_id=client.campaign.id))
            if now - started > options.timeout:
                raise LimitReached(f"The optimizer was stopped at its time limit of {options.timeout:g} s.")
            if seen != last_seen or _is_waiting(client):
                last_sign, last_seen = now, seen
            elif now - last_sign > options.idle_timeout:
                raise OptimizerFailed(
                    f"The optimizer seems to hang: it called no model or tool for {options.idle_timeout:g} s "
                    "(its option idle_timeout), so it was stopped.",
                    "optimizer_hung",
                )


def _is_waiting(client: OptimizerModelClient) -> bool:
    """Whether it is waiting on the provider or on an evaluation, which does not count as idle time."""
    unfinished = client.store.experiments.find(campaign_id=client.campaign.id, complete=False)
    return bool(client.store.calls.count(run=client.session.run, status=None)) or any(
        e.running for e in unfinished
    )


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    """Ends as the first to end does, once the others have been cancelled and have cleaned up."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()
