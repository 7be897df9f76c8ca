"""What a run or a campaign would do, cost and be able to show, worked out before anything is spent."""

import math
from dataclasses import dataclass

from vero.analysis.formatting import amount, dollars
from vero.analysis.statistics import dependable_gain, least_detectable_gain
from vero.analysis.summary import Summary
from vero.campaign.disclosure import ResultsView
from vero.campaign.outlook import MarginOutlook, require_measurable
from vero.campaign.reserve import MARGIN
from vero.campaign.resumption import reusable_experiments
from vero.engine.must_pass import must_pass_tasks
from vero.engine.plan import Plan, needs_of
from vero.engine.reruns import fresh_trials
from vero.engine.runner import concurrency
from vero.gateway.cost_bound import no_price
from vero.gateway.prices import Usage, pricing_of
from vero.records.frozen import Frozen
from vero.records.settings import BudgetLimit, CampaignSettings
from vero.records.suite import SplitChoice
from vero.records.units import count_units
from vero.store.store import Store
from vero.store.tables import Experiment

COARSE_GAIN = 0.25
"""A test split that can show only a gain larger than this is too small to learn much from."""
_HISTORY = 20
_NO_HISTORY = (
    "No earlier trial of this agent on this suite and model says what one takes: "
    "add --pilot 5 to run five train tasks first."
)


class Part(Frozen):
    name: str
    trials: int
    cost_usd: float | None
    seconds: float | None


class Estimate(Frozen):
    dry_run: bool = True
    agent: str
    commit: str
    suite: str
    model: str | None
    parts: list[Part]
    trials: int
    cost_usd: float | None
    seconds: float | None
    candidates: int | None
    """How many commits a campaign's budget can evaluate on validation. None for a run."""
    least_gain: float | None
    """The least gain in pass rate that could end "better": on a run's own tasks, or a campaign's test split."""
    dependable_gain: float | None
    """The true gain that would end "better" 4 times in 5."""
    least_margin: float | None = None
    dependable_margin: float | None = None
    """Under the goal `cost` or `latency`: the margin that the test split can show if no score changes, and the one
    that it shows 4 times in 5 if a tenth of them change."""
    outlook: str
    """The figures above, in words."""
    assumptions: list[str]
    unknown: dict[str, str]
    """For each figure that is null, why."""
    warnings: list[str]
    pilot: Summary | None = None
    """The experiment that `--pilot` ran, and paid for."""


def estimate_run(store: Store, plan: Plan, split: SplitChoice) -> Estimate:
    each = _trial_cost(store, plan, split, plan.settings.caps)
    part = each.part(f"{split}: {len(plan.tasks(split))} tasks", _missing(store, plan, split))
    warnings = [
        f"The cap of {amount(cap.amount)} {cap.resource} will probably stop this run before it is complete."
        for cap in plan.settings.caps
        if (each.use(cap.resource, part.trials) or 0) > cap.amount
    ]
    return _estimate(plan, each, [part], split, None, warnings)


