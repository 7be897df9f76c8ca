"""The task format of Harbor's tasks. It refuses, by name, what a task asks for and vero cannot give."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from vero.records.settings import Limits, RunSettings
from vero.records.suite import ScorerSpec, Task
from vero.records.trial import Grade, Output
from vero.sandbox.protocol import Image
from vero.sandbox.registry import capabilities_of
from vero.suites.harbor.containers import image_of, limits_of
from vero.suites.harbor.layout import TASK_FILE, ContainerSpec, Layout
from vero.suites.harbor.steps import Steps, do_nothing, run_agent, run_solution
from vero.suites.harbor.variables import GATEWAY_NAMES, LEAVE_OUT, expand, host_variable
from vero.suites.harbor.verifier import combine, remarks
from vero.suites.protocol import BUILDS_CODE, Needs, Size
from vero.suites.trial_context import TrialContext
from vero.system.errors import SandboxError, VerifierError, VeroError


def check_support(layout: Layout, settings: RunSettings) -> None:
    where = str(layout.folder / TASK_FILE)
    if missing := list(dict.fromkeys(_unsupported(layout, settings))):
        raise VeroError(
            f"{where} asks for what vero cannot give: {'; '.join(missing)}. {LEAVE_OUT}",
            "unsupported",
        )
    for step in layout.steps:
        expand(step.verifier_env, where)
    for spec in layout.containers:
        _check_compose(layout, spec)


def _unsupported(layout: Layout, settings: RunSettings) -> Iterator[str]:
    for spec in layout.containers:
        config = spec.config
        if config.os.lower() != "linux":
            yield f'os = "{config.os}"'
        yield from (key for key in ("gpus", "tpu") if getattr(config, key))
        if any("${" in value for server in config.mcp_servers for value in server.headers.values()):
            yield "host variables in an MCP server's headers"
        if image_of(layout, spec).compose:
            if not capabilities_of(settings.sandbox).services:
                yield f"a Compose file, under --sandbox {settings.sandbox}"
            if layout.allowed_hosts or settings.allow_host:
                yield "a list of allowed hosts together with a Compose file"
            yield from (f"{key} from the host, for a service" for key in _provider_keys(config.env))
    for step in layout.steps:
        yield from (f"{key} from the host, for the verifier" for key in _provider_keys(step.verifier_env))
        if (step.folder / "trajectory.json").exists():
            yield "trajectory.json, an earlier conversation for the agent to continue"


def _provider_keys(env: dict[str, str]) -> list[str]:
    return [key for key in env if key in GATEWAY_NAMES and host_variable(env[key]) and ":-" not in env[key]]


def _check_compose(layout: Layout, spec: ContainerSpec) -> None:
    if (image := image_of(layout, spec)).compose:
        from vero.sandbox.docker.compose import Project

        try:
            Project.read(image)
        except SandboxError as error:
            # A file that cannot be read is the fault of its own trials alone.
            if error.code != "bad_image":
                raise


def layout_of(task: Task) -> Layout:
    assert task.folder, "a Harbor task is a folder"
    return Layout.read(task.folder)


class Harbor:
    def __init__(self) -> None:
        self._steps: Steps | None = None

    def needs(self, task: Task, scorer: ScorerSpec, settings: RunSettings) -> Needs:
        check_support(layout_of(task), settings)
        return Needs(image=True)

    def size(self, task: Task) -> Size:
        asked = layout_of(task).config.environment
        return Size(asked.cpus or BUILDS_CODE.cpus, asked.memory_mb or BUILDS_CODE.memory_mb)

    def images(self, task: Task, settings: RunSettings) -> list[Image]:
        layout = layout_of(task)
        users = [
            layout.config.agent.user or "",
            *(step.verifier.user for step in layout.steps if step.separate),
        ]
        containers = [
            spec if spec.holds_tests else replace(spec, image=settings.image or spec.image)
            for spec in layout.containers
        ]
        return [image_of(layout, spec, user) for spec, user in zip(containers, users, strict=True)]

    def limits(self, task: Task) -> list[Limits]:
        return [limits_of(spec) for spec in layout_of(task).containers]

    def rule(self, task: Task, scorer: ScorerSpec) -> str:
        return (
            "The task's own tests run on what the agent left in its container, after the agent's processes "
            "have ended, unless the task asks for a server. The score is the reward that they write, "
            "or the mean of several."
        )

    async def attempt(self, stage: TrialContext) -> Output:
        self._steps = Steps(stage, layout_of(stage.request.task))
        return await self._steps.run(run_agent)

    async def reference(self, stage: TrialContext) -> Output:
        layout = layout_of(stage.request.task)
        if missing := [step for step in layout.steps if not step.has_solution]:
            raise VerifierError(f"The task has no reference: {missing[0].solution}/solve.sh is missing.")
        self._steps = Steps(stage, layout)
        return await self._steps.run(run_solution)

    async def verify(self, stage: TrialContext, output: Output) -> Grade:
        layout = layout_of(stage.request.task)
        if not (self._steps or (output.regradable and layout.regradable)):
            raise VeroError(
                f"The task {stage.request.task.id} is graded inside the agent's container, which is gone. "
                "Run the agent again.",
                "not_regradable",
            )
        try:
            step_rewards = await (self._steps or Steps(stage, layout)).step_rewards(output)
        except VerifierError as error:
            if not await _broken_by_agent(stage, layout):
                raise
            return Grade(
                score=0.0, feedback=f"The tests work on an untouched container, but not here: {error}"
            )
        grade = combine(step_rewards, layout.config.multi_step_reward_strategy)
        return grade.model_copy(update={"feedback": " ".join([grade.feedback, *remarks(output)])})


async def _broken_by_agent(stage: TrialContext, layout: Layout) -> bool:
    """Where there is no reference to try a failed verifier on, doing nothing takes its place."""
    if stage.request.agent is None or all(step.has_solution for step in layout.steps):
        return False
    with suppress(VerifierError):
        idle = Steps(stage, layout)
        return bool(await idle.step_rewards(await idle.run(do_nothing)))
    return False
