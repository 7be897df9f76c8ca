"""Loads repository tasks in VulcanBench's layout: the suite, and each task's repository and hidden tests."""

import json
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from vero.records.frozen import digest, folder_digest
from vero.records.suite import SPLITS, ScorerSpec, Split, Suite, Task
from vero.scoring.patch_metrics import CODE_SUFFIXES
from vero.suites.catalogue import absolute, folder_ids
from vero.suites.repository.checkout import HISTORY, files_in
from vero.suites.repository.corrected import as_released
from vero.suites.repository.metadata import (
    CANDIDATES,
    GOLD,
    ISSUE,
    METADATA,
    REPO,
    REQUIREMENTS,
    SNAPSHOT,
    SPLITS_FILE,
    TESTS,
    Metadata,
)
from vero.suites.splits import split_by_input
from vero.system.errors import VeroError
from vero.system.temporary import temporary_folder
from vero.versioning.files import Files, read_files
from vero.versioning.patches import BadPatch, apply_patch

IGNORED = (*HISTORY, "__pycache__", ".pytest_cache", ".DS_Store")
MAX_SNAPSHOT_BYTES = 2_000_000_000
# Lines of code. VulcanBench's bands, as wide as its own validator takes them.
_SCALES = {
    "micro": (0, 1000),
    "small": (0, 2000),
    "medium": (1000, 20_000),
    "large": (5000, 100_000),
    "xlarge": (25_000, None),
}
# Files of code that the gold patch changes.
_COMPLEXITIES = {"localized": (0, 1), "multi_file": (2, None), "system": (3, None), "architecture": (3, None)}
_FLAGGED = (
    "Mined tasks whose instruction was flagged as too revealing or incomplete: {}. "
    "`--by flagged` scores them apart."
)


def _is_task(folder: Path) -> bool:
    """Two of a task's three parts, so that one that lacks the third is reported and not passed over."""
    has_code = (folder / REPO).is_dir() or (folder / SNAPSHOT).is_file()
    return has_code + (folder / METADATA).is_file() + (folder / ISSUE).is_file() >= 2


def _task_folders(root: Path) -> list[Path]:
    """The tasks nearest to `root`, which may hold them in a folder such as `tasks/v1/`."""
    if _is_task(root):
        return [root]
    for depth in (1, 2, 3):
        marked = {file.parent for name in (METADATA, ISSUE) for file in root.glob("[!.]*/" * depth + name)}
        if found := sorted(filter(_is_task, marked)):
            return found
    return []


def _root(source: str) -> Path:
    path = absolute(source)
    return path.parent if path.name == METADATA and _is_task(path.parent) else path


class RepositoryTasks:
    def accepts(self, source: str) -> bool:
        return bool(source) and _root(source).is_dir() and bool(_task_folders(_root(source)))

    def load(self, source: str, scorer: str | None) -> Suite:
        root = _root(source)
        if scorer:
            raise VeroError("A repository task is scored by its own tests or criteria. Leave out --scorer.")
        if not (folders := _task_folders(root)):
            raise VeroError(
                f"There is no task, a folder with {METADATA} and {ISSUE}, in {root}.", "bad_suite"
            )
        tasks = tuple(map(_task, folder_ids(root, folders), folders))
        flagged = sum(task.fields.get("flagged") is True for task in tasks)
        return Suite(
            name=root.name,
            source=str(root),
            tasks=tasks,
            warnings=(_FLAGGED.format(flagged),) if flagged else (),
            scorer=ScorerSpec(kind="repository"),
            paths=(*folders, *filter(Path.is_file, [root / CANDIDATES])),
        )


def _split(folder: Path, metadata: Metadata) -> Split:
    listing = folder.parent / SPLITS_FILE
    if not (metadata.mined and listing.is_file()):
        # By its own name, so that a task which two sets share falls in the same split of both.
        return split_by_input(folder.name)
    try:
        return SPLITS[SPLITS.index(json.loads(listing.read_bytes())[folder.name])]
    except (OSError, ValueError, LookupError, TypeError):
        raise VeroError(
            f"{listing} does not put {folder.name} in train, validation or test. "
            "Correct it, or run `vero suites mine` again to write it.",
            "bad_suite",
        ) from None


