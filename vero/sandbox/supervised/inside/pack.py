"""Copies the Python that runs it into a folder from which it runs in any Linux image, with its C library.

Usage: python pack.py FOLDER PLACE, where PLACE is the path at which containers will see FOLDER.
"""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_UNWANTED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "test", "idlelib", "tkinter", "_tkinter*", "turtledemo", "lib2to3"),
    *("config-*", "*.opt-?.pyc", "_test*.so", "EXTERNALLY-MANAGED", "sitecustomize.*"),
)
_FOR_WHEELS = (
    *("libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libnss_dns.so.2", "libnss_files.so.2", "libpthread.so.0"),
    *("libresolv.so.2", "librt.so.1", "libstdc++.so.6", "libutil.so.1", "libz.so.1"),
)
"""What a manylinux wheel may expect of the system."""

# The loader is named outright because the image may have another C library, or none.
_LAUNCHER = """#!/bin/sh
exec {place}/system/loader --library-path {place}/system --argv0 "$0" {place}/system/interpreter "$@"
"""
# A Linux host lends its own uv. Any other has none that runs here, so the first use installs one.
_UV_LAUNCHER = """#!/bin/sh
uv=/opt/vero/uv
if [ ! -e $uv ]; then
    uv=/tmp/vero-uv/bin/uv
    [ -e $uv ] || {{ {place}/bin/python -m venv /tmp/vero-uv && /tmp/vero-uv/bin/pip install -q uv; }} || exit
fi
exec {place}/system/loader --library-path {place}/system $uv "$@"
"""


def _copy_libraries(binaries: list[Path], system: Path) -> None:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    needed = {name: Path(path) for name, path in re.findall(r"^\t(\S+) => (/.+) \(0x", listing, re.MULTILINE)}
    beside_libc = {name: needed["libc.so.6"].with_name(name) for name in _FOR_WHEELS}
    for name, path in {**beside_libc, **needed}.items():
        if path.exists():
            shutil.copy(path, system / Path(name).name)
    shutil.copy(re.findall(r"^\t(/\S*/ld[^/ ]*) ", listing, re.MULTILINE)[0], system / "loader")


def pack(folder: Path, place: str) -> None:
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    source, library = Path(sysconfig.get_path("stdlib")), folder / sys.platlibdir / version
    shutil.copytree(source, library, ignore=_UNWANTED, ignore_dangling_symlinks=True)
    (library / "lib-dynload").mkdir(exist_ok=True)
    shutil.copytree(Path(__file__).parent, library / "vero_inside", ignore=shutil.ignore_patterns("*.pyc"))
    compileall.compile_dir(library, ddir=f"{place}/{sys.platlibdir}/{version}", quiet=2)

    interpreter = Path(sys.executable).resolve()
    for name in ("system", "bin", "installer"):
        (folder / name).mkdir()
    shutil.copy(interpreter, folder / "system/interpreter")
    modules = [source / "lib-dynload" / module.name for module in (library / "lib-dynload").glob("*.so")]
    _copy_libraries([interpreter, *modules], folder / "system")
    (folder / "bin" / version).write_text(_LAUNCHER.format(place=place))
    (folder / "installer/uv").write_text(_UV_LAUNCHER.format(place=place))
    for alias in ("python", "python3"):
        (folder / "bin" / alias).symlink_to(version)
    # Under a name of its own, the supervisor is spared by a task's `pkill -f python`.
    (folder / "system/vero").symlink_to(f"../bin/{version}")
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)


if __name__ == "__main__":
    pack(Path(sys.argv[1]), sys.argv[2])
