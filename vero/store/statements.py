"""The writes that every call and trial makes, sent straight to SQLite.

SQLAlchemy compiles each one once. Running it would take three times as long as SQLite does.
"""

import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Dialect, Insert, Update

Write = Insert | Update


class Statement:
    """For values with just these `names`."""

    def __init__(self, write: Write, names: tuple[str, ...], dialect: Dialect) -> None:
        compiled: Any = write.compile(dialect=dialect, column_keys=list(names))
        self._sql = str(compiled)
        self._defaults = {column.key: column.default for column in compiled.insert_prefetch}
        self._places: list[tuple[str, Callable[[Any], Any] | None]] = [
            (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in compiled.positiontup
        ]

    def run(self, connection: sqlite3.Connection, values: Mapping[str, Any]) -> sqlite3.Cursor:
        defaults = {name: d.arg(None) if d.is_callable else d.arg for name, d in self._defaults.items()}
        given = {**defaults, **values}
        return connection.execute(
            self._sql, [f(given[name]) if f else given[name] for name, f in self._places]
        )
