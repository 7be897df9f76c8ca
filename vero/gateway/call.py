"""One model call from end to end: reuse it, or else reserve, send, retry, settle and record it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from aiohttp.web import WebSocketResponse
from pydantic_core import to_json

from vero.gateway.adapter import Adapter
from vero.gateway.audio_costs import bounds_of, pricing_for
from vero.gateway.backends.protocol import Outgoing
from vero.gateway.billing import BillingContext, CostReservation
from vero.gateway.bounds import TokenBounds, estimate_usage, output_limit, with_output_limit
from vero.gateway.cost_bound import CostBound
from vero.gateway.failures import Failure, at_first_contact
from vero.gateway.prices import Usage
from vero.gateway.reasoning_memory import ReasoningMemory
from vero.gateway.recordings import Recording, Recordings
from vero.gateway.retries import Retries
from vero.gateway.routing import Route
from vero.gateway.timeouts import STALLED, StallLimits, StallTimer
from vero.gateway.wire.audio import without_audio
from vero.gateway.wire.dialect import Dialect, Json
from vero.records.call import ABANDONED
from vero.records.settings import ModelChoice
from vero.system.errors import VeroError

HUNG_SECONDS = 120.0
RESENT = 402
"""The status of a paid reply that a cap cut short, and that is asked for again."""


@dataclass(frozen=True)
class ModelRequest:
    """One request from an agent, an optimizer or a judge, in the wire format that it used."""

    dialect: Dialect
    body: Json
    """As `dialect.accept` returned it."""
    on_event: Callable[[Json], None] | None = None
    """Set if the caller streams. It is given each event that can be passed on unchanged."""
    betas: str = ""
    notices: tuple[str, ...] = ()
    """One for each field that `dialect.accept` dropped."""
    model: str | None = None
    """The name that the caller gave, which need not be that of the model that answers."""
    socket: WebSocketResponse | None = None
    """The caller's side of a realtime session."""


