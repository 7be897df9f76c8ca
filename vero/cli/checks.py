"""Commands that check a machine, a model, a suite or a grader."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vero import api
from vero.cli.flags import Concurrency, MaxCost, Scorer, Split, run_flags
from vero.cli.frame import Json, Unseal, group
from vero.cli.output import print_json, print_table, say, with_progress

commands = group()

Price = Annotated[str | None, typer.Option(metavar="IN,OUT", help="The model's dollars per million tokens.")]
_ROWS_SHOWN = 20
_TASKS_SHOWN = 50


@commands.command()
def doctor(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="Check this model too, with a few small, paid calls.")
    ] = None,
    effort: Annotated[str | None, typer.Option(metavar="E", help="The effort for those calls.")] = None,
    price: Price = None,
    no_calls: Annotated[
        bool, typer.Option("--no-calls", help="Only check that the model is set up, at no cost.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check this machine and a model, and say how to fix whatever is missing.

    A model that only vero.toml names is not called.

    \b
    Examples:
      vero doctor
      vero doctor --model {model}
    """
    choice = run_flags(model=model, effort=effort, price=price).agent_model
    source = context.get_parameter_source("model") if choice else None
    calls = not no_calls and source is not None and source.name == "COMMANDLINE"
    checks, report = with_progress(api.checks.doctor, choice, calls=calls)
    status = next((check.exit_code for check in checks if check.exit_code), 0)
    if as_json:
        listed = [check.model_dump(exclude={"exit_code"}) for check in checks]
        print_json({"ok": not status, "checks": listed, "model": report and report.model_dump(mode="json")})
    else:
        # A table would fold commands, so the indented lines of a detail follow it, ready to paste.
        lines = [(check, check.detail.splitlines()) for check in checks]
        rows = [(c.name, c.status, " ".join(x for x in own if not x.startswith("  "))) for c, own in lines]
        print_table(("check", "status", "detail"), rows, wrap=("detail",))
        for command in dict.fromkeys(x for _, own in lines for x in own if x.startswith("  ")):
            say(command)
    raise typer.Exit(status)


@commands.command()
def validate(
    suite: Annotated[
        str, typer.Argument(metavar="SUITE", help="A data file, a folder, or a built-in suite.")
    ],
    split: Split = "all",
    limit: Annotated[int | None, typer.Option(metavar="N", help="The tasks of `run --limit N`.")] = None,
    repeat: Annotated[int, typer.Option(metavar="N", help="Runs that must agree.")] = 3,
    scorer: Scorer = None,
    judge_model: Annotated[
        str | None, typer.Option(metavar="M", help="For tasks that a model grades.")
    ] = None,
    max_cost: MaxCost = None,
    price: Price = None,
    sandbox: Annotated[
        str, typer.Option(metavar="NAME", help="auto, bubblewrap, docker, e2b or local.")
    ] = "auto",
    image: Annotated[str | None, typer.Option(metavar="I", help="In place of the tasks' own.")] = None,
    network: Annotated[bool, typer.Option("--network", help="Open the network, as `run` would.")] = False,
    concurrency: Concurrency = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Check a suite: each reference solves its task, doing nothing does not, and repeated runs agree.

    A repository task's declared size, complexity and provenance are checked too. Exits 4 if any task fails.

    \b
    Examples:
      vero validate tasks.csv
      vero validate ./tasks --limit 10 --repeat 1
    """
    flags: dict[str, Any] = {"limit": limit, "repeat": repeat, "scorer": scorer, "sandbox": sandbox}
    flags |= {"image": image, "network": network, "concurrency": concurrency}
    settings = run_flags(**flags, model=judge_model, max_cost=max_cost, price=price)
    result = with_progress(api.checks.validate, suite, settings, split=split, unseal=unseal)
    (print_json if as_json else _show_validation)(result)
    if not result.valid:
        raise typer.Exit(4)


def _show_validation(result: "api.checks.Validation") -> None:
    faulty, runs = [task for task in result.tasks if task.problems], result.experiments
    for task in faulty[:_TASKS_SHOWN]:
        say(task.task_id, "bold")
        for problem in task.problems:
            say(f"  {' '.join(problem.split())}")
    if len(faulty) > _TASKS_SHOWN:
        say(f"And {len(faulty) - _TASKS_SHOWN} more, which --json lists.")
    for note in result.notes:
        say(note, "yellow")
    say(f"{len(result.tasks) - len(faulty)} of {len(result.tasks)} tasks of {result.suite} are valid.")
    if faulty:
        say(
            f"`vero show {runs['reference']} --task ID` has a reference's log; {runs['nothing']} did nothing."
        )


@commands.command("check-grader")
def check_grader(
    judge_model: Annotated[str, typer.Option(metavar="M", help="The model to check.")],
    cases: Annotated[
        Path | None, typer.Argument(metavar="CASES", help="A data file (default: 24 model-labelled cases).")
    ] = None,
    grader_of: Annotated[
        str | None, typer.Option(metavar="SUITE", help="Use this suite's grader and options.")
    ] = None,
    votes: Annotated[
        int | None, typer.Option(metavar="N", help="Votes on each question; a tie fails.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="The most cases at once.")] = None,
    price: Price = None,
    max_cost: MaxCost = None,
    as_json: Json = False,
) -> None:
    """Measure a model grader's accuracy and false passes on labelled cases.

    A case has the columns input, response, label (pass or fail), and target or criteria.

    \b
    Examples:
      vero check-grader --judge-model {model}
      vero check-grader cases.csv --judge-model {model} --votes 5 --max-cost 1
    """
    settings = run_flags(model=judge_model, concurrency=concurrency, price=price, max_cost=max_cost)
    check = with_progress(api.checks.check_grader, cases, settings, suite=grader_of, votes=votes)
    (print_json if as_json else _show_grader)(check)
    if check.graded < check.cases:
        raise typer.Exit(2 if any(case.fault == "provider" for case in check.results) else 4)


def _show_grader(check: "api.checks.grader.GraderCheck") -> None:
    from vero.reports.wording import SYNTHETIC

    say(f"{check.judge_model}, as '{check.grader}', graded {check.graded} of {check.cases} cases.")
    if check.judge_model.startswith("mock/"):
        say(SYNTHETIC.text)
    rates = {
        "accuracy": check.accuracy,
        "false passes": check.false_pass_rate,
        "false fails": check.false_fail_rate,
    }
    print_table(
        ["", "rate", "95% interval", "cases"], ([name, *_cells(rate)] for name, rate in rates.items())
    )
    agreement = check.self_consistency
    shown = f"unknown. {agreement.reason}" if agreement.value is None else f"{agreement.value:.1%}"
    say(f"Self-consistency: {shown}")
    say(f"Cost: {'unknown; give --price' if check.cost_usd is None else f'${check.cost_usd:.4f}'}")
    if wrong := [case for case in check.results if case.passed != case.label]:
        words = {True: "pass", False: "fail", None: "none"}
        rows = ([r.id, words[r.label], words[r.passed], r.feedback] for r in wrong[:_ROWS_SHOWN])
        say()
        print_table(["case", "label", "verdict", "why"], rows, wrap=["case", "why"])
        if len(wrong) > _ROWS_SHOWN:
            say(f"… and {len(wrong) - _ROWS_SHOWN} more; --json lists them all.")


def _cells(rate: "api.checks.grader.Rate") -> list[str]:
    interval = "unknown" if rate.interval is None else f"{rate.interval[0]:.1%} to {rate.interval[1]:.1%}"
    return ["unknown" if rate.value is None else f"{rate.value:.1%}", interval, f"{rate.count} of {rate.of}"]
