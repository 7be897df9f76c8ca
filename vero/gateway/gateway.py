"""The gateway's entry point, and the session that it opens for each trial or optimizer.

A session has a key, knows its calls in flight, and decides whose fault their failure is.
"""

import asyncio
import math
import secrets
import socket
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from vero.gateway.activity import recorded_activity
from vero.gateway.api_server import GatewayApi
from vero.gateway.billing import BillingContext, TrialCapReached, TrialCostCap
from vero.gateway.budget_meter import BudgetMeter
from vero.gateway.call import ModelCall, ModelRequest
from vero.gateway.cost_bound import no_price
from vero.gateway.failures import Failure
from vero.gateway.model_choice import ModelChooser
from vero.gateway.notifier import Notifier
from vero.gateway.prices import pricing_of
from vero.gateway.realtime.server import relay_for
from vero.gateway.recordings import Recordings
from vero.gateway.retries import OptimizerRetries
from vero.gateway.routing import Routes
from vero.gateway.timeouts import STALL_CODE, STALLED, StallLimits, TimeoutExtension
from vero.gateway.unserved import NotServed, UnservedRequests
from vero.gateway.wire import chat, speech
from vero.gateway.wire.dialect import Api, Json, check_nesting, dropped_fields, without
from vero.records.activity import Activity
from vero.records.call import Grant, Role
from vero.records.frozen import digest
from vero.records.progress import SILENT, Progress
from vero.records.settings import ModelChoice
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.system.errors import ProviderError, VeroError

TRIALS_PER_CALL = 2
"""Trials admitted for each call that the provider takes at once, so that one is always ready to call."""
GRACE_SECONDS = 2.0
"""How long the calls of an agent that has exited may take to finish, so that their cost is known."""


class Gateway:
    def __init__(self, store: Store, progress: Progress = SILENT, shared_since: float | None = None) -> None:
        """Since the time `shared_since`, if it is given, other processes serve calls of the same experiment."""
        self._notifier = Notifier(store, progress)
        self._store = store
        self._routes = Routes()
        self._meter = BudgetMeter(store, shared_since)
        self._sessions = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._routes.close()

    @property
    def halted(self) -> VeroError | None:
        """Why no further trial should start. The run can be resumed once the cause is fixed."""
        return self._routes.halted

    def halt(self, error: VeroError) -> VeroError:
        return self._routes.halt(error)

    async def check(
        self, model: ModelChoice, *, dollar_cap: bool, embeddings: bool = False, further: bool = False
    ) -> None:
        """Raises what would stop the first call, without making one. A local model is loaded here.

        A `further` model is one that `--price` does not apply to.
        """
        route = await self._routes.get(model.name, embeddings)
        if dollar_cap and not pricing_of(model.model_copy(update={"name": route.name})):
            raise no_price(route.name, further)

    async def check_audio(self, model: ModelChoice, api: Api, *, dollar_cap: bool) -> None:
        """As `check`, for a model that serves `transcriptions` or `speech`."""
        route = await self._routes.for_audio(model.name, api)
        if dollar_cap and not pricing_of(model.model_copy(update={"name": route.name})):
            raise no_price(route.name, further=True)

    @asynccontextmanager
    async def issue(self, grant: Grant) -> AsyncIterator["GatewaySession"]:
        """Opens a session with a new key, which works until the block ends."""
        session = GatewaySession(grant, self._store, self._routes, self._meter, self._notifier)
        self._sessions += 1
        try:
            yield session
        finally:
            self._sessions -= 1
            await session.close()

    def capacity(self, ceiling: int) -> int:
        """How many trials may be in flight now."""
        allowed = float(ceiling)
        for route in self._routes.opened.values():
            throttle = route.throttle
            # Trials that seldom call leave the provider idle, so one more may start.
            one_more = 0 if throttle.crowded else self._sessions + 1
            allowed = min(allowed, max(TRIALS_PER_CALL * throttle.limit, one_more))
        return max(1, math.floor(allowed))


