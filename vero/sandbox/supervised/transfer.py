"""Copies files into and out of a sandbox, through its supervisor."""

import asyncio
import io
import socket
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from vero.records.frozen import digest
from vero.sandbox.protocol import BoxDamaged, BoxSpec, Mount
from vero.sandbox.supervised.connection import Connection, exchange
from vero.sandbox.supervised.inside import trees
from vero.sandbox.supervised.inside.frames import Request
from vero.system.errors import SandboxError

MEGABYTE = 1 << 20
_WAIT_SECONDS = 1800.0
_WORTH_KEEPING = 2 * MEGABYTE


def hidden_within(source: Path, hidden: Sequence[Path]) -> list[str]:
    return [str(path.relative_to(source)) for path in map(Path.resolve, hidden) if source in path.parents]


def visible(source: Path, hidden: Sequence[Path]) -> dict[str, tuple[int, int, int]]:
    """The size and times of all that a sandbox may see of a resolved `source`."""
    unseen = tuple(f"{name}/" for name in hidden_within(source, hidden))
    found = {
        name: (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for name, status in trees.walk(source)
        if not f"{name}/".startswith(unseen)
    }
    if not found:
        raise SandboxError(f"Cannot copy {source} into a container: it does not exist.")
    return found


def large_folder(mount: Mount, hidden: Sequence[Path]) -> tuple[str, list[str]] | None:
    """A key to the content of a folder, and the names in it. None if it is quicker to copy in."""
    source = mount.source.resolve()
    if not source.is_dir():
        return None
    entries = visible(source, hidden)
    if sum(size for size, *_ in entries.values()) < _WORTH_KEEPING:
        return None
    return digest(socket.gethostname(), str(source), entries), list(entries)


class Transfer:
    def __init__(self, supervisor: Connection, user: str, disk_bytes: int) -> None:
        self._supervisor, self._user = supervisor, user
        self.max_bytes = disk_bytes
        """What the container may hold: its limit, and all that vero has put in."""

    async def call(
        self, request: Request, body: IO[bytes] | None = None, reply: IO[bytes] | None = None
    ) -> Request:
        channel, sink = self._supervisor.open({"user": self._user, **request}), reply or io.BytesIO()
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                result = await exchange(channel, body, lambda _, data: sink.write(data))
        except TimeoutError:
            raise SandboxError("A container stopped answering.") from None
        finally:
            channel.close()
        if result is None and self._supervisor.ended:
            await self._supervisor.ran_out_of_memory()
        if result is None or "error" in result:
            action = f"{request['do']} {request.get('path', 'its folders')}"
            raise BoxDamaged(f"The container could not {action}: {result['error'] if result else 'it died'}.")
        return result

    async def send(
        self, source: Path, inside: str, names: Sequence[str] | None = None, **options: Any
    ) -> None:
        """Copies in all of `source`, or only `names` within it."""

        def spool_up() -> None:
            root = source.resolve()
            trees.archive(root, visible(root, ()) if names is None else names, spool)

        with tempfile.SpooledTemporaryFile(MEGABYTE) as spool:
            try:
                await asyncio.to_thread(spool_up)
            except OSError as error:
                raise SandboxError(f"Cannot copy {source} into a container: {error}.") from error
            await self.write(spool, inside, **options)

    async def write(self, archive: IO[bytes], inside: str, **options: Any) -> None:
        self.max_bytes += archive.seek(0, io.SEEK_END)
        archive.seek(0)
        await self.call({"do": "put", "path": inside, **options}, archive)

    async def fetch(self, inside: str, archive: IO[bytes], **options: Any) -> Request:
        result = await self.call(
            {"do": "get", "path": inside, "limit": self.max_bytes, **options}, reply=archive
        )
        archive.seek(0)
        return result


def _folded(name: str) -> str:
    """On macOS, names that differ only in case or in the form of their accents are one file."""
    return unicodedata.normalize("NFD", name).casefold() + "/"


class Share:
    """Keeps a `share` mount the same on the host and in a container, by copying changes each way."""

    def __init__(self, files: Transfer, mount: Mount, spec: BoxSpec) -> None:
        self._files, self._source, self._target = files, mount.source.resolve(), PurePosixPath(mount.target)
        if not self._source.is_dir():
            raise SandboxError(
                f"Only a folder can be shared with a container, and {mount.source} is not one."
            )
        others = [PurePosixPath(other.target) for other in spec.mounts]
        covered = [str(path.relative_to(self._target)) for path in others if self._target in path.parents]
        self._apart = tuple(map(_folded, [*covered, *hidden_within(self._source, spec.hidden)]))
        self._inside: dict[str, list[int]] = {}
        self._outside: dict[str, tuple[int, int, int]] = {}
        self._turn = asyncio.Lock()

    async def copy_in(self) -> None:
        async with self._turn:
            found = await asyncio.to_thread(visible, self._source, ())
            now = {name: mark for name, mark in found.items() if not name or self._is_shared(name)}
            if now == self._outside:
                return
            if gone := [f"{self._target}/{name}" for name in self._inside if name not in now]:
                await self._files.call({"do": "remove", "paths": gone})
            changed = [name for name, mark in now.items() if mark != self._outside.get(name)]
            await self._files.send(self._source, str(self._target), changed)
            self._outside, self._inside = now, await self._list_inside()

    async def copy_back(self) -> None:
        async with self._turn:
            now = await self._list_inside()
            if now == self._inside:
                return
            changed = [name for name, mark in now.items() if mark != self._inside.get(name)]
            with tempfile.TemporaryFile() as spool:
                await self._files.fetch(str(self._target), spool, names=changed)
                gone = [name for name in self._inside if name not in now]
                await asyncio.to_thread(self._apply, gone, spool)
            self._inside = now

    def _is_shared(self, name: str) -> bool:
        """Not what another mount covers, nor the folder itself, which a link could otherwise replace."""
        return bool(name) and not _folded(name).startswith(self._apart)

    async def _list_inside(self) -> dict[str, list[int]]:
        marks = (await self._files.call({"do": "scan", "path": str(self._target)}))["marks"]
        return {name: mark for name, mark in marks.items() if self._is_shared(name)}

    def _apply(self, gone: list[str], changes: IO[bytes]) -> None:
        for path in (self._source / name for name in gone):
            if path.parent.resolve() == path.parent:
                trees.remove(path)
        trees.extract(changes, self._source)
