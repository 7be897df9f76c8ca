"""vero's end of the stream to a supervisor, as many two-way channels."""

import asyncio
import itertools
import json
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from vero.sandbox.supervised.inside.frames import CHUNK, CLOSE, DATA, END, HEAD, OPEN, READ, WINDOW, Request


class Channel:
    def __init__(self, tunnel: "Tunnel", number: int) -> None:
        self._tunnel, self._number = tunnel, number
        self.inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.window = asyncio.Semaphore(WINDOW)
        self.closed = False

    async def send(self, data: bytes) -> None:
        """What is sent to a closed channel is dropped."""
        for start in range(0, len(data), CHUNK):
            if not self.closed:
                await self.window.acquire()
                self._tunnel.write(DATA, self._number, data[start : start + CHUNK])

    async def receive(self) -> bytes:
        """The next chunk, or nothing once the other side has ended."""
        data = await self.inbox.get()
        if data:
            self._tunnel.write(READ, self._number)
        else:
            self.inbox.put_nowait(b"")
        return data

    def end(self) -> None:
        """Nothing more will be sent."""
        self._tunnel.write(END, self._number)

    def close(self) -> None:
        self._tunnel.write(CLOSE, self._number)
        self._tunnel.forget(self._number)

    async def send_from(self, connection: socket.socket) -> None:
        with suppress(OSError):
            while not self.closed and (data := await asyncio.get_running_loop().sock_recv(connection, CHUNK)):
                await self.send(data)

    async def receive_into(self, connection: socket.socket) -> None:
        while data := await self.receive():
            with suppress(OSError):
                await asyncio.get_running_loop().sock_sendall(connection, data)

    async def splice(self, connection: socket.socket) -> None:
        """Joins the channel to a socket until both directions have ended, then closes the socket."""

        async def outward() -> None:
            await self.send_from(connection)
            self.end()

        with connection:
            connection.setblocking(False)
            async with asyncio.TaskGroup() as group:
                group.create_task(outward())
                await self.receive_into(connection)
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR if self.closed else socket.SHUT_WR)


class Tunnel:
    """`accept` serves each channel that the other end opens."""

    def __init__(
        self,
        writer: asyncio.WriteTransport,
        accept: Callable[[Request, Channel], Coroutine[Any, Any, None]],
    ) -> None:
        self._writer, self._accept = writer, accept
        self._numbers = itertools.count(0, 2)
        self._channels: dict[int, Channel] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self.ended = False

    def write(self, kind: int, number: int, data: bytes = b"") -> None:
        if number in self._channels and not self._writer.is_closing():
            self._writer.write(HEAD.pack(kind, number, len(data)) + data)

    def open(self, request: Request) -> Channel:
        number = next(self._numbers)
        channel = self._channels[number] = Channel(self, number)
        self.write(OPEN, number, json.dumps(request).encode())
        if self.ended:
            self.forget(number)
        return channel

    def forget(self, number: int) -> None:
        if channel := self._channels.pop(number, None):
            channel.closed = True
            channel.inbox.put_nowait(b"")
            channel.window.release()

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Delivers what arrives until the stream ends."""
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    kind, number, size = HEAD.unpack(await reader.readexactly(HEAD.size))
                    self._deliver(kind, number, await reader.readexactly(size))
        finally:
            self.ended = True
            for number in list(self._channels):
                self.forget(number)
            for task in self._serving:
                task.cancel()

    def _deliver(self, kind: int, number: int, data: bytes) -> None:
        if kind == OPEN:
            opened = self._channels[number] = Channel(self, number)
            task = asyncio.create_task(self._accept(json.loads(data), opened))
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)
            task.add_done_callback(lambda _: opened.close())
        elif kind == CLOSE:
            self.forget(number)
        elif channel := self._channels.get(number):
            if kind == READ:
                channel.window.release()
            else:
                channel.inbox.put_nowait(data)
