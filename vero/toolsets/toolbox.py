"""Tools as every front end sees them: the MCP server, `vero tool` and vero's own optimizers."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_jsonable_python

from vero.records.signature import arguments_of, description_of
from vero.store.store import Store
from vero.store.tables import Step
from vero.system.config import validate
from vero.system.errors import Refusal, VeroError, suggest
from vero.system.text import clip, compact_json, well_formed

REPLY_CHARACTERS = 9_500
MAX_ARGUMENT_CHARACTERS = 2_000_000

Reply = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Awaitable[Reply]])


def tool(method: Method) -> Method:
    """Marks a toolset's method as the tool `Class_method`. Its signature and docstring describe it.

    A subclass has the tool too, under its own class's name. It may override the method, or set it to None.
    """
    method.is_tool = True  # type: ignore[attr-defined]
    return method


def render(reply: object) -> str:
    """The text that a client gets."""
    return compact_json(reply)


def tabulated(value: Any) -> Any:
    """A reply in which lists of objects name each key once, as `columns` and `rows`, wherever that is shorter.

    A key that an object lacks is null in its row, and a row leaves out its last nulls.
    """
    if isinstance(value, dict):
        return {key: tabulated(item) for key, item in value.items()}
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return value
    columns = list(dict.fromkeys(key for item in value for key in item))
    rows = [[item.get(key) for key in columns] for item in value]
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    return min(value, {"columns": columns, "rows": rows}, key=lambda form: len(render(form)))


def parse_arguments(text: str | bytes | bytearray) -> dict[str, object]:
    try:
        arguments = from_json(well_formed(text))
    except (ValueError, TypeError) as error:
        raise VeroError(f"The arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise VeroError('The arguments must be a JSON object, such as {"split": "train"}.')
    return arguments


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[BaseModel]
    function: Callable[..., Awaitable[Reply]]

    @classmethod
    def of(cls, name: str, method: Callable[..., Awaitable[Reply]]) -> "Tool":
        return cls(name, description_of(method), arguments_of(name, method), method)

    @property
    def schema(self) -> dict[str, Any]:
        return self.arguments.model_json_schema()

    def outline(self) -> Reply:
        """The tool in brief, for a reader at a shell. An optional argument ends in a question mark."""
        arguments = {
            name if field.is_required() else f"{name}?": _describe(field)
            for name, field in self.arguments.model_fields.items()
        }
        return {"name": self.name, "description": self.description, "arguments": arguments}


def _describe(field: FieldInfo) -> str:
    """Its type, such as `(string)` or `(passed|failed)`, and its description."""
    schema = TypeAdapter[Any](field.annotation or Any).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    return (
        f"({'|'.join(schema.get('enum', [schema.get('type', 'object')]))}) {field.description or ''}".strip()
    )


class Toolbox:
    """Checks arguments, keeps replies short, and records each call in the campaign's trajectory."""

    def __init__(self, store: Store, campaign_id: int, toolsets: Iterable[object]) -> None:
        self._store, self._campaign_id = store, campaign_id
        self.tools = {
            (name := f"{type(toolset).__name__}_{key}"): Tool.of(name, getattr(toolset, key))
            for toolset in toolsets
            for base in reversed(type(toolset).__mro__)
            for key, member in vars(base).items()
            if getattr(member, "is_tool", False)
            and getattr(toolset, key)
            and key not in getattr(toolset, "switched_off", ())
        }

    def ready(self) -> AbstractAsyncContextManager[None]:
        """Enter this while the optimizer works. A subclass runs its background work in it."""
        return nullcontext()

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Reply:
        """The reply as JSON values. A refusal, or any other VeroError, is raised."""
        if name not in self.tools:
            raise Refusal(f"There is no tool '{clip(name, 80)}'. {suggest(name, self.tools)}", "unknown_tool")
        if len(render(arguments)) > MAX_ARGUMENT_CHARACTERS:
            raise Refusal(f"A tool's arguments may have {MAX_ARGUMENT_CHARACTERS:,} characters at most.")
        chosen = self.tools[name]
        try:
            parsed = validate(chosen.arguments, arguments or {}, name)
            reply: Reply = fit(to_jsonable_python(await chosen.function(**dict(parsed))), REPLY_CHARACTERS)
        except (VeroError, OSError) as error:
            failure = error if isinstance(error, VeroError) else VeroError(str(error), "io_error")
            failure.message = clip(failure.message, REPLY_CHARACTERS // 2)
            self._record(name, {"arguments": arguments, "error": failure.message})
            raise failure from None
        self._record(name, {"arguments": arguments, "reply": reply})
        return reply

    def _record(self, name: str, content: dict[str, Any]) -> None:
        artifact = self._store.artifacts.put(content)
        self._store.steps.add(Step(campaign_id=self._campaign_id, kind="tool", title=name, artifact=artifact))


def size(value: object) -> int:
    """Its length in the longest form in which a client prints it: indented, with escapes."""
    return len(json.dumps(value, indent=2))


def fit(value: Any, characters: int) -> Any:
    """`value`, with its longest strings and lists cut, and marked so, until it is short enough."""
    longest = characters
    fitted = value
    while size(fitted) > characters and longest > 60:
        longest = longest * 3 // 4
        fitted = _cut(value, longest)
    return fitted


def _cut(value: Any, longest: int) -> Any:
    most = max(3, longest // 20)
    if isinstance(value, str):
        return clip(value, longest)
    if isinstance(value, dict):
        entries = list(value.items())
        rest = {"…": f"{len(entries) - most - 30} more"} if len(entries) > most + 30 else {}
        return {clip(key, longest): _cut(item, longest) for key, item in entries[: most + 30]} | rest
    if isinstance(value, list):
        kept = [_cut(item, longest) for item in value[:most]]
        return [*kept, f"… {len(value) - most} more"] if len(value) > most else kept
    return value


Item = TypeVar("Item")

Offset = Annotated[int, Field(ge=0, description="Where to start: the `next_offset` of the page before.")]
Limit = Annotated[int, Field(ge=1, description="The most items to return; fewer come if they would not fit.")]

_FOOTER_CHARACTERS = 200


def page(
    head: Reply,
    key: str,
    items: Sequence[Item],
    offset: int,
    limit: int,
    show: Callable[[Item], Any] = lambda x: x,
) -> Reply:
    """`head`, then as many items from `offset` as fit, under `key`. An item too long for a page is cut."""
    shown: list[Any] = []
    reply = {**fit(to_jsonable_python(head), REPLY_CHARACTERS // 2), "total": len(items), key: shown}
    available = REPLY_CHARACTERS - _FOOTER_CHARACTERS
    for item in items[offset : offset + limit]:
        alone = fit({key: [to_jsonable_python(show(item))]}, available - size({**reply, key: []}))
        shown.append(alone[key][0])
        if size(reply) > available and len(shown) > 1:
            shown.pop()
            break
    end = offset + len(shown)
    if end >= len(items):
        return {**reply, "next_offset": None}
    advice = f"Call again with offset={end} for the other {len(items) - end}."
    return {**reply, "next_offset": end, "next": advice}


def pieces(text: str, characters: int = 1_200) -> list[str]:
    """A long text as items small enough to page, so that none of it is out of reach."""
    return [text[start : start + characters] for start in range(0, len(text), characters)]
