"""A sandbox's first process. It serves vero over its standard streams, and exits when they close.

Nothing inside a sandbox can signal its first process, and all that runs there ends with it. It polls by
itself because importing asyncio would double the time that it takes to start.
"""

import gc
import itertools
import json
import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .frames import CHUNK, CLOSE, DATA, END, HEAD, OPEN, READ, REPLY, RESULT, WINDOW, Request
from .worker import OPERATIONS, SET_DUMPABLE, SET_NAME, Caller, prctl

_MAX_CONNECTIONS = 256
_ASIDE_UID = 65531
_STDIN, _STDOUT = 0, 1
_READY = b"r"


def _work(request: Request, connection: socket.socket, control: socket.socket) -> NoReturn:
    """Serves requests until one runs a command or gives up root, since a fork costs more than most of them."""
    try:
        # The copied objects still name the descriptors that are closed here, so none may be collected.
        gc.freeze()
        low, high = sorted((connection.fileno(), control.fileno()))
        for first, end in ((3, low), (low + 1, high), (high + 1, 65536)):
            os.closerange(first, end)
        while True:
            caller = Caller(connection)
            try:
                result = OPERATIONS[request["do"]](request, caller)
            except Exception as error:
                result = {"error": str(error) or repr(error)}
            if goes_on := request["do"] != "run" and os.geteuid() == 0:
                control.send(_READY)
            caller.finish(result)
            caller.body.close()
            connection.close()
            if not goes_on:
                break
            data, descriptors, *_ = socket.recv_fds(control, CHUNK, 1)
            request, connection = json.loads(data), socket.socket(fileno=descriptors[0])
    finally:
        os._exit(0)


class _Worker:
    def __init__(self, request: Request, connection: socket.socket) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with theirs:
            self.pid = os.fork()
            if self.pid == 0:
                _work(request, connection, theirs)

    def is_ready(self) -> bool:
        with suppress(OSError):
            return self._control.recv(1) == _READY
        return False

    def take(self, request: Request, connection: socket.socket) -> bool:
        with suppress(OSError):
            data = json.dumps(request).encode()
            return len(data) <= CHUNK and bool(socket.send_fds(self._control, [data], [connection.fileno()]))
        return False

    def dismiss(self) -> None:
        """It exits when it next waits for a request."""
        self._control.close()


def _strays(workers: set[int]) -> dict[int, str]:
    """The state of each process that descends from this one, but through no worker."""
    children: dict[int, dict[int, str]] = {}
    for entry in os.scandir("/proc"):
        if entry.name.isdigit():
            with suppress(OSError, ValueError):
                state, parent, *_ = Path(entry.path, "stat").read_bytes().rpartition(b")")[2].split()
                children.setdefault(int(parent), {})[int(entry.name)] = state.decode()
    found: dict[int, str] = {}
    pending = [1]
    while pending:
        level = {pid: state for pid, state in children.pop(pending.pop(), {}).items() if pid not in workers}
        found.update(level)
        pending.extend(level)
    return found


def _sweep(workers: set[int]) -> None:
    """Kills every stray. None is reaped until two looks agree, so one that keeps forking cannot hide."""
    previous = None
    while (strays := _strays(workers)) != previous or set(strays.values()) - {"Z"}:
        for pid in strays:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        previous = strays
        time.sleep(0.0005)
    _reap(workers)


def _reap(workers: set[int]) -> None:
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            workers.discard(pid)


class _Channel:
    """Joins a channel to a socket: a worker's, or a connection to a forwarded port."""

    def __init__(self, connection: socket.socket, request: Request, worker: _Worker | None = None) -> None:
        connection.setblocking(False)
        self.connection, self.request, self.worker = connection, request, worker
        self.window = WINDOW
        self.unwritten: deque[bytes] = deque()
        self.reading = True
        """Whether the socket may have more for vero."""
        self.ended = False
        """Whether vero will send no more."""

    @property
    def events(self) -> int:
        readable = select.POLLIN if self.reading and self.window else 0
        return readable | (select.POLLOUT if self.unwritten else 0)


