"""The Docker sandbox: a container for each sandbox, with vero's supervisor as its first process."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from vero.records.frozen import digest
from vero.sandbox.docker import sweep
from vero.sandbox.docker.client import Client
from vero.sandbox.docker.compose import Project, build_options, literal
from vero.sandbox.docker.connection import SupervisorConnection
from vero.sandbox.docker.containers import ComposeLauncher, EngineInfo, SingleLauncher
from vero.sandbox.docker.images import (
    Details,
    Images,
    PythonVolume,
    cached_volume,
    fill_from,
    pack_runtime,
)
from vero.sandbox.protocol import BoxSpec, Capabilities, Image, Mount, Runtime
from vero.sandbox.supervised.box import SupervisedBox
from vero.sandbox.supervised.reaper import Reaper
from vero.sandbox.supervised.runtime import RUNTIME_FOLDER, packed_runtime
from vero.sandbox.supervised.transfer import large_folder

log = logging.getLogger(__name__)


class _Session:
    """What a sandbox learns and makes once, after it has reached the engine."""

    def __init__(self) -> None:
        self.client = Client()
        self.images = Images(self.client)
        self.reaper: Reaper | None = None

    async def engine_info(self) -> EngineInfo:
        return await self.client.call_once("info", "describe itself", EngineInfo.of, self.client)

    async def runtime(self) -> PythonVolume:
        async def begin() -> PythonVolume:
            self.reaper = self.reaper or Reaper(sweep.__name__, self.client.runner)
            await self.client.call("remove what an earlier run left", sweep.remove_orphans, self.client.api)
            return await pack_runtime(self.client, self.images, (await self.engine_info()).architecture)

        return await self.client.once("runtime", begin)

    async def volume(self, mount: Mount, hidden: tuple[Path, ...]) -> str | None:
        """The volume of a large read-only folder. Anything else is quicker to copy in."""
        if mount.mode != "read" or not (found := await asyncio.to_thread(large_folder, mount, hidden)):
            return None
        (key, names), source = found, mount.source.resolve()
        fill = partial(fill_from, self.client, source, names)
        return await self.client.call_once(key, f"store {source}", cached_volume, self.client, key, fill)

    async def project(self, image: Image) -> tuple[Project, dict[str, Details]]:
        """A Compose file, and the image of each of its services."""
        key = ("project", image.context, image.name, digest(dict(image.env)))
        project, images = await self.client.once(key, partial(asyncio.to_thread, Project.read, image)), {}
        for name, service in project.services.items():
            if build := service.get("build"):
                context = Path(literal(build["context"]))
                images[name] = await self.images.build(context, image.build_seconds, build_options(build))
            else:
                images[name] = await self.images.pull(service["image"], image.build_seconds)
        return project, images

    async def warn_if_offline(self) -> None:
        if (await self.engine_info()).network is None:
            log.warning(
                "This Docker engine has no bridge, so containers that may use the network will find none. "
                "VERO_DOCKER_NETWORK can name another."
            )


class Docker:
    name = "docker"
    capabilities = Capabilities(isolated=True, images=True, host_programs=False)

    def __init__(self) -> None:
        self._session: _Session | None = None
        self._connecting = asyncio.Lock()

    async def check(self) -> None:
        await (await self._connected()).engine_info()

    async def storage(self) -> Path | None:
        return (await (await self._connected()).engine_info()).folder

    async def runtime(self) -> Runtime:
        packed = await (await self._connected()).runtime()
        return packed_runtime(f"{self.name} {packed.name}", packed.from_host)

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator[SupervisedBox]:
        session, image = await self._connected(), spec.image or Image()
        volumes = {RUNTIME_FOLDER: (await session.runtime()).volume}
        for mount in spec.mounts:
            if volume := await session.volume(mount, spec.hidden):
                volumes[mount.target] = volume
        if spec.network:
            await session.client.once("offline", session.warn_if_offline)
        launcher = ComposeLauncher if image.compose else SingleLauncher
        launch = launcher(session.client, await session.engine_info(), spec, volumes)
        try:
            if isinstance(launch, ComposeLauncher):
                group = await launch.create_all(*await session.project(image))
            else:
                group = await launch.create(await session.images.get(image))
            box = SupervisedBox(spec, SupervisorConnection(session.client, group.main), group)
            async with box.attached():
                await _start(launch, box, [mount for mount in spec.mounts if mount.target not in volumes])
                yield box
        finally:
            await launch.remove()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.client.close()
            if session.reaper:
                await asyncio.to_thread(session.reaper.dismiss)

    async def _connected(self) -> _Session:
        async with self._connecting:
            self._session = self._session or await asyncio.to_thread(_Session)
            return self._session


async def _start(launch: SingleLauncher, box: SupervisedBox, mounts: list[Mount]) -> None:
    # Compose may wait for a health check that passes only once the sandbox has run its entry point.
    preparing = asyncio.create_task(box.prepare(mounts))
    try:
        await launch.start()
        await preparing
    finally:
        preparing.cancel()
        await asyncio.gather(preparing, return_exceptions=True)
