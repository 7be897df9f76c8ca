"""Model calls: who may make them, and what is kept of each."""

from typing import Literal

from pydantic import Field, JsonValue

from vero.records.frozen import Frozen
from vero.records.settings import ModelChoice, Price
from vero.records.suite import Split

Role = Literal["agent", "judge", "user", "optimizer"]
"""On whose behalf a call is made; `user` is a suite's simulated user."""

ABANDONED = 499
"""The status of a call whose caller had gone before the reply came."""
REPLAY_SPEED = 20
"""How many times faster a trial's time runs while it waits for a reused call."""


class Payer(Frozen):
    """The ledger accounts that some work is charged to."""

    owners: tuple[str, ...] = ()
    """Ids of the experiment, campaign or study whose budgets all apply."""
    split: Split | None = None
    final: bool = False
    """Final scoring, which may spend the reserve."""
    capped_by_dollars_only: bool = False
    """Work that the optimizer did not ask for, such as the baseline, uses none of its other budgets."""


class Grant(Frozen):
    """What one gateway key is good for: one trial, or one optimizer's run."""

    role: Literal["agent", "optimizer"] = "agent"
    model: ModelChoice | None
    allowed: tuple[ModelChoice, ...] = ()
    """Further models, each of which answers the requests that name it."""
    embedding: ModelChoice | None = None
    transcription: ModelChoice | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    """By name, for an embedding model that the caller chooses."""
    judge: ModelChoice | None = None
    payer: Payer = Payer()
    campaign: int | None = None
    experiment: int | None = None
    split: Split | None = None
    task_id: str | None = None
    task_digest: str | None = None
    attempt: int | None = None
    max_cost: float | None = None
    max_calls: int | None = None
    reuse_scope: str | None = None
    """Calls are reused only among grants with the same scope; None reuses none."""
    replay: bool = True
    """If False, it reuses no call, but later grants of the scope may still reuse its calls."""


class Exchange(Frozen):
    """The artifact of a call, in the wire format that the caller used."""

    api: Literal["chat", "messages", "responses", "embeddings", "transcriptions", "speech", "realtime"]
    request: dict[str, JsonValue]
    response: dict[str, JsonValue] | None = None
    """The whole reply; a stream is put back together."""
    error: str | None = None
    notices: tuple[str, ...] = ()
    """What vero changed in the request before it was sent."""
    requested_model: str | None = None
    """The name that the caller gave. The call's row has the model that answered."""
    first_token: float | None = None
    """Seconds until the first token, if the provider streamed its reply."""


class Spend(Frozen):
    calls: int
    reused_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """Money spent. None if any call's price is unknown."""
    cost_without_reuse_usd: float | None
    estimated: bool
    """Some call was cut short or lost in flight, so its cost is an estimate."""


class Rate(Frozen):
    """What one scored trial used, on average, counting reused calls as if they were paid for."""

    trials: int
    dollars: float | None
    input_tokens: float
    output_tokens: float
    seconds: float
    room: float
    """The dollars that must be free under a cap for the largest of their calls to go through."""
