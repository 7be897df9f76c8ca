"""Text to speech, which vero asks for to speak a suite. No agent can. A reply has a WAV file in base64 as `audio`."""

import math
from collections.abc import Iterable

from vero.gateway.prices import Usage
from vero.gateway.wire.chat import error as error
from vero.gateway.wire.dialect import Api, Json, only
from vero.gateway.wire.embeddings import assemble as assemble
from vero.gateway.wire.embeddings import truncated as truncated
from vero.gateway.wire.transcriptions import from_chat as from_chat

API: Api = "speech"
PATH = "/audio/speech"
OUTPUT_FIELDS: tuple[str, ...] = ()


def accept(request: Json) -> Json:
    return only(request, "input", "voice")


def usage(reply: Json) -> Usage | None:
    """Providers report none, so the characters count as its input tokens, and the seconds as its output."""
    return Usage(reply["characters"], math.ceil(reply["seconds"]))


def is_reply(reply: Json) -> bool:
    return "audio" in reply


def events(reply: Json) -> Iterable[Json]:
    return ()


def to_chat(request: Json) -> Json:
    return {"messages": [{"role": "user", "content": f"(to be spoken as {request.get('voice')})"}]}
