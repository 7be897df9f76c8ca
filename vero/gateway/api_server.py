"""The OpenAI and Anthropic HTTP APIs as an agent sees them: checks the key, parses, and starts a model call."""

import asyncio
import re
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from pydantic_core import to_json

from vero.budget.ledger import OverBudget
from vero.gateway.bounds import estimate_tokens
from vero.gateway.call import ModelRequest
from vero.gateway.failures import Failure
from vero.gateway.http_server import HttpServer
from vero.gateway.realtime.server import is_realtime, serve_session
from vero.gateway.request_reader import RequestReader
from vero.gateway.response_history import ResponseHistory
from vero.gateway.unserved import NotServed, no_route
from vero.gateway.wire import chat, embeddings, responses, transcriptions
from vero.gateway.wire.dialect import Dialect, Json, check_nesting, dropped_fields
from vero.gateway.wire.registry import SERVED
from vero.records.stop_reason import StopReason
from vero.system.errors import VeroError
from vero.system.text import clip

LARGEST_BODY = 16 * 2**20
MOST_CALLS = 128
MOST_BYTES = 64 * 2**20
"""Of all the requests that one key has in flight."""

_PATHS = {dialect.PATH: dialect for dialect in SERVED.values()}
_COUNT_TOKENS = "/messages/count_tokens"
_LONGEST_NAME = 200
_BETAS = re.compile(r"[\w,. -]{0,2000}", re.ASCII)


