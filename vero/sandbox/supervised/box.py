"""A running container or virtual machine as a sandbox."""

import asyncio
import contextlib
import io
import socket
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from vero.records.trial import Stop
from vero.sandbox.limits import CappedOutput, Deadline
from vero.sandbox.protocol import (
    AGENT,
    HOME,
    WORKSPACE,
    BoxDamaged,
    BoxSpec,
    Command,
    ConnectionHandler,
    Image,
    Mount,
    Outcome,
)
from vero.sandbox.supervised.connection import Connection, exchange
from vero.sandbox.supervised.inside import trees
from vero.sandbox.supervised.inside.frames import ERRORS, OUTPUT, Request
from vero.sandbox.supervised.transfer import MEGABYTE, Share, Transfer, visible

OWN_PROCESSES = 8
OWN_MEGABYTES = 24
"""What the supervisor and its workers take, which is not the command's to pay for."""
UNPRIVILEGED = "65532:65532"
_ACCOUNTS = {"/etc/passwd": f"vero:x:{UNPRIVILEGED}::{HOME}:/bin/sh", "/etc/group": "vero:x:65532:"}
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KILLED = 137
_MOST_SERVERS = 10
_WAIT_SECONDS = 120.0
_DISK_POLL_SECONDS, _DISK_POLL_SPACING = 0.5, 20

_SERVICE = "{0.entrypoint} {0.command} >/dev/null 2>&1 &"
# An entry point ends by running its arguments, so these tell when it has done its work.
_ENTRYPOINT = """
mark=/dev/shm/.started
{0.entrypoint} sh -c ": > $mark; while sleep 86400; do :; done" >/dev/null 2>&1 &
tries=100
while [ ! -e $mark ] && kill -0 $! 2>/dev/null && [ $((tries -= 1)) -gt 0 ]; do sleep 0.1; done
rm -f $mark
"""


@dataclass(frozen=True)
class ImageConfig:
    """The user, folder, variables and entry point that an image gives its commands."""

    digest: str
    user: str
    workdir: str
    env: Mapping[str, str]
    entrypoint: str
    command: str
    """What a Compose file has the container do, unless that is only to stay alive."""
    additions: Mapping[str, str] = field(default_factory=dict)
    """Lines that files of the image lack, by path."""


class Machine(Protocol):
    """What a supervisor cannot do from inside. The methods are those of `Container`, but for `written_bytes`."""

    config: ImageConfig
    keeps_limits: bool
    """Whether its kernel enforces the limits on memory and processes. If not, the supervisor measures them."""

    async def written_bytes(self) -> int: ...

    async def connect(self, network: bool) -> None: ...

    async def run_in(self, service: str, command: Command) -> None: ...

    async def pack(self, service: str, inside: str, limit: int) -> bytes | None: ...


