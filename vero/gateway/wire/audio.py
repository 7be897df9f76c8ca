"""Audio inside a request: its check, its length, and the short text that stands for it in bounds and traces."""

import hashlib
import math
import re
from base64 import b64decode
from functools import lru_cache
from itertools import chain

from vero.gateway.failures import Failure
from vero.gateway.unserved import NotServed
from vero.gateway.wire.dialect import Json
from vero.gateway.wire.items import OncePerItem, derived, fold

TOKENS_PER_SECOND = 40
"""At most. Gemini counts 32 for a second of input, and OpenAI 10."""

_COMPRESSED = re.compile(rb"ID3|\xff[\xf2\xf3\xfa\xfb]|OggS|fLaC|\x1aE\xdf\xa3|....ftyp", re.DOTALL)


def decoded(data: object) -> bytes:
    try:
        return b64decode(data if isinstance(data, str) else "?", validate=True)
    except ValueError:
        raise Failure(
            "bad_request", "The audio is corrupt: it is not base64.", code="invalid_audio"
        ) from None


@lru_cache(4)
def seconds_of(data: str) -> float:
    """Of a WAV file in base64. Raises a Failure if it is corrupt, empty or too long."""
    from vero.inference.audio import Audio, BadAudio

    if _COMPRESSED.match(content := decoded(data)):
        raise NotServed("compressed audio, since its length must be known before it is paid for. Send WAV.")
    try:
        return Audio.read(content).seconds
    except BadAudio as problem:
        raise Failure("bad_request", f"The audio {problem}", code="invalid_audio") from None


def clips(request: Json) -> list[Json]:
    """The `input_audio` of each audio part of a chat."""
    return fold(_with_clips_in, request.get("messages", []), [])


def _with_clips_in(found: list[Json], turns: list[Json]) -> list[Json]:
    return [*found, *chain.from_iterable(_clips_in.each(turns))]


@OncePerItem
def _clips_in(turn: Json) -> tuple[Json, ...]:
    parts = turn["content"] if isinstance(turn.get("content"), list) else ()
    return tuple(part["input_audio"] for part in parts if part.get("type") == "input_audio")


def without_audio(request: Json) -> Json:
    """Each clip becomes a text that names it, and has a byte for each token that the clip can be."""
    if "file" in request:
        return {**request, "file": _stand_in(request["file"])}
    if not clips(request):
        return request
    return {**request, "messages": [_with_stand_ins(t) if _clips_in(t) else t for t in request["messages"]]}


@OncePerItem
def _with_stand_ins(turn: Json) -> Json:
    def plain(part: Json) -> Json:
        clip = part.get("input_audio")
        return {**part, "input_audio": {**clip, "data": _stand_in(clip["data"])}} if clip else part

    return derived(turn, {**turn, "content": [*map(plain, turn["content"])]})


def _stand_in(data: str) -> str:
    seconds = seconds_of(data)
    name = f"[{seconds:.1f} s of audio, {hashlib.sha256(data.encode()).hexdigest()[:16]}]"
    return name.ljust(math.ceil(seconds + 1) * TOKENS_PER_SECOND)
