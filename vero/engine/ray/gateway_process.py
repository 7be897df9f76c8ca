"""One process of a `GatewayPool`: a gateway with its own event loop and relay, on the driver's machine.

It takes orders from the driver on a private socket, and ends when that closes, as it does if the driver dies.
"""

import asyncio
import copyreg
import io
import pickle
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

from vero.engine.agent_secrets import read_secrets
from vero.engine.plan import check_models
from vero.engine.ray.relay import Relay, Ticket
from vero.gateway.gateway import Gateway
from vero.records.call import Grant
from vero.records.progress import Progress
from vero.records.settings import RunSettings
from vero.sandbox.host.base import allow_many_descriptors
from vero.store.store import Store
from vero.suites.protocol import Needs
from vero.system.collector import collect_less_often
from vero.system.errors import VeroError
from vero.system.home import Home

REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Start:
    """The first message. Each later one is a number, with a `Grant` to open a session or with None to end it."""

    home: Home
    member: str | None
    host: str
    settings: RunSettings
    needs: Needs
    agent_runs: bool
    trials: int
    """The most in flight, in all the processes."""
    shared_since: float | None
    """When the pool started, if it has other processes."""


@dataclass(frozen=True)
class Opened:
    run: str
    ticket: Ticket


@dataclass(frozen=True)
class Ended:
    """What the engine asks of a `GatewaySession` once it is closed."""

    capped: bool
    stalled: bool
    marks: dict[str, bool]
    unserved: dict[bool, str | None]


@dataclass(frozen=True)
class Report:
    """Sent to the driver. Its `number` is 0 once ready, a session's as it opens, and minus that as it ends."""

    capacity: int
    halted: VeroError | None
    said: list[str]
    number: int | None = None
    answer: Opened | Ended | VeroError | None = None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """An error is rebuilt from its attributes, since its class may take other arguments than it keeps."""
        if isinstance(value, VeroError):
            return vars(copyreg)["__newobj__"], (type(value), *value.args), vars(value)
        return NotImplemented


def send(writer: asyncio.StreamWriter, message: object) -> None:
    _Pickler(data := io.BytesIO()).dump(message)
    if not writer.is_closing():
        writer.write(data.tell().to_bytes(4) + data.getvalue())


async def messages(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    """Until the other end closes. No process but these two ever holds the socket."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            yield pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


class _Server(Progress):
    def __init__(self, start: Start, store: Store, writer: asyncio.StreamWriter) -> None:
        self._start, self._writer = start, writer
        self.gateway = Gateway(store, self, start.shared_since)
        self._said: list[str] = []
        self._ends: dict[int, asyncio.Event] = {}

    def say(self, text: str) -> None:
        self._said.append(text)

    def report(self, number: int | None = None, answer: Opened | Ended | VeroError | None = None) -> None:
        said, self._said = self._said, []
        send(
            self._writer,
            Report(self.gateway.capacity(self._start.trials), self.gateway.halted, said, number, answer),
        )

    async def serve(self, orders: AsyncIterator[Any]) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback((relay := Relay(self._start.host)).close)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            reporting = tasks.create_task(self._keep_reporting())
            async for number, grant in orders:
                if grant:
                    self._ends[number] = asyncio.Event()
                    tasks.create_task(self._session(relay, number, grant))
                else:
                    self._ends[number].set()
            reporting.cancel()
            for end in self._ends.values():
                end.set()

    async def _session(self, relay: Relay, number: int, grant: Grant) -> None:
        async with self.gateway.issue(grant) as session:
            with relay.admit(session, []) as ticket:
                self.report(number, Opened(session.run, ticket))
                await self._ends[number].wait()
        del self._ends[number]
        unserved = {failed: session.unserved_request(failed) for failed in (False, True)}
        self.report(-number, Ended(session.capped, session.stalled, session.marks, unserved))

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            self.report()


async def _main(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    async for start in (orders := messages(reader)):
        try:
            if start.agent_runs:
                read_secrets(start.settings)  # Before the store opens, so that it stores none of them.
            with Store(start.home) as store:
                server = _Server(start, store.as_member(start.member) if start.member else store, writer)
                async with server.gateway:
                    await check_models(server.gateway, start.settings, start.needs)
                    server.report(0)
                    await server.serve(orders)
        except VeroError as error:
            send(writer, Report(0, error, [], 0, error))
            break
    writer.close()
    with suppress(ConnectionError):
        await writer.wait_closed()


if __name__ == "__main__":
    # By its full name, so that the driver can unpickle its classes.
    from vero.engine.ray.gateway_process import _main as main

    allow_many_descriptors()
    collect_less_often()
    asyncio.run(main(socket.socket(fileno=sys.stdin.fileno())))
