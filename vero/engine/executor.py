"""Runs and grades one trial, in this process unless another executor is chosen.

Whose fault a failure is comes only from evidence that the agent cannot forge.
"""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from vero.budget.ledger import OverBudget
from vero.engine.agent_secrets import read_secrets, without_secrets
from vero.engine.service_turns import ServiceTurns
from vero.gateway.protocol import GatewayClient
from vero.records.agent import Bundle
from vero.records.settings import RunSettings
from vero.records.trial import Fault, Grade, Output, TrialRequest, TrialResult
from vero.sandbox.install.environment import Environment, prepare_environment
from vero.sandbox.limits import DiskWatch, HasStorage
from vero.sandbox.registry import capabilities_of, choose_sandbox, make_sandbox
from vero.scoring.protocol import JudgeError
from vero.suites.protocol import TaskFormat
from vero.suites.registry import format_of
from vero.suites.trial_context import TrialContext
from vero.system.errors import ProviderError, SandboxError, VerifierError
from vero.system.plugins import PluginRegistry

EXECUTORS = PluginRegistry(
    "executor",
    "vero.executors",
    {"local": "vero.engine.executor:LocalExecutor", "ray": "vero.engine.ray.executor:RayExecutor"},
)
_CLEANUP_SECONDS = 2.0
"""How long new trials wait for space on a full disk, which removing finished sandboxes may free."""


class WorkerLost(SandboxError):
    """The machine that ran a trial died or fell silent. The trial can run elsewhere, with a new gateway key."""


class Executor(Protocol):
    """Built with no arguments, and used for one agent under one set of settings."""

    async def start(self, settings: RunSettings, agent: Bundle | None, needs_image: bool, owner: str) -> str:
        """Checks that trials can run, installs the agent's dependencies, and names the sandbox it chose."""

    async def run(self, request: TrialRequest, link: GatewayClient) -> TrialResult: ...

    async def close(self) -> None: ...


@runtime_checkable
class HasNodes(Protocol):
    """An executor whose nodes connect straight to the processes of `ray/gateway_pool.py`."""

    def driver_host(self) -> str:
        """The address at which they reach this machine. Asked after `start`."""


class LocalExecutor:
    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        """`secrets` are the values of `--env`, where this process's own environment does not have them."""
        self._secrets = secrets or {}
        self._started = False
        self._bare: Environment | None = None
        self._preparing = asyncio.Lock()
        self._disks = [Path(tempfile.gettempdir())]
        self._full_since: float | None = None

    async def start(self, settings: RunSettings, agent: Bundle | None, needs_image: bool, owner: str) -> str:
        self._secrets = self._secrets or (read_secrets(settings) if agent else {})
        name = await choose_sandbox(settings.sandbox, needs_image)
        self._sandbox, self._owner, self._started = make_sandbox(name), owner, True
        self._turns = ServiceTurns(agent.config if agent else None, settings.network, capabilities_of(name))
        self._environment = await prepare_environment(self._sandbox, agent, owner, settings.image)
        if isinstance(self._sandbox, HasStorage) and (storage := await self._sandbox.storage()):
            self._disks.append(storage)
        return name

    async def run(self, request: TrialRequest, link: GatewayClient) -> TrialResult:
        """A full disk leaves a trial unscored whatever its grade: retrying only failures would lift the score."""
        if problem := await self._wait_for_disk_space():
            return TrialResult(output=request.output, fault="sandbox", detail=problem)
        context = TrialContext(
            request, self._sandbox, link, self._environment, self._python, secrets=self._secrets
        )
        async with self._turns.turn():
            with DiskWatch(self._disks) as disk:
                result = await run_trial(context)
        if not disk.problem or (result.output and result.output.stopped == "disk"):
            return result
        return TrialResult(output=request.output, fault="sandbox", detail=disk.problem)

    async def close(self) -> None:
        if self._started:
            await self._sandbox.close()

    async def _wait_for_disk_space(self) -> str | None:
        """Returns the problem if a disk stays full, so that no model is paid for a trial that cannot count."""
        while True:
            disk = DiskWatch(self._disks)
            disk.look()
            self._full_since = (self._full_since or time.monotonic()) if disk.problem else None
            if not self._full_since or time.monotonic() > self._full_since + _CLEANUP_SECONDS:
                return disk.problem
            await asyncio.sleep(0.1)

    async def _python(self) -> Environment:
        async with self._preparing:
            self._bare = self._bare or await prepare_environment(self._sandbox, None, self._owner)
        return self._bare


@asynccontextmanager
async def open_executor(name: str) -> AsyncIterator[Executor]:
    executor: Executor = EXECUTORS.load(name)()
    try:
        yield executor
    finally:
        await executor.close()


_FAULTS: dict[type[Exception], Fault | None] = {
    ProviderError: "provider",
    OverBudget: None,
    SandboxError: "sandbox",
    VerifierError: "verifier",
}
"""What leaves a trial unscored. A cap of the user's own is nobody's fault."""


async def run_trial(context: TrialContext) -> TrialResult:
    task_format, output = format_of(context.request.task), context.request.output
    try:
        async with context.kept:
            output = output or await _attempt(task_format, context)
            return await _grade(task_format, context, output)
    except tuple(_FAULTS) as error:
        fault = next(fault for kind, fault in _FAULTS.items() if isinstance(error, kind))
        return TrialResult(output=output, fault=fault, detail=str(error))


async def _attempt(task_format: TaskFormat, context: TrialContext) -> Output:
    output = await (task_format.attempt(context) if context.request.agent else task_format.reference(context))
    await context.link.end_turn()
    return without_secrets(output, context.secrets)


async def _grade(task_format: TaskFormat, context: TrialContext, output: Output) -> TrialResult:
    """A failed verifier tries the same output again; if the reference then passes, the output broke it.

    This does not hold for a judge: that a model graded the reference says nothing of why it failed on the output.
    """
    for _ in range(2):
        try:
            grade = await _verify(task_format, context, output)
        except JudgeError as error:
            raise JudgeError(
                f"{error} The answer is kept, and resuming grades it again. "
                "If the judge keeps failing, name another: `vero regrade ID --judge-model MODEL`."
            ) from None
        except VerifierError as error:
            failure = error
        else:
            fault: Fault | None = "agent" if output.failure else None
            return TrialResult(output=output, grade=grade, fault=fault, detail=output.failure)
    request = context.request
    judged = task_format.needs(request.task, request.scorer, request.settings).judge
    if request.agent is None or judged or not await _reference_passes(context):
        raise failure
    grade = Grade(score=0.0, feedback=f"This output breaks a verifier that the reference passes: {failure}")
    return TrialResult(output=output, grade=grade, fault="agent", detail="broke the verifier")


async def _verify(task_format: TaskFormat, context: TrialContext, output: Output) -> Grade:
    try:
        grade: object = await task_format.verify(context, output)
    except tuple(_FAULTS):
        raise
    except Exception as error:
        raise VerifierError(f"The verifier crashed: {type(error).__name__}: {error}") from error
    if not isinstance(grade, Grade):
        raise VerifierError(f"The verifier returned {grade!r}, which is not a grade.")
    return grade


async def _reference_passes(context: TrialContext) -> bool:
    task_format, context = format_of(context.request.task), replace(context, kept=AsyncExitStack())
    try:
        async with context.kept:
            return (await _verify(task_format, context, await task_format.reference(context))).score > 0
    except VerifierError:
        return False
