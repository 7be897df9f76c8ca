"""One trial in full: its task, what the agent did, and how it was graded."""

from collections import defaultdict

from pydantic import JsonValue

from vero.analysis.formatting import timestamp, why_unscored
from vero.gateway.transcript import Transcript, Turn
from vero.records.call import Exchange
from vero.records.frozen import Frozen
from vero.records.trial import MARKS, Fault, TrialRecord
from vero.store.store import Store
from vero.store.tables import Call, Trial


class TrialSummary(Frozen):
    task_id: str
    attempt: int
    answer: str | None
    score: float | None
    fault: Fault | None
    split: str
    feedback: str | None
    seconds: float | None
    capped: bool
    truncated: bool = False
    slow_model: bool = False
    start: str | None
    contaminated: bool
    tampered: bool
    metrics: dict[str, JsonValue]

    @classmethod
    def of(cls, trial: Trial) -> "TrialSummary":
        return cls(**{name: getattr(trial, name) for name in cls.model_fields})


class TracedCall(Frozen):
    role: str
    model: str
    requested_model: str | None = None
    """The name that the caller gave."""
    status: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    estimated: bool
    reused: bool
    seconds: float | None
    error: str | None
    repeated_turns: int
    """How many turns at its start repeat the call before; `turns` has the rest."""
    turns: list[Turn]


class Event(Frozen):
    event: str
    note: str = ""
    text: str = ""


class Trace(Frozen):
    trial: TrialSummary
    record: TrialRecord
    calls: list[TracedCall]

    def events(self) -> list[Event]:
        """The trial as one list, in the order in which things happened."""
        output, grade = self.record.result.output, self.record.result.grade
        events = [Event(event="task", text=self.record.instruction)]
        for call in self.calls:
            events.append(Event(event="model_call", note=_describe(call), text=call.error or ""))
            for turn in call.turns:
                events.append(Event(event=turn.role, text=turn.text))
                events += [
                    Event(event="tool_call", note=c.name, text=str(c.arguments)) for c in turn.tool_calls
                ]
        if output:
            patch = output.files.get("patch", b"").decode(errors="replace")
            events += [Event(event="log", text=output.log), Event(event="patch", text=patch)]
            events.append(Event(event="answer", note="" if output.answer else "(empty)", text=output.answer))
        events += [Event(event="expected", text=target) for target in self.record.targets]
        events += [
            Event(event=name, text=f"The trial {MARKS[name]}.") for name in MARKS if getattr(self.trial, name)
        ]
        events.append(Event(event="verifier_log", text=grade.log if grade else ""))
        score = f"score {grade.score:g}" if grade else f"unscored: {why_unscored(self.trial.fault)}"
        events.append(Event(event="feedback", note=score, text=self.trial.feedback or ""))
        return [event for event in events if event.text or event.note]


def _describe(call: TracedCall) -> str:
    tokens = (
        None if call.input_tokens is None else f"{call.input_tokens} tokens in and {call.output_tokens} out"
    )
    renamed = call.requested_model and not f"/{call.model}".endswith(f"/{call.requested_model}")
    model = f"to {call.model}" + (f" in place of {call.requested_model}" if renamed else "")
    repeats = f"after the {call.repeated_turns} turns above" if call.repeated_turns else None
    return ", ".join(
        filter(None, (f"by the {call.role}", model, tokens, "reused" if call.reused else None, repeats))
    )


def trace(store: Store, trial: Trial) -> Trace:
    record = store.artifacts.get(trial.artifact, TrialRecord)
    return Trace(
        trial=TrialSummary.of(trial), record=record, calls=traced(store, store.calls.find(run=trial.run))
    )


def traced(store: Store, calls: list[Call]) -> list[TracedCall]:
    result, earlier = [], dict[tuple[str, str], list[Turn]]()
    transcripts = defaultdict[tuple[str, str], Transcript](Transcript)
    for call in calls:
        exchange = store.artifacts.get(call.artifact, Exchange) if call.artifact else None
        said = transcripts[call.role, call.model].turns(exchange) if exchange else []
        before = earlier.get((call.role, call.model), [])
        repeated = len(before) if said[: len(before)] == before and len(said) > len(before) else 0
        earlier[call.role, call.model] = said
        result.append(
            TracedCall(
                **call.model_dump(include=set(TracedCall.model_fields)),
                error=exchange.error if exchange else "vero ended before this call did.",
                requested_model=exchange.requested_model if exchange else None,
                repeated_turns=repeated,
                turns=said[repeated:],
            )
        )
    return result


class ReplacedGrade(Frozen):
    task_id: str
    split: str
    attempt: int
    scorer: str
    """The kind that --scorer named, or `suite`, and the start of the scorer's digest."""
    score: float | None
    score_now: float | None
    feedback: str | None
    replaced_at: str


def replaced_grades(store: Store, trials: list[Trial]) -> list[ReplacedGrade]:
    """Each trial's past grades, oldest first."""
    return [
        ReplacedGrade(
            **trial.model_dump(include={"task_id", "split", "attempt"}),
            **past.model_dump(include={"scorer", "score", "feedback"}),
            score_now=trial.score,
            replaced_at=timestamp(past.created_at),
        )
        for trial in trials
        for past in store.past_grades.find(trial_id=trial.id)
    ]
