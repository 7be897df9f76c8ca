"""An upper bound on a prompt's tokens, from its size and from what the provider has counted before."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic_core import to_json

from vero.gateway.prices import CacheWrites
from vero.gateway.wire.dialect import Json, without
from vero.gateway.wire.items import LISTS, Items, OncePerItem, digest_of, fold, json_of

BYTES_PER_TOKEN = 4
"""Typically. At worst a token is one byte."""
COUNT_MARGIN = 1.1
"""Allows for a provider whose servers do not all lay out the same prompt alike."""

_TEMPLATE_TOKENS, _TOOL_PROMPT_TOKENS = 16, 800
_ATTACHMENT_TOKENS = {
    **dict.fromkeys(("image", "image_url", "input_image"), 50_000),
    **dict.fromkeys(("document", "file", "input_file"), 200_000),
}
"""Their compressed size does not bound their cost."""
_NOT_IN_PROMPT = ("stream", "max_tokens", "max_completion_tokens", "max_output_tokens", "prompt_cache_key")
_CONVERSATION = ("system", "instructions", "messages", "input")
_HOLD_BLOCKS = {"tools", "tool", "definition", "function", "system", "messages", "content", "output"}
_MOST_COUNTS = 50_000


@dataclass(frozen=True)
class PromptSize:
    """The size of a request's prompt, in tokens."""

    most: int
    """The upper bound that is reserved."""
    most_by_size: int
    """The bound that holds if the provider has counted no part of it."""
    likely: int
    cache_writes: CacheWrites
    """The most expensive kind that the request asks for."""
    prefixes: tuple[bytes, ...]
    """Digests of the prefixes that cannot have more tokens than the provider will count for this prompt."""
    allowed_excess: int


class PromptCounts:
    """Remembers one provider's token counts, which tighten the bound on prompts that start the same way."""

    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}
        self._excess = 0
        """The most that it has counted beyond a bound, as for a prompt that it adds itself."""

    def measure(self, request: Json) -> PromptSize:
        lists = {name: items for name in LISTS if isinstance(items := request.get(name), list)}
        rest_of_it: Json = request | {name: [] for name in lists}
        totals = [_size(rest_of_it), *(fold(_add_sizes, each, _NOTHING) for each in lists.values())]
        size, attached, deferred, short_writes, hour_writes = map(sum, zip(*totals, strict=True))
        size -= 1 + sum(map(bool, lists.values()))  # No comma follows the request, or the last of a list.
        extra = self._excess + (_TOOL_PROMPT_TOKENS if "tools" in request else _TEMPLATE_TOKENS)
        by_size = size + attached + extra
        most, likely = by_size, size // BYTES_PER_TOKEN
        settings, turns = _parts(request)
        leading = takewhile(lambda turn: turn.get("role") in ("system", "developer"), turns)
        opening = len(settings) + len(list(leading))
        parts, digests = [*settings, *turns], fold(_add_digests, turns, _add_digests((), settings))
        if known := next((n for n in range(len(parts), 0, -1) if digests[n - 1] in self._counts), 0):
            count, rest = self._counts[digests[known - 1]], len(to_json(parts[known:]))
            uncounted = rest + sum(each.attached for each in _size.each(parts[known:])) + deferred
            most = min(most, math.ceil(count * COUNT_MARGIN) + uncounted + extra)
            # The count for a shared opening includes whatever followed it in the earlier prompt.
            likely = count + rest // BYTES_PER_TOKEN if known > opening else likely
        writes: CacheWrites = "hour" if hour_writes else "short" if short_writes else "unasked"
        # A provider may leave earlier turns' thinking out of its count, so the count of a whole
        # conversation does not bound a shorter version of it.
        prefixes = () if _provider_shortens(request) else (*digests[:opening], digests[-1])
        return PromptSize(most, by_size, min(likely, most), writes, prefixes, self._excess)

    def record(self, prompt: PromptSize, counted: int) -> None:
        self._excess = max(self._excess, prompt.allowed_excess + counted - prompt.most)
        for prefix in prompt.prefixes if counted else ():
            self._counts[prefix] = min(counted, self._counts.pop(prefix, counted))
        while len(self._counts) > _MOST_COUNTS:
            del self._counts[next(iter(self._counts))]


def _parts(request: Json) -> tuple[list[Json], list[Any]]:
    """The settings with the tools and then any system prompt that is not a turn, and the turns."""
    settings = without(request, *_NOT_IN_PROMPT, *_CONVERSATION)
    if "tools" in settings:
        settings["tools"] = b"".join(digest_of.each(settings["tools"])).hex()
    system: list[Json] = [{name: request[name]} for name in ("system", "instructions") if name in request]
    turns: list[Any] = request.get("messages") or request.get("input") or []
    # The input of an embedding is texts or token arrays.
    if type(turns) is not Items:
        turns = [turn if isinstance(turn, dict) else {"text": turn} for turn in turns]
    return [settings, *system], turns


def _add_digests(digests: tuple[bytes, ...], parts: list[Json]) -> tuple[bytes, ...]:
    """One more for each longer prefix."""
    digest = digests[-1] if digests else b""
    return *digests, *[digest := hashlib.sha256(digest + each).digest() for each in _part_digest.each(parts)]


@OncePerItem
def _part_digest(part: Json) -> bytes:
    may_be_marked = "cache_control" in part or isinstance(part.get("content"), list)
    return digest_of(_unmarked(part) if may_be_marked else part)


def _unmarked(block: Any) -> Any:
    """Without cache markers: a client moves them at each turn, and writes text as a block only to mark it."""
    if not isinstance(block, dict):
        return block
    block = without(block, "cache_control")
    if isinstance(content := block.get("content"), list):
        parts = [_unmarked(part) for part in content]
        plain = len(parts) == 1 and isinstance(parts[0], dict) and set(parts[0]) == {"type", "text"}
        block["content"] = parts[0]["text"] if plain else parts
    return block


class _Size(NamedTuple):
    """Of parts of a prompt."""

    bytes: int
    """With a comma after each."""
    attached: int
    """The most tokens of its images and documents."""
    deferred: int
    """The bytes of tools that are left out of the count until a later turn refers to them."""
    short_writes: int
    hour_writes: int
    """How many cache markers of each kind it has."""


_NOTHING = _Size(0, 0, 0, 0, 0)


def _add_sizes(total: _Size, parts: list[Any]) -> _Size:
    return _Size(*map(sum, zip(total, *_size.each(parts), strict=True)))


@OncePerItem
def _size(part: Any) -> _Size:
    attached = deferred = markers = hours = 0
    for block in _blocks(part):
        attached += _ATTACHMENT_TOKENS.get(str(block.get("type")), 0)
        deferred += len(to_json(block)) if block.get("defer_loading") else 0
        if isinstance(marker := block.get("cache_control"), dict):
            markers += 1
            hours += marker.get("ttl", "5m") != "5m"
    return _Size(len(json_of(part)) + 1, attached, deferred, markers - hours, hours)


def _blocks(part: Any) -> Iterator[Json]:
    """A part of a request, and each of the tools, messages and blocks of content in it."""
    pending = [part]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            yield item
            pending += [item[name] for name in _HOLD_BLOCKS & item.keys()]


def _provider_shortens(request: Json) -> bool:
    edits = (request.get("context_management") or {}).get("edits", ())
    clears = any(not str(edit.get("type")).startswith("clear_thinking") for edit in edits)
    return clears or request.get("truncation") == "auto"
