"""Turns an image into the steps of an E2B template, which runs as Docker would run the image."""

import io
import re
import shlex
import string
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from e2b import Template, TemplateException
from e2b.template.dockerfile_parser import parse_dockerfile
from e2b.template.main import TemplateBuilder
from e2b_dockerfile_utils import DockerfileInstruction, DockerfileSyntaxError, parse_dockerfile_ast

from vero.sandbox.protocol import Image
from vero.sandbox.supervised.inside.machine import OPENED, RECORDS
from vero.system.errors import SandboxError

_ARCHIVE = re.compile(r".*\.(tar|tgz|tbz2?|txz|tar\.\w+)")
_HARMLESS = re.compile(
    "instruction: (HEALTHCHECK|STOPSIGNAL)|flag --(link|platform|network)|Empty continuation"
)
"""Of what the SDK says that it leaves out."""
_CACHE_MOUNT = re.compile(r"--mount=\S*type=cache\S*")


class _Steps(TemplateBuilder):
    """Where the SDK's reading of a Dockerfile differs from Docker's, it follows Docker."""

    def __init__(self, template: Template) -> None:
        super().__init__(template)
        self._variables: dict[str, str] = {}

    def expanded(self, word: str | Path) -> str:
        """The image's own variables are left for E2B."""
        return string.Template(str(word)).safe_substitute(self._variables)

    def set_envs(self, envs: dict[str, str]) -> TemplateBuilder:
        envs = {name: self.expanded(value) for name, value in envs.items()}
        self._variables |= envs
        return super().set_envs(envs)

    def set_workdir(self, workdir: str | Path) -> TemplateBuilder:
        return super().set_workdir(self.expanded(workdir))

    def set_user(self, user: str) -> TemplateBuilder:
        return super().set_user(self.expanded(user))

    def copy(self, src: Any, dest: Any, *rest: Any, **options: Any) -> TemplateBuilder:
        options["user"] = self.expanded(options.get("user") or "root")
        return super().copy(self.expanded(src), self.expanded(dest), *rest, **options)

    def set_start_cmd(self, *_: Any) -> Any:
        """vero starts the entry point in each sandbox, and no CMD."""


def _dockerfile(image: Image) -> tuple[str, list[DockerfileInstruction]]:
    if not (image.context and (image.context / "Dockerfile").is_file()):
        return "", []
    text = (image.context / "Dockerfile").read_text("utf-8-sig", "replace")
    try:
        return text, parse_dockerfile_ast(text).instructions
    except DockerfileSyntaxError as error:
        raise _refusal(image, str(error)) from None


def _refusal(image: Image, reason: str) -> SandboxError:
    return SandboxError(
        f"E2B cannot build the Dockerfile in {image.context}: {reason}. Build and publish the image yourself "
        "and name it in the task, or use --sandbox docker.",
        "bad_image",
    )


def _last_stage(image: Image, name: str) -> list[DockerfileInstruction]:
    found: list[DockerfileInstruction] = []
    for instruction in _dockerfile(image)[1]:
        found = [] if instruction.name == "FROM" else [*found, instruction]
    return [instruction for instruction in found if instruction.name == name]


def entrypoint_of(image: Image) -> str:
    for instruction in reversed(_last_stage(image, "ENTRYPOINT")):
        return shlex.join(instruction.args if instruction.json else ["/bin/sh", "-c", *instruction.args])
    return ""


def settings_of(image: Image) -> list[tuple[str, str]]:
    """E2B drops a named image's WORKDIR and USER. A Dockerfile beside the name says what they were."""
    return [(name, it.args[0]) for name in ("WORKDIR", "USER") for it in _last_stage(image, name) if it.args]


def _read_steps(image: Image, steps: _Steps) -> str:
    """Gives the image that the Dockerfile starts from."""
    text, instructions = _dockerfile(image)
    if not text:
        raise SandboxError(f"There is no Dockerfile in {image.context}, and no image is named.", "bad_image")
    for instruction in instructions:
        if instruction.name == "ADD" and any(map(_ARCHIVE.fullmatch, instruction.args[:-1])):
            raise _refusal(image, f"its ADD does not unpack an archive (line {instruction.start_line})")
    # Unless a Dockerfile names a user and a folder, the SDK adds E2B's own.
    text += "\nWORKDIR .\n" + ("" if _last_stage(image, "USER") else "USER root\n")
    try:
        with redirect_stdout(io.StringIO()) as said:
            base = parse_dockerfile(_CACHE_MOUNT.sub("", text), steps)
    except (DockerfileSyntaxError, TemplateException) as error:
        raise _refusal(image, str(error)) from None
    # E2B runs every step in bash, which is all that most Dockerfiles ask of SHELL.
    shells = [it.args for it in instructions if it.name == "SHELL"]
    plain_shell = all(shell in (["/bin/bash", "-c"], ["bash", "-c"], ["/bin/sh", "-c"]) for shell in shells)
    for line in said.getvalue().splitlines():
        if not (_HARMLESS.search(line) or (plain_shell and line.endswith("SHELL"))):
            raise _refusal(image, f"its SDK says '{line}'")
    return steps.expanded(base)


def image_steps(image: Image) -> TemplateBuilder:
    """A name beats a Dockerfile. The last steps note what E2B would forget or change."""
    template = Template(file_context_path=image.context or "/")
    steps = _Steps(template)
    if image.name:
        steps.set_user("root").set_workdir("/")
        for name, value in settings_of(image):
            (steps.set_user if name == "USER" else steps.set_workdir)(value)
    template.from_image(image.name or _read_steps(image, steps))
    steps.run_cmd(f"mkdir -m 777 {RECORDS}", user="root")
    steps.run_cmd(
        [
            f"cat /proc/$$/environ > {RECORDS}/variables",
            f"pwd > {RECORDS}/workdir",
            f"id -un > {RECORDS}/user",
        ]
    )
    modes = f"find {shlex.join(OPENED)} ! -type l -exec stat -c '%a %n' {{}} + > {RECORDS}/modes 2>/dev/null"
    return steps.run_cmd(f"{modes}; chown -R 0:0 {RECORDS} && chmod 700 {RECORDS}", user="root")
