"""The queries that every model call makes. Building one takes ten times as long as running it, so each is kept."""

from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import Select, bindparam, select

from vero.store.rows import Rows


def lookup(
    rows: Rows[Any], names: tuple[str, ...], lock: bool = False, **filters: Collection[str]
) -> list[Any]:
    """Named tuples of the rows in which each filtered column has one of its values. For `lock`, see `Rows.lock`."""
    if not all(filters.values()):
        return []
    table: Any = rows.table
    query = _query(table, names, lock, tuple((name, len(values)) for name, values in filters.items()))
    parameters = {f"{name}_{n}": value for name, values in filters.items() for n, value in enumerate(values)}
    return rows.database.fetch(query, parameters)


@cache
def _query(
    table: Any, names: tuple[str, ...], lock: bool, counts: tuple[tuple[str, int], ...]
) -> Select[Any]:
    query = select(*(getattr(table, name) for name in names)).order_by(table.id)
    for name, count in counts:
        query = query.where(getattr(table, name).in_([bindparam(f"{name}_{n}") for n in range(count)]))
    return query.with_for_update(key_share=True) if lock else query
