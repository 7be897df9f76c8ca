"""A task's repository in an open sandbox, beside an untouched copy on this machine."""

import asyncio
import os
import posixpath
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vero.records.settings import Limits
from vero.sandbox.host.scratch import remove_tree
from vero.sandbox.protocol import Box, Command, Outcome
from vero.system.errors import VeroError
from vero.system.temporary import TEMPORARY, locked_folder
from vero.versioning.files import LINK, File, list_folder, matching, write_files
from vero.versioning.patches import BadPatch, Changes, apply_patch, compare_folders, make_patch

LIMITS = Limits(memory_mb=8192, disk_mb=8192, processes=2048, output_bytes=20_000_000)
HISTORY = (".git", ".hg", ".svn", ".jj")
SETUP_SECONDS = 300

_GENERATED = (
    "*.py[cod]",
    "*.egg-info",
    ".coverage",
    ".hypothesis",
    ".tox",
    "/venv",
    "/target",
    "*.orig",
    "*.rej",
)


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    folder, lock = locked_folder(TEMPORARY)
    try:
        yield folder
    finally:
        await asyncio.to_thread(remove_tree, folder)
        os.close(lock)


def files_in(folder: Path) -> list[str]:
    """Every file and link, whatever a .gitignore says."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return [str(path.relative_to(folder)) for path in paths if path.is_symlink() or path.is_file()]


@dataclass(frozen=True)
class Checkout:
    box: Box
    workdir: str
    tools: tuple[str, ...]
    """Folders of the sandbox with the task's programs."""
    original: Path
    tracked: list[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that the task's programs need."""

    async def run(self, script: str, timeout: float, env: Mapping[str, str] | None = None) -> Outcome:
        """Both of its streams come as stdout, in order. Descriptor 3 is the real stderr."""
        variables = {**self.env, **(env or {})}
        command = Command(
            f"exec 3>&2 2>&1\n{script}", timeout, cwd=self.workdir, env=variables, path=self.tools
        )
        return await self.box.run(command)

    async def patch(self) -> bytes:
        """What has changed in the sandbox. It is computed here from a copy, so none of the agent's code runs."""
        async with scratch_folder() as scratch:
            await self.box.get(self.workdir, scratch / "work")
            try:
                return await asyncio.to_thread(self._patch, scratch / "work")
            except (VeroError, ValueError, PermissionError) as error:
                raise BadPatch(str(error).replace(str(scratch / "work"), self.workdir)) from None

    async def changes(self, patch: bytes) -> Changes:
        return await asyncio.to_thread(apply_patch, self.original, self.tracked, patch)

    async def write(self, files: Mapping[str, File | None]) -> None:
        """Puts files in the sandbox's repository, and removes those that are None."""
        present = {path: file for path, file in files.items() if file and file.mode != LINK}
        # A link is made in the sandbox, since `put` would follow it on this machine.
        if others := [_replace(f"./{path}", file) for path, file in files.items() if path not in present]:
            await self.box.run(
                Command("sh", SETUP_SECONDS, self.workdir, stdin=os.fsencode("\n".join(others)))
            )
        async with scratch_folder() as scratch:
            await asyncio.to_thread(write_files, scratch, present)
            for path in present:
                await self.box.put(scratch / path, f"{self.workdir}/{path}")

    def _patch(self, work: Path) -> bytes:
        if work.is_symlink() or not work.is_dir():
            raise BadPatch("The repository's folder is gone.")
        found = set(list_folder(work))
        new = {path for path in found - matching(_GENERATED, found) if not (self.original / path).is_file()}
        return make_patch(compare_folders(self.original, work, sorted({*self.tracked, *new})))


def _replace(path: str, link: File | None) -> str:
    steps = [["rm", "-rf", path]]
    if link:
        steps += [
            ["mkdir", "-p", posixpath.dirname(path)],
            ["ln", "-s", "--", os.fsdecode(link.content), path],
        ]
    return "; ".join(map(shlex.join, steps))
