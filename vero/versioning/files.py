"""An agent's files as plain values, read from a folder that hostile code may be changing meanwhile.

git never looks at such a folder, so no hook, filter or nested repository planted there can run.
"""

import hashlib
import os
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from vero.system.errors import Refusal, VeroError

MAX_FILES = 20_000
MAX_BYTES = 200_000_000
MAX_DEPTH = 64

REGULAR, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"

_LEFT_BY_TOOLS = (".venv", "node_modules", "__pycache__", ".DS_Store", ".*_cache")
LEFT_BY_TOOLS = GitIgnoreSpec.from_lines(_LEFT_BY_TOOLS)
NEVER_KEPT = GitIgnoreSpec.from_lines(
    [
        *(".[gG][iI][tT]", ".vero", "experiments.db", "experiments.db-*"),
        *(".env", ".env.*", "!.env.example"),
        *_LEFT_BY_TOOLS,
    ]
)
"""git's and vero's state, files that hold API keys, and what tools leave behind."""


@dataclass(frozen=True)
class File:
    content: bytes
    mode: str = REGULAR

    @property
    def blob(self) -> str:
        return hashlib.sha1(b"blob %d\0%b" % (len(self.content), self.content)).hexdigest()

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


Files = dict[str, File]


def list_folder(root: Path, tracked: Collection[str] = ()) -> list[str]:
    """The paths under `root` that its .gitignore files do not ignore, and `tracked` ones regardless."""
    return sorted({*_walk(root, PurePosixPath(), []), *tracked})


def _walk(
    root: Path, folder: PurePosixPath, rules: list[tuple[PurePosixPath, GitIgnoreSpec]]
) -> Iterator[str]:
    if len(folder.parts) > MAX_DEPTH:
        raise _too_large(root, f"folders nested more than {MAX_DEPTH} deep")
    if ignore := _read(root, str(folder / ".gitignore")):
        rules = [(folder, GitIgnoreSpec.from_lines(ignore.text.splitlines())), *rules]
    for entry in list(os.scandir(root / folder)):
        path, slash = folder / entry.name, "/" if entry.is_dir(follow_symlinks=False) else ""
        matches = (spec.check_file(f"{path.relative_to(base)}{slash}").include for base, spec in rules)
        if NEVER_KEPT.match_file(path) or next((v for v in matches if v is not None), False):
            continue
        yield from _walk(root, path, rules) if slash else [str(path)]


def read_files(root: Path, paths: Collection[str]) -> Files:
    """Those of `paths` that are regular files or links."""
    check_size(root, len(paths), 0)
    files, size = {}, 0
    for path in paths:
        if file := _read(root, path):
            files[path] = file
            size += len(file.content)
            check_size(root, len(files), size)
    return files


def _open_parent(root: Path, path: str, opened: ExitStack, create: bool = False) -> int:
    """Opens each folder on the way without following links, so that no race leads out of `root`."""
    parent = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    opened.callback(os.close, parent)
    for folder in PurePosixPath(path).parent.parts:
        if create:
            with suppress(FileExistsError):
                os.mkdir(folder, dir_fd=parent)
                _chown_like_parent(folder, parent)
        parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        opened.callback(os.close, parent)
    return parent


def _chown_like_parent(name: str, parent: int) -> None:
    """Under root a sandbox has a user of its own, who must be able to edit what vero adds to its folder."""
    owner = os.fstat(parent)
    if owner.st_uid != os.geteuid():
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)


def replace_file(root: Path, path: str, file: File | None) -> None:
    """Writes one file of a worktree, or with None removes it."""
    target = PurePosixPath(path)
    if target.is_absolute() or ".." in target.parts or not target.name or NEVER_KEPT.match_file(target):
        raise Refusal(f"'{path}' is not a file of the agent. Give a path from the top of the worktree.")
    put_file(root, path, file)


def put_file(root: Path, path: str, file: File | None) -> None:
    """As `replace_file`, for a path that vero itself chose."""
    target = PurePosixPath(path)
    with ExitStack() as opened:
        parent = _open_parent(root, path, opened, create=True)
        if file is None:
            _remove(target.name, parent)
            return
        # No snapshot keeps a file of this name, and no reader sees half of the new one.
        partial = f".{uuid.uuid4().hex}_cache"
        opened.callback(_remove, partial, parent)
        if file.mode == LINK:
            os.symlink(os.fsdecode(file.content), partial, dir_fd=parent)
        else:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent), "wb") as made:
                made.write(file.content)
                os.fchmod(made.fileno(), 0o755 if file.mode == EXECUTABLE else 0o644)
        _chown_like_parent(partial, parent)
        os.rename(partial, target.name, src_dir_fd=parent, dst_dir_fd=parent)


def _remove(name: str, parent: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)


def _read(root: Path, path: str) -> File | None:
    name = PurePosixPath(path).name
    with ExitStack() as opened:
        try:
            parent = _open_parent(root, path, opened)
            status = os.lstat(name, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISLNK(status.st_mode):
            return File(os.fsencode(os.readlink(name, dir_fd=parent)), LINK)
        if not stat.S_ISREG(status.st_mode):
            return None
        check_size(root, 1, status.st_size)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        with os.fdopen(descriptor, "rb") as file:
            return File(file.read(status.st_size), EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR)


def write_files(root: Path, files: Files) -> None:
    """Fills a new folder."""
    root.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.mode == LINK:
            path.symlink_to(os.fsdecode(file.content))
        else:
            path.write_bytes(file.content)
            path.chmod(0o755 if file.mode == EXECUTABLE else 0o644)


def outward_links(files: Files) -> list[str]:
    """Links that may lead out of the folder. `..` after a name counts, since that name may be a link."""
    found = []
    for path, file in files.items():
        if file.mode == LINK:
            target = PurePosixPath(os.fsdecode(file.content))
            ups = len(list(takewhile(lambda part: part == "..", target.parts)))
            if target.is_absolute() or ".." in target.parts[ups:] or ups > path.count("/"):
                found.append(path)
    return found


def changed_paths(before: Files, after: Files) -> list[str]:
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def matching(patterns: Iterable[str], paths: Iterable[str]) -> set[str]:
    """The paths that match patterns written as in .gitignore."""
    spec = GitIgnoreSpec.from_lines(patterns)
    return {path for path in paths if spec.match_file(path)}


def check_size(root: Path, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise _too_large(root, f"more than {MAX_FILES:,} files")
    if size > MAX_BYTES:
        raise _too_large(root, f"more than {MAX_BYTES // 1_000_000} MB")


def _too_large(root: Path, what: str) -> VeroError:
    return VeroError(
        f"{root} holds {what}, the limit for an agent. List the rest in its .gitignore.", "too_large"
    )
