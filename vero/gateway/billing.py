"""Charges model calls: the worst case is reserved before a call is sent, and replaced by its real cost after.

`CostReservation` does that for one call. `CostBound` gives it the worst case, which must fit under two kinds
of cap: the caller's own (`TrialCostCap`, in memory) and the shared budgets (`BudgetMeter`, in the ledger).
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from vero.budget.ledger import Amounts, Balance, OverBudget
from vero.gateway.budget_meter import BudgetMeter
from vero.gateway.cost_bound import CostBound, no_price
from vero.gateway.prices import Usage
from vero.gateway.timeouts import TimeoutExtension
from vero.records.call import Grant, Role
from vero.store.store import Store


@dataclass(frozen=True)
class BillingContext:
    """Who pays for one session's calls in one role, and where they are stored."""

    store: Store
    meter: BudgetMeter
    grant: Grant
    run: str
    role: Role
    cost_cap: "TrialCostCap"
    extension: TimeoutExtension

    def call_row(self, **columns: Any) -> dict[str, Any]:
        """A row for the `calls` table: these columns, and those that say whose call it is."""
        grant = self.grant
        owner = {"campaign_id": grant.campaign, "experiment_id": grant.experiment, "run": self.run}
        trial = {"split": grant.split, "task_id": grant.task_id, "attempt": grant.attempt}
        return {**owner, **trial, "role": self.role, **columns}


class CostReservation:
    """The money held for one request to a provider: `reserve` before it is sent, then `settle` once."""

    def __init__(self, billing: BillingContext, model: str, bound: CostBound) -> None:
        self.output_limit: int | None = None
        """The most output tokens that the caps can pay for; None if no cap applies."""
        self.limited_by_trial_cap = False
        """The caller's own cap set that limit, and could not pay for a second try with a higher one."""
        self._billing, self._model, self._bound = billing, model, bound
        self._row_id = 0
        self._held_in_trial_cap: float | None = None
        self._held_in_ledger: Amounts = {}
        self._deposit, self._deposit_in_trial_cap = {"dollars": 0.0, "tokens": 0.0}, False

    async def reserve(self, in_group: bool = False) -> None:
        """Holds the worst case under each cap, and stores the call with an estimate that stands if vero dies.

        With `in_group` it waits a turn of the event loop, to share a transaction. Otherwise it waits only for room.
        """
        billing, bound, pricing = self._billing, self._bound, self._bound.pricing
        cap, payer = billing.cost_cap, billing.grant.payer
        likely, needed = bound.tokens.prompt.likely, bound.least_dollars_needed()
        row = billing.call_row(
            model=self._model,
            input_tokens=likely,
            cost_usd=pricing.cost(Usage(likely)) if pricing else None,
            room_usd=needed and min(needed, cap.limit or needed),
            estimated=True,
        )
        if cap.limit is not None and not (pricing and pricing.free):
            if not pricing:
                raise no_price(self._model)
            limit, self._held_in_trial_cap = await cap.reserve(bound)
            self.limited_by_trial_cap = limit < bound.tokens.output and not bound.gains_by_asking_again(limit)
            self.output_limit, bound = limit, replace(bound, tokens=replace(bound.tokens, output=limit))
        try:
            if billing.meter.capped_resources(payer, pricing):
                with billing.extension.waiting():
                    held = await billing.meter.reserve(payer, bound, row, in_group)
                self._row_id, self.output_limit, self._held_in_ledger = held
                self.limited_by_trial_cap &= self.output_limit == bound.tokens.output
            else:
                self._row_id = billing.store.calls.insert(row)
        except BaseException:
            self._settle_trial_cap(0.0)
            raise

    def settle(
        self, usage: Usage, at_most: Usage | None, deposit: Usage | None = None, **columns: Any
    ) -> None:
        """Replaces what was held by the cost of `usage`, and completes the stored call with `columns`.

        `at_most` is given where `usage` is only an estimate. The caps are charged that, so none is overspent.
        They are also charged the worst case of `deposit`, a further call that was reserved with this one and that
        the provider may start by itself. No call waits for a deposit, and `refund` gives it back.
        """
        write = self._settlement(usage, at_most, deposit, columns)
        try:
            with self._billing.store.transaction(alone=False):
                write()
        finally:
            self._ended()

    async def settle_in_group(self, usage: Usage, at_most: Usage | None, **columns: Any) -> None:
        """As `settle`, in one transaction with the other calls that are reserved or settled just now."""
        write = self._settlement(usage, at_most, None, columns)
        try:
            await self._billing.meter.group.write(write)
        finally:
            self._ended()

    def _settlement(
        self, usage: Usage, at_most: Usage | None, deposit: Usage | None, columns: dict[str, Any]
    ) -> Callable[[], None]:
        """Settles the trial's own cap, and returns what must be written to the store."""
        billing, pricing, held = self._billing, self._bound.pricing, self._held_in_ledger
        writes = self._bound.tokens.prompt.cache_writes
        if writes == "hour" and not usage.hours_reported:
            usage = replace(usage, hour_cache_write=usage.cache_write)
        billed = bool(usage.input + usage.output)
        cost = (pricing.cost(usage) if billed else 0.0) if pricing else None
        charged, dollars = at_most or usage, cost or 0.0
        if at_most and billed:
            dollars = self._worst_dollars(at_most)
        if deposit:
            self._deposit = {
                "dollars": self._worst_dollars(deposit),
                "tokens": deposit.input + deposit.output,
            }
            self._deposit_in_trial_cap = self._held_in_trial_cap is not None
        self._settle_trial_cap(dollars + self._deposit["dollars"])
        used = {"dollars": dollars, "tokens": charged.input + charged.output}
        actual = {name: used[name] + self._deposit[name] for name in held}

        def write() -> None:
            if held:
                billing.meter.ledger.settle(billing.grant.payer, held, actual)
            billing.store.calls.update(
                self._row_id,
                input_tokens=usage.input,
                output_tokens=usage.output,
                cost_usd=cost,
                estimated=at_most is not None,
                **columns,
            )

        return write

    def _ended(self) -> None:
        if self._held_in_ledger:
            self._billing.meter.call_ended(self._billing.grant.payer)

    def refund(self) -> None:
        """Gives back the deposit, once its call can no longer start."""
        billing, kept = self._billing, {name: self._deposit[name] for name in self._held_in_ledger}
        if self._deposit_in_trial_cap:
            billing.cost_cap.refund(self._deposit["dollars"])
        if kept:
            billing.meter.ledger.settle(billing.grant.payer, kept, dict.fromkeys(kept, 0.0))

    def forfeit(self, usage: Usage, **columns: Any) -> None:
        """Stores the call that the deposit paid for. `usage` is an estimate."""
        billing, pricing = self._billing, self._bound.pricing
        counts = {"input_tokens": usage.input, "output_tokens": usage.output, "estimated": True}
        cost = pricing.cost(usage) if pricing else None
        billing.store.calls.insert(billing.call_row(model=self._model, cost_usd=cost, **counts, **columns))

    def _worst_dollars(self, usage: Usage) -> float:
        if not (pricing := self._bound.pricing):
            return 0.0
        for_prompt, per_token = pricing.worst_case(usage.input, self._bound.tokens.prompt.cache_writes)
        return for_prompt + per_token * usage.output

    def _settle_trial_cap(self, spent: float) -> None:
        if self._held_in_trial_cap is not None:
            self._billing.cost_cap.settle(self._held_in_trial_cap, spent)
            self._held_in_trial_cap = None