class GatewaySession:
    """Implements `GatewayClient`, whose docstrings apply, and tells the engine how the calls went."""

    def __init__(
        self, grant: Grant, store: Store, routes: Routes, meter: BudgetMeter, notifier: Notifier
    ) -> None:
        self.run = uuid.uuid4().hex
        """Ties this session's stored calls to its trial."""
        self.key = f"vero-key-{secrets.token_urlsafe(24)}"
        self._grant, self._routes, self._notifier = grant, routes, notifier
        cost_cap = TrialCostCap(grant.role, grant.max_cost)
        self._billing = BillingContext(
            store, meter, grant, self.run, grant.role, cost_cap, TimeoutExtension()
        )
        self._recordings = Recordings(store, grant)
        self._chooser = ModelChooser(self._billing, routes)
        self._unserved = UnservedRequests()
        self._api = GatewayApi(self.key, self._chooser.names, self._start_call, self._note_unserved)
        self._calls_made = 0
        self._tasks: set[asyncio.Task[Json]] = set()
        self._calls: dict[ModelCall, asyncio.Task[Any]] = {}
        self._stall_limits: StallLimits | None = None
        self._asked_again: set[ModelCall] = set()
        """Silent calls whose request the caller has since had answered."""
        self._overdue: list[tuple[ModelCall, list[asyncio.Future[Any]]]] = []
        """Calls that were silent when the agent exited, each with the futures that end on its reply or stall."""
        self._lost_reply: ProviderError | None = None
        self._truncated = False
        self.stalled = False
        """The provider's silence has left the trial unscored, and another try may well succeed."""
        self._faults: dict[str, VeroError] = {}
        """Failures that were not the caller's fault, by request digest. A later answer to the request clears one."""

    @property
    def capped(self) -> bool:
        """Whether the caller's own cap refused a call or cut a reply short."""
        return self._billing.cost_cap.reached

    @property
    def marks(self) -> dict[str, bool]:
        """What may explain the trial's score: see `Trial.truncated` and `Trial.slow_model`."""
        slow = any(call.stall_timer.heard_late for call, _ in self._overdue)
        return {"truncated": self._truncated, "slow_model": slow}

    @property
    def out_of_calls(self) -> bool:
        return self._grant.max_calls is not None and self._calls_made > self._grant.max_calls

    def unserved_request(self, agent_failed: bool) -> str | None:
        """Why the trial must not be scored, if its agent needed something that vero does not serve."""
        request = self._unserved.blocker(agent_failed)
        return request.message if request else None

    def _note_unserved(self, request: NotServed) -> None:
        if self._unserved.refused(request, self._calls_made):
            self._notifier.report(self._grant, self._grant.role, [request.message])

    async def door(self, connection: socket.socket) -> None:
        await self._api.serve(connection)

    async def ask(self, role: Role, request: Mapping[str, Any]) -> dict[str, Any]:
        try:
            asked = without(dict(request), "stream")
            check_nesting(asked)
            if "voice" in asked:
                return await self._call(
                    role, ModelRequest(speech, speech.accept(asked), model=asked["model"])
                )
            accepted = chat.accept(asked)
            return await self._call(
                role, ModelRequest(chat, accepted, notices=dropped_fields(asked, accepted))
            )
        except Failure as failure:
            raise ProviderError(f"The model refused the request: {failure.message}", failure.kind) from None

    async def credit(self) -> float:
        return self._billing.extension.credit

    async def tokens(self) -> int:
        spend = self._billing.store.calls.spend(
            experiment_id=self._grant.experiment, run=self.run, role=self._grant.role
        )
        return spend.input_tokens + spend.output_tokens

    async def activity(self) -> Activity:
        agent_ran_here = self._stall_limits is not None
        return recorded_activity(self._billing.store, self._grant, self.run if agent_ran_here else None)

    async def agent_started(self, timeout: float) -> None:
        # A resend may have used up the trial's own cap in an earlier try, and would do so again.
        resend = self._grant.max_cost is None or not self._earlier_stalls()
        self._stall_limits = StallLimits(timeout, resend)

    async def agent_exited(self, timed_out: bool) -> None:
        for call, task in self._calls.items():
            timer = call.stall_timer
            if not (limits := timer.limits):
                continue
            if timer.silent_for < limits.least_wait or (call in self._asked_again and not timed_out):
                timer.stop()
            else:
                heard = timer.wait_out(limits.silence(call.route.throttle, self._earlier_stalls()))
                self._overdue.append((call, [heard, task]))

    def _earlier_stalls(self) -> int:
        """How many earlier tries at this trial met a stall."""
        grant = self._grant
        trial = {"split": grant.split, "task_id": grant.task_id, "attempt": grant.attempt}
        calls = self._billing.store.calls.columns(
            "run", experiment_id=grant.experiment, status=STALLED, **trial
        )
        return len({call.run for call in calls} - {self.run})

    async def end_turn(self) -> None:
        self._api.revoke_key()
        for _, outcomes in self._overdue:
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE_SECONDS)
        for call in self._calls:
            if failure := call.outage():
                self._faults[_request_digest(call.request)] = call.route.explain(failure)
        await self.close()
        faults = list(self._faults.values())
        if self.capped and self._lost_reply:
            # The agent might have stayed within its cap, had it not been charged for that reply.
            faults.append(self._lost_reply)
        self.stalled = bool(faults) and all(fault.code == STALL_CODE for fault in faults)
        if faults:
            raise faults[0]

    async def close(self) -> None:
        self._api.revoke_key()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _start_call(self, request: ModelRequest) -> asyncio.Task[Json]:
        """Runs a call as a task that outlives its connection: the provider bills it even if the caller has gone."""
        task = asyncio.create_task(self._serve_api_call(request))
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def _task_done(self, task: asyncio.Task[Json]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()

    async def _serve_api_call(self, request: ModelRequest) -> Json:
        number = self._calls_made + 1
        try:
            reply = await self._call(self._grant.role, request)
        except NotServed as refusal:
            self._note_unserved(refusal)
            raise
        except (Failure, TrialCapReached):
            raise
        except VeroError as error:
            self._faults[_request_digest(request)] = error
            raise
        self._unserved.answered(number)
        self._truncated |= request.dialect.truncated(reply) and not self.capped
        if self._faults:
            self._faults.pop(_request_digest(request), None)
        return reply

    async def _call(self, role: Role, request: ModelRequest) -> Json:
        """Raises a Failure for a bad request, and a VeroError for all that is not the caller's fault."""
        call = None
        self._calls_made += 1
        if self.out_of_calls:
            raise Failure("bad_request", "This key has made all the calls that it may.", 402)
        try:
            call = await self._new_call(role, request)
            if role == self._grant.role and (task := asyncio.current_task()):
                self._calls[call] = task
            try:
                reply = await call.run()
                self._note_answered(call)
                return reply
            finally:
                if call.lost_reply and role == self._grant.role:
                    self._lost_reply = _with_stall_code(call.route.explain(call.lost_reply), call.lost_reply)
                self._notifier.report(self._grant, role, call.notices)
        except Failure as failure:
            if failure.kind == "bad_request" or not call:
                raise
            self._chooser.check_exists(call.route, failure)
            raise _with_stall_code(self._routes.give_up(call.route, failure), failure) from None
        except TrialCapReached:
            raise
        except VeroError as error:
            self._routes.halt(error)
            raise
        except OSError as error:
            message = f"A model call could not be recorded: {error}. Fix the cause, then resume."
            raise self._routes.halt(VeroError(message, StopReason.STORE)) from error
        except Exception as error:
            failed = Failure("provider", f"{type(error).__name__}: {error}")
            raise ProviderError(f"The gateway could not handle a reply ({failed.message}).") from error
        finally:
            if call:
                self._calls.pop(call, None)

    def _note_answered(self, answered: ModelCall) -> None:
        if limits := self._stall_limits:
            earlier = (call for call in self._calls if call.started + limits.least_wait <= answered.started)
            self._asked_again.update(call for call in earlier if call.request.body == answered.request.body)

    async def _new_call(self, role: Role, request: ModelRequest) -> ModelCall:
        grant, billing = self._grant, self._billing
        model, route, notice = await self._chooser.choose(role, request)
        self._notifier.report(grant, role, [notice] if notice else [])
        if role != grant.role:
            # A judge or simulated user is outside the agent's own cap, and a judge outside its timeout too.
            apart = role == "judge" or request.dialect is speech
            extension = TimeoutExtension() if apart else billing.extension
            billing = replace(billing, role=role, cost_cap=TrialCostCap(role, None), extension=extension)
        # A model in this process can be slow, but has no connection that could stall.
        limits = None if route.name.startswith("local/") else self._stall_limits
        retries = (
            OptimizerRetries(route.throttle, self._notifier.progress.say) if role == "optimizer" else None
        )
        kind = ModelCall if request.socket is None else relay_for(request)
        return kind(request, model, route, billing, self._recordings, limits, retries)


def _with_stall_code(error: ProviderError, failure: Failure) -> ProviderError:
    return ProviderError(error.message, STALL_CODE) if failure.status == STALLED else error


def _request_digest(request: ModelRequest) -> str:
    return digest(without(request.body, "stream"))
