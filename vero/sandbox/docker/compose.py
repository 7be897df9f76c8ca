"""Reads a task's Compose file and rewrites it to be run in isolation, on any engine, many times at once."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import run
from typing import Any

import yaml

from vero.sandbox.docker.client import program_variables
from vero.sandbox.protocol import COMPOSE_FILE, Image
from vero.sandbox.supervised.connection import tail
from vero.system.errors import SandboxError

MAIN = "main"
_LOGS = {"VERIFIER_LOGS": "/logs/verifier", "AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts"}
_DROPPED = ("ports", "container_name", "pull_policy", "restart", "logging", "tty", "init", "build")
_REFUSED = (
    *("privileged", "devices", "device_cgroup_rules", "gpus", "volumes_from", "secrets", "configs", "pid"),
    *("security_opt", "userns_mode", "cgroup", "cgroup_parent", "uts", "external_links", "provider"),
    *("models", "use_api_socket", "runtime"),
)
_FILE_KEYS = ("env_file", "label_file")
_SAFE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "IPC_LOCK", "KILL", "MKNOD", "NET_ADMIN"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT", "SYS_NICE"),
}

Service = dict[str, Any]


@cache
def compose_command() -> tuple[str, ...]:
    if shutil.which("docker") and run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return ("docker", "compose")
    if shutil.which("docker-compose"):
        return ("docker-compose",)
    raise SandboxError("This task has a Compose file. Install Docker Compose 2 or later.", "no_compose")


def literal(value: Any) -> Any:
    """A value of Compose's output as the container will see it: there, a dollar sign is doubled."""
    return json.loads(json.dumps(value).replace("$$", "$"))


@dataclass(frozen=True)
class Project:
    """A Compose file in Compose's own normal form."""

    folder: Path
    model: Mapping[str, Any]

    @classmethod
    def read(cls, image: Image) -> "Project":
        assert image.context
        folder = image.context.resolve()
        _refuse(folder, _outside_files(_parse(folder / COMPOSE_FILE)))
        logs = {f"{side}_{name}_PATH": path for name, path in _LOGS.items() for side in ("HOST", "ENV")}
        names = {"MAIN_IMAGE_NAME": "main", "PREBUILT_IMAGE_NAME": image.name or "main", "TEST_DIR": "/tests"}
        variables = {"CPUS": "1", "MEMORY": "2048M", **image.env, **logs, **names, "CONTEXT_DIR": str(folder)}
        main = {"image": image.name} if image.name else {"build": {"context": "."}}
        with tempfile.NamedTemporaryFile("w", suffix=".json") as base:
            json.dump({"services": {MAIN: main}}, base)
            base.flush()
            files = ["--project-directory", str(folder), "-f", base.name, "-f", str(folder / COMPOSE_FILE)]
            arguments = [*compose_command(), "-p", "vero", *files, "config", "--format", "json"]
            done = run(arguments, env=program_variables(variables), capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"{folder / COMPOSE_FILE} is not valid: {tail(done.stderr)}", "bad_image")
        project = cls(folder, json.loads(done.stdout))
        if image.name:
            project.services[MAIN].pop("build", None)
        _refuse(folder, project._refused())
        return project

    @property
    def services(self) -> dict[str, Service]:
        services: dict[str, Service] = self.model["services"]
        return services

    def binds(self, service: Service) -> list[tuple[Path, str]]:
        """The task's files that a service mounts, which are copied in instead. vero makes the log folders."""
        mounts = [mount for mount in service.get("volumes", ()) if mount["type"] == "bind"]
        return [(Path(it["source"]), it["target"]) for it in mounts if it["source"] not in _LOGS.values()]

    def leads_outside(self, service: Service) -> bool:
        declared = self.model.get("networks", {})
        return any(not (declared[name] or {}).get("internal") for name in service.get("networks", ()))

    def _refused(self) -> Iterator[str]:
        for name, service in self.services.items():
            yield from (f"{name}.{key}" for key in _REFUSED if service.get(key))
            shared = [key for key in ("ipc", "network_mode") if not _is_private(service.get(key))]
            yield from (f"{name}.{key}" for key in shared)
            added = {capability.upper().removeprefix("CAP_") for capability in service.get("cap_add", ())}
            yield from (f"{name}.cap_add {capability}" for capability in added - _SAFE_CAPABILITIES)
            build = service.get("build", {})
            unknown = set(build) - {"context", "dockerfile", "args", "target"}
            yield from (f"{name}.build.{key}" for key in unknown)
            context = Path(build.get("context", self.folder))
            sources = [source for source, _ in self.binds(service)]
            for path in [context, context / build.get("dockerfile", ""), *sources]:
                if not (self.folder / path).resolve().is_relative_to(self.folder):
                    yield f"{name}'s use of {path}, outside the folder"
        for kind in ("volumes", "networks"):
            for name, entry in self.model.get(kind, {}).items():
                if any((entry or {}).get(key) for key in ("external", "driver_opts")):
                    yield f"{kind}.{name} from the host"
                elif (entry or {}).get("driver") not in (None, "local", "bridge"):
                    yield f"{kind}.{name}.driver"

    def rewritten(
        self,
        images: Mapping[str, str],
        labels: Mapping[str, str],
        limits: Service,
        main: Service,
        volumes: Mapping[str, str],
    ) -> dict[str, Any]:
        """With nothing named or published on the host. `main` is laid over the agent's service."""
        services = {name: _isolated(service, images[name], labels) for name, service in self.services.items()}
        for service in services.values():
            if service.keys().isdisjoint(("deploy", *limits)):
                service.update(limits)
        held = [{"type": "volume", "source": v, "target": t, "read_only": True} for t, v in volumes.items()]
        kept = {key: value for key, value in services[MAIN].items() if key not in ("deploy", "read_only")}
        services[MAIN] = {**kept, **limits, **main, "volumes": [*kept["volumes"], *held]}
        # Without an address on the bridge, the host cannot be reached through it either.
        sealed = {"internal": True, "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"}}
        networks = {
            name: {"ipam": (entry or {}).get("ipam", {}), "labels": labels, **sealed}
            for name, entry in self.model.get("networks", {}).items()
        }
        own = {name: {"labels": labels} for name in self.model.get("volumes", {})}
        cached = {name: {"external": True} for name in volumes.values()}
        return {"services": services, "networks": networks, "volumes": own | cached}


