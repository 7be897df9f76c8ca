"""OpenAI chat completions: the format that every model can be reached in."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Required

from pydantic import Field
from pydantic_core import from_json
from typing_extensions import TypedDict

from vero.gateway.prices import Usage
from vero.gateway.wire.audio import clips, seconds_of
from vero.gateway.wire.dialect import (
    Api,
    Count,
    InlineUrl,
    Json,
    Number,
    known_fields,
    only,
    tokens,
    with_own_tools,
    without,
)
from vero.gateway.wire.reasoning import joined_details
from vero.system.text import well_formed

API: Api = "chat"
PATH = "/chat/completions"
OUTPUT_FIELDS: tuple[str, ...] = ("max_tokens", "max_completion_tokens")


class _Image(TypedDict, total=False):
    url: Required[InlineUrl]
    detail: str | None


class _File(TypedDict, total=False):
    file_data: Required[InlineUrl]
    filename: str


class _Cacheable(TypedDict, total=False):
    cache_control: dict[str, str]


class _TextPart(_Cacheable):
    type: Literal["text"]
    text: str


class _RefusalPart(TypedDict):
    type: Literal["refusal"]
    refusal: str


class _ImagePart(_Cacheable):
    type: Literal["image_url"]
    image_url: _Image


class _FilePart(_Cacheable):
    type: Literal["file"]
    file: _File


class _Clip(TypedDict):
    data: str
    format: str


class _AudioPart(TypedDict):
    type: Literal["input_audio"]
    input_audio: _Clip


class _Voice(TypedDict):
    voice: str
    format: str


class _Invocation(TypedDict):
    name: str
    arguments: str


class _ToolCall(_Cacheable, total=False):
    id: Required[str]
    type: Literal["function"]
    function: Required[_Invocation]
    extra_content: Json | None


class _Placed(TypedDict, total=False):
    after: Annotated[list[int], Field(min_length=2, max_length=2)]


class _Detail(_Placed, total=False):
    type: Required[str]
    id: str | None
    format: str | None
    index: int | None
    text: str | None
    summary: str | None
    signature: str | None
    data: str | None


class _Thought(_Placed, total=False):
    type: Required[Literal["thinking", "redacted_thinking"]]
    thinking: str
    signature: str | None
    data: str


_Part = Annotated[_TextPart | _RefusalPart | _ImagePart | _FilePart | _AudioPart, Field(discriminator="type")]


class _Message(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "function"]]
    content: str | list[_Part] | None
    name: str | None
    tool_calls: list[_ToolCall] | None
    tool_call_id: str | None
    function_call: _Invocation | None
    reasoning_content: str | None
    thinking_blocks: list[_Thought] | None
    reasoning: str | None
    reasoning_details: list[_Detail] | None
    cache_control: dict[str, str]


class _Function(TypedDict, total=False):
    name: Required[str]
    description: str | None
    parameters: Json | None
    strict: bool | None


class _Tool(_Cacheable):
    type: Literal["function"]
    function: _Function


class _Reasoning(TypedDict, total=False):
    effort: str | None
    max_tokens: Count | None
    enabled: bool
    exclude: bool


class _Routing(TypedDict, total=False):
    """OpenRouter's choice among the hosts of one model."""

    order: list[str]
    only: list[str]
    ignore: list[str]
    quantizations: list[str]
    allow_fallbacks: bool
    require_parameters: bool
    data_collection: str
    zdr: bool
    sort: str | dict[str, str]
    max_price: dict[str, Number | str]


_TemplateSetting = bool | int | Annotated[str, Field(pattern=r"^[\w.-]{0,40}$")] | None
"""A switch or a word. Longer text could replace the server's chat template, which is a program."""


class _Format(TypedDict, total=False):
    type: Required[Literal["text", "json_object", "json_schema"]]
    json_schema: Json


class _Request(_Cacheable, total=False):
    messages: Required[Annotated[list[_Message], Field(min_length=1)]]
    tools: list[_Tool]
    tool_choice: Literal["none", "auto", "required"] | _Tool
    parallel_tool_calls: bool
    functions: list[_Function]
    function_call: Literal["none", "auto"] | _Function
    response_format: _Format
    stream: bool
    max_tokens: Count
    max_completion_tokens: Count
    n: Annotated[int, Field(ge=1, le=128)]
    stop: str | list[str]
    seed: int
    temperature: Number
    top_p: Number
    top_k: int
    min_p: Number
    frequency_penalty: Number
    presence_penalty: Number
    repetition_penalty: Number
    logit_bias: dict[str, int]
    logprobs: bool
    top_logprobs: int
    reasoning_effort: str
    thinking: dict[str, str | int]
    enable_thinking: bool
    thinking_budget: Count
    reasoning: _Reasoning
    provider: _Routing
    chat_template_kwargs: dict[str, _TemplateSetting]
    verbosity: str
    prompt_cache_key: str
    modalities: list[Literal["text", "audio"]]
    audio: _Voice


def accept(request: Json) -> Json:
    known = known_fields(_Request, with_own_tools(request, lambda tool: tool["type"] == "function"))
    for clip in clips(known):
        seconds_of(clip["data"])
    return known if "audio" in known.get("modalities", ()) else without(known, "modalities", "audio")


