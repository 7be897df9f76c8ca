"""vero's private repository of agents, and the worktrees that optimizers edit. It never holds the user's history.

A worktree has a git directory of its own, so that `git log` and `git diff` work there and show this campaign's
commits and nothing else. vero writes files into that directory, and never runs git against it.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vero.records.frozen import Frozen
from vero.store.blobs import shared_blob_store
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.system.text import host_secrets, kept_secrets, redact, storable
from vero.versioning.command import Git
from vero.versioning.files import NEVER_KEPT, File, Files, list_folder, put_file, read_files, write_files
from vero.versioning.objects import SharedCommits, list_tree, read_tree, write_commit, write_tree

LARGEST_COMPARED = 2_000_000
"""Bytes of a file whose edit is still read."""

_FOLDER = "mirror.git"
_WORKTREE_SETTINGS = {
    "config": "[core]\n\trepositoryformatversion = 0\n\tbare = false\n",
    "HEAD": "ref: refs/heads/campaign\n",
    "info/exclude": "".join(f"{p.pattern!s}\n" for p in NEVER_KEPT.patterns),
    # The commits hold files as they are checked out, so the agent's .gitattributes must convert nothing.
    "info/attributes": "* -text -filter -ident !working-tree-encoding\n",
}


class Commit(Frozen):
    commit: str
    tree: str
    parent: str | None
    message: str


def secrets_of_files() -> list[bytes]:
    """What no stored file may hold. A short value of the host's may be a plain word, unless `--env` named it."""
    long_enough = (secret for secret in host_secrets() if len(secret) >= 16 or secret in kept_secrets())
    return [secret.encode(errors="replace") for secret in long_enough]


class Mirror:
    def __init__(self, home: Home, publish: bool = True) -> None:
        """Where a team shares its artifacts, commits are fetched from there, and published there."""
        self.home = home
        self.git = Git(make_once(home.folder() / _FOLDER, init_repository))
        blobs = shared_blob_store()
        self._shared = SharedCommits(self.git, blobs) if blobs else None
        self._publish = publish

    def read_also(self, home: Home) -> None:
        """Lets a temporary mirror find the commits of another home, which it never writes to."""
        if (objects := home.state / _FOLDER / "objects").is_dir():
            (self.git.folder / "objects" / "info" / "alternates").write_bytes(os.fsencode(objects.absolute()))

    def write_tree(self, files: Files) -> str:
        """Stores files. A key from this process's environment that was pasted into one is blanked."""
        secrets = secrets_of_files()
        cleared = {}
        for path, file in files.items():
            for secret in secrets:
                file = File(file.content.replace(secret, b"[redacted]"), file.mode)
            cleared[path] = file
        return write_tree(self.git, cleared)

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """A commit with no parent has a fixed date, so that the same snapshot is always the same commit."""
        text = redact(storable(message), host_secrets())
        commit = write_commit(self.git, tree, parent, text, date=None if parent else "@946684800 +0000")
        self.keep(commit, "snapshots")
        return commit

    def keep(self, commit: str, group: str) -> None:
        """Adds a commit to a named group, such as a campaign's, as the ref refs/GROUP/COMMIT."""
        self._add_ref(commit, group)
        if self._shared and self._publish:
            self._shared.publish(commit)
            self._shared.add_to_group(commit, group)

    def fetch(self, *commits: str) -> None:
        """Fetches any of these commits that only the team's shared storage has."""
        if self._shared:
            for commit in commits:
                self._shared.fetch(commit)

    def _add_ref(self, commit: str, group: str) -> None:
        self.fetch(commit)
        write_ref(self.git.folder, f"refs/{group}/{commit}", commit)

    def commits(self, group: str) -> list[Commit]:
        """The commits of a group, each after its parent."""
        if self._shared:
            here = self.git.text("for-each-ref", "--format=%(objectname)", f"refs/{group}/").split()
            for commit in self._shared.commits_in(group).difference(here):
                self._add_ref(commit, group)
        log = ("log", "-z", "--reverse", "--date-order", "--format=%H%x00%T%x00%P%x00%s")
        fields = self.git.text(*log, f"--glob=refs/{group}/*").split("\0")
        rows = zip(*[iter(fields)] * 4, strict=False)
        return [
            Commit(commit=c, tree=tree, parent=parent or None, message=text) for c, tree, parent, text in rows
        ]

    def files(self, commit: str) -> Files:
        self.fetch(commit)
        return read_tree(self.git, commit)

    def changes(self, before: str, after: str) -> tuple[Files, Files]:
        """Both commits' files, in little memory: one that is unchanged or large has its hash as its content."""
        self.fetch(before, after)
        old, new = list_tree(self.git, before), list_tree(self.git, after)
        changed = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        large = {path for side in (old, new) for path, entry in side.items() if entry.size > LARGEST_COMPARED}
        first, second = (
            {path: File(entry.hash.encode(), entry.mode) for path, entry in listed.items()}
            | read_tree(self.git, commit, (changed - large).__contains__)
            for commit, listed in ((before, old), (after, new))
        )
        return first, second

    def diff(self, before: str, after: str) -> str:
        self.fetch(before, after)
        return self.git.text("diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv", before, after)

    def patch(self, before: str, after: str) -> bytes:
        """What `git apply` takes, binary files too."""
        self.fetch(before, after)
        return self.git.run("diff-tree", "-p", "--binary", before, after)

    def checkout(self, tree: str) -> Path:
        """A folder of the tree's files, with no git directory. It is shared, so nothing may write to it."""
        folder = self.home.folder("trees") / tree
        return make_once(folder, lambda partial: write_files(partial, self.files(tree)))


