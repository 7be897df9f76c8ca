"""The protocol that an optimizer's driver implements, what a driver is given, and the options that drivers share."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, field_validator

from vero.campaign.shares import team_of
from vero.drivers.instructions import DEFAULT_TEMPLATE, shipped_templates
from vero.engine.plan import Plan
from vero.gateway.models import canonical
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.records.settings import Effort, ModelChoice, Price, RunSettings, split_price
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.toolsets.catalog import Observe
from vero.toolsets.toolbox import Toolbox

PROGRAM = re.compile(r"""\s*(?:(?:python[\d.]*|sh|bash|node)\s+)?(?P<word>"[^"]+"|'[^']+'|[^\s;&|<>]+)""")
"""The program that a command starts with, or the script that it hands to an interpreter."""


class ModelOptions(Frozen):
    """Of an optimizer that may call a model."""

    max_steps: PositiveInt = 300
    """Model calls, over all of a campaign's resumes."""
    max_cost: PositiveFloat | None = None
    timeout: PositiveFloat = 6 * 3600
    idle_timeout: PositiveFloat = 1800
    price: Price | None = None
    effort: Effort | None = None

    _split_price = field_validator("price", mode="before")(split_price)

    def model(self, name: str | None, settings: RunSettings) -> ModelChoice | None:
        """The optimizer's own model, or else the agent's."""
        if not (name := canonical(name) if name else settings.model):
            return None
        price = self.price or settings.prices.get(name)
        return ModelChoice(name=name, effort=self.effort, price=price)


class CodingOptions(ModelOptions):
    """Of an optimizer that reads instructions and uses tools."""

    template: str = DEFAULT_TEMPLATE
    observe: Observe = "tools"
    toolsets: tuple[str, ...] = ()
    web: bool = False

    @property
    def enabled(self) -> tuple[str, ...]:
        """The optional toolsets that it gets."""
        return (*self.toolsets, *(["web"] if self.web else []))


def with_absolute_paths(options: Mapping[str, JsonValue], base: Path) -> dict[str, JsonValue]:
    """The options with their paths made absolute from `base`, so that a campaign can be resumed from any folder."""

    def absolute(path: object) -> str:
        return str((base / Path(str(path)).expanduser()).resolve())

    result = dict(options)
    if isinstance(name := options.get("template"), str) and name not in shipped_templates():
        result["template"] = absolute(name)
    if isinstance(client := options.get("client"), str) and "/" in client:
        result["client"] = absolute(client)
    if isinstance(mounts := options.get("mounts"), list):
        result["mounts"] = [absolute(path) for path in mounts]
    if isinstance(command := options.get("command"), str) and (found := PROGRAM.match(command)):
        script = absolute(found["word"].strip("'\""))
        if Path(script).is_file():
            result["command"] = command[: found.start("word")] + shlex.quote(script) + command[found.end() :]
    return result


class Optimizer(Frozen):
    """A named configuration: a file in optimizers/, or one of the user's own."""

    name: str
    driver: str
    description: str = ""
    model: str | None = None
    resources_only: bool = False
    """The campaign then takes no edit but to the agent's declared resources."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The driver's own, which it checks when it is built."""
    source: str | None = None
    """What `--optimizer` takes to load it: a shipped optimizer's name, or the path of the user's file."""


@dataclass(frozen=True)
class Assignment:
    """An optimizer learns from `toolbox` and `worktree` alone; `store` is for its driver's own records."""

    store: Store
    campaign: Campaign
    worktree: Path
    toolbox: Toolbox
    progress: Progress

    @property
    def start(self) -> str:
        """The commit at which the worktree began: the baseline, or in a later round one of the best so far."""
        member = self.store.member
        return (
            team_of(self.store, self.campaign).member(member).start
            if member
            else self.campaign.baseline.commit
        )

    @property
    def seed(self) -> int:
        """Differs among the copies of one optimizer and among rounds, so that each can try something else."""
        if not self.store.member:
            return 0
        team = team_of(self.store, self.campaign)
        return team.member(self.store.member).seed + (team.round - 1) * len(team.members)


class Driver(Protocol):
    """Built from an `Optimizer`. One that runs an optimizer outside vero's sandbox says so in `isolated`."""

    @property
    def isolated(self) -> bool: ...

    async def check(self, store: Store, plan: Plan) -> None:
        """Refuses, before anything is spent, a campaign that it could not carry out."""

    async def run(self, assignment: Assignment) -> None:
        """Works until it is done or the budget is spent. After a crash it is called again, to resume.

        As one of several it is called once in each round, and its budget is its share of that round.
        """
