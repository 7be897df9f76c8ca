"""Reads a repository's history as a list of changes: single commits, and merged branches. It writes nothing there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from vero.system.errors import VeroError
from vero.versioning.command import Git, GitFailed
from vero.versioning.files import Files
from vero.versioning.objects import read_tree

_MOST_BRANCH_COMMITS = 30
_SQUASHED = re.compile(r"\(#\d+\)$")
_LONG_LIVED = re.compile(
    r"Merge (remote-tracking )?branch '(\w+/)?(main|master|stable|develop|release.*|(branch|v)?\d[\w.-]*)'"
)


@dataclass(frozen=True)
class Commit:
    hash: str
    parents: tuple[str, ...]
    date: datetime
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Revision:
    """One piece of work: the difference between `base` and `tip`."""

    landed: Commit
    """The commit itself, or the merge that brought the branch in."""
    base: str
    tip: str
    commits: tuple[Commit, ...]
    """Oldest first, without merges."""

    @property
    def messages(self) -> list[str]:
        return list(dict.fromkeys(commit.message for commit in (self.landed, *self.commits)))


class History:
    def __init__(self, folder: Path) -> None:
        self.git = Git(folder, private=False)
        try:
            self.git_folder = Path(self.git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
        except GitFailed as error:
            raise VeroError(
                f"Cannot read {folder} as a git repository: {error.stderr.strip()}. Give the folder of a clone.",
                "not_found",
            ) from None
        is_bare = self.git.text("rev-parse", "--is-inside-work-tree") != "true"
        self.root = self.git_folder if is_bare else Path(self.git.text("rev-parse", "--show-toplevel"))
        self.git = Git(self.root, private=False)
        if "promisor=true" in self.git.text("config", "--list"):
            raise VeroError(
                f"{self.root} is a partial clone, so reading old commits would make git download into it. "
                "Give a clone made without --filter."
            )

    @classmethod
    def clone(cls, url: str, folder: Path) -> "History":
        arguments = ("clone", "--quiet", "--bare", "--", url, str(folder))
        try:
            Git(folder.parent, private=False).run(*arguments, env={"GIT_TERMINAL_PROMPT": "0"})
        except GitFailed as error:
            raise VeroError(f"Cannot clone {url}: {error.stderr.strip()}", "download_failed") from None
        return cls(folder)

    @property
    def is_shallow(self) -> bool:
        return self.git.text("rev-parse", "--is-shallow-repository") == "true"

    @property
    def origin(self) -> str | None:
        return self.git.text("config", "--default", "", "--get", "remote.origin.url") or None

    def commit(self, name: str) -> Commit:
        if not (found := self.git.resolve(name)):
            raise VeroError(f"{self.root} has no commit '{name}'.", "no_revision")
        return self._log("-1", found)[found]

    def revisions(self, name: str = "HEAD") -> list[Revision]:
        """All that a branch holds, or a range `A..B`; newest first."""
        start, dots, end = name.rpartition("..")
        tip = self.commit(end or "HEAD").hash
        graph = self._log(tip, *([f"^{self.commit(start or 'HEAD').hash}"] if dots else []))
        return sorted(self._line(tip, graph), key=lambda revision: revision.landed.date)[::-1]

    def revision(self, name: str) -> Revision:
        """A commit by itself, or the branch that a merge brought in."""
        landed = self.commit(name)
        if not landed.parents:
            raise VeroError(f"The commit '{name}' has no parent here, so there is no code from before it.")
        if len(landed.parents) == 1:
            return Revision(landed, landed.parents[0], landed.hash, (landed,))
        graph = self._log(landed.parents[1], f"^{landed.parents[0]}")
        if not (branch := self._branch(landed, graph)):
            raise VeroError(f"The merge '{name}' brings in no branch that began in this history.")
        return branch

    def changed(self, revision: Revision) -> list[str]:
        return self.git.names("diff-tree", "-r", "-z", "--name-only", revision.base, revision.tip)

    def depth(self, commit: str) -> int:
        return int(self.git.text("rev-list", "--count", commit, "--"))

    def files(self, commit: str) -> Files:
        return read_tree(self.git, commit)

    def top_names(self, commit: str) -> list[str]:
        return self.git.names("ls-tree", "-z", "--name-only", commit)

    def commits_noting(self, pattern: str, tips: list[str]) -> set[str]:
        """Those that add or change a line of a changelog which matches an extended regular expression."""
        logs = [f":(icase,glob)**/{it}{end}" for it in ("change", "history", "news") for end in ("*", "*/**")]
        options = ("--stdin", "--full-history", "--no-patch", "--no-textconv", "--format=%H", f"-G{pattern}")
        return set(self.git.text("log", *options, "--", *logs, stdin="\n".join(tips).encode()).split())

    def _log(self, *arguments: str) -> dict[str, Commit]:
        """Children come before their parents."""
        options = ("-z", "--topo-order", "--no-show-signature", "--encoding=UTF-8", "--format=%H %ct %P%n%B")
        commits = {}
        for entry in self.git.text("log", *options, *arguments, "--").split("\0"):
            facts, _, message = entry.partition("\n")
            if facts:
                name, seconds, *parents = facts.split()
                date = datetime.fromtimestamp(int(seconds), UTC)
                commits[name] = Commit(name, tuple(parents), date, message.replace("\r\n", "\n").strip())
        return commits

    def _line(self, tip: str, unseen: dict[str, Commit]) -> Iterator[Revision]:
        """Along first parents, oldest first. What it has covered leaves `unseen`."""
        waiting = _first_parents(tip, unseen)
        while waiting:
            commit = waiting.pop()
            if commit.hash not in unseen:
                continue
            sides = [parent for parent in commit.parents[1:] if parent in unseen]
            members = _reachable(sides, unseen)
            if sides and (len(commit.parents) > 2 or not _is_one_piece(commit, members)):
                waiting += [commit, *_first_parents(sides[0], unseen)]
                continue
            if len(commit.parents) == 1:
                yield Revision(commit, commit.parents[0], commit.hash, (commit,))
            elif sides and (branch := self._branch(commit, members)):
                yield branch
            for name in (commit.hash, *members):
                del unseen[name]

    def _branch(self, merge: Commit, members: dict[str, Commit]) -> Revision | None:
        line = _first_parents(merge.parents[1], members)
        if not line or not line[-1].parents:
            return None
        base = line[-1].parents[0]
        if any(len(commit.parents) > 1 for commit in line):
            # The branch took in later work of others, which is no part of its own change.
            try:
                base = self.git.text("merge-base", *merge.parents[:2])
            except GitFailed:
                return None
        own = tuple(commit for commit in reversed(line) if len(commit.parents) == 1)
        return Revision(merge, base, merge.parents[1], own)


def _first_parents(tip: str, graph: dict[str, Commit]) -> list[Commit]:
    line = []
    while commit := graph.get(tip):
        line.append(commit)
        tip = commit.parents[0] if commit.parents else ""
    return line


def _reachable(tips: list[str], graph: dict[str, Commit]) -> dict[str, Commit]:
    """It stops once there are too many to be one piece of work."""
    found: dict[str, Commit] = {}
    waiting = [*tips]
    while waiting and len(found) <= _MOST_BRANCH_COMMITS:
        if (name := waiting.pop()) in graph and name not in found:
            found[name] = graph[name]
            waiting += graph[name].parents
    return found


def _is_one_piece(merge: Commit, members: dict[str, Commit]) -> bool:
    """False for a release or development branch, which gathers several pieces of work."""
    return not (
        len(members) > _MOST_BRANCH_COMMITS
        or _LONG_LIVED.match(merge.subject)
        or any(parent in members for commit in members.values() for parent in commit.parents[1:])
        or sum(bool(_SQUASHED.search(commit.subject)) for commit in members.values()) > 1
    )
