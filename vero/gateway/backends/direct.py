"""Plain HTTP to a provider that speaks the request's own wire format."""

import asyncio
import re
import time
import urllib.request
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import aiohttp
from pydantic_core import to_json

from vero.gateway.backends.endpoints import tls_context, trusted_bundle
from vero.gateway.backends.protocol import Backend, Outgoing, Reply
from vero.gateway.failures import Failure, check_reasons, check_reply, refusal
from vero.gateway.wire.dialect import Json, read_json, tokens
from vero.gateway.wire.items import request_json
from vero.system.text import REDACTED

SILENCE_SECONDS = 900
LARGEST_REPLY = 128 * 2**20

_CONNECT_SECONDS = 5
_SHORTEST_REAL_KEY = 8
"""A shorter key is a stand-in such as `none`, and hiding that word would spoil answers."""
_HIGH_HALF = re.compile(rb'(?<!\\)\\u[dD][89abAB]\w\w(?=")')
_LOW_HALF = re.compile(rb'(?<=")(?=\\u[dD][c-fC-F])')
_STREAM_ERRORS = {"invalid_request_error": 400, "context_length_exceeded": 400, "rate_limit_error": 429}


class _LagWatch:
    """Notes when this process was last too busy to attend to its connections."""

    def __init__(self) -> None:
        self.lagged_at = 0.0
        self._look(time.monotonic())

    def _look(self, due: float) -> None:
        now, step = time.monotonic(), _CONNECT_SECONDS / 10
        if now > due + step:
            self.lagged_at = now
        self.timer = asyncio.get_running_loop().call_later(step, self._look, now + step)


class DirectBackend(Backend):
    def __init__(self, url: str, key: str, model: str) -> None:
        self._url, self._key, self._model = url, key, model
        self._proxy = _proxy_for(url)
        encrypted = "https" in (urlsplit(url).scheme, urlsplit(self._proxy or "").scheme)
        tls = tls_context(trusted_bundle()) if encrypted else True
        self._session = aiohttp.ClientSession(
            # Common servers drop an idle connection after 5 s, and a request sent just then is lost.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ssl=tls),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._lag = _LagWatch()

    async def send(self, outgoing: Outgoing) -> Reply:
        request = {**outgoing.request, "model": self._model}
        if outgoing.dialect.API == "chat" and request.get("stream"):
            request["stream_options"] = {"include_usage": True}
        try:
            async with await self._post(request, outgoing) as response:
                return Reply(await self._read(response, outgoing), response.headers)
        except aiohttp.ClientHttpProxyError as error:
            raise Failure("provider_unreachable", f"the proxy answered HTTP {error.status}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Failure("provider_unreachable", str(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failure("reply_lost", f"the connection broke ({type(error).__name__})") from None

    async def _post(self, request: Json, outgoing: Outgoing) -> aiohttp.ClientResponse:
        while True:
            began = time.monotonic()
            try:
                return await self._session.post(
                    self._url + outgoing.dialect.PATH,
                    data=aiohttp.BytesPayload(request_json(request)),
                    headers=self._headers(outgoing),
                    proxy=self._proxy,
                    allow_redirects=False,
                )
            except aiohttp.ConnectionTimeoutError:
                # Nothing was sent. If vero itself used up the time, that says nothing of the provider.
                if self._lag.lagged_at < began:
                    raise

    async def open_socket(self, headers: dict[str, str]) -> aiohttp.ClientWebSocketResponse:
        """A WebSocket to this back end's URL. Nothing is billed if it fails."""
        try:
            return await self._session.ws_connect(
                self._url, headers=headers, proxy=self._proxy, max_msg_size=LARGEST_REPLY
            )
        except aiohttp.WSServerHandshakeError as error:
            raise refusal(error.status, "it opened no WebSocket", error.headers or {}) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failure("provider_unreachable", str(error)) from None

    async def close(self) -> None:
        self._lag.timer.cancel()
        await self._session.close()

    def _headers(self, outgoing: Outgoing) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if outgoing.dialect.API != "messages":
            return {**headers, "authorization": f"Bearer {self._key}"}
        betas = {"anthropic-beta": outgoing.betas} if outgoing.betas else {}
        return {**headers, **betas, "x-api-key": self._key, "anthropic-version": "2023-06-01"}

    async def _read(self, response: aiohttp.ClientResponse, outgoing: Outgoing) -> Json:
        if response.status == 200 and response.content_type == "text/event-stream":
            return await self._read_stream(response, outgoing)
        body = self.hide_key(b"".join([piece async for piece in _pieces(response)]))
        if response.status != 200:
            raise refusal(response.status, body.decode(errors="replace"), response.headers)
        reply = _parse(body)
        if reply.get("error"):
            raise _late_failure(reply, started=bool(reply.get("usage")))
        if not outgoing.dialect.is_reply(reply):
            raise Failure("reply_lost", f"its answer is not a model's reply: {body.decode()}")
        check_reply(reply, outgoing.request)
        return reply

    async def _read_stream(self, response: aiohttp.ClientResponse, outgoing: Outgoing) -> Json:
        events: list[Json] = []
        async for data in _with_whole_pairs(_event_data(response)):
            if data == b"[DONE]":
                continue
            event = _parse(self.hide_key(data))
            if event.get("error") or event.get("type") in ("error", "response.failed"):
                raise _late_failure(event, started=bool(events))
            check_reasons(event)
            events.append(event)
            outgoing.on_event(event)
        reply, ended = outgoing.dialect.assemble(events)
        if not (ended and outgoing.dialect.is_reply(reply) and reply.get("stop_reason", True)):
            raise Failure("reply_lost", "the stream ended early")
        check_reply(reply, outgoing.request)
        return reply

    def hide_key(self, data: bytes) -> bytes:
        if len(self._key) < _SHORTEST_REAL_KEY:
            return data
        return data.replace(self._key.encode(), REDACTED.encode())


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async for piece in response.content.iter_any():
        if response.content.total_bytes > LARGEST_REPLY:
            message = f"The reply is larger than {LARGEST_REPLY // 2**20} MB. Ask for less."
            raise Failure("bad_request", message, code="reply_too_large")
        yield piece


async def _event_data(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    rest = b""
    async for piece in _pieces(response):
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data


async def _with_whole_pairs(events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Some servers split a surrogate pair between two events. Its first half moves to the second event."""
    held, half = b"", None
    async for data in events:
        if half and (low := _LOW_HALF.search(data)):
            held = held[: half.start()] + held[half.end() :]
            data = data[: low.start()] + half[0] + data[low.start() :]
        if half:
            yield held
        held, half = data, _HIGH_HALF.search(data)
        if not half:
            yield data
    if half:
        yield held


def _parse(data: bytes) -> Json:
    try:
        value = read_json(data)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Failure("provider", f"its answer is not a JSON object: {data.decode(errors='replace')}")
    return value


def _late_failure(event: Json, started: bool) -> Failure:
    """An error that came after the provider had said 200."""
    error = event.get("response", event).get("error") or event
    names = [str(error.get("code")), str(error.get("type"))] if isinstance(error, dict) else []
    status = next((_STREAM_ERRORS[name] for name in names if name in _STREAM_ERRORS), tokens(error, "code"))
    failure = refusal(status or 500, to_json({"error": error}).decode(), {})
    lost = started and failure.kind not in ("bad_request", "quota_spent")
    return Failure("reply_lost", failure.message) if lost else failure


def _proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's own lookup costs a thread hop for each request."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
