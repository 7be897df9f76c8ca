"""What a sandbox must implement. Every implementation passes tests/sandbox/test_conformance.py."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from vero.records.settings import Limits
from vero.records.trial import Stop
from vero.system.errors import SandboxError

AGENT = "/agent"
WORKSPACE = "/workspace"
"""Writable in every sandbox, as are /tmp and the home folder."""
HOME = "/home/agent"
COMPOSE_FILE = "docker-compose.yaml"

ConnectionHandler = Callable[[socket.socket], Awaitable[None]]
"""Serves a port that is forwarded out of a sandbox. It is given each connection, and must close it."""

Credit = Callable[[], Awaitable[float]]
"""Seconds to add to a command's timeout, asked again whenever the time seems to be up."""


class BoxDamaged(SandboxError):
    """A sandbox broke from the inside, perhaps because of a command that ran there."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    mode: Literal["read", "copy", "share"] = "read"
    """read: read-only. copy: writable, and thrown away with the sandbox. share: writes reach `source`."""


@dataclass(frozen=True)
class Image:
    """A container's root: an image's name, or a folder with a Dockerfile or a Compose file."""

    name: str | None = None
    context: Path | None = None
    build_seconds: float = 600.0
    user: str | None = None
    """Who runs commands and owns what is put in: "" is the image's own user, None an unprivileged one."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Given to every command, and to the Compose file."""
    entrypoint: bool = False
    """Whether to start the image's entry point, whose processes last as long as the sandbox."""

    @property
    def compose(self) -> bool:
        return self.context is not None and (self.context / COMPOSE_FILE).is_file()


@dataclass(frozen=True)
class BoxSpec:
    owner: str
    mounts: tuple[Mount, ...] = ()
    doors: Mapping[str, ConnectionHandler] = field(default_factory=dict)
    """Ports to forward out of the sandbox, such as the gateway's, by name. `Box.url` gives their addresses."""
    limits: Limits = field(default_factory=Limits)
    network: bool = False
    image: Image | None = None
    hidden: tuple[Path, ...] = ()
    """Paths of the host that stay out of sight even where they lie under a system folder or a mount."""
    ports: Mapping[str, int] = field(default_factory=dict)
    """Those of `doors` that stand for a port of the host's loopback, and must have its number in the sandbox."""
    may_connect: bool = True
    """False promises that `Container.connect` will not open the network, which spares setting one up."""


@dataclass(frozen=True)
class Runtime:
    """The Python that a sandbox's environments are built on, and the uv that builds them."""

    name: str
    """Environments are shared by the runtimes of one name, and by no other."""
    python: str
    uv: str
    """Both are paths as a command sees them."""
    mounts: tuple[Mount, ...] = ()
    """What any sandbox needs for `python` to run."""
    setup_mounts: tuple[Mount, ...] = ()
    """What only a sandbox that installs needs, such as uv."""
    bare: str | None = None
    """A folder of every sandbox that has `python` in it, which serves where there is nothing to install."""


COLD_START = "Trials start cold, which is slower, because"
PARTLY_WARM_START = "Trials start only partly warm, which is slower, because"
"""Each begins a notice that gives an `Outcome.cold_reason`."""


@dataclass(frozen=True)
class PreloadPlan:
    """Lets a Python command be forked from an interpreter that has imported `modules` already."""

    modules: tuple[str, ...] = ()
    words: frozenset[str] = frozenset()
    """Optional parts of an SDK that the agent uses, such as "responses", to warm up as well."""
    own_modules: frozenset[str] = frozenset()
    own_variables: frozenset[str] = frozenset()
    """Names that the agent may put on its module path, or set in its environment, before it imports."""
    obstacle: str | None = None
    """Why this agent must start cold all the same, if it must."""
    frameworks: tuple[str, ...] = ()
    """Modules to import as well, unless that proves unsafe. Trials then start partly warm."""
    not_preloaded: tuple[str, ...] = ()
    """Installed packages that the agent imports and vero does not preload."""
    variables: tuple[tuple[str, str], ...] = ()
    """Those that are the same in every trial and no secret, which the warm interpreter may have too."""


