"""Turns what a user typed into an experiment, and finds every mistake in it before anything is spent."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vero.budget.ledger import Ledger
from vero.engine.agent_secrets import read_secrets
from vero.engine.executor import open_executor
from vero.engine.inputs import inputs_of, machine_facts, name_in, with_caveats
from vero.engine.scorer_check import try_scorer
from vero.engine.unseen_turns import unseen_turns
from vero.gateway.gateway import Gateway
from vero.gateway.models import with_canonical_names
from vero.records.agent import ORACLE, AgentConfig, Bundle, Snapshot
from vero.records.progress import Progress
from vero.records.settings import ModelChoice, RunSettings
from vero.records.suite import SPLITS, SplitChoice, Suite, Task, tasks_digest
from vero.sandbox.registry import capabilities_of, choose_sandbox
from vero.store.notices import notice_line
from vero.store.store import Store
from vero.store.tables import MUST_PASS, Experiment
from vero.suites.leaks.finder import LeakFinder
from vero.suites.protocol import Needs
from vero.suites.registry import format_of, load_suite
from vero.system.config import parse_toml, validate
from vero.system.errors import VeroError, suggest
from vero.system.home import Home
from vero.versioning.included import included_folder
from vero.versioning.mirror import Mirror
from vero.versioning.source import snapshot_agent

MAX_TRIALS = 10_000_000


@dataclass(frozen=True)
class Plan:
    """One commit of an agent, a suite, and how to run the one on the other."""

    snapshot: Snapshot
    agent: AgentConfig | None
    suite: Suite
    settings: RunSettings
    notices: tuple[str, ...] = ()
    """What was left out of the snapshot."""

    def tasks(self, split: SplitChoice) -> list[Task]:
        if tasks := self.suite.select(split, self.settings.limit):
            return tasks
        if split not in (*SPLITS, "all"):
            raise VeroError(f"There is no split '{split}'. {suggest(str(split), [*SPLITS, 'all'])}")
        sizes = ", ".join(f"{len(self.suite.select(name))} {name}" for name in SPLITS)
        raise VeroError(
            f"The {split} split of {self.suite.name} is empty ({sizes}). Add tasks, or place them with a "
            "`split` column.",
            "empty_split",
        )

    def experiment(self, split: SplitChoice, chosen: list[Task] | None = None, **fields: Any) -> Experiment:
        """The row for an experiment on a split, or on chosen tasks of it. It is not yet stored."""
        tasks = chosen or self.tasks(split)
        if len(tasks) * self.settings.repeat > MAX_TRIALS:
            raise VeroError(f"An experiment has at most {MAX_TRIALS:,} trials. Lower --repeat or --limit.")
        must_pass: list[Any] = [task.id for task in tasks if task.must_pass]
        return Experiment(
            commit=self.snapshot.commit,
            source_commit=self.snapshot.source_commit,
            snapshot=self.snapshot,
            agent=self.agent,
            suite=self.suite.name,
            suite_source=self.suite.source,
            suite_digest=self.suite.digest,
            split=split,
            task_ids=[name_in(split, task) for task in chosen] if chosen else None,
            tasks=len(tasks),
            tasks_digest=tasks_digest(tasks),
            attempts=self.settings.repeat,
            settings=self.settings,
            inputs=inputs_of(self.suite, self.settings, self.agent),
            facts=with_caveats(machine_facts(), self.suite) | ({MUST_PASS: must_pass} if must_pass else {}),
            notices=list(self.notices) or None,
            **fields,
        )


def make_plan(store: Store, agent: str, suite: str, settings: RunSettings, progress: Progress) -> Plan:
    """Reads the suite and snapshots the agent. `check_plan` then tries the model and the sandbox."""
    if not hasattr(progress, "say"):
        raise VeroError(f"progress= takes an instance of a vero.Progress subclass, not {progress!r}.")
    return plan_in(Mirror(store.home), store.home, agent, suite, settings, progress)


def plan_in(
    mirror: Mirror,
    home: Home,
    agent: str,
    suite: str,
    settings: RunSettings,
    progress: Progress,
    other_suites: Sequence[Suite] = (),
) -> Plan:
    """As `make_plan`, with the snapshot kept in any mirror, and the answers of `other_suites` left out too."""
    settings = with_canonical_names(settings)
    loaded = load_suite(suite, settings.scorer)
    for warning in loaded.warnings:
        progress.say(warning)
    if agent == ORACLE:
        tree = mirror.write_tree({})
        oracle = Snapshot(commit=mirror.commit(tree, None, "The reference solutions"), tree=tree, name=ORACLE)
        return Plan(oracle, None, loaded, settings)
    if secrets := read_secrets(settings):
        progress.say(f"The agent gets these variables of this machine, as secrets: {', '.join(secrets)}.")
    suites = list({each.source: each for each in (loaded, *other_suites)}.values())
    hidden = (*(path for each in suites for path in each.paths), *home.private_paths())
    notices = _Notices(progress)
    snapshot = snapshot_agent(mirror, agent, hidden, notices, LeakFinder(suites))
    config = _read_config(mirror, snapshot, settings)
    if unseen := unseen_turns(loaded, config, mirror, snapshot.commit):
        notices.say(unseen)
    return Plan(snapshot, config, loaded, settings, notices.said)


class _Notices(Progress):
    """Passes each line on, and keeps it for the experiment or campaign."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.said: tuple[str, ...] = ()

    def say(self, text: str) -> None:
        self._progress.say(text)
        self.said += (notice_line(text),)


