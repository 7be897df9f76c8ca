"""Charges model calls: the worst case is reserved before a call is sent, and replaced by its real cost after.

`CostReservation` does that for one call. `CostBound` gives it the worst case, which must fit under two kinds
of cap: the caller's own (`TrialCostCap`, in memory) and the shared budgets (`BudgetMeter`, in the ledger).
"""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from vero.budget.ledger import Amounts, Balance, Ledger, OverBudget
from vero.gateway.bounds import DEFAULT_OUTPUT, TokenBounds
from vero.gateway.prices import Pricing, Usage
from vero.gateway.timeouts import TimeoutExtension
from vero.records.call import Grant, Payer, Role
from vero.store.group_commit import GroupCommit
from vero.store.store import Store
from vero.system.errors import Hint, VeroError

OTHER_PROCESS_SECONDS = 120.0
"""How long to wait for a call in another process to release its reservation."""
_POLL_SECONDS = 0.25
CALLS_AT_ONCE = 8
"""A very high output limit is lowered until this many such calls fit in the budget."""


@dataclass(frozen=True)
class BillingContext:
    """Who pays for one session's calls in one role, and where they are stored."""

    store: Store
    meter: "BudgetMeter"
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

    def __init__(self, billing: BillingContext, model: str, bound: "CostBound") -> None:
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


@dataclass(frozen=True)
class CostBound:
    """The most that one call can use, in tokens and in dollars, for any limit on its output."""

    tokens: TokenBounds
    pricing: Pricing | None

    def worst_case(self, output: int) -> dict[str, float]:
        return {name: fixed + per_token * output for name, (fixed, per_token) in self._rates().items()}

    def affordable_output(self, resource: str, available: float) -> int:
        """The highest output limit, up to the one wanted, whose worst case fits in `available`."""
        (fixed, per_token), wanted = self._rates()[resource], self.tokens.output
        if fixed > available:
            return 0
        return min(wanted, math.floor((available - fixed) / per_token)) if per_token else wanted

    def least_dollars_needed(self) -> float | None:
        """What must be left under a cap to send this call, if the provider has counted no similar prompt."""
        if not self.pricing:
            return None
        prompt = self.tokens.prompt
        fixed, per_token = self.pricing.worst_case(prompt.most_by_size, prompt.cache_writes)
        return fixed + per_token * self.tokens.choices * self.tokens.min_output

    def gains_by_asking_again(self, output: int) -> bool:
        """Whether a reply cut at `output` could be twice as long once the prompt's real size is known.

        Asking again pays for the prompt twice, which is why its likely cost counts double.
        """
        assert self.pricing
        fixed, per_token = self._rates()["dollars"]
        likely, _ = self.pricing.worst_case(self.tokens.prompt.likely, self.tokens.prompt.cache_writes)
        return fixed - 2 * likely >= 2 * output * per_token

    def _rates(self) -> dict[str, tuple[float, float]]:
        """For each resource, the worst case of the prompt, and that of each output token."""
        prompt = self.tokens.prompt
        rates = {"tokens": (float(prompt.most), float(self.tokens.choices))}
        if self.pricing:
            fixed, per_token = self.pricing.worst_case(prompt.most, prompt.cache_writes)
            rates["dollars"] = (fixed, per_token * self.tokens.choices)
        return rates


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


