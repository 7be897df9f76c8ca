"""A stand-in for E2B on loopback, for its real SDK: the API, and the daemon that runs a sandbox's commands.

    python -m tools.e2b_service     prints the variables to export, and serves until it is ended

It needs root, util-linux, and what tools/docker_engine.py needs to make its Debian root.
"""

import asyncio
import base64
import json
import shutil
import signal
import struct
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

from aiohttp import web
from jsonschema import ValidationError

from tools.e2b_machines import Builder, BuildFailed, Disk, Machine
from tools.e2b_spec import NAME, check_reply, check_request

KEY = "e2b_" + "0" * 40
_ENVD = "0.6.4"
_ENVELOPE = struct.Struct("!BI")
_OUTPUT_CHUNK = 32768


@dataclass
class Plan:
    """An account's limits. The defaults are the free plan's, but for the rate."""

    sandboxes: int = 20
    builds: int = 20
    seconds_between_starts: float = 0.0
    lifetime: float = 3600
    cpus: int = 8
    memory_mb: int = 8192
    disk_mb: int = 10240


@dataclass
class Build:
    template: str
    cpus: int
    memory_mb: int
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "waiting"
    log: list[str] = field(default_factory=list)
    reason: str | None = None
    disk: Disk | None = None


@dataclass
class Sandbox:
    build: Build
    request: dict
    internet: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:20])
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.time)
    ends: float = 0.0
    booting: asyncio.Task[Machine] | None = None
    machine: Machine | None = None
    processes: dict[int, asyncio.subprocess.Process] = field(default_factory=dict)
    streams: set[asyncio.Transport] = field(default_factory=set)
    """The connections of running commands. Once a command ends, its connection may serve another sandbox."""


_BODY, _SANDBOX = web.RequestKey("body", dict), web.RequestKey("sandbox", Sandbox)


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def _date(seconds: float | None = None) -> str:
    return datetime.fromtimestamp(seconds or time.time(), UTC).isoformat()


def _page(request: web.Request, rows: list[dict]) -> web.Response:
    """Short pages, so that a caller who reads only the first is found out."""
    first = int(request.query.get("nextToken", 0))
    end = first + min(2, int(request.query.get("limit", 100)))
    return web.json_response(rows[first:end], headers={"X-Next-Token": str(end)} if rows[end:] else {})


