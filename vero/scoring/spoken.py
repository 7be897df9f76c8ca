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
_BOUNDS = {"than", "least", "most", "between", "over", "under", "below", "above"}
_RUNNERS_UP = (["than"], ["behind"], ["followed", "by"], ["ahead", "of"])
_REASONS = {"because", "since", "including"}
_FILLERS = {"well", "okay", "ok", "sure", "um", "uh", "hmm", "oh", "so", "obviously", "actually"}
_PREPOSITIONS = {"in", "for", "after", "of", "at", "with", "per", "from", "on", "by", "over", "across"}
_UNITS = {
    *("am", "pm", "second", "minute", "hour", "day", "week", "month", "year", "dollar", "cent", "euro"),
    *("millimeter", "centimeter", "meter", "kilometer", "mile", "feet", "inche", "gram", "kilogram", "pound"),
    *("milliliter", "liter", "percent", "half", "quarter", "dozen", "squared", "cubed"),
}
_SCALES = {"c": "celsius", "celsius": "celsius", "f": "fahrenheit", "fahrenheit": "fahrenheit"}
_SHORT_UNITS = {
    **{"mm": "millimeter", "cm": "centimeter", "m": "meter", "km": "kilometer"},
    **{"g": "gram", "kg": "kilogram", "ml": "milliliter", "l": "liter"},
    **_SCALES,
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
        if not self._units:
            # "15 percent of 200" is not 30 percent, and "7 squared" is not 49 squared.
            operators = {"squared", "cubed", *["percent"] * (not self._is_asked(["what", "percent"]))}
            self._units = {_unit(word) for word in self._question} - {"am", "pm", None} - operators
        # The unit may go unsaid, unless the answer has several.
        bare = [t[:-1] for t in targets[:1] if t[1:] and _unit(t[-1]) and all(map(_is_number, t[:-1]))]
        spelled = [[*t[0]] for t in targets if len(t) == 1 and t[0].isalpha() and len(t[0]) in (2, 3)]
        self.targets = [target for target in targets + [t for t in bare if t != ["1"]] + spelled if target]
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
        opening, closing = self._stretch(start, end, {STOP, PAUSE})
        denials = self.words[opening:start] + self.words[end : min(closing, end + 2)] * (not self._gaps[end])
        if _DENIALS & set(denials) and self.words[end : end + 1] != ["not"]:
            return "denies it"
        after = self.words[end : end + 2]
        if after == ["is", "too"] or (after[:1] == ["no"] and (not after[1:] or self._gaps[end + 1])):
            return "denies it"
        if any(self.words[opening:start][-len(words) :] == words for words in _RUNNERS_UP):
            return "compares another answer with it"
        if _unit(self.words[start]) and start > opening and _is_number(self.words[start - 1]):
            return "gives another amount"
        if self._hedges(first, last, start, end):
            return "hedges"
        if self._echoes(start, end):
            return "only repeats the question"
        if self._lists_more(start, end):
            return "lists more than that"
        return self._other_number(start, end) if any(map(_is_number, self.words[start:end])) else None

    def _is_asked(self, words: Words) -> bool:
        return any(True for _ in _places(self._question, words))

    def _unit_at(self, place: int) -> str | None:
        """The unit of the number that ends before `place`."""
        place += self.words[place : place + 1] == ["degrees"]
        return _unit(self.words[place]) if place < len(self.words) and not self._gaps[place] else None

    def _is_converted(self, place: int) -> bool:
        """A temperature on the other scale."""
        scales = set(_SCALES.values())
        return bool(scales & self._units) and self._unit_at(place + 1) in scales - self._units

    def _stretch(self, start: int, end: int, marks: set[str]) -> tuple[int, int]:
        """The words around these, up to the nearest of the marks on each side."""
        cuts = [0, *(n for n, gap in enumerate(self._gaps) if marks & set(gap)), len(self.words)]
        return max(n for n in cuts if n <= start), min(n for n in cuts if n >= end)

    def _hedges(self, first: int, last: int, start: int, end: int) -> bool:
        """In "60 minutes, or 1 hour", both sides are accepted. A "maybe" that opens the reply has no rival."""
        hedges = (n for n in range(max(first, 1), len(self.words)) if self.words[n] in _HEDGES)
        return any(
            not ({n - 1, n + 1} <= self._accepted or self._is_converted(n + 1))
            for n in hedges
            if (n >= end and n <= last) or (n < start and (self.words[n] == "or" or self._gaps[n]))
        )

    def _echoes(self, start: int, end: int) -> bool:
        reach = 2 if _is_number(self.words[start]) else 1
        around = (self.words[max(0, start - reach) : end], self.words[start : end + reach])
        asked = [self._is_asked(each) for each in around if len(each) > end - start]
        return len(asked) >= reach and all(asked)

    def _lists_more(self, start: int, end: int) -> bool:
        """A sequence that goes on, or one name in a list of them."""
        own, words = self.words[start:end], self.words
        beside = [*words[max(0, start - 1) : start], *words[end : end + 1]]
        if len(own) > 1 and len({*map(_is_number, own)}) == 1:
            goes_on = len(own) > 2 and end < len(words) and STOP not in self._gaps[end]
            goes_on = goes_on and words[end] not in _PREPOSITIONS
            return goes_on or bool(set(beside) & set(own))
        if len(words) == 2 and "and" in self._gaps[1]:
            return True
        alone = [bool(_SEPARATORS & set(gap)) for gap in self._gaps]
        alone[0] = alone[-1] = True
        items = [n for n in range(len(words)) if alone[n] and alone[n + 1]]
        runs = ([n for _, n in run] for _, run in groupby(enumerate(items), lambda pair: pair[1] - pair[0]))
        return any(start in run and len({words[n] for n in run} - _FILLERS) > 2 for run in runs)

    def _other_number(self, start: int, end: int) -> str | None:
        words = self.words
        before = words[start - 1] if start else ""
        if before in _BOUNDS or (before == "to" and start > 1 and _is_number(words[start - 2])):
            return "gives a range"
        given = start > 1 and not _is_number(words[start - 2]) and self._is_asked(words[start - 2 : start])
        listed = _is_number(before) and STOP not in self._gaps[start] and not given
        if listed or (_is_number(before) and not self._gaps[start]):
            return "lists more than that"
        unit = self._unit_at(end)
        own = {_unit(t[-1]) for t in self.targets if t[:-1] == words[start:end]} - {None}
        if unit and unit not in (own or self._units):
            return "gives another unit"
        (_, clause), (_, sentence) = (self._stretch(start, end, marks) for marks in ({STOP, PAUSE}, {STOP}))
        for n in range(end, len(words)):
            if not _is_number(words[n]) or n in self._accepted or words[n - 1] in _DENIALS:
                continue
            # As in "22 in 4 years", and "8 boxes to pack 44 mugs".
            pairs = (pair for pair in (words[n - 1 : n + 1], words[n : n + 2]) if n < clause and pair[1:])
            restated = words[n] in self._question and words[n - 1] in _PREPOSITIONS
            explains = n < sentence and _REASONS & set(words[end : end + 2])
            if not (restated or explains or any(map(self._is_asked, pairs)) or self._is_converted(n)):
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
    return name if name in _UNITS or word in _SCALES else None
