"""Works out a study's figures. Only finished cells count; the others are listed, and are never a zero."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any, Literal

from vero.analysis.caveats import Caveat, caveat, caveats_of_suite, is_serious, is_trusted
from vero.analysis.comparison import Comparison, TaskKey, compare_with_pairs
from vero.analysis.ratios import Ratios
from vero.analysis.staleness import merged, stale_among
from vero.analysis.statistics import (
    CONFIDENCE,
    Interval,
    across_suites,
    best_of,
    mean_interval,
    paired,
    task_averages,
    verdict_for,
    with_repeats,
    within,
)
from vero.analysis.summary import is_synthetic, task_means
from vero.campaign.audit import findings
from vero.campaign.contributions import authorship, optimizer_results
from vero.campaign.disclosure import ResultsView, rounded
from vero.campaign.verdict import caveats_of, shown_findings
from vero.records.goal import SCORE, Goal
from vero.records.units import join, means_and_sizes, units_of
from vero.store.tables import Campaign, Experiment, Study
from vero.studies.differences import Winner, differences
from vero.studies.grid import Cell, GridCoordinates, Setting
from vero.studies.records import (
    CellResult,
    Group,
    Overall,
    Status,
    StudyResults,
    StudySummary,
    TransferResult,
)
from vero.studies.state import StudyState, is_finished, job_of, spent_on, transfer_key, winning_pair


@dataclass(frozen=True)
class _Scores:
    """Of one finished cell, task by task. They stay in this module: only whole splits are published."""

    tree: str
    before: tuple[float, ...] | None
    after: tuple[float, ...]
    tasks: tuple[TaskKey, ...] = field(compare=False)
    units: dict[TaskKey, TaskKey] = field(compare=False)
    runs: tuple[Experiment, ...] = field(default=(), compare=False)
    confidence: float = field(default=CONFIDENCE, compare=False)

    def winner(self, trusted: bool) -> Winner:
        scores = dict(zip(self.tasks, self.after, strict=True))
        return Winner(scores, self.units, self.confidence, trusted, self.runs[-1])

    def by_unit(self, scores: tuple[float, ...]) -> tuple[list[float], list[int]]:
        return means_and_sizes(dict(zip(self.tasks, scores, strict=True)), self.units)


def study_summary(view: ResultsView, study: Study) -> StudySummary:
    store, state = view.store, StudyState.of(study)
    grid = state.grid
    done = {
        c.cell
        for c in store.campaigns.columns("cell", "winner", study_id=study.id, state="closed")
        if c.winner
    }
    done |= {e.cell for e in store.experiments.columns("cell", study_id=study.id, complete=True)}
    failed = sum(bool(state.timing(cell.key).failure) for cell in grid.cells if cell.key not in done)
    status: Literal["running", "complete", "incomplete"] = (
        "running" if study.running else "complete" if study.finished_at else "incomplete"
    )
    faulty = any(timing.failure for timing in state.stints.values())
    reason = state.halt or ("Some of its work failed." if faulty else "It was interrupted.")
    spent = spent_on(store, study)
    if spent and store.campaigns.count(study_id=study.id, state=("open", "finishing")):
        spent = rounded(spent)
    return StudySummary(
        id=study.name,
        title=study.title,
        source=grid.source,
        kind="campaigns" if grid.cells[0].optimizer else "experiments",
        status=status,
        reason=reason if status == "incomplete" else None,
        total=len(grid.cells),
        finished=sum(cell.key in done for cell in grid.cells),
        failed=failed,
        cost_usd=spent,
        max_cost=grid.max_cost,
        synthetic=any(is_synthetic(cell.setting.settings) for cell in grid.cells),
    )


def study_results(view: ResultsView, study: Study) -> StudyResults:
    reader, cells, transfer = _Reader(view, study, StudyState.of(study)), [], []
    by_place = defaultdict(list)
    jobs = [(cell, job_of(view.store, study, cell)) for cell in reader.state.grid.cells]
    stale = _stale_experiments(jobs)
    for cell, job in jobs:
        result, scores = reader.cell(cell, job)
        if scores and cell.key in stale:
            result = result.model_copy(update={"stale": stale[cell.key]})
        cells.append(result)
        by_place[cell.place].append((result, scores))
        if scores and isinstance(job, Campaign) and job.winner != job.baseline.commit:
            transfer += [reader.transfer(cell, job, setting) for setting in cell.transfers]
    groups = [_group(place, repeats) for place, repeats in by_place.items()]
    winners = {
        place: [scores.winner(bool(result.trusted)) for result, scores in repeats if scores]
        for place, repeats in by_place.items()
    }
    return StudyResults(
        **dict(study_summary(view, study)),
        overall=_overall(groups),
        groups=groups,
        transfer=transfer,
        cells=cells,
        differences=tuple(differences(winners)),
    )


def _stale_experiments(jobs: list[tuple[Cell, Campaign | Experiment | None]]) -> dict[str, tuple[str, ...]]:
    """By cell. Plain experiments are compared across a table's rows, but a suite may have settings of its own."""
    by_suite = defaultdict[str, dict[str, Experiment]](dict)
    for cell, job in jobs:
        if isinstance(job, Experiment) and job.complete:
            by_suite[cell.place.suite][cell.key] = job
    return {
        key: tuple(names)
        for runs in by_suite.values()
        for key, names in zip(runs, stale_among([*runs.values()]), strict=True)
    }


