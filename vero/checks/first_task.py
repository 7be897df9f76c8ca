"""Tries an agent on one train task in a store that is thrown away, and says what it still lacks."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from vero.analysis.trace import Trace
from vero.campaign.disclosure import ResultsView
from vero.engine.missing_files import LEFT_OUT
from vero.engine.plan import check_plan, needs_of, plan_in, store_run
from vero.engine.runner import run_experiment
from vero.gateway.models import SYNTHETIC
from vero.gateway.prices import pricing_of
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.system.errors import VeroError
from vero.system.home import ARTIFACTS_VARIABLE, Home
from vero.system.temporary import temporary_folder
from vero.system.text import clip
from vero.versioning.mirror import Mirror

SECONDS = 120.0
DOLLARS = 0.25
TOKENS = 100_000
"""The cap where a model has no price."""

_LOG_LINES = 8
_MORE = "To spend more, use `vero run --split train --limit 1`."
_ADVICE = {
    r"ModuleNotFoundError: No module named '([\w.]+)'": (
        "The module {} is not installed. Add its package to requirements.txt or pyproject.toml."
    ),
    r"Cannot find (?:package|module) '([\w@][^']*)'": "The package {} is not installed. Add it to package.json.",
    r"(?:KeyError: '|(?:Error|Exception)\b[^\n]*?\b)([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b(?<!VERO_ANSWER)": (
        "The agent seems to need the variable {0}. Pass a secret with --env {0}, or put a plain value under "
        "[env] in agent.toml. A .env file never reaches it."
    ),
    r"()(?:name resolution|Name or service not known|EAI_AGAIN|ENOTFOUND|Network is unreachable)": (
        "The agent tried to reach the network. Open a host to it with --allow-host. For its model, let the SDK "
        "read OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
    ),
    r"\b([\w-]+): (?:command )?not found": "The sandbox has no program {}. Add its package to the dependencies.",
}


@dataclass
class FirstTask:
    model: str
    task_id: str | None = None
    """None if no task was run."""
    answer: str | None = None
    score: float | None = None
    """None with the synthetic model, whose replies mean nothing."""
    calls: int = 0
    cost_usd: float | None = None
    log: str = ""
    """Its last lines, if the agent failed."""
    missing: list[str] = field(default_factory=list)


async def try_first_task(
    home: Home, agent: str, suite: str, settings: RunSettings, progress: Progress
) -> FirstTask:
    tried = FirstTask(settings.model or SYNTHETIC)
    one = {"limit": 1, "repeat": 1, "executor": "local", "timeout": settings.timeout or SECONDS}
    settings = settings.model_copy(update={"model": tried.model, **one})
    try:
        with _scratch_store() as store:
            plan = plan_in(Mirror(store.home), home, agent, suite, settings, progress)
            tasks = plan.tasks("train")
            if needs_of(plan.suite, tasks, plan.settings).image and not settings.image:
                progress.say(
                    "No task was tried, since this suite needs its images. Use `vero run --limit 1`."
                )
                return tried
            capped, limit = _capped(plan.settings)
            plan = await check_plan(store, replace(plan, settings=capped), tasks, progress)
            progress.say(f"Trying one task on {tried.model}{limit}.")
            experiment = store_run(store, plan.experiment("train"))
            experiment = await run_experiment(store, experiment.id, SILENT, plan.suite)
            view = ResultsView(store)
            summary = view.summary(experiment)
            tried.cost_usd = summary.cost_usd
            for notice in summary.notices or ():
                if notice.startswith(LEFT_OUT):
                    tried.missing.append(notice)
                elif notice not in plan.notices and SYNTHETIC not in notice:
                    progress.say(notice)
            if summary.reason == StopReason.BUDGET_EXHAUSTED:
                tried.missing.append(f"The task could not be finished{limit[1:]}. {_MORE}")
            elif view.trials(experiment):
                _read(tried, view.trace(experiment, tasks[0].id, 1), summary.synthetic)
            else:
                tried.missing.append(summary.detail or f"The trial did not run: {summary.reason}.")
    except VeroError as error:
        tried.missing.append(error.message)
    return tried


def _capped(settings: RunSettings) -> tuple[RunSettings, str]:
    """With words for the cap. A higher one in vero.toml is meant for whole runs."""
    models = (
        settings.agent_model,
        settings.judge,
        settings.embedder,
        settings.transcriber,
        *settings.allowed_models,
    )
    prices = [pricing_of(model) for model in models if model]
    if all(price and price.free for price in prices):
        return settings, ""
    if all(prices):
        dollars = min(settings.max_cost or DOLLARS, DOLLARS)
        return settings.model_copy(update={"max_cost": dollars}), f", for at most ${dollars:g}"
    tokens = min(settings.max_tokens or TOKENS, TOKENS)
    return settings.model_copy(update={"max_tokens": tokens}), f", for at most {tokens:,} tokens"


@contextmanager
def _scratch_store() -> Iterator[Store]:
    """Not a team's store either, whose variables would override the folder."""
    shared = {
        name: os.environ.pop(name) for name in ("VERO_DATABASE_URL", ARTIFACTS_VARIABLE) if name in os.environ
    }
    try:
        with temporary_folder() as folder, Store(Home(Path(folder))) as store:
            yield store
    finally:
        os.environ.update(shared)


def _read(tried: FirstTask, trace: Trace, synthetic: bool) -> None:
    trial, result = trace.trial, trace.record.result
    calls = [call for call in trace.calls if call.role == "agent"]
    tried.task_id, tried.answer, tried.calls = trial.task_id, trial.answer, len(calls)
    tried.score = None if synthetic and calls else trial.score
    log = result.output.log.strip() if result.output else ""
    if trial.score is None:
        tried.missing.append(f"The trial was not scored: {result.detail}")
    elif trial.fault:
        tried.log = clip("\n".join(log.splitlines()[-_LOG_LINES:]), 2000)
        found = ((advice, re.findall(pattern, log[-20_000:])) for pattern, advice in _ADVICE.items())
        tried.missing += [advice.format(names[-1]) for advice, names in found if names]
        if calls and calls[-1].error:
            tried.missing.append(f"Its last model call was refused: {calls[-1].error}")
        elif not tried.missing:
            cause = " The synthetic model calls no tool and follows no format, so try a real --model."
            tried.missing.append(f"The agent {result.detail}.{cause if synthetic and calls else ''}")
    elif trace.record.targets and trial.answer in ("", "null"):
        tried.missing.append(
            "The agent gave no answer. An entry must return it, and a command must print it."
        )
