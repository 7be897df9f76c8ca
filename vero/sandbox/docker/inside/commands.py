"""The request that runs a command. Its worker adopts every process that the command leaves."""

import io
import os
import re
import resource
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from .tunnel import CHUNK, ERRORS, OUTPUT, Request
from .worker import SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES, Caller, find_user, prctl

_POLL_SECONDS = 0.2
_COUNTERS = {
    "memory": (("memory.events", "memory/memory.oom_control"), r"^oom_kill (\d+)"),
    "processes": (("pids.events", "pids/pids.events"), r"^max (\d+)"),
}


def _limits_met() -> dict[str, list[str]]:
    """How often the kernel has enforced each limit, in either version of control groups."""
    counts: dict[str, list[str]] = {}
    for limit, (names, pattern) in _COUNTERS.items():
        for name in names:
            with suppress(OSError):
                counts[limit] = re.findall(pattern, Path("/sys/fs/cgroup", name).read_text(), re.MULTILINE)
    return counts


def _met_since(before: dict[str, list[str]]) -> list[str]:
    return [limit for limit, count in _limits_met().items() if count != before.get(limit)]


def _start(request: Request) -> "subprocess.Popen[bytes]":
    user = find_user(request["user"])
    env = {"HOME": user.home, **request["env"]}

    def enter() -> None:
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        resource.setrlimit(resource.RLIMIT_FSIZE, (request["file_bytes"], request["file_bytes"]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if request["unprivileged"]:
            prctl(SET_NO_NEW_PRIVILEGES, 1)
        for stream in range(3):
            # Only its owner can open a pipe again, as /dev/stdout.
            os.fchown(stream, user.uid, user.gid)
        user.become()

    pipe = subprocess.PIPE
    return subprocess.Popen(
        ["/bin/sh", "-c", request["script"]],
        cwd=request["cwd"],
        env=env,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        preexec_fn=enter,
        start_new_session=True,
    )


class _Pipes:
    """Feeds a command its input and passes on its output, waking when a child exits."""

    def __init__(self, process: "subprocess.Popen[bytes]", stdin: bytes, caller: Caller | None) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.caller, self._stdin = caller, memoryview(stdin)
        self._selector = selectors.DefaultSelector()
        woken, wake = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        os.set_blocking(process.stdin.fileno(), False)
        self._input: IO[bytes] = process.stdin
        self._selector.register(process.stdin, selectors.EVENT_WRITE)
        for source, kind in ((woken, None), (process.stdout, OUTPUT), (process.stderr, ERRORS)):
            self._selector.register(source, selectors.EVENT_READ, kind)

    def move(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, events in ready:
            if events & selectors.EVENT_WRITE:
                self._feed(key.fd)
            elif not (data := os.read(key.fd, CHUNK)):
                self._selector.unregister(key.fd)
            elif self.caller and key.data is not None:
                self.caller.write(data, key.data)
        return bool(ready)

    def _feed(self, pipe: int) -> None:
        try:
            self._stdin = self._stdin[os.write(pipe, self._stdin) :]
        except BrokenPipeError:
            self._stdin = self._stdin[:0]
        if not self._stdin:
            self._selector.unregister(pipe)
            self._input.close()

    def drain(self) -> None:
        """Passes on what the pipes hold, 1 MB at most, without waiting for a process that lingers."""
        for _ in range(20):
            if not self.move(0):
                return


def _reap() -> dict[int, int]:
    """The exit status of each child that has ended, as a shell gives it."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            ended[child[0]] = code if code >= 0 else 128 - code
    return ended


def run(request: Request, caller: Caller) -> Request:
    prctl(SET_CHILD_SUBREAPER, 1)
    stdin, before = io.BufferedReader(caller.body).read(request["stdin_bytes"]), _limits_met()
    try:
        process = _start(request)
    except (OSError, ValueError) as error:
        caller.write(f"{error}\n".encode(), ERRORS)
        return {"exit_code": 127, "stopped": None}
    pipes, next_look = _Pipes(process, stdin, caller), 0.0
    while (code := _reap().get(process.pid)) is None:
        # The kernel may enforce a limit on any of the command's processes, and leave the rest running.
        if time.monotonic() >= next_look:
            if _met_since(before):
                break
            next_look = time.monotonic() + _POLL_SECONDS
        pipes.move(_POLL_SECONDS)
    pipes.drain()
    met = _met_since(before)
    result = {"exit_code": code, "stopped": met[-1] if met and code != 0 else None}
    if request["lasting"] and code is not None:
        caller.finish(result)
        _keep(pipes)
    return result


def _keep(pipes: _Pipes) -> None:
    """Stays as the parent of what a lasting command left, until all of that has ended."""
    pipes.caller = None
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                pipes.move(60)
    os._exit(0)
