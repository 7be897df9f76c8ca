"""Commands that run and show experiments."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vero import api, cli
from vero.cli.flags import (
    Agent,
    Detach,
    DryRun,
    FailUnder,
    JudgeModel,
    Pilot,
    Scorer,
    Split,
    Suite,
    goal_flags,
    resume_flags,
    run_flags,
)
from vero.cli.frame import Json, Unseal, fail, group, shares, without
from vero.cli.output import print_json, say, with_progress
from vero.records.stop_reason import StopReason

if TYPE_CHECKING:
    from vero.records.goal import Goal
    from vero.records.settings import RunSettings

commands = group()

Id = Annotated[str, typer.Argument(metavar="ID", help="An experiment's id, or a commit that names just one.")]
FailOn = Annotated[
    Literal["worse", "unclear"] | None,
    typer.Option(
        help="Exit 4 on 'worse', or on all but 'better'; also on a broken must-pass task or limit, or no verdict."
    ),
]
By = Annotated[
    str | None, typer.Option("--by", metavar="COLUMN", help="Add the figures for each value of this column.")
]


@commands.command()
@shares(settings=without(run_flags, "effort"))
def run(
    agent: Agent,
    suite: Suite,
    settings: "RunSettings",
    effort: Annotated[
        list[str] | None,
        typer.Option(metavar="E", help="Reasoning: low, medium, high or extra-high. Several run in turn."),
    ] = None,
    split: Split = "all",
    task: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run only this task; repeatable.")
    ] = None,
    fail_under: FailUnder = None,
    dry_run: DryRun = False,
    pilot: Pilot = None,
    detach: Detach = False,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Score an agent on a suite, each trial in a sandbox of its own.

    \b
    Examples:
      vero run --agent ./agent --suite tasks.csv --model {model}
      vero run --agent ./agent@HEAD~1 --suite tasks.csv --split test --repeat 3
      vero run --agent ./agent --suite tasks.csv --task 17 --task 42
      vero run --agent ./agent --suite tasks.csv --model {model} --effort low,medium,high
      vero run --agent . --command 'node main.js' --suite tasks.jsonl --fail-under 0.8
    """
    efforts = api.efforts.in_order(effort) if effort else []
    if dry_run and len(efforts) > 1:
        estimates = with_progress(
            api.efforts.estimate_efforts,
            agent,
            suite,
            efforts,
            settings,
            split=split,
            task=task or None,
            pilot=pilot,
        )
        _report_estimates(estimates, as_json)
        return
    if len(efforts) > 1:
        if detach or fail_under is not None:
            fail(
                "usage",
                "--detach and --fail-under take one effort. A study runs several in the background.",
                1,
            )
        sweep = with_progress(
            api.run_efforts, agent, suite, efforts, settings, split=split, task=task or None, unseal=unseal
        )
        (print_json if as_json else cli.several.show_sweep)(sweep)
        if (last := sweep.experiments[-1]).status != "complete" or sweep.not_run:
            raise typer.Exit(StopReason(last.reason or StopReason.BUDGET_EXHAUSTED).exit_code)
        return
    settings = settings.model_copy(update={"effort": efforts[0]}) if efforts else settings
    if dry_run:
        report_estimate(
            partial(api.estimate, agent, suite, settings, split=split, task=task or None, pilot=pilot),
            as_json,
        )
        return
    refuse_detached_gate(detach, fail_under)
    work = partial(
        api.run, agent, suite, settings, split=split, task=task or None, unseal=unseal, detach=detach
    )
    _run_and_report(work, as_json, fail_under, detach)


