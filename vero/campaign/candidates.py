"""The commits from which several optimizers go on: the best so far, and two whose fixes are worth combining."""

from functools import cached_property
from statistics import fmean

from vero.analysis.goals import choose_winner
from vero.analysis.ratios import TaskKey
from vero.analysis.summary import task_means
from vero.campaign.lineage import Lineage
from vero.campaign.standings import Standings
from vero.records.stop_reason import StopReason
from vero.records.team import Member
from vero.store.store import Store
from vero.store.tables import Campaign


class Candidates:
    """It keeps what it has read, so make a new one after anything has run. It reads nothing of test."""

    def __init__(self, store: Store, campaign: Campaign) -> None:
        self._store, self._campaign = store, campaign
        self._baseline, self._standings = campaign.baseline.commit, Standings(store, campaign)
        self._lineage = Lineage(store, campaign)
        self._runs = store.experiments.find(campaign_id=campaign.id, split=("train", "validation"))
        out = {run.commit for run in self._runs if run.reason in StopReason.FINAL | StopReason.REFUNDED}
        self._trees = {
            each.commit: each.tree
            for each in self._lineage.commits[1:]
            if each.commit not in out and not self._standings.obstacle(each.tree)
        }

    @cached_property
    def _on_train(self) -> dict[str, dict[TaskKey, float]]:
        whole = (run for run in self._runs if run.split == "train" and run.complete and not run.chosen)
        return {run.commit: task_means(self._store.trials.scores(run.id)) for run in whole}

    @cached_property
    def _only_on_train(self) -> list[str]:
        """Those with no validation score that beat the baseline on train, best first."""
        means = {commit: fmean(scores.values()) for commit, scores in self._on_train.items()}
        better = [
            commit
            for commit, tree in self._trees.items()
            if not self._standings.of(tree) and means.get(commit, 0) > means.get(self._baseline, 1)
        ]
        return sorted(better, key=lambda commit: -means[commit])

    @cached_property
    def ranked(self) -> list[str]:
        """Those that beat the baseline on validation, best first by the goal; then on train; then the baseline.

        One with no validation score leads if it builds on the best that has one, and beats that on train.
        """
        rules, to_beat = self._campaign.rules, self._standings.of(self._campaign.baseline.tree)
        rest = {commit: own for commit, tree in self._trees.items() if (own := self._standings.of(tree))}
        order = []
        while to_beat and (best := choose_winner(rules, to_beat, rest)):
            order.append(best)
            del rest[best]
        unvalidated = [] if rules.saves else self._only_on_train
        ahead = [commit for commit in unvalidated if order and self._improves_on(commit, order[0])]
        return [*dict.fromkeys([*ahead[:1], *order, *unvalidated, self._baseline])]

    def _improves_on(self, commit: str, earlier: str) -> bool:
        if earlier not in self._lineage.ancestors[commit] or earlier not in self._on_train:
            return False
        return fmean(self._on_train[commit].values()) > fmean(self._on_train[earlier].values())

    def is_perfect(self) -> bool:
        """Whether no commit could beat the leader."""
        leader = self._standings.of(self._trees.get(self.ranked[0], self._campaign.baseline.tree))
        return bool(leader and leader.score >= 1 and not self._campaign.rules.saves)

    def to_validate(self, member: Member) -> str | None:
        """The optimizer's best commit of this round, if it has validated none: its nomination, or by train."""
        own = {run.commit for run in self._runs if run.member == member.name} | {member.head}
        made = [
            commit
            for commit in self._trees
            if commit in own and commit != member.start and member.start in self._lineage.ancestors[commit]
        ]
        if any(self._standings.of(self._trees[commit]) for commit in made):
            return None
        untried = [member.head] if member.head not in self._on_train else []
        return next(
            (each for each in (member.submitted, *self._only_on_train, *untried) if each in made), None
        )

    def rivals(self) -> list[str]:
        """Those, best first, that improve on where they parted from the leader, and fix other tasks than it does."""
        leader, *others = self.ranked
        found = []
        for place, commit in enumerate(others, 1):
            base = self._lineage.common_ancestor(leader, commit)
            if base not in (commit, *self.ranked[:place]) and self._fixes_more(commit, leader):
                found.append(commit)
        return found

    def _fixes_more(self, commit: str, leader: str) -> bool:
        """Without both whole train results it is taken to, since their changes differ."""
        own, best = self._on_train.get(commit), self._on_train.get(leader)
        return not (own and best) or any(score > best.get(task, 1) for task, score in own.items())
