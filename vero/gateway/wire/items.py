"""Remembers the messages and tools that a caller has sent, so that each is checked and measured once.

An agent sends its whole conversation with every call. An item that is the same, byte for byte, as an earlier one
is replaced by that very object, which keeps whatever has been worked out from it.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, Generic, TypeVar

from pydantic_core import to_json

LISTS = ("messages", "input", "tools")
"""The fields of a request whose items come again in the next."""
MOST_ITEMS = 20_000
"""The items of a longer list are not remembered."""
_BYTES_TO_REMEMBER_ONE = 1000

Value = TypeVar("Value")


class Item(dict[str, Any]):
    """A message or a tool that many requests share. Nothing in it may be changed."""

    __slots__ = ("known",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.known: dict[object, Any] = {}


class Items(list[Item]):
    """A list of them that requests share. It must not be changed."""

    __slots__ = ("earlier", "known")

    def __init__(self, items: list[Item], start: "Items | None" = None) -> None:
        super().__init__([*start, *items] if start else items)
        self.known: dict[object, Any] = {}
        self.earlier: dict[object, Any] = start.known if start else {}
        """What is known of the list that this one continues."""


def fold(step: Callable[[Any, list[Any]], Value], items: list[Any], first: Any = None) -> Value:
    """`step(first, items)`, for a step that may as well be taken in parts, and that changes neither argument.

    Of `Items` that continue others, only the new ones are looked at.
    """
    if type(items) is not Items:
        return step(first, items)
    if (known := items.known.get(step)) is None or known[0] != first:
        known = items.earlier.get(step)
        done, value = known[1:] if known and known[0] == first else (0, first)
        known = items.known[step] = first, len(items), step(value, items[done:])
    result: Value = known[2]
    return result


class OncePerItem(Generic[Value]):
    """Decorates a function whose result depends on its argument alone. An `Item` keeps the result."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self._function = function

    def __call__(self, item: Any) -> Value:
        if type(item) is not Item:
            return self._function(item)
        known: dict[object, Value] = item.known
        if self not in known:
            known[self] = self._function(item)
        return known[self]

    def each(self, items: list[Any]) -> list[Value]:
        """As `map`. The result must not be changed."""
        if type(items) is not Items:
            return list(map(self.__call__, items))
        values: list[Value] | None = items.known.get(self)
        if values is None:
            start = items.earlier.get(self, [])
            values = items.known[self] = [*start, *map(self.__call__, items[len(start) :])]
        return values


@OncePerItem
def json_of(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null")


@OncePerItem
def digest_of(value: Any) -> bytes:
    return sha256(json_of(value)).digest()


def request_json(request: dict[str, Any]) -> bytes:
    """As `to_json`, without writing an `Item` out again."""
    lists = {name: items for name in LISTS if isinstance(items := request.get(name), list)}
    pieces = []
    for name, value in request.items():
        pieces += [b",", to_json(name)]
        pieces += [b":[", b",".join(json_of.each(value)), b"]"] if name in lists else [b":", json_of(value)]
    return b"".join([b"{", *pieces[1:], b"}"])


def derived(source: object, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields`, which were made from `source`, as an `Item` if that is one."""
    return Item(fields) if type(source) is Item else fields


class SeenItems:
    """Of one key. It keeps about three times as much as its largest request had."""

    def __init__(self) -> None:
        self._items: dict[bytes, Item] = {}
        """By their text, since Python takes 1, 1.0 and true to be equal, and ignores the order of keys."""
        self._size = self._largest = 0

    def share(self, request: dict[str, Any], size: int) -> dict[str, Any]:
        """An equal request, whose messages and tools are `Item`s. It came as `size` bytes."""
        lists = {
            name: items
            for name in LISTS
            if isinstance(items := request.get(name), list) and len(items) <= MOST_ITEMS
        }
        self._largest = max(self._largest, size + _BYTES_TO_REMEMBER_ONE * sum(map(len, lists.values())))
        if self._size > 3 * self._largest:
            self._items, self._size = {}, 0
        return request | {name: self._shared(items) for name, items in lists.items()}

    def _shared(self, items: list[Any]) -> list[Any]:
        return items if type(items) is Items else self.extend([], items)

    def extend(self, start: list[Any], items: list[Any]) -> list[Any]:
        """`start`, which is shared already, followed by `items`."""
        seen = self._items.get
        items = [i if type(i) is Item else seen(text := to_json(i)) or self._add(text, i) for i in items]
        if set(map(type, items)) == {Item} and (type(start) is Items or not start):
            return Items(items, start if type(start) is Items else None)
        return start + items

    def _add(self, text: bytes, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        self._size += len(text) + _BYTES_TO_REMEMBER_ONE
        shared = self._items[text] = Item(item)
        return shared
