"""What outlives a run in a Docker engine: tasks' images, and volumes with large folders and vero's own Python."""

import asyncio
import io
import logging
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound

from vero.records.frozen import digest, folder_digest
from vero.sandbox.docker.client import CACHE_LABEL, Client, run_program
from vero.sandbox.protocol import Image
from vero.sandbox.supervised.connection import tail
from vero.sandbox.supervised.inside import trees
from vero.sandbox.supervised.inside.trees import walk
from vero.sandbox.supervised.runtime import (
    INSIDE,
    RUNTIME_FOLDER,
    host_python_fits,
    host_python_name,
    pack_host_python,
    packed_key,
)
from vero.system.errors import SandboxError
from vero.system.temporary import temporary_folder

BUILT = "vero-task"
"""The repository of the images that vero builds."""
_QUIET_SECONDS = 15
_HEAD_START_SECONDS = 30

Details = dict[str, Any]
"""What the engine says of an image."""

log = logging.getLogger(__name__)
EMPTY_IMAGE = "vero-carrier:empty"
"""An image with no files. The API writes to a volume only through a container, which need never start."""
POINTS_TO = "vero.volume"


def default_image() -> str:
    return os.environ.get("VERO_DOCKER_IMAGE") or "python:3.11-slim"


def _opening(context: Path) -> tuple[bytes, ...]:
    """A Dockerfile's lines as far as its first RUN, without comments."""
    lines: list[bytes] = []
    with suppress(OSError):
        for line in map(bytes.strip, (context / "Dockerfile").read_bytes().splitlines()):
            if line and not line.startswith(b"#"):
                lines.append(line)
            if line.upper().startswith(b"RUN "):
                break
    return tuple(lines)


class Images:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._explained = False
        self._first_builds: dict[object, asyncio.Event] = {}

    async def get(self, image: Image) -> Details:
        """A name beats a Dockerfile."""
        if image.name:
            return await self.pull(image.name, image.build_seconds)
        if image.context:
            if not (image.context / "Dockerfile").is_file():
                raise SandboxError(
                    f"There is no Dockerfile in {image.context}, and no image is named.", "bad_image"
                )
            return await self.build(image.context, image.build_seconds)
        try:
            return await self.pull(default_image(), image.build_seconds)
        except SandboxError as error:
            fix = "Pass --image, or set VERO_DOCKER_IMAGE, to name an image that this engine has."
            raise SandboxError(f"{error.message}\n{fix}", error.code) from None

    async def pull(self, name: str, seconds: float) -> Details:
        arguments = ["pull", "--quiet", "--", name]
        make = partial(self._make, name, arguments, f"Pulling the image {name}", seconds)
        return await self._client.once(("image", name), make)

    async def build(self, context: Path, seconds: float, options: Sequence[str] = ()) -> Details:
        async def make() -> Details:
            content = await self._client.call(f"read {context}", folder_digest, context.resolve())
            tag = f"{BUILT}:{digest(content, [it.replace(str(context), '') for it in options])[:32]}"
            network = ["--network=host"] if os.environ.get("VERO_DOCKER_NETWORK") == "host" else []
            arguments = ["build", "--force-rm", *network, *options, "--tag", tag, str(context.resolve())]
            build = partial(
                self._make, tag, arguments, f"Building the image in {context}", seconds, _opening(context)
            )
            return await self._client.once(("image", tag), build)

        return await self._client.once(("context", context, *options), make)

    async def _make(
        self, name: str, arguments: list[str], title: str, seconds: float, opening: object = None
    ) -> Details:
        if found := await self._inspect(name):
            return found
        notice = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._explain_wait)
        try:
            async with self._after_the_first(opening or name):
                await run_program(["docker", *arguments], title, "bad_image", seconds)
        finally:
            notice.cancel()
        if found := await self._inspect(name):
            return found
        raise SandboxError(
            f"{title} left no image in the engine. Run `docker buildx use default`.", "bad_image"
        )

    @asynccontextmanager
    async def _after_the_first(self, opening: object) -> AsyncIterator[None]:
        """Builds that start together each run the steps that they share. Later ones find those cached."""
        own = asyncio.Event()
        if (first := self._first_builds.setdefault(opening, own)) is not own:
            with suppress(TimeoutError):
                await asyncio.wait_for(first.wait(), _HEAD_START_SECONDS)
        try:
            yield
        finally:
            own.set()

    def _explain_wait(self) -> None:
        # It names no task, since the task may be held out.
        if not self._explained:
            self._explained = True
            log.warning("Docker is building or pulling images. Each is kept for later runs.")

    async def _inspect(self, name: str) -> Details | None:
        def inspect() -> Details | None:
            try:
                return dict(self._client.api.inspect_image(name))  # type: ignore[no-untyped-call]
            except NotFound:
                return None

        return await self._client.call(f"look up the image {name}", inspect)


