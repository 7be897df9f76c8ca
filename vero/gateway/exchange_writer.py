"""Stores each call's request and reply, without secrets, and without what the session has stored before."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from vero.gateway.wire.dialect import Api, Json, without
from vero.gateway.wire.items import digest_of, json_of
from vero.store.blobs import Artifacts
from vero.store.exchanges import MOST_REMEMBERED, Run, difference
from vero.system.text import clip

LARGEST_PART = 2**20
"""Bytes kept of what is new in a request, and of a reply."""
LARGEST_VECTORS = 8 * 2**20
"""Bytes kept of a reply of embeddings."""
_CLIPS = ((100_000, 2000), (10_000, 1000), (1000, 200), (200, 20), (100, 2))
"""Ever tighter limits on the characters of a string and on the items of a list or object."""


@dataclass(eq=False)
class _Outline:
    """A request as digests: one for each item of a field that is a list, and one for each other field."""

    fields: dict[str, list[bytes] | bytes]
    sizes: dict[str, int]
    """The bytes of each field."""
    artifact: str = ""

    @classmethod
    def of(cls, request: Json) -> "_Outline":
        fields: dict[str, list[bytes] | bytes] = {}
        sizes = {}
        for name, value in request.items():
            if isinstance(value, list):
                fields[name], sizes[name] = digest_of.each(value), sum(map(len, json_of.each(value)))
            else:
                fields[name], sizes[name] = digest_of(value), len(json_of(value))
        return cls(fields, sizes)

    def shared_bytes(self, request: Json, base: "_Outline") -> int:
        """How much of `request`, which this outlines, `base` has too."""
        shared = 0
        for name, keys in self.fields.items():
            earlier = base.fields.get(name)
            if not (isinstance(keys, list) and isinstance(earlier, list)):
                shared += self.sizes[name] if keys == earlier else 0
            elif keys[: len(earlier)] == earlier:
                shared += base.sizes[name]
            else:
                texts = dict(zip(keys, json_of.each(request[name]), strict=True))
                shared += sum(len(texts[key]) for key in texts.keys() & earlier)
        return shared


class ExchangeWriter:
    """For one session, whose own rows keep every artifact that it takes for a base from `vero gc`."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts = artifacts
        self._earlier: list[_Outline] = []
        """Newest first."""

    def write(
        self,
        api: Api,
        request: Json,
        response: Json | None,
        error: str | None,
        notices: list[str],
        requested_model: str | None = None,
        first_token: float | None = None,
    ) -> tuple[str, bool]:
        """Stores an `Exchange`. Returns the artifact's name, and whether the reply was neither redacted nor cut."""
        rest = {
            "api": api,
            "response": response,
            "error": error,
            **({"notices": notices} if notices else {}),
            **({"requested_model": requested_model} if requested_model else {}),
            **({} if first_token is None else {"first_token": round(first_token, 3)}),
        }
        outline = _Outline.of(request)
        shared, base = max(
            ((outline.shared_bytes(request, each), each) for each in self._earlier),
            key=lambda pair: pair[0],
            default=(0, None),
        )
        new, repeats = _split(request, outline, base) if base and shared > 200 else (request, {})
        head = {"base": base.artifact, "repeats": repeats} if base and repeats else {}
        if not (name := self._put_if_fit({**head, "request": new, **rest})):
            # Secrets go first: one that a cut had split would no longer be recognised.
            clean = self._artifacts.clean_json
            rest |= {key: clean(value) for key, value in without(rest, "api").items()}
            rest["response"] = _short_reply(api, rest["response"])
            if (fitted := _with_every_item(clean(new))) is None:
                name = self._put({"request": _within_size_limit(clean(request)), **rest})
                return name, rest["response"] == response
            name = self._put({**head, "request": fitted, **rest})
        outline.artifact = name
        if base and 10 * shared >= 9 * sum(base.sizes.values()):
            self._earlier.remove(base)
        self._earlier = [outline, *self._earlier[: MOST_REMEMBERED - 1]]
        return name, rest["response"] == response

    def _put_if_fit(self, exchange: Json) -> str | None:
        """Stores it if it has nothing to redact or cut, as is usual."""
        data = b""
        with suppress(ValueError):
            data = to_json(exchange, inf_nan_mode="null")
        fit = 0 < len(data) <= min(LARGEST_PART, LARGEST_VECTORS) and self._artifacts.is_clean(data)
        return self._artifacts.write(data) if fit else None

    def _put(self, exchange: Json) -> str:
        return self._artifacts.write(to_json(exchange, inf_nan_mode="null"))


def _short_reply(api: Api, reply: Any) -> Any:
    if api != "embeddings":
        return _within_size_limit(reply)
    if len(to_json(reply)) > LARGEST_VECTORS:
        return {**reply, "data": [without(item, "embedding") for item in reply["data"]]}
    return reply


def _split(request: Json, outline: _Outline, base: _Outline) -> tuple[Json, dict[str, list[Run] | None]]:
    """What is new in `request`, and what it repeats of `base`."""
    new, repeats = dict(request), dict[str, list[Run] | None]()
    for name, keys in outline.fields.items():
        earlier = base.fields.get(name)
        if keys == earlier:
            new[name] = repeats[name] = None
        elif isinstance(keys, list) and isinstance(earlier, list):
            runs, places = difference(keys, earlier)
            new[name], repeats[name] = [request[name][place] for place in places], runs
    return new, repeats


def _with_every_item(request: Json) -> Json | None:
    """Cut to the size limit, with the items of its lists still in their places. None if they are too many."""
    if len(to_json(request)) <= LARGEST_PART:
        return request
    for limits in _CLIPS:
        smaller = {
            name: [_clipped(item, *limits) for item in value]
            if isinstance(value, list)
            else _clipped(value, *limits)
            for name, value in request.items()
        }
        if len(to_json(smaller)) <= LARGEST_PART:
            return smaller
    return None


def _within_size_limit(value: Any) -> Any:
    if len(to_json(value)) <= LARGEST_PART:
        return value
    for characters, items in _CLIPS:
        if len(to_json(smaller := _clipped(value, characters, items))) <= LARGEST_PART:
            return smaller
    return {}


def _clipped(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return clip(value, characters)
    if isinstance(value, list):
        ends = value if len(value) <= items else value[: items // 2] + value[-items // 2 :]
        return [_clipped(item, characters, items) for item in ends]
    if isinstance(value, dict):
        first = list(value.items())[: max(items, 50)]
        return {clip(name, characters): _clipped(item, characters, items) for name, item in first}
    return value
