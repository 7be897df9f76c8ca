"""How the artifact of a call leaves out what an earlier request held, and how it is put back together.

An agent sends its whole conversation with each call. So the artifact may name a `base`, the artifact of an earlier
call, and keep only the rest. Its `repeats` say, for each field of the request, what to take from the base's:
all of it (null), or runs of the items of a list. An artifact without a base is a plain `Exchange`.
"""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from pydantic import NonNegativeInt

from vero.records.call import Exchange
from vero.system.errors import StoreError

MOST_REMEMBERED = 32
"""Requests that may still serve as a base: one for each conversation that an agent has going at once."""

_BASE = re.compile(rb'\{"base":"([0-9a-f]{64})"')


class Run(NamedTuple):
    """The base's items from `start` to `stop`, which come after the first `after` new items."""

    after: NonNegativeInt
    start: NonNegativeInt
    stop: NonNegativeInt


class _Continued(Exchange):
    base: str
    repeats: dict[str, list[Run] | None]


def base_of(data: bytes) -> str | None:
    """The artifact that this artifact of a call continues. It is always written first, to be found unparsed."""
    return found[1].decode() if (found := _BASE.match(data)) else None


def difference(keys: Sequence[Hashable], base: Sequence[Hashable]) -> tuple[list[Run], list[int]]:
    """The runs of `base` that `keys` repeats, in order and without overlap, and the places of its other items."""
    if keys[: len(base)] == base:
        return [Run(0, 0, len(base))] if base else [], list(range(len(base), len(keys)))
    last = {key: place for place, key in enumerate(base)}
    runs, new, used = list[Run](), list[int](), 0
    for place, key in enumerate(keys):
        if last.get(key, -1) < used:
            new.append(place)
            continue
        start = base.index(key, used)
        used = start + 1
        if runs and (runs[-1].after, runs[-1].stop) == (len(new), start):
            start = runs.pop().start
        runs.append(Run(len(new), start, used))
    return runs, new


class ExchangeReader:
    """Reads whole exchanges. Reading a trial's calls in order reads each artifact once.

    Their requests share the messages that they have in common, which must not be changed.
    """

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._requests: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def get(self, name: str) -> Exchange:
        chain: list[Exchange] = []
        request, wanted = None, name
        while request is None:
            data = self._read(wanted)
            base = base_of(data)
            chain.append((_Continued if base else Exchange).model_validate_json(data))
            request = self._requests.get(wanted := base) if base else {}
        for link in reversed(chain):
            request = _whole_request(link, request) if isinstance(link, _Continued) else link.request
        with self._lock:
            self._requests.pop(name, None)
            self._requests[name] = request
            if len(self._requests) > 2 * MOST_REMEMBERED:
                del self._requests[next(iter(self._requests))]
        fields: dict[str, Any] = {field: getattr(chain[0], field) for field in Exchange.model_fields}
        fields["request"] = request
        return Exchange.model_construct(**fields)


def _whole_request(link: _Continued, base: dict[str, Any]) -> dict[str, Any]:
    request: dict[str, Any] = dict(link.request)
    for field, runs in link.repeats.items():
        new, earlier = request.get(field), base.get(field)
        if runs is None:
            request[field] = earlier
            continue
        if not (isinstance(new, list) and isinstance(earlier, list)):
            raise _damaged(link)
        items, placed, used = list[Any](), 0, 0
        for run in runs:
            # Runs that overlapped would let a small archive double a request's size at each call.
            if not (placed <= run.after and used <= run.start <= run.stop <= len(earlier)):
                raise _damaged(link)
            items += new[placed : run.after] + earlier[run.start : run.stop]
            placed, used = run.after, run.stop
        request[field] = items + new[placed:]
    return request


def _damaged(link: _Continued) -> StoreError:
    return StoreError(
        f"A stored call is damaged: it does not fit the artifact {link.base}, which it continues."
    )
