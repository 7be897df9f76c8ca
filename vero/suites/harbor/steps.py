"""Takes one container through a task's steps: the agent or the reference works on each, then its tests grade it."""

import codecs
import json
import shutil
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from vero.gateway.egress import Egress
from vero.records.settings import DEFAULT_TIMEOUT
from vero.records.stop_reason import StopReason
from vero.records.trial import Output
from vero.sandbox.protocol import Box, BoxDamaged, ServerHost
from vero.suites.harbor import verifier
from vero.suites.harbor.containers import TaskContainer, is_public, open_container
from vero.suites.harbor.layout import TASK_FILE, Layout, Step
from vero.suites.harbor.variables import expand
from vero.suites.harbor.verifier import (
    MAX_REWARD_BYTES,
    REWARD_FILES,
    VERIFIER_LOGS,
    ConftestGuard,
    StepReward,
    falls_short,
    parse_rewards,
    with_findings,
)
from vero.suites.trial_context import TrialContext
from vero.system.errors import VerifierError, VeroError
from vero.system.temporary import temporary_folder
from vero.system.text import clip

_IGNORE_FILE = ".harborignore"
_SCRIPTS = ("test.sh", "solve.sh")

KEEP_SERVERS = "keep_servers"
_reference_serves: dict[str, bool] = {}
"""By a task's digest, whether its reference solution leaves a server running."""

Rules = list[tuple[Path, GitIgnoreSpec]]


def _is_ignored(path: Path, rules: Rules) -> bool:
    """The nearest file that has a rule for the path decides."""
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
        if (ignored := spec.check_file(name).include) is not None:
            return ignored
    return False


