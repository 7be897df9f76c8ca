"""Talks to a sandbox's supervisor over its standard streams: requests, and forwarded ports."""

import asyncio
import io
import json
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import IO

from vero.sandbox.protocol import ConnectionHandler
from vero.sandbox.supervised.inside.frames import CHUNK, REPLY, RESULT, Request
from vero.sandbox.supervised.tunnel import Channel, Tunnel
from vero.system.errors import SandboxError
from vero.system.text import host_secrets, printable, redact

Sink = Callable[[int, bytes], object]


def tail(output: str) -> str:
    return printable(redact(output, host_secrets()).strip()[-1500:])


class Connection(ABC):
    """A kind of sandbox says how the streams are carried, and why they ended."""

    def __init__(self) -> None:
        self._handlers: Mapping[str, ConnectionHandler] = {}
        self._connections: set[asyncio.Future[None]] = set()
        self._tunnel: Tunnel

    @abstractmethod
    def _carrying(self, local: socket.socket) -> AbstractAsyncContextManager[None]:
        """Joins `local` to the supervisor's streams, and closes it when they end."""

    @abstractmethod
    async def ran_out_of_memory(self) -> bool:
        """Asked once the streams have ended. It raises unless what ended them came from inside the sandbox."""

    @abstractmethod
    def failure_to_start(self) -> SandboxError: ...

    @asynccontextmanager
    async def attached(self, handlers: Mapping[str, ConnectionHandler]) -> AsyncIterator[None]:
        self._handlers = handlers
        ours, theirs = socket.socketpair()
        with ours:
            async with self._carrying(theirs):
                reader, writer = await asyncio.open_connection(sock=ours)
                self._tunnel = Tunnel(writer.transport, self._serve_connection)
                serving = asyncio.create_task(self._tunnel.serve(reader))
                try:
                    yield
                finally:
                    writer.transport.abort()
                    await serving

    @property
    def ended(self) -> bool:
        return self._tunnel.ended

    def open(self, request: Request) -> Channel:
        return self._tunnel.open(request)

    async def _serve_connection(self, request: Request, channel: Channel) -> None:
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        serving = asyncio.ensure_future(self._handlers[request["port"]](theirs))
        self._connections.add(serving)
        serving.add_done_callback(self._connections.discard)
        await channel.splice(ours)


async def exchange(channel: Channel, body: IO[bytes] | None, sink: Sink) -> Request | None:
    """Sends a request's body and reads its reply. None if the worker was lost before it gave a result."""
    pending, result = bytearray(), None
    body = body or io.BytesIO()
    while not channel.closed and (data := body.read(CHUNK)):
        await channel.send(data)
    while data := await channel.receive():
        pending += data
        while len(pending) >= REPLY.size:
            kind, size = REPLY.unpack_from(pending)
            if len(pending) < (end := REPLY.size + size):
                break
            if kind == RESULT:
                result = json.loads(pending[REPLY.size : end])
            else:
                sink(kind, bytes(pending[REPLY.size : end]))
            del pending[:end]
    return result
