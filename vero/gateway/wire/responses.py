"""OpenAI Responses, as the provider sees it: nothing is stored there, and nothing stored is read."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Required

from pydantic import Field
from typing_extensions import TypedDict

from vero.gateway.failures import Failure
from vero.gateway.prices import Usage
from vero.gateway.unserved import NotServed
from vero.gateway.wire.chat import error as error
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
)
from vero.gateway.wire.items import OncePerItem, derived
from vero.gateway.wire.responses_as_chat import from_chat as from_chat
from vero.gateway.wire.responses_as_chat import to_chat as to_chat

API: Api = "responses"
PATH = "/responses"
OUTPUT_FIELDS: tuple[str, ...] = ("max_output_tokens",)

ENDINGS = ("response.completed", "response.incomplete")
_ARGUMENTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class _Text(TypedDict):
    type: Literal["input_text", "output_text", "summary_text"]
    text: str


class _Refusal(TypedDict):
    type: Literal["refusal"]
    refusal: str


class _Image(TypedDict, total=False):
    type: Required[Literal["input_image"]]
    image_url: Required[InlineUrl]
    detail: str | None


class _File(TypedDict, total=False):
    type: Required[Literal["input_file"]]
    file_data: Required[InlineUrl]
    filename: str


_Content = str | list[Annotated[_Text | _Refusal | _Image | _File, Field(discriminator="type")]]


class _Message(TypedDict, total=False):
    type: Required[Literal["message"]]
    role: Required[Literal["system", "developer", "user", "assistant"]]
    content: Required[_Content]
    phase: str | None


class _Call(TypedDict, total=False):
    type: Required[Literal["function_call", "custom_tool_call"]]
    call_id: Required[str]
    name: Required[str]
    namespace: str | None
    arguments: str
    input: str


class _Result(TypedDict):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: _Content


class _Reasoning(TypedDict, total=False):
    type: Required[Literal["reasoning"]]
    summary: list[_Text]
    encrypted_content: str | None


class _Tool(TypedDict, total=False):
    type: Required[Literal["function", "custom"]]
    name: Required[str]
    description: str | None
    parameters: Json | None
    strict: bool | None
    format: dict[str, str] | None
    defer_loading: bool


class _Namespace(TypedDict, total=False):
    type: Required[Literal["namespace"]]
    name: Required[str]
    description: str
    tools: Required[list[_Tool]]


class _ToolSearch(TypedDict, total=False):
    type: Required[Literal["tool_search"]]
    execution: Required[Literal["client"]]
    description: str | None
    parameters: Json | None


_Tools = list[Annotated[_Tool | _Namespace | _ToolSearch, Field(discriminator="type")]]


class _Search(TypedDict):
    type: Literal["tool_search_call"]
    execution: Literal["client"]
    call_id: str
    arguments: Json


class _Found(TypedDict):
    type: Literal["tool_search_output"]
    execution: Literal["client"]
    call_id: str
    tools: _Tools


class _MoreTools(TypedDict):
    type: Literal["additional_tools"]
    role: Literal["developer"]
    tools: _Tools


_Item = _Message | _Call | _Result | _Reasoning | _Search | _Found | _MoreTools


class _Effort(TypedDict, total=False):
    context: str | None
    effort: str | None
    summary: str | None


class _Style(TypedDict, total=False):
    format: Json | None
    verbosity: str | None


class _Request(TypedDict, total=False):
    input: Required[list[Annotated[_Item, Field(discriminator="type")]]]
    instructions: str
    tools: _Tools
    tool_choice: Literal["none", "auto", "required"] | _Tool
    parallel_tool_calls: bool
    max_output_tokens: Count
    stream: bool
    temperature: Number
    top_p: Number
    top_logprobs: int
    reasoning: _Effort
    text: _Style
    include: list[str]
    truncation: str
    prompt_cache_key: str


def accept(request: Json) -> Json:
    for name in ("conversation", "prompt"):
        if request.get(name):
            raise NotServed(
                f"`{name}` in POST /v1/responses, since the provider would have to keep it. "
                "Send the whole of it as input, or use previous_response_id."
            )
    typed = _typed(request.get("input"))
    own = with_own_tools({**request, "input": typed}, _is_callers)
    if "tools" not in own and isinstance(typed, list) and any(map(_brings_tools, typed)):
        own |= only(request, "parallel_tool_calls")
        choice = request.get("tool_choice")
        if isinstance(choice, str) or (isinstance(choice, dict) and "name" in choice):
            own["tool_choice"] = choice
    known = known_fields(_Request, own)
    # Without its content, reasoning is only a reference to something that was not stored.
    items = [item for item in known["input"] if item["type"] != "reasoning" or item.get("encrypted_content")]
    return {**known, "input": items, "store": False}


def as_input(item: Json) -> Json:
    """An item of a reply as a later request would have it; empty if no request can."""
    try:
        return dict(known_fields(_Request, {"input": [item]})["input"][0])
    except Failure:
        return {}


def _typed(items: Any) -> Any:
    """The API lets a caller give bare text for the input, and leave out the type of a message."""
    if isinstance(items, str):
        return [{"type": "message", "role": "user", "content": items}]
    if isinstance(items, list):
        return [_own_item(item) if isinstance(item, dict) else item for item in items]
    return items


@OncePerItem
def _own_item(item: Json) -> Json:
    return derived(item, {"type": "message", "tools": [], **with_own_tools(item, _is_callers)})


def _brings_tools(item: Any) -> bool:
    """Codex gives its tools as an item of the input, and none in `tools`."""
    return isinstance(item, dict) and bool(item.get("tools"))


def _is_callers(tool: Json) -> bool:
    searches = tool["type"] == "tool_search" and tool.get("execution") == "client"
    return searches or tool["type"] in ("function", "custom", "namespace")


def usage(reply: Json) -> Usage | None:
    counts = reply.get("usage")
    prompt, output = tokens(counts, "input_tokens"), tokens(counts, "output_tokens")
    read, written = (
        tokens(counts, "input_tokens_details", name) for name in ("cached_tokens", "cache_write_tokens")
    )
    return Usage(prompt, output, read, written) if prompt + output else None


def truncated(reply: Json) -> bool:
    return bool((reply.get("incomplete_details") or {}).get("reason") == "max_output_tokens")


def is_reply(reply: Json) -> bool:
    return isinstance(reply.get("output"), list) and reply.get("status") != "failed"


def events(reply: Json) -> Iterable[Json]:
    begun: Json = {**reply, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    stream: list[Json] = [
        {"type": f"response.{stage}", "response": begun} for stage in ("created", "in_progress")
    ]
    for index, item in enumerate(reply["output"]):
        stream += [{**event, "output_index": index} for event in _item_events(item)]
    stream.append({"type": f"response.{reply.get('status', 'completed')}", "response": reply})
    return [{**event, "sequence_number": number} for number, event in enumerate(stream)]


def _item_events(item: Json) -> Iterable[Json]:
    place = {"item_id": item.get("id")}
    field, prefix = _ARGUMENTS.get(item["type"], ("", ""))
    empty: Json = {field: ""} if field else {"content": []} if item["type"] == "message" else {}
    yield {"type": "response.output_item.added", "item": {**item, **empty}}
    if field:
        yield {"type": f"{prefix}.delta", **place, "delta": item[field]}
        yield {"type": f"{prefix}.done", **place, "name": item["name"], field: item[field]}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        at, name = {**place, "content_index": index}, "text" if "text" in part else "refusal"
        yield {"type": "response.content_part.added", **at, "part": {**part, name: ""}}
        yield {"type": f"response.{part['type']}.delta", **at, "delta": part[name], "logprobs": []}
        yield {"type": f"response.{part['type']}.done", **at, name: part[name], "logprobs": []}
        yield {"type": "response.content_part.done", **at, "part": part}
    yield {"type": "response.output_item.done", "item": item}


def assemble(events: list[Json]) -> tuple[Json, bool]:
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    for event in reversed(events):
        if event.get("type") in ENDINGS:
            return {**event["response"], "output": event["response"].get("output") or done}, True
    text = "".join(event["delta"] for event in events if event.get("type") == "response.output_text.delta")
    heard = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {"output": [heard, *(item for item in done if item["type"] != "message")]}, False
