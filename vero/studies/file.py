"""A study file, as its author writes it."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from vero.records.frozen import Frozen
from vero.records.settings import BudgetLimit, CampaignSettings, Effort, Price, RunSettings, split_price
from vero.records.suite import SplitChoice
from vero.system.config import read_toml, validate
from vero.system.errors import VeroError, suggest
from vero.system.home import content_folder


class _Entry(Frozen):
    """A table, or just the text of its main key."""

    main_key: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, entry: object) -> object:
        return {cls.main_key: entry} if isinstance(entry, str) else entry


class OptimizerEntry(_Entry):
    main_key = "optimizer"

    optimizer: str | Annotated[tuple[str, ...], Field(min_length=1)]
    """Several work together, in each of the cell's campaigns."""
    name: str | None = None
    model: str | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)


class SuiteEntry(_Entry):
    main_key = "suite"

    suite: str
    agent: str | None = None
    """In place of the study's agents."""
    settings: RunSettings = RunSettings()


class ModelEntry(_Entry):
    main_key = "model"

    model: str
    price: Annotated[Price | None, BeforeValidator(split_price)] = None


class Transfer(Frozen):
    models: tuple[ModelEntry, ...] = ()
    suites: tuple[SuiteEntry, ...] = ()

    @field_validator("suites")
    @classmethod
    def _name_no_agent(cls, suites: tuple[SuiteEntry, ...]) -> tuple[SuiteEntry, ...]:
        if any(entry.agent for entry in suites):
            raise ValueError("the winners are the agents here, so leave `agent` out")
        return suites


class Rules(CampaignSettings):
    """`budgets` may give the budget instead."""

    budget: int | None = Field(None, ge=1, le=100_000)  # type: ignore[assignment]
    holdout: Literal["all", "winner"] = "winner"


def _evaluations(budget: object) -> object:
    return f"evaluations={budget}" if isinstance(budget, int | float) or str(budget).isdigit() else budget


class StudyFile(Frozen):
    title: str | None = None
    max_cost: float | None = Field(None, gt=0, le=1e9)
    repeats: int = Field(1, ge=1, le=1000)
    suites: tuple[SuiteEntry, ...] = Field(min_length=1)
    agents: tuple[str, ...] = ()
    optimizers: tuple[OptimizerEntry, ...] = ()
    templates: tuple[str, ...] = ()
    budgets: tuple[Annotated[BudgetLimit, BeforeValidator(_evaluations)], ...] = ()
    models: tuple[ModelEntry, ...] = ()
    efforts: tuple[Effort, ...] = ()
    split: SplitChoice = "all"
    task: tuple[str | int, ...] | None = Field(None, min_length=1)
    settings: RunSettings = RunSettings()
    campaign: Rules = Rules()
    transfer: Transfer = Transfer()

    @model_validator(mode="before")
    @classmethod
    def _task_may_be_a_setting(cls, file: Any) -> Any:
        """It is a flag of `vero run`, so it is looked for under [settings] too."""
        settings = file.get("settings") if isinstance(file, dict) else None
        if not isinstance(settings, dict) or "task" not in settings or "task" in file:
            return file
        others = {name: value for name, value in settings.items() if name != "task"}
        return file | {"task": settings["task"], "settings": others}

    @field_validator(
        "suites", "agents", "optimizers", "templates", "budgets", "models", "efforts", "task", mode="before"
    )
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @model_validator(mode="after")
    def _is_one_kind(self) -> "StudyFile":
        if self.campaign.continues and (self.agents or any(entry.agent for entry in self.suites)):
            raise ValueError("with 'from' the agent is that campaign's winner, so leave the agents out")
        if not (self.agents or self.campaign.continues or all(entry.agent for entry in self.suites)):
            raise ValueError("'agents' is missing")
        given = self.model_fields_set
        if self.optimizers and "split" in given:
            raise ValueError("'split' is for plain experiments; a campaign uses all three")
        if self.optimizers and self.task:
            raise ValueError("'task' is for plain experiments; a campaign uses whole splits")
        if not self.optimizers and (stray := given & {"templates", "budgets", "campaign", "transfer"}):
            raise ValueError(f"'{min(stray)}' is for campaigns, and there are no 'optimizers'")
        counted = self.budgets and all(is_evaluations(budget) for budget in self.budgets)
        if self.optimizers and not (self.campaign.budget or counted):
            raise ValueError("give a budget of evaluations: budgets = [8], or budget = 8 under [campaign]")
        every = (self.settings, *(entry.settings for entry in (*self.suites, *self.transfer.suites)))
        if any(settings.only_missing or settings.reuse_calls for settings in every):
            raise ValueError("only_missing and reuse_calls would make cells copies of each other")
        return self


def is_evaluations(budget: BudgetLimit) -> bool:
    return budget.resource == "evaluations" and not budget.split


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((content_folder("optimizers") / "studies").glob("*.toml"))}


def read_study(name: str) -> tuple[StudyFile, Path]:
    """A shipped study by its name, or a file by its path."""
    shipped = shipped_studies()
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        known = [*shipped, *map(str, path.parent.glob("*.toml"))]
        raise VeroError(f"There is no study file '{name}'. {suggest(name, known)}", "not_found")
    return validate(StudyFile, read_toml(path), name), path.resolve()
