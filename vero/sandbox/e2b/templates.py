"""Builds E2B's templates, each once: one for an image, and one on it for each set of dependencies and size."""

import asyncio
import base64
import gzip
import io
import logging
import math
import os
import tarfile
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shlex import quote

from e2b import AsyncTemplate, BuildInfo, Template, TemplateBuildStatus, TemplateClass

from vero.records.frozen import digest, folder_digest
from vero.records.settings import Limits
from vero.sandbox.e2b.connection import AS_ROOT, machine_command
from vero.sandbox.e2b.dockerfile import image_steps, settings_of
from vero.sandbox.e2b.service import Service, call
from vero.sandbox.e2b.used import mark_of_use
from vero.sandbox.install.environment import built_once, locked
from vero.sandbox.protocol import Image
from vero.sandbox.supervised import runtime
from vero.sandbox.supervised.connection import tail
from vero.sandbox.supervised.inside import trees
from vero.sandbox.supervised.runtime import INSIDE, RUNTIME_FOLDER
from vero.system.errors import SandboxError
from vero.system.home import cache_folder
from vero.system.temporary import temporary_folder

PREFIX = "vero-"
_READY = "ready"
"""The tag of a build that has succeeded. A template's name exists from the moment that a build is asked for."""
_ARCHITECTURE = "x86_64"
_PYTHON = "python.tgz"
_E2B_SECONDS = 600
"""Added to a build's own limit, for E2B's work before and after its steps."""
_SYSTEM_MEGABYTES, _USUAL_MOST_MEGABYTES = 512, 8192

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Size:
    cpus: int = 2
    memory_mb: int = 4096

    @classmethod
    def of(cls, limits: Limits) -> "Size":
        """The machine's own system needs memory too, but that must not take it past what E2B's plans allow."""
        memory = (math.ceil(limits.memory_mb / _SYSTEM_MEGABYTES) + 1) * _SYSTEM_MEGABYTES
        if limits.memory_mb <= _USUAL_MOST_MEGABYTES:
            memory = min(memory, _USUAL_MOST_MEGABYTES)
        cpus = limits.cpus or cls.cpus
        return cls(1 if cpus <= 1 else 2 * math.ceil(cpus / 2), memory)


@dataclass(frozen=True)
class Built:
    name: str
    build: str

    @property
    def reference(self) -> str:
        return f"{self.name}:{_READY}"


@dataclass(frozen=True)
class Folder:
    """Files of this machine that a template holds."""

    key: str
    source: Path
    names: list[str]


@dataclass(frozen=True)
class Python:
    name: str
    archive: Path
    from_host: bool


def default_image() -> str:
    return os.environ.get("VERO_E2B_IMAGE") or "python:3.11-slim"


def _archive(source: Path, names: list[str], target: Path) -> None:
    with gzip.GzipFile(target, "wb", compresslevel=1, mtime=0) as stream:
        trees.archive(source, names, stream)  # type: ignore[arg-type]


async def _pack_from_host(draft: Path) -> None:
    def pack() -> None:
        with temporary_folder() as name:
            runtime.pack_host_python(Path(name))
            _archive(Path(name), [entry for entry, _ in trees.walk(Path(name))], draft / _PYTHON)

    await asyncio.to_thread(pack)


