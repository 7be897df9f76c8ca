"""The command line: each command parses, calls one function and prints. What prints loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vero.cli import rankings, several, study_views, views  # noqa: F401


def __getattr__(name: str) -> Any:
    if name in ("rankings", "several", "study_views", "views"):
        return import_module(f"vero.cli.{name}")
    raise AttributeError(f"module 'vero.cli' has no attribute '{name}'")
