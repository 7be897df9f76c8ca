"""The optimizers of a campaign that has several, and the earlier campaign that one continues from."""

from typing import Literal

from pydantic import Field, JsonValue

from vero.records.agent import Snapshot
from vero.records.frozen import Frozen

TEAM = "team"
"""The `driver` of several optimizers that are named as one. Their configurations are its option `members`."""
MemberState = Literal["working", "waiting", "done", "failed"]
"""One that is `waiting` has ended its part of a round."""


class Member(Frozen):
    """One of a campaign's optimizers. Amounts are keyed as the budget is: `evaluations`, `train_trials`, `dollars`."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,199}$")
    """Unique in the campaign, and the name of its worktree's folder."""
    optimizer: dict[str, JsonValue] | None = None
    """Its configuration, if vero runs it."""
    seed: int = 0
    """Tells apart the copies of one optimizer."""
    state: MemberState = "working"
    reason: str | None = None
    """Why it last ended."""
    start: str
    """The commit from which it began this round."""
    head: str
    """The newest commit made of its worktree."""
    reset: bool = False
    """Its worktree has yet to be put back to `start`."""
    submitted: str | None = None
    charged: dict[str, float] = Field(default_factory=dict)
    """The evaluations and trials that it has been charged for, in all rounds."""
    before: dict[str, float] = Field(default_factory=dict)
    """What it had used when this round began."""
    share: dict[str, float] = Field(default_factory=dict)
    """What it may use in this round."""


class Team(Frozen):
    members: tuple[Member, ...]
    round: int = 0
    """From 1. It is 0 until the baseline is scored."""

    def member(self, name: str) -> Member:
        return next(member for member in self.members if member.name == name)

    def with_member(self, name: str, **changes: object) -> "Team":
        members = (each.model_copy(update=changes) if each.name == name else each for each in self.members)
        return self.model_copy(update={"members": tuple(members)})


class Origin(Frozen):
    """Where a campaign that was started with `--from` came from."""

    uid: str
    """Of the campaign whose winner is this one's baseline."""
    first_baseline: Snapshot
    """The baseline of the first campaign in the chain."""