def cached_volume(client: Client, key: str, fill: Callable[[str], None]) -> str:
    """The name of a volume that `fill` has finished with.

    A volume cannot be renamed, so a second, empty one marks it as whole. Creating that is atomic: of two
    processes that fill at once, both use the first to finish.
    """
    api, marker = client.api, f"vero-cache-{key[:32]}"
    with suppress(NotFound):
        name = api.inspect_volume(marker)["Labels"][POINTS_TO]
        with suppress(NotFound):
            return str(api.inspect_volume(name)["Name"])
        api.remove_volume(marker)
    own, name = f"vero-files-{uuid.uuid4().hex}", ""
    api.create_volume(own, labels={**client.labels("cache"), CACHE_LABEL: key})
    try:
        fill(own)
        name = api.create_volume(marker, labels={CACHE_LABEL: key, POINTS_TO: own})["Labels"][POINTS_TO]
        return str(name)
    finally:
        if name != own:
            with suppress(APIError):
                api.remove_volume(own)


@contextmanager
def volume_writer(client: Client, volume: str, target: str, image: str, command: list[str]) -> Iterator[str]:
    """A container, not yet started, that may write to `volume` at `target`."""
    api = client.api
    host = api.create_host_config(binds=[f"{volume}:{target}:nocopy"], network_mode="none")
    container = api.create_container(
        image, entrypoint=command, user="0", labels=client.labels("cache"), host_config=host
    )["Id"]
    try:
        yield container
    finally:
        api.remove_container(container, v=True, force=True)


def upload(client: Client, container: str, source: Path, names: list[str], target: str) -> None:
    with tempfile.TemporaryFile() as spool:
        trees.archive(source, names, spool, target.strip("/"))
        spool.seek(0)
        client.api.put_archive(container, "/", spool)


def fill_from(client: Client, source: Path, names: list[str], volume: str) -> None:
    if not client.api.images(EMPTY_IMAGE):
        empty = io.BytesIO()
        trees.archive(Path(), [], empty)
        client.api.import_image_from_data(empty.getvalue(), *EMPTY_IMAGE.split(":"))
    with volume_writer(client, volume, "/files", EMPTY_IMAGE, ["none"]) as container:
        upload(client, container, source, names, "/files")


@dataclass(frozen=True)
class PythonVolume:
    volume: str
    name: str
    """Says which Python it is."""
    from_host: bool


async def pack_runtime(client: Client, images: Images, architecture: str) -> PythonVolume:
    """vero's own Python where it can run in the engine's containers, or else the default image's."""
    if from_host := host_python_fits(architecture):
        name = host_python_name(architecture)
        fill = partial(_fill_from_host, client)
    else:
        name = (await images.get(Image()))["Id"]
        fill = partial(_fill_from_image, client, name)
    volume = await client.call("store a Python", cached_volume, client, packed_key(name), fill)
    return PythonVolume(volume, name, from_host)


def _fill_from_host(client: Client, volume: str) -> None:
    with temporary_folder() as name:
        folder = Path(name)
        pack_host_python(folder)
        fill_from(client, folder, [name for name, _ in walk(folder)], volume)


def _fill_from_image(client: Client, image: str, volume: str) -> None:
    command = ["python3", "-I", "/vero-inside/pack.py", RUNTIME_FOLDER, RUNTIME_FOLDER]
    with volume_writer(client, volume, RUNTIME_FOLDER, image, command) as container:
        names = ["", *(path.name for path in INSIDE.glob("*.py"))]
        upload(client, container, INSIDE, names, "/vero-inside")
        client.api.start(container)
        if client.api.wait(container)["StatusCode"]:
            raise SandboxError(
                f"Could not take a Python from the image {default_image()}. Set VERO_DOCKER_IMAGE to one "
                f"with Python 3.11 and glibc 2.33, or later.\n{tail(client.api.logs(container).decode())}"
            )