class BudgetMeter:
    """Reserves calls in the ledger, which holds the budgets of experiments, campaigns and studies."""

    def __init__(self, store: Store, shared_since: float | None = None) -> None:
        self._store, self.ledger, self._shared_since = store, Ledger(store), shared_since
        self.group = GroupCommit(store)
        self._capped: dict[Payer, set[str]] = {}
        self._queues: defaultdict[Payer, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_flight: Counter[str] = Counter()
        self._settled = asyncio.Event()

    def capped_resources(self, payer: Payer, pricing: Pricing | None) -> set[str]:
        """Which of dollars and tokens have a budget that applies to this payer's calls."""
        if (capped := self._capped.get(payer)) is None:
            kinds = {"dollars"} if payer.capped_by_dollars_only else {"dollars", "tokens"}
            capped = self._capped[payer] = {balance.resource for balance in self._balances(payer)} & kinds
        return capped - ({"dollars"} if pricing and pricing.free else set())

    async def reserve(
        self, payer: Payer, bound: CostBound, row: dict[str, Any], in_group: bool = False
    ) -> tuple[int, int, Amounts]:
        """Reserves a call's worst case and stores its row. Returns the row's id, the output limit and the amounts held.

        If it does not fit, this waits for calls in flight to settle, then lowers the limit, then raises OverBudget.
        """
        capped = self.capped_resources(payer, bound.pricing)
        if "dollars" in capped and not bound.pricing:
            raise no_price(row["model"])
        if in_group and not self._queues[payer].locked():
            with suppress(OverBudget):
                return await self._reserve_in_group(payer, bound, row, capped)
        async with self._queues[payer]:
            output = self._fair_output(payer, bound, capped)
            while True:
                amounts = _amounts(bound, output, capped)
                here, elsewhere = any(self._in_flight[owner] for owner in payer.owners), False
                try:
                    with self._store.transaction(alone=False):
                        try:
                            self.ledger.admit(payer, amounts)
                        except OverBudget:
                            # While the accounts are locked, or a call could settle unseen between the two looks.
                            elsewhere = not here and self._in_flight_elsewhere(payer, row["experiment_id"])
                            raise
                        row_id = self._store.calls.insert(row)
                except OverBudget as refusal:
                    if here or elsewhere:
                        await self._await_settlement(
                            None if here and not self._shared_since else _POLL_SECONDS
                        )
                        continue
                    available = _available(refusal.balance, payer)
                    output = min(output - 1, bound.affordable_output(refusal.balance.resource, available))
                    if output < bound.tokens.min_output:
                        raise
                else:
                    self._call_began(payer)
                    return row_id, output, amounts

    async def _reserve_in_group(
        self, payer: Payer, bound: CostBound, row: dict[str, Any], capped: set[str]
    ) -> tuple[int, int, Amounts]:
        """For a call that fits at once, as most do."""

        def hold() -> tuple[int, int, Amounts]:
            output = self._fair_output(payer, bound, capped)
            self.ledger.admit(payer, amounts := _amounts(bound, output, capped))
            return self._store.calls.insert(row), output, amounts

        def release(held: tuple[int, int, Amounts]) -> None:
            row_id, _, amounts = held
            with self._store.transaction(alone=False):
                self.ledger.settle(payer, amounts, {})
                self._store.calls.delete(id=row_id)

        # From now, so that a call that finds no room waits for this one and is not cut short.
        self._call_began(payer)
        try:
            return await self.group.write(hold, undo=release)
        except BaseException:
            self.call_ended(payer)
            raise

    def _call_began(self, payer: Payer) -> None:
        for owner in payer.owners:
            self._in_flight[owner] += 1

    def call_ended(self, payer: Payer) -> None:
        """Wakes the calls that wait in `reserve`, whether or not the store could settle this one."""
        for owner in payer.owners:
            self._in_flight[owner] -= 1
        self._settled.set()

    def _balances(self, payer: Payer) -> list[Balance]:
        splits = (None,) if payer.capped_by_dollars_only else (None, payer.split)
        balances = self.ledger.balances(*payer.owners) if payer.owners else []
        return [balance for balance in balances if balance.split in splits]

    def _fair_output(self, payer: Payer, bound: CostBound, capped: set[str]) -> int:
        """Keeps a caller that asks for the model's longest reply from holding the whole budget by itself."""
        if not bound.tokens.min_output <= DEFAULT_OUTPUT < bound.tokens.output:
            return bound.tokens.output
        balances = [balance for balance in self._balances(payer) if balance.resource in capped]
        shares = (bound.affordable_output(b.resource, _available(b, payer) / CALLS_AT_ONCE) for b in balances)
        return max(DEFAULT_OUTPUT, min(shares, default=bound.tokens.output))

    async def _await_settlement(self, seconds: float | None) -> None:
        """Waits for a call of this process to end, for that long at most."""
        self._settled.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), seconds)

    def _in_flight_elsewhere(self, payer: Payer, experiment: int | None) -> bool:
        """Whether another process has a call in flight that draws on one of these budgets."""
        if self._shared_since:
            own = self._store.calls.columns("created_at", experiment_id=experiment, status=None)
            if any(call.created_at >= self._shared_since for call in own):
                return True
        held = {job.id for job in self._store.experiments.columns("id", "runner") if job.runner} - {
            experiment
        }
        unfinished = self._store.calls.columns("experiment_id", "created_at", experiment_id=held, status=None)
        recent = {c.experiment_id for c in unfinished if time.time() - c.created_at < OTHER_PROCESS_SECONDS}
        others = self._store.experiments.find(id=recent)
        return any(other.running and set(other.payer.owners) & set(payer.owners) for other in others)


def _amounts(bound: CostBound, output: int, capped: set[str]) -> Amounts:
    return {name: amount for name, amount in bound.worst_case(output).items() if name in capped}


def _available(balance: Balance, payer: Payer) -> float:
    return balance.limit - balance.used - (0 if payer.final else balance.reserve)


def no_price(model: str, further: bool = False) -> VeroError:
    flag, value = ("--model-price", f"{model}=IN,OUT") if further else ("--price", "IN,OUT")
    return VeroError(
        f"A cap in dollars cannot be kept, because the price of {model} is not known.",
        "unknown_price",
        Hint(f"Give it with {{flag}} {value} in dollars per million tokens, or leave the cap out.", flag),
    )
