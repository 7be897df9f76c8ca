"""Where a campaign's commits stand on validation under its goal, and what bars any of them from winning."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from statistics import fmean

from vero.analysis.goals import Standing, choose_winner, obstacle
from vero.analysis.ratios import TaskKey, by_unit, usage_of
from vero.analysis.summary import task_means
from vero.campaign.crashes import CRASHES, all_crashed
from vero.engine.must_pass import MustPass, must_pass_of
from vero.records.goal import MEASURES
from vero.records.stop_reason import StopReason
from vero.records.units import unit_means, units_of
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment


class Standings:
    """Commits are named by their tree, since those with equal files share their experiments.

    It keeps what it has read, so make a new one after anything has run. Its figures are exact: show them rounded
    while the campaign is open.
    """

    def __init__(
        self, store: Store, campaign: Campaign, units: Mapping[TaskKey, Hashable] | None = None
    ) -> None:
        self._store, self._campaign, self._units = store, campaign, units
        self._baseline = campaign.baseline.tree
        self._standings: dict[str, Standing] = {}

    @cached_property
    def _runs(self) -> list[Experiment]:
        return self._store.experiments.find(campaign_id=self._campaign.id, split="validation", complete=True)

    @cached_property
    def validated(self) -> dict[str, Experiment]:
        return {experiment.snapshot.tree: experiment for experiment in reversed(self._runs)}

    @cached_property
    def must_pass_runs(self) -> dict[str, list[Experiment]]:
        found: dict[str, list[Experiment]] = {}
        for experiment in self._store.experiments.find(campaign_id=self._campaign.id, purpose="must_pass"):
            found.setdefault(experiment.snapshot.tree, []).append(experiment)
        return found

    @cached_property
    def _unserved(self) -> set[str]:
        runs = self._store.experiments.find(campaign_id=self._campaign.id, reason=StopReason.UNSERVED)
        return {experiment.snapshot.tree for experiment in runs if experiment.split != "test"}

    def of(self, tree: str) -> Standing | None:
        """Its means over independent units, as the verdict's are. None without a whole validation score."""
        return self._standing(self.validated[tree]) if tree in self.validated else None

    def _standing(self, experiment: Experiment) -> Standing:
        if experiment.name not in self._standings:
            rows = self._store.trials.scores(experiment.id)
            scores, usage = task_means(rows), usage_of(self._store, experiment)
            units = units_of(rows) if self._units is None else self._units
            means = {measure: by_unit(usage, measure, scores, units) for measure in MEASURES}
            unit_scores = unit_means(scores, units)
            self._standings[experiment.name] = Standing(
                fmean(unit_scores),
                {measure: fmean(each) if each else None for measure, each in means.items()},
                unit_scores,
            )
        return self._standings[experiment.name]

    def must_pass(self, tree: str) -> MustPass | None:
        """None if its must-pass tasks have not been run, or there are none."""
        base, own = self.must_pass_runs.get(self._baseline), self.must_pass_runs.get(tree)
        return must_pass_of(self._store, base, own) if base and own else None

    def obstacle(self, tree: str) -> str | None:
        """Why it cannot win even if it is submitted, as far as is known yet."""
        if tree == self._baseline:
            return None
        if tree in self._unserved:
            return "it needs a request that vero cannot serve, or holds a task's fix"
        # How held-out trials went is not disclosed while an optimizer could act on it.
        searching = self._campaign.state == "open"
        if not searching and tree in self.validated and all_crashed(self._store, [self.validated[tree]]):
            return CRASHES
        if (checked := self.must_pass(tree)) and checked.broken:
            return f"it breaks {len(checked.broken)} of the must-pass tasks"
        if self._campaign.rules.measures and (baseline := self.of(self._baseline)) and (own := self.of(tree)):
            return obstacle(self._campaign.rules, baseline, own)
        return None

    def leader(self) -> Experiment | None:
        """The validation run of what would win now with nothing submitted, of those known to be able to."""
        if not (baseline := self.validated.get(self._baseline)):
            return None
        runs = {each.name: each for each in self._runs if self._passes(each.snapshot.tree)}
        candidates = {name: self._standing(each) for name, each in runs.items()}
        best = choose_winner(self._campaign.rules, self._standing(baseline), candidates)
        return runs[best] if best else baseline

    def _passes(self, tree: str) -> bool:
        checked = self.must_pass(tree)
        return tree not in self._unserved and (checked.passed if checked else not self.must_pass_runs)
