"""Where a result came from: the command that makes it again, its environment, and whether it has gone stale."""

import shlex
from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from vero.engine.fingerprint import FOUND
from vero.engine.inputs import changed_by_user, scorer_corrected
from vero.records.agent import ORACLE, STORED, Snapshot
from vero.records.frozen import Frozen
from vero.records.goal import Goal
from vero.records.settings import RunSettings
from vero.records.team import TEAM
from vero.store.store import Store
from vero.store.tables import CAP_REACHED, MUST_PASS, SUITE_CAVEATS, Campaign, Experiment
from vero.suites.registry import load_suite
from vero.system.config import toml_value
from vero.system.errors import VeroError


class Provenance(Frozen):
    command: str
    environment: dict[str, JsonValue]
    flags: list[str]
    """Sentences on what is stale or contaminated."""
    stale_tasks: list[str]
    stale_splits: Sequence[str] = ()
    """The split of each of `stale_tasks`, where that is known."""


def run_command(experiment: Experiment, **changes: Any) -> str:
    agent = _agent(experiment.snapshot) if experiment.agent else ORACLE
    words = ["vero", "run", "--agent", agent, "--suite", experiment.suite_source, "--split", experiment.split]
    if not (experiment.parent_id or experiment.campaign_id):
        words += [f"--task={name}" for name in experiment.task_ids or ()]
    settings = experiment.settings.model_copy(update={"repeat": experiment.attempts, **changes})
    return shlex.join([*words, *setting_flags(settings)])


def campaign_command(campaign: Campaign) -> str:
    rules, optimizer = campaign.rules, campaign.optimizer
    words = ["optimize", *_optimizer_flags(optimizer)] if optimizer else ["campaign", "start"]
    words += ["--from", rules.continues] if rules.continues else ["--agent", _agent(campaign.baseline)]
    words += ["--suite", campaign.suite_source]
    words += ["--budget", str(rules.budget)]
    for limit in rules.limits:
        words += ["--cap", f"{'.'.join(filter(None, (limit.split, limit.resource)))}={limit.amount:.12g}"]
    words += setting_flags(rules, {*Goal.model_fields, "probes", "until_decided", "max_attempts", "parallel"})
    switches = {
        "--holdout=winner": rules.holdout == "winner",
        "--hide-budget": rules.hide_budget,
        "--no-racing": not rules.racing,
        "--no-reuse": not rules.reuse,
    }
    return shlex.join(
        ["vero", *words, *(flag for flag, on in switches.items() if on), *setting_flags(campaign.settings)]
    )


def check_command(base: Experiment, change: Experiment, settings: RunSettings, rules: Frozen) -> str:
    words = ["vero", "check", "--agent", str(change.snapshot.folder), "--suite", change.suite_source]
    return shlex.join(
        [*words, "--base", str(base.source_commit), *setting_flags(rules), *setting_flags(settings)]
    )


def _optimizer_flags(optimizer: dict[str, Any]) -> list[str]:
    if optimizer.get("driver") == TEAM:
        words = []
        for each in optimizer["options"]["members"]:
            own = {
                f"{each['name']}.{key}": value
                for key, value in (each["options"] | {"model": each["model"]}).items()
            }
            words += _optimizer_flags(each | {"model": None, "options": own})
        return words
    words = ["--optimizer", optimizer.get("source") or optimizer["name"]]
    if optimizer.get("model"):
        words += ["--optimizer-model", optimizer["model"]]
    for key, value in optimizer.get("options", {}).items():
        if value is not None:
            words += ["--optimizer-option", f"{key}={toml_value(value)}"]
    return words


def environment_of(experiment: Experiment) -> dict[str, JsonValue]:
    facts = {
        name: fact
        for name, fact in experiment.facts.items()
        if name not in (FOUND, CAP_REACHED, MUST_PASS, SUITE_CAVEATS)
    }
    return {**facts, "sandbox": experiment.settings.sandbox}


def provenance(store: Store, experiment: Experiment, command: str | None = None) -> Provenance:
    """Names tasks, so it is for an experiment whose trials may be shown."""
    trials = store.trials.columns(
        "split", "task_id", "task_digest", "contaminated", experiment_id=experiment.id
    )
    flags, stale = [], []
    if contaminated := len({(trial.split, trial.task_id) for trial in trials if trial.contaminated}):
        flags.append(f"Contaminated: a model may have been trained on {contaminated} of these tasks.")
    try:
        suite = load_suite(experiment.suite_source, experiment.settings.scorer)
    except VeroError:
        flags.append("The suite cannot be loaded here, so whether these scores are stale is unknown.")
    else:
        now = {(task.split, task.id): task.digest for task in suite.tasks}
        stale = sorted(
            {(t.task_id, t.split) for t in trials if now.get((t.split, t.task_id)) != t.task_digest}
        )
        if stale:
            flags.append(f"Stale: {len(stale)} of these tasks have changed or gone since.")
        if scorer_corrected(experiment, suite):
            flags.append(f"Stale: vero has corrected the scorer '{suite.scorer.kind}' since.")
        elif "scorer" in changed_by_user(experiment, suite):
            flags.append("Stale: the suite's scorer has changed since.")
    if experiment.parent_id and experiment.purpose != "set_aside":
        command = f"vero rerun e{experiment.parent_id} --failed"
    return Provenance(
        command=command or run_command(experiment),
        environment=environment_of(experiment),
        flags=flags,
        stale_tasks=[task_id for task_id, _ in stale],
        stale_splits=[split for _, split in stale],
    )


def _agent(snapshot: Snapshot) -> str:
    if snapshot.folder and snapshot.source_commit and not snapshot.dirty:
        return f"{snapshot.folder}@{snapshot.source_commit}"
    return f"{STORED}{snapshot.commit}"


def setting_flags(settings: Frozen, names: set[str] | None = None) -> list[str]:
    """Each setting has a flag of the same name."""
    words = []
    for name, value in settings.model_dump(include=names, exclude_defaults=True).items():
        flag = f"--{name.replace('_', '-')}"
        if name == "price":
            words += [flag, ",".join(f"{part:g}" for part in value)]
        elif isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-"))
        else:
            words += [
                word
                for item in (value if isinstance(value, tuple) else [value])
                for word in (flag, str(item))
            ]
    return words