class Supervisor:
    def __init__(self) -> None:
        self._received, self._unsent = bytearray(), bytearray()
        self._channels: dict[int, _Channel] = {}
        self._listeners: dict[int, tuple[str, socket.socket]] = {}
        self._workers: set[int] = set()
        self._serving = 0
        """The worker of the latest command that may leave a server."""
        self._idle: _Worker | None = None
        self._numbers = itertools.count(1, 2)

    def step(self) -> None:
        """Waits until something can be read or written, and does so."""
        waiting = {it.connection.fileno(): number for number, it in self._channels.items() if it.events}
        poll = select.poll()
        poll.register(_STDIN, select.POLLIN)
        if self._unsent:
            poll.register(_STDOUT, select.POLLOUT)
        for descriptor, number in waiting.items():
            poll.register(descriptor, self._channels[number].events)
        if sum(it.worker is None for it in self._channels.values()) < _MAX_CONNECTIONS:
            for descriptor in self._listeners:
                poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll():
            if descriptor == _STDIN:
                self._receive()
            elif descriptor in waiting:
                self._move(waiting[descriptor])
            elif descriptor in self._listeners:
                self._accept(*self._listeners[descriptor])
        if self._unsent:
            with suppress(BlockingIOError):
                del self._unsent[: os.write(_STDOUT, self._unsent)]

    def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        self._unsent += HEAD.pack(kind, number, len(data)) + data

    def _receive(self) -> None:
        if not (data := os.read(_STDIN, 4 * CHUNK)):
            os._exit(0)
        self._received += data
        while len(self._received) >= HEAD.size:
            kind, number, size = HEAD.unpack_from(self._received)
            if len(self._received) < (end := HEAD.size + size):
                return
            data = bytes(self._received[HEAD.size : end])
            del self._received[:end]
            if kind == OPEN:
                self._open(number, json.loads(data))
            elif channel := self._channels.get(number):
                self._deliver(kind, number, channel, data)

    def _deliver(self, kind: int, number: int, channel: _Channel, data: bytes) -> None:
        if kind == READ:
            channel.window += 1
        elif kind == DATA:
            channel.unwritten.append(data)
        else:
            if channel.worker and not channel.ended:
                self._workers.discard(channel.worker.pid)
                _sweep(self._workers)
            channel.ended = True
            channel.reading &= kind != CLOSE
            self._settle(number, channel)

    def _open(self, number: int, request: Request) -> None:
        try:
            result: Request = {}
            if request["do"] == "listen":
                result["ports"] = {name: self._listen(name, port) for name, port in request["names"].items()}
            elif request["do"] == "end_servers":
                self._workers.discard(self._serving)
                _sweep(self._workers)
            else:
                self._channels[number] = self._delegate(request)
                return
        except OSError as error:
            result = {"error": str(error)}
        data = json.dumps(result).encode()
        self._send(DATA, number, REPLY.pack(RESULT, len(data)) + data)
        self._send(CLOSE, number)

    def _delegate(self, request: Request) -> _Channel:
        _reap(self._workers)
        ours, theirs = socket.socketpair()
        worker, self._idle = self._idle, None
        with theirs:
            if worker and not worker.take(request, theirs):
                self._dismiss(worker)
                worker = None
            worker = worker or _Worker(request, theirs)
        self._workers.add(worker.pid)
        if request.get("may_serve"):
            self._serving = worker.pid
        return _Channel(ours, request, worker)

    def _dismiss(self, worker: _Worker) -> None:
        worker.dismiss()
        self._workers.discard(worker.pid)

    def _release(self, worker: _Worker, channel: _Channel) -> None:
        """No worker waits while a command runs, which as root could stop it."""
        running = any(it.worker and it.request["do"] == "run" for it in self._channels.values())
        if channel.request.get("lasting"):
            worker.dismiss()
        elif not (running or self._idle or channel.ended) and worker.is_ready():
            self._idle = worker
        else:
            self._dismiss(worker)
        if channel.request["do"] == "run":
            _sweep(self._workers)

    def _listen(self, name: str, port: int) -> int:
        listener = socket.create_server(("127.0.0.1", port), backlog=_MAX_CONNECTIONS)
        listener.setblocking(False)
        self._listeners[listener.fileno()] = name, listener
        return int(listener.getsockname()[1])

    def _accept(self, name: str, listener: socket.socket) -> None:
        with suppress(OSError):
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            number, request = next(self._numbers), {"port": name}
            self._channels[number] = _Channel(connection, request)
            self._send(OPEN, number, json.dumps(request).encode())

    def _move(self, number: int) -> None:
        if not (channel := self._channels.get(number)):
            return
        with suppress(BlockingIOError):
            while channel.unwritten:
                self._write(number, channel)
        with suppress(BlockingIOError):
            while channel.reading and channel.window:
                self._read(number, channel)
        self._settle(number, channel)

    def _write(self, number: int, channel: _Channel) -> None:
        """What the socket's other end no longer takes is dropped."""
        data = channel.unwritten[0]
        with suppress(ConnectionError, TimeoutError):
            if rest := data[channel.connection.send(data) :]:
                channel.unwritten[0] = rest
                return
        channel.unwritten.popleft()
        self._send(READ, number)

    def _read(self, number: int, channel: _Channel) -> None:
        with suppress(ConnectionError, TimeoutError):
            if data := channel.connection.recv(CHUNK):
                channel.window -= 1
                self._send(DATA, number, data)
                return
        channel.reading = False
        if not channel.worker:
            self._send(END, number)

    def _settle(self, number: int, channel: _Channel) -> None:
        """Closes a channel that is done. A command's closes only when all that it started is dead."""
        if channel.worker:
            if channel.reading:
                return
            self._release(channel.worker, channel)
        elif channel.unwritten or not channel.ended:
            return
        elif channel.reading:
            with suppress(OSError):
                channel.connection.shutdown(socket.SHUT_WR)
            return
        channel.connection.close()
        del self._channels[number]
        self._send(CLOSE, number)


def main() -> NoReturn:
    # A command that runs as root can neither lower the limits of a process whose user ids differ, nor
    # open the memory and streams of one that is not dumpable.
    os.setresuid(_ASIDE_UID, 0, 0)
    prctl(SET_DUMPABLE, 0)
    prctl(SET_NAME, b"vero")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.set_blocking(_STDOUT, False)
    supervisor = Supervisor()
    with suppress(BrokenPipeError):
        while True:
            supervisor.step()
    os._exit(0)


if __name__ == "__main__":
    main()
