"""OpenAI's Realtime protocol. The provider may start no reply by itself: the gateway asks, once it is reserved."""

from typing import Annotated, Any, Literal, Required
from urllib.parse import quote

from pydantic import Field
from pydantic_core import to_json
from typing_extensions import TypedDict

from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.failures import Failure, at_first_contact, refusal
from vero.gateway.prices import Usage
from vero.gateway.realtime.relay import Relay, pcm_seconds
from vero.gateway.unserved import NotServed
from vero.gateway.wire.chat import error, tool_call
from vero.gateway.wire.dialect import Count, Json, Number, tokens, with_own_tools, without

_BYTES_PER_SECOND, _TELEPHONE_BYTES_PER_SECOND = 48_000, 8000
_TOKENS = ("response.output_text.delta", "response.output_audio_transcript.delta")


class _Detection(TypedDict, total=False):
    type: Required[Literal["server_vad", "semantic_vad"]]
    create_response: bool
    interrupt_response: bool
    prefix_padding_ms: int
    silence_duration_ms: int
    threshold: Number
    eagerness: str


class _Input(TypedDict, total=False):
    format: dict[str, str | int]
    noise_reduction: Json | None
    transcription: Json | None
    turn_detection: _Detection | None


class _Audio(TypedDict, total=False):
    input: _Input
    output: Json


class _Content(TypedDict, total=False):
    type: Required[str]
    text: str
    audio: str
    transcript: str | None


class _Item(TypedDict, total=False):
    type: Required[Literal["message", "function_call", "function_call_output", "item_reference"]]
    id: str
    role: str
    content: list[_Content]
    name: str
    call_id: str
    arguments: str
    output: str


class _Settings(TypedDict, total=False):
    audio: _Audio
    instructions: str
    max_output_tokens: Count | Literal["inf"]
    output_modalities: list[str]
    tools: list[Json]
    tool_choice: str | Json
    parallel_tool_calls: bool
    reasoning: Json


class _Session(_Settings, total=False):
    type: Literal["realtime"]
    truncation: str | Json


class _Response(_Settings, total=False):
    conversation: str
    input: list[_Item]
    metadata: dict[str, str] | None


class _Event(TypedDict, total=False):
    type: Required[str]
    event_id: Annotated[str, Field(max_length=512)]
    session: _Session
    response: _Response
    item: _Item
    audio: str
    item_id: str
    previous_item_id: str
    response_id: str
    content_index: int
    audio_end_ms: int


_FREE = (
    *("input_audio_buffer.commit", "input_audio_buffer.clear", "response.cancel"),
    *("conversation.item.delete", "conversation.item.retrieve", "conversation.item.truncate"),
)