class Templates:
    def __init__(self, service: Service) -> None:
        self._service, self._once = service, service.once
        self._explained = False
        self._building = 0

    async def python(self) -> Python:
        """vero's own Python where it can run on E2B's machines, or else the default image's."""

        async def pack() -> Python:
            fill: Callable[[Path], Awaitable[None]]
            if from_host := runtime.host_python_fits(_ARCHITECTURE):
                name = runtime.host_python_name(_ARCHITECTURE)
                fill = _pack_from_host
            else:
                image = await self.image(Image())
                name, fill = image.build, partial(self._pack_from_image, image)
            folder = await built_once(digest("e2b", runtime.packed_key(name)), fill)
            return Python(name, folder / _PYTHON, from_host)

        return await self._once("python", pack)

    async def image(self, image: Image) -> Built:
        """The template of an image alone. Its build stands for the image's digest, which E2B does not give."""
        if not (image.name or image.context):
            image = Image(default_image())

        async def make() -> Built:
            if image.name:
                key = digest(image.name, settings_of(image))
            else:
                assert image.context
                key = await asyncio.to_thread(folder_digest, image.context.resolve())

            async def steps(_: Path) -> TemplateClass:
                return image_steps(image)

            title = f"the image {image.name}" if image.name else f"the image in {image.context}"
            return await self._built(f"image-{key[:32]}", steps, Size(), title, image.build_seconds)

        return await self._once(("image", image.name, image.context), make)

    async def machine(self, image: Built, folders: Mapping[str, Folder], size: Size) -> Built:
        """The template that a sandbox starts from: an image, with vero's Python and `folders` at their paths."""
        python = await self.python()
        held = {target: folder.key for target, folder in folders.items()}
        key = digest(image.build, runtime.packed_key(python.name), held, size.cpus, size.memory_mb)

        def lay_out(context: Path) -> TemplateClass:
            (context / _PYTHON).symlink_to(python.archive)
            archives = {RUNTIME_FOLDER: _PYTHON}
            for number, (target, folder) in enumerate(sorted(folders.items())):
                archives[target] = f"{number}.tgz"
                _archive(folder.source, folder.names, context / archives[target])
            steps = Template(context).from_template(image.reference).set_user("root").set_workdir("/")
            for target, name in archives.items():
                steps.copy(name, f"/.vero-{name}", resolve_symlinks=True)
                unpack = f"tar -xzf /.vero-{name} -C {quote(target)} --strip-components 1"
                steps.run_cmd([f"mkdir -p {quote(target)}", unpack, f"rm /.vero-{name}"])
            return steps.set_ready_cmd(machine_command("restore"))

        async def steps(context: Path) -> TemplateClass:
            return await asyncio.to_thread(lay_out, context)

        return await self._built(f"machine-{key[:32]}", steps, size, "a template with vero's files", 0)

    async def _built(
        self,
        name: str,
        steps: Callable[[Path], Awaitable[TemplateClass]],
        size: Size,
        title: str,
        seconds: float,
    ) -> Built:
        name = PREFIX + name

        async def make() -> Built:
            async with locked(cache_folder("environments") / f"{name}.lock"):
                if found := await _find(name):
                    return found
                self._explain_wait()
                with temporary_folder() as context:
                    own = f"{name}:{uuid.uuid4().hex[:16]}"
                    request = partial(
                        Template.build_in_background, cpu_count=size.cpus, memory_mb=size.memory_mb
                    )
                    # The SDK reads and compresses files without yielding, even in its async form.
                    start = partial(asyncio.to_thread, request, await steps(Path(context)), own)
                    build = await call(f"build {title}", start, lambda: bool(self._building))
                self._building += 1
                try:
                    await _await_build(build, title, seconds + _E2B_SECONDS)
                finally:
                    self._building -= 1
                # Another machine may have finished first, and its trials already have that build.
                if found := await _find(name):
                    return found
                await call("tag a template", partial(AsyncTemplate.assign_tags, own, _READY))
                return Built(name, build.build_id)

        return await self._once(name, make)

    def _explain_wait(self) -> None:
        mark_of_use().touch()
        if not self._explained:
            self._explained = True
            log.warning("E2B is building templates, which takes minutes. Each is kept for later runs.")

    async def _pack_from_image(self, image: Built, draft: Path) -> None:
        sources = io.BytesIO()
        with tarfile.open(fileobj=sources, mode="w") as tar:
            for path in INSIDE.glob("*.py"):
                tar.add(path, f"vero-inside/{path.name}")
        pack = f"python3 -I /vero-inside/pack.py /packed/root {RUNTIME_FOLDER}"
        script = f"tar -x && {pack} >&2 && tar -czf /python.tgz -C /packed root && base64 /python.tgz"
        async with self._service.sandbox(image.reference, "cache", network=False) as sandbox:

            async def run() -> str:
                command = await sandbox.commands.run(
                    script, background=True, stdin=True, timeout=600, **AS_ROOT
                )
                await command.send_stdin(sources.getvalue())
                await command.close_stdin()
                return (await command.wait()).stdout

            action = f"take a Python from {default_image()} (VERO_E2B_IMAGE needs Python 3.11 and glibc 2.33, or later)"
            (draft / _PYTHON).write_bytes(base64.b64decode(await call(action, run)))


async def _find(name: str) -> Built | None:
    if not await call("look up a template", partial(AsyncTemplate.exists, name)):
        return None
    tags = await call("look up a template", partial(AsyncTemplate.get_tags, name))
    return next((Built(name, tag.build_id) for tag in tags if tag.tag == _READY), None)


async def _await_build(build: BuildInfo, title: str, seconds: float) -> None:
    lines: list[str] = []
    pause = 0.1
    try:
        async with asyncio.timeout(seconds):
            while True:
                state = await call(
                    f"build {title}", partial(AsyncTemplate.get_build_status, build, len(lines))
                )
                lines += [entry.message for entry in state.log_entries]
                if state.status == TemplateBuildStatus.READY:
                    return
                if state.status == TemplateBuildStatus.ERROR and not state.log_entries:
                    said = "\n".join([*lines, state.reason.message if state.reason else ""])
                    raise SandboxError(f"E2B could not build {title}:\n{tail(said)}", "bad_image")
                await asyncio.sleep(pause := min(2.0, pause * 1.2))
    except TimeoutError:
        raise SandboxError(f"E2B took over {seconds:g} seconds to build {title}.", "bad_image") from None