def usage(reply: Json) -> Usage | None:
    counts = reply.get("usage")
    prompt, completion = tokens(counts, "prompt_tokens"), tokens(counts, "completion_tokens")
    if not prompt + completion:
        return None
    details = "prompt_tokens_details"
    # Each is spelled as by OpenAI, and then as by DeepSeek, Moonshot, DashScope or LiteLLM.
    read = [(details, "cached_tokens"), ("prompt_cache_hit_tokens",), ("cached_tokens",)]
    written = [
        (details, "cache_write_tokens"),
        (details, "cache_creation_input_tokens"),
        (details, "cache_creation_tokens"),
        ("cache_creation_input_tokens",),
    ]
    short, hour = (
        tokens(counts, details, "cache_creation_token_details", f"ephemeral_{time}_input_tokens")
        for time in ("5m", "1h")
    )
    return Usage(
        input=prompt,
        # Some providers leave reasoning out of the completion's count, but not out of the total.
        output=max(completion, tokens(counts, "total_tokens") - prompt),
        cache_read=max(tokens(counts, *path) for path in read),
        cache_write=max(tokens(counts, *path) for path in written),
        hour_cache_write=hour,
        hours_reported=bool(short + hour),
        audio_input=tokens(counts, details, "audio_tokens") or None,
        audio_output=_audio_output(reply),
    )


def _audio_output(reply: Json) -> int | None:
    spoke = any((choice.get("message") or {}).get("audio") for choice in reply.get("choices") or ())
    return tokens(reply, "usage", "completion_tokens_details", "audio_tokens") or (None if spoke else 0)


def truncated(reply: Json) -> bool:
    return any(choice.get("finish_reason") == "length" for choice in reply["choices"])


def is_reply(reply: Json) -> bool:
    choices = reply.get("choices")
    if not choices or not isinstance(choices, list):
        return False
    return all(
        isinstance(choice, dict)
        and isinstance(choice.get("message"), dict)
        and choice.get("finish_reason") != "error"
        for choice in choices
    )


def events(reply: Json) -> Iterable[Json]:
    head = {**only(reply, "id", "created", "model"), "object": "chat.completion.chunk"}
    for index, choice in enumerate(reply["choices"]):
        delta = dict(choice["message"])
        if delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(delta["tool_calls"])]
        opening = {"index": index, "delta": delta, "finish_reason": None, **only(choice, "logprobs")}
        closing: Json = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        yield {**head, "choices": [opening]}
        yield {**head, "choices": [closing]}
    if reply.get("usage"):
        yield {**head, "choices": [], "usage": reply["usage"]}


def assemble(events: list[Json]) -> tuple[Json, bool]:
    reply: Json = {"object": "chat.completion"}
    choices: dict[int, Json] = {}
    for event in events:
        reply.update(only(event, "id", "created", "model", "usage"))
        for piece in event.get("choices") or ():
            index = piece.get("index") or 0
            empty = {"index": index, "message": {"role": "assistant", "content": None}, "finish_reason": None}
            choice = choices.setdefault(index, empty)
            choice.update(only(piece, "finish_reason"))
            reply.update(only(piece, "usage"))
            _extend(choice, {"message": piece.get("delta"), "logprobs": piece.get("logprobs")})
    for choice in choices.values():
        if (choice["message"].get("audio") or {}).get("expires_at"):
            # OpenAI ends a spoken reply with this, and may give no reason.
            choice["finish_reason"] = choice["finish_reason"] or "stop"
        if calls := choice["message"].get("tool_calls"):
            choice["message"]["tool_calls"] = [without(call, "index") for call in calls]
        if details := choice["message"].get("reasoning_details"):
            choice["message"]["reasoning_details"] = joined_details(details)
    reply["choices"] = [choices[index] for index in sorted(choices)]
    return reply, bool(choices) and all(choice["finish_reason"] for choice in choices.values())


def _extend(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        before: Any = whole.get(name)
        if name == "tool_calls" and value:
            calls = whole.setdefault(name, [])
            for piece in value:
                same = (c for c in calls if "index" in piece and c.get("index") == piece["index"])
                if (call := next(same, None)) is None:
                    calls.append(call := {})
                _extend(call, piece)
        elif isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif name == "data" and isinstance(value, str) and isinstance(before, str) and before.endswith("="):
            whole[name] = before[:-4] + b64encode(b64decode(before[-4:]) + b64decode(value)).decode()
        elif before and isinstance(value, str | list) and name not in ("role", "id", "type"):
            whole[name] = before + value
        elif value is not None and not before:
            whole[name] = value


def error(status: int, code: str, message: str) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def to_chat(request: Json) -> Json:
    return request


def from_chat(reply: Json, request: Json) -> Json:
    return reply


def text_of(content: Any) -> str:
    """A message's content as plain text, with a mark where it holds something else."""
    if not isinstance(content, list):
        return "" if content is None else str(content)
    return "\n".join(part.get("text", part.get("refusal", f"[{part.get('type')}]")) for part in content)


def content_of(parts: list[Json]) -> str | list[Json]:
    """Plain text where that will do, since not every server takes a list of parts."""
    plain = all(part["type"] == "text" and "cache_control" not in part for part in parts)
    return text_of(parts) if plain else parts


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_result(call_id: str, parts: list[Json]) -> tuple[Json, list[Json]]:
    """A tool's message, which can hold only text, and the parts that must follow in a user's message."""
    message = {"role": "tool", "tool_call_id": call_id, "content": text_of(parts)}
    return message, [part for part in parts if part["type"] != "text"]


def as_object(arguments: str | None) -> Json:
    """For formats that carry only an object. Anything else goes on for the caller's tool to refuse."""
    try:
        value = from_json(well_formed(arguments or "{}"), allow_inf_nan=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"malformed_arguments": arguments}
