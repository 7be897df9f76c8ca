"""Describes a command's flags to the dashboard, so that its forms take whatever the command does."""

from typing import Any, get_type_hints

from pydantic import TypeAdapter
from typer.main import get_command

from vero.cli.main import app, read_defaults
from vero.records.flag import Flag

_TERMINAL_ONLY = {"dry_run", "detach", "as_json", "fail_under", "unseal", "output"}


def flags_of(command: str) -> list[Flag]:
    """With the defaults that `vero.toml` has now."""
    root: Any = get_command(app)
    found, defaults = root.commands[command], read_defaults(root).get(command, {})
    types = get_type_hints(found.callback)
    return [
        _flag(each, types[each.name], defaults) for each in found.params if each.name not in _TERMINAL_ONLY
    ]


def _flag(parameter: Any, annotation: Any, defaults: dict[str, Any]) -> Flag:
    schema = TypeAdapter(annotation).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    value = defaults.get(parameter.name, parameter.default)
    if schema["type"] == "boolean":
        value = str(value).lower() in ("true", "1", "yes", "on", "t", "y")
    else:
        value = "\n".join(map(str, value if isinstance(value, list) else [] if value is None else [value]))
    return Flag(
        name=parameter.name,
        flag=parameter.opts[0],
        help=parameter.help or "",
        kind=schema["type"],
        metavar=parameter.metavar or "",
        choices=schema.get("enum", ()),
        required=parameter.required,
        value=value,
        configured=parameter.name in defaults,
    )
