"""Carries a supervisor's streams through E2B's commands, and tells why they ended."""

import asyncio
import binascii
import shlex
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypedDict

from e2b import AsyncCommandHandle, AsyncSandbox, CommandExitException

from vero.sandbox.e2b.service import call
from vero.sandbox.limits import CappedOutput
from vero.sandbox.supervised.connection import Connection, tail
from vero.sandbox.supervised.inside.frames import CHUNK
from vero.sandbox.supervised.runtime import RUN_MODULE
from vero.system.errors import SandboxError

_SHORTEST_LIFETIME = 3500
"""A little under the hour that E2B's free plan allows."""


class _AsRoot(TypedDict):
    user: str
    cwd: str
    shell: Sequence[str]


AS_ROOT = _AsRoot(user="root", cwd="/", shell=("/bin/sh", "-c"))
"""The SDK's own default is a login shell, whose profile might print."""


def machine_command(*arguments: str) -> str:
    return shlex.join([*RUN_MODULE, "vero_inside.machine", *arguments])


class CommandConnection(Connection):
    def __init__(self, sandbox: AsyncSandbox, read_only: Sequence[str]) -> None:
        super().__init__()
        self._sandbox, self._read_only = sandbox, read_only
        self._errors = CappedOutput(CHUNK)
        self._began = time.monotonic()
        self._ending: BaseException | None = None

    @asynccontextmanager
    async def _carrying(self, local: socket.socket) -> AsyncIterator[None]:
        loop, pending = asyncio.get_running_loop(), ""

        async def deliver(text: str) -> None:
            nonlocal pending
            *lines, pending = (pending + text).split("\n")
            await loop.sock_sendall(local, b"".join(map(binascii.a2b_base64, lines)))

        async def start() -> AsyncCommandHandle[Any]:
            return await self._sandbox.commands.run(
                f"exec {machine_command('supervise', *self._read_only)}",
                background=True,
                stdin=True,
                timeout=0,
                retain_output=False,
                on_stdout=deliver,
                on_stderr=lambda text: self._errors.add(text.encode()),
                **AS_ROOT,
            )

        with local:
            local.setblocking(False)
            command = await call("start vero's supervisor", start)
            ways = [asyncio.ensure_future(command.wait()), asyncio.ensure_future(self._feed(local, command))]
            for way in ways:
                way.add_done_callback(partial(self._end, local))
            try:
                yield
            finally:
                ways[1].cancel()
                await command.disconnect()
                await asyncio.wait(ways)

    async def _feed(self, local: socket.socket, command: AsyncCommandHandle[Any]) -> None:
        """One request at a time keeps the order. Each takes all that was written during the last."""
        try:
            while data := await asyncio.get_running_loop().sock_recv(local, 16 * CHUNK):
                await call("send to a sandbox", partial(command.send_stdin, data))
        except SandboxError:
            # If the supervisor died, its end is on its way, and is the better reason.
            await asyncio.sleep(1)
            raise

    def _end(self, local: socket.socket, way: "asyncio.Future[Any]") -> None:
        if not way.cancelled():
            ending = way.exception()
            self._ending = self._ending or ending
        with suppress(OSError):
            local.shutdown(socket.SHUT_RDWR)

    async def ran_out_of_memory(self) -> bool:
        # The program that runs the supervisor reports its death with 1. Any other end is the machine's.
        if isinstance(self._ending, CommandExitException) and self._ending.exit_code == 1:
            return False
        age = time.monotonic() - self._began
        if age > _SHORTEST_LIFETIME:
            raise SandboxError(
                f"E2B ended a sandbox after {age / 60:.0f} minutes. Its plans limit a sandbox's life, to as "
                "little as an hour: lower --timeout, or raise that limit."
            )
        said = tail(str(self._ending or "it gave no reason"))
        raise SandboxError(f"A sandbox was stopped from outside, or E2B dropped the connection to it: {said}")

    def failure_to_start(self) -> SandboxError:
        said = tail(self._errors.data.decode(errors="replace")) or "it gave no reason"
        return SandboxError(f"vero's supervisor stopped as it started in E2B: {said}", "bad_image")