class GatewayApi:
    def __init__(
        self,
        key: str,
        models: list[str],
        start_call: Callable[[ModelRequest], asyncio.Task[Json]],
        not_served: Callable[[NotServed], None],
    ) -> None:
        self._key, self._model_names = key.encode(), models
        self._start_call, self._not_served = start_call, not_served
        self._history, self._reader = ResponseHistory(), RequestReader()
        self._key_valid = True
        self._server = HttpServer(self._handle)
        self._calls = self._bytes = 0

    def revoke_key(self) -> None:
        """The key stops working."""
        self._key_valid = False

    async def serve(self, connection: socket.socket) -> None:
        await self._server.serve(connection)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        path = http.path.removeprefix("/v1").rstrip("/")
        dialect = _PATHS.get(path.removesuffix("/count_tokens"), chat)
        if not self._authorized(http):
            return _error_response(
                dialect, 401, "invalid_api_key", "This key is not valid here, or no longer."
            )
        if http.method == "GET" and path.startswith("/models"):
            return _json(self._models(path.removeprefix("/models").removeprefix("/")))
        session = http.headers.get("upgrade", "").lower() == "websocket" and is_realtime(http.path)
        if not session and (http.method != "POST" or path not in (*_PATHS, _COUNT_TOKENS)):
            return self._refuse(dialect, no_route(http.method, http.path, list(_PATHS)))
        if self._calls >= MOST_CALLS or self._bytes >= MOST_BYTES:
            message = f"One key may have {MOST_CALLS} calls, or {MOST_BYTES // 2**20} MB of them, in flight."
            return _json(dialect.error(429, "too_many_calls", message), 429, {"retry-after": "1"})
        self._calls += 1
        body, carried = bytearray(), 0
        try:
            if session:
                return await serve_session(http, LARGEST_BODY, self._start_session, _error_of)
            await self._read_body(http, body)
            if dialect is transcriptions:
                raw = transcriptions.read_form(body, http.headers.get("content-type", ""))
            else:
                raw = self._reader.read(bytes(body))
            if dialect is responses:
                raw, carried = self._history.expand(raw)
                self._bytes += carried
                raw = self._reader.seen.share(raw, len(body) + carried)
            check_nesting(raw)
            if path == _COUNT_TOKENS:
                return _json({"input_tokens": estimate_tokens(dialect.accept(raw))})
            return await self._answer(http, dialect, raw, len(body))
        except Failure as failure:
            return self._refuse(dialect, failure)
        finally:
            self._calls -= 1
            self._bytes -= len(body) + carried

    def _start_session(self, request: ModelRequest) -> asyncio.Task[Json]:
        if not self._key_valid:
            raise Failure("bad_request", "This key is no longer valid.", 401)
        return self._start_call(request)

    def _refuse(self, dialect: Dialect, failure: Failure) -> web.Response:
        if isinstance(failure, NotServed):
            self._not_served(failure)
        return _error_response(dialect, *_http_error(failure))

    def _authorized(self, http: web.BaseRequest) -> bool:
        named = (http.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key"))
        offered = (http.headers.get("authorization", "").partition(" ")[2], *named)
        return self._key_valid and any(
            secrets.compare_digest(k.encode(errors="replace"), self._key) for k in offered
        )

    def _models(self, asked: str) -> Json:
        """The list, or the model that answers to a name, with the fields of both OpenAI's and Anthropic's."""
        entry = {"object": "model", "type": "model", "created": 0, "owned_by": "vero"}
        names = self._model_names
        if not asked:
            return {"object": "list", "data": [{"id": name, **entry} for name in names], "has_more": False}
        named = [name for name in names if f"/{name}".endswith(f"/{asked}")]
        return {"id": next(iter(named or names), None), **entry}

    async def _read_body(self, http: web.BaseRequest, body: bytearray) -> None:
        too_large = (http.content_length or 0) > LARGEST_BODY
        while not too_large and (piece := await http.content.readany()):
            body += piece
            self._bytes += len(piece)
            too_large = len(body) > LARGEST_BODY or self._bytes > 2 * MOST_BYTES
        if too_large:
            raise Failure("bad_request", f"A request may be at most {LARGEST_BODY // 2**20} MB.", 413)

    async def _answer(
        self, http: web.BaseRequest, dialect: Dialect, raw: Json, size: int
    ) -> web.StreamResponse:
        request = dialect.accept(raw)
        if not self._key_valid:
            raise Failure("bad_request", "This key is no longer valid.", 401)
        betas = http.headers.get("anthropic-beta", "")
        # Unbounded, so that a caller who reads slowly cannot make the provider drop the stream.
        events: asyncio.Queue[Json | None] = asyncio.Queue()
        heard: list[Json] = []

        def pass_on(event: Json) -> None:
            # The caller may refer to a response as soon as it hears the end, which is before the call is settled.
            if dialect is responses:
                heard.append(event)
                if event.get("type") in responses.ENDINGS:
                    self._history.keep(raw, responses.assemble(heard)[0], size, seen=True)
            events.put_nowait(event)

        def whole_reply() -> Json:
            if dialect is responses:
                return self._history.keep(raw, call.result(), size)
            return embeddings.as_asked(call.result(), request) if dialect is embeddings else call.result()

        on_event = pass_on if request.get("stream") else None
        name = clip(raw["model"].strip(), _LONGEST_NAME) if isinstance(raw.get("model"), str) else None
        betas = betas if _BETAS.fullmatch(betas) else ""
        notices = dropped_fields(raw, request)
        call = self._start_call(ModelRequest(dialect, request, on_event, betas, notices, name or None))
        call.add_done_callback(lambda _: events.put_nowait(None))
        event = await events.get()
        if event is None and (error := _error_of(call)):
            return _error_response(dialect, *error)
        if not on_event and dialect is transcriptions and request.get("response_format") == "text":
            return web.Response(text=whole_reply()["text"] + "\n")
        if not on_event:
            return _json(whole_reply())
        options = raw.get("stream_options")
        stream = _Stream(dialect, with_usage=isinstance(options, dict) and bool(options.get("include_usage")))
        with suppress(ConnectionError):
            await stream.relay(http, event, events, call, whole_reply)
        await asyncio.wait([call])
        return stream.response


class _Stream:
    """Writes a reply as server-sent events."""

    def __init__(self, dialect: Dialect, with_usage: bool) -> None:
        self.response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self._dialect, self._with_usage = dialect, with_usage

    async def relay(
        self,
        http: web.BaseRequest,
        event: Json | None,
        rest: asyncio.Queue[Json | None],
        call: asyncio.Task[Json],
        whole_reply: Callable[[], Json],
    ) -> None:
        await self.response.prepare(http)
        if event is None:
            await self.response.write(b"".join(map(self._encode, self._dialect.events(whole_reply()))))
        while event is not None:
            # Events that came together go out in one write. None, the end, comes last of all.
            ready = [event, *(rest.get_nowait() for _ in range(rest.qsize()))]
            await self.response.write(b"".join(self._encode(each) for each in ready if each is not None))
            event = None if ready[-1] is None else await rest.get()
        if error := _error_of(call):
            await self.response.write(self._encode({"type": "error", **self._dialect.error(*error)}))
        elif self._dialect.API == "chat":
            await self.response.write(b"data: [DONE]\n\n")

    def _encode(self, event: Json) -> bytes:
        if self._dialect.API != "chat":
            return b"event: %s\ndata: %s\n\n" % (str(event.get("type")).encode(), to_json(event))
        # The gateway always asks for usage, but a caller that did not expects a choice in every chunk.
        wanted = self._with_usage or event.get("choices") or "error" in event
        return b"data: %s\n\n" % to_json(event) if wanted else b""


def _error_of(call: asyncio.Task[Json]) -> tuple[int, str, str] | None:
    if call.cancelled():
        return 401, "invalid_api_key", "This key is no longer valid."
    return _http_error(error) if (error := call.exception()) else None


def _http_error(error: BaseException) -> tuple[int, str, str]:
    if isinstance(error, Failure):
        return error.status, error.code, error.message
    assert isinstance(error, VeroError)
    if isinstance(error, OverBudget):
        # With no figures: the owner may have hidden the budget.
        return 402, error.code, "The budget for model calls is spent."
    if error.code == StopReason.STORE:
        return 500, error.code, "vero could not record the call."
    return 502 if error.exit_code == 2 else 400, error.code, error.message


def _error_response(dialect: Dialect, status: int, code: str, message: str) -> web.Response:
    """The gateway has done all the retrying that can help, and this header tells the SDKs so."""
    return _json(dialect.error(status, code, message), status, {"x-should-retry": "false"})


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=to_json(body), status=status, headers=headers, content_type="application/json")
