"""What an optimizer, or the owner of an open campaign, may learn of results, and the queries that obey that.

A held-out result shows only the fields that are listed here, so a new field is null until it is listed. Before
listing one, ask whether an agent that has read a held-out task could spell it out there.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, TypeVar

from vero.analysis.caveats import is_trusted
from vero.analysis.comparison import Comparison, compare
from vero.analysis.ratios import Ratios, by_unit, usage_of
from vero.analysis.summary import Summary, summarize
from vero.analysis.trace import Trace, trace
from vero.budget.ledger import Balance, Ledger
from vero.campaign.holdout import HoldoutIndex
from vero.campaign.racing import conceal_stops
from vero.campaign.shares import as_own_budget
from vero.engine.inputs import current_suite, tasks_of
from vero.engine.jobs import Work
from vero.records.frozen import Frozen
from vero.records.goal import MEASURES, SCORE, Goal, Measure
from vero.records.ids import kind_of
from vero.records.stop_reason import StopReason
from vero.records.suite import SplitChoice, Suite, Task
from vero.records.units import units_of
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Trial
from vero.system.errors import Refusal, VeroError
from vero.system.text import clip

Result = TypeVar("Result", bound=Frozen)
Level = Literal["everything", "score", "nothing"]
_OPTIMIZER_LEVELS: dict[str, Level] = {"train": "everything", "validation": "score"}

SUMMARY_FIELDS = (
    *("id", "commit", "source_commit", "dirty", "split", "status", "reason", "campaign", "purpose", "parent"),
    *("agent", "suite", "model", "effort", "effort_requested", "synthetic", "sandbox", "attempts"),
    *("allowed_models", "embedding_model", "scorer"),
    *("message", "created_at", "caveats"),
)
"""Shown at every level. `limit_summary` adds the fields that depend on the level, or on how the run ended."""
_FIGURES = ("score", "interval", "cost_usd")
COMPARISON_FIELDS = (
    *("a", "b", "means", "difference", "interval", "verdict", "measured", "goal", "margin"),
    *("paired", "units", "left_out", "stale", "warnings"),
)
CAVEAT_CODES = (
    "stale",
    "synthetic",
    "nothing_held_out",
    "left_out",
    "units",
    "contaminated",
    "unknown_ratio",
    "low_baseline",
    "suite",
)
"""Those about the suite and the settings. The others tell how single trials went."""
BALANCE_FIELDS = ("resource", "split", "limit", "used", "reserve")
OPEN_CAMPAIGN_FIELDS = (
    *("status", "reason"),
    *("id", "state", "agent", "suite", "model", "synthetic", "optimizer", "worktree", "isolated", "unsealed"),
    *("baseline", "submitted", "commits", "phases", "budget", "optimizer_cost_usd", "findings", "notices"),
    *("continues", "optimizers", "rounds", "goal", "margin", "frontier"),
)
COMMIT_FIELDS = (
    *("commit", "source_commit", "parent", "message", "edits", "train", "validation", "test", "stale"),
    *("optimizer", "round", "parents", "experiments", "point", "must_pass", "cannot_win"),
)
HIDDEN = "(hidden)"
"""Stands for an optimizer's words, where they may quote a held-out task."""


def only(result: Result, shown: Collection[str], **replaced: object) -> Result:
    """A copy in which every field is None, except those in `shown` and those given a value in `replaced`."""
    hidden = {name: None for name in type(result).model_fields if name not in shown}
    return result.model_copy(update=hidden | replaced)


def rounded(amount: float) -> float:
    """To two significant digits: an agent could spell out a held-out task in the other digits of its spending."""
    return float(f"{amount:.2g}")


