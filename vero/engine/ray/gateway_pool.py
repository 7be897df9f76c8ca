"""Spreads an experiment's model calls over processes on the driver's machine, which nodes connect to directly.

The driver only opens and ends each trial's session. The providers' keys and the store stay on its machine.
"""

import asyncio
import itertools
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from vero.engine.ray.gateway_process import Ended, Opened, Report, Start, messages, send
from vero.engine.ray.relay import RemoteGatewayClient
from vero.gateway.gateway import Gateway
from vero.records.call import Grant
from vero.records.progress import Progress
from vero.records.settings import RunSettings
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.suites.protocol import Needs
from vero.system.errors import VeroError

TRIALS_PER_PROCESS = 64
"""A further process is started for each so many trials at once, while there are cores."""


class PooledSession(RemoteGatewayClient):
    """As `GatewaySession`, to the engine. How its calls went is known once it is closed."""

    def __init__(self, opened: Opened) -> None:
        super().__init__(opened.ticket)
        self.run = opened.run
        self.capped = self.stalled = False
        self.marks: dict[str, bool] = {}
        self._unserved: dict[bool, str | None] = {}

    def end(self, ended: Ended) -> None:
        self.capped, self.stalled, self.marks = ended.capped, ended.stalled, ended.marks
        self._unserved = ended.unserved

    def unserved_request(self, agent_failed: bool) -> str | None:
        return self._unserved[agent_failed]


class _Process:
    def __init__(self, gateway: Gateway, progress: Progress) -> None:
        self.capacity = self.sessions = 0
        self._gateway, self._progress = gateway, progress
        self._waiting: dict[int | None, asyncio.Future[Any]] = {}
        self._lost: VeroError | None = None

    async def start(self, start: Start) -> None:
        near, far = socket.socketpair()
        with far:
            # -P: the current folder may be an optimizer's worktree. Its own session: Ctrl-C is the driver's affair.
            command = [sys.executable, "-P", "-m", "vero.engine.ray.gateway_process"]
            self._process = subprocess.Popen(
                command, stdin=far.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        reader, self._writer = await asyncio.open_connection(sock=near)
        self._waiting[0] = self.ready = asyncio.get_running_loop().create_future()
        self.listening = asyncio.create_task(self._listen(reader))
        send(self._writer, start)

    async def order(self, number: int, grant: Grant | None) -> Any:
        if self._lost:
            raise self._lost
        answer = self._waiting[number if grant else -number] = asyncio.get_running_loop().create_future()
        send(self._writer, (number, grant))
        return await answer

    def stop(self) -> None:
        """It settles its calls in flight, and exits."""
        self._lost = self._lost or self._gateway.halted or _ended()
        if not self._writer.is_closing():
            self._writer.write_eof()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        report: Report
        async for report in messages(reader):
            self.capacity = report.capacity
            if report.halted:
                self._gateway.halt(report.halted)
            for text in report.said:
                self._progress.say(text)
            if (waiting := self._waiting.pop(report.number, None)) and not waiting.done():
                failed = isinstance(report.answer, VeroError)
                (waiting.set_exception if failed else waiting.set_result)(report.answer)
        self._writer.close()
        self._lost = self._lost or self._gateway.halt(_ended())
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(self._lost)
        await asyncio.to_thread(self._process.wait)


def _ended() -> VeroError:
    message = "A process of the gateway ended early, perhaps for lack of memory. Finished trials are safe."
    return VeroError(message, StopReason.CRASHED)


class GatewayPool:
    """As `Gateway`, to the engine. What halts a process also halts the `gateway` that it stands in for."""

    def __init__(self, gateway: Gateway, processes: list[_Process]) -> None:
        self._gateway, self._processes = gateway, processes
        self._numbers = itertools.count(1)

    @property
    def halted(self) -> VeroError | None:
        return self._gateway.halted

    def capacity(self, ceiling: int) -> int:
        return min(ceiling, sum(process.capacity for process in self._processes))

    @asynccontextmanager
    async def issue(self, grant: Grant) -> AsyncIterator[PooledSession]:
        process, number = (
            min(self._processes, key=lambda each: each.sessions - each.capacity),
            next(self._numbers),
        )
        process.sessions += 1
        try:
            session = PooledSession(await process.order(number, grant))
            yield session
        finally:
            process.sessions -= 1
            ended = await process.order(number, None)
        session.end(ended)


@asynccontextmanager
async def open_pool(
    gateway: Gateway,
    store: Store,
    progress: Progress,
    host: str,
    settings: RunSettings,
    needs: Needs,
    agent_runs: bool,
    trials: int,
) -> AsyncIterator[GatewayPool]:
    """For `trials` at once, whose nodes reach this machine at `host`."""
    count = min(math.ceil(trials / TRIALS_PER_PROCESS), os.cpu_count() or 1)
    start = Start(
        store.home,
        store.member,
        host,
        settings,
        needs,
        agent_runs,
        trials,
        time.time() if count > 1 else None,
    )
    processes: list[_Process] = []

    def stop_all(_: object = None) -> None:
        for process in processes:
            process.stop()

    try:
        for _ in range(count):
            await (process := _Process(gateway, progress)).start(start)
            processes.append(process)
            # The others might wait for ever on money that a dead process had reserved.
            process.listening.add_done_callback(stop_all)
        await asyncio.gather(*(process.ready for process in processes))
        yield GatewayPool(gateway, processes)
    finally:
        stop_all()
        await asyncio.gather(*(process.listening for process in processes))
