"""The Python that vero brings into a sandbox, for the supervisor and for the agent."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import uv

from vero.records.frozen import digest
from vero.sandbox.protocol import Mount, Runtime
from vero.sandbox.supervised.connection import tail
from vero.system.errors import SandboxError

RUNTIME_FOLDER = "/.vero"
RUN_MODULE = [f"{RUNTIME_FOLDER}/system/vero", "-I", "-S", "-B", "-X", "utf8", "-m"]
SUPERVISOR = [*RUN_MODULE, "vero_inside.supervisor"]
INSIDE = Path(__file__).with_name("inside")
_OLDEST_GLIBC = (2, 33)
"""The first whose loader can set a program's name, by which Python finds its environment."""


def host_python_fits(architecture: str) -> bool:
    library, version = platform.libc_ver() if sys.platform == "linux" else ("", "")
    recent = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= _OLDEST_GLIBC
    return recent and platform.machine() == architecture


def host_python_name(architecture: str) -> str:
    return digest(sys.version, os.path.realpath(sys.executable), platform.libc_ver(), architecture)


def packed_key(python: str) -> str:
    """Names a Python together with this version of the supervisor."""
    return digest(python, [path.read_text() for path in sorted(INSIDE.glob("*.py"))])


def pack_host_python(folder: Path) -> None:
    command = [os.path.realpath(sys.executable), "-I", str(INSIDE / "pack.py"), str(folder), RUNTIME_FOLDER]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"Could not copy {sys.executable} for use in containers:\n{tail(done.stderr)}")


def packed_runtime(name: str, from_host: bool) -> Runtime:
    return Runtime(
        name=name,
        python=f"{RUNTIME_FOLDER}/bin/python3",
        uv=f"{RUNTIME_FOLDER}/installer/uv",
        setup_mounts=(Mount(Path(uv.find_uv_bin()), "/opt/vero/uv"),) if from_host else (),
        bare=f"{RUNTIME_FOLDER}/bin",
    )
