"""Puts a chat request to a model that needs OpenAI Responses, and its reply back."""

from collections.abc import Iterator

from vero.gateway.wire import chat
from vero.gateway.wire.dialect import Json, only, tokens
from vero.gateway.wire.reasoning import placed, segments

CARRIED = (
    *("messages", "tools", "functions", "tool_choice", "function_call", "parallel_tool_calls", "stream"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "response_format", "verbosity"),
    *("reasoning_effort", "reasoning", "prompt_cache_key"),
)
"""The fields of a chat request that Responses has a place for."""
FEWEST_OUTPUT_TOKENS = 16
"""Responses refuses a lower limit."""

_FORMAT = "vero-responses-v1"
"""Marks the `reasoning_details` that hold a reasoning item of Responses."""
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def to_responses(request: Json) -> Json:
    functions = [tool["function"] for tool in request.get("tools", ())] + request.get("functions", [])
    choice = request.get("tool_choice") or request.get("function_call")
    if isinstance(choice, dict):
        choice = {"type": "function", "name": choice.get("function", choice)["name"]}
    shape = request.get("response_format")
    if shape and shape["type"] == "json_schema":
        shape = {**shape.get("json_schema", {}), "type": "json_schema"}
    limit = min(only(request, *chat.OUTPUT_FIELDS).values(), default=None)
    effort = request.get("reasoning_effort") or request.get("reasoning", {}).get("effort")
    fields = {
        **only(request, "temperature", "top_p", "prompt_cache_key"),
        "input": list(_input(request["messages"])),
        "tools": [_tool(function) for function in functions] or None,
        "tool_choice": choice,
        "parallel_tool_calls": False if "functions" in request else request.get("parallel_tool_calls"),
        "max_output_tokens": limit and max(limit, FEWEST_OUTPUT_TOKENS),
        "reasoning": {"effort": effort} if effort else None,
        "text": only({**request, "format": shape}, "format", "verbosity") or None,
        "include": ["reasoning.encrypted_content"],
        "store": False,
    }
    return only(fields, *fields)


def from_responses(reply: Json, request: Json) -> Json:
    """`reply` as the chat completion that answers `request`."""
    message = _message(reply["output"])
    finish = "tool_calls" if "tool_calls" in message else "stop"
    if "functions" in request and "tool_calls" in message:
        message["function_call"], finish = message.pop("tool_calls")[0]["function"], "function_call"
    finish = _FINISH_REASONS.get((reply.get("incomplete_details") or {}).get("reason", ""), finish)
    counts = reply.get("usage")
    prompt, output = tokens(counts, "input_tokens"), tokens(counts, "output_tokens")
    cached = {n: tokens(counts, "input_tokens_details", n) for n in ("cached_tokens", "cache_write_tokens")}
    reasoned = tokens(counts, "output_tokens_details", "reasoning_tokens")
    return {
        "id": f"chatcmpl-{reply.get('id')}",
        "object": "chat.completion",
        "created": tokens(reply, "created_at"),
        "model": reply.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": cached,
            "completion_tokens_details": {"reasoning_tokens": reasoned},
        },
    }


def reasoning_items(message: Json) -> list[Json]:
    """Those of a message's `reasoning_details` that only Responses can take back."""
    return [detail for detail in message.get("reasoning_details") or () if detail.get("format") == _FORMAT]


def _tool(function: Json) -> Json:
    """Unlike chat, Responses holds a tool to a strict schema unless it is told not to."""
    return {
        "type": "function",
        **only(function, "name", "description"),
        "parameters": function.get("parameters") or {"type": "object", "properties": {}},
        "strict": bool(function.get("strict")),
    }


def _input(messages: list[Json]) -> Iterator[Json]:
    for place, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        if role == "assistant":
            yield from _assistant_items(message, f"call_{place}")
        elif role in ("tool", "function"):
            # The older form has no ids: a result answers the message before it.
            call_id = message.get("tool_call_id") or f"call_{place - 1}"
            yield {"type": "function_call_output", "call_id": call_id, "output": chat.text_of(content)}
        else:
            parts = list(map(_part, content)) if isinstance(content, list) else content or ""
            yield {"type": "message", "role": role, "content": parts}


def _assistant_items(message: Json, spare_id: str) -> Iterator[Json]:
    calls = message.get("tool_calls") or []
    if older_form := message.get("function_call"):
        calls = [{"id": spare_id, "function": older_form}]
    # Without its phase, the model takes its remark before a tool call for a final answer.
    phase = {"phase": "commentary"} if calls and reasoning_items(message) else {}
    for thoughts, text, made in segments(
        reasoning_items(message), chat.text_of(message.get("content")), calls
    ):
        for thought in thoughts:
            yield {"type": "reasoning", "summary": [], "encrypted_content": thought.get("data")}
        if text:
            yield {"type": "message", "role": "assistant", "content": text, **phase}
        for call in made:
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    if part["type"] == "input_audio":
        return part
    if part["type"] == "file":
        return {"type": "input_file", "filename": "document.pdf", **part["file"]}
    return {"type": "input_text", "text": chat.text_of([part])}


def _message(items: list[Json]) -> Json:
    text = refusal = ""
    calls: list[Json] = []
    details: list[Json] = []
    for item in items:
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            detail = {"type": "reasoning.encrypted", "format": _FORMAT, "data": item["encrypted_content"]}
            details.append(placed({**detail, "index": len(details)}, len(text), len(calls)))
        elif item["type"] == "function_call":
            calls.append(chat.tool_call(item["call_id"], item["name"], item.get("arguments") or "{}"))
        elif item["type"] == "message":
            said = "".join(part.get("text", "") for part in item["content"])
            text = "\n".join(filter(None, (text, said)))
            refusal += "".join(part.get("refusal", "") for part in item["content"])
    optional = {"refusal": refusal, "tool_calls": calls, "reasoning_details": details}
    content = text or (None if calls or refusal else "")
    return {"role": "assistant", "content": content, **{n: value for n, value in optional.items() if value}}
