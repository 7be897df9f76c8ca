"""Paces calls: how many a provider takes at once, and when a failed one is sent again. No other layer retries."""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from vero.gateway.failures import LONGEST_RETRY_AFTER, Failure
from vero.system.text import clip

BACKOFF = (0.1, 0.2, 0.4, 0.8, 1.5, 2.0, 2.5)
"""Seconds before each retry after an error, less up to a quarter at random."""
UNREACHABLE_SECONDS = 4.5
LIMITED_SECONDS = 75.0
"""How long to retry 429s: past a per-minute limit. While other calls get through, STARVED_SECONDS applies."""
STARVED_SECONDS = 1800.0
OUTAGE_SECONDS = 600.0
"""How long an optimizer's call keeps trying, since giving up would end hours of work."""
LONGEST_BACKOFF = 30.0
CALM_SECONDS = 10.0
"""After this long without a refusal the limit doubles with each round of calls, instead of growing by one."""

_REQUESTS_LEFT = ("x-ratelimit-remaining-requests", "anthropic-ratelimit-requests-remaining")
_TOKENS_LEFT = ("x-ratelimit-remaining-tokens", "anthropic-ratelimit-tokens-remaining")


class Throttle:
    """Limits the calls in flight to one model, by its 429s and its rate-limit headers."""

    def __init__(self, ceiling: float = math.inf) -> None:
        self.answered_at: float | None = None
        """When the provider last gave anyone a reply."""
        self.failing = False
        """A call has been given up on since then."""
        self.recent_silences: deque[float] = deque(maxlen=20)
        """For each of the latest replies, the longest time in which the provider sent nothing."""
        self._ceiling = self._learned_limit = ceiling
        self._announced_limit = math.inf
        self._tokens_per_call = 0.0
        self._refused_at = self._paused_until = -math.inf
        self._in_flight = self._answers = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def limit(self) -> float:
        return min(self._learned_limit, self._announced_limit)

    @property
    def crowded(self) -> bool:
        return bool(self._queue) or time.monotonic() < self._paused_until

    def silent_since(self, moment: float) -> bool:
        return self.answered_at is None or self.answered_at < moment

    async def enter(self) -> int:
        """Waits for a slot, first come first served, and gives the count of answers so far. `leave` must follow."""
        if not self.crowded and self._in_flight + 1 <= self.limit:
            self._in_flight += 1
            return self._answers
        slot = asyncio.get_running_loop().create_future()
        self._queue.append(slot)
        self._admit()
        try:
            await slot
        except asyncio.CancelledError:
            if not slot.cancelled():
                self.leave()
            raise
        return self._answers

    def leave(self) -> None:
        self._in_flight -= 1
        self._admit()

    def answered(self, headers: Mapping[str, str], tokens: int) -> None:
        self.answered_at = now = time.monotonic()
        self.failing = False
        self._answers += 1
        if self._in_flight + 1 > self._learned_limit:
            step = 1 if now - self._refused_at > CALM_SECONDS else 1 / (2 * self._learned_limit)
            self._learned_limit = min(self._ceiling, self._learned_limit + step)
        self._tokens_per_call += (tokens - self._tokens_per_call) * (0.2 if self._tokens_per_call else 1)
        by_tokens = _number(headers, _TOKENS_LEFT) / max(1.0, self._tokens_per_call)
        self._announced_limit = max(1.0, min(_number(headers, _REQUESTS_LEFT), by_tokens))

    def refused(self, wait: float, answers_before: int) -> None:
        """A 429. The other calls in flight were taken, so their number is what the provider accepts.

        On a busy machine some are answered before the refusal is read, and they count too.
        """
        self._refused_at = now = time.monotonic()
        self._learned_limit = max(
            1, min(self._learned_limit, self._in_flight - 1 + self._answers - answers_before)
        )
        if self._in_flight == 1:
            self._paused_until = now + wait
            asyncio.get_running_loop().call_later(wait, self._resume)

    def _resume(self) -> None:
        self._paused_until = -math.inf
        self._admit()

    def _admit(self) -> None:
        while self._queue and self._in_flight + 1 <= self.limit and time.monotonic() >= self._paused_until:
            if not (slot := self._queue.popleft()).done():
                self._in_flight += 1
                slot.set_result(None)


def _number(headers: Mapping[str, str], names: tuple[str, ...]) -> float:
    for name in names:
        if name in headers:
            with suppress(ValueError):
                # Some providers send -1 for "no limit".
                if (number := int(headers[name])) >= 0:
                    return number
    return math.inf


class Retries:
    """Decides whether to retry a failed model call, and after how long."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._errors = self._refusals = 0
        self._first: float | None = None

    def wait(self, failure: Failure) -> float | None:
        """Seconds until the next try, or None to give up."""
        now = time.monotonic()
        self._first = self._first or now
        asked = failure.retry_after or 0.0
        if failure.kind == "rate_limited":
            quiet = now - max(self._first, self._throttle.answered_at or self._first)
            if (quiet > LIMITED_SECONDS and self._refusals > 1) or now - self._first > STARVED_SECONDS:
                return None
            self._refusals += 1
            return max(asked, _jitter(min(5.0, BACKOFF[0] * 2 ** min(self._refusals - 1, 6))))
        if failure.kind not in ("provider", "provider_unreachable", "reply_lost"):
            return None
        if failure.kind == "provider_unreachable" and now - self._first > UNREACHABLE_SECONDS:
            return None
        # While the provider fails everyone, each further trial only asks whether it is back.
        retries = 1 if self._throttle.failing else len(BACKOFF)
        if self._errors >= retries or now - self._first + asked > LONGEST_RETRY_AFTER:
            return None
        self._errors += 1
        return max(asked, _jitter(BACKOFF[self._errors - 1]))


class OptimizerRetries(Retries):
    """After the usual retries, waits out an outage and reports each wait."""

    def __init__(self, throttle: Throttle, report: Callable[[str], None]) -> None:
        super().__init__(throttle)
        self._report = report
        self._backoff = BACKOFF[-1]

    def wait(self, failure: Failure) -> float | None:
        if (usual := super().wait(failure)) is not None:
            return usual
        waited = time.monotonic() - (self._first or 0.0)
        # A lost reply may be billed each time, and an address that has never answered is likelier wrong than down.
        was_up = failure.kind == "provider_unreachable" and self._throttle.answered_at
        if waited > OUTAGE_SECONDS or not (was_up or failure.kind in ("provider", "rate_limited")):
            return None
        self._backoff = min(LONGEST_BACKOFF, 2 * self._backoff)
        seconds = max(min(failure.retry_after or 0.0, OUTAGE_SECONDS), _jitter(self._backoff))
        self._report(
            f"The optimizer's provider has been failing for {waited:.0f} s ({clip(failure.message, 200)}). "
            f"Trying again in {seconds:.0f} s, for up to {OUTAGE_SECONDS / 60:g} minutes in all."
        )
        return seconds


def _jitter(seconds: float) -> float:
    return seconds * random.uniform(0.75, 1.0)
