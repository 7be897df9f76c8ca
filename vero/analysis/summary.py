"""An experiment in figures: the experiment object of `--json`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean, mode
from typing import Any, Literal

from vero.analysis.caching import cached_if_large
from vero.analysis.caveats import Caveat, caveats_of_suite
from vero.analysis.failures import CommonFailure, common_failure
from vero.analysis.formatting import timestamp
from vero.analysis.statistics import Interval, mean_interval, pass_hat_k
from vero.engine.inputs import scorer_name
from vero.records.call import Spend
from vero.records.categories import Group
from vero.records.frozen import Frozen
from vero.records.settings import RunSettings
from vero.records.speech import VoiceTax
from vero.records.stop_reason import StopReason
from vero.records.trial import MARKS
from vero.records.units import means_and_sizes, task_scores, units_of
from vero.store.rows import batches
from vero.store.store import Store
from vero.store.tables import CAP_REACHED, Experiment

SYNTHETIC = "mock/synthetic"
LARGEST_K = 8


class Coverage(Frozen):
    total: int
    scored: int | None
    unscored: int | None
    """None where the disclosure policy hides how far a run got."""


class MetricMean(Frozen):
    value: float | None
    trials: int
    """How many have a value."""
    reason: str | None
    """The commonest reason why the others have none."""


class Summary(Frozen):
    id: str
    commit: str
    source_commit: str | None
    dirty: bool
    split: str
    status: Literal["running", "complete", "incomplete"]
    reason: str | None
    detail: str | None
    cap_reached: str | None = None
    """The resource whose cap stopped a run outside a campaign: dollars, tokens, trials or seconds."""
    score: float | None
    interval: Interval | None
    units: int | None = None
    """The independent units among its scored tasks, if some tasks are equal questions or of one group."""
    pass_hat_k: dict[int, float] | None = None
    """With several attempts: by k, the chance that k attempts at a task all earn the full score."""
    trials: Coverage
    cost_usd: float | None
    unknown: dict[str, str]
    """For each figure that is null, why."""
    faults: dict[str, int] | None
    common_failure: CommonFailure | None = None
    """Set if most trials failed for one cause, unless the disclosure policy hides it."""
    capped: int | None
    """Trials that `--max-trial-cost` cut short."""
    truncated: int | None = None
    """Trials in which a reply was cut at the agent's own limit on output, or the model's."""
    slow_model: int | None = None
    """Trials that ended while waiting on a call that the provider answered later."""
    starts: dict[str, int] | None
    startup_seconds: float | None = None
    """The mean time before a trial's agent first connected to the gateway, over those that did."""
    startup_share: float | None = None
    """Its share of those trials' time."""
    metrics: dict[str, MetricMean] | None
    tampered: int | None
    """Trials in which the agent changed what runs the tests."""
    contaminated: int | None
    """Tasks that a model may have been trained on."""
    spend: Spend | None
    spend_by_model: dict[str, Spend] | None = None
    """By the model that answered, a judge's calls included."""
    agent: str
    suite: str
    model: str | None
    allowed_models: list[str] | None = None
    """The further ones of `--allow-model`."""
    embedding_model: str | None = None
    effort: str | None
    """Null also if some of the agent's calls did not run at `effort_requested`."""
    effort_requested: str | None = None
    notices: list[str] | None = None
    """What vero dropped, replaced or left out. None where the disclosure policy hides them."""
    caveats: list[Caveat] | None = None
    """What its suite says of every score, such as that some assertions are not checked."""
    synthetic: bool
    """The model was a mock, so the score says nothing of any real one."""
    sandbox: str
    attempts: int
    campaign: str | None
    purpose: str
    parent: str | None
    """The experiment whose failed tasks this one runs again. Its score is then no score of the suite."""
    copied: int | None = None
    """Trials that `--only-missing` took from earlier experiments."""
    message: str | None
    created_at: str
    sealed: bool = False
    """An open campaign keeps some of this experiment hidden."""
    chosen: bool | None = None
    """It ran tasks that were chosen by id, so its score is no score of the suite."""
    sampled: bool | None = None
    """It ran only the first tasks of the seeded order, since scoring stopped when a verdict was decided."""
    by: str | None = None
    groups: list[Group] | None = None
    """The score for each value of the column `by`. None in a list of experiments."""
    voice_tax: VoiceTax | None = None
    """Of a spoken suite. It is shown where `groups` is."""
    scorer: str | None = None
    """The one that gave its present grades."""
    cost_without_reuse_usd: float | None = None
    """Had it paid for its reused calls, and for the trials that `--only-missing` copied."""


def task_means(trials: Iterable[Any]) -> dict[tuple[str, str], float]:
    """Each scored task's mean over its attempts, by split and id: repeats are clustered by task."""
    scores = task_scores(trials)
    return {key: fmean(scores[key]) for key in sorted(scores)}


def _pass_rates(trials: Iterable[Any], attempts: int) -> dict[int, float]:
    """Each k is over the tasks that have that many scored attempts."""
    tallies = [(sum(score >= 1 for score in own), len(own)) for own in task_scores(trials).values()]
    rates = {
        k: [rate for tally in tallies if (rate := pass_hat_k(*tally, k)) is not None]
        for k in range(1, min(attempts, LARGEST_K) + 1)
    }
    return {k: fmean(own) for k, own in rates.items() if own}


def metric_means(trials: Iterable[Any]) -> dict[str, MetricMean]:
    found = defaultdict(list)
    for trial in trials:
        for name, metric in trial.metrics.items():
            found[name].append(metric)
    means = {}
    for name, metrics in found.items():
        values = [metric["value"] for metric in metrics if metric["value"] is not None]
        reasons = [metric["reason"] for metric in metrics if metric["value"] is None]
        means[name] = MetricMean(
            value=fmean(values) if values else None,
            trials=len(values),
            reason=mode(reasons) if reasons else None,
        )
    return means


