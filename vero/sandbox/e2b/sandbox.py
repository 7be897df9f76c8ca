"""The E2B sandbox: a virtual machine for each sandbox, in which vero's supervisor runs as it does in Docker."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from vero.system.plugins import missing_extra

try:
    from e2b import AsyncSandbox, SandboxQuery
except ImportError:
    raise missing_extra("e2b", "--sandbox e2b") from None

from vero.sandbox.e2b.connection import AS_ROOT, CommandConnection, machine_command
from vero.sandbox.e2b.dockerfile import entrypoint_of, settings_of
from vero.sandbox.e2b.service import OURS, Service, call
from vero.sandbox.e2b.templates import Built, Folder, Size, Templates
from vero.sandbox.protocol import BoxSpec, Capabilities, Command, Image, Outcome, Runtime
from vero.sandbox.supervised.box import ImageConfig, SupervisedBox
from vero.sandbox.supervised.runtime import RUNTIME_FOLDER, packed_runtime
from vero.sandbox.supervised.transfer import MEGABYTE, Transfer, large_folder
from vero.system.errors import SandboxError
from vero.system.home import cache_folder

_NEARLY_FULL_BYTES = 16 * MEGABYTE
_NO_SERVICES = "E2B cannot run the services of a Compose file. Use --sandbox docker."

log = logging.getLogger(__name__)


class _Machine:
    keeps_limits = False

    def __init__(self, sandbox: AsyncSandbox, files: Transfer, config: ImageConfig, connected: bool) -> None:
        self._sandbox, self._files, self._connected = sandbox, files, connected
        self.config = config
        self._used_at_first: int | None = None
        self.filled = False
        """Whether the disk was seen nearly full."""

    async def written_bytes(self) -> int:
        """Since this was first asked."""
        with suppress(SandboxError):
            disk = await self._files.call({"do": "measure"})
            self.filled |= disk["free"] < _NEARLY_FULL_BYTES
            if self._used_at_first is None:
                self._used_at_first = disk["used"]
            return max(0, int(disk["used"] - self._used_at_first))
        return 0

    async def connect(self, network: bool) -> None:
        if network != self._connected:
            update = partial(self._sandbox.update_network, {"allow_internet_access": network})
            await call("switch a sandbox's network", update)
        self._connected = network

    async def run_in(self, service: str, command: Command) -> None:
        raise SandboxError(_NO_SERVICES)

    async def pack(self, service: str, inside: str, limit: int) -> bytes | None:
        raise SandboxError(_NO_SERVICES)


class E2BBox(SupervisedBox):
    _machine: _Machine
    _met_disk_limit = False

    async def run(self, command: Command) -> Outcome:
        """The disk is the plan's, and may be smaller than the limit. That is no fault of the command's."""
        outcome = await super().run(command)
        self._met_disk_limit |= outcome.stopped == "disk"
        if self._machine.filled and not self._met_disk_limit:
            raise SandboxError(
                "An E2B sandbox's disk filled before its limit was met. Lower --disk to fit it."
            )
        return outcome


class E2B:
    name = "e2b"
    capabilities = Capabilities(isolated=True, images=True, host_programs=False, services=False)

    def __init__(self) -> None:
        self._service = Service()
        self._templates = Templates(self._service)
        self._described: dict[Built, dict[str, Any]] = {}
        self._warned = False

    async def check(self) -> None:
        await call("list sandboxes", lambda: AsyncSandbox.list(SandboxQuery(metadata=OURS), 1).next_items())

    async def runtime(self) -> Runtime:
        python = await self._templates.python()
        return packed_runtime(f"{self.name} {python.name}", python.from_host)

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator[E2BBox]:
        image = spec.image or Image()
        if image.compose:
            raise SandboxError(_NO_SERVICES, "unsupported")
        self._warn_of_lost_settings(image)
        base, folders = await self._templates.image(image), await asyncio.to_thread(_installed_folders, spec)
        template = await self._templates.machine(base, folders, Size.of(spec.limits))
        async with self._service.sandbox(template.reference, spec.owner, spec.network) as sandbox:
            supervisor = CommandConnection(sandbox, [RUNTIME_FOLDER, *folders])
            config = await self._config(sandbox, image, base)
            machine = _Machine(sandbox, Transfer(supervisor, "0", 0), config, spec.network)
            box = E2BBox(spec, supervisor, machine)
            async with box.attached():
                await box.prepare([mount for mount in spec.mounts if mount.target not in folders])
                await machine.written_bytes()
                yield box

    async def close(self) -> None:
        await self._service.close()

    async def _config(self, sandbox: AsyncSandbox, image: Image, base: Built) -> ImageConfig:
        if base not in self._described:
            self._described[base] = await call("describe an image", partial(_describe, sandbox))
        entrypoint = entrypoint_of(image) if image.entrypoint else ""
        return ImageConfig(f"e2b:{base.build}", entrypoint=entrypoint, command="", **self._described[base])

    def _warn_of_lost_settings(self, image: Image) -> None:
        if image.name and image.entrypoint and not self._warned and not settings_of(image):
            self._warned = True
            log.warning(
                "E2B drops a named image's own WORKDIR, USER and ENTRYPOINT. A task that sets no `workdir` "
                "or `user` runs in / as root."
            )


async def _describe(sandbox: AsyncSandbox) -> dict[str, Any]:
    result = await sandbox.commands.run(machine_command("describe"), **AS_ROOT)
    return dict(json.loads(result.stdout))


def _installed_folders(spec: BoxSpec) -> dict[str, Folder]:
    """What a template holds, by its path there. A task's own files never stay in the cloud."""
    folders = {}
    for mount in spec.mounts:
        source = mount.source.resolve()
        installed = mount.mode == "read" and source.is_relative_to(cache_folder("environments"))
        if installed and (found := large_folder(mount, spec.hidden)):
            folders[mount.target] = Folder(found[0], source, found[1])
    return folders
