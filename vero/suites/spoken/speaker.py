"""What decides how a voice sounds, besides its name. Cached speech and scores are both bound to it."""

import re
import shutil
import subprocess
from pathlib import Path

from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.models import canonical
from vero.records.frozen import digest, file_digest

SPEED, NOISE_DECIBELS = 1.25, 10.0
_REVISION = 1
"""Raise this when a change to vero alters the audio of a task."""


def speaker_digest(model: str, voice: str) -> str:
    return digest(_REVISION, SPEED, NOISE_DECIBELS, model, voice, _origin(model, voice))


def _origin(model: str, voice: str) -> list[str]:
    if not model.startswith("local/"):
        # Another server may give the same names to other voices.
        endpoint = ENDPOINTS.get(canonical(model).partition("/")[0])
        return [endpoint.url()] if endpoint else []
    folder = Path(model.removeprefix("local/"))
    files = sorted(folder.glob(f"*/*/*/*/{voice}.onnx*")) if folder.is_absolute() else []
    return [_espeak_version(), *map(file_digest, files)]


def _espeak_version() -> str:
    """Empty if it is not installed: a suite can be listed without it."""
    if not (program := shutil.which("espeak-ng")):
        return ""
    said = subprocess.run([program, "--version"], capture_output=True, check=False, timeout=60).stdout
    return re.sub(r"\s*Data at:.*", "", said.decode(errors="replace"), flags=re.DOTALL)
