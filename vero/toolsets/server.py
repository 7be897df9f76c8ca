"""Serves a toolbox: MCP on stdio, or HTTP behind a token, with MCP at /mcp and plain JSON at /tools."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from itertools import count
from typing import Any

import uvicorn
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from vero.system.errors import VeroError
from vero.toolsets.toolbox import Toolbox, parse_arguments, render, tabulated

KEEP_ALIVE_SECONDS = 10
LARGEST_BODY = 8 * 2**20


def make_server(toolbox: Toolbox, instructions: str) -> Server[Any]:
    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema)
                for tool in toolbox.tools.values()
            ]
        )

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        keeping_alive = asyncio.create_task(_keep_alive(context))
        try:
            reply = await toolbox.call(call.name, call.arguments)
        except VeroError as error:
            text = render({"error": {"code": error.code, "message": error.message}})
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
        finally:
            keeping_alive.cancel()
        content = types.TextContent(type="text", text=render(reply))
        return types.CallToolResult(content=[content], structured_content=reply)

    return Server(
        "vero",
        version=version("vero-harness"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


async def _keep_alive(context: ServerRequestContext[Any]) -> None:
    """Clients give up on a call that is silent for too long."""
    for seconds in count(KEEP_ALIVE_SECONDS, KEEP_ALIVE_SECONDS):
        await asyncio.sleep(KEEP_ALIVE_SECONDS)
        await context.session.report_progress(seconds, message="Still working.")


def new_token() -> str:
    """Shaped like the gateway's keys, so that it is redacted wherever they are."""
    return f"vero-key-{secrets.token_urlsafe(24)}"


class _Connection(H11Protocol):
    closed: asyncio.Event

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.closed.set()


class ToolService:
    def __init__(self, toolbox: Toolbox, instructions: str, token: str) -> None:
        self.token = token
        self._toolbox = toolbox
        # Stateless, since a client may think for longer than the server would keep its state.
        self._mcp = StreamableHTTPSessionManager(
            make_server(toolbox, instructions), stateless=True, max_request_body_size=LARGEST_BODY
        )
        self._state = ServerState()
        self._config = uvicorn.Config(
            self._answer, interface="asgi3", ws="none", log_config=None, log_level="critical"
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._mcp.run():
            try:
                yield
            finally:
                for connection in list(self._state.connections):
                    connection.transport.abort()
                for request in (requests := list(self._state.tasks)):
                    request.cancel()
                await asyncio.gather(*requests, return_exceptions=True)

    async def handle_connection(self, connection: socket.socket) -> None:
        protocol = _Connection(self._config, self._state, {})
        protocol.closed = asyncio.Event()
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        await protocol.closed.wait()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        offered = request.headers.get("authorization", "").partition(" ")[2]
        path = scope["path"].rstrip("/")
        if not secrets.compare_digest(offered.encode(), self.token.encode()):
            response = _refusal(401, "bad_token", "Send the header 'Authorization: Bearer TOKEN'.")
        elif path == "/mcp":
            return await self._mcp.handle_request(scope, receive, send)
        elif (request.method, path) == ("GET", "/tools"):
            response = JSONResponse([tool.outline() for tool in self._toolbox.tools.values()])
        elif request.method == "POST" and path.startswith("/tools/"):
            try:
                arguments = await _arguments(request)
                reply = await self._toolbox.call(path.removeprefix("/tools/"), arguments)
                response = JSONResponse(tabulated(reply) if "table" in request.query_params else reply)
            except VeroError as error:
                response = _refusal(400, error.code, error.message)
        else:
            response = _refusal(404, "not_found", "This serves MCP at /mcp, GET /tools and POST /tools/NAME.")
        return await response(scope, receive, send)


async def _arguments(request: Request) -> dict[str, object]:
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > LARGEST_BODY:
                raise VeroError(f"A request may be at most {LARGEST_BODY // 2**20} MB.", "too_large")
    except ClientDisconnect:
        raise VeroError("The request was cut short.") from None
    return parse_arguments(body or b"{}")


def _refusal(status: int, code: str, message: str) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message}}, status)