async def check_plan(store: Store, plan: Plan, tasks: list[Task], progress: Progress) -> Plan:
    """Checks the tasks, the models and the sandbox, and installs the agent. The result names its sandbox."""
    settings, needs = plan.settings, needs_of(plan.suite, tasks, plan.settings, agent_runs=bool(plan.agent))
    async with Gateway(store) as gateway, open_executor(settings.executor) as executor:
        await check_models(gateway, settings, needs)
        if plan.agent and (plan.agent.setup or _has_dependencies(store, plan.snapshot)):
            progress.say("Installing the agent's dependencies, unless they are cached.")
        sandbox = await executor.start(
            settings, bundle_of(store, plan.snapshot, plan.agent), needs.image, "check"
        )
        if plan.agent:
            await try_scorer(executor, plan.suite, tasks, settings)
    prefers_host = settings.sandbox == "auto" and sys.platform == "linux" and not needs.image
    if prefers_host and not capabilities_of(sandbox).host_programs:
        progress.say(
            "bubblewrap does not work here, so trials run in Docker and start cold, which is slower. "
            "`vero doctor` says how to fix that."
        )
    return replace(plan, settings=settings.model_copy(update={"sandbox": sandbox}))


async def with_sandbox(plan: Plan, tasks: list[Task]) -> Plan:
    """Names the sandbox that this machine would choose, and starts nothing."""
    sandbox = await choose_sandbox(plan.settings.sandbox, needs_of(plan.suite, tasks, plan.settings).image)
    return replace(plan, settings=plan.settings.model_copy(update={"sandbox": sandbox}))


def store_run(store: Store, experiment: Experiment) -> Experiment:
    """Stores an experiment that is part of no campaign, with a ledger account for each of its caps."""
    # The replies of a second try must never answer a first one.
    experiment.reuse_scope = None if experiment.parent_id else "runs"
    with store.transaction():
        store.experiments.add(experiment)
        open_accounts(store, experiment)
    return experiment


