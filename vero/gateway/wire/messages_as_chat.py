"""Puts an Anthropic Messages request to a model that speaks chat completions, and its reply back."""

from contextlib import suppress
from itertools import chain

from pydantic_core import from_json, to_json

from vero.gateway.prices import Usage
from vero.gateway.wire import chat
from vero.gateway.wire.dialect import Json, only
from vero.gateway.wire.items import Item, OncePerItem, derived
from vero.gateway.wire.reasoning import placed_thinking, segments

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_DETAILS = "reasoning_details:"
_STOPS = {"length": "max_tokens", "content_filter": "refusal"}


def to_chat(request: Json) -> Json:
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    messages = [*chain.from_iterable(_shared_turns.each([*map(Item, system), *request.get("messages", ())]))]
    config, choice = request.get("output_config", {}), request.get("tool_choice", {})
    named = {"type": "function", "function": only(choice, "name")} if choice else None
    schema = config.get("format") and {"name": "reply", **only(config["format"], "schema")}
    return {
        **only(request, "max_tokens", "temperature", "top_p"),
        "messages": messages,
        "stop": request.get("stop_sequences") or None,
        "tools": [_tool(tool) for tool in _offered_tools(request)],
        "tool_choice": _CHOICES.get(choice.get("type"), named),
        "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
        "response_format": {"type": "json_schema", "json_schema": schema} if schema else None,
        "reasoning_effort": config.get("effort"),
    }


def from_chat(reply: Json, request: Json) -> Json:
    choice = reply["choices"][0]
    message = choice["message"]
    text = chat.text_of(message.get("content") or message.get("refusal"))
    calls = message.get("tool_calls") or ()
    blocks: list[Json] = []
    for thoughts, said, made in segments(_thinking_blocks(message), text, calls):
        blocks += [*thoughts, *([{"type": "text", "text": said}] if said else []), *map(_tool_use, made)]
    used = chat.usage(reply) or Usage()
    return {
        "id": f"msg_{reply.get('id')}",
        "type": "message",
        "role": "assistant",
        "model": reply.get("model"),
        "content": blocks,
        "stop_reason": _STOPS.get(choice.get("finish_reason"), "tool_use" if calls else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": used.input - used.cache_read - used.cache_write,
            "output_tokens": used.output,
            "cache_read_input_tokens": used.cache_read,
            "cache_creation_input_tokens": used.cache_write,
        },
    }


@OncePerItem
def _shared_turns(message: Json) -> list[Json]:
    return [derived(message, turn) for turn in _turns(message)]


def _turns(message: Json) -> list[Json]:
    """In chat each tool result is a message of its own, and must follow the call at once."""
    blocks = _blocks(message["content"])
    turns: list[Json] = []
    parts: list[Json] = []
    for block in blocks:
        if block["type"] == "tool_result":
            inside = _blocks(block.get("content", ""))
            result, attachments = chat.tool_result(
                block["tool_use_id"], list(filter(None, map(_part, inside)))
            )
            if block.get("is_error"):
                result["content"] = f"Error: {result['content']}"
            turns.append({**result, **_marker(block, *inside)})
            parts += attachments
    parts += _parts(blocks)
    if message["role"] == "system" and not parts:
        return turns  # It only added or removed tools, and some providers refuse an empty message.
    turn: Json = {"role": message["role"], "content": chat.content_of(parts), **_thoughts(blocks)}
    if uses := [block for block in blocks if block["type"] == "tool_use"]:
        turn["tool_calls"] = [
            chat.tool_call(u["id"], u["name"], to_json(u["input"]).decode()) | _marker(u) for u in uses
        ]
    return [*turns, turn] if parts or not turns else turns


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _parts(blocks: list[Json]) -> list[Json]:
    return [{**part, **_marker(block)} for block in blocks if (part := _part(block))]


def _part(block: Json) -> Json | None:
    source = block.get("source", {})
    url = f"data:{source.get('media_type')};base64,{source.get('data')}"
    if block["type"] in ("text", "tool_reference") or source.get("type") == "text":
        return {"type": "text", "text": block.get("text", block.get("tool_name", source.get("data")))}
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if block["type"] == "document":
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return None


def _marker(*blocks: Json) -> Json:
    """The first cache marker that these blocks have."""
    return next(filter(None, (only(block, "cache_control") for block in blocks)), {})


def _tool_use(call: Json) -> Json:
    name, arguments = call["function"]["name"], call["function"].get("arguments")
    return {"type": "tool_use", "id": call["id"], "name": name, "input": chat.as_object(arguments)}


def _thinking_blocks(message: Json) -> list[Json]:
    if blocks := message.get("thinking_blocks"):
        return list(blocks)
    text, signature = message.get("reasoning_content") or "", ""
    if details := message.get("reasoning_details"):
        # Callers hand a signature back unread, which is how the model is shown its reasoning again.
        text, signature = text or message.get("reasoning") or "", _DETAILS + to_json(details).decode()
    return [{"type": "thinking", "thinking": text, "signature": signature}] if text or signature else []


def _thoughts(blocks: list[Json]) -> Json:
    """Some models must be shown their earlier reasoning to go on with a tool call."""
    thoughts = placed_thinking(blocks, "\n")
    for thought in thoughts:
        if (signature := thought.get("signature") or "").startswith(_DETAILS):
            with suppress(ValueError):
                return {"reasoning_details": from_json(signature.removeprefix(_DETAILS))}
    if any(thought.get("signature") or thought.get("data") for thought in thoughts):
        return {"thinking_blocks": thoughts}
    return {"reasoning_content": "".join(t.get("thinking", "") for t in thoughts)} if thoughts else {}


def _offered_tools(request: Json) -> list[Json]:
    """Messages can add and remove tools along the way; chat has one list."""
    tools = {tool["name"]: tool for tool in request.get("tools", ())}
    removed: dict[str, bool] = {}
    for message in request.get("messages", ()):
        for block in _blocks(message["content"]):
            if block["type"] in ("tool_addition", "tool_removal"):
                tool = block["tool"].get("definition", block["tool"])
                removed[tool["name"]] = block["type"] == "tool_removal"
                tools |= {tool["name"]: tool} if "definition" in block["tool"] else {}
    return [tool for name, tool in tools.items() if not removed.get(name)]


def _tool(tool: Json) -> Json:
    schema = tool.get("input_schema", {"type": "object"})
    return {
        "type": "function",
        "function": {**only(tool, "name", "description", "strict"), "parameters": schema},
        **_marker(tool),
    }
