"""Commands that show what is stored: the dashboard, reports and rankings."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from vero import api, cli
from vero.cli.experiments import By, Id
from vero.cli.frame import Json, Unseal, group
from vero.cli.output import print_json, say
from vero.system.errors import VeroError

commands = group()

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
]
SuiteName = Annotated[str | None, typer.Argument(metavar="[SUITE]", help="Its name, or its path.")]


@commands.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8740,
    host: Annotated[str, typer.Option(help="Beyond loopback, reading needs the token too.")] = "127.0.0.1",
    token: Annotated[str | None, typer.Option(envvar="VERO_TOKEN", help="Default: a new random one.")] = None,
    unseal: Unseal = False,
) -> None:
    """Open the dashboard, and the JSON API beneath it."""
    import asyncio
    import secrets

    from vero.cli.forms import flags_of
    from vero.web import server
    from vero.web.guard import Guard, is_loopback

    guard = Guard(token or secrets.token_urlsafe(24), public=not is_loopback(host))

    def announce(bound: int) -> None:
        address = f"http://{f'[{host}]' if ':' in host else host}:{bound}/"
        say(f"The dashboard is at {address}{'' if token else f'?token={guard.token}'}")
        say("The token lets a browser start and stop work; links from its address bar are safe to share.")

    with api.reports.live_results(unseal=unseal) as results, suppress(KeyboardInterrupt):
        asyncio.run(server.serve(server.Dashboard(results, guard, flags_of), host, port, announce))


@commands.command()
def cases(
    names: Annotated[list[str], typer.Argument(metavar="ID...", help="Experiments that have rated trials.")],
    output: Output = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Export the trials that people rated in the dashboard, as cases for `vero check-grader`.

    \b
    Examples:
      vero cases e3 e4 -o cases.jsonl
      vero check-grader cases.jsonl --judge-model {model}
    """
    from vero.api import notes
    from vero.system.errors import VeroError

    if output and output.suffix.lower() != ".jsonl":
        raise VeroError(f"Cases are JSON Lines, so {output} should end in .jsonl.")
    found = notes.cases(*names, unseal=unseal)
    if output:
        output.write_text(notes.as_lines(found), encoding="utf-8")
    if as_json:
        print_json(found)
    elif output:
        say(f"Wrote {len(found)} case(s) to {output}.")
    else:
        print(notes.as_lines(found), end="")


@commands.command()
def watch(unseal: Unseal = False) -> None:
    """Watch running work in the terminal; stop it, retry it, or look into its trials."""
    from vero.system.plugins import missing_extra

    if not find_spec("textual"):
        raise missing_extra("watch", "`vero watch`")
    from vero.cli.watch import Watch

    with api.reports.live_results(unseal=unseal) as results:
        Watch(results).run()


@commands.command()
def report(
    name: Annotated[str, typer.Argument(metavar="ID", help="An experiment, a campaign or a study.")],
    other: Annotated[
        str | None, typer.Argument(metavar="[B]", help="A second experiment, to compare.")
    ] = None,
    kind: Annotated[
        Literal["html", "md", "json", "csv"] | None,
        typer.Option("--format", help="Default: by the file's ending, or else md."),
    ] = None,
    output: Output = None,
    by: By = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Write a self-contained report, with the command that reproduces it.

    \b
    Examples:
      vero report c1 -o campaign.html
      vero report e3 e4                 a Markdown comparison, for a pull request
      vero report e4 -o trials.csv      each trial, with its task's input, target and columns
      vero report c1 --by topic
    """
    from vero.reports.files import format_for

    kind = kind or format_for(output, "json" if as_json else "md")
    made = api.reports.report(name, other, by=by, tasks=kind == "csv", unseal=unseal)
    _deliver(made.render(kind), output, as_json)


@commands.command()
def replay(name: Id, output: Output = None, unseal: Unseal = False, as_json: Json = False) -> None:
    """Write one HTML file with every trial of an experiment: its calls, tools, log and grade.

    \b
    Example:
      vero replay e12 -o e12.html
    """
    if output and output.suffix.lower() not in ("", ".html", ".htm"):
        raise VeroError(
            f"A replay is HTML, so {output.name} would mislead. Name a .html file, or use `vero report` "
            "for Markdown, JSON or CSV."
        )
    made = api.reports.replay(name, unseal=unseal)
    _deliver(made.render("html"), output or Path(f"{made.name}.html"), as_json)


def _deliver(text: str, output: Path | None, as_json: bool) -> None:
    from vero.reports.files import encoded

    if output is None:
        print(text, end="")
        return
    output.write_bytes(encoded(text, output.suffix.lower().removeprefix(".")))
    if as_json:
        print_json({"file": str(output)})
    else:
        say(f"Wrote {output}")


@commands.command()
def leaderboard(
    suite: SuiteName = None,
    by: Annotated[
        Literal["commit", "model", "experiment"], typer.Option(help="What each row is.")
    ] = "commit",
    k: Annotated[
        int | None, typer.Option("--k", "-k", help="For pass@k and pass^k (default: all attempts).")
    ] = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Rank complete experiments that ran on the same tasks."""
    boards = api.reports.leaderboard(suite, by=by, k=k, unseal=unseal)
    if as_json:
        print_json(boards)
    else:
        cli.rankings.show_boards(boards, suite)


@commands.command()
def calibrate(suite: SuiteName = None, unseal: Unseal = False, as_json: Json = False) -> None:
    """Show each task's measured difficulty, and which tasks tell no two agents apart."""
    (print_json if as_json else cli.rankings.show_calibration)(api.reports.calibrate(suite, unseal=unseal))


@commands.command()
def matrix(
    name: Id,
    models: Annotated[
        list[str] | None, typer.Option("--models", metavar="M", help="Add rows: A,B, or repeat it.")
    ] = None,
    efforts: Annotated[list[str] | None, typer.Option("--efforts", metavar="E", help="Add columns.")] = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Show an experiment's commit by model and effort, with the commands that fill the gaps.

    \b
    Example:
      vero matrix e12 --models {larger_model} --efforts low,high
    """
    found = api.reports.matrix(name, _listed(models), _listed(efforts), unseal=unseal)
    (print_json if as_json else cli.rankings.show_matrix)(found)


def _listed(given: list[str] | None) -> list[str]:
    return [word.strip() for each in given or () for word in each.split(",") if word.strip()]
