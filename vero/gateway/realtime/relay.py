"""Relays one realtime session, and charges each of its turns as a call.

A turn is reserved before its first input is sent on: the whole conversation, which the provider reads again for
each reply, the longest audio that the turn may add, and the longest reply. Where the provider may start a reply
unasked, a second one is reserved with it, and stays charged as a deposit until the next turn or the session ends.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web
from pydantic_core import from_json, to_json

from vero.gateway.audio_costs import audio_pricing, fixed_bounds
from vero.gateway.backends.direct import DirectBackend
from vero.gateway.billing import CostReservation
from vero.gateway.call import RESENT, ModelCall
from vero.gateway.cost_bound import CostBound
from vero.gateway.failures import Failure, at_first_contact, refusal
from vero.gateway.prices import Usage, model_info
from vero.gateway.unserved import NotServed
from vero.gateway.wire.audio import decoded
from vero.gateway.wire.dialect import Json, check_nesting, dropped_fields, known_fields
from vero.records.call import ABANDONED
from vero.system.text import well_formed

LONGEST_TURN_SECONDS = 120
DEFAULT_OUTPUT = 2048
"""Under a cap, the limit on each reply if the agent sets none: over a minute of speech."""
_HIDDEN_PROMPT_TOKENS, _SPARE_TOKENS = 800, 1000
_MOST_NOTICES = 20


@dataclass
class Turn:
    reservation: CostReservation
    prompt: int
    output: int
    """The tokens that are reserved."""
    asked_at: float | None = None
    """When a reply was asked for, or began."""
    first_token: float | None = None
    text: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Relay(ModelCall, ABC):
    TOKENS_PER_SECOND: int
    """Of input audio, at most."""
    ANSWERS_UNASKED: bool
    """The provider decides when to reply, so input may be billed as soon as it is sent."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.request.socket is not None
        self.agent: web.WebSocketResponse = self.request.socket
        self.turn: Turn | None = None
        self.output_limit: int | None = None
        """The agent's own, for each reply."""
        self._context = _HIDDEN_PROMPT_TOKENS
        """The most tokens that the conversation can have."""
        self._texts: list[str] = []
        self._heard = 0.0
        """With `_texts`, the input since the last reply."""
        self._cut = False
        self._deposit: CostReservation | None = None
        self._reserving = asyncio.Lock()
        self._awaited: asyncio.Queue[Turn] = asyncio.Queue()

    @abstractmethod
    def address(self) -> tuple[str, str, dict[str, str]]:
        """The provider's URL, its key, and the headers that carry the key."""

    @abstractmethod
    async def begin(self) -> None:
        """Sends what must come first."""

    @abstractmethod
    async def from_agent(self, message: Json) -> None: ...

    @abstractmethod
    async def from_provider(self, message: Json) -> None: ...

    async def run(self) -> Json:
        url, key, headers = self.address()
        backend = DirectBackend(url, key, "")
        try:
            self.provider = await self._connect(backend, headers)
            async with self.provider:
                await self.begin()
                await self._relay(backend)
        except BaseException as error:
            self._settle_unfinished(error)
            if isinstance(error, ConnectionError):
                raise Failure("reply_lost", "the connection broke") from None
            if isinstance(error, Failure) and not self.route.throttle.answered_at:
                raise at_first_contact(error) from None
            raise
        else:
            self._settle_unfinished(None)
        finally:
            self._refund()
            await backend.close()
        return {"choices": [{"finish_reason": "length" if self._cut else "stop"}]}

    async def _connect(
        self, backend: DirectBackend, headers: dict[str, str]
    ) -> aiohttp.ClientWebSocketResponse:
        while True:
            try:
                async with self.stall_timer.watching():
                    return await backend.open_socket(headers)
            except Failure as failure:
                self._failure = failure
                await self._back_off(failure)

    async def _relay(self, backend: DirectBackend) -> None:
        async def agent() -> None:
            async for frame in self.agent:
                if frame.type is aiohttp.WSMsgType.ERROR:
                    raise Failure("bad_request", f"A message could not be read: {frame.data}.")
                await self.from_agent(parse(frame.data))
            if self.turn and self.turn.asked_at:
                await self.turn.ended.wait()  # So that its cost is known.

        async def provider() -> None:
            while (frame := await self.provider.receive()).type in (web.WSMsgType.TEXT, web.WSMsgType.BINARY):
                data = frame.data.encode() if isinstance(frame.data, str) else frame.data
                message = parse(backend.hide_key(data), "reply_lost")
                self._failure = None
                self.stall_timer.heard(message, passed_on=False)
                await self.from_provider(message)
            code, reason = (
                self.provider.close_code,
                backend.hide_key(str(frame.extra or "").encode()).decode(),
            )
            if code in (aiohttp.WSCloseCode.INVALID_TEXT, aiohttp.WSCloseCode.POLICY_VIOLATION):
                raise refusal(400, reason, {})
            raise Failure("reply_lost", f"it closed the session with code {code} {reason}".strip())

        async def watch() -> None:
            while turn := await self._awaited.get():
                async with self.stall_timer.watching():
                    await turn.ended.wait()

        tasks = [asyncio.create_task(work()) for work in (agent, provider, watch)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            next(task for task in tasks if task in done).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def to_provider(self, message: Json) -> None:
        await self.provider.send_str(to_json(message).decode())

    async def to_agent(self, message: Json) -> None:
        with suppress(ConnectionError):
            await self.agent.send_str(to_json(message).decode())

    def accept(self, shape: type, message: Json) -> Json:
        """`message` with only the fields that `shape` declares."""
        known = known_fields(shape, message)
        self.notice(*dropped_fields(message, known))
        return known

    def notice(self, *texts: str) -> None:
        self._other_notices = [*dict.fromkeys([*self._other_notices, *texts])][:_MOST_NOTICES]

    async def admit(self, text: object = None, said: str = "", seconds: float = 0.0) -> None:
        """Counts input, and returns once it is reserved. `text` is all but the audio; `said` is for the trace."""
        if self._heard + seconds > LONGEST_TURN_SECONDS:
            message = f"The audio is too long: a turn may have {LONGEST_TURN_SECONDS} s of it."
            raise Failure("bad_request", message, code="invalid_audio")
        self._context += math.ceil(seconds * self.TOKENS_PER_SECOND) + (len(to_json(text)) if text else 0)
        self._heard += seconds
        self._texts += [said] if said and len(self._texts) < 100 else []
        if said or seconds or self.turn:
            await self.hold()

    async def hold(self, output: int | None = None) -> Turn:
        """The open turn, with a reservation that covers all input so far and a reply of `output` tokens."""
        async with self._reserving:
            output, turn = output or self.output_limit or DEFAULT_OUTPUT, self.turn
            if (
                turn
                and turn.reservation.output_limit
                and (self._prompt() > turn.prompt or output > turn.output)
            ):
                if not (turn.asked_at or (self.ANSWERS_UNASKED and self._heard)):
                    self._end(Usage(), None, RESENT, "Reserved again, for a longer turn.")
                elif self.ANSWERS_UNASKED:
                    raise NotServed(
                        "so much text in a realtime turn that has begun, under a cap. Send it first."
                    )
            if not self.turn:
                prompt = self._prompt(LONGEST_TURN_SECONDS * self.TOKENS_PER_SECOND + _SPARE_TOKENS)
                both = (2 * prompt + output, 2 * output) if self.ANSWERS_UNASKED else (prompt, output)
                bound = CostBound(fixed_bounds(*both), audio_pricing(self._model, True, True))
                reservation = CostReservation(self._billing, self.route.name, bound)
                await reservation.reserve()
                self.turn = Turn(reservation, prompt, output)
            return self.turn

    async def reply_began(self) -> Turn:
        """The turn of a reply that the provider is sending. If none can be reserved, the deposit pays for it."""
        if not (turn := self.turn):
            try:
                async with asyncio.timeout(0):  # While this waited, the provider could start yet another.
                    turn = await self.hold()
            except BaseException as error:
                if deposit := self._deposit:
                    self._deposit = None
                    deposit.forfeit(Usage(self._prompt()), status=ABANDONED)
                if isinstance(error, TimeoutError):
                    raise Failure(
                        "reply_lost", "it began a reply unasked, which no cap had room for"
                    ) from None
                raise
        self.expect_reply(turn)
        return turn

    def _refund(self) -> None:
        deposit, self._deposit = self._deposit, None
        if deposit:
            deposit.refund()

    def _prompt(self, more: int = 0) -> int:
        return int(min(self._context + more, model_info(self.route.name).get("max_input_tokens") or math.inf))

    def limit_for(self, turn: Turn, asked: int | None) -> int | None:
        """The limit on output to send."""
        if asked or not turn.reservation.output_limit:
            return asked
        self.notice(f"Limited each realtime reply to {turn.output} tokens, since a cap needs a limit.")
        return turn.output

    def expect_reply(self, turn: Turn) -> None:
        if not turn.asked_at:
            turn.asked_at = time.monotonic()
            self._awaited.put_nowait(turn)

    def note_token(self, text: object = "") -> None:
        if (turn := self.turn) and turn.asked_at:
            turn.first_token = turn.first_token or time.monotonic() - turn.asked_at
            turn.text += text if isinstance(text, str) else ""

    def settle(self, usage: Usage | None, cut: bool = False) -> None:
        """Ends the turn with a whole reply."""
        if turn := self.turn:
            self._cut |= cut
            worst = Usage(min(self._prompt(), turn.prompt), turn.output)
            self._context += (usage or worst).output
            another = Usage(self._prompt(), turn.output) if self.ANSWERS_UNASKED else None
            self._end(
                usage or Usage(worst.input, len(turn.text)), None if usage else worst, 200, None, another
            )
            self._texts, self._heard = [], 0.0
            self.route.throttle.answered({}, usage.input + usage.output if usage else 0)

    def refused(self, message: str) -> None:
        """Ends a turn that the provider did no work on."""
        self._end(Usage(), None, 400, message)

    def _settle_unfinished(self, error: BaseException | None) -> None:
        if not (turn := self.turn):
            return
        failure = error if isinstance(error, Failure) else None
        status, note = (
            (failure.status, failure.message) if failure else (ABANDONED, "The session ended first.")
        )
        if turn.asked_at or (self.ANSWERS_UNASKED and self._heard):
            worst = Usage(min(self._prompt(), turn.prompt), turn.output if turn.asked_at else 0)
            self._end(Usage(worst.input, len(turn.text)), worst, status, note)
        else:
            self._end(Usage(), None, status, note)

    def _end(
        self, usage: Usage, at_most: Usage | None, status: int, note: str | None, deposit: Usage | None = None
    ) -> None:
        turn, self.turn = self.turn, None
        assert turn
        said = "\n".join([*self._texts, *([f"[{self._heard:.1f} s of audio]"] if self._heard else [])])
        message = {"role": "assistant", "content": turn.text, "tool_calls": turn.tool_calls}
        reply = {"choices": [{"message": message}]} if turn.text or turn.tool_calls else None
        columns: Json = {"seconds": time.monotonic() - turn.asked_at if turn.asked_at else 0.0}
        try:
            request = {"messages": [{"role": "user", "content": said}]}
            columns["artifact"], _ = self._recordings.writer.write(
                "realtime", request, reply, note, self.notices, self.request.model, turn.first_token
            )
        finally:
            turn.ended.set()
            turn.reservation.settle(usage, at_most, deposit, status=status, **columns)
            if deposit:
                self._refund()
                self._deposit = turn.reservation


def parse(data: str | bytes, fault: Any = "bad_request") -> Json:
    try:
        message = from_json(
            well_formed(data.encode() if isinstance(data, str) else data), allow_inf_nan=False
        )
    except ValueError:
        message = None
    if not isinstance(message, dict):
        raise Failure(fault, "A message of the session is not a JSON object.")
    check_nesting(message)
    return message


def pcm_seconds(data: object, bytes_per_second: int) -> float:
    """Of samples in base64, with no header."""
    if not (size := len(decoded(data))):
        raise Failure("bad_request", "The audio is empty.", code="invalid_audio")
    return size / bytes_per_second
