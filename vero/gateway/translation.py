"""Puts a request into another wire format, fitted to the model, with a notice of all that is lost."""

from itertools import takewhile

from vero.gateway.bounds import MAX_OUTPUT_UNLISTED
from vero.gateway.model_rules import is_claude, is_reasoning_model, nearest_level, value_at
from vero.gateway.prices import model_info
from vero.gateway.wire import chat
from vero.gateway.wire.chat_as_responses import CARRIED, FEWEST_OUTPUT_TOKENS, to_responses
from vero.gateway.wire.dialect import Dialect, Json, only, without
from vero.gateway.wire.items import OncePerItem, derived

_ONLY_FOR_CLAUDE = ("thinking", "top_k", "cache_control")
_SPEAKERS = ("system", "developer", "user", "assistant")
_NOT_IN_CHAT = (
    *("context_management", "truncation", "top_logprobs", "prompt_cache_key"),
    *("text.verbosity", "reasoning.summary", "reasoning.context"),
)


def as_chat(original: Json, dialect: Dialect, model: str) -> tuple[Json, list[str]]:
    """The caller chose its settings with another maker's model in mind, so they are fitted to this one."""
    request = chat.accept(dialect.to_chat(original))
    lost = [name for name in _NOT_IN_CHAT if value_at(original, name)]
    notices = []
    longest = model_info(model).get("max_output_tokens") or MAX_OUTPUT_UNLISTED
    if request.get("max_tokens", 0) > longest:
        request["max_tokens"] = longest
        notices.append(f"Lowered the limit on output to {longest:,} tokens for {model}.")
    if effort := request.pop("reasoning_effort", None):
        if is_reasoning_model(model) or _openrouter_decides(model, effort):
            request["reasoning_effort"] = level = nearest_level(model, effort)
            if level != effort:
                notices.append(f"Changed the effort to {level}, the nearest that {model} has.")
        else:
            lost.append("reasoning.effort" if "reasoning" in original else "output_config.effort")
    if is_claude(model):
        request |= only(original, *_ONLY_FOR_CLAUDE)
        request = _for_openrouter(request) if model.startswith("openrouter/") else request
    else:
        lost += [
            *only(original, *_ONLY_FOR_CLAUDE),
            *(["cache_control"] if _has_cache_markers(request) else []),
        ]
        request = _without_cache_markers(request)
    messages = _one_system_message(request["messages"])
    if sum(m["role"] == "user" for m in messages) > sum(m["role"] == "user" for m in request["messages"]):
        notices.append("Sent system messages from the middle of the conversation as the user's.")
    return {**request, "messages": messages}, notices + _lost(lost, model)


def as_responses(request: Json, model: str) -> tuple[Json, list[str]]:
    lost = [name for name in without(request, *CARRIED) if (name, request[name]) != ("n", 1)]
    lost += [f"reasoning.{name}" for name in without(request.get("reasoning", {}), "effort")]
    if any(m.get("name") and m["role"] in _SPEAKERS for m in request["messages"]):
        lost.append("messages.name")
    if _has_cache_markers(request):
        lost.append("cache_control")
    notices = _lost(lost, model)
    if any(request.get(name, FEWEST_OUTPUT_TOKENS) < FEWEST_OUTPUT_TOKENS for name in chat.OUTPUT_FIELDS):
        notices.append(f"Raised the limit on output to {FEWEST_OUTPUT_TOKENS}, the least that {model} takes.")
    return to_responses(request), notices


def _lost(names: list[str], model: str) -> list[str]:
    """No API is named, since a call may pass through chat completions on its way to Responses."""
    return [f"Left out `{name}` in translating the call for {model}." for name in names]


def _openrouter_decides(model: str, effort: str) -> bool:
    """LiteLLM lists few of OpenRouter's models, and OpenRouter itself fits the usual levels to each."""
    return model.startswith("openrouter/") and not model_info(model) and effort in ("low", "medium", "high")


def _for_openrouter(request: Json) -> Json:
    """It has its own word for thinking, and reads cache markers only on the parts of a message."""
    if thinking := request.get("thinking"):
        effort = only({"effort": request.get("reasoning_effort")}, "effort")
        amount = {"max_tokens": thinking["budget_tokens"]} if "budget_tokens" in thinking else effort
        reasoning = {"enabled": False} if thinking["type"] == "disabled" else {"enabled": True, **amount}
        request = {**without(request, "thinking", "reasoning_effort"), "reasoning": reasoning}
    messages = [
        {**without(m, "cache_control"), "content": [{"type": "text", "text": m["content"], **marker}]}
        if (marker := only(m, "cache_control"))
        else m
        for m in request["messages"]
    ]
    return {**request, "messages": messages}


@OncePerItem
def _has_cache_markers(holder: Json) -> bool:
    lists = only(holder, "messages", "tools", "tool_calls", "content").values()
    inside = (item for items in lists if isinstance(items, list) for item in items)
    return "cache_control" in holder or any(map(_has_cache_markers, inside))


@OncePerItem
def _without_cache_markers(holder: Json) -> Json:
    plain = without(holder, "cache_control")
    for name in ("messages", "tools", "tool_calls"):
        if plain.get(name):
            plain[name] = _without_cache_markers.each(plain[name])
    if isinstance(plain.get("content"), list):
        plain["content"] = chat.content_of(_without_cache_markers.each(plain["content"]))
    return derived(holder, plain)


def _one_system_message(messages: list[Json]) -> list[Json]:
    """Many chat templates take a system message only at the very start."""
    opening = [m["content"] for m in takewhile(lambda message: message["role"] == "system", messages)]
    rest = [{**m, "role": "user"} if m["role"] == "system" else m for m in messages[len(opening) :]]
    if len(opening) == 1:
        return [messages[0], *rest]
    system = "\n\n".join(map(chat.text_of, opening))
    return [{"role": "system", "content": system}, *rest] if opening else rest