def estimate_campaign(store: Store, plan: Plan, rules: CampaignSettings) -> Estimate:
    caps, repeat, tests = rules.caps(plan.settings), plan.settings.repeat, len(plan.tasks("test"))
    require_measurable(rules, plan.settings)
    each, must_pass = _trial_cost(store, plan, "all", caps), len(must_pass_tasks(plan)) * repeat
    validation, test = len(plan.tasks("validation")) * repeat, tests * repeat
    # The campaign will seal earlier validation trials before it could reuse them.
    baseline = _missing(store, plan, "train") + validation
    overhead = (baseline + (3 if rules.continues else 2) * MARGIN * test) * (each.dollars or 0) + each.room
    candidates = min(
        math.floor(max(0, cap.amount - overhead * (cap.resource == "dollars" and not cap.split)) / use)
        for cap in caps
        if cap.split != "train" and (use := each.use(cap.resource, validation + must_pass * (not cap.split)))
    )
    others = max(0, candidates - 1) * test * (rules.holdout == "all")
    parts = [
        each.part("baseline on train and validation", baseline),
        each.part(f"{candidates} evaluations on validation", candidates * validation),
        each.part("baseline and winner on test", (1 + bool(candidates)) * test),
    ]
    if rules.continues:
        parts.append(each.part("first baseline on test", test))
    if must_pass:
        parts.insert(
            2, each.part("must-pass tasks, if none is copied or retried", (1 + candidates) * must_pass)
        )
    limit = next((cap.amount for cap in caps if cap.resource == "dollars" and not cap.split), None)
    if limit is not None and each.dollars:
        others = min(others, max(0, math.floor(limit / each.dollars) - sum(part.trials for part in parts)))
    if others:
        parts.append(each.part("other commits on test", others))
    warnings = []
    if not candidates:
        needed = f" The baseline and final scoring alone need about {dollars(overhead)}."
        money = needed if limit and overhead else ""
        warnings.append(f"The budget is too small to learn anything: no candidate fits.{money}")
    units = _units(plan, "test")
    margin = MarginOutlook.of(rules, units, repeat)
    warnings += filter(None, [margin.warning(rules)])
    if not rules.saves and ((gain := least_detectable_gain(units)) is None or gain > COARSE_GAIN):
        warnings.append(
            f"The test split is too small to learn {'anything' if gain is None else 'much'}: expect the verdict "
            f"'unclear'. {'Raise --limit' if tests < len(plan.suite.select('test')) else 'Add tasks'}."
        )
    assumed = "Candidates are taken to cost what the baseline does. The optimizer's own calls and time are left out."
    if rules.until_decided:
        assumed += (
            " Test scoring may stop sooner. If it stays undecided, it may instead go on to "
            f"{max(repeat, rules.max_attempts)} attempts at each task, as far as --max-cost allows."
        )
    estimate = _estimate(plan, each, parts, "test", candidates, warnings)
    if rules.saves:
        margins = {"least_margin": margin.least, "dependable_margin": margin.dependable}
        outlook = _outlook(tests, units, candidates, str(margin))
        estimate = estimate.model_copy(update={**margins, "outlook": outlook})
    return estimate.model_copy(update={"assumptions": [*estimate.assumptions, assumed]})


@dataclass(frozen=True)
class _TrialCost:
    """What one trial is expected to use. None is unknown."""

    concurrency: int
    dollars: float | None
    tokens: float | None = None
    seconds: float | None = None
    room: float = 0.0
    source: str | None = None

    def use(self, resource: str, trials: int) -> float | None:
        """How much of a resource one experiment of so many trials takes."""
        if resource == "seconds":
            return None if self.seconds is None else self.seconds * math.ceil(trials / self.concurrency)
        each = {"trials": 1, "dollars": self.dollars, "tokens": self.tokens}.get(resource)
        return 1 if resource == "evaluations" else None if each is None else each * trials

    def part(self, name: str, trials: int) -> Part:
        cost, seconds = self.use("dollars", trials), self.use("seconds", trials)
        return Part(name=name, trials=trials, cost_usd=cost, seconds=seconds)


def _trial_cost(store: Store, plan: Plan, split: SplitChoice, caps: list[BudgetLimit]) -> _TrialCost:
    settings, at_once = plan.settings, concurrency(plan.settings)
    judged = needs_of(plan.suite, plan.tasks(split), settings).judge
    models = (
        settings.agent_model,
        *settings.allowed_models,
        settings.embedder,
        settings.transcriber,
        settings.judge if judged else None,
    )
    pricing = {model.name: pricing_of(model) for model in models if model}
    for name, prices in pricing.items():
        if not prices and (settings.max_trial_cost or any(cap.resource == "dollars" for cap in caps)):
            raise no_price(name, further=name != settings.model)
    free = all(prices and prices.free for prices in pricing.values())
    earlier = _earlier(store, plan)
    if not (rate := store.calls.rate([experiment.id for experiment in earlier])):
        return _TrialCost(at_once, 0.0 if free else None)
    cost, room = rate.dollars, rate.room
    if any(experiment.settings.prices != settings.prices for experiment in earlier):
        prices = next(iter(pricing.values())) if len(pricing) == 1 else None
        usage = Usage(math.ceil(rate.input_tokens), math.ceil(rate.output_tokens))
        cost, room = prices.cost(usage) if prices else None, 0
    same = earlier[0].snapshot.tree == plan.snapshot.tree
    source = (
        f"From {rate.trials} trials of {'this commit' if same else 'other commits of this agent'} "
        f"({', '.join(experiment.name for experiment in earlier)}): {dollars(cost)} and {rate.seconds:.2g} s each. "
        f"Time is the agent's own, {at_once} at once, with no set-up, scoring or rate limits."
    )
    tokens = rate.input_tokens + rate.output_tokens
    return _TrialCost(at_once, 0.0 if free else cost, tokens, rate.seconds, room, source)


