"""Snapshots the user's agent into the mirror, without writing to their repository."""

import re
from collections.abc import Callable, Collection, Container, Iterable
from pathlib import Path

from vero.records.agent import IGNORED, STORED, Snapshot
from vero.records.progress import Progress
from vero.system.errors import VeroError, suggest
from vero.system.home import DATABASE_PATTERN, Home, content_folder
from vero.system.text import first_few, storable
from vero.versioning import included
from vero.versioning.command import Git, GitFailed
from vero.versioning.files import (
    MAX_BYTES,
    NEVER_KEPT,
    Files,
    list_folder,
    matching,
    outward_links,
    read_files,
)
from vero.versioning.mirror import Mirror, secrets_of_files
from vero.versioning.repository import Repository

FindAnswers = Callable[[Files], dict[str, str]]
"""The files that would give answers away, each with what it is."""
_INCLUDED = "\n\nIncluded files: "
"""In a snapshot's message, before their digest. So `vero:COMMIT` finds them, from any commit made on top."""
_NEVER_KEPT = "one of git's, vero's or a tool's own, or a file of keys (pass a secret with --env NAME)"
_MOST_REMEMBERED = 200


class Hidden:
    """What is left out of a snapshot: vero's state, files of keys, and files that hold the suite's answers."""

    def __init__(self, folder: Path, paths: Iterable[Path], find_answers: FindAnswers | None = None) -> None:
        found = {real for path in paths for real in (path.resolve(), path.parent.resolve() / path.name)}
        self._names = tuple(f"{path.relative_to(folder)}/" for path in found if folder in path.parents)
        self._files = [(path.stat().st_size, path) for path in found if path.is_file()]
        self._find_answers = find_answers

    def keeps(self, path: str) -> bool:
        return not (NEVER_KEPT.match_file(path) or f"{path}/".startswith(self._names))

    def why_not_kept(self, path: str) -> str:
        return _NEVER_KEPT if NEVER_KEPT.match_file(path) else "one of the suite's or vero's own files"

    @property
    def files(self) -> list[Path]:
        return [path for _, path in self._files]

    def by_content(self, files: Files) -> dict[str, str]:
        """The files to leave out whatever their names, each with the reason."""
        sizes = {len(file.content) for file in files.values()}
        originals = {path.read_bytes() for n, path in self._files if 0 < n <= MAX_BYTES and n in sizes}
        copies = [path for path, file in files.items() if file.content in originals]
        found = dict.fromkeys(copies, "a copy of one of the suite's files")
        return found | (self._find_answers(_without(files, found)) if self._find_answers else {})


def snapshot_agent(
    mirror: Mirror,
    agent: str,
    hidden_paths: Iterable[Path],
    progress: Progress,
    find_answers: FindAnswers | None = None,
) -> Snapshot:
    """`agent` is FOLDER, FOLDER@REV, vero:COMMIT, or the name of an agent that ships with vero."""
    if agent.startswith(STORED):
        hidden = Hidden(mirror.git.folder, hidden_paths, find_answers)
        return _stored(mirror, agent.removeprefix(STORED), hidden, progress)
    folder, revision, shipped = locate_agent(agent)
    hidden = Hidden(folder, hidden_paths, find_answers)
    repository = None if shipped else Repository.around(folder)
    source_commit = repository.git.resolve(revision or "HEAD") if repository else None
    if revision and not source_commit:
        cause = f"has no revision '{revision}'" if repository else "is not in a git repository"
        raise VeroError(
            f"{folder} {cause}. Name a commit, branch or tag, or leave out '@{revision}'.", "no_revision"
        )

    if repository and source_commit and revision:
        files = committed = repository.checkout(source_commit, hidden.keeps)
        if not files:
            raise VeroError(f"{folder} has no files at the revision '{revision}'.", "bad_agent")
    elif repository and repository.paths():
        files = repository.working_files(hidden.keeps)
        committed = repository.committed(source_commit, files, hidden.keeps) if source_commit else {}
    else:  # No repository, or one that ignores this folder.
        files = read_files(folder, list(filter(hidden.keeps, list_folder(folder))))
        committed, source_commit = {}, None

    links = dict.fromkeys(outward_links(files), included.OUTWARD_LINK)
    left_out = hidden.by_content(files) | links
    _announce(left_out, progress)
    known = {*files, *(repository.paths() if repository else ())}
    extra, unfit = _ignored_files(folder, included.include_patterns(files), known, files, hidden, progress)
    digest = included.keep_files(mirror.home, folder, extra) if extra else None
    absent = included.absent_paths(folder, {*filter(hidden.keeps, known), *extra, *unfit})
    reasons = {path: IGNORED if hidden.keeps(path) else hidden.why_not_kept(path) for path in absent}
    # Both sides lose the same paths, or `campaign apply` would take a left-out file for a deleted one.
    files, committed = _without(files, left_out), _without(committed, left_out)
    replaced = {path: file for path, file in committed.items() if file != files.get(path)}
    committed = _without(committed, hidden.by_content(replaced))
    dirty = not shipped and files != committed
    secrets = secrets_of_files()
    if blanked := [path for path, file in files.items() if any(each in file.content for each in secrets)]:
        progress.say(
            f"A secret of this machine's became [redacted] in {first_few(blanked)}. "
            "Have the agent read it from a variable, and pass that with --env NAME."
        )
    tree = mirror.write_tree(files)
    origin = f" at {source_commit}{' with uncommitted work' if dirty else ''}" if source_commit else ""
    return Snapshot(
        commit=mirror.commit(tree, None, _message(f"Snapshot of {folder.name}{origin}", digest)),
        tree=tree,
        name=folder.name,
        source_commit=source_commit,
        dirty=dirty,
        committed_tree=mirror.write_tree(committed) if dirty and source_commit else None,
        folder=None if shipped else folder,
        included=digest,
        left_out=_remembered(left_out | unfit | reasons),
    )


