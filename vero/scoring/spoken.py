"""The scorer for short answers that are given as one would say them."""

from collections.abc import Iterator
from itertools import groupby

from vero.records.suite import Task
from vero.records.trial import Grade
from vero.scoring.base import accepted, any_of, quote
from vero.scoring.matching import Extraction, MatchingScorer
from vero.scoring.spoken_words import NUMBER, PAUSE, STOP, tokens_of

Words = list[str]

_LONGEST_REPLY = 4000
_SKIPPED = {"a", "an", "the"}
_SEPARATORS = {PAUSE, STOP, "and", "then"}
_DENIALS = {"not", "never", "nor", "neither", "cannot", "except", "wrong", "incorrect"}
_HEDGES = {"or", "maybe", "perhaps", "possibly"}
_BOUNDS = {"than", "least", "most", "between", "over", "under"}
_PREPOSITIONS = {"in", "for", "after", "of", "at", "with", "per", "from", "on", "by", "over", "across"}
_UNITS = {
    *(
        "am",
        "pm",
        "second",
        "minute",
        "hour",
        "day",
        "week",
        "month",
        "year",
        "dollar",
        "cent",
        "euro",
        "percent",
    ),
    *("millimeter", "centimeter", "meter", "kilometer", "mile", "feet", "inche", "gram", "kilogram", "pound"),
    *("milliliter", "liter", "half", "quarter", "dozen"),
}
_SHORT_UNITS = {
    "mm": "millimeter",
    "cm": "centimeter",
    "km": "kilometer",
    "kg": "kilogram",
    "ml": "milliliter",
}


class Spoken(MatchingScorer[Extraction]):
    options_type = Extraction

    @property
    def comparison(self) -> str:
        return (
            "The reply must give an accepted answer, alone or in a sentence, in digits or number words. It fails if "
            "it denies that answer, offers another beside it, or gives it with another sign or unit."
        )

    def compare(self, task: Task, answer: str) -> Grade:
        expected, fault = any_of(accepted(task)), f"the reply is {quote(answer)}"
        if len(answer) > _LONGEST_REPLY:
            return Grade(score=0.0, feedback=f"The reply has over {_LONGEST_REPLY:,} characters.")
        reply = _Reply(answer, task)
        if reply.words in reply.targets or answer.strip() in accepted(task):
            return Grade(score=1.0, feedback="The reply is an accepted answer.")
        for target in reply.targets:
            if places := [*_places(reply.words, target)]:
                if not (problem := reply.problem(places[-1], places[-1] + len(target))):
                    return Grade(score=1.0, feedback=f"The reply gives {quote(' '.join(target))}.")
                fault = f"the reply {problem}: {quote(answer)}"
        return Grade(score=0.0, feedback=f"Expected {expected} but {fault}.")


