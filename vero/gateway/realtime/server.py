"""Accepts an agent's WebSocket, and tells it why its session ended."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from aiohttp import WSCloseCode, web

from vero.gateway.call import ModelRequest
from vero.gateway.failures import Failure
from vero.gateway.realtime.gemini import GeminiRelay
from vero.gateway.realtime.openai import OpenAIRelay
from vero.gateway.realtime.relay import Relay, parse
from vero.gateway.wire import chat
from vero.gateway.wire.dialect import Json
from vero.system.text import clip

_OPENAI = re.compile(r"(/v1)?/realtime/?")
_GEMINI = re.compile(r"/+(ws/google\.ai\.generativelanguage\.v1\w*\.GenerativeService\.BidiGenerateContent)")
_LONGEST_REASON = 123
"""In bytes, by the WebSocket standard."""


def is_realtime(path: str) -> bool:
    return bool(_OPENAI.fullmatch(path) or _GEMINI.fullmatch(path))


def relay_for(request: ModelRequest) -> type[Relay]:
    return GeminiRelay if "setup" in request.body else OpenAIRelay


async def serve_session(
    http: web.BaseRequest,
    largest_message: int,
    start_call: Callable[[ModelRequest], asyncio.Task[Json]],
    error_of: Callable[[asyncio.Task[Json]], tuple[int, str, str] | None],
) -> web.StreamResponse:
    socket, gemini = (
        web.WebSocketResponse(max_msg_size=largest_message, compress=False),
        _GEMINI.fullmatch(http.path),
    )
    await socket.prepare(http)
    try:
        body: Json = {"setup": await _setup(socket), "path": f"/{gemini[1]}"} if gemini else {}
        name = (
            str(body["setup"].get("model", "")).removeprefix("models/") if gemini else http.query.get("model")
        )
        call = start_call(ModelRequest(chat, body, model=clip(name, 200) if name else None, socket=socket))
        await asyncio.wait([call])
        error = error_of(call)
    except Failure as failure:
        error = failure.status, failure.code, failure.message
    with suppress(ConnectionError):
        if error and not gemini:
            await socket.send_json({"type": "error", "event_id": "event_vero", **chat.error(*error)})
        reason = error[2].encode()[:_LONGEST_REASON].decode(errors="ignore").encode() if error else b""
        await socket.close(code=WSCloseCode.POLICY_VIOLATION if error else WSCloseCode.OK, message=reason)
    return socket


async def _setup(socket: web.WebSocketResponse) -> Json:
    first = (await socket.receive()).data
    if not (isinstance(first, str | bytes) and isinstance(setup := parse(first).get("setup"), dict)):
        raise Failure("bad_request", "The first message of a session must be its `setup`.")
    return setup
