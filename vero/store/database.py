"""Connections and transactions, the same on SQLite and PostgreSQL."""

import os
import shutil
import sqlite3
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL, Connection, Executable, Insert, Select, Update, create_engine, event, make_url
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlmodel import Session

from vero.system.errors import StoreError
from vero.system.home import Home
from vero.system.plugins import missing_extra


def database_url(home: Home) -> URL:
    given = os.environ.get("VERO_DATABASE_URL", "").strip()
    if not given:
        return URL.create("sqlite", database=str(home.database))
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise _bad_url() from None
    # After a bare @ in a password, the rest of the password would be taken for the host, and shown.
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in f"{url.host}{url.database}":
        raise _bad_url()
    if not find_spec("psycopg"):
        raise missing_extra("postgres", "A PostgreSQL store")
    return url.set(drivername="postgresql+psycopg")


def shown(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database).render_as_string()


def _bad_url() -> StoreError:
    return StoreError(
        "VERO_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, with any @ in the "
        "password written as %40. Unset it to use this folder's own store."
    )


LOCK_WAIT_SECONDS = 120
_NEARLY_FULL_BYTES = 64 * 1024
CONNECT_SECONDS = 10
_WRITERS_LOCK = 0x7665726F

Result = TypeVar("Result")


class Written(NamedTuple):
    rows: int
    id: int
    """Of the row that was inserted."""


class _SqliteWrite:
    """A write of these columns, compiled once and sent straight to sqlite3.

    Every call and trial makes such writes, and running them through SQLAlchemy takes twice the CPU time.
    """

    def __init__(self, write: Insert | Update, names: tuple[str, ...]) -> None:
        dialect, columns = sqlite.dialect(paramstyle="named"), list[Any](write.table.columns)
        self._sql = str(write.compile(dialect=dialect, column_keys=list(names)))
        unset = [c for c in columns if write.is_insert and c.default is not None and c.key not in names]
        self._constants = {c.key: c.default.arg for c in unset if not c.default.is_callable}
        self._made = {c.key: c.default.arg for c in unset if c.default.is_callable}
        encoders = {c.key: c.type.dialect_impl(dialect).bind_processor(dialect) for c in columns}
        self._encoders = {name: f for name in (*names, *(c.key for c in unset)) if (f := encoders.get(name))}

    def run(self, connection: Any, values: Mapping[str, Any]) -> Written:
        row = {**self._constants, **values}
        for name, make in self._made.items():
            row[name] = make(None)
        for name, encode in self._encoders.items():
            row[name] = encode(row[name])
        cursor = connection.execute(self._sql, row)
        return Written(cursor.rowcount, cursor.lastrowid or 0)


class _SqliteRead:
    """A query of columns, compiled once and sent straight to sqlite3."""

    def __init__(self, query: Select[Any]) -> None:
        dialect = sqlite.dialect(paramstyle="named")
        self._sql, columns = str(query.compile(dialect=dialect)), query.selected_columns
        self._row: Any = namedtuple("_row", columns.keys())  # type: ignore[misc]
        decoders = (c.type.dialect_impl(dialect).result_processor(dialect, None) for c in columns)
        self._decoders = {name: f for name, f in zip(columns.keys(), decoders, strict=True) if f}

    def run(self, connection: Any, values: Mapping[str, Any]) -> list[Any]:
        rows = list(map(self._row._make, connection.execute(self._sql, values)))
        for name, decode in self._decoders.items():
            rows = [row._replace(**{name: decode(getattr(row, name))}) for row in rows]
        return rows


