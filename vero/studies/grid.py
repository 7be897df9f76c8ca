"""Expands a study file into its cells. It reads no data, and needs no key or client."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from vero.drivers.instructions import shipped_templates
from vero.drivers.protocol import CodingOptions, Optimizer, with_absolute_paths
from vero.drivers.registry import as_team, load_optimizers, make_driver, members_of, shipped_optimizers
from vero.gateway.models import canonical, with_canonical_names
from vero.records.agent import ORACLE, STORED
from vero.records.frozen import Frozen, digest
from vero.records.settings import BudgetLimit, CampaignSettings, RunSettings
from vero.records.suite import SplitChoice
from vero.studies.file import ModelEntry, OptimizerEntry, StudyFile, SuiteEntry, is_evaluations, read_study
from vero.suites.catalogue import HUGGING_FACE, built_in_names, find_entry, no_such_suite
from vero.system.config import validate
from vero.system.errors import VeroError, suggest
from vero.system.home import content_folder
from vero.versioning.source import locate_agent

MAX_CELLS = 2_000


class GridCoordinates(Frozen):
    """A point of the grid, in the file's own words. Its cells are its repeats."""

    agent: str
    suite: str
    model: str | None
    effort: str | None
    optimizer: str | None = None
    template: str | None = None
    budget: str | None = None

    @property
    def target(self) -> str:
        """What is improved."""
        return ", ".join(filter(None, (f"{self.agent} on {self.suite}", self.model, self.effort)))

    @property
    def method(self) -> str:
        return ", ".join(filter(None, (self.optimizer, self.template)))

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.target, self.method, self.budget and f"budget {self.budget}")))


class Setting(Frozen):
    """A suite, and how to run an agent on it."""

    name: str
    suite: str
    settings: RunSettings

    @property
    def key(self) -> str:
        return digest(self.suite, self.settings.model_dump(exclude={"concurrency"}, exclude_defaults=True))


class Cell(Frozen):
    key: str
    """Covers all that its result depends on, so that an edited file keeps the cells that it did not touch."""
    place: GridCoordinates
    repeat: int
    agent: str
    setting: Setting
    split: SplitChoice
    optimizer: Optimizer | None
    rules: CampaignSettings | None
    transfers: tuple[Setting, ...]
    task: tuple[str, ...] | None = None
    """The ids of the only tasks to run."""

    @property
    def label(self) -> str:
        return f"{self.place.label}, repeat {self.repeat}"

    def with_key(self) -> "Cell":
        parts = [
            part and part.model_dump(exclude_defaults=True, exclude={"name", "description", "source"})
            for part in (self.optimizer, self.rules)
        ]
        key = digest(self.agent, self.setting.key, self.split, parts, self.repeat, *self.task or ())
        return self.model_copy(update={"key": key[:16]})


class Grid(Frozen):
    title: str
    source: str
    """What finds the file again from any folder: a shipped study's name, or an absolute path."""
    max_cost: float | None
    cells: tuple[Cell, ...]


def load_grid(name: str) -> Grid:
    file, path = read_study(name)
    axes = file.suites, file.agents, file.optimizers, file.templates, file.budgets, file.models, file.efforts
    if file.repeats * math.prod(len(axis) or 1 for axis in axes) > MAX_CELLS:
        raise VeroError(f"{name} is past the limit of {MAX_CELLS:,} cells. Split it.", "bad_config")
    try:
        cells = tuple(_cells(file, path.parent))
    except VeroError as error:
        raise VeroError(f"{name}: {error.message}", error.code) from None
    (twin, _), count = Counter((cell.place, cell.repeat) for cell in cells).most_common(1)[0]
    if count > 1 or len({cell.key for cell in cells}) < len(cells):
        which = f" ({twin.label})" if count > 1 else ""
        fix = "Remove one, or give optimizers that differ each a `name`."
        raise VeroError(f"{name} lists the same cell twice{which}. {fix}", "bad_config")
    source = path.stem if path.is_relative_to(content_folder("optimizers")) else str(path)
    return Grid(title=file.title or path.stem, source=source, max_cost=file.max_cost, cells=cells)


def _cells(file: StudyFile, base: Path) -> Iterator[Cell]:
    """Repeat by repeat, so that a study that is cut short has covered its grid evenly."""
    methods: list[tuple[Optimizer | None, str | None]] = [
        method for entry in file.optimizers for method in _methods(entry, file.templates, base)
    ]
    targets = list(_targets(file, base))
    task = tuple(sorted(set(map(str, file.task)))) if file.task else None
    for repeat, target, method, budget in product(
        range(1, file.repeats + 1), targets, methods or [(None, None)], file.budgets or [None]
    ):
        (name, agent, setting, transfers), (optimizer, template) = target, method
        rules = _rules(file, budget) if optimizer else None
        yield Cell(
            key="",
            place=GridCoordinates(
                agent=name,
                suite=setting.name,
                model=setting.settings.model,
                effort=setting.settings.effort,
                optimizer=optimizer.name if optimizer else None,
                template=template,
                budget=_budget_name(budget, rules),
            ),
            repeat=repeat,
            agent=agent,
            setting=setting,
            split=file.split,
            optimizer=optimizer,
            rules=rules,
            transfers=transfers,
            task=task,
        ).with_key()


