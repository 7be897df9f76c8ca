"""What a score is bound to, and how to tell that one of those things has changed."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import JsonValue

from vero.records.agent import AgentConfig
from vero.records.frozen import digest
from vero.records.settings import Binds, RunSettings
from vero.records.suite import SplitChoice, Suite, Task, shuffled, tasks_digest
from vero.scoring.registry import revision_of
from vero.store.tables import SUITE_CAVEATS, Campaign, Experiment, Inputs
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

_ENVIRONMENT = {"sandbox", "image", "network", "allow_host", "timeout", "memory", "disk", "max_trial_cost"}
_ALWAYS_HASHED = {*_ENVIRONMENT, "model", "effort", "scorer", "judge_model", "no_judges", "command"}
"""Stored digests cover these, so add to neither set. `_digest` takes care of any other setting."""
_SCORER = "scorer"
"""The key in `Experiment.facts` of the kind of scorer that gave its present grades."""


class Stale(VeroError):
    default_code = "stale"


def inputs_of(suite: Suite, settings: RunSettings, agent: AgentConfig | None) -> Inputs:
    python, environment = platform.python_version_tuple()[:2], settings.model_dump(include=_ENVIRONMENT)
    return {
        "scorer": _scorer_revisions(suite, settings)[-1],
        "model": _digest(settings, Binds.MODEL, settings.model, settings.effort),
        "environment": _digest(settings, Binds.ENVIRONMENT, environment, python, platform.machine()),
        "command": _digest(settings, Binds.COMMAND, agent and agent.how_started),
    }


def _digest(settings: RunSettings, kind: Binds, *parts: object) -> str:
    """Adds each other setting of this kind unless it has its default, so a new one makes no old score stale."""
    names = _settings_that_bind(type(settings), kind) - _ALWAYS_HASHED
    others = names and settings.model_dump(mode="json", include=names, exclude_defaults=True)
    return digest(*parts, others) if others else digest(*parts)


@cache
def _settings_that_bind(settings: type[RunSettings], kind: Binds) -> set[str]:
    for name, field in settings.model_fields.items():
        if not any(isinstance(mark, Binds) for mark in field.metadata):
            raise TypeError(f"The run setting {name} must declare what it binds: Annotated[..., Binds.X].")
    return {name for name, field in settings.model_fields.items() if kind in field.metadata}


def _scorer_revisions(suite: Suite, settings: RunSettings) -> list[str]:
    """The scorer's digest at each of its revisions, oldest first."""
    first = _digest(settings, Binds.SCORER, suite.scorer.digest, settings.judge_model, settings.no_judges)
    return [first, *(digest(first, number) for number in range(2, revision_of(suite.scorer) + 1))]


def scorer_corrected(job: Experiment | Campaign, suite: Suite) -> bool:
    """Whether the job's scorer is the suite's, but at an earlier revision."""
    return job.inputs["scorer"] in _scorer_revisions(suite, job.settings)[:-1]


def changed_by_user(job: Experiment | Campaign, suite: Suite) -> list[str]:
    """Leaves out a scorer that vero corrected: nobody can undo that, and stored outputs can be graded again."""
    changed = changed_inputs(job.inputs, inputs_of(suite, job.settings, job.agent))
    return [name for name in changed if name != "scorer" or not scorer_corrected(job, suite)]


def changed_inputs(before: Inputs, after: Inputs) -> list[str]:
    return [name for name in before if before[name] != after.get(name)]


def with_caveats(facts: dict[str, JsonValue], suite: Suite) -> dict[str, JsonValue]:
    """An experiment's facts, for the suite as it is now scored."""
    others = {name: fact for name, fact in facts.items() if name != SUITE_CAVEATS}
    others[_SCORER] = suite.scorer.kind
    return others | {SUITE_CAVEATS: [*suite.caveats]} if suite.caveats else others


def scorer_name(experiment: Any) -> str:
    """From its `facts` and `settings`. Earlier releases recorded only a scorer that `--scorer` named."""
    settings = experiment.settings
    kind = experiment.facts.get(_SCORER) or settings.scorer or "default"
    judged = f", judged by {settings.judge_model}" if settings.judge_model else ""
    return f"{kind}{', without judges' if settings.no_judges else judged}"


def machine_facts() -> dict[str, JsonValue]:
    return {
        "vero": version("vero-harness"),
        "python": platform.python_version(),
        "platform": platform.platform(),
    }


def tasks_of(experiment: Experiment, suite: Suite) -> list[Task]:
    """In the order in which they run: a fixed, seeded one, so that any prefix is a fair sample."""
    if experiment.task_ids is None:
        return shuffled(suite.select(experiment.split, experiment.settings.limit))
    chosen = set(experiment.task_ids)
    return shuffled(
        [task for task in suite.select(experiment.split) if name_in(experiment.split, task) in chosen]
    )


def name_in(split: SplitChoice, task: Task) -> str:
    """An id is unique only within its own split."""
    return f"{task.split}/{task.id}" if split == "all" else task.id


def current_suite(experiment: Experiment, suite: Suite | None = None) -> Suite:
    """The experiment's suite as it is now, if new trials would still be comparable with its old ones."""
    suite = suite or load_suite(experiment.suite_source, experiment.settings.scorer)
    changed = changed_by_user(experiment, suite)
    if tasks_digest(tasks_of(experiment, suite)) != experiment.tasks_digest:
        changed.append("tasks")
    if changed:
        raise Stale(
            f"{experiment.name} is stale: its {' and '.join(changed)} changed since it began, so new trials "
            f"cannot join the old. Undo the change (the suite is {experiment.suite_source}), or start a new run."
        )
    return suite
