"""The Gemini Live protocol. Its settings come first and cannot change, and the provider decides when to reply."""

import os
import re
from dataclasses import replace
from typing import Any, Required

from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from typing_extensions import TypedDict

from vero.gateway.backends.endpoints import Endpoint
from vero.gateway.failures import Failure
from vero.gateway.prices import Usage
from vero.gateway.realtime.relay import Relay, pcm_seconds
from vero.gateway.unserved import NotServed
from vero.gateway.wire.chat import tool_call
from vero.gateway.wire.dialect import Count, Json, Number, tokens, without

_ENDPOINT = Endpoint("https://generativelanguage.googleapis.com", ("GEMINI_API_BASE",), "GEMINI_API_KEY")
_PCM = re.compile(r"audio/pcm(?:; ?rate=(8000|11025|16000|22050|24000|32000|44100|48000))?")
_AGENTS_OWN = ("args", "response", "functionDeclarations")
"""Fields whose keys are not the protocol's."""


class _Blob(TypedDict):
    mimeType: str
    data: str


class _Part(TypedDict, total=False):
    text: str
    inlineData: _Blob
    functionCall: Json


class _Content(TypedDict, total=False):
    role: str
    parts: list[_Part]


class _Generation(TypedDict, total=False):
    maxOutputTokens: Count
    responseModalities: list[str]
    speechConfig: Json
    thinkingConfig: Json
    temperature: Number
    topP: Number
    topK: Number
    seed: int
    enableAffectiveDialog: bool


class _Tool(TypedDict, total=False):
    functionDeclarations: list[Json]


class _Setup(TypedDict, total=False):
    generationConfig: _Generation
    systemInstruction: _Content
    tools: list[_Tool]
    realtimeInputConfig: Json
    inputAudioTranscription: Json
    outputAudioTranscription: Json
    contextWindowCompression: Json
    proactivity: Json


class _Turns(TypedDict, total=False):
    turns: list[_Content]
    turnComplete: bool


class _Input(TypedDict, total=False):
    audio: _Blob
    mediaChunks: list[_Blob]
    video: _Blob
    text: str
    activityStart: Json
    activityEnd: Json
    audioStreamEnd: bool


class _Result(TypedDict, total=False):
    id: str
    name: str
    response: Json
    scheduling: str
    willContinue: bool


class _Results(TypedDict):
    functionResponses: Required[list[_Result]]


class _Message(TypedDict, total=False):
    clientContent: _Turns
    realtimeInput: _Input
    toolResponse: _Results


class GeminiRelay(Relay):
    TOKENS_PER_SECOND = 34
    ANSWERS_UNASKED = True

    def address(self) -> tuple[str, str, dict[str, str]]:
        if not self.route.name.startswith("gemini/"):
            raise NotServed(f"Gemini Live from {self.route.name}. Choose a gemini/ model.")
        named = "GEMINI_API_KEY" if os.environ.get("GEMINI_API_KEY") else "GOOGLE_API_KEY"
        key = replace(_ENDPOINT, key_variable=named).key(self.route.name)
        root = re.sub(r"/v1\w*$", "", _ENDPOINT.url())
        return root + self.request.body["path"], key, {"x-goog-api-key": key}

    async def begin(self) -> None:
        self._usage_so_far: Usage | None = None
        setup = self.accept(_Setup, _camel(self.request.body["setup"]))
        config = setup.setdefault("generationConfig", {})
        setup["tools"] = [*filter(None, setup.get("tools", ()))]
        self.output_limit = config.get("maxOutputTokens")
        await self._admit_contents([setup.get("systemInstruction", {})])
        await self.admit(without(setup, "systemInstruction"))
        if limit := self.limit_for(await self.hold(), self.output_limit):
            config["maxOutputTokens"] = limit
        await self.to_provider({"setup": {**setup, "model": "models/" + self.route.name.partition("/")[2]}})

    async def from_agent(self, message: Json) -> None:
        known = self.accept(_Message, _camel(message))
        if len(known) != 1:
            raise Failure(
                "bad_request", "A message has one of clientContent, realtimeInput and toolResponse."
            )
        turns, live = known.get("clientContent", {}), known.get("realtimeInput", {})
        await self._admit_contents(turns.get("turns", []))
        blobs = [*(live[name] for name in ("audio", "video") if name in live), *live.get("mediaChunks", ())]
        text = live.get("text") or (to_json(known).decode() if "toolResponse" in known else "")
        await self.admit(text, text, sum(map(_seconds, blobs)))
        if (
            turns.get("turnComplete")
            or text
            or "activityEnd" in live
            or (live.get("audioStreamEnd") and self.turn)
        ):
            self.expect_reply(await self.hold())
        await self.to_provider(known)

    async def _admit_contents(self, contents: list[Json]) -> None:
        if parts := [part for content in contents for part in content.get("parts", ())]:
            seconds = sum(_seconds(part["inlineData"]) for part in parts if "inlineData" in part)
            said = "\n".join(part["text"] for part in parts if "text" in part)
            await self.admit([without(part, "inlineData") for part in parts], said, seconds)

    async def from_provider(self, message: Json) -> None:
        content, calls = message.get("serverContent") or {}, message.get("toolCall") or {}
        parts, spoken = (content.get("modelTurn") or {}).get("parts"), content.get("outputTranscription")
        if parts or calls or (spoken and self.turn):
            turn = await self.reply_began()
            texts = (
                part.get("text", "") for part in [*(parts or ()), spoken or {}] if not part.get("thought")
            )
            self.note_token("".join(texts))
            for call in calls.get("functionCalls", ()):
                turn.tool_calls.append(
                    tool_call(call.get("id"), call.get("name"), to_json(call.get("args", {})).decode())
                )
        if self.turn and (counts := message.get("usageMetadata")):
            self._usage_so_far = _usage(counts)
        # The reply to a tool's result is another one, which needs its own reservation.
        if content.get("turnComplete") or calls:
            usage, self._usage_so_far = self._usage_so_far, None
            limit = self.turn and self.limit_for(self.turn, self.output_limit)
            self.settle(usage, cut=bool(usage and limit and usage.output >= limit))
        await self.to_agent(message)


def _camel(value: Any) -> Any:
    """The protocol takes each key in two spellings, and the SDK mixes them."""
    if isinstance(value, list):
        return [*map(_camel, value)]
    if not isinstance(value, dict):
        return value
    named = {to_camel(name) if "_" in name else name: item for name, item in value.items()}
    return {name: item if name in _AGENTS_OWN else _camel(item) for name, item in named.items()}


def _seconds(blob: Json) -> float:
    if not (pcm := _PCM.fullmatch(blob["mimeType"])):
        raise NotServed(f"`{blob['mimeType'][:40]}` in a realtime session. Send audio/pcm, at a usual rate.")
    data = blob["data"].replace("-", "+").replace("_", "/")
    return pcm_seconds(data + "=" * (-len(data) % 4), 2 * int(pcm[1] or 16_000))


def _usage(counts: Json) -> Usage:
    def audio(name: str) -> int | None:
        kinds = counts.get(name)
        return (
            sum(tokens(kind, "tokenCount") for kind in kinds if kind.get("modality") == "AUDIO")
            if kinds
            else None
        )

    prompt = tokens(counts, "promptTokenCount")
    written = tokens(counts, "responseTokenCount") + tokens(counts, "thoughtsTokenCount")
    return Usage(
        input=prompt,
        output=max(written, tokens(counts, "totalTokenCount") - prompt),
        audio_input=audio("promptTokensDetails"),
        audio_output=audio("responseTokensDetails"),
    )
