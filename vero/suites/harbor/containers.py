"""Opens the containers that a task asks for, and runs the task's own commands in them."""

import asyncio
import shlex
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vero.gateway.egress import PROXY, Egress, proxy_variables
from vero.records.settings import Limits
from vero.sandbox.protocol import BoxDamaged, Command, Container, Image, Mount, Outcome
from vero.suites.harbor.config import Healthcheck, Networked
from vero.suites.harbor.layout import TASK_FILE, ContainerSpec, Layout
from vero.suites.harbor.variables import expand
from vero.suites.trial_context import Opener
from vero.system.errors import SandboxError
from vero.system.temporary import temporary_folder
from vero.system.text import clip

# Harbor sets no limit where a task names none, so these are wide.
_MEMORY_MB, _DISK_MB, _PROCESSES, _OUTPUT_BYTES = 8192, 20480, 4096, 10_000_000
_LOG_FOLDERS = ("agent", "verifier", "artifacts")
_LOG_CHARACTERS = 50_000


def image_of(layout: Layout, spec: ContainerSpec, user: str = "") -> Image:
    return Image(
        name=spec.image,
        context=spec.folder,
        build_seconds=spec.config.build_timeout_sec,
        user=user,
        env=expand(spec.config.env, str(layout.folder / TASK_FILE)),
        entrypoint=True,
    )


def limits_of(spec: ContainerSpec) -> Limits:
    config = spec.config
    return Limits(
        memory_mb=config.memory_mb or _MEMORY_MB,
        disk_mb=config.storage_mb or _DISK_MB,
        processes=_PROCESSES,
        output_bytes=_OUTPUT_BYTES,
        cpus=config.cpus,
    )


def is_public(network: Networked) -> bool:
    return network.network_mode in (None, "public")


@dataclass
class TaskContainer:
    """An open container of a task."""

    box: Container
    workdir: str
    egress: Egress
    public: bool = False

    async def use_network(self, network: Networked, public: bool | None = None) -> None:
        """Gives the commands that follow a phase's network. `public` overrides whether it is open."""
        self.public = is_public(network) if public is None else public
        self.egress.settle()
        self.egress.permit(network.allowed_hosts)
        await self.box.connect(self.public)

    async def run(
        self,
        script: str,
        timeout: float,
        user: str,
        env: Mapping[str, str] | None = None,
        lasting: bool = False,
        may_serve: bool = False,
    ) -> Outcome:
        """Harbor's commands are written for bash. An image without it gets its sh."""
        quoted = shlex.quote(script)
        either = f"if command -v bash >/dev/null; then exec bash -c {quoted}; else exec sh -c {quoted}; fi"
        proxy = proxy_variables(self.box.url(PROXY)) if self.egress.wanted and not self.public else {}
        variables = {**proxy, **(env or {})}
        return await self.box.run(
            Command(either, timeout, self.workdir, variables, user=user, lasting=lasting, may_serve=may_serve)
        )

    async def run_logged(
        self,
        script: str,
        log: str,
        timeout: float,
        user: str,
        env: Mapping[str, str],
        may_serve: bool = False,
    ) -> tuple[Outcome, str]:
        """Sends a script's output to a file, where a task may look for it and no limit on output applies."""
        outcome = await self.run(f"({script}) > {log} 2>&1", timeout, user, env=env, may_serve=may_serve)
        written = await self.box.read(log, _OUTPUT_BYTES) or b""
        return outcome, clip((written + outcome.stderr).decode(errors="replace"), _LOG_CHARACTERS)

    async def await_health(self, check: Healthcheck | None, user: str) -> None:
        started, failures = time.monotonic(), 0
        while check:
            starting = time.monotonic() - started < check.start_period_sec
            if (await self.run(check.command, check.timeout_sec, user)).exit_code == 0:
                return
            failures += not starting
            if failures >= max(1, check.retries):
                raise BoxDamaged(
                    f"The task's health check failed {failures} times: {check.command}", "unhealthy"
                )
            await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)


@contextmanager
def _initial_folders(workdir: str | None) -> Iterator[tuple[Mount, ...]]:
    """The folders that must exist before an image's entry point runs."""
    with temporary_folder() as name:
        modes = {"work": 0o755, "logs": 0o755} | {f"logs/{it}": 0o777 for it in _LOG_FOLDERS}
        for folder, mode in modes.items():
            Path(name, folder).mkdir()
            Path(name, folder).chmod(mode)
        work = (Mount(Path(name, "work"), workdir, "copy"),) if workdir else ()
        yield (Mount(Path(name, "logs"), "/logs", "copy"), *work)


@asynccontextmanager
async def open_container(
    opener: Opener, layout: Layout, spec: ContainerSpec, user: str, egress: Egress
) -> AsyncIterator[TaskContainer]:
    config = spec.config
    with _initial_folders(config.workdir) as mounts:
        image = image_of(layout, spec, user)
        doors = {PROXY: egress.door} if egress.wanted or layout.allowed_hosts else {}
        phases = [phase.network for step in layout.steps for phase in (step.agent, step.verifier)]
        async with opener(
            image=image,
            limits=limits_of(spec),
            mounts=mounts,
            doors=doors,
            network=is_public(config),
            may_connect=any(map(is_public, phases)),
        ) as box:
            if not isinstance(box, Container):
                raise SandboxError("This sandbox cannot run Harbor tasks. Use --sandbox docker.")
            container = TaskContainer(box, config.workdir or box.workdir, egress)
            await container.use_network(config)
            if spec.folder.is_dir() and not (spec.buildable or spec.holds_tests):
                await box.merge(spec.folder, container.workdir)
            await container.await_health(config.healthcheck, "")
            yield container
