"""What the E2B stand-in accepts, from `spec/openapi.yml` and `packages/envd/spec` of github.com/e2b-dev/infra.

It refuses even a field that E2B has, if the stand-in would not act on it. Where VERO_E2B_SPEC names a copy of
that openapi.yml, every request and reply is checked against the file too.
"""

import os
import re
from functools import cache
from pathlib import Path

import jsonschema
import yaml

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_TEXTS, _TEXT_MAP = {"type": "array", "items": _TEXT}, {"type": "object", "additionalProperties": _TEXT}


def _integer(least):
    return {"type": "integer", "minimum": least, "maximum": 2**31 - 1}


def _object(*required, **fields):
    return {"type": "object", "required": [*required], "properties": fields, "additionalProperties": False}


_PROCESS = _object("pid", pid=_integer(0))
_STEP = _object("type", type=_TEXT, args=_TEXTS, filesHash=_TEXT, force=_FLAG)
_BODIES = {
    "/v2/sandboxes": _object(
        "templateID",
        templateID=_TEXT,
        timeout=_integer(0),
        autoPause={"const": False},
        metadata=_TEXT_MAP,
        envVars={"const": {}},
        allow_internet_access=_FLAG,
        network=_object(allowPublicTraffic=_FLAG),
    ),
    "/sandboxes/{sandboxID}/timeout": _object("timeout", timeout=_integer(0)),
    "/sandboxes/{sandboxID}/network": _object(allow_internet_access=_FLAG),
    "/v3/templates": _object(
        "name", name={**_TEXT, "maxLength": 128}, cpuCount=_integer(1), memoryMB=_integer(128)
    ),
    "/v2/templates/{templateID}/builds/{buildID}": _object(
        fromImage=_TEXT,
        fromTemplate=_TEXT,
        force=_FLAG,
        steps={"type": "array", "items": _STEP},
        readyCmd=_TEXT,
    ),
    "/templates/tags": _object("target", "tags", target=_TEXT, tags=_TEXTS),
    "/process.Process/Start": _object(
        "process", process=_object("cmd", cmd=_TEXT, args=_TEXTS, envs=_TEXT_MAP, cwd=_TEXT), stdin=_FLAG
    ),
    "/process.Process/SendInput": _object(
        "process", "input", process=_PROCESS, input=_object("stdin", stdin=_TEXT)
    ),
    "/process.Process/CloseStdin": _object("process", process=_PROCESS),
}
NAME = re.compile(r"([a-z0-9_-]+)(?::([a-z0-9_.-]+))?")
"""A template's name, and perhaps its tag."""


def check_request(method: str, route: str, body: object) -> None:
    jsonschema.Draft7Validator(_BODIES[route]).validate(body)
    if operation := _published(method, route):
        _check(operation["requestBody"], body)


def check_reply(method: str, route: str, status: int, body: object) -> None:
    if (operation := _published(method, route)) and status < 300:
        _check(operation["responses"][str(status)], body)


@cache
def _spec() -> dict | None:
    path = os.environ.get("VERO_E2B_SPEC")
    return _with_nulls(yaml.safe_load(Path(path).read_text())) if path else None


def _with_nulls(node):
    """OpenAPI 3.0's `nullable`, as JSON Schema says it."""
    if not isinstance(node, dict):
        return node
    node = {key: _with_nulls(value) for key, value in node.items()}
    return {"anyOf": [{"type": "null"}, node]} if node.get("nullable") is True else node


def _published(method: str, route: str) -> dict | None:
    if not _spec() or route.startswith(("/process.", "/upload")):
        return None
    paths = _spec()["paths"]
    # The SDK may be newer than the file, and its route for a new sandbox is the older one's next version.
    return paths[route].get(method.lower()) or paths[route.removeprefix("/v2")][method.lower()]


def _check(described: dict, body: object) -> None:
    if content := described.get("content"):
        schema = {"allOf": [content["application/json"]["schema"]], "components": _spec()["components"]}
        jsonschema.Draft7Validator(schema).validate(body)