def applied_effort(store: Store, experiment: Experiment) -> str | None:
    """The experiment's `--effort`, unless the model answered some call of the agent's without it."""
    if not experiment.settings.effort:
        return None
    copied = store.trials.columns("copied_from", experiment_id=experiment.id)
    sources = {experiment.id, *(trial.copied_from for trial in copied if trial.copied_from)}
    missed = store.calls.one(experiment_id=sources, role="agent", status=200, effort_applied=False)
    return None if missed else experiment.settings.effort


def _notices(store: Store, experiment: Experiment, trials: Iterable[Any]) -> list[str]:
    """Its own, as stored now, and those of the experiments that it took trials from."""
    sources = {experiment.id, *(trial.copied_from for trial in trials if trial.copied_from)}
    rows = store.experiments.columns("notices", id=sources)
    return list(dict.fromkeys(text for row in rows for text in row.notices or ()))


def _cost_without_reuse(store: Store, spend: Spend, trials: Iterable[Any]) -> float | None:
    runs = [trial.run for trial in trials if trial.copied_from is not None]
    copied = (store.calls.spend(run=batch) for batch in batches(runs))
    costs = [each.cost_without_reuse_usd for each in (spend, *copied)]
    return None if None in costs else round(sum(filter(None, costs)), 9)


def is_synthetic(settings: RunSettings) -> bool:
    """Whether one of the agent's models, or the judge, was a mock."""
    return SYNTHETIC in settings.model_names


@cached_if_large
def summarize(store: Store, experiment: Experiment) -> Summary:
    if experiment.runner and not experiment.running:
        experiment = store.experiments.get(experiment.id)  # It may have ended well since the row was read.
    status, settings = experiment.status, experiment.settings
    trials = store.trials.scores(
        experiment.id,
        "fault",
        "capped",
        "start",
        "startup",
        "seconds",
        "metrics",
        "tampered",
        "copied_from",
        "run",
        *MARKS,
    )
    by_task = task_means(trials)
    unit_scores, sizes = means_and_sizes(by_task, units_of(trials))
    means, spend = list(by_task.values()), store.calls.spend(experiment_id=experiment.id)
    scored = sum(trial.score is not None for trial in trials)
    interval = mean_interval(unit_scores, sizes) if means else None
    timed = [trial for trial in trials if trial.startup is not None and trial.seconds]
    startup = fmean(trial.startup for trial in timed) if timed else None
    cap = experiment.facts.get(CAP_REACHED)
    unknown = {
        "score": not means and "no trial is scored",
        "interval": interval is None and "too few tasks are scored",
        "cost_usd": spend.cost_usd is None
        and "a call's price or usage is unknown; --price gives a price, as does --model-price",
    }
    reason = StopReason.IN_PROGRESS if status == "running" else experiment.reason or StopReason.INTERRUPTED
    return Summary(
        id=experiment.name,
        commit=experiment.commit,
        source_commit=experiment.source_commit,
        dirty=experiment.snapshot.dirty,
        split=experiment.split,
        status=status,
        reason=None if experiment.complete else reason,
        detail=experiment.detail if status == "incomplete" else None,
        cap_reached=str(cap) if cap and reason == StopReason.BUDGET_EXHAUSTED else None,
        score=fmean(means) if means else None,
        interval=interval,
        units=len(sizes) if len(sizes) < len(means) else None,
        pass_hat_k=_pass_rates(trials, experiment.attempts) if means and experiment.attempts > 1 else None,
        trials=Coverage(total=experiment.total, scored=scored, unscored=experiment.total - scored),
        cost_usd=spend.cost_usd,
        unknown={name: why for name, why in unknown.items() if why},
        faults=Counter(trial.fault for trial in trials if trial.fault),
        common_failure=common_failure(store, experiment, [trial.score for trial in trials]),
        capped=sum(trial.capped for trial in trials),
        truncated=sum(trial.truncated for trial in trials),
        slow_model=sum(trial.slow_model for trial in trials),
        starts=Counter(trial.start for trial in trials if trial.start),
        startup_seconds=startup,
        startup_share=startup and startup / fmean(trial.seconds for trial in timed),
        metrics=metric_means(trials),
        tampered=sum(trial.tampered for trial in trials),
        contaminated=len({(trial.split, trial.task_id) for trial in trials if trial.contaminated}),
        spend=spend,
        spend_by_model=store.calls.spend_by_model(experiment_id=experiment.id),
        agent=experiment.snapshot.name,
        suite=experiment.suite,
        model=settings.model,
        allowed_models=settings.allow_model,
        embedding_model=settings.embedding_model,
        effort=applied_effort(store, experiment),
        effort_requested=settings.effort,
        notices=_notices(store, experiment, trials),
        caveats=caveats_of_suite(experiment),
        synthetic=is_synthetic(settings),
        sandbox=settings.sandbox,
        attempts=experiment.attempts,
        campaign=f"c{experiment.campaign_id}" if experiment.campaign_id else None,
        purpose=experiment.purpose,
        parent=f"e{experiment.parent_id}" if experiment.parent_id else None,
        copied=sum(trial.copied_from is not None for trial in trials),
        message=experiment.message,
        chosen=experiment.chosen,
        sampled=experiment.task_ids is not None and not experiment.chosen,
        created_at=timestamp(experiment.created_at),
        scorer=scorer_name(experiment),
        cost_without_reuse_usd=_cost_without_reuse(store, spend, trials),
    )
