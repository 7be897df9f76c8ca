"""How an experiment or a campaign is to be run, parsed once at the edge."""

import calendar
import datetime
import re
from enum import Enum, auto
from typing import Annotated, Literal

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vero.records.agent import Entry, Route
from vero.records.allowlist import Allowlist
from vero.records.frozen import Frozen
from vero.records.goal import Goal
from vero.records.variables import SecretNames

Effort = Literal["low", "medium", "high", "extra-high"]
Price = tuple[NonNegativeFloat, NonNegativeFloat]
"""Dollars per million tokens, in and out."""

DEFAULT_TIMEOUT = 300.0
MOST_OPTIMIZERS = 32
Attempts = Annotated[int, Field(ge=1, le=1000)]
MAX_ATTEMPTS = 5
"""At each task, when scoring until decided. A higher `repeat` still holds."""

_AMOUNT = r"(\d{1,9}(?:\.\d*)?(?:e-\d+)?|\.\d+)"
_MODEL_PRICE = re.compile(rf"(\S.*?) *= *{_AMOUNT} *, *{_AMOUNT}")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_RESOURCES = {"cost": "dollars", "time": "seconds"}
"""The words of --max-cost and --max-time."""


def _seconds(duration: object) -> object:
    if not isinstance(duration, str):
        return duration
    if not (found := re.fullmatch(r"(\d*\.?\d+) ?([smhd]?)", duration.strip().lower())):
        raise ValueError("must be a time such as 90, 45m or 1.5h")
    return float(found[1]) * _SECONDS_IN[found[2]]


def _last_day(date: object) -> object:
    """Makers give a model's cutoff as a month, all of which it may have seen."""
    if isinstance(date, str) and (month := re.fullmatch(r"(\d{4})-(\d\d)", date)):
        return f"{date}-{calendar.monthrange(int(month[1]), int(month[2]))[1]}"
    return date


LastDay = Annotated[
    datetime.date | None, BeforeValidator(_last_day), PlainSerializer(str, when_used="unless-none")
]


class BudgetLimit(Frozen):
    """A cap on one resource, in all or on one split. It may be given as text: `train.evaluations=4`."""

    resource: Literal["evaluations", "trials", "tokens", "dollars", "seconds"]
    split: Literal["train", "validation"] | None = None
    amount: NonNegativeFloat = Field(le=1e12)

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, limit: object) -> object:
        if not isinstance(limit, str):
            return limit
        if not (found := re.fullmatch(r"(?:([a-z]+)[._])?([a-z]+) ?= ?(.+)", limit.strip().lower())):
            raise ValueError("must be [SPLIT.]RESOURCE=AMOUNT, such as train.evaluations=4 or dollars=5")
        resource = _RESOURCES.get(found[2], found[2])
        amount = _seconds(found[3]) if resource == "seconds" else found[3]
        return {"split": found[1], "resource": resource, "amount": amount}


def split_price(price: object) -> object:
    if isinstance(price, str) and price.count(",") != 1:
        raise ValueError("must be IN,OUT in dollars per million tokens, such as 0.15,0.60")
    return price.split(",") if isinstance(price, str) else price


class ModelChoice(Frozen):
    """A model as the user named it, with the settings that the gateway pins."""

    name: str
    effort: Effort | None = None
    price: Price | None = None


class Limits(Frozen):
    """What one sandbox may use."""

    memory_mb: PositiveInt = 2048
    disk_mb: PositiveInt = 1024
    processes: PositiveInt = 256
    output_bytes: PositiveInt = 1_000_000
    cpus: PositiveFloat | None = None


class Binds(Enum):
    """The input of a score that a run setting is part of. Scores with different inputs are not comparable."""

    MODEL = auto()
    """It changes what the agent's model replies."""
    SCORER = auto()
    """It changes how a stored output is graded, so `vero regrade` can apply it without running the agent."""
    ENVIRONMENT = auto()
    """It changes what the agent can do or use while it runs."""
    COMMAND = auto()
    """It changes how the agent is started."""
    NOTHING = auto()
    """It decides only which trials run, how fast or at what cost, and cannot change a trial's score."""


