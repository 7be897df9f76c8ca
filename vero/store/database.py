"""Connections and transactions, the same on SQLite and PostgreSQL."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session

from vero.records.errors import VeroError
from vero.store.address import shown

LOCK_WAIT_SECONDS = 120
_NEARLY_FULL_BYTES = 64 * 1024
CONNECT_SECONDS = 10
_WRITERS_LOCK = 0x7665726F


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.sqlite = url.get_backend_name() == "sqlite"
        options = (
            {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}
            if self.sqlite
            else {"connect_timeout": CONNECT_SECONDS, "client_encoding": "utf8"}
        )
        self.engine = create_engine(
            url, connect_args=options, max_overflow=-1, hide_parameters=True, pool_pre_ping=not self.sqlite
        )
        event.listen(self.engine, "connect", _configure_sqlite if self.sqlite else _configure_postgres)
        self._writer: ContextVar[Connection | None] = ContextVar("writer", default=None)

    @contextmanager
    def transaction(self, alone: bool = False) -> Iterator[Connection]:
        """All or nothing. A nested transaction joins the outer one. Never `await` inside one.

        One that is `alone` runs while no other writes, and may lock rows in any order. The others run side
        by side, so each may lock shared rows in one statement only, by id. Thus none can deadlock.
        """
        if outer := self._writer.get():
            yield outer
            return
        with self._connection() as connection:
            self._begin_writing(connection, alone)
            token = self._writer.set(connection)
            try:
                yield connection
                connection.commit()
            finally:
                self._writer.reset(token)

    def one_statement(self) -> AbstractContextManager[Connection]:
        """As `transaction`, for a single write. SQLite makes one whole by itself, in half the time."""
        return self._connection() if self.sqlite and not self._writer.get() else self.transaction()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        outer = self._writer.get()
        with (
            nullcontext(outer) if outer else self._connection() as connection,
            Session(connection) as session,
        ):
            yield session

    def _begin_writing(self, connection: Connection, alone: bool) -> None:
        if self.sqlite:
            # A reader that later writes fails at once if another writer got in; this one waits its turn.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            lock = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
            connection.exec_driver_sql(f"SELECT {lock}({_WRITERS_LOCK})")

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            where, cause = shown(self.url), " ".join(str(error.orig).split()).rstrip(".")
            with suppress(OSError):
                if self.sqlite and shutil.disk_usage(Path(where).parent).free < _NEARLY_FULL_BYTES:
                    cause += " (the disk is full)"
            raise VeroError(
                f"The store at {where} failed: {cause}. "
                "What was recorded before is safe; mend the cause and run the command again.",
                "store",
            ) from error

    def close(self) -> None:
        self.engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # With a write-ahead log, NORMAL survives any death of the process without a disk flush for each trial.
    connection.execute("PRAGMA synchronous=NORMAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _configure_postgres(connection: Any, _: Any) -> None:
    connection.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
    # A laptop that falls asleep inside a transaction must not hold its locks against the whole team.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{LOCK_WAIT_SECONDS // 2}s'")
    connection.commit()
