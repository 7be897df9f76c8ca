"""How the optimizer `search` lowers cost or latency: it looks for the fewest examples that keep the score."""

from collections import Counter
from collections.abc import Sequence

from vero.drivers.search_examples import field_of


class Trim:
    """Bisects on how many of the agent's own examples stay. Each is a line of its file."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._lines = lines
        self._too_few, self._enough = -1, len(lines)
        # Every answer keeps one example before any keeps two, and short examples stay before long ones.
        seen: Counter[str] = Counter()
        ranks = {}
        for index in sorted(range(len(lines)), key=lambda index: len(lines[index])):
            seen[answer := field_of(lines[index], "output")] += 1
            ranks[index] = seen[answer]
        self._order = sorted(ranks, key=ranks.__getitem__)

    def propose(self) -> list[bytes] | None:
        """In their own order. None once the fewest are found."""
        if self._enough - self._too_few < 2:
            return None
        return [self._lines[index] for index in sorted(self._order[: (self._too_few + self._enough) // 2])]

    def observe(self, kept: int, enough: bool) -> None:
        if enough:
            self._enough = kept
        else:
            self._too_few = kept