def _rough_ratios(whole: Ratios) -> dict[str, object]:
    """Made from rounded means, so that comparing one run with many others gives no more of its digits."""
    unknown = {name: why for name, why in whole.unknown.items() if name.endswith("_ratio")}
    shown: dict[str, object] = {"unknown": unknown}
    for measure in MEASURES:
        if means := whole.trial_means(measure):
            shown[f"{measure}_means"] = before, after = rounded(means[0]), rounded(means[1])
            if whole.ratio(measure) is not None:
                shown[f"{measure}_ratio"] = rounded(after / before)
                unknown[f"{measure}_interval"] = "held-out tasks show only rounded means"
    return shown


class DisclosurePolicy:
    """Decides what the owner, or with `campaign` that campaign's optimizer, may see and run."""

    def __init__(self, store: Store, campaign: Campaign | None = None, unseal: bool = False) -> None:
        self._store, self._campaign = store, campaign
        self._unseal = unseal and campaign is None
        self._held_out_by_campaign: dict[int, Experiment | None] = {}

    def level(self, experiment: Experiment) -> Level:
        """How much may be shown. With `--unseal`, this marks the campaigns that hide it as unsealed."""
        if self._campaign:
            return _OPTIMIZER_LEVELS.get(experiment.split, "nothing")
        holdouts = self._holdouts_on(experiment)
        if not holdouts:
            return "everything"
        if self._unseal:
            self._record_unsealing(holdouts)
            return "everything"
        if experiment.campaign_id:
            # Its own campaign has published these scores; its tasks are still another's held-out ones.
            closed = all(holdout.campaign.id != experiment.campaign_id for holdout in self._holdouts)
            return "score" if closed or experiment.split != "test" else "nothing"
        # What another suite calls validation may be any few of the held-out tasks.
        whole = all(holdout.is_on(experiment.suite_source, experiment.suite_digest) for holdout in holdouts)
        return "score" if whole and experiment.split == "validation" else "nothing"

    def limit_summary(self, experiment: Experiment, summary: Summary) -> Summary:
        if summary.message and self.may_quote_held_out(experiment.campaign_id):
            summary = summary.model_copy(update={"message": None})
        if (level := self.level(experiment)) == "everything":
            return summary
        if level == "nothing":
            unknown = dict.fromkeys(_FIGURES, "sealed while a campaign on it is open")
        elif summary.status != "complete":
            unknown = dict.fromkeys(_FIGURES, "shown once the whole split is scored")
        else:
            unknown = {name: why for name, why in summary.unknown.items() if name in _FIGURES}
        shown = [*SUMMARY_FIELDS, *(name for name in _FIGURES if name not in unknown)]
        if summary.status == "complete":
            shown.append("units")
        if summary.reason in StopReason.SAFE_DETAIL:
            shown.append("detail")
        counts = ["total"]
        # Where a raced run stopped would tell how it did on a subset, and an agent chooses what goes unserved.
        if summary.reason not in (StopReason.RACED, StopReason.UNSERVED):
            shown.append("contaminated")
            counts += ["scored", "unscored"]
        cost = summary.cost_usd and rounded(summary.cost_usd) if "cost_usd" in shown else None
        trials = only(summary.trials, counts)
        return only(summary, shown, cost_usd=cost, trials=trials, unknown=unknown, sealed=True)

    def require_comparable(self, a: Experiment, b: Experiment) -> None:
        levels = [self.level(a), self.level(b)]
        if "nothing" in levels:
            raise self._refusal((a, b)[levels.index("nothing")])
        if "score" in levels and not (a.complete and b.complete and a.tasks_digest == b.tasks_digest):
            raise Refusal(
                "Held-out experiments are compared only whole: both complete, and on the same split. "
                f"{a.name} is {a.status} on {a.split}; {b.name} is {b.status} on {b.split}.",
                "sealed",
            )

    def limit_comparison(self, a: Experiment, b: Experiment, whole: Comparison) -> Comparison:
        if self.shows_all(a) and self.shows_all(b):
            return whole
        caveats = [only(each, ("code", "message")) for each in whole.caveats if each.code in CAVEAT_CODES]
        # Never True, since a hidden caveat may be a serious one.
        trusted = None if is_trusted(caveats) else False
        return only(whole, COMPARISON_FIELDS, caveats=caveats, trusted=trusted, **_rough_ratios(whole))

    def limit_budget(self, campaign: Campaign, balances: list[Balance]) -> list[Balance]:
        if self._campaign is None and campaign.state == "closed":
            return balances
        if self._campaign and campaign.rules.hide_budget:
            return []
        return [
            only(conceal_stops(self._store, campaign, each), BALANCE_FIELDS)
            if each.resource in ("evaluations", "trials")
            else only(each, BALANCE_FIELDS, used=rounded(each.used), reserve=rounded(each.reserve))
            for each in balances
        ]

    def require_train(self, split: str) -> None:
        if split != "train":
            raise Refusal("Only train tasks can be viewed. Validation and test tasks are held out.", "sealed")

    def shows_all(self, experiment: Experiment) -> bool:
        return self.level(experiment) == "everything"

    def require_everything(self, experiment: Experiment) -> None:
        if not self.shows_all(experiment):
            raise self._refusal(experiment)

    def may_quote_held_out(self, campaign_id: int | None) -> bool:
        """Whether an open campaign holds out train tasks of this closed one, whose optimizer has read them."""
        return self._held_out_train(campaign_id) is not None

    def files_may_quote_held_out(self, experiment: Experiment) -> bool:
        """As `may_quote_held_out`, for its own campaign and for any whose optimizer wrote the same files."""
        authors = self._authors.get(experiment.snapshot.tree, ())
        return any(map(self.may_quote_held_out, (experiment.campaign_id, *authors)))

    def require_train_shown(self, campaign_id: int | None) -> None:
        if experiment := self._held_out_train(campaign_id):
            raise self._refusal(experiment)

    def _held_out_train(self, campaign_id: int | None) -> Experiment | None:
        if self._campaign or not campaign_id or not self._holdouts:
            return None
        if campaign_id not in self._held_out_by_campaign:
            self._held_out_by_campaign[campaign_id] = self._find_held_out_train(campaign_id)
        return self._held_out_by_campaign[campaign_id]

    def _find_held_out_train(self, campaign_id: int) -> Experiment | None:
        # While it is open, no other campaign may hold out its train tasks.
        if all(holdout.campaign.id != campaign_id for holdout in self._holdouts):
            runs = self._store.experiments.find(campaign_id=campaign_id, split="train")
            if hidden := next((each for each in runs if not self.shows_all(each)), None):
                return hidden
        # Its baseline may be what an earlier campaign's optimizer wrote, as under --from.
        baseline = self._store.campaigns.get(campaign_id).baseline.tree
        earlier = (each for each in self._authors.get(baseline, ()) if each < campaign_id)
        return next(filter(None, map(self._held_out_train, earlier)), None)

    @cached_property
    def _authors(self) -> dict[str, set[int]]:
        """By tree, the closed campaigns whose optimizers wrote it. It is needed only while some campaign is open."""
        authors = defaultdict[str, set[int]](set)
        closed = self._store.campaigns.columns("id", "baseline", state="closed") if self._holdouts else ()
        baselines = {row.id: row.baseline.tree for row in closed}
        for row in self._store.experiments.columns("campaign_id", "snapshot", campaign_id=list(baselines)):
            if row.snapshot.tree != baselines[row.campaign_id]:
                authors[row.snapshot.tree].add(row.campaign_id)
        return authors

    def allow_run(self, suite: Suite, split: SplitChoice, limit: int | None = None) -> None:
        """Refuses a run on tasks that an open campaign holds out: it would bypass the budget and this policy."""
        holdouts = self._holdouts_against(suite, split, limit)
        train_is_free = holdouts and not self._holdouts_against(suite, "train", limit)
        self._allow(holdouts, "Use --split train, or: " if train_is_free else "")

    def allow_more(self, experiment: Experiment) -> None:
        """As `allow_run`, for more trials of a run that began before the campaign did."""
        holdouts = self._holdouts_on(experiment)
        if others := [s for s in self._holdouts if s.campaign.suite_digest != experiment.suite_digest]:
            suite = current_suite(experiment)
            tasks = tasks_of(experiment, suite)
            holdouts += [holdout for holdout in others if holdout.blocks_run(suite, experiment.split, tasks)]
        self._allow(holdouts, "")

    def allow_campaign(self, suite: Suite) -> None:
        """Open campaigns may share a task only in the same split, or one would disclose what the other hides."""
        for holdout in self._holdouts:
            name = holdout.campaign.name
            if holdout.blocks_run(suite, "train", suite.select("train")):
                problem = (
                    f"The train split of {suite.name} has tasks that {name} holds out. Take them out of train"
                )
            elif splits := holdout.split_conflict(suite):
                problem = (
                    f"The {splits[1]} split of {suite.name} has {splits[0]} tasks of {name}, so one campaign "
                    f"would disclose what the other holds out. Move them to {splits[0]} or take them out"
                )
            else:
                continue
            raise Refusal(
                f"{problem}, or first close {name} with `vero campaign finish {name}` or "
                f"`vero campaign abandon {name}`.",
                "sealed",
            )

    def _allow(self, holdouts: list[HoldoutIndex], advice: str) -> None:
        if holdouts and not self._unseal:
            raise Refusal(
                f"These tasks are held out, some or all. {advice}{_fix(holdouts[0].campaign)}", "sealed"
            )
        self._record_unsealing(holdouts)

    @cached_property
    def _holdouts(self) -> list[HoldoutIndex]:
        return [
            HoldoutIndex(self._store, each)
            for each in self._store.campaigns.find(state=("open", "finishing"))
        ]

    def _holdouts_on(self, experiment: Experiment) -> list[HoldoutIndex]:
        return [holdout for holdout in self._holdouts if holdout.contains(experiment)]

    def _holdouts_against(self, suite: Suite, split: SplitChoice, limit: int | None) -> list[HoldoutIndex]:
        return [
            holdout
            for holdout in self._holdouts
            if holdout.blocks_run(suite, split, suite.select(split, limit))
        ]

    def _record_unsealing(self, holdouts: list[HoldoutIndex]) -> None:
        for campaign in (holdout.campaign for holdout in holdouts):
            if not campaign.unsealed:
                self._store.campaigns.update(campaign.id, unsealed=True)
                campaign.unsealed = True

    def _refusal(self, experiment: Experiment) -> Refusal:
        if self._campaign:
            fix = "Validation shows only the whole split's score; evaluate on train to see trials and traces."
        else:
            fix = _fix(self._holdouts_on(experiment)[0].campaign)
        return Refusal(f"{experiment.name} ran on held-out tasks. {fix}", "sealed")


