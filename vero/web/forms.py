"""The forms that start work. Their fields are the flags of the commands, and they call what the commands do."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from vero.api import campaigns, changes, running
from vero.api.reports import LiveResults
from vero.records.flag import Flag
from vero.records.progress import Progress
from vero.records.settings import CampaignSettings, RunSettings
from vero.reports.rendering import render_html
from vero.system.config import parse_option, problems_by_key
from vero.system.errors import VeroError, suggest


class _Kind(NamedTuple):
    command: str
    folder: str
    """Where its pages are."""
    first: tuple[str, ...]
    """The fields that are always in view."""
    models: tuple[type[BaseModel], ...]
    estimate: Callable[..., Any]
    start: Callable[..., Any]


_KINDS = {
    "experiment": _Kind(
        "run",
        "experiments",
        ("agent", "suite", "model", "split", "limit", "repeat", "max_cost"),
        (RunSettings,),
        campaigns.estimate,
        lambda **given: running.run(**given, detach=True),
    ),
    "campaign": _Kind(
        "optimize",
        "campaigns",
        (
            "agent",
            "suite",
            "model",
            "optimizer",
            "optimizer_model",
            "budget",
            "goal",
            "max_cost",
            "continues",
        ),
        (RunSettings, CampaignSettings),
        campaigns.estimate,
        lambda **given: campaigns.optimize(**given, detach=True),
    ),
    "check": _Kind(
        "check",
        "checks",
        ("agent", "suite", "base", "model", "split", "max_cost"),
        (RunSettings, changes.CheckSettings),
        changes.estimate_check,
        changes.start_check,
    ),
}
_PATHS = ("agent", "suite", "template", "optimizer")
_NEEDED = "This is needed."
_TYPES = {"integer": int, "number": float, "boolean": bool, "string": str, "array": str}
_FIELD_OF_CODE = {"no_revision": "base", "empty_split": "split", "nothing_measured": "suite"}


class FieldErrors(VeroError):
    default_code = "bad_config"

    def __init__(self, fields: dict[str, str], code: str | None = None) -> None:
        super().__init__(" ".join(f"{name}: {text}" for name, text in fields.items()), code)
        self.fields = fields


class _Notices(Progress):
    def __init__(self) -> None:
        self.said: list[str] = []

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.append(text)


@dataclass(frozen=True)
class Forms:
    results: LiveResults
    flags_of: Callable[[str], list[Flag]]

    def page(self, kind: str, trusted: bool) -> dict[str, Any]:
        """The defaults may name private paths and commands, so they too need the token."""
        form = _kind(kind)
        flags = {each.name: each for each in self.flags_of(form.command)} if trusted else {}
        first = [flags.pop(name) for name in form.first if name in flags]
        return {
            "kind": kind,
            "command": form.command,
            "home": self.results.home,
            "first": first + [each for each in flags.values() if each.configured],
            "more": [each for each in flags.values() if not each.configured],
            "suggestions": self.results.suggestions() if trusted else {},
        }

    def estimate(self, _: LiveResults, body: object, kind: str) -> dict[str, Any]:
        with self._reading(kind, body) as (given, notices):
            estimate = _kind(kind).estimate(**given)
        html = render_html("estimate", kind=kind, estimate=estimate, notices=notices, standalone=False)
        return {"estimate": estimate, "notices": notices, "html": html}

    def start(self, _: LiveResults, body: object, kind: str) -> dict[str, Any]:
        with self._reading(kind, body) as (given, notices):
            given.pop("pilot", None)  # It is part of the estimate.
            name = _kind(kind).start(**given).id
        return {"id": name, "location": f"/{_kind(kind).folder}/{name}", "notices": notices}

    @contextmanager
    def _reading(self, kind: str, body: object) -> Iterator[tuple[dict[str, Any], list[str]]]:
        """Gives the form as keywords of the Python API. An error inside the block is tied to its field."""
        form, notices = _kind(kind), _Notices()
        flags = {each.name: each for each in self.flags_of(form.command)}
        given = _keywords(form, flags, body, self.results.home)
        try:
            yield given | {"home": self.results.home, "progress": notices}, notices.said
        except (VeroError, OSError) as raised:
            error = _unreadable(raised) if isinstance(raised, OSError) else raised
            if name := _field_of(error, flags, given):
                raise FieldErrors({name: error.message}, error.code) from None
            raise error from None


def _unreadable(error: OSError) -> VeroError:
    where = f": {error.filename}" if error.filename else ""
    return VeroError(f"{error.strerror or error}{where}.", "io_error")


def _kind(name: str) -> _Kind:
    if name not in _KINDS:
        raise VeroError(f"There is no form '{name}'. {suggest(name, _KINDS)}", "not_found")
    return _KINDS[name]


def _keywords(form: _Kind, flags: dict[str, Flag], body: object, home: Path) -> dict[str, Any]:
    """A field that is missing has its default, and one that is empty is unset."""
    if not isinstance(body, dict):
        raise VeroError("The request's body is not a JSON object.")
    for name in body.keys() - flags.keys():
        raise VeroError(f"The form has no field '{name}'. {suggest(name, flags)}")
    given, problems = {}, {}
    for name, flag in flags.items():
        try:
            if (value := _parse(flag, body.get(name, flag.value))) is not None:
                given[name] = _located(value, home) if name in _PATHS else value
        except VeroError as error:
            problems[name] = error.message
    if "continues" not in given:  # `--from` stands in for these two.
        problems |= {name: _NEEDED for name in ("agent", "suite") if name not in given | problems}
    try:
        if options := dict(map(parse_option, given.pop("optimizer_option", ()))):
            given["optimizer_options"] = options
    except VeroError as error:
        problems["optimizer_option"] = error.message
    for model in form.models:
        problems = (
            problems_by_key(model, {k: v for k, v in given.items() if k in model.model_fields}) | problems
        )
    if problems:
        raise FieldErrors(problems)
    return given


def _parse(flag: Flag, value: object) -> Any:
    text = (
        "\n".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value).strip()
    )
    if "\0" in text:
        raise VeroError("Must not hold a null character.")
    if not text:
        if flag.required:
            raise VeroError(_NEEDED)
        return None
    if flag.choices and text not in flag.choices:
        raise VeroError(f"Choose from: {', '.join(flag.choices)}.")
    if flag.kind == "array":
        return [line.strip() for line in text.splitlines() if line.strip()]
    try:
        return TypeAdapter(_TYPES[flag.kind]).validate_python(text)
    except ValidationError:
        wanted = {"integer": "a whole number", "number": "a number, such as 2.5"}.get(
            flag.kind, "true or false"
        )
        raise VeroError(f"Must be {wanted}.") from None


def _located(value: Any, home: Path) -> Any:
    """A path is relative to the home, as in `vero.toml`, wherever the server was started."""
    if isinstance(value, list):
        return [_located(each, home) for each in value]
    # `Path.exists` raises on a name that is too long.
    return str(home / value) if os.path.exists(home / value.partition("@")[0]) else value  # noqa: PTH110


def _field_of(error: VeroError, flags: dict[str, Flag], given: dict[str, Any]) -> str | None:
    """By the flag that would fix it, by its code, by a value that it quotes, or else by a flag that it names."""
    names = {each.flag: each.name for each in flags.values()}
    values = [
        (name, text)
        for name, value in given.items()
        for text in (value if isinstance(value, list) else [value])
        if isinstance(text, str) and name in flags and not flags[name].choices and text != "auto"
    ]
    candidates = [
        *(names.get(hint.flag or "") for hint in error.hints),
        _FIELD_OF_CODE.get(error.code),
        *(
            name
            for name, text in sorted(values, key=lambda pair: -len(pair[1]))
            if re.search(rf"(?<![\w-]){re.escape(text)}(?![\w-])", error.message)
        ),
        *map(names.get, re.findall(r"--[a-z-]+[a-z]", error.message)),
    ]
    return next((name for name in candidates if name in flags), None)
