"""A private Docker engine with stand-in images, for tests and benchmarks on a machine with no registry.

    python -m tools.docker_engine start DIR     prints the DOCKER_HOST to export
    python -m tools.docker_engine stop DIR
    python -m tools.docker_engine cache         makes the images' root folders ahead, which takes minutes

It needs root, and Debian's docker.io, busybox-static and debootstrap. It has no bridge and sets no firewall
rule, so its containers reach nothing unless they are put on the host's network.
"""

import argparse
import fcntl
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
import psutil
from filelock import FileLock

from vero.system.home import cache_folder

BUSYBOX = "vero-stand-in:busybox"
"""A static shell and its tools: no Python, no bash and no C library."""
DEBIAN = "vero-stand-in:debian"
"""Debian 12 with bash, apt and Python 3.11."""
STANDS_IN_FOR = ("debian:bookworm-slim", "python:3.11-slim")

_START_SECONDS = 90
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class NoEngine(Exception):
    """This machine cannot run a private engine."""


def _program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:{_PATH}")
    if found is None or os.geteuid() != 0:
        raise NoEngine(f"a private Docker engine needs root and {name}")
    return found


def _fill_busybox(root: Path) -> None:
    busybox = _program("busybox")
    for name in ("bin", "etc", "root", "tmp", "usr/bin"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    shutil.copy(busybox, root / "bin/busybox")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("/bin/busybox")


def _fill_debian(root: Path) -> None:
    packages = "--include=python3,ca-certificates"
    command = [_program("debootstrap"), "--variant=minbase", packages, "bookworm", str(root)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for archive in (root / "var/cache/apt/archives").glob("*.deb"):
        archive.unlink()
    (root / "usr/local/bin/python").symlink_to("/usr/bin/python3")


_ROOTS = {BUSYBOX: _fill_busybox, DEBIAN: _fill_debian}


def cached_root(image: str) -> Path:
    archive = cache_folder("stand-ins") / f"{image.partition(':')[2]}.tar"
    with FileLock(archive.with_suffix(".lock")):
        if not archive.exists():
            with (
                tempfile.TemporaryDirectory() as root,
                tarfile.open(archive.with_suffix(".part"), "w") as tar,
            ):
                Path(root).chmod(0o755)
                _ROOTS[image](Path(root))
                tar.add(root, ".")
            archive.with_suffix(".part").rename(archive)
    return archive


def import_stand_ins(client: docker.DockerClient) -> None:
    for image in _ROOTS:
        if not client.images.list(image):
            repository, tag = image.split(":")
            changes = [f"ENV PATH={_PATH}", 'CMD ["sh"]']
            client.api.import_image(str(cached_root(image)), repository, tag, changes=changes)


def _daemon(folder: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((folder / "pid").read_text()))
        return process if str(folder / "pid") in process.cmdline() else None
    return None


def _connect(host: str, daemon: subprocess.Popen[bytes], log: Path) -> docker.DockerClient:
    deadline = time.monotonic() + _START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(host, timeout=600)
        time.sleep(0.1)
    daemon.terminate()
    raise NoEngine(f"dockerd did not start: {log.read_text()[-2000:]}")


def start(folder: Path) -> str:
    """Starts an engine that keeps everything in `folder`, unless it is running. Gives its DOCKER_HOST."""
    host = f"unix://{folder}/docker.sock"
    if _daemon(folder):
        return host
    folder.mkdir(parents=True, exist_ok=True)
    places = ["--data-root", folder / "data", "--exec-root", folder / "exec", "--pidfile", folder / "pid"]
    apart = [
        "--bridge=none",
        "--iptables=false",
        "--ip6tables=false",
        "--ip-forward=false",
        "--ip-masq=false",
    ]
    with (folder / "log").open("wb") as log:
        daemon = subprocess.Popen(
            [_program("dockerd"), "--host", host, *places, *apart],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    with closing(_connect(host, daemon, folder / "log")) as client:
        import_stand_ins(client)
        for name in STANDS_IN_FOR:
            client.images.get(DEBIAN).tag(name)
    return host


def stop(folder: Path) -> None:
    """Stops the engine in `folder` and deletes all that it held."""
    if daemon := _daemon(folder):
        daemon.terminate()
        # Another test worker may have started it, and it stays a zombie until that one exits.
        deadline = time.monotonic() + _START_SECONDS
        with suppress(psutil.NoSuchProcess):
            while daemon.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.1)
    for mount in psutil.disk_partitions(all=True):
        if Path(mount.mountpoint).is_relative_to(folder):
            subprocess.run(["umount", "--lazy", mount.mountpoint], check=False)
    for name in ("data", "exec"):
        shutil.rmtree(folder / name, ignore_errors=True)


@contextmanager
def engine(folder: Path) -> Iterator[str]:
    """The engine that DOCKER_HOST names, or else a private one that stops when its last user leaves."""
    if host := os.environ.get("DOCKER_HOST"):
        with (
            FileLock(cache_folder("stand-ins") / "import.lock"),
            closing(docker.from_env(timeout=600)) as client,
        ):
            import_stand_ins(client)
        yield host
        return
    folder.mkdir(parents=True, exist_ok=True)
    turn = FileLock(folder / "turn")
    with (folder / "users").open("w") as users:
        try:
            with turn:
                fcntl.flock(users, fcntl.LOCK_SH)
                host = start(folder)
            yield host
        finally:
            with turn, suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_UN)
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stop(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["start", "stop", "cache"])
    parser.add_argument("folder", nargs="?", type=lambda name: Path(name).resolve())
    arguments = parser.parse_args()
    if arguments.action == "cache":
        print(*map(cached_root, _ROOTS), sep="\n")
    elif arguments.folder is None:
        parser.error(f"{arguments.action} needs the engine's folder")
    elif arguments.action == "start":
        print(start(arguments.folder))
    else:
        stop(arguments.folder)


if __name__ == "__main__":
    main()