def _fix(campaign: Campaign) -> str:
    return (
        f"{campaign.name} is open on {campaign.suite}; finish it with `vero campaign finish {campaign.name}`, "
        "or pass --unseal, which its verdict will record."
    )


class ResultsView:
    """Stored results, limited by the policy. It caches which tasks are held out, so make one for each request."""

    def __init__(self, store: Store, campaign: Campaign | None = None, unseal: bool = False) -> None:
        self.store, self._campaign = store, campaign
        self.policy = policy = DisclosurePolicy(store, campaign, unseal)
        self.level, self.shows_all = policy.level, policy.shows_all
        self.require_everything, self.allow_campaign = policy.require_everything, policy.allow_campaign
        self.allow_run, self.allow_more = policy.allow_run, policy.allow_more

    def experiments(self, **filters: Any) -> list[Experiment]:
        """Raw rows, whose `detail` and `notices` may quote held-out tasks. Show one through `summary`."""
        if self._campaign:
            filters["campaign_id"] = self._campaign.id
        found = self.store.experiments.find(**filters)
        return [each for each in found if each.split in _OPTIMIZER_LEVELS] if self._campaign else found

    def experiment(self, name: str) -> Experiment:
        """By its id, or by a commit that names just one."""
        name = name.strip().lower()
        if self._campaign is None and len(name) < 7:
            if (kind := kind_of(name)) in ("campaign", "study"):
                raise VeroError(f"{name} names a {kind}, not an experiment. See `vero {kind} --help`.")
            return self.store.experiments.get(name)
        known = self.experiments()
        found = [experiment for experiment in known if experiment.name == name] or [
            experiment
            for experiment in known
            if len(name) >= 7
            and any(c and c.startswith(name) for c in (experiment.commit, experiment.source_commit))
        ]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(f"{experiment.name} ({experiment.split})" for experiment in found[-20:])
            raise VeroError(f"Commit {name} names several experiments. Choose one: {choices}.", "ambiguous")
        lister = "ExperimentViewer_list" if self._campaign else "`vero experiments`"
        raise VeroError(f"There is no experiment '{clip(name, 60)}'. {lister} lists them.", "not_found")

    def job(self, name: str) -> Work:
        """For the owner: a campaign or a study by its id, and otherwise an experiment."""
        if (kind := kind_of(name)) == "campaign":
            return self.store.campaigns.get(name)
        return self.store.studies.get(name) if kind == "study" else self.experiment(name)

    def summary(self, experiment: Experiment) -> Summary:
        return self.policy.limit_summary(experiment, summarize(self.store, experiment))

    def trial_usage(self, experiment: Experiment) -> dict[Measure, float | None] | None:
        """One trial's mean cost and latency, as if no call had been reused. Held-out tasks give them rounded."""
        if not experiment.complete or (level := self.level(experiment)) == "nothing":
            return None
        usage, units = usage_of(self.store, experiment), units_of(self.store.trials.scores(experiment.id))
        means: dict[Measure, float | None] = dict.fromkeys(MEASURES)
        for measure in MEASURES:
            if each := by_unit(usage, measure, usage[measure], units):
                means[measure] = fmean(each) if level == "everything" else rounded(fmean(each))
        return means

    def trials(self, experiment: Experiment, **filters: Any) -> list[Trial]:
        self.require_everything(experiment)
        return self.store.trials.find(experiment_id=experiment.id, **filters)

    def trial(
        self, experiment: Experiment, task_id: str, attempt: int | None = None, split: str | None = None
    ) -> Trial:
        """The task's first attempt, unless another is named. The id may start with its split: `train/1`."""
        found = self.trials(experiment, task_id=task_id, **({"split": split} if split else {}))
        if not found and not split and "/" in task_id:
            split, _, bare = task_id.partition("/")
            found = self.trials(experiment, task_id=bare, split=split)
        if trials := [trial for trial in found if not attempt or trial.attempt == attempt]:
            return min(trials, key=lambda trial: (trial.attempt, trial.split))
        raise VeroError(f"{experiment.name} has no such trial of task '{clip(task_id, 80)}'.", "not_found")

    def trace(
        self, experiment: Experiment, task_id: str, attempt: int | None = None, split: str | None = None
    ) -> Trace:
        return trace(self.store, self.trial(experiment, task_id, attempt, split))

    def compare(self, a: Experiment, b: Experiment, goal: Goal = SCORE) -> Comparison:
        self.policy.require_comparable(a, b)
        return self.policy.limit_comparison(a, b, compare(self.store, a, b, goal))

    def tasks(self, suite: Suite, split: str) -> list[Task]:
        self.policy.require_train(split)
        return suite.select("train")

    def budget(self, campaign: Campaign) -> list[Balance]:
        balances = as_own_budget(self.store, campaign, Ledger(self.store).balances(campaign.name))
        return self.policy.limit_budget(campaign, balances)
