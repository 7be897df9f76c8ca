"""A flag of a command, as the dashboard's forms show it."""

from typing import Literal

from vero.records.frozen import Frozen


class Flag(Frozen):
    name: str
    """Its keyword in the Python API."""
    flag: str
    help: str
    kind: Literal["string", "integer", "number", "boolean", "array"]
    metavar: str
    choices: tuple[str, ...]
    required: bool
    value: str | bool
    """Its default. Of a repeatable flag, one value on each line."""
    configured: bool
    """The default is from `vero.toml`."""
