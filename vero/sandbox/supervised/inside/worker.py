"""The requests that a supervisor serves, each in a worker process of its own: run a command, read or write files."""

import ctypes
import io
import json
import os
import re
import resource
import selectors
import signal
import socket
import stat
import subprocess
import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from . import sockets, trees
from .frames import CHUNK, ERRORS, OUTPUT, REPLY, RESULT, Request

SET_DUMPABLE, SET_NAME, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES = 4, 15, 36, 38

_LIBC = ctypes.CDLL(None)


def prctl(option: int, value: int | bytes) -> None:
    _LIBC.prctl(option, value, 0, 0, 0)


class Caller:
    """vero's end of a request."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        # Unbuffered, or reading an archive by whole records would wait for bytes that never come.
        self.body = connection.makefile("rb", 0)

    def write(self, data: bytes, kind: int = OUTPUT) -> None:
        self._connection.sendall(REPLY.pack(kind, len(data)) + data)

    def finish(self, result: Request) -> None:
        self.write(json.dumps(result).encode(), RESULT)
        self._connection.shutdown(socket.SHUT_WR)


class User(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)


def _rows(name: str, width: int) -> Iterator[list[str]]:
    # The C library's own look-up could load a module from the image, which a command may have changed.
    with suppress(OSError):
        lines = Path(name).read_text(errors="replace").splitlines() if Path(name).is_file() else []
        yield from (row for line in lines if len(row := line.split(":")) == width and row[2].isdigit())


def find_user(spelling: str) -> User:
    """A user as Docker writes one: a name or a number, and perhaps a colon and a group."""
    name, _, group = spelling.partition(":")
    name = "0" if name in ("", "root") else name
    row = next((row for row in _rows("/etc/passwd", 7) if name in (row[0], row[2])), None)
    if row is None and not name.isdigit():
        raise LookupError(f"the image has no user '{name}'")
    row = row or [name, "", name, "0", "", "/"]
    groups = list(_rows("/etc/group", 4))
    gid = next((known[2] for known in groups if known[0] == group), group or row[3])
    others = [int(known[2]) for known in groups if row[0] in known[3].split(",")]
    return User(int(row[2]), int(gid), others, row[5])


_POLL_SECONDS = 0.2
_COUNTERS = {
    "memory": (("memory.events", "user/memory.events", "memory/memory.oom_control"), r"^oom_kill (\d+)"),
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


def _exceeded(limits: Request) -> list[str]:
    """Measures every process of the sandbox, for where no control group holds them to their limits."""
    threads, resident = 0, {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            threads += int(fields[17])
            resident[process] = int(fields[21]) * resource.getpagesize()
    if threads > limits["processes"]:
        return ["processes"]
    if sum(resident.values()) > limits["memory_bytes"]:
        # Counting shared pages once is slower.
        for process in resident:
            with suppress(OSError, IndexError):
                share = (process / "smaps_rollup").read_bytes().partition(b"\nPss:")[2].split()[0]
                resident[process] = int(share) << 10
    return ["memory"] if sum(resident.values()) > limits["memory_bytes"] else []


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
    """Runs a command. The worker adopts every process that the command leaves."""
    prctl(SET_CHILD_SUBREAPER, 1)
    stdin, before = io.BufferedReader(caller.body).read(request["stdin_bytes"]), _limits_met()
    listening = sockets.listening() if request.get("may_serve") else None
    try:
        process = _start(request)
    except (OSError, ValueError) as error:
        caller.write(f"{error}\n".encode(), ERRORS)
        return {"exit_code": 127, "stopped": None}
    pipes, next_look = _Pipes(process, stdin, caller), time.monotonic() + _POLL_SECONDS
    measured: list[str] = []
    while (code := _reap().get(process.pid)) is None:
        # The kernel may enforce a limit on any of the command's processes, and leave the rest running.
        if time.monotonic() >= next_look:
            measured = _exceeded(request["limits"]) if request["limits"] else []
            if measured or _met_since(before):
                break
            next_look = time.monotonic() + _POLL_SECONDS
        pipes.move(_POLL_SECONDS)
    pipes.drain()
    met = measured or _met_since(before)
    result: Request = {"exit_code": code, "stopped": met[-1] if met and code != 0 else None}
    if listening is not None and _has_children():
        result["servers"] = sorted(
            {at for inode, at in sockets.listening().items() if inode not in listening}
        )
    if request["lasting"] and code is not None:
        caller.finish(result)
        _keep(pipes)
    return result


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _keep(pipes: _Pipes) -> None:
    """Stays as the parent of what a lasting command left, until all of that has ended."""
    pipes.caller = None
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                pipes.move(60)
    os._exit(0)


def prepare(request: Request, caller: Caller) -> Request:
    """Gives the sandbox's user a name if it has none, and the folders that every sandbox has."""
    for name, line in request["lines"].items():
        with suppress(OSError), Path(name).open("a") as file:
            file.write(f"{line}\n")
    user = find_user(request["user"])
    for folder in map(Path, request["folders"]):
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, user.uid, user.gid)
    if not Path("/tmp").exists():
        Path("/tmp").mkdir()
        Path("/tmp").chmod(0o1777)
    return {}