class _Link(NamedTuple):
    """One connection, as SQLAlchemy and as its driver have it."""

    connection: Connection
    driver: Any

    def begun(self) -> Connection:
        """Tells SQLAlchemy of the open transaction. Otherwise a session would take it for its own, and end it."""
        if not self.connection.in_transaction():
            self.connection.begin()
        return self.connection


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
        self._writes, self._reads = cache(_SqliteWrite), cache(_SqliteRead)
        self._idle: list[_Link] = []
        """SQLite connections that are kept out of the pool, since a visit there takes longer than a write."""
        self._writer: ContextVar[_Link | None] = ContextVar("writer", default=None)

    @contextmanager
    def transaction(self, alone: bool = False) -> Iterator[Connection]:
        """As `atomic`, with the connection."""
        with self.atomic(alone) as link:
            yield link.begun()

    def atomic(self, alone: bool = False) -> AbstractContextManager[_Link]:
        """All or nothing. A nested transaction joins the outer one. Never `await` inside one.

        With `alone`, no other transaction writes meanwhile, so rows may be locked in any order. Without it,
        transactions run concurrently, and each must lock its shared rows in one statement, or they may deadlock.
        """
        return nullcontext(outer) if (outer := self._writer.get()) else self._link(writes=True, alone=alone)

    def write(self, statement: Insert | Update, values: Mapping[str, Any]) -> Written:
        """Runs one statement, in the open transaction if there is one. Build the statement once, and reuse it."""
        if not self.sqlite:
            with self.transaction() as connection:
                result = connection.execute(statement, values)
                key = result.inserted_primary_key if result.is_insert else None
                return Written(result.rowcount, key[0] if key else 0)
        return self._run(self._writes(statement, tuple(values)).run, values)

    def fetch(self, statement: Select[Any], values: Mapping[str, Any]) -> list[Any]:
        """As `query`, for a statement that is built once and reused, and whose parameters are texts or numbers."""
        if self.sqlite:
            return self._run(self._reads(statement).run, values)
        with self._connection() as connection:
            return list(connection.execute(statement, values))

    def _run(self, run: Callable[[Any, Mapping[str, Any]], Result], values: Mapping[str, Any]) -> Result:
        if outer := self._writer.get():
            return run(outer.driver, values)
        with self._link() as link:
            return run(link.driver, values)

    def query(self, statement: Executable) -> list[Any]:
        """The rows of a query, as named tuples."""
        with self.reading() as session:
            return list(session.connection().execute(statement))

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._connection() as connection, Session(connection) as session:
            yield session

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """That of the open transaction, if there is one."""
        if outer := self._writer.get():
            yield outer.begun()
        else:
            with self._link() as link:
                yield link.connection

    def _take(self) -> _Link:
        try:
            return self._idle.pop()
        except IndexError:
            connection = self.engine.connect()
            return _Link(connection, connection.connection.driver_connection)

    def _begin_writing(self, link: _Link, alone: bool) -> None:
        if self.sqlite:
            # A reader that later writes fails at once if another writer got in; this one waits its turn.
            link.driver.execute("BEGIN IMMEDIATE")
        else:
            lock = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
            link.connection.exec_driver_sql(f"SELECT {lock}({_WRITERS_LOCK})")

    @contextmanager
    def _link(self, writes: bool = False, alone: bool = False) -> Iterator[_Link]:
        try:
            connection, driver = link = self._take()
            token = self._writer.set(link) if writes else None
            try:
                if writes:
                    self._begin_writing(link, alone)
                yield link
                if writes and connection.in_transaction():
                    connection.commit()
                elif writes:
                    # The statement is kept compiled, which that of `commit()` is not.
                    driver.execute("COMMIT")
            except BaseException:
                connection.close()  # The pool rolls it back.
                raise
            finally:
                if token:
                    self._writer.reset(token)
            if self.sqlite and not (self._idle or connection.in_transaction()):
                self._idle.append(link)
            else:
                connection.close()
        except (DBAPIError, sqlite3.Error) as error:
            where, cause = shown(self.url), " ".join(str(getattr(error, "orig", error)).split()).rstrip(".")
            with suppress(OSError):
                if self.sqlite and shutil.disk_usage(Path(where).parent).free < _NEARLY_FULL_BYTES:
                    cause += " (the disk is full)"
            raise StoreError(
                f"The store at {where} failed: {cause}. "
                "What was recorded before is safe; fix the cause and run the command again."
            ) from error

    def compact(self) -> None:
        """Gives the space of deleted rows back to the disk. PostgreSQL sees to that itself."""
        if self.sqlite:
            with self._connection() as connection:
                if connection.exec_driver_sql("PRAGMA freelist_count").scalar():
                    connection.exec_driver_sql("VACUUM")
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()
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
