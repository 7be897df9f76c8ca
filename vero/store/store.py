"""Opens the store at this release's format: one attribute for each table, and the artifacts."""

import os
import shutil
from contextlib import AbstractContextManager, suppress
from copy import copy
from pathlib import Path
from typing import Self

from filelock import FileLock
from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, select
from sqlmodel import SQLModel

from vero.store import tables
from vero.store.blobs import Artifacts, Folder, shared_blob_store
from vero.store.database import Database, database_url, shown
from vero.store.folder_use import FolderUse
from vero.store.rows import Calls, Jobs, Notes, Rows, Trials
from vero.store.tables import Account, Call, Campaign, DeletedJob, Experiment, Note, PastGrade, Step, Study
from vero.system.errors import StoreError
from vero.system.home import Home

MIGRATIONS = Path(__file__).parent / "migrations"

_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32)),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)
SPARE_BYTES = 128 * 1024


def migrate(database: Database, lock_file: Path) -> None:
    known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    with database.reading() as session:
        found = _revision(session.connection())
    if found == known[-1]:
        return
    if found is not None and found not in known:
        raise StoreError(f"The store has format {found}, from a newer vero. Upgrade vero to open it.")
    with FileLock(lock_file):
        if database.sqlite:
            with database.reading() as session:
                session.connection().exec_driver_sql("PRAGMA journal_mode=WAL")
        with database.transaction(alone=True) as connection:
            if _revision(connection):
                upgrade(connection)
            else:
                _create(connection, known[-1])


def upgrade(connection: Connection) -> None:
    """Alembic is slow to import, so it loads only for a store of an earlier format."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def _create(connection: Connection, revision: str) -> None:
    """A program that imports vero may have declared tables of its own with SQLModel."""
    own = {getattr(item, "__table__", None) for item in vars(tables).values()}
    declared = [table for table in SQLModel.metadata.sorted_tables if table in own]
    SQLModel.metadata.create_all(connection, declared, checkfirst=False)
    _VERSION.create(connection)
    connection.execute(_VERSION.insert().values(version_num=revision))


def _revision(connection: Connection) -> str | None:
    return connection.scalar(select(_VERSION)) if inspect(connection).has_table(_VERSION.name) else None


class Store:
    """One home's history. Threads may share it, and processes may each open it at once."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.member: str | None = None
        self._whole: Store | None = None
        self.database = database = Database(database_url(home))
        self.folder_use = FolderUse(home, None if database.sqlite else shown(database.url))
        self.artifacts = Artifacts(shared_blob_store() or Folder(home.folder("artifacts")))
        if database.sqlite:
            _keep_spare_space(home.folder() / "spare")
        migrate(database, home.folder("locks") / "migration")
        self.experiments = Jobs(database, Experiment, "vero experiments")
        self.campaigns = Jobs(database, Campaign, "vero campaign list")
        self.studies = Jobs(database, Study, "vero study list")
        self.checks = Jobs(database, tables.CheckJob, "vero serve")
        self.trials = Trials(database)
        self.calls = Calls(database, Call)
        self.accounts = Rows(database, Account)
        self.past_grades = Rows(database, PastGrade)
        self.steps = Rows(database, Step)
        self.notes = Notes(database, Note)
        self.deleted_jobs = Rows(database, DeletedJob)

    def as_member(self, name: str, round: int | None = None) -> "Store":
        """The store for one of a campaign's several optimizers, on the same connections.

        The experiments, calls and steps that are added through it bear that name, and it reads only its own steps
        of this round. So a driver or a toolset that was written for a lone optimizer works as one of several.
        """
        whole = self.whole
        store = copy(whole)
        store.member, store._whole = name, whole
        store.experiments, store.calls = (
            whole.experiments.marked(member=name),
            whole.calls.marked(member=name),
        )
        store.steps = whole.steps.marked(hide_others=True, member=name, round=round)
        return store

    @property
    def whole(self) -> "Store":
        """The store that `as_member` was called on, or else this one."""
        return self._whole or self

    def transaction(self, alone: bool = True) -> AbstractContextManager[object]:
        """Every write inside it is committed, or none is. Never `await` inside one. See `Database` for `alone`."""
        return self.database.atomic(alone)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
        self.folder_use.close()


def _keep_spare_space(spare: Path) -> None:
    """SQLite needs a little disk space even to read, so a file holds some, and gives it up once the disk is full."""
    with suppress(OSError):
        free = shutil.disk_usage(spare.parent).free
        if free < SPARE_BYTES:
            spare.unlink(missing_ok=True)
        elif free > 4 * SPARE_BYTES and not spare.exists():
            # Zeros would take no space on a disk that compresses.
            spare.write_bytes(os.urandom(SPARE_BYTES))
