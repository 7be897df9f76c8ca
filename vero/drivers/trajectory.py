"""An optimizer's trajectory: what it said and did, step by step, beside the commits that it made."""

from pydantic import JsonValue

from vero.campaign.holdout import HOLDOUT_STEP
from vero.campaign.inheritance import INHERITED
from vero.gateway.transcript import Transcript, reply_turns
from vero.records.call import Exchange
from vero.records.frozen import Frozen
from vero.store.store import Store
from vero.store.tables import Campaign, Step
from vero.system.text import clip

CONTEXT = "context"
"""The kind of step that the built-in agent keeps only to resume from. It repeats what others hold."""


class TrajectoryStep(Frozen):
    number: int
    time: float
    kind: str
    title: str
    commit: str | None
    content: JsonValue
    optimizer: str | None = None
    round: int | None = None
    """These two are set in a campaign with several optimizers."""


def trajectory(store: Store, campaign: Campaign) -> list[TrajectoryStep]:
    """It holds only what the optimizer itself saw, so it needs no unsealing."""
    steps = [
        step
        for step in store.steps.find(campaign_id=campaign.id)
        if step.kind not in (CONTEXT, HOLDOUT_STEP, INHERITED)
    ]
    return [
        TrajectoryStep(
            number=number,
            time=step.created_at,
            kind=step.kind,
            title=step.title,
            commit=step.commit,
            optimizer=step.member,
            round=step.round,
            content=store.artifacts.get_json(step.artifact) if step.artifact else None,
        )
        for number, step in enumerate(sorted(steps, key=lambda step: step.created_at), 1)
    ]


def record(
    store: Store, campaign_id: int, kind: str, title: str, content: object = None, when: float | None = None
) -> None:
    step = Step(
        campaign_id=campaign_id,
        kind=kind,
        title=clip(" ".join(store.artifacts.clean(title).split()), 300),
        artifact=None if content is None else store.artifacts.put(content),
    )
    step.created_at = when or step.created_at
    store.steps.add(step)


class CallRecorder:
    """Adds a program's model calls to the trajectory from the gateway's record, which the program cannot forge."""

    def __init__(self, store: Store, campaign_id: int, run: str) -> None:
        self._store, self._campaign_id, self._run = store, campaign_id, run
        self._recorded: set[int] = set()
        self._transcript = Transcript()

    def catch_up(self) -> None:
        ended = {row.id for row in self._store.calls.columns("id", "status", run=self._run) if row.status}
        for call in self._store.calls.find(id=ended - self._recorded):
            self._recorded.add(call.id)
            if call.artifact:
                title, content = _turn_of(
                    self._store.artifacts.get(call.artifact, Exchange), self._transcript
                )
                record(self._store, self._campaign_id, "model", title, content, call.created_at)


def _turn_of(exchange: Exchange, transcript: Transcript) -> tuple[str, object]:
    said = reply_turns(exchange)
    asked = transcript.turns(exchange.model_copy(update={"response": None}))
    last = max((index for index, turn in enumerate(asked) if turn.role == "assistant"), default=-1)
    words = [word for turn in said for word in (turn.text, *(call.name for call in turn.tool_calls))]
    content = {
        "heard": [turn.model_dump(exclude_defaults=True) for turn in asked[last + 1 :]],
        "said": [turn.model_dump(exclude_defaults=True) for turn in said],
    }
    return exchange.error or " ".join(words), content