def _task(task_id: str, folder: Path) -> Task:
    metadata = Metadata.read(folder)
    listed = next(
        (path for parent in (folder, folder.parent) if (path := parent / REQUIREMENTS).is_file()), None
    )
    try:
        issue = (folder / ISSUE).read_text("utf-8-sig", "replace")
        requirements = listed.read_text("utf-8-sig", "replace") if listed else None
        content = folder_digest(folder, IGNORED)
    except OSError as error:
        raise VeroError(f"Cannot read {error.filename}: {error.strerror}.", "bad_suite") from None
    return Task(
        id=task_id,
        split=_split(folder, metadata),
        instruction=issue,
        fields={
            "languages": [*metadata.languages],
            "requirements": requirements,
            **metadata.model_dump(include={"repo_scale", "task_complexity"}, exclude_none=True),
            **({"date": str(mined.date), "flagged": bool(mined.flags)} if (mined := metadata.mined) else {}),
        },
        folder=folder,
        format="repository",
        contaminated=metadata.decontaminated is False,
        digest=digest(as_released(content), requirements),
    )


def check_snapshot(folder: Path) -> None:
    snapshot = folder / SNAPSHOT
    if not (folder / REPO).is_dir() and snapshot.is_file() and not tarfile.is_tarfile(snapshot):
        raise VeroError(
            f"{snapshot} is not an archive. If Git LFS holds it, run `git lfs pull`.", "bad_suite"
        )


def copy_repository(folder: Path, target: Path) -> list[str]:
    """Makes `target` the code that the task begins with, less any history, and lists its files."""
    try:
        if (folder / REPO).is_dir():
            shutil.copytree(folder / REPO, target, symlinks=True, ignore=shutil.ignore_patterns(*IGNORED))
        else:
            target.mkdir()
            if (folder / SNAPSHOT).is_file():
                _unpack(folder / SNAPSHOT, target)
    except (shutil.Error, tarfile.TarError, EOFError) as error:
        raise VeroError(f"Cannot copy the repository of {folder}: {error}.", "bad_suite") from None
    return files_in(target)


def _unpack(snapshot: Path, target: Path) -> None:
    with tarfile.open(snapshot) as archive:
        members = [member for member in archive if _is_kept(member.name)]
        if sum(member.size for member in members) > MAX_SNAPSHOT_BYTES:
            raise tarfile.TarError(f"it unpacks to more than the limit of {MAX_SNAPSHOT_BYTES:,} bytes")
        archive.extractall(target, members, filter="data")


def hidden_tests(folder: Path) -> Files:
    return read_files(folder / TESTS, list(filter(_is_kept, files_in(folder / TESTS))))


def _is_kept(path: str) -> bool:
    return set(path.split("/")).isdisjoint(IGNORED)


def false_claims(folder: Path, metadata: Metadata) -> Iterator[str]:
    yield from _provenance(metadata)
    with temporary_folder() as scratch:
        code = Path(scratch, "code")
        tracked = copy_repository(folder, code)
        sources = read_files(code, [path for path in tracked if path.endswith(CODE_SUFFIXES)])
        lines = sum(len(file.content.splitlines()) for file in sources.values())
        yield from _within(
            "repo_scale", metadata.repo_scale, _SCALES, lines, "lines of code in the repository"
        )
        try:
            changes = apply_patch(code, tracked, (folder / GOLD).read_bytes())
        except (FileNotFoundError, BadPatch):
            return  # The run of the reference says so.
    changed = sum(path.endswith(CODE_SUFFIXES) for path in changes)
    counted = "files of code in the gold patch"
    yield from _within("task_complexity", metadata.task_complexity, _COMPLEXITIES, changed, counted)


def _provenance(metadata: Metadata) -> Iterator[str]:
    if not metadata.source:
        yield "Its source is not stated."
    if metadata.decontaminated is None:
        yield "It does not state whether it is decontaminated."
    if metadata.source == "oss" and not (metadata.base_commit and metadata.upstream.url):
        yield "It comes from an open-source project, but lacks base_commit or upstream.url."


def _within(
    key: str, declared: str | None, bands: Mapping[str, tuple[int, int | None]], count: int, counted: str
) -> Iterator[str]:
    if declared and declared in bands:
        least, most = bands[declared]
        if count < least or (most is not None and count > most):
            band = f"at least {least:,}" if count < least else f"at most {most:,}"
            yield f"Its {key} is {declared}, which means {band} {counted}, not {count:,}."
    elif declared:
        yield f"Its {key} is '{declared}', which is none of {', '.join(bands)}."