def open_accounts(store: Store, experiment: Experiment) -> None:
    """Makes a run's caps those of its settings. Its trials need no account: the store counts them."""
    caps = [cap for cap in experiment.settings.caps if cap.resource != "trials"]
    if not caps:
        return
    spend = store.calls.spend(experiment_id=experiment.id, reused=False)
    used = {"dollars": spend.cost_usd or 0, "tokens": spend.input_tokens + spend.output_tokens}
    for cap in caps:
        Ledger(store).open(experiment.name, cap, used.get(cap.resource, 0))
    owners = tuple(dict.fromkeys((experiment.name, *experiment.payer.owners)))
    experiment.payer = experiment.payer.model_copy(update={"owners": owners})
    store.experiments.update(experiment.id, payer=experiment.payer)


def needs_of(suite: Suite, tasks: list[Task], settings: RunSettings, *, agent_runs: bool = True) -> Needs:
    """`judge` covers a simulated user too, who is needed only where an agent runs."""
    needs = {format_of(task).needs(task, suite.scorer, settings) for task in tasks}
    return Needs(
        image=bool(settings.image) or any(n.image for n in needs),
        judge=any(n.judge or (n.user and agent_runs) for n in needs),
        speech=next((n.speech for n in needs if n.speech and agent_runs), None),
    )


async def check_models(
    gateway: Gateway, settings: RunSettings, needs: Needs, agent_runs: bool = True
) -> None:
    if needs.judge and not settings.judge:
        raise VeroError(
            "This suite needs a model as its judge or simulated user. Pass --judge-model.", "no_judge"
        )
    used = (settings.judge if needs.judge else None, settings.agent_model if agent_runs else None)
    capped = bool(settings.max_cost or settings.max_trial_cost)
    for model in filter(None, (*used, *(settings.allowed_models if agent_runs else ()))):
        await gateway.check(model, dollar_cap=capped, further=model.name != settings.model)
    if settings.embedder and agent_runs:
        await gateway.check(settings.embedder, dollar_cap=capped, embeddings=True, further=True)
    if settings.transcriber and agent_runs:
        await gateway.check_audio(settings.transcriber, "transcriptions", dollar_cap=capped)
    if needs.speech and agent_runs:
        speaker = ModelChoice(name=needs.speech, price=settings.prices.get(needs.speech))
        await gateway.check_audio(speaker, "speech", dollar_cap=bool(settings.max_cost))


def bundle_of(store: Store, snapshot: Snapshot, agent: AgentConfig | None) -> Bundle | None:
    if agent is None:
        return None
    included = included_folder(store.home, agent.included) if agent.included else None
    return Bundle(tree=snapshot.tree, folder=_checkout(store, snapshot), config=agent, included=included)


def _checkout(store: Store, snapshot: Snapshot) -> Path:
    mirror = Mirror(store.home)
    mirror.fetch(snapshot.commit)
    return mirror.checkout(snapshot.tree)


def _has_dependencies(store: Store, snapshot: Snapshot) -> bool:
    folder = _checkout(store, snapshot)
    return any((folder / name).exists() for name in ("pyproject.toml", "requirements.txt", "package.json"))


def _read_config(mirror: Mirror, snapshot: Snapshot, settings: RunSettings) -> AgentConfig:
    file = mirror.files(snapshot.commit).get("agent.toml")
    where = f"{snapshot.folder or snapshot.name}/agent.toml"
    start = settings.model_dump(include={"command", "entry"}, exclude_none=True)
    if len(start) > 1:
        raise VeroError("Give either --command or --entry, not both.", "bad_agent")
    if not (file or start):
        raise VeroError(
            f"There is no {where}. Say how to start the agent with --command, as in "
            "--command 'python agent.py', or with --entry agent.py:answer, or let `vero init` write the file.",
            "bad_agent",
        )
    values = parse_toml(file.content, where) if file else {}
    if settings.entry:
        values |= dict.fromkeys(("route", "request", "response"))
    if start:
        values |= {"command": "", "entry": None, **start}
    if settings.route:
        values["route"] = settings.route
    return validate(AgentConfig, values | {"included": snapshot.included}, where)
