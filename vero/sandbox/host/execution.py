"""vero's end of the processes that run commands on this machine: supervisors, and fork servers."""

import asyncio
import contextlib
import os
import select
import socket
import subprocess
from collections.abc import Sequence
from typing import Literal, cast, get_args

from vero.records.trial import Stop
from vero.sandbox.host.inside.wire import KILLED, STARTED, WARM, PreloadSpec
from vero.sandbox.limits import CappedOutput, Deadline
from vero.sandbox.port_forward import PortForward
from vero.sandbox.protocol import Command, ConnectionHandler, Outcome
from vero.system.errors import SandboxError
from vero.system.text import clip, printable

_WAIT_SECONDS = 120.0
"""Seconds for a supervisor to start, or to end its processes, on a machine however loaded."""


class NotStarted(SandboxError):
    """Nothing of the command has run."""


class Execution:
    """One supervised command. Give `far_ends` to a supervisor, then call `finish`. Closing it ends the command."""

    _starts = 0
    """How many commands this process has seen start."""

    def __init__(self, command: Command, output_bytes: int, user: int | None) -> None:
        self._command = command
        self._loop = asyncio.get_running_loop()
        self._control, control = socket.socketpair()
        (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        self.far_ends = [stdin, stdout, stderr, control.detach()]
        for pipe in (feed, out, err):
            os.set_blocking(pipe, False)
            if user is not None:
                # Only its owner can open a pipe again, as /dev/stdout.
                os.fchown(pipe, user, user)
        self._control.setblocking(False)
        self._feed: int | None = feed
        self._unsent = memoryview(command.stdin)
        self._streams = {out: CappedOutput(output_bytes), err: CappedOutput(output_bytes)}
        self._stdout, self._stderr = self._streams.values()
        self._warm = False
        self.lost = False
        """Whether the supervisor died with no report."""
        self._forwards: list[PortForward] = []
        self._started: asyncio.Future[bool] = self._loop.create_future()
        self._report: asyncio.Future[str] = self._loop.create_future()

    async def finish(self, spec: bytes, handlers: Sequence[ConnectionHandler]) -> Outcome:
        self._close_far_ends()
        for pipe in self._streams:
            self._loop.add_reader(pipe, self._collect, pipe)
        self._send_input()
        with contextlib.suppress(ConnectionError):
            await self._loop.sock_sendall(self._control, spec)
        self._loop.add_reader(self._control.fileno(), self._read_control, handlers)
        try:
            await self._await_start()
            deadline = Deadline(self._command)
            in_time = await deadline.met_by(self._report)
            seconds = deadline.seconds
        finally:
            if not self._report.done():
                self._stop()
                await asyncio.wait([self._report], timeout=_WAIT_SECONDS)
        self._drain()
        return self._outcome(in_time, seconds)

    def close(self) -> None:
        self._close_far_ends()
        self._close_input()
        for forward in self._forwards:
            forward.close()
        for descriptor in (*self._streams, self._control.detach()):
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

    async def _await_start(self) -> None:
        # A thousand at once take turns, so the wait goes on for as long as others are still starting.
        starts = None
        while not self._started.done() and starts != (starts := Execution._starts):
            await asyncio.wait([self._started], timeout=_WAIT_SECONDS)
        if not (self._started.done() and self._started.result()):
            self._drain()
            said = printable(clip(self._stderr.data.decode(errors="replace").strip(), 1000))
            raise NotStarted(f"The sandbox did not start: {said or 'it gave no reason'}.")

    def _outcome(self, in_time: bool, seconds: float) -> Outcome:
        """The supervisor's own time is preferred: a busy vero hears late of both the start and the end."""
        report, _, took = (self._report.result() if self._report.done() else "").partition(" ")
        report, seconds = report if in_time else "timeout", float(took or seconds)
        if self._stdout.overflowed or self._stderr.overflowed:
            report = "output"
        stopped = cast(Stop, report) if report in get_args(Stop) else None
        # A supervisor lost after the start may have been the command's doing, so it is not retried.
        exit_code = None if stopped else int(report or KILLED)
        self.lost = not report
        start: Literal["cold", "warm"] = "warm" if self._warm else "cold"
        return Outcome(exit_code, self._stdout.data, self._stderr.data, seconds, stopped, start)

    def _read_control(self, handlers: Sequence[ConnectionHandler]) -> None:
        try:
            if self._started.done():
                message = self._control.recv(64)
            else:
                message, listeners, _, _ = socket.recv_fds(self._control, 1, max(1, len(handlers)))
                for listener, handler in zip(listeners, handlers, strict=False):
                    os.set_inheritable(listener, False)
                    self._forwards.append(PortForward(socket.socket(fileno=listener), handler))
                if message in (STARTED, WARM) and len(listeners) == len(handlers):
                    self._warm = message == WARM
                    self._started.set_result(True)
                    Execution._starts += 1
                    return
        except ConnectionError:
            message = b""
        self._loop.remove_reader(self._control.fileno())
        if not self._started.done():
            self._started.set_result(False)
        self._report.set_result(message.decode())

    def _stop(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def _collect(self, pipe: int) -> bool:
        """False once there is nothing more to read for now."""
        try:
            chunk = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return False
        stream = self._streams[pipe]
        stream.add(chunk)
        if stream.overflowed:
            self._stop()
        if stream.overflowed or not chunk:
            self._loop.remove_reader(pipe)
            return False
        return True

    def _drain(self) -> None:
        for pipe in self._streams:
            while self._collect(pipe):
                pass

    def _send_input(self) -> None:
        assert self._feed is not None
        try:
            self._unsent = self._unsent[os.write(self._feed, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if self._unsent:
            self._loop.add_writer(self._feed, self._send_input)
        else:
            self._close_input()

    def _close_input(self) -> None:
        if self._feed is not None:
            self._loop.remove_writer(self._feed)
            os.close(self._feed)
            self._feed = None

    def _close_far_ends(self) -> None:
        while self.far_ends:
            os.close(self.far_ends.pop())


def spawn(arguments: Sequence[str], far_ends: Sequence[int]) -> "subprocess.Popen[bytes]":
    stdin, stdout, stderr, control = far_ends
    return subprocess.Popen(
        [*arguments, str(control)],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=[control],
        env={"LANG": "C.UTF-8"},
        cwd="/",
        start_new_session=True,
    )


async def end(process: "subprocess.Popen[bytes]") -> None:
    """Collects a supervisor or a fork server that has been told to stop."""
    try:
        await asyncio.to_thread(process.wait, 2)
    except subprocess.TimeoutExpired:
        process.kill()
        await asyncio.to_thread(process.wait)


class ForkServer:
    """A warm interpreter, in a sandbox of its own, that trials are forked from. All end when its socket closes."""

    def __init__(self, arguments: Sequence[str], spec: PreloadSpec) -> None:
        self._channel, far_end = socket.socketpair()
        self._channel.setblocking(False)
        self._turn = asyncio.Lock()
        self.failure = "the warm interpreter has ended"
        """Why it is not usable, if it is not."""
        # Pipes, as a trial's are: Python asks once what kind of file each of its streams is.
        (stdin, feed), (self._log, log) = os.pipe(), os.pipe()
        os.set_blocking(self._log, False)
        try:
            self._process = spawn(arguments, [stdin, log, log, far_end.fileno()])
        finally:
            for descriptor in (stdin, feed, log, far_end.detach()):
                os.close(descriptor)
        self._ready = asyncio.create_task(self._warm_up(spec))

    async def usable(self) -> bool:
        """Waits until it is warm. False if it found forking unsafe, could not fork here, or has died."""
        return await asyncio.shield(self._ready) and not self.dead

    @property
    def dead(self) -> bool:
        """Once warm it sends nothing, so a readable socket means that it has ended."""
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        return bool(poll.poll(0))

    async def fork(self, far_ends: Sequence[int]) -> None:
        async with self._turn:
            while True:
                try:
                    socket.send_fds(self._channel, [b"."], far_ends)
                except BlockingIOError:
                    await asyncio.sleep(0.01)
                else:
                    return

    async def close(self) -> None:
        self._ready.cancel()
        await asyncio.wait([self._ready])
        self._channel.close()
        os.close(self._log)
        await end(self._process)

    async def _warm_up(self, spec: PreloadSpec) -> bool:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_WAIT_SECONDS):
                # Read once by the launcher, and once by the interpreter that replaces it.
                await loop.sock_sendall(self._channel, spec.pack() + spec.pack())
                if await loop.sock_recv(self._channel, 1) == STARTED:
                    return True
        said = ""
        with contextlib.suppress(BlockingIOError):
            said = os.read(self._log, 1 << 16).decode(errors="replace").strip().rpartition("\n")[2]
        said = clip(said.removeprefix("Unsafe: "), 200) or "it gave no reason"
        self.failure = f"a warm interpreter could not be used ({said})"
        return False
