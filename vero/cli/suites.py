"""Commands that list, preview and fetch suites."""

from pathlib import Path
from typing import Annotated

import typer

from vero import api
from vero.cli.flags import Cutoff
from vero.cli.frame import Json, group
from vero.cli.mining import mine
from vero.cli.output import print_json, print_table, say, with_progress
from vero.system.text import clip

suites = group(
    """List the built-in suites, fetch one, mine one from a git history, or preview any suite.

    \b
    Examples:
      vero suites
      vero suites fetch gsm8k
      vero suites mine ~/code/shop -o shop-fixes
      vero suites show tasks.csv
    """
)

_SHOWN_CHARACTERS = 600


@suites.callback(invoke_without_command=True)
def list_built_in(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    listed = api.suites.list_suites()
    if as_json:
        print_json(listed)
        return
    rows = [(each.name, each.state, each.licence, each.description) for each in listed]
    print_table(["Suite", "State", "Licence", "Tasks"], rows, wrap=["Licence", "Tasks"])
    say("\nGet one with `vero suites fetch NAME`, and look at it with `vero suites show NAME`.", "dim")


@suites.command()
def show(
    context: typer.Context,
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="A built-in name, a data file or a folder.")],
    scorer: Annotated[str | None, typer.Option(metavar="K", help="In place of the suite's.")] = None,
    samples: Annotated[int, typer.Option(metavar="N", min=0, help="How many train tasks to show.")] = 3,
    cutoff: Cutoff = None,
    as_json: Json = False,
) -> None:
    """Preview how a suite is read and split. It shows train tasks only.

    \b
    Examples:
      vero suites show tasks.xlsx
      vero suites show bbh/word_sorting --samples 10
      vero suites show security-fixes --cutoff 2025-01
    """
    preview = api.suites.preview(suite, scorer, samples, cutoff)
    (print_json if _wants_json(context, as_json) else _print_preview)(preview)


@suites.command()
def fetch(
    context: typer.Context,
    suite: Annotated[
        str, typer.Argument(metavar="NAME", help="A built-in name, hf:OWNER/NAME, or a suite.toml.")
    ],
    local: Annotated[
        Path | None,
        typer.Option("--from", metavar="PATH", help="Take a local file, folder, archive or clones instead."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Download again what is already there.")] = False,
    as_json: Json = False,
) -> None:
    """Download a suite from its publisher.

    \b
    Examples:
      vero suites fetch gsm8k
      vero suites fetch gpqa --from ~/Downloads/gpqa_diamond.csv
      vero suites fetch security-fixes --from ~/clones
      vero suites fetch hf:openai/gsm8k/main
    """
    fetched = with_progress(api.suites.fetch, suite, local, force)
    if _wants_json(context, as_json):
        print_json(fetched)
        return
    say(f"{fetched.name} is {fetched.state}, in {fetched.folder}")
    ready = [f"{suite}/{part}" for part in fetched.parts if fetched.missing and part not in fetched.missing]
    _print_facts({"Ready": ", ".join(ready), "Licence": fetched.licence, "Credit": fetched.credit})
    say(f"Next: vero suites show {ready[0] if ready else suite}", "dim")


suites.command()(mine)


def _wants_json(context: typer.Context, as_json: bool) -> bool:
    """`--json` may also stand before the subcommand."""
    return as_json or bool(context.parent and context.parent.params["as_json"])


def _print_facts(facts: dict[str, str | None]) -> None:
    for label, text in facts.items():
        if text:
            say(f"{label:<9}{text}")


def _print_preview(shown: "api.suites.Preview") -> None:
    say(": ".join(filter(None, [shown.name, shown.description])), "bold")
    _print_facts(
        {
            "Splits": ", ".join(f"{size:,} {split}" for split, size in shown.splits.items()),
            "Columns": ", ".join(f"{role} = {name}" for role, name in shown.columns.items()),
            "Fields": ", ".join(shown.fields),
            "Scorer": f"{shown.scorer}. {shown.rule}",
            "Licence": shown.licence,
            "Credit": shown.credit,
        }
    )
    if any(shown.contaminated.values()):
        counts = ", ".join(f"{size:,} {split}" for split, size in shown.contaminated.items())
        say(f"Contaminated tasks, which a model may have been trained on: {counts}.")
    for sample in shown.samples:
        say(f"\nTrain task {sample.id}", "bold")
        say(clip(sample.instruction, _SHOWN_CHARACTERS))
        answers = clip(" or ".join(map(repr, sample.targets)), _SHOWN_CHARACTERS)
        stdin = sample.last_turn and f"{clip(sample.last_turn, 60)!r}, with all turns in $VERO_MESSAGES"
        _print_facts({"Stdin": stdin, "Attached": ", ".join(sample.attachments), "Answer": answers})
    for warning in shown.warnings:
        say(f"\nwarning: {warning}", "yellow")
