"""Campaigns, from their start to applying the winner, and what an optimizer of the user's own needs."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from vero.analysis.summary import Summary
from vero.api.campaign_arguments import Optimizers, read_keywords, what_to_run
from vero.api.common import (
    Ref,
    StrPath,
    complete,
    detached_notice,
    id_of,
    open_store,
    open_view,
    show_in_notebooks,
    with_keywords,
)
from vero.api.functions import AgentLike
from vero.api.pilot import run_pilot
from vero.api.results import summary
from vero.campaign.applying import apply_campaign, chosen_commit, not_the_winner, winner_patch
from vero.campaign.disclosure import ResultsView
from vero.campaign.estimate import Estimate, estimate_campaign, estimate_run
from vero.campaign.finish import abandon_campaign, finish_campaign
from vero.campaign.inheritance import earlier_campaign, inherit
from vero.campaign.reserve import extend_budget
from vero.campaign.shares import store_of
from vero.campaign.verdict import CampaignResult, verdict_of
from vero.drivers.optimize import check_dry_run, open_campaign, require_optimizer, run_campaign
from vero.drivers.protocol import Optimizer
from vero.drivers.registry import load_optimizer, shipped_optimizers
from vero.drivers.team import form_team
from vero.drivers.trajectory import TrajectoryStep
from vero.drivers.trajectory import trajectory as stored_trajectory
from vero.engine.chosen_tasks import TaskIds, choose_tasks
from vero.engine.jobs import start_worker, stop_job
from vero.engine.plan import make_plan, plan_in, with_sandbox
from vero.gateway.models import warn_of_retirement
from vero.records.progress import SILENT, Progress
from vero.records.settings import BudgetLimit, CampaignSettings, RunSettings
from vero.records.suite import SplitChoice
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.suites.given_rows import SuiteLike, suite_source
from vero.system.config import validate
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.system.temporary import temporary_folder
from vero.toolsets.catalog import Observe, outside_toolbox
from vero.toolsets.toolbox import parse_arguments
from vero.toolsets.toolbox import tabulated as tabulated
from vero.versioning.mirror import Mirror
from vero.versioning.source import mention_untracked_database

Verdict = CampaignResult
show_in_notebooks(Verdict, "verdict")


def optimize(
    agent: AgentLike | None = None,
    suite: SuiteLike | None = None,
    optimizer: Optimizers | None = None,
    rules: CampaignSettings | None = None,
    settings: RunSettings | None = None,
    *,
    optimizer_model: str | None = None,
    optimizer_options: Mapping[str, JsonValue] | None = None,
    detach: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> Verdict:
    """Runs a campaign to its verdict. Any flag that sets something may be a keyword: `budget=8, model="…"`.

    `optimizer` may be a list. With `from_="c1"` the agent is that campaign's winner, and its suite and settings are
    the defaults.
    """
    settings, rest, chosen = read_keywords(
        settings, optimizer, optimizer_model, optimizer_options, keywords, home
    )
    rules = with_keywords(CampaignSettings, rules, rest)
    source, suite, settings = what_to_run(agent, suite, settings, rules, home, None, progress)
    with open_store(home) as store:
        plan = make_plan(store, source, suite_source(suite, store.home), settings, progress)
        mention_untracked_database(store.home, progress)
        warn_of_retirement(progress, *plan.settings.model_names, chosen.model if chosen else None)
        campaign = complete(open_campaign(store, plan, rules, chosen, progress))
        progress.say(f"Campaign {campaign.name}: {plan.snapshot.name} on {plan.suite.name}.")
        if detach:
            start_worker(store, campaign)
            progress.say(detached_notice(store, campaign.name, "vero campaign show"))
        else:
            campaign = complete(run_campaign(store, campaign, progress))
        return verdict_of(ResultsView(store), campaign)


def estimate(
    agent: AgentLike | None = None,
    suite: SuiteLike | None = None,
    settings: RunSettings | None = None,
    *,
    split: SplitChoice = "all",
    task: TaskIds | None = None,
    rules: CampaignSettings | None = None,
    optimizer: Optimizers | None = None,
    optimizer_model: str | None = None,
    optimizer_options: Mapping[str, JsonValue] | None = None,
    pilot: int | None = None,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> Estimate:
    """What a run, or with a budget a campaign, would do and cost.

    It spends and stores nothing, unless there are no earlier trials to go by and `pilot` allows that many.
    """
    settings, rest, chosen = read_keywords(
        settings, optimizer, optimizer_model, optimizer_options, keywords, home
    )
    rules = with_keywords(CampaignSettings, rules, rest) if rules or rest else None
    real = Home.locate(home)
    with temporary_folder() as folder:
        scratch = Home(Path(folder))
        mirror = Mirror(scratch, publish=False)
        mirror.read_also(real)
        source, suite, settings = what_to_run(agent, suite, settings, rules, home, mirror, progress)
        plan = plan_in(mirror, real, source, suite_source(suite, scratch), settings, progress)
        team = form_team(chosen, rules, plan.snapshot.commit) if rules else None
        plan, split, only = choose_tasks(plan, split, task)
        if only:
            plan = replace(plan, suite=plan.suite.model_copy(update={"tasks": tuple(only)}))
        tasks = plan.tasks("all" if rules else split)
        missing = complete(check_dry_run(scratch, plan, tasks, chosen))
        if plan.settings.only_missing:
            plan = complete(with_sandbox(plan, tasks))

        def from_history() -> Estimate:
            stored = real.database.exists() or os.environ.get("VERO_DATABASE_URL")
            with open_store(real.root) if stored else Store(scratch) as store:
                if rules and rules.continues:
                    inherit(store, earlier_campaign(store, rules.continues), plan.suite)
                return estimate_campaign(store, plan, rules) if rules else estimate_run(store, plan, split)

        if (result := from_history()).seconds is None and pilot:
            if rules and rules.continues:  # So far, the earlier winner's snapshot is only in `scratch`.
                source, _, _ = what_to_run(agent, suite, settings, rules, home, None, SILENT)
            tried = run_pilot(source, suite, plan, split, pilot, home, progress)
            result = from_history().model_copy(update={"pilot": tried})
    if team:
        shared = (
            f"{', '.join(member.name for member in team.members)} share the budget. Their evaluations run at the "
            "same time, so the search may take less time than this, and have more trials in flight."
        )
        result = result.model_copy(update={"assumptions": [*result.assumptions, shared]})
    return result.model_copy(update={"warnings": [*result.warnings, *missing]})


def start(agent: AgentLike | None = None, suite: SuiteLike | None = None, **keywords: Any) -> Verdict:
    """Opens a campaign and scores its baseline. Edit the result's `worktree`, then `evaluate` and `finish`.

    With `parallel=2`, each of the result's `optimizers` has a worktree, and gives its name as `as_` from then on.
    """
    return optimize(agent, suite, None, **keywords)


def evaluate(
    campaign: Ref,
    split: str = "validation",
    *,
    as_: str | None = None,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **arguments: Any,
) -> Summary:
    """Commits the worktree and scores it, for one evaluation of the budget. Ctrl-C stops the evaluation.

    Takes the other arguments of the tool ExperimentRunner_run: `message`, `commit`, `task_ids` and `fresh`.
    """
    with _open(campaign, home) as (store, found):
        call = outside_toolbox(store_of(store, found, as_), found, progress).call
        name = complete(call("ExperimentRunner_run", {**arguments, "split": split, "wait_seconds": 0}))["id"]
        try:
            complete(call("ExperimentRunner_wait", {"experiment": name, "wait_seconds": 86_400}))
        except KeyboardInterrupt:
            stop_job(store, store.experiments.get(name))
            raise
    return summary(name, home=home)


def submit(
    campaign: Ref, commit: str | Summary, *, as_: str | None = None, home: StrPath | None = None
) -> None:
    """Nominates a commit, or an evaluation's, as the winner. Otherwise the best on validation wins.

    The nomination of one of several optimizers, named in `as_`, only makes its commit a candidate.
    """
    with _open(campaign, home) as (store, found):
        arguments = {"commit": getattr(commit, "commit", commit)}
        nominator = store_of(store, found, as_) if as_ else store
        complete(outside_toolbox(nominator, found).call("ExperimentRunner_submit", arguments))


def finish(campaign: Ref, *, home: StrPath | None = None, progress: Progress = SILENT) -> Verdict:
    """Chooses the winner, scores commits on test, and closes the campaign."""
    with _open(campaign, home) as (store, found):
        return verdict_of(ResultsView(store), complete(finish_campaign(store, found, progress)))


def resume_campaign(campaign: Ref, *, home: StrPath | None = None, progress: Progress = SILENT) -> Verdict:
    """Continues after a crash, an outage or a stop. Nothing is charged twice."""
    with _open(campaign, home) as (store, found):
        complete(require_optimizer(store, found))
        return verdict_of(ResultsView(store), complete(run_campaign(store, found, progress)))


def abandon(campaign: Ref, *, home: StrPath | None = None) -> Verdict:
    """Closes a campaign with no winner and no further spending."""
    with _open(campaign, home) as (store, found):
        return verdict_of(ResultsView(store), abandon_campaign(store, found))


def extend(campaign: Ref, *extras: str, home: StrPath | None = None) -> Verdict:
    """Adds to a campaign's caps: extend("c1", "evaluations=4", "dollars=5")."""
    parsed = [validate(BudgetLimit, extra, extra) for extra in extras]  # type: ignore[arg-type]
    with _open(campaign, home) as (store, found):
        extend_budget(store, found, parsed)
        return verdict_of(ResultsView(store), found)


