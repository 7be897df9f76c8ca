"""Reads vero's own TOML files, and turns a validation failure into one clear message."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from vero.system.errors import VeroError, suggest

Model = TypeVar("Model", bound=BaseModel)

MAX_TOML_BYTES = 1_000_000


def parse_toml(data: bytes, where: str) -> dict[str, Any]:
    if len(data) > MAX_TOML_BYTES:
        raise VeroError(f"{where} is larger than the limit of {MAX_TOML_BYTES:,} bytes.", "bad_config")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise VeroError(f"{where} is not valid UTF-8 TOML: {error}.", "bad_config") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return parse_toml(file.read(MAX_TOML_BYTES + 1), str(path))
    except OSError as error:
        raise VeroError(f"Cannot read {path}: {error.strerror}.", "bad_config") from None


def toml_value(value: JsonValue) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def validate(model: type[Model], values: Mapping[str, Any], where: str) -> Model:
    """`values` as a `model`. An unknown key is an error that suggests the nearest one."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelled key also shows as a missing one; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise VeroError(f"{where}: {_explain(model, first)}", "bad_config") from None


def problems_by_key(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, str]:
    """What is wrong with each of `values`, for a form. A problem of several together is left to `validate`."""
    try:
        model.model_validate(values)
    except ValidationError as error:
        found = [(str(each["loc"][0]), _reason(each)) for each in error.errors() if each["loc"]]
        return {key: f"{reason[0].upper()}{reason[1:]}." for key, reason in found if key in values}
    return {}


def parse_option(text: str) -> tuple[str, Any]:
    """Splits an optimizer's option, KEY=VALUE. The value is read as TOML, or else is plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise VeroError(f"--optimizer-option takes KEY=VALUE, not '{text}'.")
    key = key.strip().replace("-", "_")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key, value


def _reason(problem: ErrorDetails) -> str:
    return problem["msg"].removeprefix("Value error, ").rstrip(".")


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place)
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {suggest(place[-1], _keys_at(model, place[:-1]))}"
    if problem["type"] == "missing":
        return f"'{key}' is missing."
    if problem["type"] == "tuple_type":
        return f"'{key}' takes a list, in square brackets, even of one item."
    reason = _reason(problem)
    return f"'{key}': {reason[0].lower()}{reason[1:]}." if key else f"{reason}."


def _keys_at(model: type[BaseModel], place: list[str]) -> list[str]:
    for part in place:
        if field := model.model_fields.get(part):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
