"""Fits model calls under the budgets that trials share, and makes those wait that do not fit yet."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from vero.budget.ledger import Amounts, Balance, Ledger, OverBudget
from vero.gateway.bounds import DEFAULT_OUTPUT
from vero.gateway.cost_bound import CostBound, no_price
from vero.gateway.prices import Pricing
from vero.records.call import Payer
from vero.store.group_commit import GroupCommit
from vero.store.store import Store

OTHER_PROCESS_SECONDS = 120.0
"""How long to wait for a call in another process to release its reservation."""
_POLL_SECONDS = 0.25
CALLS_AT_ONCE = 8
"""A very high output limit is lowered until this many such calls fit in the budget."""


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
