"""The routes that change something."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from vero.api import campaigns, notes, running
from vero.api.reports import LiveResults
from vero.records.frozen import Frozen
from vero.records.settings import CampaignSettings, RunSettings
from vero.records.suite import SplitChoice
from vero.system.config import validate


class _Run(Frozen):
    agent: str
    suite: str
    split: SplitChoice = "all"
    task: list[str] | None = None
    settings: RunSettings = RunSettings()


class _Campaign(Frozen):
    agent: str
    suite: str
    optimizer: str
    optimizer_model: str | None = None
    rules: CampaignSettings
    settings: RunSettings = RunSettings()


class _Note(Frozen):
    rating: Literal[-1, 1] | None = None
    text: str = Field("", max_length=10_000)


class _NoteId(Frozen):
    note: int = Field(ge=1, lt=2**31)


class _Feedback(_Note):
    task: str
    attempt: int | None = None
    split: str | None = None


def _fields(kind: type[Frozen], body: dict[str, Any]) -> dict[str, Any]:
    return dict(validate(kind, body, "The request"))


def _apply(live: LiveResults, body: object, name: str) -> dict[str, str]:
    branch = campaigns.apply(name, home=live.home)
    return {
        "branch": branch,
        "message": f"The winner is on the branch {branch}. Your files are as they were.",
    }


def _finish(live: LiveResults, body: object, name: str) -> dict[str, str]:
    running.finish_in_background(name, home=live.home)
    return {"finishing": name}


def _edit_note(live: LiveResults, body: dict[str, Any], note: str) -> dict[str, str]:
    notes.edit(**_fields(_NoteId, {"note": note}), **_fields(_Note, body), view=live.pages().view)
    return {"edited": note}


def _delete_note(live: LiveResults, body: object, note: str) -> dict[str, str]:
    notes.delete(**_fields(_NoteId, {"note": note}), view=live.pages().view)
    return {"deleted": note}


ACTIONS: dict[str, Callable[..., object]] = {
    "/experiments": lambda live, body: running.run(**_fields(_Run, body), detach=True, home=live.home),
    "/campaigns": lambda live, body: campaigns.optimize(
        **_fields(_Campaign, body), detach=True, home=live.home
    ),
    "/campaigns/{name}/apply": _apply,
    "/campaigns/{name}/finish": _finish,
    "/campaigns/{name}/abandon": lambda live, body, name: {
        "abandoned": campaigns.abandon(name, home=live.home).id
    },
    "/notes/{note}": _edit_note,
    "/notes/{note}/delete": _delete_note,
    "/jobs/{name}/stop": lambda live, body, name: {"stopped": running.stop(name, home=live.home)},
    "/jobs/{name}/resume": lambda live, body, name: {
        "resumed": running.resume_in_background(name, home=live.home)
    },
    "/experiments/{name}/feedback": lambda live, body, name: live.add_feedback(
        name, **_fields(_Feedback, body)
    ),
}
"""The POST routes under /api. Each takes the results, the request's body and the name in its path."""
