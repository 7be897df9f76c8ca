"""Remembers that this machine has used E2B, without which `vero gc` leaves the service alone."""

import os
from pathlib import Path

from vero.records.frozen import digest
from vero.system.home import cache_folder


def mark_of_use() -> Path:
    """One for each deployment that the SDK's variables can name."""
    place = digest([os.environ.get(name) or "" for name in ("E2B_DOMAIN", "E2B_API_URL")])
    return cache_folder() / f"used-e2b-{place[:16]}"