@dataclass(frozen=True)
class _Reader:
    view: ResultsView
    study: Study
    state: StudyState

    def cell(self, cell: Cell, job: Campaign | Experiment | None) -> tuple[CellResult, _Scores | None]:
        store, timing = self.view.store, self.state.timing(cell.key)
        status = self._status(cell.key, job)
        tries = (
            store.campaigns.count(study_id=self.study.id, cell=cell.key) if cell.optimizer else int(bool(job))
        )
        result = CellResult(
            place=cell.place,
            repeat=cell.repeat,
            id=job.name if job else None,
            status=status,
            reason=timing.failure if status == "failed" else None,
            tries=tries,
            seconds=timing.seconds if status == "complete" and not timing.since else None,
            cost_usd=None,
        )
        if not job or status != "complete":
            return result, None
        if isinstance(job, Campaign):
            if not all(side.complete for side in winning_pair(store, job)):
                cause = "needs a request that vero cannot serve, or holds a task's fix"
                why = f"{job.name} has no lift: its agent {cause}."
                return result.model_copy(update={"status": "failed", "reason": why}), None
            (lift, scores), audit = self._compare(*winning_pair(store, job), job.rules), findings(store, job)
            spend, found = (
                store.calls.spend(campaign_id=job.id),
                sum(each.kind != "examples" for each in audit),
            )
            more: dict[str, Any] = {"isolated": job.isolated, "findings": found, "stale": tuple(lift.stale)}
            more |= {"goal": lift.goal, "verdict": lift.verdict, "ratios": Ratios(**lift.ratio_fields())}
            if author := authorship(store, job).get(job.winner or ""):
                more["winner_by"] = author.optimizer or "vero"
            more["optimizers"] = tuple(optimizer_results(self.view, job))
            result = result.model_copy(update=more | _trust(caveats_of(job, lift, audit)))
        else:
            scores, spend = self._scores(job), store.calls.spend(experiment_id=job.id)
            result = result.model_copy(update={"caveats": tuple(caveats_of_suite(job))})
        return result.model_copy(update={**_figures(scores), "cost_usd": spend.cost_usd}), scores

    def transfer(self, cell: Cell, campaign: Campaign, setting: Setting) -> TransferResult:
        store = self.view.store
        keys = [transfer_key(campaign, side.snapshot.tree, setting) for side in winning_pair(store, campaign)]
        before, after = (store.experiments.one(study_id=self.study.id, cell=key) for key in keys)
        states = self._status(keys[0], before), self._status(keys[1], after)
        result = TransferResult(
            campaign=campaign.name,
            place=cell.place,
            suite=setting.name,
            model=setting.settings.model,
            status=states[states[0] == "complete"],
            reason=self.state.timing(keys[0]).failure or self.state.timing(keys[1]).failure,
        )
        if not (before and after and result.status == "complete"):
            return result
        lift, scores = self._compare(before, after)
        figures = _figures(scores)
        # Whatever the agent holds of its own campaign's tasks goes with it to a run on the same suite.
        own = (
            caveats_of(campaign, lift, shown_findings(self.view, campaign))
            if after.suite == campaign.suite
            else None
        )
        verdict = verdict_for(figures["interval"])
        more = {
            "verdict": verdict,
            "regression": verdict == "worse",
            "experiments": (before.name, after.name),
            "stale": tuple(lift.stale),
            **_trust(own or lift.caveats),
        }
        return result.model_copy(update=figures | more)

    def _status(self, key: str, job: Campaign | Experiment | None) -> Status:
        timing = self.state.timing(key)
        if is_finished(job):
            return "sealed" if isinstance(job, Experiment) and not self.view.shows_all(job) else "complete"
        if (job and job.running) or (timing.since and self.study.running):
            return "running"
        return "failed" if timing.failure else "paused" if job else "pending"

    def _scores(self, run: Experiment) -> _Scores:
        trials = self.view.store.trials.columns("split", "task_id", "score", "unit", experiment_id=run.id)
        means = task_means(trials)
        return _Scores(run.snapshot.tree, None, tuple(means.values()), tuple(means), units_of(trials), (run,))

    def _compare(
        self, before: Experiment, after: Experiment, goal: Goal = SCORE
    ) -> tuple[Comparison, _Scores]:
        lift, pairs = compare_with_pairs(self.view.store, before, after, goal)
        scores = tuple(pairs.before.values()), tuple(pairs.after.values())
        return lift, _Scores(
            after.snapshot.tree, *scores, tuple(pairs.before), pairs.units, (before, after), pairs.confidence
        )


