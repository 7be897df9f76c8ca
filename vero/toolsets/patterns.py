"""An optimizer's regular expression, searched within a limit of time."""

import math
import time

import regex

from vero.system.errors import Refusal

SEARCH_SECONDS = 5.0
MOST_REPEATS = 10_000


class TimedPattern:
    """All its searches share one limit. `narrow` names the argument that leaves less to search."""

    def __init__(self, pattern: str, narrow: str) -> None:
        # Compiling spells out each counted repeat, and has no timeout.
        if math.prod(max(1, int(count)) for count in regex.findall(r"\{\s*(\d+)", pattern)) > MOST_REPEATS:
            raise Refusal(f"A pattern's counted repeats may multiply to {MOST_REPEATS:,} at most.")
        try:
            self._compiled = regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            raise Refusal(f"The pattern is not a regular expression: {error}.") from None
        self._left, self._narrow = SEARCH_SECONDS, narrow

    def search(self, text: str) -> tuple[int, int] | None:
        """Where the first match starts and ends."""
        began = time.monotonic()
        try:
            found = self._compiled.search(text, timeout=max(0.0, self._left))
        except TimeoutError:
            raise Refusal(
                f"The search took over {SEARCH_SECONDS:g} s. Simplify it, or give `{self._narrow}`."
            ) from None
        self._left -= time.monotonic() - began
        return found.span() if found else None