def _refuse(folder: Path, features: Iterable[str]) -> None:
    if refused := ", ".join(sorted(set(features))):
        message = f"{folder / COMPOSE_FILE} asks for what would break the sandbox: {refused}."
        raise SandboxError(message, "unsupported")


def _parse(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            return yaml.load(stream, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SandboxError(f"{file} is not valid YAML: {tail(str(error))}", "bad_image") from None


def _outside_files(document: Any) -> Iterator[str]:
    """Compose reads these files as it loads, and its output no longer says where they were."""
    pending, seen = [("", document)], set()
    while pending:
        key, node = pending.pop()
        if key == "include" or (key == "extends" and isinstance(node, dict) and "file" in node):
            yield key
        elif isinstance(node, str):
            if key in _FILE_KEYS and re.search(r"^[/~]|\.\.|\$", node):
                yield f"{key} {node}, outside the folder"
        elif isinstance(node, dict | list) and (key, id(node)) not in seen:
            seen.add((key, id(node)))
            children = node.items() if isinstance(node, dict) else [(key, child) for child in node]
            pending.extend((key if key in _FILE_KEYS else name, child) for name, child in children)


def _is_private(mode: str | None) -> bool:
    return mode in (None, "none", "private", "shareable") or str(mode).startswith("service:")


def _isolated(service: Service, image: str, labels: Mapping[str, str]) -> Service:
    kept = {key: value for key, value in service.items() if key not in _DROPPED}
    if alias := service.get("container_name"):
        kept["networks"] = {
            name: {**(entry or {}), "aliases": [*(entry or {}).get("aliases", ()), alias]}
            for name, entry in service.get("networks", {}).items()
        }
    volumes = [mount for mount in service.get("volumes", ()) if mount["type"] != "bind"]
    return {**kept, "image": image, "labels": dict(labels), "volumes": volumes}


def build_options(build: Mapping[str, Any]) -> list[str]:
    """A service's `build` as flags of `docker build`."""
    build = literal(build)
    options = [
        f"--build-arg={name}={value}" for name, value in build.get("args", {}).items() if value is not None
    ]
    if build.get("dockerfile", "Dockerfile") != "Dockerfile":
        options.append(f"--file={Path(build['context'], build['dockerfile'])}")
    return [*options, f"--target={build['target']}"] if "target" in build else options
