"""Finds the recorded reply to a call that was made before."""

import hashlib
import json
from collections import Counter
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple

from vero.gateway.exchange_writer import ExchangeWriter
from vero.gateway.reasoning_memory import ReasoningMemory
from vero.gateway.wire.dialect import Api, Json, without
from vero.gateway.wire.items import LISTS, OncePerItem, fold
from vero.records.call import Grant, Role
from vero.records.settings import ModelChoice
from vero.store.lookup import lookup
from vero.store.store import Store
from vero.store.tables import Call
from vero.system.errors import VeroError


class Recording(NamedTuple):
    call: Call
    reply: Json
    notices: list[str]
    asked_for: str | None
    """The name of the model in its request."""


class Recordings:
    """Finds the earlier calls that one session may reuse instead of paying for them again."""

    def __init__(self, store: Store, grant: Grant) -> None:
        self._store, self._grant = store, grant
        self.reasoning = ReasoningMemory()
        self.writer = ExchangeWriter(store.artifacts)
        self._asked: Counter[str] = Counter()
        self._contexts: dict[object, bytes] = {}

    def key(self, role: Role, model: ModelChoice, url: str, api: Api, request: Json) -> str | None:
        """The reuse key of a request. Each repeat gets a new one, so that asking twice gives two samples."""
        grant = self._grant
        if grant.reuse_scope is None:
            return None
        if not (context := self._contexts.get(target := (role, model, url, api))):
            trial = (grant.reuse_scope, grant.split, grant.task_id, grant.task_digest, grant.attempt)
            context = self._contexts[target] = _context(trial, role, model.model_dump(), url, api)
        same = _request_digest(without(request, "stream", "prompt_cache_key"), context)
        self._asked[same] += 1
        return hashlib.sha256(f'["{same}",{self._asked[same]}]'.encode()).hexdigest()

    def _is_recorded(self, key: str | None) -> bool:
        return bool(key and self._grant.replay and lookup(self._store.calls, ("id",), reuse_key=[key]))

    def find(self, key: str | None) -> Recording | None:
        row = self._store.calls.one(reuse_key=key) if self._is_recorded(key) else None
        if not (row and row.artifact):
            return None
        try:
            exchange = self._store.artifacts.get_json(row.artifact)
            return Recording(
                row, exchange["response"], exchange.get("notices", []), exchange.get("requested_model")
            )
        except VeroError:
            # Its artifact has been deleted, so the call is paid for again.
            return None


def _context(*parts: object) -> bytes:
    return json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()[:-1]


def _request_digest(request: Json, context: bytes) -> str:
    """Equals `digest(*parts, repr(request))`, which stored calls have, without hashing each message again.

    The request counts as text, since the order of a schema's keys is part of what the model reads.
    """
    hashed, pieces = None, [context, b',"{']
    for place, (name, value) in enumerate(request.items()):
        pieces += (b", " if place else b"", _as_text(name), b": ")
        if not (name in LISTS and isinstance(value, list) and value):
            pieces.append(_as_text(value))
        elif name == "tools" or hashed:
            pieces += (b"[", b", ".join(_as_text.each(value)), b"]")
        else:
            hashed, pieces = fold(_hash_items, value, b"".join(pieces)).copy(), [b"]"]
    hashed = hashed or hashlib.sha256()
    hashed.update(b"".join([*pieces, b'}"]']))
    return str(hashed.hexdigest())


def _hash_items(before: Any, items: list[Any]) -> Any:
    """`before` is the text before the list, or the hash of that and of its earlier items."""
    opens = isinstance(before, bytes)
    hashed = hashlib.sha256(before) if opens else before.copy()
    if items:
        hashed.update((b"[" if opens else b", ") + b", ".join(_as_text.each(items)))
    return hashed


@OncePerItem
def _as_text(value: Any) -> bytes:
    return encode_basestring_ascii(repr(value))[1:-1].encode()
