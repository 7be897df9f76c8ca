"""Commands that set up a project, prepare its images, and move its results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vero import api
from vero.cli.flags import Split, Suite, run_flags
from vero.cli.frame import Json, Unseal, group, shares
from vero.cli.output import print_json, print_table, say, with_progress
from vero.records.example_models import MODEL
from vero.system.errors import SandboxError
from vero.system.home import Home
from vero.system.text import clip

if TYPE_CHECKING:
    from vero.api.scaffold import FirstTask
    from vero.records.settings import RunSettings

commands = group()


@commands.command()
@shares(settings=run_flags)
def init(
    settings: "RunSettings",
    folder: Annotated[Path | None, typer.Argument(help="The project's folder (default: this one).")] = None,
    agent: Annotated[Path | None, typer.Option(metavar="FOLDER", help="An agent of yours to adopt.")] = None,
    suite: Annotated[str | None, typer.Option(metavar="S", help="A data file or suite to adopt.")] = None,
    no_try: Annotated[bool, typer.Option("--no-try", help="Write the files, and run nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Set up an agent and a suite, new or your own, and try one task. No file is overwritten.

    \b
    It finds how your agent is started, and says what it still lacks. The task is
    tried on mock/synthetic unless there is a --model, costs at most $0.25, and
    is not stored. Examples:
      vero init
      vero init --entry bot.py:answer --suite tickets.csv --model {model}
      vero init --command 'uvicorn app:app' --route /chat
      vero init --agent ./bot --command 'python bot.py' --suite tickets.csv
    """
    home = Home.locate(folder)
    made = api.scaffold.scaffold(home, agent, suite, settings.command, settings.entry, settings.route)
    if not no_try:
        made.tried = with_progress(api.scaffold.try_one_task, home, made, settings)
    if as_json:
        print_json(made)
        return
    for verb, paths in (("Created", made.created), ("Kept", made.kept)):
        for path in paths:
            say(f"{verb} {path}")
    for label, starts in (("Starts with", [made.start or {}]), ("Also found", made.other_starts)):
        for start in filter(None, starts):
            say(f"{label} " + ", ".join(f'{key} = "{value}"' for key, value in start.items()))
    if made.tried:
        _say_tried(made.tried)
        if made.tried.missing:
            say("Run `vero init` again to check.")
            return
    say(f"\nNext, in {home.root}:")
    say("  vero run --model mock/synthetic --limit 5        checks the set-up")
    say(f"  vero run --model {MODEL} --split train    or local/HuggingFaceTB/SmolLM2-360M-Instruct")
    say("  vero optimize --model M --optimizer search --budget 8")


def _say_tried(tried: "FirstTask") -> None:
    if tried.task_id:
        cost = f", ${tried.cost_usd:.4f}" if tried.cost_usd else ""
        say(
            f"\nTried task {tried.task_id} on {tried.model}: {tried.calls} model call{'s' * (tried.calls != 1)}{cost}."
        )
        say(f"  Answer: {clip(tried.answer or '(none)', 300)}")
    if tried.score is not None:
        say(f"  Score: {tried.score:g}")
    for line in tried.log.splitlines():
        say(f"  | {line}")
    if tried.missing:
        say("\nStill missing:", "yellow")
    for problem in tried.missing:
        say(f"  {problem}")


@commands.command()
def prepare(
    suite: Suite,
    split: Split = "all",
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The tasks of `run --limit N`.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="I", help="In place of the tasks' own.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", min=1, help="Images at once.")] = None,
    sandbox: Annotated[str, typer.Option(metavar="NAME", help="auto, docker or e2b.")] = "auto",
    agent: Annotated[str | None, typer.Option(metavar="A", help="Install its dependencies too.")] = None,
    memory: Annotated[int | None, typer.Option(metavar="MB", min=1, help="As the run will have it.")] = None,
    as_json: Json = False,
) -> None:
    """Build or pull a suite's images, and check that each starts.

    \b
    A run does this too, as it meets each task. Examples:
      vero prepare --suite terminal-bench-2 --split train
      vero prepare --suite shell-jobs --sandbox e2b --agent ./agent
    """
    settings = run_flags(image=image, concurrency=concurrency, limit=limit, sandbox=sandbox, memory=memory)
    results = with_progress(api.maintenance.prepare, suite, split, settings, agent=agent)
    failed = [result for result in results if result.error]
    if as_json:
        print_json({"ready": not failed, "images": results})
    elif results:
        rows = [(", ".join(it.tasks), "failed" if it.error else (it.digest or "")[:19]) for it in results]
        print_table(("tasks", "image"), rows, wrap=("tasks",))
        for result in failed:
            say(f"\n{', '.join(result.tasks)}: {result.error}")
        say(f"\n{len(results) - len(failed)} of {len(results)} images are ready.")
    else:
        say(f"No task of {suite} in this selection needs an image.")
    if failed:
        raise typer.Exit(SandboxError.exit_code)


@commands.command()
def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="The archive.")
    ],
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: everything.")] = None,
    unseal: Unseal = False,
    as_json: Json = False,
) -> None:
    """Write experiments, campaigns or studies to one file, with their traces and commits.

    \b
    Examples:
      vero export -o all.zip
      vero export c1 e7 -o work.zip
    """
    done = with_progress(api.maintenance.export_archive, output, ids or [], unseal=unseal)
    if as_json:
        print_json(done)
        return
    for name, reason in done.left_out.items():
        say(f"Left out {name}: {reason}", "yellow")
    say(f"Wrote {clip(', '.join(done.exported), 400)} to {output}. It holds their tasks and answers.")


@commands.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `vero export` wrote.")],
    as_json: Json = False,
) -> None:
    """Add an archive to this store. What is here already is left as it is.

    \b
    Example:
      VERO_DATABASE_URL=postgresql://… vero import all.zip
    """
    done = with_progress(api.maintenance.import_archive, file)
    if as_json:
        print_json(done)
        return
    if done.added:
        print_table(("in the archive", "here"), done.added.items())
    say(f"Added {len(done.added)}; {len(done.known)} were here already, and were left as they are.")
