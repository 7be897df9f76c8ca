"""The machines and builds of the E2B stand-in: Linux namespaces on an overlay, in place of virtual machines.

A build does what E2B's builder does where vero could tell: it keeps only an image's files and variables, runs
each step in a login shell, and ends by giving every user ways to become root. No machine has a network.
"""

import asyncio
import os
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from tools.docker_engine import DEBIAN, STANDS_IN_FOR, cached_root

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """
set -e
[ "$3" = 0 ] || mount -t tmpfs -o "size=$3m" disk "$1"
cd "$1"
mkdir upper work root
mount -t overlay -o "lowerdir=$2,upperdir=$1/upper,workdir=$1/work" root "$1/root"
cd "$1/root"
mount -t proc proc proc
mount -t tmpfs dev dev
cp -a /dev/null /dev/zero /dev/random /dev/urandom dev
ln -s /proc/self/fd dev/fd
n=0; for name in stdin stdout stderr; do ln -s /proc/self/fd/$n dev/$name; n=$((n + 1)); done
mkdir dev/shm
mount -t tmpfs shm dev/shm
busybox ip link set lo up
pivot_root . mnt
umount -l /mnt
echo up
read -r _
"""
_PROVISION = "passwd -d root && useradd -m -s /bin/bash user && echo '127.0.0.1 localhost' > /etc/hosts"
_FINISH = """
passwd -d user && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >> /etc/sudoers
mkdir -p /code && chmod -R 777 /usr/local /code
"""


class BuildFailed(Exception):
    pass


class Machine:
    """It ends when this process does."""

    def __init__(self, folder: Path, holder: asyncio.subprocess.Process) -> None:
        self.folder, self._holder = folder, holder
        self._first = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())

    @classmethod
    async def boot(cls, parent: Path, layers: tuple[Path, ...], disk_mb: int = 0) -> "Machine":
        """With no `disk_mb`, what it writes stays in `folder`/upper."""
        folder = Path(tempfile.mkdtemp(dir=parent))
        holder = await asyncio.create_subprocess_exec(
            *("unshare", "--mount", "--pid", "--net", "--ipc", "--uts", "--fork", "sh", "-c", _BOOT, "boot"),
            *(str(folder), ":".join(map(str, layers)), str(disk_mb)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
            start_new_session=True,
        )
        if await holder.stdout.readline() != b"up\n":
            raise RuntimeError("a machine did not boot")
        return cls(folder, holder)

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._first}/root/{inside}")

    def account(self, user: str) -> list[str] | None:
        rows = (line.split(":") for line in self.path("etc/passwd").read_text().splitlines())
        return next((row for row in rows if row[0] == user), None)

    async def start(self, arguments, user, cwd, env, **streams) -> asyncio.subprocess.Process:
        name, _, uid, gid, _, home, _ = self.account(user)
        given = {"PATH": PATH, "HOME": home, "USER": name, "LOGNAME": name, "E2B_SANDBOX": "true", **env}
        return await asyncio.create_subprocess_exec(
            *("nsenter", "-t", str(self._first), "-m", "-p", "-n", "-i", "-u", "-S", uid, "-G", gid),
            *("/usr/bin/env", "-i", "-C", cwd or home, *(f"{key}={value}" for key, value in given.items())),
            *arguments,
            env={"PATH": PATH},
            start_new_session=True,
            **streams,
        )

    async def stop(self) -> None:
        """Returns when all its processes are dead."""
        self._holder.stdin.close()
        await self._holder.wait()


@dataclass(frozen=True)
class Disk:
    """What a build makes: its layers, the newest first, and what its next step would run with."""

    layers: tuple[Path, ...]
    user: str = "user"
    workdir: str | None = None
    env: dict[str, str] = field(default_factory=dict)


