"""Adds up a trial's stored calls for its scorer, so that grading it again sees the same."""

from pydantic_core import from_json

from vero.gateway.transcript import ToolCall, reply_turns
from vero.records.activity import Activity, ToolUse
from vero.records.call import ABANDONED, Exchange, Grant
from vero.store.store import Store
from vero.system.text import well_formed


def recorded_activity(store: Store, grant: Grant, run: str | None) -> Activity:
    """Of the session `run`, or with None, of the one that left the trial's stored output."""
    if run is None:
        key = {"split": grant.split, "task_id": grant.task_id, "attempt": grant.attempt}
        if not (trial := store.trials.one(experiment_id=grant.experiment, **key)):
            return Activity()  # The oracle's.
        run = trial.run
    # What a provider lost, or vero sent again, is not the agent's doing.
    calls = store.calls.find(run=run, role="agent", status=[200, ABANDONED])
    tool_calls, transcript, streamed = list[ToolUse](), None, 0.0
    for call in calls:
        if call.status == 200 and call.artifact:
            exchange = store.artifacts.get(call.artifact, Exchange)
            turns, first = reply_turns(exchange), exchange.first_token
            tool_calls += (_tool_use(each) for turn in turns for each in turn.tool_calls)
            transcript = turns[0].text if exchange.api == "transcriptions" else transcript
            streamed = 0.0 if first is None else max(0.0, (call.seconds or 0.0) - first)
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    return Activity(
        tool_calls=tuple(tool_calls),
        transcript=transcript,
        streamed_seconds=streamed,
        calls=len(calls),
        input_tokens=sum(call.input_tokens or 0 for call in calls),
        output_tokens=sum(call.output_tokens or 0 for call in calls),
        cost_usd=round(sum(costs), 9) if len(costs) == len(calls) else None,
    )


def _tool_use(call: ToolCall) -> ToolUse:
    try:
        return ToolUse(
            name=call.name, arguments=from_json(well_formed(call.arguments or "{}"), allow_inf_nan=False)
        )
    except ValueError:
        return ToolUse(name=call.name, arguments=call.arguments)
