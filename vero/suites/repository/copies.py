"""Finds other copies of the code that a task's fix changes, such as a later release that is installed or vendored.

A copy is known by its content: a file of the same name that shares many of its lines with the fixed file.
"""

import functools
import os
import posixpath
import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vero.versioning.patches import Changes

CODE_SUFFIXES = (
    *(".py", ".pyx", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".go", ".rs"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".java", ".kt", ".scala", ".cs", ".rb", ".php", ".pl", ".pm"),
    *(".swift", ".ex", ".erl", ".hs", ".ml", ".clj", ".lua", ".dart", ".zig", ".jl", ".r", ".sh", ".vue"),
)
ARCHIVES = (".whl", ".egg", ".zip", ".pyz")
MANIFESTS = ("package.json", "go.mod", "Cargo.toml", "pyproject.toml", "setup.py")
MAX_FILE_BYTES = 2_000_000

_SHORTEST_LINE = 20
_FEWEST_SHARED = 3
_LEAST_SHARE = 0.3
_COMMONPLACE = (b"#", b"//", b"/*", b"*", b"import ", b"from ", b"use ")
_INDEXING = threading.Lock()


def telling_lines(content: bytes) -> frozenset[bytes]:
    """The lines that are unlikely to be in a file by chance."""
    lines = map(bytes.strip, content.splitlines())
    return frozenset(it for it in lines if len(it) >= _SHORTEST_LINE and not it.startswith(_COMMONPLACE))


@dataclass(frozen=True)
class FixedFile:
    path: PurePosixPath
    lines: frozenset[bytes]
    added: frozenset[bytes]
    removed: frozenset[bytes]

    def is_copied_in(self, content: bytes) -> bool:
        """Whether `content` is some version of this file, older or newer."""
        shared = len(self.lines & telling_lines(content))
        return shared >= max(_LEAST_SHARE * len(self.lines), _FEWEST_SHARED)

    def is_fixed_in(self, content: bytes) -> bool:
        lines = telling_lines(content)
        shows_fix = bool(self.added & lines) if self.added else not (self.removed and self.removed <= lines)
        return shows_fix and self.is_copied_in(content)

    def installation(self, copy: PurePosixPath, exists: Callable[[PurePosixPath], bool]) -> PurePosixPath:
        """The whole package that a copy belongs to, since its other files may describe the fix."""
        top = copy
        for name in reversed(self.path.parent.parts):
            if top.parent.name != name:
                return top
            top = top.parent
        return top.parent if any(exists(top.parent / name) for name in MANIFESTS) else top


def fixed_files(gold: Changes) -> tuple[FixedFile, ...]:
    found = []
    for path, change in gold.items():
        if change.after and path.endswith(CODE_SUFFIXES):
            before = telling_lines(change.before.content if change.before else b"")
            after = telling_lines(change.after.content)
            found.append(FixedFile(PurePosixPath(path), after, after - before, before - after))
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def copies_under(root: Path, fixed: tuple[FixedFile, ...], only_fixed: bool = False) -> tuple[Path, ...]:
    """The packages, files and archives below a folder of this machine that hold a copy."""
    with _INDEXING:
        folders, archives = _index(root)
    found: set[Path] = set()
    for file in fixed:
        matches = file.is_fixed_in if only_fixed else file.is_copied_in
        for path in (Path(folder, file.path.name) for folder in folders.get(file.path.name, ())):
            if matches(_read(path)):
                whole = Path(file.installation(PurePosixPath(path), os.path.exists))
                found.add(whole if root in whole.parents else path)
                found.update(path.parent.glob(f"__pycache__/{path.stem}.*.pyc"))
        found.update(it for it in archives.get(file.path.name, ()) if any(map(matches, members(it, file))))
    return tuple(sorted(path for path in found if found.isdisjoint(path.parents)))


def members(archive: Path, file: FixedFile) -> Iterator[bytes]:
    """The files of a zip archive that have this file's name."""
    with (
        suppress(OSError, zipfile.BadZipFile, RuntimeError, NotImplementedError),
        zipfile.ZipFile(archive) as zipped,
    ):
        for member in zipped.infolist():
            if posixpath.basename(member.filename) == file.path.name and member.file_size <= MAX_FILE_BYTES:
                yield zipped.read(member)


@functools.lru_cache(maxsize=256)
def _index(root: Path) -> tuple[dict[str, list[str]], dict[str, set[Path]]]:
    """By the name of a file of code: the folders that have one, and the archives."""
    folders: dict[str, list[str]] = defaultdict(list)
    archives: dict[str, set[Path]] = defaultdict(set)
    for folder, _, names in os.walk(root):
        for name in names:
            if name.endswith(CODE_SUFFIXES):
                folders[name].append(folder)
            elif name.endswith(ARCHIVES):
                for inner in _names_in(Path(folder, name)):
                    archives[inner].add(Path(folder, name))
    return folders, archives


def _names_in(archive: Path) -> Iterable[str]:
    with suppress(OSError, zipfile.BadZipFile, NotImplementedError):
        if archive.is_file():
            with zipfile.ZipFile(archive) as zipped:
                return {posixpath.basename(it) for it in zipped.namelist() if it.endswith(CODE_SUFFIXES)}
    return ()


def _read(path: Path) -> bytes:
    with suppress(OSError):
        if not path.is_symlink() and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return path.read_bytes()
    return b""
