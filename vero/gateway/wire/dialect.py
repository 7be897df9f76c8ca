"""What the gateway needs to know of a wire format, and the checks that all of them share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Annotated, Any, Literal, Protocol, TypeGuard

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from vero.gateway.failures import Failure
from vero.gateway.prices import Usage
from vero.gateway.wire.items import LISTS, Item, Items, OncePerItem
from vero.system.text import clip, well_formed

Api = Literal["chat", "messages", "responses", "embeddings", "transcriptions", "speech", "realtime"]
Json = dict[str, Any]

DEEPEST_NESTING = 64


class Dialect(Protocol):
    """One provider API's wire format. Each module in `wire.registry` implements it."""

    API: Api
    PATH: str
    OUTPUT_FIELDS: tuple[str, ...]
    """The request fields that limit the reply's length, the usual one first."""

    def accept(self, request: Json) -> Json:
        """The request with only what may reach a provider. Raises a Failure if it is malformed."""

    def usage(self, reply: Json) -> Usage | None: ...

    def truncated(self, reply: Json) -> bool:
        """The reply ended at the limit on its length."""

    def is_reply(self, reply: Json) -> bool: ...

    def events(self, reply: Json) -> Iterable[Json]:
        """A whole reply as a stream."""

    def assemble(self, events: list[Json]) -> tuple[Json, bool]:
        """A stream as a whole reply, and whether the stream reached its end."""

    def error(self, status: int, code: str, message: str) -> Json:
        """An error as the body of a response, or as the last event of a stream."""

    def to_chat(self, request: Json) -> Json: ...

    def from_chat(self, reply: Json, request: Json) -> Json:
        """A chat completion as the reply to `request`."""


def reply_messages(dialect: Dialect, reply: Json) -> list[Json]:
    """A reply in any format, as chat messages."""
    if dialect.API == "chat":
        return [{**choice["message"], "role": "assistant"} for choice in reply.get("choices", ())]
    if dialect.API == "embeddings":
        return (
            [{"role": "assistant", "content": f"(vectors: {len(reply['data']):,})"}]
            if "data" in reply
            else []
        )
    if dialect.API in ("transcriptions", "speech"):
        return [{"role": "assistant", "content": reply.get("text", "(audio)")}] if reply else []
    said = [{"role": "assistant", "content": reply["content"]}] if "content" in reply else []
    return list(dialect.to_chat({"messages": said, "input": reply.get("output", ())})["messages"])


def read_json(data: bytes | bytearray) -> Any:
    """Raises ValueError. Text that is not Unicode is repaired, which few need."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        return from_json(well_formed(data), allow_inf_nan=False)


def _inline(url: str) -> str:
    if not url.startswith("data:"):
        raise ValueError("must be a data: URL, since a provider may fetch nothing for an agent")
    return url


InlineUrl = Annotated[str, AfterValidator(_inline)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Number = Annotated[float, Field(allow_inf_nan=False)]


@cache
def _validator(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def known_fields(shape: type, request: Json) -> Json:
    """`request` without nulls, and without any field, at any depth, that `shape` does not declare."""
    request = {name: value for name, value in request.items() if value is not None}
    lists = {name: items for name in LISTS if _all_shared(items := request.get(name))}
    done = {name: _checked_start(items, (shape, name)) for name, items in lists.items()}
    rest = {name: items[len(done[name] or ()) :] for name, items in lists.items()}
    # A list may not be empty, so one with nothing new has its last item checked again.
    new = {
        name: [i for i in rest[name] if (shape, name) not in i.known] or lists[name][-1:] for name in lists
    }
    try:
        checked = _validated(shape, request | new)
    except Failure:
        # The message must give the item's place in the whole list.
        return _validated(shape, request)
    for name in checked.keys() & lists:
        place = shape, name
        for item, kept in zip(new[name], checked[name], strict=True):
            if place not in item.known:
                item.known[place] = Item(kept)
        more = [item.known[place] for item in rest[name]]
        checked[name] = Items(more, done[name]) if more else done[name]
        if type(items := lists[name]) is Items:
            items.known[place] = checked[name]
    return checked


def _checked_start(items: list[Item], place: tuple[type, str]) -> Items | None:
    """What was kept of this list, or of the one that it continues."""
    return items.known.get(place) or items.earlier.get(place) if type(items) is Items else None


def _all_shared(items: Any) -> TypeGuard[list[Item]]:
    return type(items) is Items or (isinstance(items, list) and set(map(type, items)) == {Item})


def _validated(shape: type, request: Json) -> Json:
    try:
        return dict(_validator(shape).validate_python(request))
    except ValidationError as error:
        deepest = max(error.errors(include_input=False), key=lambda problem: len(problem["loc"]))
        where = ".".join(str(step) for step in deepest["loc"] if "[" not in str(step))
        raise Failure("bad_request", f"Invalid request: {where}: {deepest['msg']}.") from None


def check_nesting(request: Json) -> None:
    depths = (
        1 + max(_depth.each(value), default=0) if name in LISTS and isinstance(value, list) else _depth(value)
        for name, value in request.items()
        if isinstance(value, (dict, list))
    )
    if 1 + max(depths, default=0) > DEEPEST_NESTING:
        raise Failure("bad_request", f"The request is nested more than {DEEPEST_NESTING} levels deep.")


@OncePerItem
def _depth(value: Any) -> int:
    """Levels of objects and lists, counted no further than the limit."""
    level = [value]
    for depth in range(DEEPEST_NESTING):
        if not (holders := [each for each in level if isinstance(each, (dict, list))]):
            return depth
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    return DEEPEST_NESTING


def with_own_tools(request: Json, is_callers: Callable[[Json], object]) -> Json:
    """`request` without the tools that a provider would run itself, such as web search."""
    tools, choice = request.get("tools") or [], request.get("tool_choice")
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        return request
    kept = [tool for tool in tools if not tool.get("type") or is_callers(tool)]
    if not kept:
        return without(request, "tools", "tool_choice", "parallel_tool_calls")
    if isinstance(choice, dict):
        by = "name" if "name" in choice else "type"
        if choice.get(by) in [t.get(by) for t in tools] and choice.get(by) not in [t.get(by) for t in kept]:
            request = without(request, "tool_choice")
    return {**request, "tools": tools if len(kept) == len(tools) else kept}


def without(request: Json, *names: str) -> Json:
    rest = dict(request)
    for name in names:
        rest.pop(name, None)
    return rest


def only(request: Json, *names: str) -> Json:
    return {name: request[name] for name in names if request.get(name) is not None}


def tokens(counts: Any, *path: str) -> int:
    """A count from a provider's usage report, in which any part may be missing or null."""
    for name in path:
        if not isinstance(counts, dict) or (counts := counts.get(name)) is None:
            return 0
    return max(0, int(counts)) if isinstance(counts, (int, float)) else 0