def _ignored_files(
    folder: Path,
    patterns: list[str],
    known: Collection[str],
    files: Files,
    hidden: Hidden,
    progress: Progress,
) -> tuple[list[str], dict[str, str]]:
    """Of the files that match and are not `known` to git: those to include, and the others with their reasons."""
    if not patterns:
        return [], {}
    matches = included.matching_paths(folder, patterns)
    for pattern in patterns:
        if not pattern.startswith("!") and not matching(
            [pattern], [*matches, *(f"{path}/*" for path in matches)]
        ):
            progress.say(f"`include` in agent.toml names {pattern}, which matches no file of {folder}.")
    paths = [path for path in matches if path not in known]
    unfit = {path: hidden.why_not_kept(path) for path in paths if not hidden.keeps(path)}
    config = {path: file for path, file in files.items() if path == "agent.toml"}
    unfit |= included.unfit_files(
        folder,
        [path for path in paths if path not in unfit],
        hidden.files,
        lambda one: hidden.by_content(config | one),
    )
    _announce({path: reason for path, reason in unfit.items() if not _is_clutter(path)}, progress)
    paths = [path for path in paths if path not in unfit]
    if large := [path for path in paths if (folder / path).lstat().st_size > MAX_BYTES]:
        progress.say(
            f"Too large to be searched whole for the suite's answers, but included: {first_few(large)}"
        )
    return paths, unfit


def _is_clutter(path: str) -> bool:
    return (
        Path(path).name in (".git", ".vero", ".venv", "__pycache__", ".DS_Store") or "experiments.db" in path
    )


def _remembered(left_out: dict[str, str]) -> dict[str, str]:
    paths = [path for path in left_out if not _is_clutter(path)][:_MOST_REMEMBERED]
    return {storable(path): left_out[path] for path in paths}


def _message(subject: str, included_digest: str | None) -> str:
    return f"{subject}{_INCLUDED}{included_digest}" if included_digest else subject


def commit_as_snapshot(mirror: Mirror, files: Files, like: Snapshot) -> str:
    """A first commit of these files, from which `vero:COMMIT` gets the name and included files of `like`."""
    return mirror.commit(mirror.write_tree(files), None, _message(f"Snapshot of {like.name}", like.included))


def _stored(mirror: Mirror, name: str, hidden: Hidden, progress: Progress) -> Snapshot:
    mirror.fetch(name)
    commit = mirror.git.resolve(name)
    if not commit:
        raise VeroError(f"vero has stored no commit '{name}'. `vero experiments` lists them.", "no_revision")
    first, _, was_included = (
        mirror.git.text("log", "--max-parents=0", "--format=%B", commit).strip().partition(_INCLUDED)
    )
    agent = first.removeprefix("Snapshot of ").partition(" at ")[0]
    # It was snapshotted for some suite, and may hold the files of this one.
    files = mirror.files(commit)
    _announce(left_out := hidden.by_content(files), progress)
    tree = mirror.write_tree(_without(files, left_out))
    digest = was_included if re.fullmatch("[0-9a-f]{64}", was_included) else None
    if digest and (folder := included.included_folder(mirror.home, digest)).is_dir():
        extra, unfit = _ignored_files(folder, ["*"], (), files, hidden, progress)
        left_out |= unfit
        digest = included.keep_files(mirror.home, folder, extra) if extra else None
    if left_out:
        commit = mirror.commit(tree, None, _message(first, digest))
    return Snapshot(commit=commit, tree=tree, name=agent, included=digest, left_out=_remembered(left_out))


def _without(files: Files, paths: Container[str]) -> Files:
    return {path: file for path, file in files.items() if path not in paths}


def _announce(left_out: dict[str, str], progress: Progress) -> None:
    for reason in dict.fromkeys(left_out.values()):
        paths = first_few(sorted(path for path, own in left_out.items() if own == reason))
        progress.say(f"Left out of the snapshot, as {reason}: {paths}")


def locate_agent(agent: str) -> tuple[Path, str | None, bool]:
    """The folder, the revision, and whether it ships with vero. Either part may hold an @ of its own."""
    cuts = [len(agent), *(index for index in reversed(range(len(agent))) if agent[index] == "@")]
    for cut in cuts:
        if (folder := Path(agent[:cut] or ".").expanduser()).is_dir():
            return folder.resolve(), agent[cut + 1 :] or None, False
    configs = sorted(content_folder("target_agents").glob("*/agent.toml"))
    shipped = {path.parent.name: path.parent for path in configs}
    if agent in shipped:
        return shipped[agent], None, True
    if Path(agent).is_file():
        raise VeroError(
            f"{agent} is a file. Give its folder as --agent, and say how to start it with --command."
        )
    raise VeroError(f"There is no folder or built-in agent '{agent}'. {suggest(agent, shipped)}", "not_found")


def mention_untracked_database(home: Home, progress: Progress) -> None:
    """Warns, once for each home, if git would let the user commit the database."""
    in_repository = any((folder / ".git").exists() for folder in (home.root, *home.root.parents))
    if not (in_repository and home.database.exists()):
        return
    if (checked := home.folder() / "ignore-checked").exists():
        return
    checked.touch()
    try:
        untracked = Git(home.root, private=False).names(
            "ls-files", "-z", "--others", "--exclude-standard", "--", home.database.name
        )
    except GitFailed:
        return
    if untracked:
        progress.say(
            f"git does not ignore {home.database}, which holds answers to held-out tasks. Add the line "
            f"{DATABASE_PATTERN} to your .gitignore, or set VERO_HOME to a folder outside the repository."
        )
