"""Moves a file or a folder as a tar stream with one root, never following a link on either side."""

import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO

_ROOT = "root"
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_LONGEST_PATH = 1000
"""Within what every system allows. Anything deeper is left out."""


def _excluded(name: str, patterns: Sequence[str]) -> bool:
    """As with `tar --exclude`, a pattern may match any run of a path's parts."""
    padded = f"/{name}/"
    return any(fnmatchcase(padded, f"*/{pattern.removeprefix('./').strip('/')}/*") for pattern in patterns)


def walk(root: Path, exclude: Sequence[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Everything at `root`, each folder before its content. The root's own name is empty."""
    pending = [""]
    while pending:
        name = pending.pop()
        path = f"{root}/{name}" if name else str(root)
        try:
            status = os.lstat(path)
            children = os.listdir(path) if stat.S_ISDIR(status.st_mode) else []  # noqa: PTH208
        except OSError as error:
            if error.errno in _OUT_OF_REACH:
                continue
            raise
        yield name, status
        paths = (f"{name}/{child}" if name else child for child in sorted(children, reverse=True))
        pending.extend(child for child in paths if not _excluded(child, exclude))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def archive(root: Path, names: Iterable[str], stream: IO[bytes], root_name: str = _ROOT) -> None:
    """Writes the files, folders and links among `names`, as root's."""
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT) as tar:
        for name in names:
            with suppress(FileNotFoundError):
                path, member = root / name, tarfile.TarInfo(f"{root_name}/{name}".rstrip("/"))
                status = path.lstat()
                member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
                if stat.S_ISREG(status.st_mode):
                    member.size = status.st_size
                    with os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                        tar.addfile(member, file)
                elif stat.S_ISDIR(status.st_mode):
                    member.type = tarfile.DIRTYPE
                    tar.addfile(member)
                elif stat.S_ISLNK(status.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
                    tar.addfile(member)


def extract(stream: IO[bytes], root: Path, exclude: Sequence[str] = ()) -> list[Path]:
    """Writes over what is at `root`, keeping its folders. Gives the paths that it made."""
    root.parent.mkdir(parents=True, exist_ok=True)
    root = root.parent.resolve() / root.name
    made = []
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts[1:]
            path = root.joinpath(*parts)
            if ".." in parts or len(bytes(path)) > _LONGEST_PATH or _excluded("/".join(parts), exclude):
                continue
            if os.path.realpath(path.parent) == str(path.parent) and _write(tar, member, path):
                made.append(path)
    return made


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> bool:
    if member.isdir() and path.is_dir() and not path.is_symlink():
        return False
    remove(path)
    if member.isdir():
        path.mkdir()
        path.chmod(member.mode & 0o777 | 0o700)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif member.isfile() and (content := tar.extractfile(member)):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o777 | 0o400)
        os.utime(path, (member.mtime, member.mtime))
    else:
        return False
    return True
