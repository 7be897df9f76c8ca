"""Reads an archive that anybody may have made, and adds it to a store. Nothing in it is used as a path.

Jobs get new ids in the store, and are recognised later by their uid.
"""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydantic import ValidationError
from pydantic_core import from_json

from vero.archive import format as fmt
from vero.campaign.commits import ref_group
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.store.references import referenced_artifacts
from vero.store.store import Store
from vero.store.tables import Account, Call, Campaign, Experiment, Job, Row
from vero.studies.ablation import ABLATION_OF
from vero.system.errors import VeroError
from vero.system.text import clip
from vero.versioning.command import GitFailed
from vero.versioning.mirror import Mirror
from vero.versioning.objects import HASH, read_pack

LARGEST_PART = 2**30
"""Bytes of one artifact, or of the commits."""
LARGEST_ROW = 2**24
MOST_GROWTH = 200
"""How many times its own size an archive may unpack to, once that is over LARGEST_PART."""


class Reader:
    def __init__(self, archive: ZipFile, size: int) -> None:
        self._archive = archive
        if sum(entry.file_size for entry in archive.infolist()) > max(LARGEST_PART, MOST_GROWTH * size):
            raise ValueError(f"it unpacks to over {MOST_GROWTH} times its size")
        fields = from_json(self._whole(fmt.MANIFEST, LARGEST_ROW))
        if (
            isinstance(fields, dict)
            and isinstance(found := fields.get("version"), int)
            and found > fmt.VERSION
        ):
            raise VeroError(
                f"The archive has format {found}, from a newer vero. Upgrade vero.", "bad_archive"
            )
        self.manifest = fmt.Manifest.model_validate(fields)
        self._commits = set(self.manifest.commits)

    def pack(self) -> bytes:
        return self._whole(fmt.PACK, LARGEST_PART)

    def artifact(self, name: str) -> bytes:
        data = self._whole(fmt.artifact_name(name), LARGEST_PART)
        if hashlib.sha256(data).hexdigest() != name:
            raise ValueError(f"the artifact {name} has been changed")
        return data

    def rows(self, table: str, kind: type[Row]) -> Iterator[Row]:
        with self._archive.open(fmt.rows_name(table)) as lines:
            while line := lines.readline(LARGEST_ROW + 1):
                if len(line) > LARGEST_ROW:
                    raise ValueError(f"a row of {table} is over {LARGEST_ROW:,} bytes")
                fields = from_json(line, allow_inf_nan=False)
                if not isinstance(fields, dict) or not {"id"} <= set(fields) <= set(kind.model_fields):
                    raise ValueError(f"a row of {table} has columns that this vero does not know")
                yield self._checked(kind.model_validate(fields))

    def _checked(self, row: Row) -> Row:
        """These names later become paths, and arguments to git."""
        if isinstance(row, Job) and not re.fullmatch("[0-9a-f]{32}", row.uid):
            raise ValueError("a uid is malformed")
        if not fmt.commits_of(row) <= self._commits:
            raise ValueError("a row names a commit that it does not hold")
        snapshots = [row.snapshot] if isinstance(row, Experiment) else []
        if isinstance(row, Campaign):
            snapshots = [row.baseline, *([row.origin.first_baseline] if row.origin else [])]
        for snapshot in snapshots:
            if not all(map(HASH.fullmatch, [snapshot.tree, *filter(None, [snapshot.committed_tree])])):
                raise ValueError("a tree's hash is malformed")
            if not re.fullmatch("[0-9a-f]*", snapshot.source_commit or ""):
                raise ValueError("a commit's hash is malformed")
        return row

    def _whole(self, name: str, limit: int) -> bytes:
        with self._archive.open(name) as part:
            if self._archive.getinfo(name).file_size > limit:
                raise ValueError(f"{name} is over the limit of {limit:,} bytes")
            # With no size, zipfile would inflate all that is there, whatever size the entry claims.
            return part.read(limit)


@contextmanager
def open_archive(file: Path) -> Iterator[Reader]:
    """Any defect of the file that the block finds is raised as a `bad_archive` error."""
    try:
        with ZipFile(file) as archive:
            yield Reader(archive, file.stat().st_size)
    except (
        BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        KeyError,
        ValueError,
        OverflowError,
        GitFailed,
    ) as error:
        raise VeroError(
            f"{file} is damaged, or was not made by `vero export`: {clip(_cause(error), 300)}. Nothing was "
            "imported. Export it again.",
            "bad_archive",
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}"
    return str(error.args[0] if error.args else "it ends too soon").rstrip(".")


_OWNERS = {
    "study_id": "studies",
    "campaign_id": "campaigns",
    "experiment_id": "experiments",
    "trial_id": "trials",
}
_REFERENCES = {**_OWNERS, "parent_id": "experiments", "copied_from": "experiments"}
_JOBS = {"s": "studies", "c": "campaigns", "e": "experiments"}


