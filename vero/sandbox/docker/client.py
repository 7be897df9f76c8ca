"""The connection to a Docker engine: its blocking SDK off the event loop, and its failures as vero's."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from vero.sandbox.supervised.connection import tail
from vero.sandbox.supervised.once import Once
from vero.system.errors import SandboxError
from vero.system.processes import runner_name

T = TypeVar("T")

RUNNER_LABEL = "vero.runner"
OWNER_LABEL = "vero.owner"
CACHE_LABEL = "vero.cache"

_CALLS_AT_ONCE = 32
_CALL_SECONDS = 300
_FOR_THE_CLIENT = (
    *("PATH", "HOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST"),
    *("DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_BUILDKIT"),
    "DOCKER_DEFAULT_PLATFORM",
)
_NOT_A_TASKS = ("LD_", "DYLD_", "DOCKER_", "COMPOSE_")
"""These would steer the program itself, which runs on the host."""
FAILURES = (DockerException, OSError, HTTPError)


def connect() -> docker.APIClient:
    try:
        return docker.from_env(timeout=_CALL_SECONDS, max_pool_size=_CALLS_AT_ONCE).api
    except FAILURES as error:
        place = os.environ.get("DOCKER_HOST") or "its default socket"
        cause = "this user may not use it" if "Permission denied" in str(error) else "it does not answer"
        detail = "" if "fetching server API version" in str(error) else f" ({error})"
        raise SandboxError(
            f"Cannot use Docker at {place}: {cause}{detail}. Start Docker, or set DOCKER_HOST to an engine "
            "that is running.",
            "no_docker",
        ) from None


def explain(action: str, error: Exception) -> SandboxError:
    if isinstance(error, APIError):
        return SandboxError(f"Docker could not {action}: {tail(str(error.explanation))}")
    return SandboxError(f"Docker could not {action}: the engine stopped answering ({error}).", "no_docker")


class Client:
    """Belongs to one sandbox, and so to one event loop."""

    def __init__(self) -> None:
        self.api = connect()
        self.runner = runner_name()
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "docker")
        self.once = Once()

    def labels(self, owner: str) -> dict[str, str]:
        return {RUNNER_LABEL: self.runner, OWNER_LABEL: owner}

    async def call(self, action: str, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """A cancelled call still finishes first, so that clean-up sees whatever it made."""
        work = asyncio.wrap_future(self._threads.submit(function, *arguments, **options))
        try:
            return await asyncio.shield(work)
        except FAILURES as error:
            raise explain(action, error) from error
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):
                await work
            raise

    async def call_once(self, key: object, action: str, function: Callable[..., T], *arguments: Any) -> T:
        return await self.once(key, partial(self.call, action, function, *arguments))

    async def close(self) -> None:
        await self.once.cancel()
        self._threads.shutdown(wait=False)
        self.api.close()


def program_variables(given: Mapping[str, str]) -> dict[str, str]:
    """Of the host's variables only those that find the engine, so that a task's files can name no other."""
    ours = {k: v for k, v in os.environ.items() if k in _FOR_THE_CLIENT}
    return {**{k: v for k, v in given.items() if not k.startswith(_NOT_A_TASKS)}, **ours}


async def run_program(arguments: Sequence[str], title: str, code: str, seconds: float) -> None:
    """Runs Docker's own command, for what its API leaves to clients: BuildKit, credentials and Compose."""
    if shutil.which(arguments[0]) is None:
        raise SandboxError(f"{title} needs the '{arguments[0]}' command, which is not on the PATH.", code)
    process = await asyncio.create_subprocess_exec(
        *arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=program_variables({}),
        start_new_session=True,
    )
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise SandboxError(f"{title} took longer than its limit of {seconds:g} seconds.", code) from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise SandboxError(f"{title} failed:\n{tail((stdout + stderr).decode(errors='replace'))}", code)
