"""A campaign's dollars: what is set aside so that it can end in a verdict, and what its owner adds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vero.analysis.formatting import amount, dollars
from vero.budget.ledger import Balance, Ledger
from vero.campaign.disclosure import rounded
from vero.campaign.shares import share_again
from vero.campaign.standings import Standings
from vero.engine.runner import EarlyStop
from vero.records.settings import BudgetLimit
from vero.records.stop_reason import StopReason
from vero.records.suite import SPLITS, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Step
from vero.system.errors import Hint, Refusal, VeroError

MARGIN = 1.25
"""Test tasks may cost this many times what the tasks seen so far did."""
FAIR_SAMPLE = 8
"""How many baseline trials it takes to conclude that the cap is too small."""


def extend_budget(store: Store, campaign: Campaign, extras: list[BudgetLimit]) -> None:
    """For the owner alone: no toolset may call it."""
    with store.transaction():
        if store.campaigns.lock(id=campaign.id)[0].state == "closed":
            raise Refusal(
                f"{campaign.name} is closed and spends no more. Start a new campaign.", "campaign_closed"
            )
        for extra in extras:
            Ledger(store).extend(campaign.name, extra)
            where = f" on {extra.split}" if extra.split else ""
            title = f"The owner added {amount(extra.amount)} {extra.resource}{where}"
            store.steps.add(Step(campaign_id=campaign.id, kind="extension", title=title))
        if campaign.team and not campaign.optimizer:
            share_again(store, campaign)


@dataclass(frozen=True)
class FinalScoringReserve:
    """Holds back the dollars that final scoring on test will need. It does nothing if dollars have no overall cap."""

    store: Store
    campaign: Campaign

    def set_aside(self, starting: Experiment | None = None) -> None:
        """Reserves test scoring of the baseline, and of the most expensive commit that can still win.

        A commit that is being evaluated may cost anything. So its evaluation gets only the share of the
        money that its trials are of those and its test trials: if it completes, it can be scored on test.
        """
        if not (balance := self._balance()):
            return
        experiments = self.store.experiments.find(campaign_id=self.campaign.id)
        baseline = self.campaign.baseline.commit
        out = {e.commit for e in experiments if e.reason in StopReason.FINAL}
        # After `--from`, the first baseline is scored too, and is taken to cost as much.
        for_baseline = self._test_cost(baseline, MARGIN) * (2 if self.campaign.origin else 1)
        free = max(0.0, balance.limit - balance.used - for_baseline)
        # Until a candidate is known, the winner is taken to cost what the baseline does.
        for_winner = [self._test_cost(baseline, MARGIN, whole=True)]
        standings, trees = (
            Standings(self.store, self.campaign),
            {e.commit: e.snapshot.tree for e in experiments},
        )
        for_winner += [
            self._test_cost(commit, MARGIN)
            for commit in trees.keys() - out - {baseline}
            if self.affords(commit) and not standings.obstacle(trees[commit])
        ]
        under_way = [e for e in experiments if e.running or (starting and e.id == starting.id)]
        if trials := sum(
            max(e.total, self.campaign.trials["validation"]) for e in under_way if not e.payer.final
        ):
            on_test = MARGIN * self.campaign.trials["test"]
            share = free * on_test / (on_test + trials)
            # One that the goal would bar for its cost needs no test score.
            ceiling = self.campaign.rules.cost_ceiling
            for_winner.append(min(share, ceiling * for_winner[0]) if ceiling and for_winner[0] else share)
        Ledger(self.store).set_aside(self.campaign.name, for_baseline + max(for_winner))

    def affords(self, commit: str) -> bool:
        """Whether the money would score this commit on test, beside the baseline, as far as is known."""
        balance, baseline = self._balance(), self.campaign.baseline.commit
        if not balance or commit == baseline:
            return True
        return self._test_cost(commit) + self._test_cost(baseline) <= balance.limit - balance.used

    def affords_more(self, commits: Sequence[str], trials: int) -> bool:
        """Whether the money that is left would pay for so many added trials of each commit. None is reserved."""
        if not (balance := self._balance()):
            return True
        rates = filter(None, (self.store.calls.rate(self._ids(commit, "test")) for commit in commits))
        return sum(MARGIN * trials * (r.dollars or 0) + r.room for r in rates) <= balance.limit - balance.used

    def shortfall(self) -> VeroError | None:
        """Why the cap cannot cover the baseline and final scoring, if the baseline's trials show that."""
        campaign, baseline = self.campaign, self.campaign.baseline.commit
        balance, rate = self._balance(), self.store.calls.rate(self._ids(baseline, "train"))
        if not (balance and rate and rate.dollars) or rate.trials < min(
            FAIR_SAMPLE, campaign.trials["train"]
        ):
            return None
        trials = sum(campaign.trials.values()) + campaign.trials["test"]
        copied = self.store.trials.columns("copied_from", experiment_id=self._ids(baseline))
        needed = rate.dollars * (trials - sum(trial.copied_from is not None for trial in copied)) + rate.room
        if needed <= balance.limit:
            return None
        name = campaign.name
        more = MARGIN * (needed + rate.dollars * campaign.trials["validation"]) - balance.limit
        advice = (
            f"Nothing is lost: `vero campaign extend {name} dollars={amount(rounded(1.05 * more))}` pays for "
            f"those and one candidate, and `vero campaign resume {name}` continues. "
            f"`vero campaign abandon {name}` gives up."
        )
        error = VeroError(
            f"{name} cannot end in a verdict: scoring the baseline, and then it and a winner on test, costs about "
            f"{dollars(rounded(needed))}, and the cap is {dollars(balance.limit)}.",
            "budget_too_small",
            Hint(advice, needs_open_job=True),
        )
        error.exit_code = 4
        return error

    def early_stop(self, baseline: Experiment) -> EarlyStop | None:
        """Stops the baseline's train run as soon as there is a shortfall."""
        if baseline.split != "train" or not self._balance():
            return None
        next_check, found = FAIR_SAMPLE, None

        def check(_: list[Task]) -> VeroError | None:
            nonlocal next_check, found
            if not found and (scored := self.store.trials.scored(baseline.id)) >= next_check:
                next_check, found = math.ceil(1.5 * scored), self.shortfall()
            return found

        return check

    def _test_cost(self, commit: str, margin: float = 1.0, whole: bool = False) -> float:
        """The expected cost of the commit's unscored test trials, plus what their last call must reserve."""
        scored = 0 if whole else sum(map(self.store.trials.scored, self._ids(commit, "test")))
        trials, ids = max(0, self.campaign.trials["test"] - scored), self._ids(commit)
        if rate := self.store.calls.rate(ids):
            return margin * trials * (rate.dollars or 0) + rate.room * (trials > 0)
        # No trial of it got to its end, so each costs at least what those that began did.
        begun = len(set(self.store.calls.columns("run", experiment_id=ids)))
        return margin * trials * (self.store.calls.spend(experiment_id=ids).cost_usd or 0) / max(1, begun)

    def _ids(self, commit: str, *splits: str) -> list[int]:
        filters = {"campaign_id": self.campaign.id, "commit": commit, "split": splits or SPLITS}
        return [row.id for row in self.store.experiments.columns("id", **filters)]

    def _balance(self) -> Balance | None:
        return next((b for b in Ledger(self.store).balances(self.campaign.name) if b.name == "dollars"), None)
