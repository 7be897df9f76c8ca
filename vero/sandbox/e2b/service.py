"""Calls E2B within the account's limits, and keeps each sandbox alive only while this process is."""

import asyncio
import itertools
import logging
import os
import random
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from e2b import AsyncSandbox, AuthenticationException, RateLimitException, ServiceBusyException

from vero.sandbox.e2b.used import mark_of_use
from vero.sandbox.supervised.connection import tail
from vero.sandbox.supervised.once import Once
from vero.sandbox.supervised.reaper import Reaper
from vero.system.errors import SandboxError, VeroError
from vero.system.processes import runner_name

T = TypeVar("T")

OURS = {"vero": "sandbox"}
"""In the metadata of every sandbox that vero makes."""
RUNNER, OWNER = "vero.runner", "vero.owner"

LEASE_SECONDS = 120
"""E2B ends a sandbox this long after vero last renewed it."""
PATIENCE_SECONDS = 600.0
_RENEWALS = 4
_LONGEST_PAUSE = 10.0

log = logging.getLogger(__name__)


def explain(action: str, error: Exception) -> SandboxError:
    if isinstance(error, AuthenticationException):
        problem = (
            "E2B refused the key in E2B_API_KEY"
            if os.environ.get("E2B_API_KEY")
            else "E2B_API_KEY is not set"
        )
        return SandboxError(f"{problem}. Set it to a key from your E2B dashboard.", "no_e2b")
    return SandboxError(f"E2B could not {action}: {tail(str(error)) or type(error).__name__}")


async def call(
    action: str, request: Callable[[], Awaitable[T]], worth_waiting: Callable[[], bool] = lambda: False
) -> T:
    """Asks again while E2B refuses for a limit: for a while, and for as long as `worth_waiting` says."""
    since = time.monotonic()
    for tries in itertools.count():
        try:
            return await request()
        except (RateLimitException, ServiceBusyException) as error:
            since = time.monotonic() if worth_waiting() else since
            if time.monotonic() - since > PATIENCE_SECONDS:
                raise explain(f"{action}, and still refuses. Lower --concurrency. It said", error) from error
        except VeroError:
            raise
        except Exception as error:  # The SDK's errors, and those of its transports, share no narrower class.
            raise explain(action, error) from error
        await asyncio.sleep(min(_LONGEST_PAUSE, 0.25 * 2 ** min(tries, 10)) * random.uniform(0.5, 1))
    raise AssertionError


class Service:
    """Belongs to one sandbox, and so to one event loop."""

    def __init__(self) -> None:
        self.once = Once()
        self._runner = runner_name()
        self._reaper: Reaper | None = None
        self._queue = asyncio.Lock()
        self._held: Counter[object] = Counter()
        self._waiting: set[object] = set()
        """The tasks that hold sandboxes, and those that wait for one."""
        self._explained = False

    @asynccontextmanager
    async def sandbox(self, template: str, owner: str, network: bool) -> AsyncIterator[AsyncSandbox]:
        if not self._reaper:
            mark_of_use().touch()
            self._reaper = Reaper("vero.sandbox.e2b.sweep", self._runner)
        made: list[asyncio.Future[AsyncSandbox]] = []
        options = {
            "timeout": LEASE_SECONDS,
            "metadata": {**OURS, RUNNER: self._runner, OWNER: owner},
            "allow_internet_access": network,
            "network": {"allow_public_traffic": False},
        }
        holder = asyncio.current_task()
        try:
            self._waiting.add(holder)
            try:
                sandbox = await self._start(partial(self._create, template, options, made))
            finally:
                self._waiting.discard(holder)
            self._held[holder] += 1
            renewing = asyncio.create_task(_renew(sandbox))
            try:
                yield sandbox
            finally:
                renewing.cancel()
                self._held -= Counter([holder])
        finally:
            # A request that was cancelled on its way may still have made one. If this fails, the lease ends it.
            with suppress(Exception):
                if made:
                    await call("end a sandbox", (await made[-1]).kill)

    async def close(self) -> None:
        await self.once.cancel()
        if reaper := self._reaper:
            self._reaper = None
            await asyncio.to_thread(reaper.dismiss)

    async def _create(
        self, template: str, options: dict[str, Any], made: "list[asyncio.Future[AsyncSandbox]]"
    ) -> AsyncSandbox:
        # With a key, the SDK's own retries cannot make two.
        creating = AsyncSandbox.create(template, idempotency_key=str(uuid.uuid4()), **options)
        made[:] = [asyncio.ensure_future(creating)]
        return await asyncio.shield(made[0])

    async def _start(self, create: Callable[[], Awaitable[AsyncSandbox]]) -> AsyncSandbox:
        """Once E2B has refused one, the rest queue, so that only one at a time asks again."""
        if not self._queue.locked():
            try:
                return await create()
            except (RateLimitException, ServiceBusyException) as error:
                if not self._explained:
                    self._explained = True
                    log.warning(
                        "Trials wait for a sandbox, at no cost to their time. E2B said: %s", tail(str(error))
                    )
            except Exception as error:
                raise explain("start a sandbox", error) from error
        async with self._queue:
            return await call("start a sandbox", create, lambda: bool(self._held.keys() - self._waiting))


async def _renew(sandbox: AsyncSandbox) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / _RENEWALS)
        with suppress(SandboxError):
            await call("renew a sandbox", partial(sandbox.set_timeout, LEASE_SECONDS))
