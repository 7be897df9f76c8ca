"""Puts a campaign's result on a new branch of the user's repository: the only write that vero makes there."""

from itertools import count

from vero.records.agent import Snapshot
from vero.records.errors import VeroError
from vero.versioning.command import Git, GitFailed
from vero.versioning.files import Files, changed_paths
from vero.versioning.mirror import Mirror
from vero.versioning.objects import write_commit, write_tree
from vero.versioning.source import Repository


def create_branch(mirror: Mirror, baseline: Snapshot, winner: str, name: str, message: str) -> str:
    """Leaves the user's files, index and HEAD alone, and moves no branch that exists. Returns the branch."""
    repository = Repository.around(baseline.folder) if baseline.folder and baseline.folder.is_dir() else None
    if not (repository and baseline.source_commit and repository.git.resolve(baseline.source_commit)):
        raise VeroError(
            f"The agent {baseline.name} did not come from a commit of a repository that is still here, so there "
            "is nothing to branch from. Pass --patch FILE to get the winner's changes as a patch.",
            "no_repository",
        )
    git, prefix, head = repository.git, repository.prefix, baseline.source_commit
    _check_name(git, name)

    def advance(parent: str, before: Files, after: Files, text: str) -> str:
        changes = {prefix + path: after.get(path) for path in changed_paths(before, after)}
        return write_commit(git, write_tree(git, changes, parent), parent, text) if changes else parent

    start = mirror.files(baseline.commit)
    if baseline.committed_tree:
        committed = mirror.files(baseline.committed_tree)
        head = advance(head, committed, start, "Add the uncommitted work that the campaign started from")
    head = advance(head, start, mirror.files(winner), message)

    for number in count(1):
        branch = name if number == 1 else f"{name}-{number}"
        taken = git.resolve(f"refs/heads/{branch}")
        if not taken:
            git.run("update-ref", f"refs/heads/{branch}", head, "")
        if not taken or git.text("rev-parse", f"{taken}^{{tree}}") == git.text(
            "rev-parse", f"{head}^{{tree}}"
        ):
            break
    return branch


def _check_name(git: Git, name: str) -> None:
    try:
        # git would expand a name such as @{-1} to the branch that it stands for.
        valid = git.text("check-ref-format", "--branch", name) == name and name != "@"
    except GitFailed:
        valid = False
    if not valid:
        raise VeroError(
            f"'{name}' cannot name a branch in git. Give --branch a name such as better-prompt: not HEAD, "
            "with no - at its start, and no spaces, .. or any of ~ ^ : ? * [ \\.",
            "bad_branch",
        )
    for other in git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines():
        if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
            raise VeroError(
                f"git cannot keep a branch '{name}' beside your branch '{other}'. Give --branch another name.",
                "bad_branch",
            )
