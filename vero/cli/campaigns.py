"""Commands that run campaigns."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vero import api, cli
from vero.cli.experiments import By, check_gate, refuse_detached_gate, report_estimate
from vero.cli.flags import (
    CampaignAgent,
    CampaignSuite,
    Detach,
    DryRun,
    FailUnder,
    Pilot,
    campaign_flags,
    optimizer_flags,
    run_flags,
)
from vero.cli.frame import Json, Unseal, group, shares
from vero.cli.output import print_json, say, with_progress

if TYPE_CHECKING:
    from vero.records.settings import CampaignSettings, RunSettings

commands = group()
campaign = group(
    """Run a campaign step by step, with an optimizer of your own.

    \b
      vero campaign start --agent ./agent --suite tasks.csv --model M --budget 8
      vero mcp c1                  or `vero tool c1`, while you edit the worktree
      vero campaign finish c1
      vero campaign apply c1
    """
)

CampaignId = Annotated[str, typer.Argument(metavar="ID", help="A campaign's id, such as c1.")]


@commands.command()
@shares(rules=campaign_flags, settings=run_flags, options=optimizer_flags)
def optimize(
    *,
    agent: CampaignAgent = None,
    suite: CampaignSuite = None,
    optimizer: Annotated[
        list[str], typer.Option(metavar="NAME", help="One of `vero optimizers`, or a TOML file; repeatable.")
    ],
    rules: "CampaignSettings",
    settings: "RunSettings",
    options: dict[str, Any],
    optimizer_model: Annotated[
        str | None, typer.Option(metavar="M", help="The optimizer's own model (default: --model).")
    ] = None,
    fail_under: FailUnder = None,
    dry_run: DryRun = False,
    pilot: Pilot = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Let an optimizer improve an agent under a budget, then measure the gain on held-out tasks.

    \b
    Examples:
      vero optimize --agent ./agent --suite tasks.csv --model {model} --optimizer search --budget 8
      vero optimize --agent ./agent --suite tasks.csv --model {model} --optimizer search --budget 8 \\
          --goal cost --margin 0.05
      vero optimize --agent ./agent --suite tasks.csv --model {model} \\
          --optimizer claude-code --optimizer-model {optimizer_model} --budget 8 --max-cost 20
      vero optimize --agent ./agent --suite tasks.csv --model {model} \\
          --optimizer search --optimizer gepa --parallel 2 --budget 16
      vero optimize --from c1 --optimizer search --budget 8
    """
    given: dict[str, Any] = {"rules": rules, "settings": settings, "optimizer": optimizer}
    given |= {"optimizer_model": optimizer_model, "optimizer_options": options}
    refuse_detached_gate(detach, fail_under)
    if dry_run:
        report_estimate(partial(api.estimate, agent, suite, **given, pilot=pilot), as_json)
        return
    report(with_progress(api.optimize, agent, suite, **given, detach=detach), as_json, fail_under)


def report(verdict: "api.campaigns.Verdict", as_json: bool, fail_under: float | None = None) -> None:
    (print_json if as_json else cli.views.show_verdict)(verdict)
    if not as_json and verdict.verdict == "better":
        first = "" if verdict.trusted else "Resolve the caveats above first. "
        say(f"{first}`vero campaign apply {verdict.id}` puts the winner on a new branch.")
    score = verdict.winner.test if verdict.winner else None
    check_gate(score, fail_under, "the winner's test score is not {:g} or more")


