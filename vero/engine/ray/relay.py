"""How a node reaches the driver's gateway and files: a connection for each request, under a token for one trial.

A connection opens with the token and a byte that names its purpose. The token never enters a sandbox, so an
agent, which has only its key, can use the gateway's HTTP API and nothing else.
"""

import asyncio
import secrets
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from vero.budget.ledger import Balance, OverBudget
from vero.engine.executor import WorkerLost
from vero.engine.ray.file_transfer import FileBundle, pack
from vero.gateway.protocol import GatewayClient
from vero.records.activity import Activity
from vero.records.call import Role
from vero.records.frozen import Frozen
from vero.system.errors import ProviderError, VeroError

GREETING_SECONDS = 30
_TOKEN_BYTES = 32
_HTTP, _CALL, _BUNDLE, _GREETING, _WELCOME = b"d", b"c", b"p", b"g", b"+"
_CHUNK = 2**16


class Ticket(Frozen):
    """The relay's address, and one trial's credentials."""

    host: str
    port: int
    token: bytes
    key: str
    gateway: "Ticket | None" = None
    """For the process that serves the trial's model calls, if that is not the driver."""


class _Call(Frozen):
    method: Literal["ask", "credit", "tokens", "activity", "agent_started", "agent_exited", "end_turn"]
    arguments: tuple[Any, ...]


class _Reply(Frozen):
    value: Any = None
    message: str | None = None
    code: str | None = None
    provider: bool = False
    balance: Balance | None = None

    def error(self, message: str) -> VeroError:
        if not self.balance:
            return (ProviderError if self.provider else VeroError)(message, self.code)
        refusal = OverBudget("", self.balance)
        refusal.message, refusal.code = message, self.code or refusal.code
        return refusal


@dataclass
class _Admission:
    gateway: GatewayClient | None
    bundles: Mapping[str, FileBundle]
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)


class Relay:
    """The driver's end."""

    def __init__(self, host: str) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=4096)
        self._listener.setblocking(False)
        self._admitted: dict[bytes, _Admission] = {}
        self._handlers: set[asyncio.Task[None]] = set()
        self._accepting = asyncio.create_task(self._accept())

    @contextmanager
    def admit(self, gateway: GatewayClient | None, bundles: Sequence[FileBundle]) -> Iterator[Ticket]:
        """Afterwards the token is invalid and its connections are closed."""
        token, (host, port, *_) = secrets.token_bytes(_TOKEN_BYTES), self._listener.getsockname()
        self._admitted[token] = _Admission(gateway, {bundle.digest: bundle for bundle in bundles})
        try:
            direct = gateway.ticket if isinstance(gateway, RemoteGatewayClient) else None
            yield Ticket(
                host=host, port=port, token=token, key=gateway.key if gateway else "", gateway=direct
            )
        finally:
            for handler in self._admitted.pop(token).handlers:
                handler.cancel()

    async def close(self) -> None:
        tasks = [self._accepting, *self._handlers]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._listener.close()

    async def _accept(self) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(0.1)
                continue
            handler = asyncio.create_task(self._serve(connection))
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)

    async def _serve(self, connection: socket.socket) -> None:
        loop, handler = asyncio.get_running_loop(), asyncio.current_task()
        assert handler
        with connection, suppress(OSError, ValueError, KeyError):
            async with asyncio.timeout(GREETING_SECONDS):
                greeting = await _receive(connection, _TOKEN_BYTES + 1)
            admission, purpose = self._admitted[greeting[:-1]], greeting[-1:]
            admission.handlers.add(handler)
            handler.add_done_callback(admission.handlers.discard)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.sock_sendall(connection, _WELCOME)
            if purpose == _BUNDLE:
                await _send_bundle(connection, admission.bundles[(await _receive(connection)).decode()])
            elif admission.gateway and purpose == _HTTP:
                await admission.gateway.door(socket.socket(fileno=connection.detach()))
            elif admission.gateway and purpose == _CALL:
                reply = await _answer(
                    admission.gateway, _Call.model_validate_json(await _receive(connection))
                )
                await loop.sock_sendall(connection, reply.model_dump_json().encode())