def _targets(file: StudyFile, base: Path) -> Iterator[tuple[str, str, Setting, tuple[Setting, ...]]]:
    for entry, model, effort in product(file.suites, file.models or [None], file.efforts or [None]):
        axes = (model.model_dump(exclude_none=True) if model else {}) | ({"effort": effort} if effort else {})
        own = _setting(file, entry, axes, base)
        others = [_setting(file, other, axes, base) for other in file.transfer.suites]
        others = [other for other in others if other.suite != own.suite]
        others += [
            _on_model(own, other)
            for other in file.transfer.models
            if canonical(other.model) != own.settings.model
        ]
        if earlier := file.campaign.continues:
            yield f"the winner of {earlier}", earlier, own, tuple(others)
        for agent in [entry.agent] if entry.agent else file.agents:
            yield agent, _agent(agent, base), own, tuple(others)


def _setting(file: StudyFile, entry: SuiteEntry, axes: dict[str, Any], base: Path) -> Setting:
    given = (
        file.settings.model_dump(exclude_unset=True) | entry.settings.model_dump(exclude_unset=True) | axes
    )
    return Setting(
        name=entry.suite,
        suite=_suite(entry.suite, base),
        settings=with_canonical_names(validate(RunSettings, given, "settings")),
    )


def _on_model(setting: Setting, other: ModelEntry) -> Setting:
    changes = {"model": canonical(other.model), "price": other.price}
    return setting.model_copy(update={"settings": setting.settings.model_copy(update=changes)})


def _suite(name: str, base: Path) -> str:
    path = base / Path(name).expanduser()
    built_in = name in built_in_names() or (name.partition("/")[0] in built_in_names() and not path.exists())
    if (built_in or name.startswith(HUGGING_FACE)) and find_entry(name):
        return name
    if not path.exists():
        raise no_such_suite(str(path) if path.suffix or "/" in name else name)
    return str(path)


def _agent(name: str, base: Path) -> str:
    path = base / Path(name).expanduser()
    if name == ORACLE or name.startswith(STORED):
        return name
    if path.exists() or "@" in name or "/" in name:
        locate_agent(str(path))
        return str(path)
    if not locate_agent(name)[2]:
        raise VeroError(f"There is no folder '{name}' beside the study file.", "not_found")
    return name


def _methods(
    entry: OptimizerEntry, templates: tuple[str, ...], base: Path
) -> Iterator[tuple[Optimizer, str | None]]:
    """An optimizer that reads no instructions, or names its own, is not multiplied by the templates."""
    sources = [
        str(base / Path(name).expanduser())
        if name not in shipped_optimizers() and name.endswith(".toml")
        else name
        for name in ([entry.optimizer] if isinstance(entry.optimizer, str) else entry.optimizer)
    ]
    members = members_of(load_optimizers(sources, entry.model, entry.options, base))
    instructed = any(map(_is_instructed, members))
    for template in templates if templates and instructed and "template" not in entry.options else [None]:
        found = as_team([_with_template(each, template, base) for each in members])
        yield found.model_copy(update={"name": entry.name or found.name}), template


def _is_instructed(optimizer: Optimizer) -> bool:
    return isinstance(getattr(make_driver(optimizer), "options", None), CodingOptions)


def _with_template(optimizer: Optimizer, template: str | None, base: Path) -> Optimizer:
    given = {"template": template} if _is_instructed(optimizer) and template else {}
    options = optimizer.options | with_absolute_paths(given, base)
    chosen, shipped = options.get("template"), shipped_templates()
    if isinstance(chosen, str) and chosen not in shipped and not Path(chosen).is_file():
        raise VeroError(
            f"There is no template {chosen}. {suggest(Path(chosen).name, shipped)}", "bad_template"
        )
    return optimizer.model_copy(update={"options": options})


def _rules(file: StudyFile, budget: BudgetLimit | None) -> CampaignSettings:
    values = dict(file.campaign)
    if budget and is_evaluations(budget):
        values["budget"] = budget.amount
    elif budget:
        values["limits"] += (budget,)
    return validate(CampaignSettings, values, "budgets")


def _budget_name(budget: BudgetLimit | None, rules: CampaignSettings | None) -> str | None:
    if budget and not is_evaluations(budget):
        return " ".join(filter(None, (f"{budget.amount:g}", budget.split, budget.resource)))
    return str(rules.budget) if rules else None