MOST_NAMED = 20

_SERVED_BY_VERO = ("model", "stream_options")
_ECHOED = ("id", "status", "index", "caller", "parsed", "parsed_arguments")
"""SDKs send these back as part of an earlier reply. They tell the model nothing."""


def dropped_fields(sent: Json, accepted: Json) -> tuple[str, ...]:
    """One notice for each field, at any depth, that has a value in `sent` and is not in `accepted`."""
    looked_at = without(sent, *_SERVED_BY_VERO)
    for name in LISTS:
        items, kept = sent.get(name), accepted.get(name)
        if _all_shared(items) and _all_shared(kept) and len(items) == len(kept):
            looked_at[name] = _with_losses(items, kept)
    unsure = {name: value for name, value in looked_at.items() if value != [] and value != accepted.get(name)}
    names = list(dict.fromkeys(_missing([unsure], [accepted], ""))) if unsure else []
    notices = [f"Left out {name}, which vero does not pass on." for name in names]
    if sent.get("store") and accepted.get("store") is False:
        notices.append("Changed `store` to false: nothing is kept with the provider.")
    return tuple(notices[:MOST_NAMED])


def _with_losses(items: list[Item], kept: list[Item]) -> list[Item]:
    """The items of which something is missing from `kept`. Lists that lost nothing are not looked at again."""
    if type(items) is not Items or type(kept) is not Items:
        return [item for item, each in zip(items, kept, strict=True) if _lost(item, each)]
    whole, count = items.known.get(_lost) or items.earlier.get(_lost) or (None, 0)
    start = count if whole is kept.known or whole is kept.earlier else 0
    if not (losses := _with_losses(items[start:], kept[start:])):
        items.known[_lost] = kept.known, len(items)
    return losses


def _lost(item: Item, kept: Item) -> bool:
    """Whether any of `item` is missing from `kept`. If not, the item remembers it."""
    if item.known.get(_lost) is kept:
        return False
    if item != kept and any(_missing([{"item": item}], [{"item": kept}], "")):
        return True
    item.known[_lost] = kept
    return False


def _missing(sent: list[Json], kept: list[Json], path: str) -> Iterator[str]:
    after = _values_by_name(kept)
    for name, values in _values_by_name(sent).items():
        if values == after.get(name) or (path and name in _ECHOED):
            continue
        field = path + clip(name, 40)
        if name not in after and name != "tools":
            yield f"`{field}`"
            continue
        kept_by_type = _objects_by_type(after.get(name, []))
        for kind, objects in _objects_by_type(values).items():
            if kind in kept_by_type:
                yield from _missing(objects, kept_by_type[kind], f"{field}.")
            elif kind == "message":
                yield from _missing(objects, [], f"{field}.")
            else:
                yield f"`{field}` of type `{clip(kind, 40)}`"


def _values_by_name(objects: list[Json]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for each in objects:
        for name, value in each.items():
            if value not in (None, [], {}, "") and not (name == "store" and value is False):
                found[name].append(value)
    return found


def _objects_by_type(values: list[Any]) -> dict[str, list[Json]]:
    """Lists are compared by type and not by position, since an item may have been dropped."""
    found = defaultdict(list)
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                found[str(item.get("type") or "message")].append(item)
    return found