class E2BService:
    def __init__(self) -> None:
        self.plan = Plan()
        self.sandboxes: dict[str, Sandbox] = {}
        self.builds: dict[str, Build] = {}
        self.tags: dict[str, dict[str, Build]] = {}
        """By template, whose name is also its id."""
        self.answered: Counter[tuple[str, str, int]] = Counter()
        """By method, route and status."""
        self._created: dict[str, dict] = {}
        self._last_start = 0.0
        self._tasks: set[asyncio.Task] = set()

    @property
    def environment(self) -> dict[str, str]:
        """Every address that the SDK uses."""
        places = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_DOMAIN": "localhost"}
        return {**places, "E2B_API_KEY": KEY, "E2B_DEBUG": "false"}

    def __enter__(self) -> "E2BService":
        self._folder, self._loop = Path(tempfile.mkdtemp(prefix="vero-e2b-")), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.do(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.do(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        shutil.rmtree(self._folder)

    def do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        app = web.Application(middlewares=[self._checked], client_max_size=1 << 30)
        for method, route, handler in (
            ("POST", "/v2/sandboxes", self._create),
            ("GET", "/v2/sandboxes", self._list_sandboxes),
            ("DELETE", "/sandboxes/{sandboxID}", self._kill),
            ("POST", "/sandboxes/{sandboxID}/timeout", self._set_timeout),
            ("PUT", "/sandboxes/{sandboxID}/network", self._set_network),
            ("POST", "/v3/templates", self._register),
            ("GET", "/v2/templates", self._list_templates),
            ("GET", "/templates/aliases/{alias}", self._alias),
            ("POST", "/templates/tags", self._assign),
            ("GET", "/templates/{templateID}/tags", self._list_tags),
            ("DELETE", "/templates/{templateID}", self._delete),
            ("GET", "/templates/{templateID}/files/{hash}", self._upload_link),
            ("PUT", "/upload/{hash}", self._upload),
            ("POST", "/v2/templates/{templateID}/builds/{buildID}", self._trigger),
            ("GET", "/templates/{templateID}/builds/{buildID}/status", self._status),
            ("POST", "/process.Process/Start", self._run),
            ("POST", "/process.Process/SendInput", self._input),
            ("POST", "/process.Process/CloseStdin", self._input),
            ("GET", "/health", self._health),
        ):
            app.router.add_route(method, route, handler)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._spawn(self._expire())

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *map(self.end, [*self.sandboxes.values()]), return_exceptions=True)
        await self._runner.cleanup()

    def _spawn(self, work) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    @web.middleware
    async def _checked(self, request: web.Request, handler) -> web.StreamResponse:
        route = request.match_info.route.resource.canonical
        try:
            if route.startswith(("/process.", "/health")):
                self._admit(request)
            elif not route.startswith("/upload") and request.headers.get("X-API-Key") != KEY:
                raise Refused(401, "Invalid API key")
            if request.method in ("POST", "PUT") and not route.startswith("/upload"):
                streamed = route.endswith("/Start")
                if request.content_type != ("application/connect+json" if streamed else "application/json"):
                    raise Refused(415, f"unsupported content type {request.content_type}")
                request[_BODY] = json.loads((await request.read())[_ENVELOPE.size * streamed :])
                check_request(request.method, route, request[_BODY])
            reply = await handler(request)
        except (Refused, ValidationError) as error:
            status = getattr(error, "status", 400)
            reply = web.json_response({"code": status, "message": error.message}, status=status)
        if isinstance(reply, web.Response) and route != "/health":
            check_reply(request.method, route, reply.status, json.loads(reply.text or "null"))
        self.answered[request.method, route, reply.status] += 1
        return reply

    def _admit(self, request: web.Request) -> None:
        sandbox = request[_SANDBOX] = self.sandboxes.get(request.headers.get("E2b-Sandbox-Id"))
        if not sandbox or request.headers.get("E2b-Sandbox-Port") != "49983":
            raise Refused(502, "The sandbox was not found")
        if request.path != "/health" and request.headers.get("X-Access-Token") != sandbox.token:
            raise Refused(401, "unauthorized access")

    def _tagged(self, reference: str) -> Build:
        name, tag = self._name(reference)
        build = self.tags.get(name, {}).get(tag)
        if not build or build.status != "ready":
            raise Refused(404, f"template '{reference}' not found")
        return build

    def _name(self, reference: str) -> tuple[str, str]:
        if match := NAME.fullmatch(reference):
            with suppress(ValueError):
                raise Refused(400, f"tag cannot be a UUID: {uuid.UUID(match[2] or '')}")
            return match[1], match[2] or "default"
        raise Refused(400, f"Invalid name: {reference}")

    def _named(self, request: web.Request, known: dict, part: str):
        if request.match_info[part] not in known:
            raise Refused(404, f"{request.match_info[part]} not found")
        return known[request.match_info[part]]

    async def _create(self, request):
        body, key = request[_BODY], request.headers.get("Idempotency-Key")
        if key in self._created:
            return web.json_response(self._created[key], status=201)
        sandbox = Sandbox(self._tagged(body["templateID"]), body, body.get("allow_internet_access", True))
        if body.get("timeout", 300) > max(3600, self.plan.lifetime):
            raise Refused(400, "Timeout cannot be greater than 1 hours")
        if len(self.sandboxes) >= self.plan.sandboxes:
            raise Refused(429, f"too many concurrent sandboxes ({self.plan.sandboxes})")
        if sandbox.started - self._last_start < self.plan.seconds_between_starts:
            raise Refused(429, "Rate limit exceeded")
        self.sandboxes[sandbox.id], self._last_start = sandbox, sandbox.started
        sandbox.booting = asyncio.create_task(
            Machine.boot(self._folder, sandbox.build.disk.layers, self.plan.disk_mb)
        )
        sandbox.machine = await sandbox.booting
        self._extend(sandbox, body.get("timeout", 300))
        reply = {**self._describe(sandbox), "envdAccessToken": sandbox.token}
        if key:
            self._created[key] = reply
        return web.json_response(reply, status=201)

    def _describe(self, sandbox: Sandbox) -> dict:
        return {
            "sandboxID": sandbox.id,
            "templateID": sandbox.build.template,
            "clientID": "0",
            "envdVersion": _ENVD,
        }

    def _extend(self, sandbox: Sandbox, seconds: int) -> None:
        sandbox.ends = min(time.time() + seconds, sandbox.started + self.plan.lifetime)

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            for sandbox in [it for it in self.sandboxes.values() if 0 < it.ends < time.time()]:
                await self.end(sandbox)

    async def end(self, sandbox: Sandbox) -> None:
        """As when a virtual machine goes, its streams break with no last event."""
        if self.sandboxes.pop(sandbox.id, None):
            for stream in sandbox.streams:
                stream.abort()
            await (await sandbox.booting).stop()

    async def _list_sandboxes(self, request):
        wanted = dict(parse_qsl(request.query.get("metadata", "")))
        rows = [
            self._describe(it)
            | {
                "startedAt": _date(it.started),
                "endAt": _date(it.ends),
                "state": "running",
                "metadata": metadata,
            }
            | {"cpuCount": it.build.cpus, "memoryMB": it.build.memory_mb, "diskSizeMB": self.plan.disk_mb}
            | {"pausedRetentionSeconds": None, "expiresAt": None}
            for it in self.sandboxes.values()
            if wanted.items() <= (metadata := it.request.get("metadata", {})).items()
        ]
        return _page(request, rows)

    async def _kill(self, request):
        await self.end(self._named(request, self.sandboxes, "sandboxID"))
        return web.Response(status=204)

    async def _set_timeout(self, request):
        self._extend(self._named(request, self.sandboxes, "sandboxID"), request[_BODY]["timeout"])
        return web.Response(status=204)

    async def _set_network(self, request):
        sandbox = self._named(request, self.sandboxes, "sandboxID")
        sandbox.internet = request[_BODY].get("allow_internet_access", True)
        return web.Response(status=204)

    async def _register(self, request):
        body = request[_BODY]
        name, tag = self._name(body["name"])
        build = Build(name, body.get("cpuCount", 2), body.get("memoryMB", 1024))
        if build.cpus > self.plan.cpus or (build.cpus > 1 and build.cpus % 2):
            raise Refused(400, f"CPU count must be 1 or even, and at most {self.plan.cpus}")
        if build.memory_mb > self.plan.memory_mb or build.memory_mb % 2:
            raise Refused(400, f"Memory must be even, and at most {self.plan.memory_mb} MiB")
        if sum(it.status in ("waiting", "building") for it in self.builds.values()) >= self.plan.builds:
            raise Refused(429, f"too many concurrent template builds ({self.plan.builds})")
        self.builds[build.id] = self.tags.setdefault(name, {})[tag] = build
        names = {"aliases": [name], "names": [f"team/{name}"], "tags": [tag]}
        return web.json_response(
            {"templateID": name, "buildID": build.id, "public": False, **names}, status=202
        )

    async def _upload_link(self, request):
        self._named(request, self.tags, "templateID")
        name = request.match_info["hash"]
        return web.json_response(
            {"present": (self._folder / name).exists(), "url": f"{self.url}/upload/{name}"}, status=201
        )

    async def _upload(self, request):
        if request.content_length is None:
            raise Refused(411, "A signed upload needs its length")
        data = await request.read()
        if not (path := self._folder / request.match_info["hash"]).exists():
            path.write_bytes(data)
        return web.Response()

    async def _trigger(self, request):
        build, body = self._named(request, self.builds, "buildID"), request[_BODY]
        if build.status != "waiting" or ("fromImage" in body) == ("fromTemplate" in body):
            raise Refused(400, "A build starts once, from either an image or a template")
        base = body.get("fromImage") or self._tagged(body["fromTemplate"]).disk
        build.status = "building"

        async def run() -> None:
            try:
                builder = Builder(self._folder, self._folder, build.log)
                build.disk = await builder.build(base, body.get("steps", []), body.get("readyCmd"))
            except (BuildFailed, OSError) as error:
                build.reason = str(error)
            build.status = "ready" if build.disk else "error"

        self._spawn(run())
        return web.Response(status=202)

    async def _status(self, request):
        build = self._named(request, self.builds, "buildID")
        lines = build.log[int(request.query.get("logsOffset", 0)) :][:100]
        entries = [{"timestamp": _date(), "level": "info", "message": line} for line in lines]
        reply = {"templateID": build.template, "buildID": build.id, "status": build.status}
        reason = {"reason": {"message": build.reason}} if build.reason else {}
        return web.json_response({**reply, "logs": lines, "logEntries": entries, **reason})

    async def _alias(self, request):
        self._named(request, self.tags, "alias")
        return web.json_response({"templateID": request.match_info["alias"], "public": False})

    async def _assign(self, request):
        build, tags = self._tagged(request[_BODY]["target"]), request[_BODY]["tags"]
        self.tags[build.template] |= {self._name(f"name:{tag}")[1]: build for tag in tags}
        return web.json_response({"tags": tags, "buildID": build.id}, status=201)

    async def _list_tags(self, request):
        tags = self._named(request, self.tags, "templateID")
        return web.json_response(
            [{"tag": tag, "buildID": it.id, "createdAt": _date()} for tag, it in tags.items()]
        )

    async def _list_templates(self, request):
        rows = [
            {
                "templateID": name,
                "aliases": [name],
                "names": [f"team/{name}"],
                "public": False,
                "envdVersion": _ENVD,
            }
            | {"buildID": it.id, "buildStatus": it.status, "cpuCount": it.cpus, "memoryMB": it.memory_mb}
            | {"createdAt": _date(), "updatedAt": _date(), "createdBy": None, "lastSpawnedAt": None}
            | {"spawnCount": 0, "buildCount": 1, "diskSizeMB": self.plan.disk_mb}
            for name, tags in self.tags.items()
            for it in [*tags.values()][-1:]
        ]
        return _page(request, rows)

    async def _delete(self, request):
        self._named(request, self.tags, "templateID")
        del self.tags[request.match_info["templateID"]]
        return web.Response(status=204)

    async def _health(self, request):
        return web.Response(status=204)

    async def _run(self, request):
        """A process outlives its stream, and what it writes with no stream is lost."""
        sandbox, given = request[_SANDBOX], request[_BODY]["process"]
        login = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user = login.removesuffix(":") or sandbox.build.disk.user
        if not sandbox.machine.account(user):
            raise Refused(401, f"invalid username: '{user}'")
        process = await sandbox.machine.start(
            [given["cmd"], *given.get("args", [])],
            *(user, given.get("cwd") or sandbox.build.disk.workdir, given.get("envs", {})),
            stdin=subprocess.PIPE if request[_BODY].get("stdin", True) else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        sandbox.processes[process.pid] = process
        if milliseconds := request.headers.get("Connect-Timeout-Ms"):
            self._loop.call_later(
                int(milliseconds) / 1000, lambda: process.returncode is None and process.kill()
            )
        reply = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        stream = set(filter(None, [request.transport]))
        sandbox.streams |= stream

        async def send(message: dict, flags: int = 0) -> None:
            data = json.dumps(message).encode()
            with suppress(ConnectionError):
                await reply.prepare(request)
                await reply.write(_ENVELOPE.pack(flags, len(data)) + data)

        async def relay(name: str) -> None:
            while data := await getattr(process, name).read(_OUTPUT_CHUNK):
                await send({"event": {"data": {name: base64.b64encode(data).decode()}}})

        await send({"event": {"start": {"pid": process.pid}}})
        await asyncio.gather(relay("stdout"), relay("stderr"))
        code = await process.wait()
        sandbox.streams -= stream
        await send(
            {
                "event": {
                    "end": {"exitCode": max(code, -1), "exited": code >= 0, "status": f"exit status {code}"}
                }
            }
        )
        await send({}, flags=2)
        return reply

    async def _input(self, request):
        process = request[_SANDBOX].processes.get(request[_BODY]["process"]["pid"])
        if not process or process.returncode is not None:
            return web.json_response({"code": "not_found", "message": "process not found"}, status=404)
        try:
            if "input" in request[_BODY]:
                process.stdin.write(base64.b64decode(request[_BODY]["input"]["stdin"], validate=True))
                await process.stdin.drain()
            else:
                process.stdin.close()
        except (AttributeError, ConnectionError):
            return web.json_response(
                {"code": "internal", "message": "stdin not enabled or closed"}, status=500
            )
        return web.json_response({})


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with E2BService() as service, suppress(KeyboardInterrupt):
        print("export", *(f"{name}={value}" for name, value in service.environment.items()), flush=True)
        threading.Event().wait()
