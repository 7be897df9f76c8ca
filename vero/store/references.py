"""Finds every artifact that rows need."""

from collections.abc import Callable, Iterable

from vero.store.exchanges import base_of
from vero.store.rows import Rows
from vero.store.store import Store
from vero.store.tables import Call, Row


def referenced_artifacts(
    store: Store, rows: Iterable[Row] | None = None, read: Callable[[str], bytes | None] | None = None
) -> set[str]:
    """The artifacts that `rows` name, and those that these refer to in turn. By default, of all the store's rows.

    `read` gives an artifact that is kept elsewhere, as in an archive. One that the store lacks is still listed.
    """
    named = _all_named(store) if rows is None else ((type(r), getattr(r, "artifact", None)) for r in rows)
    others, of_calls = set[str](), set[str]()
    for table, name in named:
        if name is not None:
            (of_calls if table is Call else others).add(name)
    waiting = list(of_calls)
    while waiting:
        base = base_of((read or store.artifacts.find)(waiting.pop()) or b"")
        if base and base not in of_calls:
            of_calls.add(base)
            waiting.append(base)
    return others | of_calls


def _all_named(store: Store) -> Iterable[tuple[type[Row], str | None]]:
    for rows in vars(store).values():
        if isinstance(rows, Rows) and "artifact" in rows.table.model_fields:
            yield from ((rows.table, row.artifact) for row in rows.columns("artifact"))