@campaign.command()
@shares(rules=campaign_flags, settings=run_flags)
def start(
    *,
    agent: CampaignAgent = None,
    suite: CampaignSuite = None,
    rules: "CampaignSettings",
    settings: "RunSettings",
    dry_run: DryRun = False,
    pilot: Pilot = None,
    as_json: Json = False,
) -> None:
    """Open a campaign, make its worktree, and score the baseline on train and validation, uncharged.

    \b
    Examples:
      vero campaign start --agent ./agent --suite tasks.csv --model {model} --budget 8
      vero campaign start --from c1 --budget 8 --parallel 2      for two optimizers of your own
    """
    if dry_run:
        report_estimate(partial(api.estimate, agent, suite, settings, rules=rules, pilot=pilot), as_json)
        return
    verdict = with_progress(api.start, agent, suite, rules=rules, settings=settings)
    if as_json:
        several = ["optimizers"] if verdict.optimizers else []
        print_json(verdict.model_dump(include={"id", "worktree", "baseline", "budget", *several}))
        return
    cli.views.show_verdict(verdict)
    for each in verdict.optimizers:
        say(f"The worktree of {each.name} is {each.worktree}")
    which = f"{verdict.id} --as NAME" if verdict.optimizers else verdict.id
    say(f"Edit the worktree, and evaluate it through `vero tool {which}` or `vero mcp {which}`.")
    say(f"`vero campaign instructions {which}` prints what to tell a coding agent.")
    say(f"End with `vero campaign finish {verdict.id}`.")


@campaign.command()
def finish(name: CampaignId, fail_under: FailUnder = None, as_json: Json = False) -> None:
    """Choose the winner, score commits on test, and give the verdict."""
    report(with_progress(api.finish, name), as_json, fail_under)


@campaign.command()
def resume(name: CampaignId, as_json: Json = False) -> None:
    """Continue after a crash, an outage or a stop. Nothing is charged twice."""
    report(with_progress(api.resume_campaign, name), as_json)


@campaign.command()
def extend(
    name: CampaignId,
    extras: Annotated[
        list[str], typer.Argument(metavar="[SPLIT.]WHAT=N...", help="What to add to each cap.")
    ],
    as_json: Json = False,
) -> None:
    """Add to a campaign's budget. No optimizer's tool can do this.

    \b
    Examples:
      vero campaign extend c1 evaluations=4
      vero campaign extend c1 dollars=5 train.trials=200 time=30m
    """
    report(api.extend(name, *extras), as_json)


@campaign.command()
def show(name: CampaignId, by: By = None, unseal: Unseal = False, as_json: Json = False) -> None:
    """Show a campaign's commits, budget and verdict."""
    report(api.verdict(name, by=by, unseal=unseal), as_json)


@campaign.command("list")
def list_campaigns(as_json: Json = False) -> None:
    """List campaigns, newest first."""
    (print_json if as_json else cli.views.show_campaigns)(api.list_campaigns())


@campaign.command()
def abandon(name: CampaignId, as_json: Json = False) -> None:
    """Close a campaign with no verdict and no further spending. Its commits and results are kept."""
    report(api.abandon(name), as_json)


@campaign.command()
def apply(
    name: CampaignId,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new branch (default: vero/ID).")
    ] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="HASH", help="Another of its commits, in place of the winner.")
    ] = None,
    patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a patch instead of a branch.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Put the winner's changes on a new branch of your repository. Your files and HEAD stay as they are.

    \b
    Examples:
      vero campaign apply c1
      vero campaign apply c1 --commit 1a2b3c4d     a commit on the frontier
    """
    made = api.apply(name, branch, commit=commit, patch=patch)
    notice = api.campaigns.applying_notice(name, commit)
    if as_json:
        where = {"branch": None, "patch": made} if patch else {"branch": made}
        print_json(where | ({"notice": notice} if notice else {}))
        return
    if patch:
        text = f"Wrote {patch}. In the agent's folder, `patch -p1 < {patch.resolve()}` applies it."
    else:
        text = f"The {'commit' if notice else 'winner'} is on the new branch {made}. `git merge {made}` takes it."
    if notice:
        say(f"{text} {notice}")
        return
    verdict = api.verdict(name)
    if verdict.winner == verdict.baseline:
        what = "adds nothing to the earlier campaign's winner" if verdict.since_first else "changes nothing"
        text += f" The baseline won, so it {what}."
    say(text)
