"""Anthropic Messages."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal, Required

from pydantic import Field
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from vero.gateway.prices import Usage
from vero.gateway.wire.dialect import Api, Count, Json, Number, known_fields, only, tokens, with_own_tools
from vero.gateway.wire.items import OncePerItem
from vero.gateway.wire.messages_as_chat import from_chat as from_chat
from vero.gateway.wire.messages_as_chat import to_chat as to_chat
from vero.system.text import well_formed

API: Api = "messages"
PATH = "/messages"
OUTPUT_FIELDS: tuple[str, ...] = ("max_tokens",)

_CALLERS_TOOL = re.compile(r"custom|(bash|text_editor|memory)_\d+")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class _Cacheable(TypedDict, total=False):
    cache_control: dict[str, str] | None


class _Text(_Cacheable):
    type: Literal["text"]
    text: str


class _Source(TypedDict):
    type: Literal["base64", "text"]
    media_type: str
    data: str


class _Attachment(_Cacheable):
    type: Literal["image", "document"]
    source: _Source


class _ToolUse(_Cacheable):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


class _ToolReference(_Cacheable):
    type: Literal["tool_reference"]
    tool_name: str


class _ToolResult(_Cacheable, total=False):
    type: Required[Literal["tool_result"]]
    tool_use_id: Required[str]
    content: str | list[Annotated[_Text | _Attachment | _ToolReference, Field(discriminator="type")]]
    is_error: bool


class _Thought(TypedDict, total=False):
    type: Required[Literal["thinking", "redacted_thinking"]]
    thinking: str
    signature: str
    data: str


class _Tool(_Cacheable, total=False):
    type: Annotated[str, Field(pattern=f"^({_CALLERS_TOOL.pattern})$")] | None
    name: Required[str]
    description: str
    input_schema: Json
    strict: bool
    defer_loading: bool


class _ToolByName(TypedDict):
    type: Literal["tool_reference"]
    name: str


class _ToolInFull(TypedDict):
    type: Literal["tool_definition"]
    definition: _Tool


class _ToolChange(_Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: _ToolByName | _ToolInFull


_Block = _Text | _Attachment | _ToolUse | _ToolResult | _ToolChange | _Thought


class _Message(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: str | list[Annotated[_Block, Field(discriminator="type")]]


class _ToolChoice(TypedDict, total=False):
    type: Required[Literal["auto", "any", "tool", "none"]]
    name: str
    disable_parallel_tool_use: bool


class _Thinking(TypedDict, total=False):
    type: Required[str]
    budget_tokens: Count
    display: str | None


class _Format(TypedDict):
    type: Literal["json_schema"]
    schema: Json


class _OutputConfig(TypedDict, total=False):
    effort: str | None
    format: _Format | None


class _ContextManagement(TypedDict, total=False):
    edits: list[Json]


class _Request(_Cacheable, total=False):
    messages: Required[Annotated[list[_Message], Field(min_length=1)]]
    system: str | list[_Text]
    tools: list[_Tool]
    tool_choice: _ToolChoice
    max_tokens: Count
    stream: bool
    stop_sequences: list[str]
    temperature: Number
    top_p: Number
    top_k: int
    thinking: _Thinking
    output_config: _OutputConfig
    context_management: _ContextManagement


def accept(request: Json) -> Json:
    if isinstance(turns := request.get("messages"), list) and any(_holds_only_settings.each(turns)):
        request = {**request, "messages": [turn for turn in turns if not _holds_only_settings(turn)]}
    known = known_fields(
        _Request, with_own_tools(request, lambda tool: _CALLERS_TOOL.fullmatch(str(tool["type"])))
    )
    edits = known.pop("context_management", {}).get("edits", ())
    # Other edits have the provider write a summary, at a cost that no limit on the reply bounds.
    if clearing := [edit for edit in edits if str(edit.get("type")).startswith("clear_")]:
        known["context_management"] = {"edits": clearing}
    return known


@OncePerItem
def _holds_only_settings(message: object) -> bool:
    """A system message's own `output_config` is not passed on, and an empty message would be refused."""
    return isinstance(message, dict) and message.get("role") == "system" and not message.get("content")


def usage(reply: Json) -> Usage | None:
    counts = reply.get("usage")
    read, written = tokens(counts, "cache_read_input_tokens"), tokens(counts, "cache_creation_input_tokens")
    prompt, output = tokens(counts, "input_tokens") + read + written, tokens(counts, "output_tokens")
    short, hour = (
        tokens(counts, "cache_creation", f"ephemeral_{time}_input_tokens") for time in ("5m", "1h")
    )
    return Usage(prompt, output, read, written, hour, bool(short + hour)) if prompt + output else None


def truncated(reply: Json) -> bool:
    return reply.get("stop_reason") == "max_tokens"


def is_reply(reply: Json) -> bool:
    return isinstance(reply.get("content"), list)


def events(reply: Json) -> Iterable[Json]:
    yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": reply.get("usage") or {"output_tokens": 0}}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": to_json(block["input"]).decode()}]
    streamed = only(block, "text", "thinking", "signature")
    return dict.fromkeys(streamed, ""), [{"type": f"{name}_delta", name: streamed[name]} for name in streamed]


def assemble(events: list[Json]) -> tuple[Json, bool]:
    reply: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        if event.get("type") == "message_start":
            reply = dict(event["message"])
        elif event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks[event["index"]]
            for name, piece in only(event["delta"], "text", "thinking", "signature", "partial_json").items():
                block[name] = (block.get(name) or "") + piece
        elif event.get("type") == "message_delta":
            counts = event.get("usage") or {}
            reply.update(event["delta"], usage={**reply.get("usage", {}), **only(counts, *counts)})
    for block in blocks.values():
        with suppress(KeyError, ValueError):
            block["input"] = from_json(well_formed(block.pop("partial_json")), allow_partial=True)
    ended = any(event.get("type") == "message_stop" for event in events)
    return {**reply, "content": list(blocks.values())}, ended


def error(status: int, code: str, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    if code == "context_length_exceeded":
        # Anthropic has no code for it, and its clients shorten their context on these words.
        message = f"prompt is too long: {message}"
    return {"type": "error", "error": {"type": kind, "message": message}}
