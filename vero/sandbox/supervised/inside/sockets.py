"""Finds what listens in a sandbox, from the kernel's tables of sockets."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_WAITING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}
"""For each table, the state of a socket that waits for clients."""
_ACCEPTS = 0x10000


def listening() -> dict[str, str]:
    """By its inode, the address of each socket that waits for clients."""
    found = {
        row[9]: f"port {int(row[1].rpartition(':')[2], 16)}"
        for table, state in _WAITING.items()
        for row in _rows(table)
        if row[3] == state
    }
    for row in _rows("unix"):
        # A socket's name may hold a line break, which gives a row of any shape.
        with suppress(ValueError, IndexError):
            if int(row[3], 16) & _ACCEPTS:
                found[row[6]] = row[7]
    return found


def _rows(table: str) -> Iterator[list[str]]:
    with suppress(OSError):
        yield from map(str.split, Path("/proc/net", table).read_text(errors="replace").splitlines()[1:])
