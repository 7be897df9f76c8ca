"""How the optimizer `search` chooses the next set of examples from the scores of earlier ones."""

import math
import random
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import PositiveInt

from vero.drivers.search_examples import Example, Examples, counted
from vero.records.frozen import Frozen

FIRST_SIZE = 8


class SearchLimits(Frozen):
    """How much the search adds to the agent's examples at first, and at most."""

    first_examples: PositiveInt = FIRST_SIZE
    max_examples: PositiveInt = 64
    max_characters: PositiveInt = 12_000
    max_retrieved: PositiveInt = 10_000
    """The examples of which the agent shows each task only the nearest. The limits above are for fixed ones."""
    examples: Literal["auto", "fixed", "retrieved"] = "auto"

    @property
    def bank(self) -> tuple[int, int]:
        """How many examples may be retrieved from, and how long each may be: a prompt must hold several."""
        return self.max_retrieved, self.max_characters // 4


class Proposal(Frozen):
    examples: Examples
    message: str


class Strategy:
    """One kind of example set. This one has a single set to offer."""

    def __init__(self, only: Proposal | None = None) -> None:
        self.best_score: float | None = None
        """None until it is tried, and minus infinity while no set has a score."""
        self.gaining = False
        """Whether its last set was its best."""
        self._only = only

    def propose(self) -> Proposal | None:
        only, self._only = self._only, None
        return only

    def observe(self, examples: Examples, score: float) -> bool:
        """Takes a proposal's validation score, and says whether it is this strategy's best so far."""
        before = -math.inf if self.best_score is None else self.best_score
        self.best_score, self.gaining = max(before, score), score > before
        return self.gaining

    def keep_under(self, size: int) -> None:
        """A set of this size used too much money or time."""


def in_turn(strategies: Sequence[Strategy]) -> list[Strategy]:
    """Who may propose next, in order: the untried, the one that leads, then those that are behind but gaining."""
    scores = {each: each.best_score for each in strategies if each.best_score is not None}
    ranked = sorted(scores, key=lambda each: -scores[each])
    untried = [each for each in strategies if each not in scores]
    return [*untried, *(each for each in ranked if each.gaining or scores[each] == scores[ranked[0]])]


class HillClimb(Strategy):
    """Doubles the best set, swaps half of it, or halves it. A move is repeated while it improves the score."""

    def __init__(self, pool: Sequence[Example], limits: SearchLimits) -> None:
        super().__init__()
        self.failing: Collection[str] = ()
        """The train tasks that the agent last got wrong."""
        self.pool, self._limits = pool, limits
        self._moves = [self._grow, self._swap, self._shrink]
        self._best: Examples = ()
        self._base: Examples = ()
        self._seen: set[Examples] = {()}
        self._tries: Counter[str] = Counter()
        self._random = random.Random(0)

    def continue_from(self, examples: Examples, score: float) -> None:
        """Takes a set that is already scored as the best so far."""
        self._seen.add(examples)
        self.observe(examples, score)

    def propose(self) -> Proposal | None:
        """A set not yet tried, or None when no move finds one."""
        for _ in range(len(self._moves) + 1 if self.pool else 0):
            examples = self._moves[0]()
            if examples not in self._seen:
                self._seen.add(examples)
                return Proposal(examples=examples, message=self._describe(examples))
            self._change_move()
        return None

    def observe(self, examples: Examples, score: float) -> bool:
        self._tries.update(example.id for example in examples)
        if super().observe(examples, score):
            self._best = self._base = examples
            return True
        # A task with many labels may show nothing until the set is large, so growth goes on across a tie.
        if score == self.best_score and self._moves[0] == self._grow:
            self._base = examples
        else:
            self._change_move()
        return False

    def keep_under(self, size: int) -> None:
        """Later sets go only half way to that size."""
        most = max(1, (len(self._best) + size) // 2)
        self._limits = self._limits.model_copy(update={"max_examples": min(most, self._limits.max_examples)})

    def _change_move(self) -> None:
        self._moves.append(self._moves.pop(0))
        self._base = self._best

    def _grow(self) -> Examples:
        return self._filled(self._base, 2 * len(self._base) or self._limits.first_examples)

    def _swap(self) -> Examples:
        return self._filled(self._shrink(), len(self._base))

    def _shrink(self) -> Examples:
        kept = self._random.sample(range(len(self._base)), len(self._base) // 2)
        return tuple(self._base[index] for index in sorted(kept))

    def _filled(self, kept: Examples, size: int) -> Examples:
        """Adds tasks that have been tried least, whose answers the set lacks, and that the agent fails."""
        chosen, others = list(kept), [example for example in self.pool if example not in self._base]
        while len(chosen) < min(size, self._limits.max_examples):
            left = self._limits.max_characters - sum(example.characters for example in chosen)
            if not (others := [example for example in others if example.characters <= left]):
                break
            answers = Counter(example.output for example in chosen)
            ranks = [(self._tries[e.id], answers[e.output], e.id not in self.failing) for e in others]
            chosen.append(others.pop(ranks.index(min(ranks))))
        return tuple(chosen)

    def _describe(self, examples: Examples) -> str:
        new = [example for example in examples if example not in self._base]
        dropped = len(self._base) + len(new) - len(examples)
        failed = sum(example.id in self.failing for example in new)
        changes = [f"drop {dropped}"] if dropped else []
        changes += [f"add {len(new)} ({failed} had failed)"] if new else []
        return f"{counted(examples)}: {', '.join(changes)}"
