"""Finds a task's programs: on this machine, in a Python environment of the task's own, or in an image."""

import asyncio
import functools
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from vero.records.agent import AgentConfig, Bundle
from vero.records.frozen import digest
from vero.records.settings import RunSettings
from vero.records.suite import Task
from vero.sandbox.host.mounts import Programs, host_programs
from vero.sandbox.install.environment import PYTHON_ENVIRONMENT, SetupFailed, built_once, prepare_environment
from vero.sandbox.protocol import AGENT, Image, Mount, Sandbox
from vero.sandbox.registry import capabilities_of
from vero.suites.repository.installed import TASK_PYTHON, Installer
from vero.suites.repository.metadata import DEPENDENCIES, REQUIREMENTS, Metadata
from vero.suites.trial_context import TrialContext
from vero.system.errors import SandboxError

_IMAGES = {
    "go": "golang:1.23",
    "node": "node:22",
    "cargo": "rust:1",
    "java": "eclipse-temurin:21",
    "ruby": "ruby:3",
}
_PROGRAMS = {
    "go": "go",
    "typescript": "node",
    "javascript": "node",
    "rust": "cargo",
    "java": "java",
    "ruby": "ruby",
}
_COMPANIONS = ("tsx", "tsc", "npm", "npx", "mvn", "gradle", "rspec")
_STRIP_TYPES = "--experimental-strip-types"


@dataclass(frozen=True)
class Toolchain:
    image: Image | None
    mounts: tuple[Mount, ...]
    path: tuple[str, ...]


def lacking_on_host(task: Task, metadata: Metadata) -> str | None:
    """What the task needs that this machine cannot give without a container."""
    if metadata.image and _own_requirements(task) is None and set(metadata.languages) <= {"python"}:
        return f"the image {metadata.image}, or a {REQUIREMENTS} in its place"
    return lacking_programs(metadata)


def lacking_programs(metadata: Metadata) -> str | None:
    if missing := [name for name in _programs(metadata) if not _locate(name)]:
        return " and ".join(missing)
    strips_types = any(_STRIP_TYPES in command for command in metadata.commands)
    if strips_types and _ask("node", _STRIP_TYPES, "--print", "1") is None:
        return "Node.js 22.6 or later"
    return None


def image_of(metadata: Metadata) -> Image | None:
    """None leaves the choice to the sandbox, whose own image has Python."""
    name = metadata.image or next((_IMAGES[it] for it in _programs(metadata) if it in _IMAGES), None)
    return Image(name) if name else None


def installer_for(sandbox: Sandbox, owner: str, metadata: Metadata, image: str | None = None) -> Installer:
    """`image` is the user's, which comes before the task's own."""
    if not capabilities_of(sandbox).host_programs:
        return Installer(sandbox, owner, Image(image) if image else image_of(metadata), Programs((), ()))
    return Installer(sandbox, owner, None, host_programs(_locate(it) or it for it in _programs(metadata)))


async def mined_toolchain(installer: Installer, folder: Path) -> Toolchain:
    mounts = (*installer.programs.mounts, *await installer.mounts(folder / DEPENDENCIES))
    python = [f"{TASK_PYTHON}/bin" for mount in mounts if mount.target == TASK_PYTHON]
    return Toolchain(installer.image, mounts, (*python, *installer.programs.path))


async def toolchain_for(stage: TrialContext, metadata: Metadata) -> Toolchain:
    request, on_host = stage.request, capabilities_of(stage.sandbox).host_programs
    installer = installer_for(stage.sandbox, request.owner, metadata, request.settings.image)
    if metadata.mined and request.task.folder:
        return await mined_toolchain(installer, request.task.folder)
    mounts, path = installer.programs.mounts, installer.programs.path
    requirements = _requirements(stage.request.task, metadata, stage.request.settings, on_host)
    if requirements is not None:
        mounts, path = (*mounts, *await _python(stage, requirements)), (f"{TASK_PYTHON}/bin", *path)
    return Toolchain(None if on_host else image_of(metadata), mounts, path)


def _own_requirements(task: Task) -> str | None:
    listed = task.fields.get("requirements")
    return listed if isinstance(listed, str) else None


def _requirements(task: Task, metadata: Metadata, settings: RunSettings, on_host: bool) -> str | None:
    """None where the task needs no Python, or where its image was made for it."""
    own = _own_requirements(task)
    uses_python = "python" in metadata.languages or any(
        "pytest" in it or "python" in it for it in metadata.commands
    )
    has_image = not on_host and (metadata.image or (settings.image and own is None))
    if has_image or metadata.grader != "tests" or not (uses_python or not metadata.commands):
        return None
    return f"{own or ''}\n" + ("pytest\n" if any("pytest" in it for it in metadata.commands) else "")


async def _python(stage: TrialContext, requirements: str) -> list[Mount]:
    """Installed as an agent's dependencies are: once, with the network, and with no task or key in sight."""

    async def write(draft: Path) -> None:
        await asyncio.to_thread((draft / REQUIREMENTS).write_text, requirements)

    key = digest("task requirements", requirements)
    listing = Bundle(
        tree=key, folder=await built_once(key, write), config=AgentConfig(command="true", warm=False)
    )
    try:
        environment = await prepare_environment(stage.sandbox, listing, stage.request.owner, whose="task")
    except SetupFailed as error:
        raise SandboxError(error.message) from None
    return [
        replace(mount, target=TASK_PYTHON) if mount.target == PYTHON_ENVIRONMENT else mount
        for mount in environment.mounts
        if mount.target != AGENT
    ]


def _programs(metadata: Metadata) -> list[str]:
    if metadata.grader != "tests":
        return []
    words = {word for command in metadata.commands for word in command.split()}
    by_language = [_PROGRAMS[language] for language in metadata.languages if language in _PROGRAMS]
    return list(dict.fromkeys([*by_language, *(it for it in (*_IMAGES, *_COMPANIONS) if it in words)]))


def _locate(name: str) -> str | None:
    found = shutil.which(name)
    # rustup's cargo only forwards to a toolchain in the home folder, which a sandbox does not have.
    if found and name == "cargo" and (root := _ask("rustc", "--print", "sysroot")):
        return shutil.which(Path(root, "bin", "cargo")) or found
    return found


@functools.cache
def _ask(*command: str) -> str | None:
    try:
        return subprocess.run(
            command, cwd="/", capture_output=True, text=True, check=True, timeout=60
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