async def _answer(gateway: GatewayClient, call: _Call) -> _Reply:
    try:
        return _Reply(value=await getattr(gateway, call.method)(*call.arguments))
    except VeroError as error:
        balance = error.balance if isinstance(error, OverBudget) else None
        provider = isinstance(error, ProviderError)
        return _Reply(message=error.message, code=error.code, provider=provider, balance=balance)


async def _send_bundle(connection: socket.socket, bundle: FileBundle) -> None:
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(pack, bundle, file)
        await asyncio.get_running_loop().sock_sendfile(connection, file)


class RemoteGatewayClient:
    """A node's end: a `GatewayClient`. Once the driver has been out of reach, the trial proves nothing of the agent."""

    def __init__(self, access: Ticket) -> None:
        self.key = access.key
        self.lost: WorkerLost | None = None
        self.ticket = access

    async def door(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        with connection, suppress(WorkerLost), await self._connect(_HTTP) as onward:
            sending = asyncio.create_task(_forward(connection, onward))
            try:
                await _forward(onward, connection)
            finally:
                sending.cancel()
                await asyncio.wait([sending])

    async def ask(self, role: Role, request: Mapping[str, Any]) -> dict[str, Any]:
        return dict(await self._call("ask", role, dict(request)))

    async def credit(self) -> float:
        return float(await self._call("credit"))

    async def tokens(self) -> int:
        return int(await self._call("tokens"))

    async def activity(self) -> Activity:
        return Activity.model_validate(await self._call("activity"))

    async def agent_started(self, timeout: float) -> None:
        await self._call("agent_started", timeout)

    async def agent_exited(self, timed_out: bool) -> None:
        await self._call("agent_exited", timed_out)

    async def end_turn(self) -> None:
        await self._call("end_turn")

    async def greet(self) -> None:
        """Raises unless the driver can be reached."""
        (await self._connect(_GREETING)).close()

    async def download(self, bundle: FileBundle, file: IO[bytes]) -> None:
        with await self._connect(_BUNDLE) as connection, self._noting_loss():
            await _send_all(connection, bundle.digest.encode())
            while piece := await asyncio.get_running_loop().sock_recv(connection, _CHUNK):
                file.write(piece)

    @contextmanager
    def _noting_loss(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            where = self.ticket.host
            self.lost = WorkerLost(f"The driver at {where} is out of reach ({str(error) or 'no answer'}).")
            raise self.lost from None

    async def _call(self, method: Any, *arguments: Any) -> Any:
        with await self._connect(_CALL) as connection, self._noting_loss():
            await _send_all(connection, _Call(method=method, arguments=arguments).model_dump_json().encode())
            reply = _Reply.model_validate_json(await _receive(connection))
        if reply.message is not None:
            raise reply.error(reply.message)
        return reply.value

    async def _connect(self, purpose: bytes) -> socket.socket:
        loop = asyncio.get_running_loop()
        access = self.ticket if purpose in (_BUNDLE, _GREETING) else self.ticket.gateway or self.ticket
        family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
        with self._noting_loss(), closing(socket.socket(family)) as connection:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(GREETING_SECONDS):
                await loop.sock_connect(connection, (access.host, access.port))
                await loop.sock_sendall(connection, access.token + purpose)
                if await _receive(connection, 1) != _WELCOME:
                    raise ConnectionRefusedError("this trial's token is no longer valid")
            return connection.dup()


async def _receive(connection: socket.socket, size: int | None = None) -> bytes:
    """`size` bytes and no more, or all until the sender stops."""
    data, loop = bytearray(), asyncio.get_running_loop()
    while len(data) != size and (
        piece := await loop.sock_recv(connection, size - len(data) if size else _CHUNK)
    ):
        data += piece
    return bytes(data)


async def _send_all(connection: socket.socket, data: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(connection, data)
    connection.shutdown(socket.SHUT_WR)


async def _forward(source: socket.socket, sink: socket.socket) -> None:
    """An agent can provoke a reset here, so one is no evidence of a lost driver."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while piece := await loop.sock_recv(source, _CHUNK):
            await loop.sock_sendall(sink, piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
