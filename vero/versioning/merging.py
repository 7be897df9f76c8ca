"""Combines the changes that two commits made to the same files."""

from collections.abc import Container
from pathlib import Path

from vero.system.errors import Refusal
from vero.system.temporary import temporary_folder
from vero.system.text import first_few
from vero.versioning.command import Git, GitFailed
from vero.versioning.files import LINK, File, Files, changed_paths


def merge_files(git: Git, base: Files, ours: Files, theirs: Files, lists: Container[str] = ()) -> Files:
    """`ours`, with what `theirs` changed since `base`. In the files `lists`, the lines that either added are kept.

    Raises a `Refusal` with the code `conflict` if both changed the same lines.
    """
    merged, conflicts = dict(ours), []
    for path in changed_paths(base, theirs):
        old, mine, other = base.get(path), ours.get(path), theirs.get(path)
        if mine == other:
            continue
        if mine == old and other is None:
            del merged[path]
        elif file := other if mine == old else _merge_file(git, old, mine, other, path in lists):
            merged[path] = file
        else:
            conflicts.append(path)
    conflicts += {str(folder) for path in merged for folder in Path(path).parents} & merged.keys()
    if conflicts:
        raise Refusal(f"Both commits change the same part of {first_few(sorted(conflicts))}.", "conflict")
    return merged


def _merge_file(
    git: Git, old: File | None, mine: File | None, other: File | None, union: bool
) -> File | None:
    if not (old and mine and other) or LINK in (old.mode, mine.mode, other.mode):
        return None
    with temporary_folder() as folder:
        paths = [Path(folder, name) for name in ("mine", "old", "other")]
        for path, file in zip(paths, (mine, old, other), strict=True):
            path.write_bytes(file.content)
        try:
            content = git.run("merge-file", "--stdout", *(["--union"] if union else []), *map(str, paths))
        except GitFailed:  # A conflict, or a binary file.
            return None
    if union:
        content = b"".join(dict.fromkeys(line + b"\n" for line in content.splitlines()))
    return File(content, other.mode if mine.mode == old.mode else mine.mode)