def apply(
    campaign: Ref,
    branch: str | None = None,
    *,
    commit: str | None = None,
    patch: StrPath | None = None,
    home: StrPath | None = None,
) -> str:
    """Puts the winner's changes on a new branch of your repository, or in the file `patch`. Returns its name.

    `commit` takes another of the campaign's commits, such as one on its frontier.
    """
    with _open(campaign, home) as (store, found):
        if not patch:
            return apply_campaign(store, found, branch, commit)
        if not Path(patch).parent.is_dir():
            raise VeroError(f"There is no folder {Path(patch).parent} to write the patch in.", "io_error")
        Path(patch).write_bytes(winner_patch(store, found, commit))
        return str(patch)


def applying_notice(campaign: Ref, commit: str | None) -> str | None:
    """What to know of a commit that `apply` takes, if it is not the winner."""
    with _open(campaign) as (store, found):
        chosen = chosen_commit(store, found, commit)
        return (
            None if chosen == found.winner else not_the_winner(verdict_of(ResultsView(store), found), chosen)
        )


def verdict(
    campaign: Ref, *, by: str | None = None, unseal: bool = False, home: StrPath | None = None
) -> Verdict:
    """A campaign as it stands now. `by` names a column, for the lift on each of its values."""
    with open_view(home, unseal) as view:
        return verdict_of(view, view.store.campaigns.get(id_of(campaign, view.store)), by=by)


