"""What every command shares: groups, common flags, and how a failure is printed."""

import functools
import inspect
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from vero.records.example_models import fill_models
from vero.system.text import host_secrets, printable, redact

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Unseal = Annotated[
    bool, typer.Option("--unseal", help="Look at what an open campaign holds out. Its verdict records this.")
]


class _Group(typer.Typer):
    """A command's help may name the example models, as {model} and the like."""

    def command(self, *args: Any, **options: Any) -> Callable[[Any], Any]:
        register = super().command(*args, **options)

        def decorate(function: Any) -> Any:
            function.__doc__ = function.__doc__ and fill_models(function.__doc__)
            return register(function)

        return decorate


def group(description: str | None = None) -> typer.Typer:
    """Plain help, since loading Rich to draw it would triple the time that `--help` takes."""
    return _Group(
        help=description,
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    )


def shares(**flag_sets: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command each function's parameters as flags, and passes its result under the keyword's name."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = {name: inspect.signature(flags).parameters for name, flags in flag_sets.items()}
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for parameter in (shared[own.name].values() if own.name in shared else [own])
        ]

        @functools.wraps(command)
        def with_shared(**given: Any) -> None:
            built = {
                name: flag_sets[name](**{key: given.pop(key) for key in keys})
                for name, keys in shared.items()
            }
            command(**given, **built)

        with_shared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_shared.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_shared

    return decorate


def without(flags: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A set of flags less one, which a command declares in its own way."""
    fewer, signature = functools.partial(flags), inspect.signature(flags)
    kept = [parameter for parameter in signature.parameters.values() if parameter.name != name]
    fewer.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    return fewer


def fail(code: str, message: str, exit_code: int, as_json: bool = False) -> NoReturn:
    message = redact(message, host_secrets())
    if as_json or "--json" in sys.argv:
        print(json.dumps({"error": {"code": code, "message": message}}))
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)
