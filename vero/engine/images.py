"""Builds a suite's images ahead of a run, and checks that a container of each one starts."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vero.records.agent import Bundle
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.records.settings import Limits, RunSettings
from vero.records.suite import Suite, Task
from vero.sandbox.install.environment import prepare_environment
from vero.sandbox.protocol import BoxSpec, Command, Image, Mount, Sandbox
from vero.sandbox.registry import capabilities_of, choose_sandbox, make_sandbox
from vero.suites.protocol import SetsLimits, UsesImages
from vero.suites.registry import format_of
from vero.system.errors import SandboxError

_AT_ONCE = 4
_CHECK_SECONDS = 120
_LABEL = "Preparing images"


class Prepared(Frozen):
    source: str
    """An image's name, or the folder that it is built from."""
    tasks: list[str]
    digest: str | None = None
    error: str | None = None


@dataclass
class _Wanted:
    image: Image
    tasks: list[str] = field(default_factory=list)
    sandboxes: set[tuple[Limits, bool]] = field(default_factory=set)
    """The limits of each, and whether the agent runs in it."""


def _wanted(suite: Suite, tasks: Sequence[Task], settings: RunSettings) -> list[_Wanted]:
    always = settings.image or settings.sandbox != "auto"
    wanted: dict[str, _Wanted] = {}
    for task in tasks:
        format_of(task).needs(task, suite.scorer, settings)
        limits = _own_limits(task)
        images = _own_images(task, settings) or ([Image(settings.image)] if always else [])
        for number, image in enumerate(images):
            entry = wanted.setdefault(identity(image), _Wanted(image))
            entry.sandboxes.add((settings.limits(limits[number] if limits else None), number == 0))
            if task.id not in entry.tasks[-1:]:
                entry.tasks.append(task.id)
    return list(wanted.values())


async def prepare_images(
    suite: Suite,
    tasks: Sequence[Task],
    settings: RunSettings,
    progress: Progress,
    agent: Bundle | None = None,
) -> list[Prepared]:
    """With `agent`, its dependencies too. One image's failure does not stop the others."""
    if not capabilities_of(settings.sandbox).images:
        settings = settings.model_copy(update={"sandbox": "auto"})
    if not (wanted := _wanted(suite, tasks, settings)):
        return []
    slots, results = asyncio.Semaphore(settings.concurrency or _AT_ONCE), list[Prepared]()

    async def prepare(entry: _Wanted) -> None:
        async with slots:
            for limits, for_agent in entry.sandboxes:
                mounts = installed if for_agent else ()
                if (result := await _check(sandbox, entry.image, entry.tasks, limits, mounts)).error:
                    break
        results.append(result)
        progress.count(_LABEL, len(results), len(wanted))

    sandbox = make_sandbox(await choose_sandbox(settings.sandbox, needs_image=True))
    try:
        progress.count(_LABEL, 0, len(wanted))
        environment = agent and await prepare_environment(sandbox, agent, "prepare", settings.image)
        installed = tuple(it for it in environment.mounts if it.mode == "read") if environment else ()
        await asyncio.gather(*map(prepare, wanted))
    finally:
        progress.done(_LABEL)
        await sandbox.close()
    return sorted(results, key=lambda result: result.source)


def identity(image: Image) -> str:
    """A key that is equal for tasks that share an image: it leaves out fields that do not affect the image."""
    if image.compose:
        return repr(image)
    return repr(replace(image, context=None if image.name else image.context, env={}, build_seconds=0))


def _own_images(task: Task, settings: RunSettings) -> Sequence[Image]:
    task_format = format_of(task)
    return task_format.images(task, settings) if isinstance(task_format, UsesImages) else []


def _own_limits(task: Task) -> Sequence[Limits]:
    task_format = format_of(task)
    return task_format.limits(task) if isinstance(task_format, SetsLimits) else []


def agents_image(task: Task, settings: RunSettings) -> Image:
    return next(iter(_own_images(task, settings)), Image(settings.image))


async def _check(
    sandbox: Sandbox, image: Image, users: list[str], limits: Limits, mounts: tuple[Mount, ...] = ()
) -> Prepared:
    source = str(image.name or image.context or "the default image")
    try:
        async with sandbox.open(BoxSpec("prepare", mounts, limits=limits, image=image)) as box:
            outcome = await box.run(Command("true", _CHECK_SECONDS, cwd="/"))
    except SandboxError as error:
        return Prepared(source=source, tasks=users, error=error.message)
    log = outcome.stderr.decode(errors="replace")
    problem = None if outcome.exit_code == 0 else f"No command runs in it: {log}"
    return Prepared(source=source, tasks=users, digest=outcome.image, error=problem)


async def image_digests(sandbox: Sandbox, tasks: Sequence[Task], settings: RunSettings) -> list[str | None]:
    """For each task, the digest of the image that the agent would get, or None if no container of it starts."""
    slots = asyncio.Semaphore(settings.concurrency or _AT_ONCE)

    async def digest_for(task: Task) -> str | None:
        async with slots:
            limits = settings.limits(next(iter(_own_limits(task)), None))
            return (await _check(sandbox, agents_image(task, settings), [], limits)).digest

    return await asyncio.gather(*map(digest_for, tasks))