@dataclass(frozen=True)
class Command:
    script: str
    """Run by `sh -c`, with `env` over a bare environment and nothing of the host's."""
    timeout: float
    cwd: str = WORKSPACE
    env: Mapping[str, str] = field(default_factory=dict)
    path: tuple[str, ...] = ()
    """Folders of the sandbox to put before the rest of its PATH."""
    stdin: bytes = b""
    user: str | None = None
    credit: Credit | None = None
    """Extends the timeout."""
    warmth: PreloadPlan | None = None
    """Asks for a warm start. `Outcome.start` says whether it got one."""
    lasting: bool = False
    """In a Container, what the command leaves running lives on. For a task's own services, never an agent."""
    may_serve: bool = False
    """In a `ServerHost`, what it leaves running lives on if it left a server, until `end_servers`."""


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    """None if the command was stopped."""
    stdout: bytes
    stderr: bytes
    seconds: float
    stopped: Stop | None = None
    start: Literal["cold", "partly warm", "warm"] = "cold"
    """Partly warm: forked, but some package that the agent imports was not preloaded."""
    image: str | None = None
    """The digest of the image that it ran in."""
    cold_reason: str | None = None
    """Why a Python command that asked for a warm start did not get one, or got part of one."""
    servers: tuple[str, ...] = ()
    """Under `Command.may_serve`, where the processes that it left are listening."""

    @property
    def facts(self) -> dict[str, Any]:
        """For the trial's record."""
        facts = {"start": self.start, "image": self.image, "cold_reason": self.cold_reason}
        return {name: fact for name, fact in (facts | {"servers": [*self.servers]}).items() if fact}


class Box(Protocol):
    """One sandbox. Its files last until it closes. Its failures, unlike a command's, raise SandboxError."""

    def path(self, inside: str) -> str:
        """The path that a command must use: unchanged, unless the sandbox has no root of its own."""

    def url(self, door: str) -> str:
        """Where a command reaches one of `BoxSpec.doors`, as `http://127.0.0.1:PORT`."""

    async def run(self, command: Command) -> Outcome:
        """Runs a command to its end or to a limit. No process that it started survives it."""

    async def read(self, inside: str, limit: int) -> bytes | None:
        """Up to `limit` bytes of a regular file; None if there is none. No link leads out of the sandbox."""

    async def put(self, source: Path, inside: str) -> None:
        """Copies a file or folder in, replacing whatever is at that path."""

    async def get(self, inside: str, target: Path) -> None:
        """Copies a file or folder out, if it exists, within the disk limit. Links are kept, not followed."""


@runtime_checkable
class Container(Box, Protocol):
    """A sandbox made from an image, with what task formats for containers need besides."""

    workdir: str
    """The image's working folder."""

    async def merge(self, source: Path, inside: str) -> None:
        """As `put`, but keeps whatever else a folder at that path holds."""

    async def remove(self, inside: str) -> None: ...

    async def empty(self, *folders: str) -> None:
        """Leaves an empty folder that anyone may write to at each path, whatever was there."""

    async def pack(
        self, inside: str, exclude: Sequence[str], limit: int, service: str | None
    ) -> bytes | None:
        """A file or folder of the sandbox or of a service, as a tar archive. None if there is none."""

    async def unpack(self, packed: bytes, inside: str, exclude: Sequence[str]) -> None:
        """Puts what `pack` gave at a path, without the links that lead out of it."""

    async def run_in(self, service: str, command: Command) -> None:
        """Runs a command in another service of the Compose file, and waits for it or for its timeout."""

    async def connect(self, network: bool) -> None:
        """Turns the network on or off, for the services too."""


@runtime_checkable
class ServerHost(Protocol):
    """A container that honours `Command.may_serve`."""

    async def end_servers(self) -> None:
        """Kills all that the latest such command left running."""


@dataclass(frozen=True)
class Capabilities:
    """What a kind of sandbox can do. The defaults hold for one that declares nothing."""

    isolated: bool = False
    """Commands reach only the files and ports that `BoxSpec` gives them. A subclass must declare it again."""
    images: bool = True
    """It runs `BoxSpec.image`."""
    host_programs: bool = False
    """Commands can run this machine's programs, once they are mounted."""
    services: bool = True
    """It runs an image that is a Compose file."""


class Sandbox(Protocol):
    """A kind of sandbox, whose `open` makes one `Box`. Built with no arguments, closed when the experiment ends.

    The class may set the attribute `capabilities` to a `Capabilities`.
    """

    name: str

    async def check(self) -> None:
        """Raises a SandboxError that names the fix if no sandbox can be made on this machine."""

    async def runtime(self) -> Runtime: ...

    def open(self, spec: BoxSpec) -> AbstractAsyncContextManager[Box]: ...

    async def close(self) -> None: ...


# Released names.
Door = ConnectionHandler
Warmth = PreloadPlan
