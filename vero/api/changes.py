"""Checks a change to an agent against a revision of it, as for a pull request."""

from pathlib import Path
from typing import Any

from vero.analysis.provenance import check_command, provenance
from vero.api import campaigns
from vero.api.common import Ref, StrPath, complete, id_of, open_view, with_keywords
from vero.api.functions import AgentLike, agent_source
from vero.campaign.breakdowns import lift_by
from vero.campaign.disclosure import ResultsView
from vero.campaign.estimate import Estimate
from vero.checks import background
from vero.checks.change import Check, CheckResult, require_enough_tasks
from vero.checks.change import CheckSettings as CheckSettings
from vero.engine.must_pass import must_pass_tasks
from vero.engine.plan import Plan, check_plan, make_plan
from vero.gateway.models import warn_of_retirement
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.reports.check_wording import check_sentences
from vero.reports.rendering import render_markdown
from vero.suites.given_rows import SuiteLike, suite_source
from vero.system.errors import VeroError
from vero.system.text import host_secrets, redact
from vero.versioning.source import mention_untracked_database


def check(
    agent: AgentLike,
    suite: SuiteLike,
    base: str,
    settings: RunSettings | None = None,
    *,
    output: StrPath | None = None,
    unseal: bool = False,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> CheckResult:
    """Compares the agent as it is with its revision `base`, until decided. Read the result's `passed`.

    It raises if it could not measure. Either way, `output` gets a report in Markdown. Any flag may be a keyword:
    `check("agent", "tasks.csv", "main", model="…", split="validation")`.
    """
    folder, settings, rules = _read(agent, settings, keywords)
    if output and Path(output).suffix.lower() not in ("", ".md", ".markdown", ".txt"):
        raise VeroError(f"A check's report is Markdown, so {output} should end in .md. --json prints JSON.")
    # Written first, so that a wrong path costs nothing, and an earlier check's report never outlives this one.
    _write(output, render_markdown("unchecked", why="The check did not finish."))
    try:
        with open_view(home, unseal) as view:
            plans = _plans(
                view, folder, suite_source(suite, view.store.home), base, settings, rules, progress
            )
            result = complete(Check(view.store, *plans, rules, progress).run())
            sides = [view.experiment(name) for name in (result.a, result.b)]
            if groups := lift_by(view, sides[0], sides[1], None):
                result = result.model_copy(update=groups._asdict())
            if output:
                command = check_command(sides[0], sides[1], settings, rules)
                source, summaries = provenance(view.store, sides[1], command), list(map(view.summary, sides))
                parts = {"sentences": check_sentences(result), "summaries": summaries, "provenance": [source]}
                _write(output, render_markdown("check", result=result, **parts))
            return result
    except VeroError as error:
        _write(output, render_markdown("unchecked", why=redact(error.message, host_secrets())))
        raise


def start_check(
    agent: AgentLike,
    suite: SuiteLike,
    base: str,
    settings: RunSettings | None = None,
    *,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> background.CheckState:
    """As `check`, in a process of its own. `check_state` follows it, and `vero.stop` stops it."""
    folder, settings, rules = _read(agent, settings, keywords)
    with open_view(home) as view:
        plans = _plans(view, folder, suite_source(suite, view.store.home), base, settings, rules, progress)
        job = background.start_check(Check(view.store, *plans, rules, progress), base)
        return background.check_state(view, job)


def check_state(name: Ref, *, home: StrPath | None = None) -> background.CheckState:
    with open_view(home) as view:
        return background.check_state(view, view.store.checks.get(id_of(name, view.store)))


def estimate_check(
    agent: AgentLike,
    suite: SuiteLike,
    base: str,
    settings: RunSettings | None = None,
    *,
    home: StrPath | None = None,
    progress: Progress = SILENT,
    **keywords: Any,
) -> Estimate:
    """What a check would do and cost if it ran every task on both sides. It spends and stores nothing."""
    folder, settings, rules = _read(agent, settings, keywords)
    given: dict[str, Any] = {"split": rules.split, "home": home, "progress": _SaysOnce(progress)}
    change = campaigns.estimate(folder, suite, _reusing(settings, rules), **given)
    before = campaigns.estimate(f"{folder}@{base}", suite, _reusing(settings, rules), **given)
    sides = {f"the base, {base}": before, "the agent as it is": change}
    parts = [
        part.model_copy(update={"name": f"{name}; {part.name}"})
        for name, e in sides.items()
        for part in e.parts
    ]
    totals = {
        name: None if None in (figures := [getattr(part, name) for part in parts]) else sum(figures)
        for name in ("trials", "cost_usd", "seconds")
    }
    assumed = (
        "The check may be decided sooner. If it stays undecided, it may go on to "
        f"{max(settings.repeat, rules.max_attempts)} attempts at each task, as far as --max-cost allows. "
        "The runs of must-pass tasks are left out."
    )
    warnings = list(dict.fromkeys([*before.warnings, *change.warnings]))
    if not warnings and settings.max_cost and (totals["cost_usd"] or 0) > settings.max_cost:
        warnings.append("The cap on dollars may stop this check before it is decided.")
    more = {"parts": parts, "assumptions": [*change.assumptions, assumed], "warnings": warnings}
    return change.model_copy(update=totals | more | {"unknown": before.unknown | change.unknown})


def _read(
    agent: AgentLike, settings: RunSettings | None, keywords: dict[str, Any]
) -> tuple[str, RunSettings, CheckSettings]:
    own = {name: keywords.pop(name) for name in CheckSettings.model_fields if name in keywords}
    rules = with_keywords(CheckSettings, None, own)
    return *agent_source(agent, with_keywords(RunSettings, settings, keywords)), rules


def _reusing(settings: RunSettings, rules: CheckSettings) -> RunSettings:
    if not rules.reuse:
        return settings
    # A stored trial was timed under another load, perhaps on another machine.
    trials_too = settings.only_missing or "latency" not in rules.measures
    return settings.model_copy(update={"only_missing": trials_too, "reuse_calls": True})


def _write(output: StrPath | None, text: str) -> None:
    if output:
        Path(output).write_text(text, encoding="utf-8")


def _plans(
    view: ResultsView,
    agent: str,
    suite: str,
    base: str,
    settings: RunSettings,
    rules: CheckSettings,
    progress: Progress,
) -> tuple[Plan, Plan]:
    """The base's and the change's, with every mistake found that can be before anything is spent."""
    store, once, settings = view.store, _SaysOnce(progress), _reusing(settings, rules)
    change = make_plan(store, agent, suite, settings, once)
    if not change.snapshot.folder or not base.strip():
        raise VeroError("A check needs your agent's folder as --agent, and a revision of it as --base.")
    try:
        before = make_plan(store, f"{change.snapshot.folder}@{base}", suite, settings, once)
    except VeroError as error:
        if error.code == "no_revision":
            error.message = (
                f"{change.snapshot.folder} is in no git repository with a revision '{base}'. Give --base a commit, "
                "branch or tag. A shallow clone, as in CI, may have to fetch it first."
            )
        raise
    mention_untracked_database(store.home, progress)
    warn_of_retirement(progress, change.settings.model, change.settings.judge_model)
    view.allow_run(change.suite, rules.split, settings.limit)
    require_enough_tasks(change, rules.split)
    if before.snapshot.tree == change.snapshot.tree:
        progress.say(f"The agent has the same files as at {base}. If you expected a change, check --base.")
    tasks = [*change.tasks(rules.split), *must_pass_tasks(change)]
    return complete(check_plan(store, before, tasks, once)), complete(check_plan(store, change, tasks, once))


class _SaysOnce(Progress):
    """Both revisions load one suite, and mostly leave out the same files."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._said = progress, set[str]()

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.say(text)