def list_campaigns(*, home: StrPath | None = None) -> list[Verdict]:
    """Every campaign, newest first. The kinds of edit are left out, since they take long to work out."""
    with open_view(home) as view:
        return [verdict_of(view, each, edits=False) for each in view.store.campaigns.find(newest_first=True)]


def optimizers() -> list[Optimizer]:
    return [load_optimizer(name) for name in shipped_optimizers()]


def trajectory(campaign: Ref) -> list[TrajectoryStep]:
    """What the optimizer said and did."""
    with _open(campaign) as (store, found):
        return stored_trajectory(store, found)


def call_tool(
    campaign: str, name: str | None, arguments: str, progress: Progress = SILENT, as_: str | None = None
) -> object:
    """Calls one of an optimizer's tools with arguments in JSON. With no name, lists the tools."""
    if (parsed := parse_arguments(arguments)) and not name:
        raise VeroError(f"Name the tool that --args is for. `vero tool {campaign}` lists them.")
    with _open(campaign) as (store, found):
        toolbox = outside_toolbox(store_of(store, found, as_), found, progress)
        return complete(toolbox.call(name, parsed)) if name else [t.outline() for t in toolbox.tools.values()]


def instructions(campaign: Ref, template: str | None, observe: Observe | None, as_: str | None = None) -> str:
    """What to tell an optimizer of your own."""
    from vero.drivers.external_client import McpOptions, instructions_for  # The MCP library loads slowly.

    with _open(campaign) as (store, found):
        return instructions_for(store_of(store, found, as_), found, McpOptions.of(None, template, observe))


def serve_mcp(
    campaign: Ref,
    port: int | None,
    announce: Callable[[str, str | None], None],
    as_: str | None = None,
    **options: Any,
) -> None:
    """Serves a campaign's tools on stdio, or on `port` of loopback. `options` are those of `McpOptions.of`."""
    from vero.drivers.external_client import McpOptions, serve, serve_http

    chosen = McpOptions.of(**options)
    with _open(campaign) as (store, found):
        own = store_of(store, found, as_)
        complete(
            serve(own, found, chosen) if port is None else serve_http(own, found, chosen, port, announce)
        )


def mcp_configuration(
    campaign: Ref, client: str, port: int | None, as_: str | None = None, **options: Any
) -> str:
    """The text that connects Claude Code or Codex to `serve_mcp`."""
    from vero.drivers.external_client import McpOptions, configuration

    with _open(campaign) as (store, found):
        return configuration(store_of(store, found, as_), found, McpOptions.of(**options), client, port)


@contextmanager
def _open(campaign: Ref, home: StrPath | None = None) -> Iterator[tuple[Store, Campaign]]:
    with open_store(home) as store:
        yield store, store.campaigns.get(id_of(campaign, store))
