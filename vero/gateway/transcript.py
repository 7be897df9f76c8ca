"""Any recorded call as plain turns, whatever its wire format."""

from collections.abc import Iterator
from typing import Literal

from vero.gateway.wire import chat
from vero.gateway.wire.dialect import Json, reply_messages
from vero.gateway.wire.registry import RECORDED
from vero.records.call import Exchange
from vero.records.frozen import Frozen

_ROLES = {"developer": "system", "function": "tool"}


class ToolCall(Frozen):
    name: str
    arguments: str
    """As the model wrote them: JSON, unless it erred."""
    id: str


class Turn(Frozen):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """The call that a tool's turn answers."""


def turns(exchange: Exchange) -> list[Turn]:
    """The request's turns, then the reply's if there is one."""
    asked = RECORDED[exchange.api].to_chat(exchange.request).get("messages", ())
    return [*map(_turn, asked), *reply_turns(exchange)]


class Transcript:
    """Gives the `turns` of one call after another, converting only the messages that the last call did not have."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], tuple[list[Json], list[Turn]]] = {}
        """By the ids of a group of messages, which is kept so that nothing else can get those ids."""

    def turns(self, exchange: Exchange) -> list[Turn]:
        request: Json = exchange.request
        if exchange.api in ("embeddings", "transcriptions", "speech"):
            return turns(exchange)
        dialect, field = RECORDED[exchange.api], "input" if exchange.api == "responses" else "messages"
        said, known = list(map(_turn, dialect.to_chat({**request, field: []})["messages"])), {}
        items = request.get(field, [])
        for group in _groups(items) if field == "input" else ([item] for item in items):
            key = tuple(map(id, group))
            known[key] = self._known.get(key) or (
                group,
                [*map(_turn, dialect.to_chat({field: group})["messages"])],
            )
            said += known[key][1]
        self._known = known
        return said + reply_turns(exchange)


def _groups(items: list[Json]) -> Iterator[list[Json]]:
    """Splits the input of a Responses request where no turn has items on both sides."""
    group, answered = list[Json](), False
    for item in items:
        kind = item.get("type", "message")
        if answered and kind != "additional_tools" and not kind.endswith("_output"):
            yield group
            group, answered = [], False
        answered |= kind.endswith("_output") or item.get("role") == "user"
        group.append(item)
    yield group


def reply_turns(exchange: Exchange) -> list[Turn]:
    """One turn for each choice of the reply; none if the call failed before the model said anything."""
    return [_turn(message) for message in reply_messages(RECORDED[exchange.api], exchange.response or {})]


def _turn(message: Json) -> Turn:
    calls = [(call.get("id"), call.get("function") or {}) for call in message.get("tool_calls") or ()]
    if older_form := message.get("function_call"):
        calls.append((None, older_form))
    spoken = (message.get("audio") or {}).get("transcript")
    return Turn(
        role=_ROLES.get(message["role"], message["role"]),
        text=chat.text_of(message.get("content") or message.get("refusal") or spoken),
        tool_calls=tuple(
            ToolCall(
                name=str(call.get("name", "")),
                arguments=str(call.get("arguments", "")),
                id=str(call_id or ""),
            )
            for call_id, call in calls
        ),
        tool_call_id=message.get("tool_call_id"),
    )