class ModelCall:
    """Answers one request. Retries and resends are part of it, so it may be charged more than once."""

    def __init__(
        self,
        request: ModelRequest,
        model: ModelChoice,
        route: Route,
        billing: BillingContext,
        recordings: Recordings,
        stall_limits: StallLimits | None = None,
        retries: Retries | None = None,
    ) -> None:
        self.request, self.route = request, route
        self.stall_timer = StallTimer(route.throttle, stall_limits)
        self.lost_reply: Failure | None = None
        """Why a request of this call was charged and gave nothing."""
        self.started = time.monotonic()
        self._model, self._billing, self._recordings = model, billing, recordings
        self._adapter = Adapter(request.dialect, request.body, route, model.effort)
        self._other_notices: list[str] = []
        """Those of a reused call, or of the back end."""
        self._retries = retries or Retries(route.throttle)
        self._reuse_key: str | None = None
        self._events: list[Json] = []
        self._forwards_events = False
        self._failure: Failure | None = None
        self._sent_at: float | None = None
        """When the request now with the provider was sent."""
        self._seconds = 0.0
        self._first_token: float | None = None
        """How many of those seconds passed before a stream's first token."""

    @property
    def notices(self) -> list[str]:
        """What vero changed in this call, for the user."""
        return list(dict.fromkeys([*self.request.notices, *self._adapter.notices, *self._other_notices]))

    @property
    def _wire(self) -> Dialect:
        return self._adapter.wire

    async def run(self) -> Json:
        request, role, recordings = self.request, self._billing.role, self._recordings
        self._reuse_key = recordings.key(role, self._model, self.route.url, request.dialect.API, request.body)
        recorded = recordings.find(self._reuse_key)
        if recorded and self._billing.cost_cap.admit_reused(recorded.call.cost_usd or 0.0):
            reply, self._other_notices = recorded.reply, recorded.notices
            await self._replay(recorded, recordings.reasoning)
        else:
            reply = await self._ask_provider(recordings.reasoning)
        recordings.reasoning.remember(self.route.name, request.dialect, reply)
        return reply

    async def _ask_provider(self, memory: ReasoningMemory) -> Json:
        """Sends until there is a whole reply. One that vero cut short is asked for again, with a higher limit."""
        cut_at = 0
        while True:
            sent = self._adapter.prepare(memory)
            bounds = bounds_of(sent, self._wire, self.route)
            if cut_at:
                doubled = min(2 * cut_at, bounds.max_output)
                bounds = replace(bounds, output=bounds.max_output, min_output=doubled)
            try:
                reply, cut_at = await self._reserve_and_send(sent, bounds)
            except Failure as failure:
                await self._recover(failure)
                continue
            if not cut_at:
                return reply

    def outage(self) -> Failure | None:
        """Why this unfinished call has no reply, if the provider has answered nobody since it began."""
        if self._events or not self.route.throttle.silent_since(self.started):
            return None
        if self._sent_at and time.monotonic() - self._sent_at > HUNG_SECONDS:
            return Failure("provider", f"no answer in {HUNG_SECONDS:g} s")
        return self._failure

    async def _replay(self, recording: Recording, memory: ReasoningMemory) -> None:
        """Stores a reused call at its recorded cost. The ledger is not charged, since nothing is sent."""
        recorded = recording.call
        copied = ("status", "input_tokens", "output_tokens", "cost_usd", "estimated", "effort_applied")
        columns = {name: getattr(recorded, name) for name in (*copied, "seconds", "artifact")}
        if recording.asked_for != self.request.model:
            columns["artifact"], _ = self._store_exchange(recording.reply, None)
        row = self._billing.call_row(model=self.route.name, reused=True, **columns)
        self._billing.store.calls.insert(row)
        if not recorded.estimated:
            # Later prompts must get the bound that they would have got had this one been sent.
            # A separate adapter, since the notices of a reused call are the recorded ones.
            adapter = Adapter(self.request.dialect, self.request.body, self.route, self._model.effort)
            prompt = self.route.prompts.measure(without_audio(adapter.prepare(memory)))
            self.route.prompts.record(prompt, recorded.input_tokens or 0)
        await self._billing.extension.replay(recorded.seconds or 0.0)

    async def _reserve_and_send(self, sent: Json, bounds: TokenBounds) -> tuple[Json, int]:
        """One charge: reserve, send, settle. Returns the reply, and the limit that cut it if it must be resent."""
        cost_bound = CostBound(bounds, pricing_for(self._model, sent))
        reservation = CostReservation(self._billing, self.route.name, cost_bound)
        await reservation.reserve(in_group=True)
        limit = reservation.output_limit or bounds.max_output
        lowered = limit < bounds.max_output
        may_ask_again = lowered and not reservation.limited_by_trial_cap
        # Events that reach the caller cannot be taken back, so a reply that may be resent is held until whole.
        self._forwards_events = self._wire is self.request.dialect and not may_ask_again
        try:
            limited = with_output_limit(sent, self._wire, self.route, reservation.output_limit)
            body, reported = await self._send(limited)
        except BaseException as error:
            self._settle_failed(reservation, replace(bounds, output=limit), error)
            if isinstance(error, Failure) and reservation.output_limit and not output_limit(sent, self._wire):
                raise self._blame_limit(error) from None
            raise
        cut = lowered and self._wire.truncated(body)
        reply = self._adapter.reply_for_caller(body)
        resend = cut and may_ask_again
        self._billing.cost_cap.reached |= cut and not may_ask_again
        usage, at_most = self._usage(body, reported, bounds, limit)
        note = f"Cut at {limit} tokens to keep within the budget." if cut else None
        if resend:
            self._billing.extension.refund(self._seconds)
        columns = self._columns(RESENT if resend else 200)
        try:
            columns |= self._stored(reply, note)
        finally:
            await reservation.settle_in_group(usage, at_most, **columns)
        return reply, limit if resend else 0

    async def _send(self, sent: Json) -> tuple[Json, Usage | None]:
        """Sends until there is a reply, for as long as the failures are ones that cost nothing."""
        while True:
            try:
                return await self._send_once(sent)
            except Failure as failure:
                if failure.kind in ("reply_lost", "bad_request") or self._events:
                    raise
                await self._back_off(failure)

    async def _send_once(self, sent: Json) -> tuple[Json, Usage | None]:
        throttle, backend = self.route.throttle, self.route.backends[self._wire.API]
        self._events, self._sent_at, self._first_token = [], None, None
        with self._billing.extension.waiting():
            await backend.prepare()
            answers = await throttle.enter()
        try:
            if self.route.broken:
                raise self.route.broken
            self._sent_at = time.monotonic()
            outgoing = Outgoing(self._wire, sent, self._on_event, self.request.betas)
            async with self.stall_timer.watching():
                reply = await backend.send(outgoing)
            usage = self._wire.usage(reply.body)
            throttle.answered(reply.headers, usage.input + usage.output if usage else 0)
            self._adapter.left_out(*reply.left_out)
            self._other_notices += reply.notices
            return reply.body, usage
        except Failure as failure:
            self._note_failure(failure, answers)
            raise (failure if throttle.answered_at else at_first_contact(failure)) from None
        finally:
            self._seconds = time.monotonic() - (self._sent_at or time.monotonic())
            throttle.leave()

    def _on_event(self, event: Json) -> None:
        self._events.append(event)
        if self._first_token is None and self._sent_at and _has_token(event):
            self._first_token = time.monotonic() - self._sent_at
        self.stall_timer.heard(event, passed_on=self._forwards_events and self.request.on_event is not None)
        if self._forwards_events and self.request.on_event:
            self.request.on_event(event)

    def _note_failure(self, failure: Failure, answers_before: int) -> None:
        if failure.kind == "rate_limited":
            self.route.throttle.refused(failure.retry_after or 0.0, answers_before)
        if failure.kind == "reply_lost":
            self.lost_reply = failure
        if failure.kind != "bad_request" and failure.status != STALLED:
            self._failure = failure

    async def _back_off(self, failure: Failure) -> None:
        if not self.stall_timer.may_resend or (wait := self._retries.wait(failure)) is None:
            raise failure
        self._billing.extension.refund(self._seconds)
        self._sent_at = None
        with self._billing.extension.waiting():
            await asyncio.sleep(wait)

    async def _recover(self, failure: Failure) -> None:
        """Returns if the call should be reserved and sent again. A half-streamed reply cannot be."""
        if self._events and self._forwards_events and self.request.on_event:
            raise failure
        if self._adapter.work_around(failure):
            self._failure = None
        elif failure.kind == "reply_lost":
            await self._back_off(failure)
        else:
            raise failure

    def _blame_limit(self, failure: Failure) -> Failure:
        """If the model refuses the output limit that vero added, that is not the caller's fault."""
        named = any(name in failure.message for name in self._wire.OUTPUT_FIELDS)
        if failure.kind == "bad_request" and named and not self.route.throttle.answered_at:
            return Failure("settings_refused", failure.message)
        return failure

    def _usage(
        self, body: Json, usage: Usage | None, bounds: TokenBounds, limit: int
    ) -> tuple[Usage, Usage | None]:
        """What a whole reply used and, where the provider did not say, the most that it can have used."""
        if usage:
            self.route.prompts.record(bounds.prompt, usage.input)
            return usage, None
        bounds = replace(bounds, output=limit)
        most = min(len(to_json(body)), bounds.output * bounds.choices)
        return estimate_usage(bounds, body), Usage(bounds.prompt.most, most)

    def _settle_failed(self, reservation: CostReservation, bounds: TokenBounds, error: BaseException) -> None:
        """A failure costs nothing, unless the provider may have done the work: then it costs its worst case."""
        if isinstance(error, Failure):
            status, note, billed = error.status, error.message, error.billed
        elif isinstance(error, VeroError):
            status, note, billed = 502, error.message, False
        else:
            status, note, billed = ABANDONED, "The caller ended first.", self._sent_at is not None
        usage, worst, partial = Usage(), None, None
        if billed or self._events:
            partial = self._wire.assemble(self._events)[0] if self._events else None
            usage = estimate_usage(bounds, partial)
            worst = Usage(bounds.prompt.most, bounds.output * bounds.choices)
        columns = self._columns(status)
        try:
            columns |= self._stored(partial, note)
        finally:
            reservation.settle(usage, worst, **columns)

    def _columns(self, status: int) -> dict[str, Any]:
        return {"status": status, "seconds": self._seconds, "effort_applied": self._adapter.effort_applied}

    def _stored(self, reply: Json | None, note: str | None) -> dict[str, Any]:
        """Stores the exchange, and returns the columns that lead to it."""
        artifact, intact = self._store_exchange(reply, note)
        return {"artifact": artifact, "reuse_key": self._reuse_key if intact and not note else None}

    def _store_exchange(self, reply: Json | None, note: str | None) -> tuple[str, bool]:
        request, writer = self.request, self._recordings.writer
        api, body = request.dialect.API, without_audio(request.body)
        return writer.write(api, body, reply, note, self.notices, request.model, self._first_token)


def _has_token(event: Json) -> bool:
    """A stream opens with events that only announce the reply."""
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or () if isinstance(choice, dict))
    said = any(delta.get(name) for delta in deltas for name in ("content", "audio", "tool_calls"))
    return said or str(event.get("type")).endswith(("block_delta", ".delta"))
