"""Tells whether a worktree holds anything that would be lost with it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from vero.system.errors import VeroError
from vero.versioning.files import LEFT_BY_TOOLS, read_files
from vero.versioning.mirror import Commit, Worktree
from vero.versioning.objects import list_tree


def unsaved_edits(worktree: Worktree, commits: Sequence[Commit]) -> list[str]:
    """Where it differs from the nearest of `commits`, ignored files too, and any other commit that was made there.

    One file at a time is in memory.
    """
    try:
        files = {path: _entry(worktree.folder, path) for path in _paths(worktree.folder)}
    except (OSError, VeroError):
        return ["files that cannot be read"]
    edits = sorted(files)
    for commit in reversed(commits):
        saved = {path: entry[:2] for path, entry in list_tree(worktree.mirror.git, commit.commit).items()}
        changed = sorted(path for path in files.keys() | saved.keys() if files.get(path) != saved.get(path))
        if not (edits := min(edits, changed, key=len)):
            break
    return edits + _own_refs(worktree.git_folder, commits) + _logged_commits(worktree, commits)


def _paths(root: Path) -> list[str]:
    found, waiting = [], [""]
    while waiting:
        prefix = waiting.pop()
        for entry in list(os.scandir(root / prefix)):
            path = prefix + entry.name
            if LEFT_BY_TOOLS.match_file(path) or (path == ".git" and entry.is_file()):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{path}/")
            elif entry.is_symlink() or entry.is_file():
                found.append(path)
    return found


def _entry(root: Path, path: str) -> tuple[str, str] | None:
    return (file.mode, file.blob) if (file := read_files(root, [path]).get(path)) else None


def _own_refs(git_folder: Path, commits: Sequence[Commit]) -> list[str]:
    """What someone made there with `git commit` or `git stash`."""
    known = {each.commit for each in commits}
    refs = [git_folder / "HEAD", git_folder / "packed-refs", *git_folder.glob("refs/**/*")]
    return [
        f"git's {ref.relative_to(git_folder)}"
        for ref in refs
        if ref.is_file()
        for line in ref.read_text(errors="replace").splitlines()
        if not line.startswith(("ref:", "#")) and line[:40] not in known
    ]


def _logged_commits(worktree: Worktree, commits: Sequence[Commit]) -> list[str]:
    """Each evaluation moves the branch to vero's commit, and leaves what `git commit` made in the reflog alone."""
    if not (log := worktree.git_folder / "logs" / "HEAD").is_file():
        return []
    logged = list(dict.fromkeys(re.findall(r"(?m)^\w{40} ([0-9a-f]{40}) ", log.read_text(errors="replace"))))
    # The mirror's git reads them, so that nothing runs under the worktree's own configuration.
    trees = worktree.mirror.git.text(
        "cat-file",
        "--batch-check=%(objectname)",
        stdin="".join(f"{name}^{{tree}}\n" for name in logged).encode(),
        env={"GIT_OBJECT_DIRECTORY": str(worktree.git_folder / "objects")},
    )
    saved = {each.tree for each in commits}
    return [
        f"git's commit {name[:8]}"
        for name, tree in zip(logged, trees.splitlines(), strict=True)
        if tree not in saved and not tree.endswith(" missing")
    ]
