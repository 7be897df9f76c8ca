"""The command that shows a whole campaign on a real model, with no key and no set-up."""

from pathlib import Path

import typer

from vero import api, cli
from vero.cli.frame import Json, group
from vero.cli.output import print_json, say, with_progress
from vero.records import example_models
from vero.system.home import content_folder

commands = group()

MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = 25
BUDGET = 3

_INTRODUCTION = f"""\
The optimizer `search` will look for examples that help the agent `minimal`, with a budget of {BUDGET} evaluations.
The suite `dates` is generated: short messages, whose date is wanted as YYYY-MM-DD; {TASKS} tasks a split.
The model, SmolLM2-135M, runs on this CPU (a 270 MB download, once). Expect a few minutes.
"""

_NEXT = f"""
To do the same with your own agent and tasks, and a coding agent as the optimizer:

  vero optimize --agent ./my-agent --suite tasks.csv --model {example_models.MODEL} \\
      --optimizer claude-code --optimizer-model {example_models.OPTIMIZER_MODEL} --budget 8 --max-cost 20

`vero init` sets up the agent and the suite."""


@commands.command()
def demo(as_json: Json = False) -> None:
    """Watch a whole campaign, on a small model that runs on this CPU and needs no key.

    \b
    It is the same as:
      vero optimize --agent minimal --suite dates --limit 25 --optimizer search --budget 3 \\
          --optimizer-option examples=fixed --model local/HuggingFaceTB/SmolLM2-135M-Instruct
    """
    # The current folder may have a `minimal` or a `dates` of its own, which the bare name would mean.
    agent, suite = (
        content_folder(folder) / name if Path(name).exists() else name
        for folder, name in (("target_agents", "minimal"), ("bench_suites", "dates"))
    )
    typer.echo(_INTRODUCTION, err=True)
    settings = {"budget": BUDGET, "model": MODEL, "limit": TASKS, "optimizer_options": {"examples": "fixed"}}
    verdict = with_progress(api.optimize, agent, suite, "search", **settings)
    if as_json:
        print_json(verdict)
        return
    say()
    cli.views.show_verdict(verdict)
    say(_NEXT)
