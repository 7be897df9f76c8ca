"""Requests that vero cannot serve, and whether one of them leaves its trial unscored."""

import re
from typing import Any, Literal

from vero.gateway.failures import Failure
from vero.records.stop_reason import HOLDS_FIX
from vero.store.store import Store
from vero.system.text import clip

CANNOT_SERVE = "vero cannot serve"

Purpose = Literal["telemetry", "probe", "route", "feature"]
"""What a request was for. A `feature` belongs to a route that is served, as an embedding model does."""

_TELEMETRY = re.compile(
    r"/(traces?|spans|logs|metrics|telemetry|otel|otlp|ingest(ion)?|event_logging|runs/(batch|multipart))(/|$)"
)
_QUESTIONS = re.compile(r"/(api/show|(de)?tokenize|input_tokens|count_tokens|token_counter)$")
"""Posted to learn about a server or a prompt. They ask no work of a model."""
_READS = ("GET", "HEAD", "OPTIONS")
_MOST_KEPT = 20


class NotServed(Failure):
    """A request that may be sound, and that a provider might have answered. `what` ends the sentence."""

    def __init__(self, what: str, status: int = 400, purpose: Purpose = "feature") -> None:
        super().__init__(
            "bad_request",
            f"{CANNOT_SERVE} {what}",
            status,
            code="not_found" if status == 404 else "not_served",
        )
        self.purpose = purpose


def no_route(method: str, path: str, served: list[str]) -> NotServed:
    probe = method in _READS or _QUESTIONS.search(path)
    purpose: Purpose = "telemetry" if _TELEMETRY.search(path) else "probe" if probe else "route"
    routes = ", ".join(f"POST /v1{known}" for known in served)
    message = f"{method} {clip(path, 100)}. It serves {routes} and GET /v1/models."
    return NotServed(message, 404, purpose)


class UnservedRequests:
    """Those of one trial. The grade plays no part: a second try for low scores alone would lift the mean."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[NotServed, int]] = {}
        self._last_answered = 0

    def refused(self, request: NotServed, calls_made: int) -> bool:
        """Notes a refusal that came after so many model calls. False once there are too many to name."""
        known = request.message in self._latest or len(self._latest) < _MOST_KEPT
        self._latest[request.message if known else request.purpose] = request, calls_made
        return known

    def answered(self, call_number: int) -> None:
        self._last_answered = max(self._last_answered, call_number)

    def blocker(self, agent_failed: bool) -> NotServed | None:
        """The request that the agent needed and did not get, if there is one."""
        for request, calls_made in self._latest.values():
            went_on = self._last_answered > calls_made
            recovered = {"telemetry": True, "probe": went_on or not agent_failed, "route": went_on}
            if not recovered.get(request.purpose):
                return request
        return None


def is_unserved(trial: Any) -> bool:
    """Of a trial's row, by its `fault` and `feedback`. Like the request, a copy of the fix is the agent's choice."""
    opening = {"provider": CANNOT_SERVE, "sandbox": HOLDS_FIX}.get(trial.fault)
    return opening is not None and (trial.feedback or "").startswith(opening)


def unserved_trials(store: Store, experiment_id: int) -> list[Any]:
    names = ("split", "task_id", "attempt", "fault", "feedback")
    return [*filter(is_unserved, store.trials.columns(*names, experiment_id=experiment_id, score=None))]
