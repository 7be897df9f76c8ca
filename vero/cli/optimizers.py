"""Commands for optimizers: which there are, what one is told, the tools that it calls, and what it did."""

import json
import sys
from functools import partial
from typing import Annotated, Literal

import typer

from vero import api
from vero.cli.campaigns import CampaignId, campaign
from vero.cli.flags import As, Observe, Template
from vero.cli.frame import Json, fail, group
from vero.cli.output import print_json, print_table, say, with_progress
from vero.system.errors import VeroError
from vero.system.text import clip, compact_json

commands = group()


@commands.command()
def optimizers(as_json: Json = False) -> None:
    """List the optimizers that `vero optimize --optimizer NAME` can run."""
    found = api.campaigns.optimizers()
    if as_json:
        print_json(found)
    else:
        print_table(["Name", "What it is"], [(each.name, each.description) for each in found], ["What it is"])


@campaign.command()
def instructions(
    name: CampaignId,
    template: Template = None,
    observe: Observe = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Print what to tell an optimizer of your own. `vero mcp` serves it too."""
    text = api.campaigns.instructions(name, template, observe, as_)
    if as_json:
        print_json({"instructions": text})
    else:
        say(text.rstrip())


@campaign.command()
def trajectory(
    name: CampaignId,
    step: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Print this step in full, as JSON.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what the optimizer said and did, step by step, beside the commits that it made."""
    steps = api.campaigns.trajectory(name)
    if step and step > len(steps):
        raise VeroError(f"{name} has {len(steps)} steps, so there is no step {step}.", "not_found")
    if step or as_json:
        print_json(steps[step - 1] if step else steps)
    elif steps:
        rows = [
            (s.number, f"{s.time - steps[0].time:.0f} s", s.kind, (s.commit or "")[:8], _one_line(s))
            for s in steps
        ]
        headers = ["Step", "At", "Kind", "Commit", "What"]
        if any(s.optimizer for s in steps):
            named = [(*row[:2], s.optimizer or "", *row[2:]) for row, s in zip(rows, steps, strict=True)]
            print_table([*headers[:2], "Optimizer", *headers[2:]], named, ["What"])
        else:
            print_table(headers, rows, ["What"])
    else:
        say(f"No optimizer has taken a step in {name} yet.")


def _one_line(step: "api.campaigns.TrajectoryStep") -> str:
    from vero.analysis.formatting import percent

    if step.kind != "tool" or not isinstance(step.content, dict):
        return step.title
    reply, result = step.content.get("reply"), ""
    if isinstance(reply, dict) and isinstance(score := reply.get("score"), float) and "split" in reply:
        result = f" → {reply['id']}: {percent(score)}"
    elif "error" in step.content:
        result = f" → {clip(str(step.content['error']), 160)}"
    arguments = json.dumps(step.content["arguments"] or {}, ensure_ascii=False)
    return f"{step.title} {clip(arguments, 160)}{result}"


@commands.command()
def mcp(
    name: CampaignId,
    config: Annotated[
        Literal["claude-code", "codex"] | None,
        typer.Option(help="Print that client's configuration, and exit."),
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="Serve on loopback, behind a token.")] = False,
    http_port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8737,
    toolset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Besides the core tools; repeatable. By default read, edit, shell, git, resources, notes and "
            "plan. Also: web, sub-agents, none.",
        ),
    ] = None,
    template: Template = None,
    observe: Observe = None,
    optimizer_model: Annotated[str | None, typer.Option(metavar="M", help="The sub-agents' model.")] = None,
    as_: As = None,
) -> None:
    """Serve a campaign's tools to a client of your own, over MCP. The verdict will say: not isolated.

    \b
    Examples:
      vero mcp c1 --config claude-code > .mcp.json
      vero mcp c1 --config codex >> ~/.codex/config.toml
      vero mcp c1 --as optimizer-2 --config claude-code      after `campaign start --parallel 2`
      vero mcp c1 --http           the token is $VERO_MCP_TOKEN, or else a new one, which is printed
    """
    port = http_port if http else None
    options = {"toolsets": toolset, "template": template, "observe": observe, "model": optimizer_model}
    if config:
        print(api.campaigns.mcp_configuration(name, config, port, as_, **options))
    else:
        api.campaigns.serve_mcp(name, port, _announce, as_, **options)


def _announce(url: str, new_token: str | None) -> None:
    token = f"export VERO_MCP_TOKEN={new_token}\n" if new_token else ""
    print(f"export VERO_MCP_URL={url}\n{token}", end="", flush=True)
    typer.echo(
        "Serving until Ctrl-C. With --config claude-code or codex, this prints a configuration.", err=True
    )


@commands.command()
def tool(
    name: CampaignId,
    tool_name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Left out, lists the tools.")
    ] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="The tool's arguments; - reads stdin.")] = "{}",
    table: Annotated[bool, typer.Option("--table", help="Print lists as columns and rows: shorter.")] = False,
    as_: As = None,
    _: Json = False,
) -> None:
    """Call a campaign's tools from a shell. Prints one line of JSON; a refusal exits 1.

    \b
    Examples:
      vero tool c1
      vero tool c1 ExperimentRunner_run --args '{"split": "train", "message": "Add a calculator"}'
      vero tool c1 ExperimentViewer_trials --table --args '{"experiment": "e3", "outcome": "failed"}'
    """
    arguments = sys.stdin.read() if args == "-" else args
    try:
        # A coding agent reads all that a command prints, so only a terminal gets progress.
        call = (
            partial(with_progress, api.campaigns.call_tool)
            if sys.stderr.isatty()
            else api.campaigns.call_tool
        )
        reply = call(name, tool_name, arguments, as_=as_)
    except VeroError as error:
        fail(error.code, error.message, error.exit_code, as_json=True)
    print(compact_json(api.campaigns.tabulated(reply) if table else reply))
