"""The queries that every model call makes. Building one takes ten times as long as running it, so each is kept."""

from collections.abc import Collection
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import Select, bindparam, select

from vero.store.rows import Rows


def lookup(
    rows: Rows[Any], names: tuple[str, ...], lock: bool = False, **filters: Collection[str]
) -> list[Any]:
    """Named tuples of the rows in which each filtered column has one of its values. For `lock`, see `Rows.lock`."""
    if 0 in (counts := tuple(map(len, filters.values()))):
        return []
    table: Any = rows.table
    query, parameters = _query(table, names, lock, tuple(filters), counts)
    return rows.database.fetch(query, dict(zip(parameters, chain(*filters.values()), strict=True)))


@cache
def _query(
    table: Any, names: tuple[str, ...], lock: bool, filtered: tuple[str, ...], counts: tuple[int, ...]
) -> tuple[Select[Any], list[str]]:
    """The query, and the names of its parameters."""
    query, parameters = select(*(getattr(table, name) for name in names)).order_by(table.id), list[str]()
    for name, count in zip(filtered, counts, strict=True):
        parameters += (keys := [f"{name}_{n}" for n in range(count)])
        query = query.where(getattr(table, name).in_([bindparam(key) for key in keys]))
    return query.with_for_update(key_share=True) if lock else query, parameters