def _copy(source: Path, target: Path, task: Path, rules: Rules) -> None:
    """Links are followed, since what they lead to is not copied with them, but never out of the task."""
    if not source.resolve().is_relative_to(task):
        raise VerifierError(f"{source} is a link that leads out of its task. Put a copy in its place.")
    if not source.is_dir():
        if source.name in _SCRIPTS:
            # As Windows saves it, a script cannot start.
            target.write_bytes(source.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
        else:
            shutil.copyfile(source, target)
        target.chmod(0o755 if source.stat().st_mode & 0o100 or source.suffix == ".sh" else 0o644)
        return
    target.mkdir(exist_ok=True)
    target.chmod(0o755)
    if (ignore := source / _IGNORE_FILE).is_file():
        rules = [*rules, (source, GitIgnoreSpec.from_lines(ignore.read_text("utf-8-sig").splitlines()))]
    for child in source.iterdir():
        if child.name != _IGNORE_FILE and not _is_ignored(child, rules):
            _copy(child, target / child.name, task, rules)


@contextmanager
def merged_folder(task: Path, folders: Sequence[Path]) -> Iterator[Path]:
    """One folder with the files of all that exist, a later one's over an earlier one's."""
    with temporary_folder() as name:
        target = Path(name, "files")
        try:
            for folder in filter(Path.is_dir, folders):
                _copy(folder, target, task.resolve(), [])
        except OSError as error:
            raise VerifierError(f"Cannot read {error.filename}: {error.strerror}.") from error
        yield target


Solver = Callable[[TrialContext, Layout, Step, TaskContainer], Awaitable[Output]]


async def run_agent(stage: TrialContext, layout: Layout, step: Step, container: TaskContainer) -> Output:
    config, instruction, env = layout.main.config, step.instruction(), {}
    if config.skills_dir:
        env["VERO_SKILLS_DIR"] = config.skills_dir
    if config.mcp_servers:
        env["VERO_MCP_SERVERS"] = json.dumps([it.model_dump(exclude_none=True) for it in config.mcp_servers])
    if urls := [it.url for it in config.mcp_servers if it.url and it.transport.endswith("http")]:
        env["VERO_MCP_URL"] = urls[0]
    hooks = await ConftestGuard.before_agent(container, instruction)
    output = await stage.run_agent(
        container.box,
        instruction,
        workspace=container.workdir,
        timeout=step.agent.timeout,
        user=step.agent.user,
        env=env,
        may_serve=_may_serve(layout, step, container),
    )
    if output.facts.get("servers") and not await _asks_for_server(stage, layout):
        assert isinstance(container.box, ServerHost)
        await container.box.end_servers()
        facts = {"servers_ended" if name == "servers" else name: fact for name, fact in output.facts.items()}
        output = output.model_copy(update={"facts": facts})
    return with_findings(output, "tampering", await hooks.undo())


def _may_serve(layout: Layout, step: Step, container: TaskContainer) -> bool:
    refused = step.separate or layout.config.metadata.get(KEEP_SERVERS) is False
    return isinstance(container.box, ServerHost) and not refused


async def _asks_for_server(stage: TrialContext, layout: Layout) -> bool:
    """A process of the agent's could read the tests, so it lives on only where the reference leaves a server too."""
    if layout.config.metadata.get(KEEP_SERVERS) is True:
        return True
    if not all(step.has_solution for step in layout.steps):
        return False
    if (task := stage.request.task.digest) not in _reference_serves:
        reference = await Steps(stage, layout).run(run_solution)
        serves = bool(reference.facts.get("servers"))
        if not serves and reference.failure:
            raise VerifierError(
                "The agent left a server running, and the reference solution failed, so it is not known whether "
                f"the task asks for one. Set {KEEP_SERVERS} to true or false under [metadata] in {TASK_FILE}."
            )
        _reference_serves[task] = serves
    return _reference_serves[task]


async def run_solution(stage: TrialContext, layout: Layout, step: Step, container: TaskContainer) -> Output:
    with merged_folder(layout.folder, [step.solution]) as solution:
        await container.box.put(solution, "/solution")
    env = {"DEBIAN_FRONTEND": "noninteractive"}
    try:
        env |= expand(layout.config.solution.env, str(layout.folder / TASK_FILE))
    except VeroError as error:
        raise VerifierError(f"The reference cannot run. {error.message}") from None
    timeout = step.agent.timeout or DEFAULT_TIMEOUT
    if stage.request.agent is None:
        timeout = stage.request.settings.timeout or timeout
    outcome, log = await container.run_logged(
        "/solution/solve.sh",
        "/logs/agent/oracle.txt",
        timeout,
        step.agent.user,
        env,
        _may_serve(layout, step, container),
    )
    return Output(
        log=log,
        exit_code=outcome.exit_code,
        stopped=outcome.stopped,
        seconds=outcome.seconds,
        facts=outcome.facts,
    )


async def do_nothing(stage: TrialContext, layout: Layout, step: Step, container: TaskContainer) -> Output:
    return Output()


TESTS = "/tests"


@contextmanager
def _blamed_on_verifier() -> Iterator[None]:
    """Raises damage as a verifier fault. The engine then runs the reference to see whether the agent caused it."""
    try:
        yield
    except BoxDamaged as error:
        raise VerifierError(error.message) from error


async def verify_shared(layout: Layout, step: Step, container: TaskContainer) -> StepReward:
    """Runs the tests in the agent's container, once any reward files are removed."""
    with _blamed_on_verifier():
        return await _run_tests(layout, step, container)


async def verify_separate(
    stage: TrialContext, layout: Layout, step: Step, files: Mapping[str, bytes]
) -> StepReward:
    assert step.separate
    opener = partial(_open_box, stage, step.separate.holds_tests)
    async with open_container(opener, layout, step.separate, step.verifier.user, Egress()) as container:
        with _blamed_on_verifier():
            await verifier.restore(container, step, files)
            return await _run_tests(layout, step, container)


def _open_box(stage: TrialContext, own_image: bool, **needs: Any) -> AbstractAsyncContextManager[Box]:
    """`--image` takes the place of the agent's image, not of one that holds the tests."""
    spec = stage.spec(**needs)
    return stage.sandbox.open(replace(spec, image=needs["image"]) if own_image else spec)


async def _run_tests(layout: Layout, step: Step, container: TaskContainer) -> StepReward:
    box, phase = container.box, step.verifier
    await box.empty(VERIFIER_LOGS)
    if step.separate and step.separate.holds_tests:
        if await box.read(f"{TESTS}/test.sh", 1) is None:
            raise VerifierError(f"The verifier's image has no {TESTS}/test.sh.", "no_tests")
        await container.run(f"chmod +x {TESTS}/test.sh", 60, "0")
    else:
        with merged_folder(layout.folder, step.tests) as tests:
            await box.put(tests, TESTS)
    await container.use_network(phase.network)
    env = expand(step.verifier_env, str(layout.folder / TASK_FILE))
    assert phase.timeout
    outcome, log = await container.run_logged(
        f"{TESTS}/test.sh", f"{VERIFIER_LOGS}/test-stdout.txt", phase.timeout, phase.user, env
    )
    ending = f" Their output ended: {clip(log.strip()[-1000:], 1000)}" if log.strip() else ""
    if outcome.stopped == "timeout":
        raise VerifierError(f"The tests ran past their limit of {phase.timeout:g} seconds.{ending}")
    for name in REWARD_FILES:
        if (data := await box.read(f"{VERIFIER_LOGS}/{name}", MAX_REWARD_BYTES + 1)) is not None:
            return StepReward(step=step.name, rewards=parse_rewards(name, data), log=log)
    stop = f" They met the limit on {outcome.stopped}." if outcome.stopped else ""
    raise VerifierError(f"The tests wrote no reward file in {VERIFIER_LOGS}.{stop}{ending}", "no_reward")


class Steps:
    def __init__(self, stage: TrialContext, layout: Layout) -> None:
        self._stage, self._layout = stage, layout
        self._container: TaskContainer | None = None
        self._step_rewards: list[StepReward] = []
        self._cut_short = False
        self._failure: VerifierError | None = None

    async def run(self, solve: Solver) -> Output:
        stage, layout, settings, outputs = self._stage, self._layout, self._stage.request.settings, []
        if missing := [step for step in layout.steps if not step.has_tests]:
            raise VerifierError(
                f"The task has no tests: {missing[0].tests[-1]}/test.sh is missing.", "no_tests"
            )
        async with AsyncExitStack() as stack:
            opening = open_container(
                stage.agent_box, layout, layout.main, layout.config.agent.user or "", stage.egress
            )
            container = self._container = await stack.enter_async_context(opening)
            await self._set_up(container, layout.steps[0])
            for step, following in zip(layout.steps, (*layout.steps[1:], None), strict=True):
                public = settings.network or (is_public(step.agent.network) and not settings.allow_host)
                await container.use_network(step.agent.network, public)
                try:
                    output = await solve(stage, layout, step, container)
                    outputs.append(await verifier.collect(container, step, output))
                except BoxDamaged as error:
                    if not outputs:
                        raise
                    self._failure = VerifierError(f"The step {step.name} could not start: {error.message}")
                    break
                if not (following and await self._advance(container, step, following, outputs[-1])):
                    break
            if not layout.regradable:
                stage.kept.push_async_exit(stack.pop_all())
        return _joined(outputs).model_copy(update={"regradable": layout.regradable})

    async def step_rewards(self, output: Output) -> list[StepReward]:
        """The rewards of every step that was reached. It may be called again after a failure."""
        if self._failure:
            raise self._failure
        if self._cut_short:
            return self._step_rewards
        return [*self._step_rewards, await self._test(self._layout.steps[-1], output)]

    async def _advance(self, container: TaskContainer, step: Step, following: Step, output: Output) -> bool:
        """Grades a step and readies the next. False if the trial ends here."""
        try:
            try:
                self._step_rewards.append(await self._test(step, output))
            except VerifierError:
                self._step_rewards.append(await self._test(step, output))
            self._cut_short = falls_short(self._step_rewards[-1].rewards, step.thresholds)
            if not self._cut_short:
                await container.box.empty(VERIFIER_LOGS, "/logs/agent", *(() if step.separate else (TESTS,)))
                await self._set_up(container, following)
        except (VerifierError, BoxDamaged) as error:
            self._failure = VerifierError(f"After the step {step.name}: {error.message}")
        return not (self._cut_short or self._failure)

    async def _test(self, step: Step, output: Output) -> StepReward:
        if step.separate:
            return await verify_separate(self._stage, self._layout, step, output.files)
        assert self._container, "a shared verifier follows `run`"
        return await verify_shared(self._layout, step, self._container)

    async def _set_up(self, container: TaskContainer, step: Step) -> None:
        config, files = self._layout.main.config, step.folder / "workdir"
        await container.use_network(config)
        if step.name and files.is_dir():
            await container.box.merge(files, container.workdir)
        if step.name and (files / "setup.sh").is_file():
            script = '"$0" "$PWD/setup.sh"'
            outcome = await container.run(script, config.build_timeout_sec, step.agent.user, lasting=True)
            if outcome.exit_code != 0:
                said = outcome.stderr.decode(errors="replace").strip()[-1000:] or "it gave no reason"
                raise BoxDamaged(f"{files / 'setup.sh'} failed: {said}", StopReason.SETUP_FAILED)
        await container.await_health(step.healthcheck, step.agent.user)


def _joined(outputs: list[Output]) -> Output:
    """The last step's output, with the logs, time and findings of all, and the first failure."""
    failed = next((output for output in outputs if output.failure), outputs[-1])
    whole = {
        "log": "\n".join(output.log for output in outputs),
        "seconds": sum(output.seconds for output in outputs),
        "latency": sum(output.seconds if output.latency is None else output.latency for output in outputs),
        "exit_code": failed.exit_code,
        "stopped": failed.stopped,
        "facts": {name: fact for output in outputs for name, fact in output.facts.items()},
    }
    return outputs[-1].model_copy(update=whole)