def remove(request: Request, caller: Caller) -> Request:
    for path in request["paths"]:
        trees.remove(Path(path))
    return {}


def empty(request: Request, caller: Caller) -> Request:
    for path in map(Path, request["paths"]):
        if path.is_symlink() or not path.is_dir():
            _clear_the_way(path)
            path.mkdir(parents=True)
        for child in list(path.iterdir()):
            trees.remove(child)
        path.chmod(0o777)
    return {}


def _clear_the_way(path: Path) -> None:
    """Removes what is at `path`, and any file or broken link that stands in for one of its folders."""
    for parent in reversed(path.parents):
        if not parent.is_dir():
            trees.remove(parent)
    if path.is_mount():
        for child in list(path.iterdir()):
            trees.remove(child)
    else:
        trees.remove(path)


def put(request: Request, caller: Caller) -> Request:
    root, user = Path(request["path"]), find_user(request["user"])
    if request.get("replace"):
        _clear_the_way(root)
    elif root.is_dir():
        root = root.resolve()
    parents = [parent for parent in root.parents if not parent.exists()]
    for path in [*parents, *trees.extract(cast(IO[bytes], caller.body), root, request.get("exclude", ()))]:
        os.lchown(path, user.uid, user.gid)
        if request.get("read_only") and not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(0o555 if mode & stat.S_IXUSR else 0o444)
    if request.get("confine"):
        _drop_outward_links(root)
    return {}


def _drop_outward_links(root: Path) -> None:
    real = root.parent.resolve() / root.name
    links = [real / name for name, status in trees.walk(real) if stat.S_ISLNK(status.st_mode)]
    for link in [link for link in links if link == real or not _leads_into(link, real)]:
        link.unlink()


def _leads_into(link: Path, root: Path) -> bool:
    return Path(os.path.realpath(link)).is_relative_to(root)


def _distrust_links(path: Path, user: str) -> None:
    """A link must not lend a command root's right to read."""
    if os.path.realpath(path) != str(path):
        find_user(user).become()


def read(request: Request, caller: Caller) -> Request:
    path, left = Path(request["path"]), request["limit"]
    try:
        _distrust_links(path, request["user"])
        if not path.is_file():
            return {"found": False}
        with path.open("rb") as file:
            while data := file.read(min(left, CHUNK)):
                caller.write(data)
                left -= len(data)
    except (OSError, LookupError):
        return {"found": False}
    return {"found": True}


def get(request: Request, caller: Caller) -> Request:
    """Leaves out the files that do not fit in the limit."""
    root, room = Path(request["path"]), request["limit"]
    _distrust_links(root.parent, request["user"])
    entries, kept = dict(trees.walk(root, request.get("exclude", ()))), []
    wanted = [name for name in request.get("names", entries) if name in entries]
    for name in wanted:
        if (size := entries[name].st_size + tarfile.BLOCKSIZE) <= room:
            room -= size
            kept.append(name)
    trees.archive(root, kept, cast(IO[bytes], caller))
    return {"found": bool(entries), "whole": kept == wanted}


def scan(request: Request, caller: Caller) -> Request:
    """For each path, something that changes whenever it does."""
    entries = trees.walk(Path(request["path"]))
    return {"marks": {name: [it.st_mode, it.st_size, it.st_ino, it.st_ctime_ns] for name, it in entries}}


def measure(request: Request, caller: Caller) -> Request:
    """The bytes in use on the file systems that commands write to, and those free on the root's."""
    disks = {Path(it).stat().st_dev: os.statvfs(it) for it in ("/", "/tmp", "/dev/shm") if Path(it).is_dir()}
    root = os.statvfs("/")
    used = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in disks.values())
    return {"used": used, "free": root.f_bavail * root.f_frsize}


OPERATIONS = {it.__name__: it for it in (run, prepare, remove, empty, put, read, get, scan, measure)}
