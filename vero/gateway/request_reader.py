"""Parses one key's requests. Of a request that only adds messages to the last, it parses only those."""

import secrets
from bisect import bisect_left

from vero.gateway.failures import Failure
from vero.gateway.wire.dialect import Json, read_json
from vero.gateway.wire.items import LISTS, MOST_ITEMS, SeenItems


class RequestReader:
    def __init__(self) -> None:
        self.seen = SeenItems()
        self._body = memoryview(b"")
        self._request: Json = {}
        self._end: tuple[str, int] | None = None
        """The list that grows, and the place in `_body` just after its last item."""

    def read(self, body: bytes) -> Json:
        """The request, with its messages and tools shared. It must not be changed."""
        if (request := self._extended(body)) is None:
            self._end, request = None, _parse(body)
        self._body, self._request = memoryview(body), self.seen.share(request, len(body))
        return self._request

    def _extended(self, body: bytes) -> Json | None:
        last, added = self._body, len(body) - len(self._body)
        if not last or added <= 0 or not (found := self._end or self._find_end(body)):
            return None
        name, end = found
        if not (body.startswith(last[:end]) and body.endswith(last[end:])):
            return None
        try:
            # Only further items can stand here, which is all that may follow the last item of a list.
            _, *items = read_json(b"[null%s]" % body[end : end + added])
        except ValueError:
            return None
        if len(self._request[name]) + len(items) > MOST_ITEMS:
            return None
        self._end = name, end + added
        return self._request | {name: self.seen.extend(self._request[name], items)}

    def _find_end(self, body: bytes) -> tuple[str, int] | None:
        """Where `body` first differs from the last, if an item that is put there comes out last in a list."""
        last, mark = self._body, secrets.token_hex(16)
        end = bisect_left(range(len(last)), True, key=lambda n: not body.startswith(last[: n + 1]))
        if not body.endswith(last[end:]):
            return None
        try:
            marked = read_json(b'%s,"%s"%s' % (last[:end], mark.encode(), last[end:]))
        except ValueError:
            return None
        lists = (name for name in LISTS if isinstance(marked.get(name), list))
        return next(((name, end) for name in lists if marked[name][-1:] == [mark]), None)


def _parse(body: bytes) -> Json:
    try:
        request = read_json(body)
    except ValueError as error:
        raise Failure("bad_request", f"The request is not valid JSON: {error}.") from None
    if not isinstance(request, dict):
        raise Failure("bad_request", "The request must be a JSON object.")
    return request