class TrialCapReached(OverBudget):
    """The caller's own cap is spent. Unlike a shared budget, that stops only the caller."""


class TrialCostCap:
    """The cap in dollars on one trial or one optimizer's run: `Grant.max_cost`."""

    def __init__(self, role: str, limit: float | None) -> None:
        self.limit = limit
        self.reached = False
        self._owner = "this trial" if role == "agent" else "the optimizer"
        self._spent = 0.0
        self._held: list[float] = []
        self._settled = asyncio.Event()

    async def reserve(self, bound: CostBound) -> tuple[int, float]:
        """Returns the output limit that fits, and the dollars now held for it."""
        assert self.limit is not None
        while True:
            output = bound.affordable_output("dollars", self.limit - self._spent - sum(self._held))
            if output == bound.tokens.output or not self._held:
                break
            self._settled.clear()
            await self._settled.wait()
        if output < bound.tokens.min_output:
            self.reached = True
            balance = Balance(resource="dollars", split=None, limit=self.limit, used=self._spent, reserve=0)
            raise TrialCapReached(self._owner, balance)
        self._held.append(bound.worst_case(output)["dollars"])
        return output, self._held[-1]

    def settle(self, held: float, spent: float) -> None:
        self._held.remove(held)
        self._spent += spent
        self._settled.set()

    def refund(self, dollars: float) -> None:
        self._spent -= dollars
        self._settled.set()

    def admit_reused(self, dollars: float) -> bool:
        """Counts a reused call's recorded cost if it fits, so that reuse lets no agent do more than it could."""
        fits = self.limit is None or self._spent + sum(self._held) + dollars <= self.limit
        self._spent += dollars if fits else 0.0
        return fits
