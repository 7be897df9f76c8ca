"""The folder of a mined suite: its tasks, their splits, and the record of candidates from which mining resumes."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from vero.records.mining import Candidate
from vero.records.suite import Split
from vero.suites.repository.metadata import CANDIDATES, METADATA, SPLITS_FILE
from vero.system.errors import VeroError

_DRAFTS, _LOCK = ".drafts", ".lock"


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.candidates: dict[str, Candidate] = {}
        for line in (folder / CANDIDATES).read_bytes().splitlines():
            with suppress(ValidationError):  # A line that a crash cut short.
                candidate = Candidate.model_validate_json(line)
                self.candidates[candidate.commit] = candidate
        self.splits: dict[str, Split] = {}
        with suppress(OSError, ValueError, TypeError):
            self.splits = dict(json.loads((folder / SPLITS_FILE).read_bytes()))

    @property
    def tasks(self) -> list[Candidate]:
        """Oldest first, without those whose folder the user has removed."""
        kept = [
            it for it in self.candidates.values() if it.task and (self.folder / it.task / METADATA).is_file()
        ]
        return sorted(kept, key=lambda it: (it.date, it.depth, it.commit))

    def draft(self, commit: str) -> Path:
        return self.folder / _DRAFTS / commit

    def add(self, candidate: Candidate) -> None:
        """Records it, and moves its draft into the suite if it was kept."""
        draft = self.draft(candidate.commit)
        if candidate.task:
            shutil.rmtree(self.folder / candidate.task, ignore_errors=True)
            draft.rename(self.folder / candidate.task)
        shutil.rmtree(draft, ignore_errors=True)
        with (self.folder / CANDIDATES).open("a") as file:
            file.write(f"{candidate.model_dump_json(exclude_defaults=True)}\n")
        self.candidates[candidate.commit] = candidate
        if candidate.task:
            self.write_splits()

    def write_splits(self) -> None:
        self.splits = split_by_time([str(it.task) for it in self.tasks])
        write_splits(self.folder, self.splits)


def split_by_time(oldest_first: list[str]) -> dict[str, Split]:
    """The oldest 20% are train, the next 40% validation, and the newest 40% test. Three tasks fill all three."""
    count = len(oldest_first)
    train = max(round(count * 0.2), 1) if count >= 3 else 0
    test = max(round(count * 0.4), 1)
    return {
        name: "test" if index >= count - test else "train" if index < train else "validation"
        for index, name in enumerate(oldest_first)
    }


def write_splits(folder: Path, splits: dict[str, Split]) -> None:
    partial = folder / f".{SPLITS_FILE}"
    partial.write_text(json.dumps(splits, indent=2) + "\n")
    partial.replace(folder / SPLITS_FILE)


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    if folder.is_file() or (
        folder.is_dir() and not (folder / CANDIDATES).is_file() and any(folder.iterdir())
    ):
        raise VeroError(f"{folder} is neither empty nor a mined suite. Give -o a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CANDIDATES).touch()
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise VeroError(
            f"Another `vero suites mine` is writing to {folder}. Wait for it to end.", "busy"
        ) from None
    with lock:
        shutil.rmtree(folder / _DRAFTS, ignore_errors=True)
        if (lines := (folder / CANDIDATES).read_bytes()) and not lines.endswith(b"\n"):
            (folder / CANDIDATES).write_bytes(lines + b"\n")
        try:
            yield Journal(folder)
        finally:
            shutil.rmtree(folder / _DRAFTS, ignore_errors=True)
