"""Every charge goes through the ledger, which admits or refuses it in a single database transaction."""

import math
from collections.abc import Mapping
from typing import Any

from vero.records.call import Payer
from vero.records.frozen import Frozen
from vero.records.ids import kind_of
from vero.records.settings import BudgetLimit
from vero.records.stop_reason import StopReason
from vero.store.lookup import lookup
from vero.store.store import Store
from vero.store.tables import Account
from vero.system.errors import Refusal, VeroError

Amounts = Mapping[str, float]
"""Resources (evaluations, trials, tokens, dollars, seconds) and how much of each."""


_UNITS = {"dollars": 10**9, "seconds": 10**3}
_LARGEST = 2**62
_COLUMNS = tuple(Account.model_fields)


class Balance(Frozen):
    resource: str
    split: str | None
    limit: int | float
    used: int | float
    reserve: int | float
    """Set aside for final scoring."""

    @property
    def name(self) -> str:
        return f"{self.split}_{self.resource}" if self.split else self.resource

    @property
    def left(self) -> float:
        return max(0, self.limit - self.reserve - self.used)


class OverBudget(Refusal):
    """Its message has no figure, since agents and optimizers read it and the budget may be hidden."""

    def __init__(self, owner: str, balance: Balance) -> None:
        super().__init__(
            f"The cap on {balance.name.replace('_', ' ')} for {owner} does not allow more.",
            StopReason.STUDY_CAP if kind_of(owner) == "study" else StopReason.BUDGET_EXHAUSTED,
        )
        self.balance = balance


class Ledger:
    """An account holds one cap of one experiment, campaign or study. A resource with no account has no cap."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def open(self, owner: str, limit: BudgetLimit, used: float = 0) -> None:
        """Opens an account that starts at `used`. If the account exists, only its cap changes."""
        cap = _whole(limit.resource, limit.amount)
        key: dict[str, Any] = {"owner": owner, "resource": limit.resource, "split": limit.split or ""}
        with self._store.transaction():
            if accounts := self._store.accounts.lock(**key):
                self._store.accounts.update(accounts[0].id, cap=cap)
            else:
                self._store.accounts.add(Account(**key, cap=cap, used=_whole(limit.resource, used)))

    def extend(self, owner: str, extra: BudgetLimit) -> None:
        with self._store.transaction():
            found = self._store.accounts.lock(owner=owner, resource=extra.resource, split=extra.split or "")
            if not found:
                caps = ", ".join(balance.name.replace("_", ".") for balance in self.balances(owner))
                name = f"{extra.split}.{extra.resource}" if extra.split else extra.resource
                raise VeroError(f"{owner} has no cap on {name} to extend. Its caps are on: {caps}.")
            cap = min(_LARGEST, found[0].cap + _whole(extra.resource, extra.amount))
            self._store.accounts.update(found[0].id, cap=cap)

    def set_aside(self, owner: str, dollars: float) -> None:
        """Keeps part of the owner's dollars for final scoring."""
        with self._store.transaction():
            for account in self._store.accounts.lock(owner=owner, resource="dollars", split=""):
                self._store.accounts.update(account.id, reserve=_whole("dollars", dollars))

    def admit(self, payer: Payer, amounts: Amounts) -> None:
        """Charges every account that applies, or raises OverBudget and charges none.

        An amount of zero asks only that something is left: it suits a resource that is counted afterwards.
        """
        with self._store.transaction(alone=False):
            for account in self._accounts(payer, amounts):
                wanted = _whole(account.resource, amounts[account.resource])
                left = account.cap - account.used - (0 if payer.final else account.reserve)
                if max(wanted, 1) > left:
                    raise OverBudget(account.owner, _balance(account))
                self._store.accounts.update(account.id, used=account.used + wanted)

    def settle(self, payer: Payer, admitted: Amounts, actual: Amounts) -> None:
        """Replaces what was admitted by what was really used. Never refused: the work is done."""
        with self._store.transaction(alone=False):
            for account in self._accounts(payer, {**admitted, **actual}):
                before = _whole(account.resource, admitted.get(account.resource, 0))
                after = _whole(account.resource, actual.get(account.resource, 0))
                self._store.accounts.update(account.id, used=max(0, account.used + after - before))

    def count_time(self, payer: Payer, since: float, until: float) -> None:
        """Charges the part of a stretch of time that no other work has been charged for."""
        with self._store.transaction(alone=False):
            for account in self._accounts(payer, {"seconds": 0}):
                if (seconds := until - max(since, account.counted_until)) > 0:
                    used = min(max(account.cap, account.used), account.used + _whole("seconds", seconds))
                    self._store.accounts.update(account.id, used=used, counted_until=until)

    def balances(self, *owners: str) -> list[Balance]:
        return [_balance(account) for account in self._store.accounts.find(owner=owners)]

    def _accounts(self, payer: Payer, amounts: Amounts) -> list[Account]:
        if payer.capped_by_dollars_only:
            resources, splits = {"dollars"} & set(amounts), {""}
        else:
            resources, splits = set(amounts), {"", payer.split or ""}
        return lookup(
            self._store.accounts, _COLUMNS, lock=True, owner=payer.owners, resource=resources, split=splits
        )


def _whole(resource: str, amount: float) -> int:
    return min(_LARGEST, math.ceil(round(amount * _UNITS.get(resource, 1), 3)))


def _balance(account: Account) -> Balance:
    unit = _UNITS.get(account.resource)
    limit, used, reserve = (n / unit if unit else n for n in (account.cap, account.used, account.reserve))
    return Balance(
        resource=account.resource, split=account.split or None, limit=limit, used=used, reserve=reserve
    )