def _trust(caveats: Iterable[Caveat]) -> dict[str, Any]:
    distinct = tuple(sorted(dict.fromkeys(caveats), key=is_serious, reverse=True))
    return {"trusted": is_trusted(distinct), "caveats": distinct}


def _figures(scores: _Scores) -> dict[str, Any]:
    if scores.before is None:
        return {"score": fmean(scores.after), "interval": mean_interval(*scores.by_unit(scores.after))}
    before, after = scores.by_unit(scores.before)[0], scores.by_unit(scores.after)[0]
    lift = paired(before, after, scores.confidence)
    return {
        "baseline": fmean(before) if before else None,
        "score": fmean(after) if after else None,
        "lift": lift.difference,
        "interval": lift.interval,
    }


def _group(place: GridCoordinates, repeats: list[tuple[CellResult, _Scores | None]]) -> Group:
    done = [(result, scores) for result, scores in repeats if scores]
    failed = sum(result.status == "failed" for result, _ in repeats)
    group = Group(place=place, repeats=len(repeats), finished=len(done), failed=failed)
    if not done:
        return group
    average = _pooled([scores for _, scores in done])
    pooled, lifts = _figures(average), average.before is not None
    values = [(result.lift if lifts else result.score) or 0.0 for result, _ in done]
    low, high = _limits([scores for _, scores in done])
    interval = within(with_repeats(pooled["interval"], values), low, high)
    best, distinct = values.index(max(values)), len({scores for _, scores in done})
    runs = [run for _, scores in done for run in scores.runs]
    between_repeats = stale_among(runs)
    # Repeats wear each other's test tasks, which misleads only someone who picks among them.
    caveats = [each for result, _ in done for each in result.caveats if each.code != "worn_test"]
    caveats += [caveat("stale", inputs=" and ".join(names)) for names in between_repeats if names]
    return group.model_copy(
        update={
            "distinct": distinct,
            "tasks": len(average.tasks),
            "baseline": pooled.get("baseline"),
            "score": pooled["score"],
            "mean": fmean(values),
            "interval": interval,
            "verdict": verdict_for(interval) if lifts else None,
            **(_trust(caveats) if lifts else {"caveats": tuple(caveats_of_suite(*runs))}),
            "best": values[best],
            "best_interval": within(best_of(values[best], done[best][0].interval, distinct), low, high),
            "variance": variance(values) if len(values) > 1 else None,
            "stale": merged([*between_repeats, *(result.stale for result, _ in done)]),
            "seconds": _mean([result.seconds for result, _ in done]),
            "cost_usd": _mean([result.cost_usd for result, _ in done]),
        }
    )


def _pooled(repeats: list[_Scores]) -> _Scores:
    """Each task's average over the repeats. One that an earlier vero ran may have tasks that the others leave out."""
    shared = set(repeats[0].tasks).intersection(*(each.tasks for each in repeats))

    def average(side: list[tuple[float, ...]]) -> tuple[float, ...]:
        kept = [
            [score for task, score in zip(each.tasks, scores, strict=True) if task in shared]
            for each, scores in zip(repeats, side, strict=True)
        ]
        return tuple(task_averages(kept))

    before = None if repeats[0].before is None else average([each.before or () for each in repeats])
    units = join(
        (task, (index, unit)) for index, each in enumerate(repeats) for task, unit in each.units.items()
    )
    tasks = tuple(task for task in repeats[0].tasks if task in shared)
    confidence = max(each.confidence for each in repeats)
    return _Scores("", before, average([each.after for each in repeats]), tasks, units, (), confidence)


def _limits(repeats: list[_Scores]) -> Interval:
    """The lowest and highest possible lift, or plain score."""
    if not all(0 <= score <= 1 for each in repeats for score in (*(each.before or ()), *each.after)):
        return -math.inf, math.inf
    return -1 if repeats[0].before else 0, 1


def _mean(values: list[float | None]) -> float | None:
    return None if None in values else fmean(value or 0 for value in values)


def _overall(groups: list[Group]) -> list[Overall]:
    by_method = defaultdict(list)
    for group in groups:
        by_method[group.place.method, group.place.budget].append(group)
    rows = []
    for (method, budget), own in by_method.items():
        if method and len(own) > 1:
            suites = defaultdict(list)
            for group in own:
                if group.mean is not None and group.interval:
                    suites[group.place.suite].append((group.mean, group.interval))
            whole = sum(map(len, suites.values())) == len(own)
            mean, interval = across_suites(list(suites.values())) if whole else (None, None)
            stale = merged(group.stale for group in own)
            trusted = all(group.trusted for group in own) if whole else None
            rows.append(
                Overall(
                    method=method, budget=budget, mean=mean, interval=interval, trusted=trusted, stale=stale
                )
            )
    return rows
