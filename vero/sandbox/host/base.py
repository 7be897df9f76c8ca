"""What bubblewrap and local sandboxes share: files in a scratch folder, and a supervisor for each command."""

import asyncio
import contextlib
import itertools
import os
import platform
import resource
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import uv

from vero.sandbox.host.execution import Execution, end, spawn
from vero.sandbox.host.files import BoxFiles, is_within
from vero.sandbox.host.inside.wire import CommandSpec
from vero.sandbox.host.scratch import FEW_FILES, Scratch
from vero.sandbox.port_forward import PortForward
from vero.sandbox.protocol import HOME, BoxSpec, Command, Mount, Outcome, Runtime
from vero.system.errors import SandboxError

PYTHON = os.path.realpath(sys.executable)
"""The interpreter beneath vero's own environment."""
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_FIRST_PORT = 24800
_MEGABYTE = 1 << 20


def entry_arguments(programs: str, module: str) -> list[str]:
    """Python's arguments to run `main` of a module of `inside`. The control socket's number follows them."""
    start = f"from inside.{module} import main; main(int(sys.argv[1]))"
    return ["-c", f"import sys; sys.path.append({programs!r}); {start}"]


@contextlib.contextmanager
def blamed_on_sandbox(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"The sandbox could not {action}: {error}.") from error


class HostBox(ABC):
    search_path = SYSTEM_PATH

    def __init__(self, spec: BoxSpec, scratch: Scratch, user: int | None, own_network: bool) -> None:
        self.spec = spec
        self.scratch = scratch
        self.files = BoxFiles(scratch.new_box(), spec.mounts, user)
        self._user = user
        self._inner_handlers = spec.doors if own_network else {}
        free = (port for port in itertools.count(_FIRST_PORT) if port not in spec.ports.values())
        self._ports = {name: spec.ports.get(name) or next(free) for name in spec.doors}

    @abstractmethod
    def path(self, inside: str) -> str: ...

    @abstractmethod
    def _arguments(self, command: Command) -> list[str]:
        """The command line of a supervisor, without its control socket."""

    @abstractmethod
    def _attach_mounts(self, stack: contextlib.ExitStack) -> None: ...

    def url(self, door: str) -> str:
        return f"http://127.0.0.1:{self._ports[door]}"

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            with contextlib.ExitStack() as stack:
                with blamed_on_sandbox("make its folders"):
                    await self._create_files()
                    self._attach_mounts(stack)
                    if not self._inner_handlers:
                        self._forward_ports_on_host(stack)
                yield
        finally:
            await self.scratch.removals.add(self.files.remove)

    async def run(self, command: Command) -> Outcome:
        with blamed_on_sandbox("start a command"), self._execution(command) as execution:
            process = spawn(self._arguments(command), execution.far_ends)
            try:
                return await self._finish(execution, self._command_spec(command))
            finally:
                await end(process)

    async def read(self, inside: str, limit: int) -> bytes | None:
        return self.files.read(inside, limit)

    async def put(self, source: Path, inside: str) -> None:
        with blamed_on_sandbox(f"copy {source} in"):
            await asyncio.to_thread(self.files.put, source, inside)

    async def get(self, inside: str, target: Path) -> None:
        with blamed_on_sandbox(f"copy {inside} out"):
            await asyncio.to_thread(self.files.get, inside, target, self.spec.limits.disk_mb * _MEGABYTE)

    async def _create_files(self) -> None:
        sources = tuple(mount.source for mount in self.spec.mounts if mount.mode == "copy")
        if sources in self.scratch.small_sources:
            self.files.create()
            return
        copying = asyncio.create_task(asyncio.to_thread(self.files.create))
        try:
            await asyncio.shield(copying)
        finally:
            # A thread cannot be cancelled, and would go on writing to a sandbox that has been removed.
            await asyncio.wait([copying])
        if self.files.given <= FEW_FILES * 4096:
            self.scratch.small_sources.add(sources)

    def _execution(self, command: Command) -> contextlib.closing[Execution]:
        return contextlib.closing(Execution(command, self.spec.limits.output_bytes, self._user))

    async def _finish(self, execution: Execution, spec: CommandSpec) -> Outcome:
        return await execution.finish(spec.pack(), list(self._inner_handlers.values()))

    def _command_spec(self, command: Command) -> CommandSpec:
        limits = self.spec.limits
        return CommandSpec(
            script=command.script,
            cwd=self.path(command.cwd),
            env=self._variables(command),
            ports=[self._ports[name] for name in self._inner_handlers],
            writable=[self.path(inside) for inside in self.files.own],
            nested=[self.path(mount.target) for mount in self._nested() if mount.mode == "read"],
            memory_bytes=limits.memory_mb * _MEGABYTE,
            disk_bytes=limits.disk_mb * _MEGABYTE + self.files.given,
            processes=limits.processes,
        )

    def _nested(self) -> list[Mount]:
        """The mounts that lie inside the sandbox's own folders."""
        outside = (mount for mount in self.spec.mounts if mount.mode != "copy")
        return [mount for mount in outside if any(is_within(mount.target, own) for own in self.files.own)]

    def _variables(self, command: Command) -> dict[str, str]:
        bare = {"HOME": self.path(HOME), "TMPDIR": self.path("/tmp"), "LANG": "C.UTF-8"}
        search_path = [*map(self.path, command.path), command.env.get("PATH", self.search_path)]
        return {**bare, **command.env, "PATH": ":".join(search_path)}

    def _forward_ports_on_host(self, stack: contextlib.ExitStack) -> None:
        for name, handler in self.spec.doors.items():
            if name in self.spec.ports:
                continue  # The sandbox shares the host's loopback, so it reaches the port itself.
            listener = socket.create_server(("127.0.0.1", 0))
            self._ports[name] = listener.getsockname()[1]
            stack.callback(PortForward(listener, handler).close)


class HostSandbox:
    name: str

    def __init__(self) -> None:
        self._scratch: Scratch | None = None

    @property
    def scratch(self) -> Scratch:
        if self._scratch is None:
            with blamed_on_sandbox("make its scratch folder"):
                self._scratch = Scratch()
            allow_many_descriptors()
        return self._scratch

    async def runtime(self) -> Runtime:
        installer = Path(uv.find_uv_bin())
        return Runtime(
            name=f"{self.name} {PYTHON} {platform.python_version()}",
            python=PYTHON,
            uv=str(installer),
            setup_mounts=(Mount(installer, str(installer)),),
        )

    async def close(self) -> None:
        if self._scratch:
            scratch, self._scratch = self._scratch, None
            await asyncio.to_thread(scratch.close)


def allow_many_descriptors() -> None:
    """A running sandbox holds about six, and many systems allow a process 1,024 unless it asks."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(65536, hard)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