def image_root(name: str) -> Path:
    if name not in (DEBIAN, *STANDS_IN_FOR):
        raise BuildFailed(f"image '{name}' was not found in its registry")
    archive = cached_root(DEBIAN)
    root, draft = archive.with_suffix(""), archive.with_suffix(".draft")
    with FileLock(archive.with_suffix(".lock")):
        if not root.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            subprocess.run(["tar", "-xf", archive, "-C", draft], check=True)
            draft.rename(root)
    return root


class Builder:
    def __init__(self, folder: Path, uploads: Path, log: list[str]) -> None:
        self._folder, self._uploads, self._log = folder, uploads, log

    async def build(self, base: Disk | str, steps: list[dict], ready: str | None) -> Disk:
        fresh = isinstance(base, str)
        disk = Disk((await asyncio.to_thread(image_root, base),), env={"PATH": PATH}) if fresh else base
        self._machine = await Machine.boot(self._folder, disk.layers)
        try:
            if fresh:
                await self._run(_PROVISION)
            for step in steps:
                disk = await self._step(step, disk)
            await self._run(_FINISH)
            if ready:
                await self._run(ready, disk)
        finally:
            await self._machine.stop()
        return replace(disk, layers=(self._machine.folder / "upper", *disk.layers))

    async def _step(self, step: dict, disk: Disk) -> Disk:
        match step["type"], step["args"]:
            case "RUN", [script, *user]:
                await self._run(script, replace(disk, user=user[0] if user else disk.user))
            case "USER", [user]:
                await self._run(f"id -u {user} || useradd --create-home {user}")
                return replace(disk, user=user)
            case "WORKDIR", [folder]:
                folder = os.path.normpath(Path(disk.workdir or "/", folder))
                await self._run(
                    f'[ -d "{folder}" ] || {{ mkdir -p "{folder}" && chown {disk.user} "{folder}"; }}'
                )
                return replace(disk, workdir=folder)
            case "ENV", pairs if pairs and len(pairs) % 2 == 0:
                # The variables of earlier steps are not among those that a value may use.
                values = [await self._run(f'printf %s "{value}"') for value in pairs[1::2]]
                return replace(disk, env=disk.env | dict(zip(pairs[::2], values, strict=True)))
            case "COPY", [source, target, owner, mode] if step.get("filesHash"):
                await self._copy(step["filesHash"], source, target, owner or disk.user, mode, disk)
            case _:
                raise BuildFailed(f"unsupported step: {step}")
        return disk

    async def _copy(self, upload: str, source: str, target: str, owner: str, mode: str, disk: Disk) -> None:
        with suppress(FileNotFoundError), tarfile.open(self._uploads / upload, "r:gz") as tar:
            await asyncio.to_thread(tar.extractall, self._machine.path("tmp/unpack"), filter="tar")
        folder = source.partition("*")[0].rpartition("/")[0] if "*" in source else source
        entry, to = shlex.quote(f"/tmp/unpack/{folder}"), shlex.quote(target)
        parent = to if target.endswith("/") else f'"$(dirname {to})"'
        script = [
            f"chown -R {owner if ':' in owner else owner + ':'} {entry}",
            *([f"chmod -R {mode} {entry}"] if mode else []),
            f"if [ -d {entry} ]; then mkdir -p {to} && tar -cC {entry} . | tar -xC {to} --no-overwrite-dir; "
            f"else mkdir -p {parent} && mv {entry} {to}; fi",
            "rm -rf /tmp/unpack",
        ]
        await self._run(" && ".join(script), replace(disk, user="root"))

    async def _run(self, script: str, disk: Disk | None = None) -> str:
        disk = disk or Disk((), "root")
        env = {name: f"{value}:{PATH}" if name == "PATH" else value for name, value in disk.env.items()}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = await self._machine.start(
            ["/bin/bash", "-l", "-c", script], disk.user, disk.workdir, env, **streams
        )
        output = (await process.communicate())[0].decode(errors="replace")
        self._log += output.splitlines()
        if process.returncode:
            raise BuildFailed(f"failed to run command '{script}': exit status {process.returncode}")
        return output
