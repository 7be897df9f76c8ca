"""Removes closed boxes a few at a time, so that no trial holds its place while the disk does that."""

import asyncio
import queue
import threading
from collections.abc import Callable

_MOST_WAITING = 32
_REST_SECONDS = 0.2


class Removals:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="removals", daemon=True)
        self._thread.start()

    async def add(self, remove: Callable[[], None]) -> None:
        """Waits for the removal only if the disk has fallen behind."""
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(remove)
        else:
            await asyncio.to_thread(remove)

    def close(self) -> None:
        """Returns when all are done."""
        self._closing.set()
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        while remove := self._waiting.get():
            remove()
            if self._waiting.empty():
                self._closing.wait(_REST_SECONDS)
