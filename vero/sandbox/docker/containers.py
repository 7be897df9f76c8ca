"""Creates, starts and removes one trial's containers: a single one, or a Compose project."""

import asyncio
import contextlib
import io
import json
import os
import re
import shlex
import socket
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound

from vero.records.settings import Limits
from vero.sandbox.docker import sweep
from vero.sandbox.docker.client import FAILURES, Client, run_program
from vero.sandbox.docker.compose import MAIN, Project, compose_command, literal
from vero.sandbox.docker.images import Details, upload
from vero.sandbox.protocol import BoxDamaged, BoxSpec, Command, Image
from vero.sandbox.supervised.box import OWN_MEGABYTES, OWN_PROCESSES, ImageConfig
from vero.sandbox.supervised.runtime import SUPERVISOR
from vero.sandbox.supervised.transfer import visible
from vero.system.errors import SandboxError
from vero.system.temporary import temporary_folder

_LOOPBACK = {"/etc/hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback"}
_EXIT_SECONDS = 5
_IDLING = re.compile(r"(\S*sh -c )?(sleep \w+|tail -f /dev/null)")


def image_config(image: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> ImageConfig:
    """`overrides` are the keys of a Compose service."""
    config, given = image.get("Config") or {}, overrides or {}
    env = dict(entry.split("=", 1) for entry in config.get("Env") or () if "=" in entry)
    env |= {name: value for name, value in given.get("environment", {}).items() if value is not None}
    entrypoint = config.get("Entrypoint") if given.get("entrypoint") is None else given["entrypoint"]
    command = given.get("command") or ()
    return ImageConfig(
        digest=image["Id"],
        user=given.get("user") or config.get("User") or "0",
        workdir=given.get("working_dir") or config.get("WorkingDir") or "",
        env=env,
        entrypoint=shlex.join(entrypoint or ()),
        command="" if _IDLING.fullmatch(" ".join(command)) else shlex.join(command),
    )


@dataclass(frozen=True)
class EngineInfo:
    """What a Docker engine offers."""

    architecture: str
    cpus: int
    network: str | None
    """The one that leads outside. An engine may have none."""
    folder: Path | None = None
    """Where it keeps its files, if that is on this machine."""

    @classmethod
    def of(cls, client: Client) -> "EngineInfo":
        info, names = client.api.info(), {network["Name"] for network in client.api.networks()}
        if info["OSType"] != "linux":
            raise SandboxError("This Docker engine runs Windows containers. Switch it to Linux containers.")
        chosen = os.environ.get("VERO_DOCKER_NETWORK")
        if chosen and chosen not in names:
            raise SandboxError(f"VERO_DOCKER_NETWORK is '{chosen}', but the engine has no such network.")
        network = chosen or ("bridge" if "bridge" in names else None)
        folder = Path(info["DockerRootDir"]) if info.get("Name") == socket.gethostname() else None
        return cls(info["Architecture"], info["NCPU"], network, folder)

    def resources(self, limits: Limits) -> dict[str, Any]:
        """Limits under the names that the SDK and Compose share, and the CPUs, which they name differently."""
        memory = (limits.memory_mb + OWN_MEGABYTES) << 20
        cpus = {"cpus": min(limits.cpus, self.cpus)} if limits.cpus else {}
        return {
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": limits.processes + OWN_PROCESSES,
            **cpus,
        }


@dataclass
class ContainerGroup:
    client: Client
    main: str
    config: ImageConfig
    outside: str | None
    connected: bool
    services: Mapping[str, str] = field(default_factory=dict)
    """The container of each other service."""
    offline: Collection[str] = ()
    """Containers that the task's own Compose file keeps from the outside."""
    keeps_limits: bool = True

    async def connect(self, network: bool) -> None:
        if network != self.connected and self.outside:
            await self.client.call("switch a container's network", self._switch, self.outside, network)
        self.connected = network

    def _switch(self, outside: str, network: bool) -> None:
        api = self.client.api
        if outside == "host":
            raise SandboxError(
                "A task with services, or one whose network changes between phases, cannot use the host's "
                "network. Unset VERO_DOCKER_NETWORK."
            )
        for container in {self.main, *self.services.values()} - set(self.offline):
            joined = api.inspect_container(container)["NetworkSettings"]["Networks"]
            if (outside in joined) == network:
                continue
            if not network:
                api.disconnect_container_from_network(container, outside)
                continue
            if "none" in joined:
                api.disconnect_container_from_network(container, "none")
            api.connect_container_to_network(container, outside)

    async def written_bytes(self) -> int:
        def measure() -> int:
            with contextlib.suppress(*FAILURES):
                listed = self.client.api.containers(size=True, filters={"id": self.main})
                return sum(container.get("SizeRw", 0) for container in listed)
            return 0

        return await self.client.call("measure a container", measure)

    async def run_in(self, service: str, command: Command) -> None:
        api, container = self.client.api, self._container(service)

        def start() -> str | None:
            with contextlib.suppress(APIError):
                made = api.exec_create(container, ["sh", "-c", command.script], user=command.user or "")
                api.exec_start(made["Id"], detach=True)
                return str(made["Id"])
            return None

        action = f"run a command in the service {service}"
        if started := await self.client.call(action, start):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(command.timeout):
                    while (await self.client.call(action, api.exec_inspect, started))["ExitCode"] is None:
                        await asyncio.sleep(0.05)

    async def pack(self, service: str, inside: str, limit: int) -> bytes | None:
        def download() -> bytes | None:
            packed = io.BytesIO()
            with contextlib.suppress(NotFound):
                for chunk in self.client.api.get_archive(self._container(service), inside)[0]:
                    packed.write(chunk)
                    if packed.tell() > limit:
                        raise BoxDamaged(f"{inside} is larger than the limit of {limit >> 20} MB.")
                return packed.getvalue()
            return None

        return await self.client.call(f"copy {inside} from the service {service}", download)

    def _container(self, service: str) -> str:
        if service not in self.services:
            raise SandboxError(f"The task names a service '{service}', which its Compose file does not have.")
        return self.services[service]


BOX_LABEL = "vero.box"


class SingleLauncher:
    """`volumes` maps each read-only folder of the sandbox to the volume that holds it."""

    def __init__(self, client: Client, engine: EngineInfo, spec: BoxSpec, volumes: Mapping[str, str]) -> None:
        self._client, self._engine, self._spec, self._volumes = client, engine, spec, volumes
        self._name = f"vero-{uuid.uuid4().hex}"
        self._labels = {**client.labels(spec.owner), BOX_LABEL: self._name}
        self._started = False

    async def create(self, image: Details) -> ContainerGroup:
        api, engine = self._client.api, self._engine
        resources = engine.resources(self._spec.limits)
        # Even for the network "none" the engine starts two programs, which is a fifth of its work on a container.
        unplugged = not (engine.network and (self._spec.network or self._spec.may_connect))
        host = api.create_host_config(
            auto_remove=True,
            binds=[f"{volume}:{target}:ro,nocopy" for target, volume in self._volumes.items()],
            init=False,
            log_config={"type": "none"},  # type: ignore[arg-type]
            nano_cpus=int(resources.pop("cpus", 0) * 1e9),
            network_mode=(self._spec.network and engine.network) or "none",
            **resources,
        )
        # With its input open and attached, the container ends and is removed when vero's connection does.
        created = await self._client.call(
            "create a container",
            api.create_container,
            image["Id"],
            name=self._name,
            entrypoint=SUPERVISOR,
            user="0",
            stdin_open=True,
            labels=self._labels,
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
            network_disabled=unplugged,
        )
        config = replace(image_config(image), additions=_LOOPBACK if unplugged else {})
        return ContainerGroup(self._client, created["Id"], config, engine.network, self._spec.network)

    async def start(self) -> None:
        await self._client.call("start a container", self._client.api.start, self._name)
        self._started = True

    async def remove(self) -> None:
        await self._client.call("remove a container", self._remove)

    def _remove(self) -> None:
        if self._started:
            # Its input has closed, so it is ending by itself. To kill it, the engine would start a program.
            with contextlib.suppress(*FAILURES):
                if not self._client.api.wait(self._name, _EXIT_SECONDS, "removed").get("Error"):
                    return
        # If the engine has gone, so has the container's input, and the next sweep finds what is left.
        with contextlib.suppress(*FAILURES):
            sweep.remove_container(self._client.api, self._name)


class ComposeLauncher(SingleLauncher):
    async def create_all(self, project: Project, images: Mapping[str, Details]) -> ContainerGroup:
        main = {
            "entrypoint": SUPERVISOR,
            "command": [],
            "user": "0",
            "stdin_open": True,
            "init": False,
            "logging": {"driver": "none"},
        }
        limits = self._engine.resources(self._spec.limits)
        identities = {name: image["Id"] for name, image in images.items()}
        self._model = project.rewritten(identities, self._labels, limits, main, self._volumes)
        await self._compose("up", "--no-start")
        services = await self._client.call("fill the services", self._fill, project)
        config = image_config(images[MAIN], literal(project.services[MAIN]))
        offline = [services[name] for name in services if not project.leads_outside(project.services[name])]
        group = ContainerGroup(
            self._client, services.pop(MAIN), config, self._engine.network, False, services, offline
        )
        await group.connect(self._spec.network)
        return group

    async def start(self) -> None:
        await self._compose("up", "--detach", "--no-recreate", "--wait")

    def _fill(self, project: Project) -> dict[str, str]:
        listed = self._client.api.containers(all=True, filters={"label": f"{BOX_LABEL}={self._name}"})
        containers = {it["Labels"]["com.docker.compose.service"]: it["Id"] for it in listed}
        for name, container in containers.items():
            for source, target in project.binds(project.services[name]):
                if (real := source.resolve()).exists():
                    upload(self._client, container, real, list(visible(real, ())), target)
        return containers

    async def _compose(self, *arguments: str) -> None:
        image = self._spec.image or Image()
        with temporary_folder() as folder:
            file = Path(folder, "compose.json")
            file.write_text(json.dumps(self._model))
            command = [*await asyncio.to_thread(compose_command), "-p", self._name, "-f", str(file)]
            title = f"Starting the services in {image.context}"
            await run_program([*command, *arguments], title, "sandbox", image.build_seconds)

    def _remove(self) -> None:
        with contextlib.suppress(*FAILURES):
            sweep.remove_labelled(self._client.api, f"{BOX_LABEL}={self._name}", lambda _: True)
