"""Runs each trial on the node where Ray has resources for it, and notices when a node is lost."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

from vero.engine.agent_secrets import read_secrets
from vero.engine.executor import WorkerLost
from vero.engine.ray.cluster import Cluster, connect, no_node_fits
from vero.engine.ray.file_transfer import Packer
from vero.engine.ray.node import Setup, build
from vero.engine.ray.relay import Relay
from vero.gateway.protocol import GatewayClient
from vero.records.agent import Bundle
from vero.records.settings import RunSettings
from vero.records.trial import TrialRequest, TrialResult
from vero.sandbox.install.included import require_included
from vero.suites.protocol import HasSize, Size
from vero.suites.registry import format_of
from vero.system.errors import SandboxError, VeroError

PING_SECONDS = 2
SILENCE_SECONDS = 15
"""A node that leaves a ping unanswered for this long is lost."""
START_SECONDS = 120


class RayExecutor:
    def __init__(self) -> None:
        self._packer = Packer()
        self._workers: dict[str, _Worker] = {}
        self._relay: Relay | None = None

    async def start(self, settings: RunSettings, agent: Bundle | None, needs_image: bool, owner: str) -> str:
        secrets, included = read_secrets(settings) if agent else {}, None
        if agent and agent.included:
            require_included(agent.included)
            included = await asyncio.to_thread(self._packer.whole, agent.included)
        self._cluster = await asyncio.to_thread(connect)
        self._relay = Relay(self._cluster.host)
        bundle = await asyncio.to_thread(self._packer.whole, agent.folder) if agent else None
        self._setup = Setup(
            settings=settings,
            agent=agent,
            bundle=bundle,
            needs_image=needs_image,
            owner=owner,
            included=included,
            secrets=secrets,
        )
        self._machines = await self._cluster.machines()
        if not self._machines:
            raise SandboxError("The Ray cluster has no node with a CPU. Start a worker.", "no_cluster")
        workers = [self._worker(machine.id) for machine in self._machines]
        chosen = dict(zip(await asyncio.gather(*(each.ready for each in workers)), workers, strict=True))
        if len(chosen) > 1:
            choices = "; ".join(f"{worker.name} has {sandbox}" for sandbox, worker in chosen.items())
            raise SandboxError(f"The nodes differ: {choices}. Choose one with --sandbox.", "no_sandbox")
        sandbox = next(iter(chosen))
        self._setup = self._setup.model_copy(
            update={"settings": settings.model_copy(update={"sandbox": sandbox})}
        )
        return sandbox

    def driver_host(self) -> str:
        return self._cluster.host

    async def run(self, request: TrialRequest, link: GatewayClient) -> TrialResult:
        assert self._relay
        size = size_of(request)
        if not any(machine.fits(size) for machine in self._machines):
            raise no_node_fits(size)
        manifest = await asyncio.to_thread(self._packer.manifest, request)
        async with self._cluster.reserve(size) as node_id:
            if not node_id:
                raise WorkerLost("A node was lost as the trial was placed on it.")
            worker = self._worker(node_id)
            await asyncio.shield(worker.ready)
            with self._relay.admit(link, manifest.all) as access:
                result: TrialResult = await worker.call("run", request, manifest, access)
        return _with_node_name(result, worker.name)

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self._workers.values()))
        if self._relay:
            await self._relay.close()

    def _worker(self, node_id: str) -> "_Worker":
        """A node that joined during the run, or came back, is checked and prepared as the first ones were."""
        assert self._relay
        if node_id not in self._workers or self._workers[node_id].lost.done():
            name = next((each.name for each in self._machines if each.id == node_id), node_id[:12])
            self._workers[node_id] = _Worker(self._cluster, node_id, name, self._setup, self._relay)
        return self._workers[node_id]


def size_of(request: TrialRequest) -> Size:
    task_format = format_of(request.task)
    size = task_format.size(request.task) if isinstance(task_format, HasSize) else Size()
    return Size(size.cpus, request.settings.memory or size.memory_mb)


def _with_node_name(result: TrialResult, node: str) -> TrialResult:
    if not result.output:
        return result
    output = result.output.model_copy(update={"facts": {"node": node, **result.output.facts}})
    return result.model_copy(update={"output": output})


class _Worker:
    """One executor's session on one node."""

    def __init__(self, cluster: Cluster, node_id: str, name: str, setup: Setup, relay: Relay) -> None:
        self.name = name
        self._cluster, self._node_id, self._session = cluster, node_id, uuid.uuid4().hex
        self._actor = cluster.actor(node_id)
        self._errors = cluster.ray.exceptions
        self._build: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.lost = asyncio.create_task(self._watch())
        """Ends, with the cause, when the node is lost."""
        self.ready = asyncio.create_task(self._start(setup, relay))
        """Ends with the name of the node's sandbox."""

    async def call(self, method: str, *arguments: object) -> Any:
        reference = getattr(self._actor, method).remote(self._session, *arguments)
        try:
            return await self._unless_lost(asyncio.ensure_future(reference))
        except asyncio.CancelledError:
            self._cluster.ray.cancel(reference)
            raise
        except self._errors.RayTaskError as error:
            cause = error.cause
            if isinstance(cause, VeroError):
                cause.problem = f"On the node {self.name}: {cause.problem}"
                raise cause from None
            raise SandboxError(f"On the node {self.name}: {type(cause).__name__}: {cause}") from error
        except self._errors.RayError:
            # Only the watch gives a node up, so that the trial's next try cannot meet the same dead actor.
            await asyncio.wait([self.lost], timeout=2 * PING_SECONDS)
            raise WorkerLost(f"The node {self.name} was lost.") from None

    async def close(self) -> None:
        self.ready.cancel()
        await asyncio.gather(self.ready, return_exceptions=True)
        if not self.lost.done():
            with suppress(VeroError):
                await self.call("close")
        self.lost.cancel()

    async def _start(self, setup: Setup, relay: Relay) -> str:
        if (theirs := await self._unless_lost(self._build)) != build():
            raise SandboxError(
                f"The node {self.name} has {theirs}, but this machine has {build()}. Install the same on both.",
                "version_mismatch",
            )
        with relay.admit(None, setup.bundles) as access:
            try:
                return str(await self.call("start", setup, access))
            except WorkerLost:
                self.lost.cancel()
                raise

    async def _unless_lost(self, work: "asyncio.Future[Any]") -> Any:
        try:
            await asyncio.wait([work, self.lost], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            raise WorkerLost(f"The node {self.name} {self.lost.result()}")
        finally:
            work.cancel()

    async def _watch(self) -> str:
        """Ray takes about a minute to give a node up, all of which its agents' clocks would count."""
        try:
            theirs = await asyncio.wait_for(self._actor.build.remote(), START_SECONDS)
            if not self._build.done():
                self._build.set_result(theirs)
            while True:
                await asyncio.sleep(PING_SECONDS)
                await asyncio.wait_for(self._actor.build.remote(), SILENCE_SECONDS)
        except TimeoutError:
            cause = "stopped answering."
        except self._errors.RayError as error:
            cause = f"was lost, or cannot run this vero: {' '.join(str(error).split())[-400:]}"
        self._cluster.drop(self._node_id, self._actor)
        return cause
