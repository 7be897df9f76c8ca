"""Group commit: the writes that are asked for in one turn of the event loop share one transaction."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from vero.store.store import Store
from vero.system.errors import StoreError

Result = TypeVar("Result")


@dataclass
class _Write:
    run: Callable[[], Any]
    committed: bool = False
    result: Any = None
    error: Exception | None = None


class GroupCommit:
    """Belongs to one event loop. On PostgreSQL each write commits alone, since a group could deadlock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[_Write] = []

    async def write(self, run: Callable[[], Result], undo: Callable[[Result], None] | None = None) -> Result:
        """Returns once `run` is committed. It may be rolled back and run again, so it must change only the store.

        It is committed even if the caller is cancelled meanwhile, and `undo` is then given its result.
        """
        if not self._store.database.sqlite:
            with self._store.transaction(alone=False):
                return run()
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._commit_waiting)
        self._waiting.append(write := _Write(run))
        try:
            await asyncio.sleep(0)  # The loop runs callbacks in order, so the commit comes first.
        except asyncio.CancelledError:
            if undo and write.committed:
                undo(write.result)
            if isinstance(write.error, StoreError):
                raise write.error from None
            raise
        if not write.committed:
            raise write.error or StoreError("A write to the store was interrupted.")
        result: Result = write.result
        return result

    def _commit_waiting(self) -> None:
        writes, self._waiting = self._waiting, []
        self._commit(writes)

    def _commit(self, writes: list[_Write]) -> None:
        running = False
        try:
            with self._store.transaction(alone=False):
                running = True
                results = [write.run() for write in writes]
                running = False
        except Exception as error:
            # One write's error is its own. But a commit that failed may not have been rolled back.
            for write in writes:
                if running and len(writes) > 1:
                    self._commit([write])
                else:
                    write.error = error
        else:
            for write, result in zip(writes, results, strict=True):
                write.result, write.committed = result, True