class OpenAIRelay(Relay):
    TOKENS_PER_SECOND = 12
    ANSWERS_UNASKED = False

    def address(self) -> tuple[str, str, dict[str, str]]:
        provider, _, model = self.route.name.partition("/")
        if provider != "openai":
            raise NotServed(f"OpenAI's realtime protocol from {self.route.name}. Choose an openai/ model.")
        key = ENDPOINTS[provider].key(self.route.name)
        return f"{self.route.url}/realtime?model={quote(model)}", key, {"authorization": f"Bearer {key}"}

    async def begin(self) -> None:
        self._bytes_per_second = _BYTES_PER_SECOND
        self._replies_to_speech, self._speech_ended, self._reply_owed = True, False, False
        self._configured, self._asked_by, self._requests = False, "", 0
        detection = {"turn_detection": {"type": "server_vad", "create_response": False}}
        session = {"type": "realtime", "audio": {"input": detection}}
        await self.to_provider({"type": "session.update", "session": session})

    async def from_agent(self, message: Json) -> None:
        try:
            await self._pass_on(message)
        except Failure as failure:
            if isinstance(failure, NotServed):
                raise
            await self._refuse(failure.code, failure.message, message.get("event_id"))

    async def _refuse(self, code: str, message: str, event_id: object) -> None:
        problem = {**error(400, code, message)["error"], "event_id": event_id}
        await self.to_agent({"type": "error", "event_id": "event_vero", "error": problem})

    async def _pass_on(self, message: Json) -> None:
        for name in ("session", "response"):
            if isinstance(settings := message.get(name), dict):
                message = {**message, name: without(settings, "model")}
        event = self.accept(_Event, message)
        if (kind := event["type"]) == "response.create":
            return await self._ask(event)
        if kind == "session.update":
            event["session"] = await self._configure(event.get("session", {}))
        elif kind == "input_audio_buffer.append":
            await self.admit(seconds=pcm_seconds(event.get("audio"), self._bytes_per_second))
        elif kind == "conversation.item.create":
            await self._admit_item(event.get("item", {}))
        elif kind not in _FREE:
            raise Failure("bad_request", f"There is no event of type `{kind[:60]}`.")
        return await self.to_provider(event)

    def _own_tools(self, settings: Json) -> Json:
        kept = with_own_tools(settings, lambda tool: tool["type"] == "function")
        if len(kept.get("tools", ())) < len(settings.get("tools", ())):
            self.notice("Left out the tools that the provider would run itself.")
        return {**kept, "tools": kept.get("tools", [])} if "tools" in settings else settings

    async def _configure(self, session: Json) -> Json:
        heard = session.get("audio", {}).get("input", {})
        if heard.get("transcription"):
            raise NotServed("transcription inside a realtime session. Use POST /v1/audio/transcriptions.")
        if heard.get("format", {}).get("type", "audio/pcm") != "audio/pcm":
            self._bytes_per_second = _TELEPHONE_BYTES_PER_SECOND
        if "turn_detection" in heard:
            detection = heard["turn_detection"]
            self._replies_to_speech = bool(detection and detection.get("create_response", True))
            heard["turn_detection"] = detection and {**detection, "create_response": False}
        if limit := session.get("max_output_tokens"):
            self.output_limit = None if limit == "inf" else limit
        await self.admit(session)
        return self._own_tools(session)

    async def _admit_item(self, item: Json) -> None:
        parts = item.get("content", ())
        if any(part["type"] == "input_image" for part in parts):
            raise NotServed("images in a realtime session.")
        seconds = sum(pcm_seconds(p["audio"], self._bytes_per_second) for p in parts if "audio" in p)
        said = "\n".join(filter(None, [item.get("output"), *(part.get("text") for part in parts)]))
        await self.admit({**item, "content": [without(part, "audio") for part in parts]}, said, seconds)

    async def _ask(self, event: Json) -> None:
        if self.turn and self.turn.asked_at:
            message = "A response is in progress. Wait for its end before asking for another."
            return await self._refuse(
                "conversation_already_has_active_response", message, event.get("event_id")
            )
        response = self._own_tools(event.get("response", {}))
        for item in response.get("input", ()):
            await self._admit_item(item)
        await self.admit(without(response, "input"))
        asked = response.get("max_output_tokens", self.output_limit)
        turn = await self.hold(limit := None if asked == "inf" else asked)
        if turn.asked_at:  # The other side of the relay asked while this waited for its reservation.
            return None
        self.expect_reply(turn)
        self._requests += 1
        self._asked_by = event.get("event_id") or f"vero_{self._requests}"
        if limit := self.limit_for(turn, limit):
            response = {**response, "max_output_tokens": limit}
        return await self.to_provider({**event, "event_id": self._asked_by, "response": response})

    async def from_provider(self, message: Json) -> None:
        kind = message.get("type")
        if kind == "session.updated" and not self._configured:
            self._configured = True
            return
        if kind == "error":
            self._note_error(message.get("error") or {})
        elif kind == "response.done":
            self._finish(message.get("response") or {})
        elif kind == "response.created" and not (self.turn and self.turn.asked_at):
            self.expect_reply(await self.hold())
        elif str(kind).startswith("response.") and str(kind).endswith(".delta"):
            self.note_token(message.get("delta") if kind in _TOKENS else "")
        elif kind == "input_audio_buffer.speech_stopped":
            self._speech_ended = True
        elif kind == "input_audio_buffer.committed":
            self._reply_owed |= self._speech_ended and self._replies_to_speech
            self._speech_ended = False
        await self.to_agent(message)
        if self._reply_owed and not (self.turn and self.turn.asked_at):
            self._reply_owed = False
            await self._ask({"type": "response.create"})

    def _note_error(self, problem: Json) -> None:
        failure = _failure(problem)
        if failure.kind != "bad_request":
            raise failure
        if not self._configured:
            raise Failure("settings_refused", failure.message)
        if self.turn and self.turn.asked_at and problem.get("event_id") == self._asked_by:
            self.refused(failure.message)

    def _finish(self, response: Json) -> None:
        details, counts = response.get("status_details") or {}, response.get("usage")
        failure = _failure(details.get("error") or {}) if response.get("status") == "failed" else None
        if failure and failure.kind != "bad_request":
            raise failure
        if self.turn:
            calls = (item for item in response.get("output") or () if item.get("type") == "function_call")
            self.turn.tool_calls += (
                tool_call(c.get("call_id"), c.get("name"), c.get("arguments")) for c in calls
            )
        self.settle(_usage(counts) if counts else None, details.get("reason") == "max_output_tokens")


def _failure(problem: Json) -> Failure:
    names = (problem.get("code"), problem.get("type"))
    status = 429 if "rate_limit_exceeded" in names else 400 if "invalid_request_error" in names else 500
    return at_first_contact(refusal(status, to_json({"error": problem}).decode(), {}))


def _usage(counts: Any) -> Usage:
    read, written = counts.get("input_token_details"), counts.get("output_token_details")
    heard = tokens(read, "audio_tokens") - tokens(read, "cached_tokens_details", "audio_tokens")
    return Usage(
        input=tokens(counts, "input_tokens"),
        output=tokens(counts, "output_tokens"),
        cache_read=tokens(read, "cached_tokens"),
        audio_input=max(0, heard) if read else None,
        audio_output=tokens(written, "audio_tokens") if written else None,
    )