def write_ref(repository: Path, ref: str, commit: str) -> None:
    """Not by `git update-ref`: killed, that leaves a lock file which blocks the ref for ever."""
    with _locked(repository):
        (repository / ref).parent.mkdir(parents=True, exist_ok=True)
        (repository / "next-ref").write_text(f"{commit}\n")
        (repository / "next-ref").replace(repository / ref)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks a folder. The kernel releases the lock if its holder dies."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def init_repository(folder: Path) -> None:
    Git(folder).run("init", "--quiet", "--bare", "--template=", env={"GIT_DEFAULT_REF_FORMAT": "files"})


def make_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Makes a folder whole or not at all, however many processes try and whenever one is killed."""
    if folder.is_dir():
        return folder
    with _locked(folder.parent):
        for left in folder.parent.glob(".partial-*"):
            shutil.rmtree(left, ignore_errors=True)
        if not folder.is_dir():
            partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".partial-"))
            try:
                partial.chmod(0o755)
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


@dataclass(frozen=True)
class Worktree:
    mirror: Mirror
    folder: Path

    @property
    def git_folder(self) -> Path:
        """A sandbox may see this read-only, at this same path."""
        return self.folder.with_name(f".{self.folder.name}.git")

    def create(self, commit: str) -> None:
        """Does nothing to a worktree that exists."""
        if self.folder.is_dir():
            return
        make_once(self.git_folder, init_repository)
        write_files(self.git_folder, {path: File(text.encode()) for path, text in _WORKTREE_SETTINGS.items()})
        self.point_at(commit)
        make_once(self.folder, lambda partial: self._fill(partial, commit))

    def read(self, tracked: Files) -> Files:
        if not self.folder.is_dir():
            raise VeroError(f"The worktree {self.folder} is gone. `vero campaign resume` makes it again.")
        return read_files(self.folder, list_folder(self.folder, tracked))

    def add(self, commit: str) -> None:
        """Copies a commit and its history into the worktree's git directory."""
        git, refs = self.mirror.git, self.git_folder / "refs"
        kept = refs / "vero" / commit
        if not kept.exists():
            known = "".join(f"^{ref.name}\n" for ref in refs.glob(f"vero/{'[0-9a-f]' * 40}"))
            pack = str(self.git_folder / "objects" / "pack" / "pack")
            git.run("pack-objects", "--quiet", "--revs", pack, stdin=f"{commit}\n{known}".encode())
            write_ref(self.git_folder, f"refs/vero/{commit}", commit)

    def point_at(self, commit: str) -> None:
        """Makes a commit the worktree's HEAD, as `git reset` would: the files stay as they are."""
        self.add(commit)
        git = self.mirror.git
        # Callers hold a lock of their own, so a lock here is that of a git that was killed.
        (self.git_folder / "next-index.lock").unlink(missing_ok=True)
        git.run("read-tree", commit, env={"GIT_INDEX_FILE": str(self.git_folder / "next-index")})
        (self.git_folder / "next-index").replace(self.git_folder / "index")
        write_ref(self.git_folder, "refs/heads/campaign", commit)

    def _fill(self, folder: Path, commit: str) -> None:
        write_files(folder, self.mirror.files(commit))
        (folder / ".git").write_bytes(self._link.content)

    @property
    def _link(self) -> File:
        return File(os.fsencode(f"gitdir: {self.git_folder}\n"))

    def link(self) -> None:
        """Points it at its git directory again, after both were moved."""
        if self.last_root():
            put_file(self.folder, ".git", self._link)

    def last_root(self) -> Path | None:
        """The home in which it was made or last linked."""
        link = read_files(self.folder, [".git"]).get(".git", File(b""))
        ending = f"/{self.git_folder.relative_to(self.mirror.home.root)}\n"
        found = re.fullmatch(f"gitdir: (/.*){re.escape(ending)}", os.fsdecode(link.content))
        return Path(found[1]) if found else None