class Imported(Frozen):
    added: dict[str, str]
    """Ids in the archive, and the ids that they have here."""
    known: dict[str, str]
    """The same, for those that were here already, and were left as they are."""


def merge(store: Store, file: Path, progress: Progress) -> Imported:
    """Files go first and rows last, in one transaction, so no row ever lacks its files."""
    with open_archive(file) as reader:
        rows = (row for table in fmt.TABLES for row in reader.rows(table, fmt.table_of(store, table).table))
        artifacts = referenced_artifacts(store, rows, reader.artifact)
        try:
            for done, name in enumerate(sorted(artifacts)):
                progress.count("Importing traces", done, len(artifacts))
                store.artifacts.write(reader.artifact(name))
        finally:
            progress.done("Importing traces")
        _add_commits(store, reader)
        return _Merger(store).add(reader)


def _add_commits(store: Store, reader: Reader) -> None:
    mirror, manifest = Mirror(store.home), reader.manifest
    read_pack(mirror.git, reader.pack())
    for commit in set(manifest.commits).union(*manifest.shelves.values()):
        if mirror.git.resolve(commit) != commit:
            raise ValueError(f"the commit {commit} is missing")
    for commit in manifest.commits:
        mirror.keep(commit, "snapshots")
    for uid, commits in manifest.shelves.items():
        if not store.campaigns.count(uid=uid):
            for commit in commits:
                mirror.keep(commit, ref_group(uid))


class _Merger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids: dict[str, dict[int, int]] = defaultdict(dict)
        self._skipped: set[tuple[str, int]] = set()
        """Rows that are not added, because they or their owners are here already."""
        self._result = Imported(added={}, known={})

    def add(self, reader: Reader) -> Imported:
        # It only adds rows, so the rest of a team need not wait for it.
        with self._store.transaction(alone=False):
            for table in fmt.TABLES:
                for row in reader.rows(table, fmt.table_of(self._store, table).table):
                    self._add_row(table, row)
        return self._result

    def _add_row(self, table: str, row: Row) -> None:
        rows, old = fmt.table_of(self._store, table), row.id
        if old in self._ids[table] or (table, old) in self._skipped:
            raise ValueError(f"two rows of {table} have the id {old}")
        if isinstance(row, Job) and (known := rows.one(uid=row.uid)):
            self._ids[table][old] = known.id
            self._result.known[f"{table[0]}{old}"] = f"{table[0]}{known.id}"
            self._skipped.add((table, old))
        elif any(owner in self._skipped for owner in _owners(row)):
            self._skipped.add((table, old))
        else:
            self._ids[table][old] = rows.add(self._renumbered(row)).id
            if isinstance(row, Job):
                self._result.added[f"{table[0]}{old}"] = f"{table[0]}{row.id}"
            if isinstance(row, Experiment):
                # Only now, since an experiment may be its own payer.
                owners = tuple(
                    self._renamed(name) for name in row.payer.owners if not name.startswith(ABLATION_OF)
                )
                rows.update(row.id, payer=row.payer.model_copy(update={"owners": owners}))

    def _renumbered(self, row: Row) -> Row:
        row.id = 0
        for column, table in _REFERENCES.items():
            if (old := getattr(row, column, None)) is not None:
                setattr(row, column, self._new_id(table, old))
        if isinstance(row, Job):
            row.runner, row.stop_requested = None, False
            if isinstance(row, Experiment) and row.cell and row.cell.startswith(ABLATION_OF):
                table, old = _table_and_id(row.cell.removeprefix(ABLATION_OF))
                row.cell = f"{ABLATION_OF}c{self._ids[table][old]}" if old in self._ids[table] else None
        elif isinstance(row, Account):
            row.owner = self._renamed(row.owner)
        elif isinstance(row, Call):
            # A reply that somebody else recorded must never answer a call made here.
            row.reuse_key = None
        return row

    def _renamed(self, name: str) -> str:
        return f"{name[0]}{self._new_id(*_table_and_id(name))}"

    def _new_id(self, table: str, old: int) -> int:
        if old not in self._ids[table]:
            raise ValueError(f"it refers to row {old} of {table}, which it does not contain")
        return self._ids[table][old]


def _owners(row: Row) -> list[tuple[str, int]]:
    if isinstance(row, Account):
        return [_table_and_id(row.owner)]
    return [(table, old) for column, table in _OWNERS.items() if (old := getattr(row, column, None))]


def _table_and_id(name: str) -> tuple[str, int]:
    if name[:1] not in _JOBS or not name[1:].isdigit():
        raise ValueError(f"'{name}' is not the id of a study, a campaign or an experiment")
    return _JOBS[name[0]], int(name[1:])
