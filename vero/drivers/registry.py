"""Optimizers by name, and the drivers that run them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from vero.drivers.protocol import Driver, Optimizer, with_absolute_paths
from vero.records.team import TEAM
from vero.system.config import read_toml, validate
from vero.system.errors import VeroError, suggest
from vero.system.home import content_folder
from vero.system.plugins import PluginRegistry

DRIVERS = PluginRegistry(
    "optimizer driver",
    "vero.drivers",
    {
        "claude-code": "vero.drivers.clients:ClaudeCode",
        "codex": "vero.drivers.clients:Codex",
        "coding-agent": "vero.drivers.coding_agent:CodingAgent",
        "command": "vero.drivers.program:CommandDriver",
        "gepa": "vero.drivers.gepa:Gepa",
        "search": "vero.drivers.search:Search",
    },
)


def shipped_optimizers() -> dict[str, Path]:
    return {path.stem: path for path in sorted(content_folder("optimizers").glob("*.toml"))}


def load_optimizer(
    name: str, model: str | None = None, options: Mapping[str, JsonValue] | None = None
) -> Optimizer:
    """A shipped optimizer by its name, or a user's own by the path of its TOML file. `options` go over its own."""
    shipped = shipped_optimizers()
    path = shipped.get(name, Path(name))
    if path.suffix != ".toml" or not path.is_file():
        raise VeroError(f"There is no optimizer '{name}'. {suggest(name, shipped)}", "unknown_optimizer")
    found = validate(Optimizer, {"name": path.stem, **read_toml(path)}, str(path))
    merged = with_absolute_paths(found.options, path.parent) | with_absolute_paths(options or {}, Path.cwd())
    source = name if name in shipped else str(path.resolve())
    return found.model_copy(update={"model": model or found.model, "options": merged, "source": source})


def load_optimizers(
    names: Sequence[str],
    model: str | None = None,
    options: Mapping[str, JsonValue] | None = None,
    base: Path = Path(),
) -> Optimizer:
    """As `load_optimizer`, for one or several. Paths in `options` are relative to `base`.

    Of several, each gets those options that it has. `NAME.KEY` is for one alone, and `NAME.model` is its model.
    """
    if len(names) == 1:
        return load_optimizer(names[0], model, with_absolute_paths(options or {}, base))
    members, unused = [], dict(options or {})
    for name in names:
        plain = load_optimizer(name)
        prefix, given = f"{plain.name.replace('-', '_')}.", {}
        for key, value in sorted((options or {}).items(), key=lambda option: "." in option[0]):
            own = key.replace("-", "_").removeprefix(prefix)
            if "." not in own and ("." in key or _has_option(plain, key)):
                given[own] = value
                unused.pop(key, None)
        own_model = given.pop("model", model)
        members.append(
            load_optimizer(name, str(own_model) if own_model else None, with_absolute_paths(given, base))
        )
    if unused:
        raise VeroError(f"None of {', '.join(names)} has the option '{min(unused)}'.", "bad_config")
    return as_team(members)


def _has_option(optimizer: Optimizer, key: str) -> bool:
    """Asks its driver, which checks its options as it is built. The value is wrong for any that it has."""
    try:
        make_driver(optimizer.model_copy(update={"options": optimizer.options | {key: [[]]}}))
    except VeroError as error:
        return f"unknown key '{key}'" not in error.problem
    return True


def as_team(members: Sequence[Optimizer]) -> Optimizer:
    if len(members) == 1:
        return members[0]
    described: list[JsonValue] = [each.model_dump(mode="json", exclude={"description"}) for each in members]
    name = " + ".join(each.name for each in members)
    return Optimizer(name=name, driver=TEAM, options={"members": described})


def members_of(optimizer: Optimizer) -> list[Optimizer]:
    if optimizer.driver == TEAM and isinstance(members := optimizer.options.get("members"), list):
        return [Optimizer.model_validate(each) for each in members]
    return [optimizer]


def make_driver(optimizer: Optimizer) -> Driver:
    driver: Driver = DRIVERS.load(optimizer.driver)(optimizer)
    return driver
