"""A step of an optimizer's trajectory, as a page shows it."""

import json
from typing import Any

from vero.analysis.formatting import percent
from vero.records.frozen import Frozen
from vero.store.store import Store
from vero.store.tables import Step
from vero.system.text import clip

STEP_CHARACTERS = 6_000
LINE_CHARACTERS = 160


class StepView(Frozen):
    kind: str
    title: str
    commit: str | None
    content: str
    number: int = 0
    optimizer: str | None = None
    """If the campaign has several."""
    arguments: str | None = None
    outcome: str | None = None
    """Both are of a tool call, cut to one line."""
    failed: bool = False


def step_view(store: Store, step: Step, number: int) -> StepView:
    content = store.artifacts.get_json(step.artifact) if step.artifact else None
    text = "" if content is None else clip(json.dumps(content, indent=2, ensure_ascii=False), STEP_CHARACTERS)
    fields = content if isinstance(content, dict) else {}
    called = step.kind == "tool" and "arguments" in fields
    reply = fields.get("reply")
    return StepView(
        kind=step.kind,
        title=step.title,
        commit=step.commit,
        content=text,
        number=number,
        optimizer=step.member,
        arguments=_line(fields["arguments"] or {}) if called else None,
        outcome=_line(fields.get("error") or _result(reply)) if called else None,
        failed="error" in fields or (isinstance(reply, dict) and bool(reply.get("exit_code"))),
    )


def _result(reply: Any) -> Any:
    if not (isinstance(reply, dict) and reply.keys() >= {"id", "split", "status", "score"}):
        return reply
    result = (
        percent(reply["score"]) if reply["status"] == "complete" else reply.get("reason") or reply["status"]
    )
    return f"{reply['id']} on {reply['split']}: {result}"


def _line(value: Any) -> str:
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split())
    return text if len(text) <= LINE_CHARACTERS else f"{text[:LINE_CHARACTERS]}…"
