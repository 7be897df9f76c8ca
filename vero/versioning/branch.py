"""Puts a campaign's result on a new branch of the user's repository: the only write that vero makes there."""

from itertools import count
from pathlib import PurePosixPath

from vero.records.agent import Snapshot
from vero.system.errors import VeroError
from vero.system.text import first_few
from vero.versioning.command import Git, GitFailed
from vero.versioning.conversion import Converter
from vero.versioning.files import LINK, SUBMODULE, File, Files, changed_paths
from vero.versioning.mirror import Mirror
from vero.versioning.objects import list_tree, write_commit, write_tree
from vero.versioning.repository import Repository


def create_branch(
    mirror: Mirror, baseline: Snapshot, winner: str, name: str, message: str, earlier: Snapshot | None = None
) -> str:
    """Leaves the user's files, index and HEAD alone, and moves no branch that exists. Returns the branch.

    `earlier` is the winner from which this one was made. If that was applied, the branch goes on from its commit.
    """
    repository = Repository.around(baseline.folder) if baseline.folder and baseline.folder.is_dir() else None
    if not (repository and baseline.source_commit and repository.git.resolve(baseline.source_commit)):
        raise VeroError(
            f"The agent {baseline.name} did not come from a commit of a repository that is still here, so there "
            "is nothing to branch from. Pass --patch FILE to get the winner's changes as a patch.",
            "no_repository",
        )
    git, head = repository.git, baseline.source_commit
    _check_name(git, name)

    def advance(parent: str, before: Files, after: Files, text: str) -> str:
        tree = _changed_tree(repository, parent, before, after)
        return parent if tree == _tree_of(git, parent) else write_commit(git, tree, parent, text)

    start, final = mirror.files(baseline.commit), mirror.files(winner)
    committed = mirror.files(baseline.committed_tree) if baseline.committed_tree else start
    _check_winner(repository, head, start, final, committed)
    if baseline.committed_tree:
        before = _without_submodule_changes(repository, head, committed, start)
        head = advance(head, before, start, "Add the uncommitted work that the campaign started from")
    if earlier:
        kept = {path: start[path] for path in earlier.left_out if path in start}
        between, final = mirror.files(earlier.commit) | kept, kept | final
        head = advance(head, start, between, "Add the winner that the campaign started from")
        since = git.text(
            "log", "--reverse", "--format=%T %H", "--branches", f"^{baseline.source_commit}", "--"
        )
        tree = _tree_of(git, head)
        head, start = (
            next((line.split()[1] for line in since.splitlines() if line.startswith(tree)), head),
            between,
        )
    head = advance(head, start, final, message)

    for number in count(1):
        branch = name if number == 1 else f"{name}-{number}"
        taken = git.resolve(f"refs/heads/{branch}")
        if not taken:
            git.run("update-ref", f"refs/heads/{branch}", head, "")
        if not taken or _tree_of(git, taken) == _tree_of(git, head):
            break
    return branch


def _tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}")


def _changed_tree(repository: Repository, parent: str, before: Files, after: Files) -> str:
    git, prefix = repository.git, repository.prefix
    entries, changes = list_tree(git, parent, prefix), dict[str, File | None]()
    for path in changed_paths(before, after):
        file, old, entry = after.get(path), before.get(path), entries.get(prefix + path)
        # Under core.fileMode=false the folder's modes are not the repository's.
        same_mode = file and old and entry and file.mode == old.mode and LINK not in (file.mode, entry.mode)
        changes[prefix + path] = File(file.content, entry.mode) if file and entry and same_mode else file
    rules = {path: file for path, file in changes.items() if PurePosixPath(path).name == ".gitattributes"}
    converter = Converter(git, write_tree(git, rules, parent))
    blobs = converter.to_blobs({path: file for path, file in changes.items() if file})
    return write_tree(git, changes | blobs, parent)


def _check_winner(repository: Repository, head: str, start: Files, final: Files, committed: Files) -> None:
    """The winner may change nothing of the repository that it could not see as the repository's own file."""
    changed = changed_paths(start, final)
    folders = {str(folder) for path in changed if path in final for folder in PurePosixPath(path).parents}
    for rooted, entry in list_tree(repository.git, head, repository.prefix).items():
        path = rooted.removeprefix(repository.prefix)
        if entry.mode == SUBMODULE and (inside := [p for p in changed if f"{p}/".startswith(f"{path}/")]):
            raise _in_submodule("The winner changed", inside, path)
        if path in start or path in committed:
            continue
        if path in folders or any(str(p) in final for p in (path, *PurePosixPath(path).parents)):
            raise VeroError(
                f"The winner's files would replace your {path}, which was left out of the campaign. Pass "
                "--patch FILE to get its changes as a patch, and take what you want of them.",
                "left_out",
            )


def _without_submodule_changes(repository: Repository, head: str, committed: Files, start: Files) -> Files:
    """Refuses uncommitted work in a submodule. An older vero recorded none of a submodule's committed files."""
    before = dict(committed)
    for rooted, entry in list_tree(repository.git, head, repository.prefix).items():
        if entry.mode == SUBMODULE:
            folder = rooted.removeprefix(repository.prefix) + "/"
            if not any(path.startswith(folder) for path in committed):
                before |= {path: file for path, file in start.items() if path.startswith(folder)}
            elif inside := [path for path in changed_paths(committed, start) if path.startswith(folder)]:
                raise _in_submodule("The campaign started from uncommitted changes to", inside, folder[:-1])
    return before


def _in_submodule(what: str, paths: list[str], submodule: str) -> VeroError:
    return VeroError(
        f"{what} {first_few(sorted(paths))}, in the submodule {submodule}, which a branch of this repository cannot "
        "hold. Pass --patch FILE to get the winner's changes as a patch.",
        "git_submodule",
    )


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
