"""OpenAI transcriptions. Inside the gateway a request is JSON, with its `file` in base64, and so is a reply."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Annotated, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict

from vero.gateway.failures import Failure
from vero.gateway.prices import Usage
from vero.gateway.unserved import NotServed
from vero.gateway.wire.audio import seconds_of
from vero.gateway.wire.chat import error as error
from vero.gateway.wire.dialect import Api, Json, Number, known_fields, only, tokens
from vero.gateway.wire.embeddings import assemble as assemble
from vero.gateway.wire.embeddings import truncated as truncated

API: Api = "transcriptions"
PATH = "/audio/transcriptions"
OUTPUT_FIELDS: tuple[str, ...] = ()

_MOST_PARTS = 50


class _Request(TypedDict, total=False):
    file: Required[str]
    language: Annotated[str, Field(max_length=20)]
    prompt: Annotated[str, Field(max_length=100_000)]
    temperature: Number
    response_format: Literal["json", "text"]
    stream: bool


def read_form(body: bytes | bytearray, content_type: str) -> Json:
    """The fields of a multipart form that are not empty. The file's name is not kept."""
    if not (found := re.match(r'(?i)multipart/form-data.*boundary="?([^";]+)', content_type)):
        raise Failure("bad_request", "A transcription takes multipart/form-data, with the audio as `file`.")
    *parts, end = (b"\r\n" + body).split(b"\r\n--" + found[1].strip().encode(errors="replace"), _MOST_PARTS)
    if not (parts and end.startswith(b"--")):
        raise Failure("bad_request", f"The form is cut short, or has {_MOST_PARTS} parts or more.")
    fields: Json = {}
    for head, _, value in (part.partition(b"\r\n\r\n") for part in parts[1:]):
        name = re.search(rb'(?i); *name="?(\w+)', head)
        if name and name[1] == b"file":
            fields["file"] = b64encode(value).decode()
        elif name and value:
            fields[name[1].decode()] = value.decode(errors="replace")
    return fields


def accept(request: Json) -> Json:
    if (asked := request.get("response_format")) in ("srt", "vtt", "verbose_json", "diarized_json"):
        raise NotServed(f"a transcription as `{asked}`. Ask for `json` or `text`.")
    known = known_fields(_Request, request)
    seconds_of(known["file"])
    return known


def usage(reply: Json) -> Usage | None:
    """For a model that is priced by the second, each second counts as a token."""
    counts = reply.get("usage")
    if seconds := tokens(counts, "seconds"):
        return Usage(seconds)
    if not (read := tokens(counts, "input_tokens")):
        return None
    heard = tokens(counts, "input_token_details", "audio_tokens")
    return Usage(read, tokens(counts, "output_tokens"), audio_input=heard or None)


def is_reply(reply: Json) -> bool:
    return isinstance(reply.get("text"), str)


def events(reply: Json) -> Iterable[Json]:
    yield {"type": "transcript.text.delta", "delta": reply["text"]}
    yield {"type": "transcript.text.done", **only(reply, "text")}


def to_chat(request: Json) -> Json:
    """For a trace, in which the file is its stand-in."""
    texts = (request.get("prompt"), request.get("file", "").strip())
    return {"messages": [{"role": "user", "content": "\n".join(filter(None, texts))}]}


def from_chat(reply: Json, request: Json) -> Json:
    raise Failure("bad_request", "A chat model gives no transcriptions.")
