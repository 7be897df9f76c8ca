"""Carries a supervisor's streams through the Docker engine, and learns from it why a container ended."""

import selectors
import socket
import struct
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from vero.sandbox.docker.client import Client
from vero.sandbox.limits import CappedOutput
from vero.sandbox.supervised.connection import Connection, tail
from vero.sandbox.supervised.inside.frames import CHUNK
from vero.system.errors import SandboxError

_FRAME = struct.Struct("!B3xI")
_STDOUT = 1
_EVENT_SECONDS = 10


def _pump(remote: Any, local: socket.socket, errors: CappedOutput) -> None:
    """Copies both ways until either side ends, and strips the engine's framing.

    It has a thread because the SDK's socket may be one of TLS or SSH, which asyncio cannot adopt.
    """
    pending = bytearray()
    with closing(remote), local, selectors.DefaultSelector() as selector, suppress(OSError):
        remote.settimeout(None)
        for side in (remote, local):
            selector.register(side, selectors.EVENT_READ)
        while True:
            source: Any = selector.select()[0][0].fileobj
            if not (data := source.recv(4 * CHUNK)):
                remote.shutdown(socket.SHUT_RDWR)
                return
            if source is local:
                remote.sendall(data)
                continue
            pending += data
            while len(pending) >= _FRAME.size:
                stream, size = _FRAME.unpack_from(pending)
                if len(pending) < (end := _FRAME.size + size):
                    break
                (local.sendall if stream == _STDOUT else errors.add)(bytes(pending[_FRAME.size : end]))
                del pending[:end]


class SupervisorConnection(Connection):
    def __init__(self, client: Client, container: str) -> None:
        super().__init__()
        self._client, self._container = client, container
        self._errors = CappedOutput(CHUNK)
        self._exit_events: list[str] | None = None

    @asynccontextmanager
    async def _carrying(self, local: socket.socket) -> AsyncIterator[None]:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        raw = await self._client.call("attach", self._client.api.attach_socket, self._container, streams)
        remote = raw._sock if isinstance(raw, socket.SocketIO) else raw  # type: ignore[attr-defined]
        threading.Thread(target=_pump, args=(remote, local, self._errors), daemon=True).start()
        with closing(raw):
            yield

    async def ran_out_of_memory(self) -> bool:
        if self._exit_events is None:
            self._exit_events = await self._client.call("keep a container running", self._events)
        if "die" not in self._exit_events or "kill" in self._exit_events:
            raise SandboxError(
                "A container was stopped from outside, or Docker dropped the connection to it."
            )
        return "oom" in self._exit_events

    def failure_to_start(self) -> SandboxError:
        said = tail(self._errors.data.decode(errors="replace")) or "it gave no reason"
        return SandboxError(
            f"A container stopped as it started: {said}. An image needs /bin/sh.", "bad_image"
        )

    def _events(self) -> list[str]:
        seen = []
        events = self._client.api.events(since=1, filters={"container": self._container}, decode=True)
        timer = threading.Timer(_EVENT_SECONDS, events.close)
        timer.start()
        for event in events:
            if event["Action"] != "die":
                seen.append(event["Action"])
                continue
            # The supervisor exits with 0 when its input closes, which nothing inside can bring about.
            if event["Actor"]["Attributes"].get("exitCode") != "0":
                seen.append("die")
            events.close()
            break
        timer.cancel()
        return seen
