"""Runs, resumes, stops and regrades experiments."""

from collections.abc import Coroutine, Sequence
from typing import Any

from vero.analysis.summary import Summary
from vero.api.common import Ref, StrPath, complete, detached_notice, id_of, open_view, with_keywords
from vero.api.functions import AgentLike, agent_source
from vero.campaign import resumption
from vero.campaign.breakdowns import summary_by
from vero.campaign.disclosure import ResultsView
from vero.engine.chosen_tasks import TaskIds, choose_tasks
from vero.engine.fingerprint import resolve_fingerprint
from vero.engine.jobs import Leased, busy, start_worker, stop_job, wait_while_stopping
from vero.engine.plan import Plan, check_plan, make_plan, store_run
from vero.engine.regrade import regrade_experiment
from vero.engine.reruns import copy_fresh_trials, rerun_of
from vero.engine.runner import run_experiment
from vero.gateway.models import warn_of_retirement
from vero.records.frozen import Frozen
from vero.records.ids import kind_of
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.suite import SplitChoice, Task
from vero.store.store import Store
from vero.store.tables import Campaign, CheckJob, Experiment
from vero.suites.given_rows import SuiteLike, suite_source
from vero.system.errors import VeroError
from vero.versioning.source import mention_untracked_database


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `summary` is the experiment as it was left."""

    def __init__(self, summary: Summary) -> None:
        state = "had already finished" if summary.status == "complete" else "was stopped, and can be resumed"
        super().__init__(f"{summary.id} {state}.")
        self.summary = summary

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.summary,)


def run(
    agent: AgentLike,
    suite: SuiteLike,
    settings: RunSettings | None = None,
    *,
    split: SplitChoice = "all",
    task: TaskIds | None = None,
    detach: bool = False,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> Summary:
    """Scores one commit of an agent on a split. An incomplete experiment is returned, not raised.

    Any field of `RunSettings` may be a keyword: `run("agent", "tasks.csv", model="…", repeat=3)`.
    `task` is an id or a list of them, to run only those.
    """
    source, settings = agent_source(agent, with_keywords(RunSettings, settings, keywords))
    with open_view(home, unseal) as view:
        store = view.store
        plan, split, chosen = plan_run(view, source, suite, settings, split, task, progress)
        experiment = open_run(store, plan, split, chosen)
        if detach:
            start_worker(store, experiment)
            progress.say(detached_notice(store, experiment.name, "vero show"))
            return view.summary(store.experiments.get(experiment.id))
        work = run_experiment(store, experiment.id, progress, plan.suite, fingerprinted=True)
        del plan  # The tasks are freed as the work ends, before the summary loads a row for each trial.
        return result_of(view, experiment, work)


def plan_run(
    view: ResultsView,
    agent: str,
    suite: SuiteLike,
    settings: RunSettings,
    split: SplitChoice,
    task: TaskIds | None,
    progress: Progress,
) -> tuple[Plan, SplitChoice, list[Task]]:
    """A checked plan, its split, and the tasks that were chosen by id, if any were."""
    store = view.store
    plan = make_plan(store, agent, suite_source(suite, store.home), settings, progress)
    mention_untracked_database(store.home, progress)
    warn_of_retirement(progress, *plan.settings.model_names)
    plan, split, chosen = choose_tasks(plan, split, task)
    view.allow_run(plan.suite, split, plan.settings.limit)
    return complete(check_plan(store, plan, chosen or plan.tasks(split), progress)), split, chosen


def open_run(store: Store, plan: Plan, split: SplitChoice, chosen: list[Task]) -> Experiment:
    """Stores the experiment, with the trials that `--only-missing` takes."""
    sources, tasks = resumption.reusable_experiments(store, plan), chosen or plan.tasks(split)
    present = complete(resolve_fingerprint(store, plan, tasks, sources))
    with store.transaction():
        experiment = store_run(store, plan.experiment(split, chosen))
        copy_fresh_trials(store, experiment, tasks, sources, present)
    return experiment


def resume(
    name: Ref,
    changes: RunSettings | None = None,
    *,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> Summary:
    """Runs what is unscored. `changes` or keywords may give a new concurrency, and new caps."""
    with open_view(home, unseal) as view:
        store, experiment = view.store, view.experiment(id_of(name, view.store))
        if not experiment.campaign_id and not experiment.complete:
            view.allow_more(experiment)
        resumption.change_settings(store, experiment, with_keywords(RunSettings, changes, keywords))
        return result_of(view, experiment, resumption.resume_experiment(store, experiment.id, progress))


def rerun(
    name: Ref, *, unseal: bool = False, home: StrPath | None = None, progress: Progress = SILENT
) -> Summary:
    """Tries the failed tasks again, as a new experiment that names the old as its `parent`."""
    with open_view(home, unseal) as view:
        store, parent = view.store, view.experiment(id_of(name, view.store))
        trials = view.trials(parent)
        view.allow_more(parent)
        experiment = store_run(store, rerun_of(parent, trials))
        return result_of(view, experiment, run_experiment(store, experiment.id, progress))


def regrade(
    name: Ref,
    scorer: str | None = None,
    *,
    judge_model: str | None = None,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
) -> Summary:
    """Scores stored outputs again, all of them or none, and keeps the old grades."""
    with open_view(home, unseal) as view:
        store, experiment = view.store, view.experiment(id_of(name, view.store))
        view.require_everything(experiment)
        complete(regrade_experiment(store, experiment.id, scorer, judge_model, progress))
        return summary_by(view, store.experiments.get(experiment.id))


class Regraded(Frozen):
    experiments: list[Summary]
    before: dict[str, float | None]
    """The score that each had."""
    failed: dict[str, str]
    """Why each of the others keeps its grades."""


def regrade_many(
    names: Sequence[Ref],
    scorer: str | None = None,
    *,
    judge_model: str | None = None,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
) -> Regraded:
    """As `regrade`, for each in turn. One that fails does not stop the rest, but an unknown id stops all."""
    with open_view(home, unseal) as view:
        found = [view.experiment(id_of(name, view.store)) for name in names]
        done = Regraded(
            experiments=[], before={each.name: view.summary(each).score for each in found}, failed={}
        )
    for name in done.before:
        try:
            done.experiments.append(
                regrade(name, scorer, judge_model=judge_model, unseal=unseal, home=home, progress=progress)
            )
        except VeroError as error:
            done.failed[name] = error.message
    return done


def stop(name: Ref, *, home: StrPath | None = None) -> list[str]:
    """Stops an experiment, a campaign or a study, with all that it started. Returns the ids of what was running."""
    with open_view(home) as view:
        return stop_job(view.store, job_named(view, name))


def resume_in_background(name: Ref, *, home: StrPath | None = None) -> bool:
    """Hands an unfinished job to a process of its own. False if it is finished or running already."""
    with open_view(home) as view:
        store, job = view.store, wait_while_stopping(view.store, job_named(view, name))
        if isinstance(job, CheckJob):
            raise VeroError(
                f"{job.name} is a check. Start it again, and it goes on from its finished trials."
            )
        if job.running or (job.complete if isinstance(job, Experiment) else job.finished_at):
            return False
        if isinstance(job, Experiment | Campaign):
            complete(resumption.require_models(store, job))
        if isinstance(job, Campaign):
            from vero.drivers.optimize import require_optimizer

            complete(require_optimizer(store, job))
        if isinstance(job, Experiment):
            resumption.resume_elsewhere(store, job)
        else:
            start_worker(store, job)
        return True


def finish_in_background(campaign: Ref, *, home: StrPath | None = None) -> None:
    """As `vero campaign finish`, in a process of its own."""
    with open_view(home) as view:
        store = view.store
        found = wait_while_stopping(store, store.campaigns.get(id_of(campaign, store)))
        assert isinstance(found, Campaign)
        if found.running:
            raise busy(found.name)
        if found.state != "closed":
            complete(resumption.require_models(store, found))
            start_worker(store, found, "finish")


def job_named(view: ResultsView, name: Ref) -> Leased:
    name = id_of(name, view.store)
    return view.store.checks.get(name) if kind_of(name) == "check" else view.job(name)


def result_of(view: ResultsView, experiment: Experiment, work: Coroutine[None, None, Experiment]) -> Summary:
    try:
        return summary_by(view, complete(work))
    except KeyboardInterrupt:
        raise Interrupted(view.summary(view.store.experiments.get(experiment.id))) from None
