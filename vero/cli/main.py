"""The `vero` command, and `vero.toml`, whose keys are defaults for the flags of the same name.

Command modules import no library but Typer at their top, so that `--help` starts fast.
"""

import gc
import sys
from typing import Any

import typer

from vero.cli import (
    campaigns,
    changes,
    checks,
    cleanup,
    demo,
    experiments,
    optimizers,
    reports,
    setup,
    studies,
    suites,
)
from vero.cli.frame import fail, group
from vero.system.collector import collect_less_often
from vero.system.errors import VeroError, suggest
from vero.system.home import Home
from vero.system.signals import stop_on_signals

_NEVER_A_DEFAULT = {"token", "output", "json", "unseal", "version", "args", "commit", "as"}
_COMMANDS_ON_STORED_WORK = {"resume", "rerun", "regrade"}
"""These keep the caps and scorer that were stored, whatever the defaults say."""
_ONLY_FOR_RUNS = {"mine": ("model", "price", "limit")}
"""In the file these are for the agent under test, and this command means something else by them."""
_RANKED_BY = ("commit", "model", "experiment")
"""These values of `by` are for `vero leaderboard`. Any other is a column of the tasks."""
_PATHS = ("agent", "suite", "template")


def read_defaults(root: Any) -> dict[str, Any]:
    """The file as a default map for the command `root` and all below it."""
    home = Home.locate()
    if not home.defaults.is_file():
        return {}
    from vero.system.config import read_toml

    values = {key.replace("_", "-"): value for key, value in read_toml(home.defaults).items()}
    for key in _PATHS:
        # A path in the file is relative to the file, wherever the command is typed.
        if isinstance(name := values.get(key), str) and (home.root / name.partition("@")[0]).exists():
            values[key] = str(home.root / name)
    known: set[str] = set()
    defaults = _for_command(root, values, known)
    for key in values.keys() - known:
        raise VeroError(f"{home.defaults}: unknown key '{key}'. {suggest(key, sorted(known))}", "bad_config")
    # A study file has all its own settings: the default cap of one run must not replace its own.
    defaults.pop("study", None)
    return defaults


def _for_command(command: Any, values: dict[str, Any], known: set[str]) -> dict[str, Any]:
    below = getattr(command, "commands", {})
    defaults: dict[str, Any] = {name: _for_command(sub, values, known) for name, sub in below.items()}
    for parameter in command.params:
        for key in {flag[2:] for flag in parameter.opts if flag.startswith("--")} - _NEVER_A_DEFAULT:
            known.add(key)
            if key == "from" and parameter.name != "continues":
                continue
            if key in _ONLY_FOR_RUNS.get(command.name, ()):
                continue
            if key == "by" and (values.get(key) in _RANKED_BY) != (command.name == "leaderboard"):
                continue
            if key in values and (command.name not in _COMMANDS_ON_STORED_WORK or key == "fail-under"):
                defaults[parameter.name] = _as_flag_value(values[key], parameter.multiple)
    return defaults


def _as_flag_value(value: Any, multiple: bool) -> Any:
    """The value as it would be typed after its flag."""
    items = [
        item if isinstance(item, bool) else str(item)
        for item in (value if isinstance(value, list) else [value])
    ]
    return items if multiple else items[0] if len(items) == 1 else ",".join(map(str, items))


_CTRL_C = 130

app = group(
    """Let a coding agent improve another agent, under a budget, and learn whether the gain is real.

    \b
    Start with:
      vero demo       watch a whole campaign, on a model that needs no key
      vero init       set up an agent and a suite of your own
      vero doctor     check this machine
    """
)
for module in (setup, checks, demo, experiments, changes, campaigns, optimizers, reports, studies, cleanup):
    app.add_typer(module.commands)
app.add_typer(campaigns.campaign, name="campaign")
app.add_typer(studies.study, name="study")
app.add_typer(suites.suites, name="suites")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vero {version('vero-harness')}")
        raise typer.Exit


@app.callback()
def _before(
    context: typer.Context,
    _: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    if "--help" not in sys.argv:
        context.default_map = read_defaults(context.command)


def main() -> None:
    collect_less_often()
    # A task's text may hold letters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    stop_on_signals()
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="vero", standalone_mode=False)
    except VeroError as error:
        fail(error.code, error.message, error.exit_code)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        fail(
            "usage",
            f"{error.format_message()} See `{context.command_path if context else 'vero'} --help`.",
            1,
            as_json=sys.argv[1:2] == ["tool"],
        )
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        fail("io_error", f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 1)
    if status == _CTRL_C:
        fail("stopped", "Stopped. Finished work is kept: see `vero resume` and `vero campaign resume`.", 4)
    gc.freeze()
    sys.exit(status)
