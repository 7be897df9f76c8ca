"""Work that many sandboxes wait for, such as a build, done once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Once:
    def __init__(self) -> None:
        self._shared: dict[object, asyncio.Future[Any]] = {}

    async def __call__(self, key: object, make: Callable[[], Awaitable[T]]) -> T:
        """Shares one result among all who ask for `key`. After a failure the next to ask tries again."""
        work = self._shared.get(key)
        if work is None or (work.done() and work.exception()):
            work = self._shared[key] = asyncio.ensure_future(make())
        result: T = await asyncio.shield(work)
        return result

    async def cancel(self) -> None:
        for work in self._shared.values():
            work.cancel()
        await asyncio.gather(*self._shared.values(), return_exceptions=True)