class _Reply:
    """A reply's words, and what stands against taking some of them as its answer."""

    def __init__(self, text: str, task: Task) -> None:
        targets = [_words(tokens_of(target)) for target in accepted(task)]
        self._question = _words(tokens_of(task.instruction))
        self._units = {_unit(word) for target in targets for word in target} - {None}
        self._units |= (
            {_unit(word) for word in self._question} - {"am", "pm", None} if not self._units else set()
        )
        # The unit may go unsaid, unless the answer has several.
        bare = [t[:-1] for t in targets[:1] if t[1:] and _unit(t[-1]) and all(map(_is_number, t[:-1]))]
        self.targets = [target for target in targets + [t for t in bare if t != ["1"]] if target]
        tokens = tokens_of(text)
        kept = [place for place, token in enumerate(tokens) if _is_word(tokens, place)]
        self.words = [tokens[place] for place in kept]
        self._gaps = [tokens[a + 1 : b] for a, b in zip([-1, *kept], [*kept, len(tokens)], strict=True)]
        """What stands before each word, and after the last."""
        self._accepted = {
            start + n for t in self.targets for start in _places(self.words, t) for n in range(len(t))
        }

    def problem(self, start: int, end: int) -> str | None:
        first, last = self._stretch(start, end, {STOP})
        opening, _ = self._stretch(start, end, {STOP, PAUSE})
        denials = self.words[opening:start] + self.words[end : min(last, end + 2)] * (not self._gaps[end])
        if _DENIALS & set(denials) and self.words[end : end + 1] != ["not"]:
            return "denies it"
        if self._hedges(first, last, start, end):
            return "hedges"
        if self._echoes(start, end):
            return "only repeats the question"
        if self._lists_more(start, end):
            return "lists more than that"
        return self._other_number(start, end) if any(map(_is_number, self.words[start:end])) else None

    def _stretch(self, start: int, end: int, marks: set[str]) -> tuple[int, int]:
        """The words around these, up to the nearest of the marks on each side."""
        cuts = [0, *(n for n, gap in enumerate(self._gaps) if marks & set(gap)), len(self.words)]
        return max(n for n in cuts if n <= start), min(n for n in cuts if n >= end)

    def _hedges(self, first: int, last: int, start: int, end: int) -> bool:
        """In "60 minutes, or 1 hour", both sides are accepted. A "maybe" that opens the reply has no rival."""
        hedges = (n for n in range(max(first, 1), len(self.words)) if self.words[n] in _HEDGES)
        return any(
            not {n - 1, n + 1} <= self._accepted
            for n in hedges
            if (n >= end and n <= last) or (n < start and (self.words[n] == "or" or self._gaps[n]))
        )

    def _echoes(self, start: int, end: int) -> bool:
        reach = 2 if _is_number(self.words[start]) else 1
        around = (self.words[max(0, start - reach) : end], self.words[start : end + reach])
        asked = [bool([*_places(self._question, each)]) for each in around if len(each) > end - start]
        return len(asked) >= reach and all(asked)

    def _lists_more(self, start: int, end: int) -> bool:
        """A sequence that goes on, or one name in a list of them."""
        own, words = self.words[start:end], self.words
        beside = [*words[max(0, start - 1) : start], *words[end : end + 1]]
        if len(own) > 1 and len({*map(_is_number, own)}) == 1:
            goes_on = len(own) > 2 and end < len(words) and STOP not in self._gaps[end]
            return goes_on or bool(set(beside) & set(own))
        alone = [bool(_SEPARATORS & set(gap)) for gap in self._gaps]
        alone[0] = alone[-1] = True
        items = [n for n in range(len(words)) if alone[n] and alone[n + 1]]
        runs = ([n for _, n in run] for _, run in groupby(enumerate(items), lambda pair: pair[1] - pair[0]))
        return any(start in run and len({words[n] for n in run}) > 2 for run in runs)

    def _other_number(self, start: int, end: int) -> str | None:
        words = self.words
        before = words[start - 1] if start else ""
        if before in _BOUNDS or (before == "to" and start > 1 and _is_number(words[start - 2])):
            return "gives a range"
        listed = _is_number(before) and STOP not in self._gaps[start] and before not in self._question
        if listed or (_is_number(before) and not self._gaps[start]):
            return "lists more than that"
        unit = _unit(words[end]) if end < len(words) and not self._gaps[end] else None
        own = {_unit(t[-1]) for t in self.targets if t[:-1] == words[start:end]} - {None}
        if unit and unit not in (own or self._units):
            return "gives another unit"
        for n in range(end, len(words)):
            # As in "22 in 4 years".
            restated = words[n] in self._question and words[n - 1] in _PREPOSITIONS
            if _is_number(words[n]) and not (restated or n in self._accepted or words[n - 1] in _DENIALS):
                return "ends on another number"
        return None


def _is_word(tokens: Words, place: int) -> bool:
    """The "a" of "a, b, c" or "a b c" is a letter, not an article."""
    following = tokens[place + 1] if place + 1 < len(tokens) else STOP
    letter = tokens[place] == "a" and len(following) == 1 and not following.isdigit()
    return letter or tokens[place] not in _SKIPPED | _SEPARATORS


def _words(tokens: Words) -> Words:
    return [token for place, token in enumerate(tokens) if _is_word(tokens, place)]


def _places(words: Words, wanted: Words) -> Iterator[int]:
    return (n for n in range(len(words)) if words[n : n + len(wanted)] == wanted)


def _is_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word))


def _unit(word: str) -> str | None:
    name = _SHORT_UNITS.get(word) or word.removesuffix("s").replace("tre", "ter")
    return name if name in _UNITS else None
