"""What a bubblewrap sandbox sees of the host: the system's folders, and programs from elsewhere, read-only."""

import functools
import os
import posixpath
import shutil
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vero.sandbox.host.inside.kernel import BOX_USER
from vero.sandbox.host.scratch import Scratch, open_to_all
from vero.sandbox.protocol import HOME, Mount
from vero.system.errors import SandboxError
from vero.system.home import Home, cache_folder, content_folder

PROGRAMS = "/vero/programs"

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "protocols", "services", "mime.types"),
    *("ssl/openssl.cnf", "crypto-policies", "fonts", "java", "java-*", "maven/m2.conf", "maven/logging"),
)
_CERTIFICATES = (
    "ssl/certs",
    "ssl/cert.pem",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/ca-trust",
    "ca-certificates",
)
"""Shown only where a host can be reached: an SDK parses them all, which takes longer than a trial."""
_NETWORK_SETTINGS = ("resolv.conf", "hosts", "gai.conf")
_OWN_SETTINGS = {
    "passwd": f"agent:x:{BOX_USER}:{BOX_USER}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": f"agent:x:{BOX_USER}:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost box\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def is_system(path: Path) -> bool:
    """Whether every sandbox sees this path of the host, where it is on the host."""
    return any(path.is_relative_to(mount.target) for mount in _system_mounts())


def system_folders() -> list[Path]:
    """The folders of the host that every sandbox sees."""
    return [mount.source for mount in _system_mounts() if mount.source.is_dir()]


class HostView:
    """Builds the mount arguments of bwrap."""

    def __init__(self, scratch: Scratch) -> None:
        self._settings = scratch.folder / "settings" / "etc"
        self._settings.mkdir(parents=True)
        for name, text in _OWN_SETTINGS.items():
            (self._settings / name).write_text(text)
        open_to_all(self._settings.parent)
        self._programs = Mount(scratch.programs, PROGRAMS)
        self._private = {os.path.realpath(path) for path in (scratch.folder, *_veros_own())}

    def arguments(
        self, mounts: Sequence[Mount], hidden: Iterable[Path], network: bool, tls: bool
    ) -> list[str]:
        """The system's folders, then `mounts` from the outermost in. Any that is not `read` is writable."""
        settings = {name: self._settings / name for name in _OWN_SETTINGS}
        from_host = (*(_NETWORK_SETTINGS if network else ()), *(_CERTIFICATES if tls else ()))
        settings |= {name: path for name in from_host if (path := Path("/etc", name)).exists()}
        own = [self._programs, *(Mount(source, f"/etc/{name}") for name, source in settings.items())]
        private = {*self._private, *map(os.path.realpath, hidden)}
        steps = [(mount.target, _bind(mount)) for mount in (*_system_mounts(), *own, *mounts)]
        masks = [mask for mount in (*_system_mounts(), *mounts) for mask in _masks(mount, private)]
        arguments = [*_system_links(), "--proc", "/proc", "--dev", "/dev"]
        for target, step in sorted([*masks, *steps], key=lambda step: len(step[0])):
            # Left to itself, bubblewrap may close the folders on the way to all but root.
            arguments += ["--dir", posixpath.dirname(target), *step]
        for folder in (*(target for target, step in masks if step[0] == "--tmpfs"), "/dev", "/"):
            arguments += ["--remount-ro", folder]
        return arguments


def _bind(mount: Mount) -> list[str]:
    return ["--ro-bind" if mount.mode == "read" else "--bind", str(mount.source.absolute()), mount.target]


def _masks(mount: Mount, private: set[str]) -> Iterator[tuple[str, list[str]]]:
    source = posixpath.join(os.path.realpath(mount.source), "")
    beneath = {path for name in private if name.startswith(source) and (path := Path(name)).exists()}
    for path in sorted(beneath):
        if beneath.isdisjoint(path.parents):
            target = str(mount.target / path.relative_to(source))
            yield target, ["--tmpfs", target] if path.is_dir() else ["--ro-bind", os.devnull, target]


@functools.cache
def _system_mounts() -> list[Mount]:
    folders = [path for name in _SYSTEM if (path := Path("/", name)).is_dir() and not path.is_symlink()]
    for prefix in (Path(sys.base_prefix), Path(sys.base_prefix).resolve()):
        if not any(prefix.is_relative_to(folder) for folder in folders):
            # Not the whole of it: a prefix such as ~/.local or a conda base holds much besides Python.
            parts = (prefix / name for name in ("bin", "lib", "lib64", "include"))
            folders += filter(Path.is_dir, parts)
    settings = [path for pattern in _SETTINGS for path in Path("/etc").glob(pattern) if path.exists()]
    return [Mount(path, str(path)) for path in (*folders, *settings)]


@functools.cache
def _system_links() -> list[str]:
    links = [path for name in _SYSTEM if (path := Path("/", name)).is_symlink()]
    return [word for link in links for word in ("--symlink", str(link.readlink()), str(link))]


def _veros_own() -> list[Path]:
    packages = [*site.getsitepackages(), *site.getsitepackages([sys.base_prefix])[:1]]
    content = [content_folder(name) for name in ("target_agents", "bench_suites", "optimizers")]
    package = Path(__file__).parents[2]
    return [*map(Path, packages), package, *content, cache_folder(), *Home.locate().private_paths()]


_BESIDE_BIN = (
    "bin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "conf",
    "pkg",
    "src",
    "go.env",
    "VERSION",
    "release",
)
"""The parts of an installation that its programs read. The folder above may hold anything, keys too."""


@dataclass(frozen=True)
class Programs:
    mounts: tuple[Mount, ...]
    """For `BoxSpec.mounts`. Each keeps the path that it has on the host."""
    path: tuple[str, ...]
    """For `Command.path`."""


def host_programs(wanted: Iterable[str | Path]) -> Programs:
    """Each is a program, by name or path, or a folder to show whole. A missing one is a SandboxError."""
    shown: list[Path] = []
    path: list[Path] = []
    for item in wanted:
        if isinstance(item, Path) and item.is_dir():
            folder = item.absolute()
            shown.append(folder)
            path += [inner for name in ("bin", "node_modules/.bin") if (inner := folder / name).is_dir()]
        elif found := shutil.which(item):
            program = Path(found).absolute()
            shown += _installation(program.resolve())
            shown.append(program.parent if program.is_symlink() else program)
            path.append(program.parent)
        else:
            raise SandboxError(f"'{item}' is not on this machine's PATH. Install it, or give its full path.")
    outermost = {part for part in shown if set(shown).isdisjoint(part.parents) and not is_system(part)}
    mounts = tuple(Mount(part, str(part)) for part in sorted(outermost))
    return Programs(mounts, tuple(dict.fromkeys(map(str, path))))


def _installation(program: Path) -> list[Path]:
    if packages := [folder for folder in program.parents if folder.name == "node_modules"]:
        return [packages[-1]]
    if program.parent.name == "bin":
        return [part for name in _BESIDE_BIN if (part := program.parent.parent / name).exists()]
    return [program]
