"""`vero suites mine`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vero import api
from vero.cli.frame import Json, fail, shares
from vero.cli.output import print_json, print_table, say, with_progress

if TYPE_CHECKING:
    from vero.records.mining import Mining

_DETAILS_SHOWN = 5
_DETAIL_CHARACTERS = 400


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def mining_flags(
    since: Annotated[str | None, _flag("--since", "DATE", "From this day on, as 2025-06-30.")] = None,
    until: Annotated[str | None, _flag("--until", "DATE", "Up to and including this day.")] = None,
    limit: Annotated[int | None, _flag("--limit", "N", "Stop at N tasks, the newest.")] = None,
    rev: Annotated[str | None, _flag("--rev", "REV", "A branch, or a range A..B (default HEAD).")] = None,
    commits: Annotated[
        list[str] | None, _flag("--commit", "REV", "Only this commit or merge; repeatable.")
    ] = None,
    grep: Annotated[str | None, _flag("--grep", "REGEX", "Only those whose messages match.")] = None,
    security: Annotated[bool, _flag("--security", None, "Only those that look like security fixes.")] = False,
    max_lines: Annotated[
        int | None, _flag("--max-lines", "N", "The most lines of code in a fix (default 500).")
    ] = None,
    test_files: Annotated[
        list[str] | None, _flag("--test-files", "PATTERN", "Further tests, as in .gitignore; repeatable.")
    ] = None,
    test_command: Annotated[
        str | None, _flag("--test-command", "CMD", "Another runner. {tests} stands for the test files.")
    ] = None,
    junit: Annotated[str | None, _flag("--junit", "GLOB", "The JUnit XML files that it writes.")] = None,
    setup: Annotated[
        list[str] | None, _flag("--setup", "CMD", "Runs first in each sandbox, with no network; repeatable.")
    ] = None,
    packages: Annotated[
        list[str] | None, _flag("--package", "NAME", "A further Python or npm package; repeatable.")
    ] = None,
    test_timeout: Annotated[
        float | None, _flag("--test-timeout", "SECONDS", "For each run of the tests (default 120).")
    ] = None,
    issues: Annotated[
        str | None,
        _flag("--issues", "SOURCE", "Take instructions from linked issues: github, or a JSON file."),
    ] = None,
    model: Annotated[
        str | None, _flag("--model", "M", "Writes the instructions. It is sent each fix.")
    ] = None,
    price: Annotated[str | None, _flag("--price", "IN,OUT", "Its dollars per million tokens.")] = None,
    max_cost: Annotated[float | None, _flag("--max-cost", "USD", "A hard cap on its cost.")] = None,
    drop_flagged: Annotated[
        bool, _flag("--drop-flagged", None, "Drop a task whose instruction is flagged.")
    ] = False,
    private: Annotated[
        bool | None,
        _flag("--private/--public", None, "Whether models may have seen it (default: public if licensed)."),
    ] = None,
    sandbox: Annotated[
        str | None, _flag("--sandbox", "NAME", "auto (default), bubblewrap or docker.")
    ] = None,
    image: Annotated[str | None, _flag("--image", "I", "Run the tests in this container image.")] = None,
    concurrency: Annotated[
        int | None, _flag("--concurrency", "N", "Commits at once (default: half the cores).")
    ] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if value is not None}


@shares(settings=mining_flags)
def mine(
    context: typer.Context,
    repository: Annotated[Path, typer.Argument(metavar="REPO", help="A git clone, which is only read.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The suite's folder.")],
    settings: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Make repository tasks from the fixes in a git history. Run it again to resume, or to add new commits.

    \b
    Examples:
      vero suites mine ~/code/shop -o shop-fixes --since 2025-01-01 --limit 50
      vero suites mine ~/code/shop -o shop-fixes --security --issues github
      vero suites mine ~/code/app -o app-fixes --test-command 'make check' --junit 'out/*.xml'
    """
    try:
        result = with_progress(api.suites.mine, repository, output, **settings)
    except KeyboardInterrupt:
        fail("stopped", f"Stopped. The tasks so far are in {output}, and the same command resumes.", 4)
    wants_json = as_json or bool(context.parent and context.parent.params["as_json"])
    (print_json if wants_json else _print_result)(result)
    if not result.tasks:
        raise typer.Exit(4)


def _print_result(result: "Mining") -> None:
    from vero.records.mining import REASONS

    pace = f", in {result.seconds_per_task:g} s a task" if result.seconds_per_task else ""
    say(f"Kept {result.kept:,} of {result.examined:,} commits and branches{pace}.", "bold")
    if result.dropped:
        print_table(["Dropped", "Why"], [(f"{n:,}", REASONS[reason]) for reason, n in result.dropped.items()])
        say(f"{result.folder / 'candidates.jsonl'} has the reason for each.", "dim")
    first_of_kind = {it.dropped: it for it in reversed(result.candidates) if it.dropped and it.detail}
    for candidate in [] if result.kept else list(first_of_kind.values())[:_DETAILS_SHOWN]:
        say(f"\n{candidate.commit[:10]}: {candidate.detail[-_DETAIL_CHARACTERS:]}")
    for candidate in result.candidates:
        if candidate.flags:
            say(f"{candidate.task}/issue.md: {' '.join(candidate.flags.values())}", "yellow")
    for note in result.notes:
        say(note, "yellow")
    if result.cost_usd:
        say(f"Writing the instructions cost ${result.cost_usd:.4f}.")
    if result.unexamined:
        say(f"Older ones that --limit left unexamined: {result.unexamined:,}.")
    if result.tasks:
        splits = ", ".join(f"{size:,} {split}" for split, size in result.splits.items())
        say(f"{result.folder} holds {result.tasks:,} tasks: {splits}. The newest are test.")
        say(f"Next: vero validate {result.folder}", "dim")