class RunSettings(Frozen):
    """The flags that `run`, `optimize` and `campaign start` share. Each must declare what it `Binds`."""

    command: Annotated[str | None, Binds.COMMAND] = None
    entry: Annotated[Entry | None, Binds.NOTHING] = None
    route: Annotated[Route | None, Binds.NOTHING] = None
    """Each of these two replaces the agent's own, and a score is bound to that."""
    model: Annotated[str | None, Binds.MODEL] = None
    effort: Annotated[Effort | None, Binds.MODEL] = None
    price: Annotated[Price | None, Binds.NOTHING] = None
    allow_model: Annotated[tuple[str, ...], Binds.MODEL] = ()
    embedding_model: Annotated[str | None, Binds.MODEL] = None
    transcription_model: Annotated[str | None, Binds.MODEL] = None
    model_price: Annotated[tuple[str, ...], Binds.NOTHING] = ()
    """Each is `MODEL=IN,OUT`."""
    scorer: Annotated[str | None, Binds.SCORER] = None
    judge_model: Annotated[str | None, Binds.SCORER] = None
    no_judges: Annotated[bool, Binds.SCORER] = False
    limit: Annotated[PositiveInt | None, Binds.NOTHING] = None
    repeat: Annotated[int, Binds.NOTHING] = Field(1, ge=1, le=1000)
    concurrency: Annotated[int | None, Binds.NOTHING] = Field(None, ge=1, le=10_000)
    timeout: Annotated[PositiveFloat | None, Binds.ENVIRONMENT] = None
    """Seconds for the agent. Unset, a task's own limit holds, or else DEFAULT_TIMEOUT."""
    memory: Annotated[PositiveInt | None, Binds.ENVIRONMENT] = None
    disk: Annotated[PositiveInt | None, Binds.ENVIRONMENT] = None
    sandbox: Annotated[str, Binds.ENVIRONMENT] = "auto"
    image: Annotated[str | None, Binds.ENVIRONMENT] = None
    no_warm: Annotated[bool, Binds.NOTHING] = False
    network: Annotated[bool, Binds.ENVIRONMENT] = False
    allow_host: Annotated[tuple[str, ...], Binds.ENVIRONMENT] = ()
    env: Annotated[SecretNames, Binds.ENVIRONMENT] = ()
    """Variables of the host that the agent gets. Their values are never stored, so a score is bound to the names."""
    executor: Annotated[str, Binds.NOTHING] = "local"
    max_cost: Annotated[float | None, Binds.NOTHING] = Field(None, gt=0, le=1e9)
    max_trials: Annotated[int | None, Binds.NOTHING] = Field(None, gt=0, le=10**12)
    max_tokens: Annotated[int | None, Binds.NOTHING] = Field(None, gt=0, le=10**12)
    max_time: Annotated[float | None, Field(gt=0, le=1e12), BeforeValidator(_seconds), Binds.NOTHING] = None
    max_trial_cost: Annotated[PositiveFloat | None, Binds.ENVIRONMENT] = None
    reuse_calls: Annotated[bool, Binds.NOTHING] = False
    only_missing: Annotated[bool, Binds.NOTHING] = False
    cutoff: Annotated[LastDay, Binds.NOTHING] = None
    """The end of the model's training data. A public task that is dated later is not contaminated."""

    _split_price = field_validator("price", mode="before")(split_price)

    @field_validator("allow_host")
    @classmethod
    def _are_hosts(cls, hosts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        Allowlist.parse(hosts, with_ports=True)
        if hosts and info.data.get("network"):
            raise ValueError("--network opens every host, so give either it or --allow-host")
        return hosts

    @field_validator("model_price")
    @classmethod
    def _are_prices(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_MODEL_PRICE.fullmatch, entries)):
            raise ValueError(
                "must be MODEL=IN,OUT in dollars per million tokens, such as openai/small=0.15,0.60"
            )
        return entries

    @property
    def prices(self) -> dict[str, Price]:
        """Those that the user gave, by model."""
        found = filter(None, map(_MODEL_PRICE.fullmatch, self.model_price))
        own = {self.model: self.price} if self.model and self.price else {}
        return {parts[1]: (float(parts[2]), float(parts[3])) for parts in found} | own

    def _choice(self, name: str, effort: Effort | None = None) -> ModelChoice:
        return ModelChoice(name=name, effort=effort, price=self.prices.get(name))

    @property
    def agent_model(self) -> ModelChoice | None:
        return self._choice(self.model, self.effort) if self.model else None

    @property
    def allowed_models(self) -> tuple[ModelChoice, ...]:
        """`effort` is for the agent's main model alone."""
        return tuple(map(self._choice, self.allow_model))

    @property
    def embedder(self) -> ModelChoice | None:
        return self._choice(self.embedding_model) if self.embedding_model else None

    @property
    def transcriber(self) -> ModelChoice | None:
        return self._choice(self.transcription_model) if self.transcription_model else None

    @property
    def model_names(self) -> list[str]:
        """Every model that these settings name."""
        names = (
            self.model,
            *self.allow_model,
            self.embedding_model,
            self.transcription_model,
            self.judge_model,
        )
        return list(dict.fromkeys(filter(None, names)))

    @property
    def judge(self) -> ModelChoice | None:
        """The model for judges and simulated users: the agent's own unless another is named."""
        name = self.judge_model or self.model
        return self._choice(name) if name else None

    @property
    def caps(self) -> list[BudgetLimit]:
        given = {
            "dollars": self.max_cost,
            "trials": self.max_trials,
            "tokens": self.max_tokens,
            "seconds": self.max_time,
        }
        return [BudgetLimit.model_validate({"resource": name, "amount": n}) for name, n in given.items() if n]

    def limits(self, task_limits: Limits | None = None) -> Limits:
        """The user's limits where they gave any, over a task's own, over the defaults."""
        given = {"memory_mb": self.memory, "disk_mb": self.disk}
        return (task_limits or Limits()).model_copy(update={k: v for k, v in given.items() if v})


class CampaignSettings(Goal):
    budget: int = Field(ge=1, le=100_000)
    """Evaluations: one commit on one split."""
    limits: tuple[BudgetLimit, ...] = ()
    """Further caps, beside those of `RunSettings`."""
    probes: int = Field(5, ge=0, le=1000)
    """Runs on a few train tasks that use no evaluation."""
    hide_budget: bool = False
    holdout: Literal["all", "winner"] = "all"
    racing: bool = True
    reuse: bool = True
    until_decided: bool = False
    max_attempts: Attempts = MAX_ATTEMPTS
    parallel: int = Field(1, ge=1, le=MOST_OPTIMIZERS)
    """How many of each optimizer work at once."""
    continues: str | None = Field(None, validation_alias=AliasChoices("continues", "from", "from_"))
    """`--from`: the campaign whose winner is the baseline."""

    def caps(self, settings: RunSettings) -> list[BudgetLimit]:
        """Every cap of the campaign. Of two on the same thing, the lower holds."""
        lowest: dict[object, BudgetLimit] = {}
        for cap in (BudgetLimit(resource="evaluations", amount=self.budget), *settings.caps, *self.limits):
            key = cap.resource, cap.split
            lowest[key] = min(lowest.get(key, cap), cap, key=lambda limit: limit.amount)
        return list(lowest.values())
