"""Installs a task's `dependencies/` folder, and keeps other copies of its fix out of its sandboxes."""

import asyncio
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vero.records.frozen import digest
from vero.records.stop_reason import HOLDS_FIX
from vero.sandbox.host.mounts import Programs, system_folders
from vero.sandbox.install.environment import PYTHON_ENVIRONMENT, SetupFailed, built_once, run_step_once
from vero.sandbox.install.recipe import Recipe
from vero.sandbox.protocol import AGENT, Box, Command, Container, Image, Mount, Sandbox
from vero.sandbox.registry import capabilities_of
from vero.suites.repository.checkout import SETUP_SECONDS, files_in, scratch_folder
from vero.suites.repository.copies import (
    ARCHIVES,
    MANIFESTS,
    MAX_FILE_BYTES,
    FixedFile,
    copies_under,
    members,
)
from vero.system.errors import SandboxError
from vero.system.text import first_few
from vero.versioning.files import Files, read_files, write_files

INSTALL = "install.sh"
TASK_PYTHON = "/vero/task-python"
PACKAGES, BUILD_CACHE = "/vero/task-packages", "/vero/task-cache"

# Node and Cargo look in every folder above the workspace.
_PRODUCTS = (
    Mount(Path("node_modules"), "/node_modules"),
    Mount(Path(".cargo"), "/.cargo"),
    Mount(Path("packages"), PACKAGES),
    Mount(Path("cache"), BUILD_CACHE, "copy"),
)


@dataclass(frozen=True)
class Installer:
    sandbox: Sandbox
    owner: str
    image: Image | None
    programs: Programs

    async def run(self, files: Files, title: str) -> Path:
        """Runs install.sh among `files`, with the network, once for each content. Gives the folder that it left."""
        key = digest("task dependencies", sorted((path, file.blob) for path, file in files.items()))
        folder = await built_once(key, lambda draft: asyncio.to_thread(write_files, draft, files))
        step = Recipe(f"sh -e {INSTALL}", folder, tuple(sorted(files)))
        try:
            return (
                await run_step_once(self.sandbox, step, self.owner, self.image, self.programs, title)
                / "agent"
            )
        except SetupFailed as error:
            raise SandboxError(error.message, "install_failed") from None

    async def mounts(self, dependencies: Path) -> list[Mount]:
        files = await asyncio.to_thread(read_files, dependencies, files_in(dependencies))
        if INSTALL not in files:
            return []
        left = await self.run(files, "Installing the task's dependencies")
        products = [Mount(left / it.source, it.target, it.mode) for it in _PRODUCTS]
        mounts = [it for it in products if it.source.is_dir() and not it.source.is_symlink()]
        if any((left.parent / "python").iterdir()):
            mounts += [*(await self.sandbox.runtime()).mounts, Mount(left.parent / "python", TASK_PYTHON)]
        return mounts


def _is_agents(mount: Mount) -> bool:
    return mount.target == PYTHON_ENVIRONMENT or PurePosixPath(mount.target).is_relative_to(AGENT)


def copies_to_hide(sandbox: Sandbox, mounts: Sequence[Mount], fixed: tuple[FixedFile, ...]) -> list[Path]:
    """Those in the folders of this machine that a sandbox shows. The agent needs its own, so they are refused."""
    for mount in filter(_is_agents, mounts):
        if found := copies_under(mount.source, fixed, only_fixed=True):
            places = first_few([f"{mount.target}/{path.relative_to(mount.source)}" for path in found])
            raise SandboxError(
                f"{HOLDS_FIX}, in {places}. Remove that copy or pin an older release, or else take the "
                "task's folder out of the suite.",
                "fix_in_agent",
            )
    roots = [mount.source for mount in mounts if not _is_agents(mount)]
    roots += system_folders() if capabilities_of(sandbox).host_programs else []
    return [path for root in roots for path in copies_under(root, fixed)]


async def remove_copies(box: Box, fixed: tuple[FixedFile, ...]) -> None:
    """Removes those that came with a container's image. Call it before the repository is put in."""
    if not (isinstance(box, Container) and fixed):
        return
    names = [*{file.path.name for file in fixed}, *MANIFESTS]
    wanted = " -o ".join(f"-name {shlex.quote(name)}" for name in (*names, *(f"*{it}" for it in ARCHIVES)))
    skipped = " -o ".join(f"-path {it}" for it in ("/proc", "/sys", "/vero", "/node_modules", AGENT))
    search = f"find / \\( {skipped} \\) -prune -o -type f \\( {wanted} \\) -print0"
    listed = (await box.run(Command(search, SETUP_SECONDS, cwd="/", user="0"))).stdout.decode(
        errors="replace"
    )
    paths = {PurePosixPath(path) for path in listed.split("\0") if path}
    for path in sorted(paths):
        if path.suffix in ARCHIVES and await _archive_has_copy(box, path, fixed):
            await box.remove(str(path))
        for file in (it for it in fixed if it.path.name == path.name):
            if file.is_copied_in(await box.read(str(path), MAX_FILE_BYTES) or b""):
                await box.remove(str(path.parent / "__pycache__"))
                await box.remove(str(file.installation(path, paths.__contains__)))


async def _archive_has_copy(box: Box, path: PurePosixPath, fixed: tuple[FixedFile, ...]) -> bool:
    async with scratch_folder() as scratch:
        await box.get(str(path), scratch / "archive")
        return any(
            file.is_copied_in(member) for file in fixed for member in members(scratch / "archive", file)
        )
