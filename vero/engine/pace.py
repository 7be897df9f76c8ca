"""Spaces the starts of trials, which would otherwise bunch: those that start together end together.

A bunch waits for the machine's cores while the provider sits idle, and then the other way round.
"""

from collections import deque

LONGEST_GAP = 0.015
"""Seconds. About what the lightest trial costs a laptop, so a longer gap would gain nothing."""
_REMEMBERED = 64


class Pace:
    """The gap is never so long that the shortest of recent trials could not keep every place filled."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)
        self._last_start = -LONGEST_GAP

    def delay(self, now: float) -> float:
        """Books the next start, and gives the seconds until it."""
        gap = min(LONGEST_GAP, min(self._durations, default=0.0) / self._places)
        self._last_start = max(now, self._last_start + gap)
        return self._last_start - now

    def ended(self, seconds: float) -> None:
        self._durations.append(seconds)