@commands.command()
@shares(changes=resume_flags)
def resume(
    name: Id,
    changes: "RunSettings",
    fail_under: FailUnder = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Run what is unscored of an experiment, after a crash, an outage, a stop or a cap.

    \b
    A cap given here replaces the old one, and counts what was spent before. Examples:
      vero resume e12
      vero resume e12 --max-cost 20 --concurrency 4
    """
    _run_and_report(partial(api.resume, name, changes, unseal=unseal), as_json, fail_under)


@commands.command()
def rerun(
    name: Id,
    failed: Annotated[
        bool, typer.Option("--failed", help="The tasks with an attempt that scored under 1.")
    ] = False,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Try an experiment's failed tasks again, as a new, linked experiment. The first score stands.

    \b
    Example:
      vero rerun e12 --failed
    """
    if not failed:
        fail(
            "usage", "Pass --failed. For unscored trials use `vero resume`, and for all tasks `vero run`.", 1
        )
    _run_and_report(partial(api.rerun, name, unseal=unseal), as_json)


@commands.command()
def regrade(
    names: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Experiments, or commits that name one.")
    ],
    scorer: Scorer = None,
    judge_model: JudgeModel = None,
    fail_under: FailUnder = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Score stored answers again under the current scorer. The agent does not run, and old grades are kept.

    \b
    Examples:
      vero regrade e12 --scorer number
      vero regrade e12 e13 e14
      vero show e12 --past-grades
    """
    if len(names) == 1:
        work = partial(api.regrade, names[0], scorer, judge_model=judge_model, unseal=unseal)
        _run_and_report(work, as_json, fail_under)
        return
    done = with_progress(api.regrade_many, names, scorer, judge_model=judge_model, unseal=unseal)
    (print_json if as_json else cli.several.show_regraded)(done)
    if done.failed:
        raise typer.Exit(1)
    for summary in done.experiments:
        _gate(summary, fail_under)


@commands.command()
def stop(
    name: Annotated[str, typer.Argument(metavar="ID", help="An experiment, a campaign or a study.")],
    as_json: Json = False,
) -> None:
    """Stop running work, and wait until it has ended. Finished trials are kept, and it can be resumed.

    \b
    Examples:
      vero stop e12
      vero stop c3      the campaign, its optimizer and its evaluations
    """
    stopped = api.stop(name)
    if as_json:
        print_json({"stopped": stopped})
    else:
        names = ", ".join(stopped)
        say(f"Stopped {names}. Finished trials are kept." if stopped else f"{name} is not running.")


def _run_and_report(
    work: "Callable[..., api.results.Summary]",
    as_json: bool,
    fail_under: float | None = None,
    detached: bool = False,
) -> None:
    try:
        summary = with_progress(work)
    except api.Interrupted as interrupted:
        summary = interrupted.summary
    report(summary, as_json, fail_under, detached)


def refuse_detached_gate(detach: bool, fail_under: float | None) -> None:
    if detach and fail_under is not None:
        fail(
            "usage", "--fail-under needs the result, and --detach does not wait for it. Drop one of them.", 1
        )


def report_estimate(work: "Callable[..., api.campaigns.Estimate]", as_json: bool) -> None:
    (print_json if as_json else cli.views.show_estimate)(with_progress(work))


def _report_estimates(by_effort: "dict[str, api.campaigns.Estimate]", as_json: bool) -> None:
    if as_json:
        print_json({"efforts": by_effort})
        return
    for name, estimate in by_effort.items():
        say(f"At effort {name}:")
        cli.views.show_estimate(estimate)


def report(
    summary: "api.results.Summary", as_json: bool, fail_under: float | None = None, detached: bool = False
) -> None:
    """Prints a result, and exits with 0 only if it is complete and reaches --fail-under."""
    (print_json if as_json else cli.views.show_experiment)(summary)
    _gate(summary, fail_under, detached)


def _gate(summary: "api.results.Summary", fail_under: float | None, detached: bool = False) -> None:
    complete = summary.status == "complete"
    if summary.parent:
        check_gate(None, fail_under, f"{summary.id} is a rerun, and a second try passes no gate")
    check_gate(
        summary.score if complete else None,
        fail_under,
        f"{summary.id} is not complete with a score of {{:g}} or more",
    )
    if not (complete or (detached and summary.status == "running")):
        raise typer.Exit(StopReason(summary.reason or "").exit_code)


def check_gate(score: float | None, fail_under: float | None, reason: str) -> None:
    """Exits with 4 unless `score` reaches --fail-under, whose value fills the braces in `reason`."""
    if fail_under is not None and (score is None or score < fail_under - 1e-12):
        fail_gate(reason.format(fail_under))


def fail_gate(reason: str | None) -> None:
    if reason:
        typer.echo(f"The gate failed: {reason}.", err=True)
        raise typer.Exit(4)


@commands.command()
def experiments(unseal: Unseal = False, as_json: Json = False) -> None:
    """List experiments, newest first."""
    (print_json if as_json else cli.views.show_experiments)(api.experiments(unseal=unseal))


@commands.command()
def show(
    name: Id,
    trials: Annotated[bool, typer.Option("--trials", help="Add each trial's answer and score.")] = False,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Show this task's trial in full.")] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="With --task: which attempt.")] = None,
    past_grades: Annotated[
        bool, typer.Option("--past-grades", help="Add the grades that regrading replaced.")
    ] = False,
    atif: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each trial there as ATIF.")] = None,
    by: By = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Show one experiment.

    \b
    Examples:
      vero show e12 --trials
      vero show e12 --by topic     a score and its interval for each topic
      vero show e12 --task 17      the model calls, log and grade of one trial
      vero show e12 --atif out     trajectories for Harbor's tools
    """
    if atif:
        written = len(api.results.export_atif(name, atif, task, attempt, unseal=unseal))
        typer.echo(f"Wrote {written} ATIF {'file' if written == 1 else 'files'} to {atif}.", err=True)
    if task is not None:
        (print_json if as_json else cli.views.show_trace)(api.trace(name, task, attempt, unseal=unseal))
        return
    summary, results, past = api.results.details(
        name, with_trials=trials, past_grades=past_grades, by=by, unseal=unseal
    )
    if as_json:
        more = {"results": results} if trials else {}
        print_json(summary.model_dump() | more | ({"past_grades": past} if past_grades else {}))
        return
    if past_grades:
        cli.views.show_past_grades(past)
    if trials:
        cli.views.show_trials(results)
    cli.views.show_experiment(summary)


@commands.command()
@shares(goal=goal_flags)
def compare(
    a: Annotated[str, typer.Argument(metavar="A")],
    b: Annotated[str, typer.Argument(metavar="B")],
    goal: "Goal",
    by: By = None,
    fail_on: FailOn = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Compare two experiments task by task: B minus A.

    \b
    Each is an experiment's id, or a commit that names just one:
      vero compare e3 e4
      vero compare e3 e4 --by topic
      vero compare e3 e4 --fail-on worse
      vero compare e3 e4 --goal cost --margin 0.05
      vero compare 1a2b3c4 5d6e7f8
    """
    comparison = api.compare(a, b, by=by, unseal=unseal, **dict(goal))
    (print_json if as_json else cli.views.show_comparison)(comparison)
    fail_gate(comparison.failure_on(fail_on))
