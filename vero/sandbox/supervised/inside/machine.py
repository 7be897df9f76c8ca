"""Makes one of E2B's virtual machines as like a container as its root user can.

Usage: machine.py restore | describe | supervise READ_ONLY_FOLDER...
"""

import binascii
import ctypes
import json
import os
import pwd
import re
import sys
from contextlib import suppress
from pathlib import Path

from .frames import CHUNK
from .supervisor import main
from .worker import prctl

RECORDS = "/.vero-image"
"""What the image was like before E2B finished its template."""
OPENED = ("/usr/local", "/code")
"""E2B lets everyone write to these."""
_ADDED_PATH = ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ADDED_VARIABLES = re.compile("E2B_.*|USER|LOGNAME|PWD|OLDPWD|SHLVL|_")

_NEW_MOUNTS, _NEW_IPC, _NEW_PROCESSES = 0x20000, 0x8000000, 0x20000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_DROP_CAPABILITY = 24
_DOCKER_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
_LIBC = ctypes.CDLL(None, use_errno=True)


def restore() -> None:
    """E2B leaves every user ways to become root: empty passwords, sudo, and programs that anyone may replace."""
    listed = Path(RECORDS, "modes").read_text(errors="surrogateescape")
    modes = {path: int(mode, 8) for mode, path in re.findall(r"^([0-7]+) (/.*)$", listed, re.MULTILINE)}
    for top in map(Path, OPENED):
        for path in [top, *top.rglob("*")]:
            if path.exists() and not path.is_symlink():
                path.chmod(modes.get(str(path), 0o755))
    for name, pattern, replacement in (
        ("/etc/shadow", rb"^([^:\n]+)::", rb"\1:*:"),
        ("/etc/passwd", rb"^([^:\n]+)::", rb"\1:*:"),
        ("/etc/sudoers", rb"^user ALL=\(ALL:ALL\) NOPASSWD: ALL$", b""),
    ):
        with suppress(FileNotFoundError):
            Path(name).write_bytes(re.sub(pattern, replacement, Path(name).read_bytes(), flags=re.MULTILINE))


def describe() -> None:
    """Prints the image's user, folder and variables, which E2B gives only to the steps of a build."""
    user, workdir, variables = (
        Path(RECORDS, name).read_text(errors="replace") for name in ("user", "workdir", "variables")
    )
    pairs = (entry.split("=", 1) for entry in variables.split("\0") if "=" in entry)
    env = {name: value for name, value in pairs if not _ADDED_VARIABLES.fullmatch(name)}
    if env.get("HOME") == pwd.getpwnam(user.strip()).pw_dir:
        del env["HOME"]
    env["PATH"] = env["PATH"].removesuffix(_ADDED_PATH)
    print(json.dumps({"user": user.strip(), "workdir": workdir.removesuffix("\n"), "env": env}))


def _checked(result: int, action: str) -> None:
    if result:
        sys.exit(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(os.fsencode, (source, target, kind))
    _checked(_LIBC.mount(*names, ctypes.c_ulong(flags), None), f"mount {target}")


def _enclose(read_only: list[str]) -> None:
    _mount("none", "/", "", _RECURSIVE | _PRIVATE)
    _mount("proc", "/proc", "proc", 0)
    for folder in ("/proc/sys", *read_only):
        _mount(folder, folder, "", _BIND)
        _mount(folder, folder, "", _BIND | _REMOUNT | _READ_ONLY)
    # What systemd starts would outlive the command that asked for it.
    for folder in filter(os.path.isdir, ("/run/systemd", "/run/dbus")):
        _mount("tmpfs", folder, "tmpfs", _READ_ONLY)
    for capability in set(range(64)) - _DOCKER_CAPABILITIES:
        prctl(_DROP_CAPABILITY, capability)


def supervise(*read_only: str) -> None:
    """Runs the supervisor as the first process of new namespaces. The SDK reads output as text, so it is encoded."""
    _checked(_LIBC.unshare(_NEW_MOUNTS | _NEW_IPC | _NEW_PROCESSES), "make namespaces")
    ours, theirs = os.pipe()
    if (supervisor := os.fork()) == 0:
        os.dup2(theirs, 1)
        os.close(ours)
        os.close(theirs)
        _enclose(sorted(read_only))
        main()
    os.close(theirs)
    while data := os.read(ours, CHUNK):
        sys.stdout.buffer.write(binascii.b2a_base64(data))
        sys.stdout.buffer.flush()
    sys.exit(os.waitpid(supervisor, 0)[1] != 0)


if __name__ == "__main__":
    {"restore": restore, "describe": describe, "supervise": supervise}[sys.argv[1]](*sys.argv[2:])
