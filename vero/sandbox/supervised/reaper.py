"""Clears up after a process that is killed."""

import subprocess
import sys


class Reaper:
    """A shell that waits on a pipe from this process. Unless dismissed, it runs `python -m MODULE RUNNER`."""

    def __init__(self, module: str, runner: str) -> None:
        self._shell = subprocess.Popen(
            ["sh", "-c", 'read -r _ || exec "$@"', "sh", sys.executable, "-P", "-m", module, runner],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._shell.communicate(b"\n")