class SupervisedBox:
    def __init__(self, spec: BoxSpec, supervisor: Connection, machine: Machine) -> None:
        self._spec, self._supervisor, self._machine = spec, supervisor, machine
        self._image = spec.image or Image()
        self._user = self._user_name(self._image.user)
        self._ports: Mapping[str, int] = {}
        self._shares: list[Share] = []
        self._files = Transfer(self._supervisor, self._user, spec.limits.disk_mb * MEGABYTE)
        self.workdir = machine.config.workdir or "/"

    def attached(self) -> contextlib.AbstractAsyncContextManager[None]:
        doors = self._spec.doors
        return self._supervisor.attached({name: partial(self._sync_and_serve, doors[name]) for name in doors})

    async def prepare(self, mounts: Sequence[Mount]) -> None:
        """Readies a container that has just started. `mounts` are those that no volume holds."""
        config = self._machine.config
        accounts, folders = (_ACCOUNTS, [WORKSPACE, HOME]) if self._image.user is None else ({}, [])
        # A volume's mount point was made as root's, with the folders above it.
        held = [Path(it.target) for it in self._spec.mounts if it not in mounts]
        folders += [str(up) for path in held for up in path.parents if up.is_relative_to(AGENT)]
        request = {"do": "prepare", "lines": {**accounts, **config.additions}, "folders": folders}
        try:
            await self._files.call(request)
        except BoxDamaged:
            if self._supervisor.ended:
                raise self._supervisor.failure_to_start() from None
            raise
        if self._spec.doors:
            names = {
                **self._spec.ports,
                **{name: 0 for name in self._spec.doors if name not in self._spec.ports},
            }
            self._ports = (await self._files.call({"do": "listen", "names": names}))["ports"]
        for mount in sorted(mounts, key=lambda mount: len(mount.target)):
            await self._mount(mount)
        if self._image.entrypoint and (config.entrypoint or config.command):
            script = (_SERVICE if config.command else _ENTRYPOINT).format(config)
            await self.run(Command(script, _WAIT_SECONDS, cwd=self.workdir, user="", lasting=True))

    def path(self, inside: str) -> str:
        return inside

    def url(self, door: str) -> str:
        return f"http://127.0.0.1:{self._ports[door]}"

    async def run(self, command: Command) -> Outcome:
        for share in self._shares:
            with contextlib.suppress(BoxDamaged):
                await share.copy_in()
        outcome = await self._execute(command)
        if command.may_serve and not outcome.servers:
            await self.end_servers()
        await self._copy_back()
        return outcome

    async def end_servers(self) -> None:
        with contextlib.suppress(BoxDamaged):  # The container has ended, and they with it.
            await self._files.call({"do": "end_servers"})

    async def read(self, inside: str, limit: int) -> bytes | None:
        content = io.BytesIO()
        with contextlib.suppress(BoxDamaged):
            result = await self._files.call({"do": "read", "path": inside, "limit": limit}, reply=content)
            if result["found"]:
                return content.getvalue()
        return None

    async def put(self, source: Path, inside: str) -> None:
        await self._files.send(source, inside, replace=True)

    async def get(self, inside: str, target: Path) -> None:
        with tempfile.TemporaryFile() as spool, contextlib.suppress(BoxDamaged):
            if (await self._files.fetch(inside, spool))["found"]:
                await asyncio.to_thread(trees.extract, spool, target)

    async def merge(self, source: Path, inside: str) -> None:
        await self._files.send(source, inside)

    async def remove(self, inside: str) -> None:
        await self._files.call({"do": "remove", "paths": [inside]})

    async def empty(self, *folders: str) -> None:
        await self._files.call({"do": "empty", "paths": folders})

    async def pack(
        self, inside: str, exclude: Sequence[str], limit: int, service: str | None
    ) -> bytes | None:
        if service:
            return await self._machine.pack(service, inside, limit)
        packed = io.BytesIO()
        result = await self._files.fetch(inside, packed, exclude=exclude, limit=limit)
        if not result["whole"]:
            raise BoxDamaged(f"{inside} is larger than the limit of {limit // MEGABYTE} MB.")
        return packed.getvalue() if result["found"] else None

    async def unpack(self, packed: bytes, inside: str, exclude: Sequence[str]) -> None:
        await self._files.write(io.BytesIO(packed), inside, replace=True, confine=True, exclude=exclude)

    async def run_in(self, service: str, command: Command) -> None:
        await self._machine.run_in(service, command)

    async def connect(self, network: bool) -> None:
        await self._machine.connect(network)

    async def _mount(self, mount: Mount) -> None:
        if mount.mode == "share":
            self._shares.append(Share(self._files, mount, self._spec))
            await self._shares[-1].copy_in()
            return
        names = list(await asyncio.to_thread(visible, mount.source.resolve(), self._spec.hidden))
        read_only = {"user": "0", "read_only": True} if mount.mode == "read" else {}
        await self._files.send(mount.source, mount.target, names, **read_only)

    def _user_name(self, user: str | None) -> str:
        return UNPRIVILEGED if user is None else user or self._machine.config.user

    def _request(self, command: Command) -> Request:
        user = self._user if command.user is None else self._user_name(command.user)
        bare = {"PATH": _PATH}
        if self._image.user is None:
            bare |= {"HOME": HOME, "TMPDIR": "/tmp", "LANG": "C.UTF-8"}
        env = {**bare, **self._machine.config.env, **self._image.env, **command.env}
        if command.path:
            env |= {"VERO_TASK_PATH": env["PATH"], "PATH": ":".join([*command.path, env["PATH"]])}
        limits = {
            "memory_bytes": (self._spec.limits.memory_mb + OWN_MEGABYTES) * MEGABYTE,
            "processes": self._spec.limits.processes + OWN_PROCESSES,
        }
        return {
            "do": "run",
            "script": command.script,
            "cwd": command.cwd,
            "env": env,
            "user": user,
            "unprivileged": user == UNPRIVILEGED,
            "stdin_bytes": len(command.stdin),
            "file_bytes": self._files.max_bytes + 1,
            "lasting": command.lasting or command.may_serve,
            "may_serve": command.may_serve,
            "limits": None if self._machine.keeps_limits else limits,
        }

    async def _execute(self, command: Command) -> Outcome:
        streams = {kind: CappedOutput(self._spec.limits.output_bytes) for kind in (OUTPUT, ERRORS)}
        channel, deadline = self._supervisor.open(self._request(command)), Deadline(command)
        stops: list[Stop] = []

        def stop(reason: Stop) -> None:
            stops.append(reason)
            channel.end()

        def keep(kind: int, data: bytes) -> None:
            streams[kind].add(data)
            if streams[kind].overflowed and not stops:
                stop("output")

        async def watch_disk() -> None:
            cost = 0.0
            while not stops:
                # Docker measures by walking the files, so the more there are, the less often it is asked.
                await asyncio.sleep(_DISK_POLL_SECONDS + _DISK_POLL_SPACING * cost)
                asked = deadline.seconds
                if await self._over_disk():
                    stop("disk")
                cost = deadline.seconds - asked

        reply = asyncio.create_task(exchange(channel, io.BytesIO(command.stdin), keep))
        watch = asyncio.create_task(watch_disk())
        try:
            if not await deadline.met_by(reply):
                stop("timeout")
            seconds = deadline.seconds
        finally:
            watch.cancel()
            channel.end()
            await asyncio.wait([reply], timeout=_WAIT_SECONDS)
            channel.close()
        code, stopped = (None, stops[0]) if stops else await self._ending(await reply)
        if stopped == "disk":
            # What the command left is still to be graded, by commands that get a disk allowance of their own.
            self._files.max_bytes += await self._machine.written_bytes()
        stdout, stderr = (stream.data for stream in streams.values())
        servers = () if code is None else tuple((reply.result() or {}).get("servers", ())[:_MOST_SERVERS])
        return Outcome(
            code, stdout, stderr, seconds, stopped, image=self._machine.config.digest, servers=servers
        )

    async def _ending(self, result: Request | None) -> tuple[int | None, Stop | None]:
        """A worker or a container lost from inside is the command's doing, so it is not retried."""
        if result is None:
            starved = self._supervisor.ended and await self._supervisor.ran_out_of_memory()
            return (None, "memory") if starved else (_KILLED, None)
        if "error" in result:
            raise BoxDamaged(f"A command could not start in the container: {result['error']}.")
        if result["stopped"]:
            return None, result["stopped"]
        if result["exit_code"] and await self._over_disk():
            return None, "disk"
        return result["exit_code"], None

    async def _over_disk(self) -> bool:
        return await self._machine.written_bytes() > self._files.max_bytes

    async def _copy_back(self) -> None:
        for share in self._shares:
            with contextlib.suppress(BoxDamaged):
                await share.copy_back()

    async def _sync_and_serve(self, handler: ConnectionHandler, connection: socket.socket) -> None:
        """A service may read a shared folder, so that is brought up to date before each message to it."""
        if not self._shares:
            await handler(connection)
            return
        loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()

        async def relay(source: socket.socket, target: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := await loop.sock_recv(source, MEGABYTE):
                    if source is connection:
                        await self._copy_back()
                    await loop.sock_sendall(target, data)
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_WR)

        with connection, near:
            near.setblocking(False)
            far.setblocking(False)
            await asyncio.gather(handler(far), relay(connection, near), relay(near, connection))


# Its released name.
DockerBox = SupervisedBox