def _earlier(store: Store, plan: Plan) -> list[Experiment]:
    """Unsealed experiments like this one: of the same files if there are any, else of the same agent."""
    view, wanted = ResultsView(store), plan.settings
    alike = [
        e
        for e in store.experiments.find(newest_first=True, parent_id=None, suite_source=plan.suite.source)
        if (e.settings.model, e.settings.effort, e.settings.judge_model)
        == (wanted.model, wanted.effort, wanted.judge_model)
        and (e.settings.allow_model, e.settings.embedding_model, e.settings.transcription_model)
        == (wanted.allow_model, wanted.embedding_model, wanted.transcription_model)
        and view.shows_all(e)
        and store.trials.scored(e.id)
    ]
    same = [e for e in alike if e.snapshot.tree == plan.snapshot.tree]
    return (same or [e for e in alike if e.snapshot.name == plan.snapshot.name])[:_HISTORY]


def _missing(store: Store, plan: Plan, split: SplitChoice) -> int:
    tasks, repeat = plan.tasks(split), plan.settings.repeat
    return len(tasks) * repeat - len(fresh_trials(store, tasks, repeat, reusable_experiments(store, plan)))


def _units(plan: Plan, split: SplitChoice) -> int:
    """Those that a verdict on this split would count."""
    return count_units(task for task in plan.tasks(split) if not (task.seen_before and split == "test"))


def _estimate(
    plan: Plan,
    each: _TrialCost,
    parts: list[Part],
    split: SplitChoice,
    candidates: int | None,
    warnings: list[str],
) -> Estimate:
    units = _units(plan, split)
    figures = {
        "cost_usd": None if each.dollars is None else sum(part.cost_usd or 0 for part in parts),
        "seconds": None if each.seconds is None else sum(part.seconds or 0 for part in parts),
        "least_gain": least_detectable_gain(units),
        "dependable_gain": dependable_gain(units),
    }
    reasons = {
        "cost_usd": "The model's price is not known: --price gives one." if each.source else _NO_HISTORY,
        "seconds": _NO_HISTORY,
        "least_gain": "There are too few tasks to show any gain.",
        "dependable_gain": "There are too few tasks to show a gain dependably.",
    }
    return Estimate(
        agent=plan.snapshot.name,
        commit=plan.snapshot.commit,
        suite=plan.suite.name,
        model=plan.settings.model,
        parts=parts,
        trials=sum(part.trials for part in parts),
        candidates=candidates,
        outlook=_outlook(len(plan.tasks(split)), units, candidates, _gain_outlook(units)),
        assumptions=[each.source] if each.source else [],
        unknown={name: reasons[name] for name, figure in figures.items() if figure is None},
        warnings=warnings,
        **figures,
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _gain_outlook(units: int) -> str:
    least, dependable = least_detectable_gain(units), dependable_gain(units)
    shows = f"a gain of {100 * least:.1f} points at the least" if least else "no gain"
    return shows + (f", and one of {100 * dependable:.1f} dependably" if dependable else "")


def _outlook(tasks: int, units: int, candidates: int | None, shows: str) -> str:
    counted = f", which count as {_count(units, 'independent unit')}," if units < tasks else ""
    if candidates is None:
        return f"Compared with another run, {tasks} tasks{counted} can show {shows}."
    return (
        f"The budget fits at most {_count(candidates, 'candidate')} on validation, fewer if some "
        f"run on train. {_count(tasks, 'test task')}{counted} can show {shows}."
    )
