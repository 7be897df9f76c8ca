"""A voice provider on loopback, for tests: OpenAI's audio routes and Realtime, and Gemini Live.

It checks what it gets and what it sends against the types of the official SDKs, and keeps its own bill at list
prices. It is no model: its "speech" has a character in each sample, and it doubles the last number that it hears.
"""

import array
import asyncio
import base64
import io
import json
import math
import re
import wave
from dataclasses import dataclass

from aiohttp import web
from google.genai import types as gemini
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from pydantic import BaseModel, TypeAdapter

from tools.provider import Provider

LIVE_PATH = "/ws/google.ai.generativelanguage.{version:v1(beta|alpha)?}.GenerativeService.BidiGenerateContent"
PRICES = {
    "gpt-audio-1.5": (2.5, 32, 10, 64),
    "gpt-4o-transcribe": (2.5, 6, 10, 0),
    "gpt-realtime-1.5": (4, 32, 16, 64),
    "gemini-3.8-live": (0.75, 3, 4.5, 12),
}
"""Dollars for a million tokens: text in, audio in, text out, audio out."""
WHISPER_SECOND, SPOKEN_CHARACTER = 0.0001, 0.000015
SPOKEN_TOKENS = 40
"""Of each reply that is audio."""

_CLIENT_EVENT, _SERVER_EVENT = TypeAdapter(RealtimeClientEvent), TypeAdapter(RealtimeServerEvent)


def pcm(text, seconds=1.0):
    samples = array.array("h", [128 * byte for byte in text.encode()])
    return samples.tobytes().ljust(2 * round(24_000 * seconds), b"\0")


def wav(text, seconds=1.0):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(pcm(text, seconds))
    return file.getvalue()


def hear(samples):
    text = bytes(round(n / 128) % 256 for n in array.array("h", samples[:2000])).rstrip(b"\0")
    return text.decode() if re.fullmatch(rb"[ -~]*", text) else "mumble"


def _hear_wav(data):
    with wave.open(io.BytesIO(data)) as reader:
        return hear(reader.readframes(1000)), reader.getnframes() / reader.getframerate()


def _answer(text):
    numbers = re.findall(r"\d+", text)
    return str(2 * int(numbers[-1])) if numbers else "Pardon?"


def _unknown(value):
    """OpenAI's types keep the fields that they do not declare. Its servers refuse them."""
    if isinstance(value, list):
        return [name for item in value for name in _unknown(item)]
    if not isinstance(value, BaseModel):
        return []
    return [*(value.model_extra or ()), *_unknown(list(value.__dict__.values()))]


def _refusal(message, status=400):
    error = {"message": message, "type": "invalid_request_error", "code": None, "param": None}
    return web.json_response({"error": error}, status=status)


@dataclass
class VoiceProvider(Provider):
    """`script` may hold "tool", "fail", "drop", "silence" or "no usage" for a realtime reply, and bytes for speech."""

    pause: float = 0.0
    """Seconds between a reply's first token and its end."""
    on_audio: object = None
    """Called whenever a realtime session gets audio."""
    reply_unasked: object = None
    """Makes the latest Gemini session reply again."""

    @property
    def environment(self):
        return super().environment | {"GEMINI_API_BASE": self.url, "GEMINI_API_KEY": self.key}

    async def _serve(self, listener):
        app = web.Application(client_max_size=25 * 2**20, middlewares=[self._authorized])
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        app.router.add_post("/v1/audio/speech", self._speak)
        app.router.add_get("/v1/realtime", self._realtime)
        app.router.add_get(LIVE_PATH, self._live)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await self._stop.wait()
        await runner.cleanup()

    @web.middleware
    async def _authorized(self, request, handler):
        self.paths.append(request.path)
        offered = request.headers.get("x-goog-api-key" if "/ws/" in request.path else "authorization", "")
        known = offered.removeprefix("Bearer ") == self.key
        return await handler(request) if known else _refusal("Incorrect API key provided.", 401)

    def charge(self, model, *counts):
        self.spend += sum(count * price for count, price in zip(counts, PRICES[model], strict=True)) / 1e6

    def next_step(self):
        return self.script.pop(0) if self.script else None

    def audio_came(self):
        if self.on_audio:
            self.on_audio()

    async def _speak(self, request):
        self.requests.append(body := await request.json())
        if body["voice"] not in ("onyx", "shimmer", "fable") or body["response_format"] != "wav":
            return _refusal("Invalid value for voice or response_format.")
        self.spend += SPOKEN_CHARACTER * len(body["input"])
        audio = self.script.pop(0) if self.script else wav(body["input"], len(body["voice"]) / 5)
        return web.Response(body=audio, content_type="audio/wav")

    async def _transcribe(self, request):
        self.requests.append(form := dict(await request.post()))
        text, seconds = _hear_wav(form["file"].file.read())
        if form["model"] == "whisper-1":
            self.spend += WHISPER_SECOND * math.ceil(seconds)
            return web.json_response(
                {"text": text, "usage": {"type": "duration", "seconds": math.ceil(seconds)}}
            )
        if form.get("response_format", "json") not in ("json", "text"):
            return _refusal("This response_format is not compatible with the model.")
        self.charge(form["model"], 3, heard := math.ceil(10 * seconds), 5, 0)
        usage = {"type": "tokens", "input_tokens": 3 + heard, "output_tokens": 5, "total_tokens": 8 + heard}
        usage["input_token_details"] = {"text_tokens": 3, "audio_tokens": heard}
        return web.json_response({"text": text, "usage": usage})

    async def _chat(self, request):
        self.requests.append(body := await request.json())
        text, heard, speaks = body["messages"][-1]["content"], 0, "audio" in body.get("modalities", ())
        if isinstance(text, list):
            clips = [
                _hear_wav(base64.b64decode(p["input_audio"]["data"])) for p in text if "input_audio" in p
            ]
            heard = sum(math.ceil(10 * seconds) for _, seconds in clips)
            text = " ".join([*(part.get("text", "") for part in text), *(said for said, _ in clips)])
        if (body["model"] == "gpt-audio-1.5") != bool(heard or speaks):
            return _refusal("Only an audio model takes audio, and it needs some in its input or its output.")
        if speaks and body.get("stream") and body["audio"]["format"] != "pcm16":
            return _refusal("A stream's audio.format must be pcm16.")
        said = SPOKEN_TOKENS * speaks
        if body["model"] in PRICES:
            self.charge(body["model"], 20, heard, 2, said)
        usage = {
            "prompt_tokens": 20 + heard,
            "completion_tokens": 2 + said,
            "total_tokens": 22 + heard + said,
        }
        usage |= {
            "prompt_tokens_details": {"audio_tokens": heard},
            "completion_tokens_details": {"audio_tokens": said},
        }
        head, answer = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}, _answer(text)
        if body.get("stream"):
            return await self._stream(request, head, answer, speaks, usage)
        audio = {"id": "audio_1", "expires_at": 9, "transcript": answer, "data": _base64(wav(answer, 0.1))}
        message = {
            "role": "assistant",
            "content": None,
            **({"audio": audio} if speaks else {"content": answer}),
        }
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        reply = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        ChatCompletion.model_validate(reply)
        return web.json_response(reply)

    async def _stream(self, request, head, answer, speaks, usage):
        async def send(choices, **more):
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
            ChatCompletionChunk.model_validate(chunk)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        sound = pcm(answer, 0.1)
        pieces = [
            {"id": "audio_1", "transcript": answer},
            *({"data": _base64(s)} for s in (sound[:4], sound[4:])),
        ]
        await send([{"index": 0, "delta": {"role": "assistant"}}])
        for delta in [{"audio": piece} for piece in pieces] if speaks else [{"content": answer}]:
            await send([{"index": 0, "delta": delta}])
        await asyncio.sleep(self.pause)
        await send(
            [
                {
                    "index": 0,
                    **(
                        {"delta": {"audio": {"expires_at": 9}}}
                        if speaks
                        else {"delta": {}, "finish_reason": "stop"}
                    ),
                }
            ]
        )
        await send([], usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _realtime(self, request):
        return await _Realtime(self).serve(request)

    async def _live(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)

        async def send(**message):
            gemini.LiveServerMessage.model_validate_json(data := json.dumps(message))
            await socket.send_bytes(data.encode())

        setup, audio, text, heard, loop = None, b"", "", 0, asyncio.get_running_loop()
        self.reply_unasked = lambda: asyncio.run_coroutine_threadsafe(
            self._live_reply(send, setup.model[7:], "And so on.", heard), loop
        )
        async for frame in socket:
            self.requests.append(json.loads(frame.data))
            message = gemini.LiveClientMessage.model_validate_json(frame.data)
            if bool(setup) == bool(message.setup) or (
                message.setup and message.setup.model[7:] not in PRICES
            ):
                await socket.close(code=1008, message=b"The model is not found, or setup is out of place.")
            elif message.setup:
                setup = message.setup
                await send(setupComplete={})
                continue
            live, turns = message.realtime_input or gemini.LiveClientRealtimeInput(), message.client_content
            if live.audio:
                self.audio_came()
                audio += live.audio.data
            text += " ".join(p.text for turn in (turns and turns.turns) or () for p in turn.parts) + (
                live.text or ""
            )
            text += "".join(str(r.response) for r in getattr(message.tool_response, "function_responses", ()))
            if (
                live.audio_stream_end
                or live.activity_end
                or live.text
                or message.tool_response
                or (turns and turns.turn_complete)
            ):
                heard += math.ceil(32 * len(audio) / 48_000)
                await self._live_reply(send, setup.model[7:], _answer(text + hear(audio)), heard)
                audio, text = b"", ""
        return socket

    async def _live_reply(self, send, model, answer, heard):
        def kinds(text, audio):
            return [{"modality": "TEXT", "tokenCount": text}, {"modality": "AUDIO", "tokenCount": audio}]

        step = self.next_step()
        self.charge(model, 20, heard, 2, said := SPOKEN_TOKENS * (step != "tool"))
        usage = {
            "promptTokenCount": 20 + heard,
            "responseTokenCount": 2 + said,
            "totalTokenCount": 22 + heard + said,
        }
        usage |= {"promptTokensDetails": kinds(20, heard), "responseTokensDetails": kinds(2, said)}
        if step == "tool":
            call = {"id": "call_1", "name": "look_up", "args": {"the_key": answer}}
            return await send(toolCall={"functionCalls": [call]}, usageMetadata=usage)
        sound = {"mimeType": "audio/pcm;rate=24000", "data": _base64(pcm(answer, 0.1))}
        await send(serverContent={"modelTurn": {"parts": [{"inlineData": sound}]}})
        await send(serverContent={"outputTranscription": {"text": answer}})
        await asyncio.sleep(self.pause)
        await send(serverContent={"generationComplete": True})
        return await send(
            serverContent={"turnComplete": True}, **({} if step == "no usage" else {"usageMetadata": usage})
        )


class _Realtime:
    """One session. Speech ends at a chunk that is all silence."""

    def __init__(self, provider):
        self.provider, self.socket = provider, web.WebSocketResponse()
        self.detection, self.buffer, self.text, self.heard = {"type": "server_vad"}, b"", "", 0

    async def send(self, kind, **fields):
        _SERVER_EVENT.validate_python(event := {"type": kind, "event_id": "event_1", **fields})
        await self.socket.send_json(event)

    async def refuse(self, event, message):
        error = {"type": "invalid_request_error", "message": message, "event_id": event.get("event_id")}
        await self.send("error", error=error)

    async def serve(self, request):
        self.model = request.query["model"]
        if self.model not in PRICES:
            return _refusal("The model does not exist.", 404)
        await self.socket.prepare(request)
        await self.send("session.created", session={"type": "realtime", "model": self.model})
        async for frame in self.socket:
            self.provider.requests.append(event := json.loads(frame.data))
            if unknown := _unknown(_CLIENT_EVENT.validate_python(event)):
                self.provider.rejections.append(unknown)
                await self.refuse(event, f"Unknown parameter: {unknown[0]}.")
            else:
                await self.handle(event)
        return self.socket

    async def handle(self, event):
        if (kind := event["type"]) == "session.update":
            self.detection = (
                event["session"].get("audio", {}).get("input", {}).get("turn_detection", self.detection)
            )
            await self.send("session.updated", session=event["session"])
        elif kind == "input_audio_buffer.append":
            self.provider.audio_came()
            self.buffer += (chunk := base64.b64decode(event["audio"]))
            if self.detection and not any(chunk) and any(self.buffer):
                await self.send("input_audio_buffer.speech_stopped", audio_end_ms=1, item_id="item_1")
                await self.commit(event)
                if self.detection.get("create_response", True):
                    await self.respond({})
        elif kind == "input_audio_buffer.commit":
            await self.commit(event)
        elif kind == "conversation.item.create":
            self.text = event["item"].get("output") or event["item"]["content"][0]["text"]
            await self.send("conversation.item.added", item=event["item"])
        elif kind == "response.create":
            await self.respond(event)

    async def commit(self, event):
        if len(self.buffer) < 4800:
            return await self.refuse(event, "The buffer is too small: at least 100 ms of audio is needed.")
        self.text, self.heard, self.buffer = (
            hear(self.buffer),
            self.heard + math.ceil(len(self.buffer) / 4800),
            b"",
        )
        return await self.send("input_audio_buffer.committed", item_id="item_1")

    async def respond(self, event):
        limit = event.get("response", {}).get("max_output_tokens", "inf")
        if limit != "inf" and limit > 4096:
            return await self.refuse(event, "max_output_tokens must be at most 4096.")
        if (step := self.provider.next_step()) == "silence":
            return None
        answer, response = _answer(self.text), {"id": "resp_1", "object": "realtime.response"}
        await self.send("response.created", response={**response, "status": "in_progress"})
        if step == "fail":
            details = {
                "type": "failed",
                "error": {"type": "server_error", "message": "The server had an error."},
            }
            return await self.send(
                "response.done", response={**response, "status": "failed", "status_details": details}
            )
        place = {"response_id": "resp_1", "item_id": "item_2", "output_index": 0, "content_index": 0}
        self.provider.charge(self.model, 20, self.heard, 2, SPOKEN_TOKENS)
        await self.send("response.output_audio_transcript.delta", delta=answer, **place)
        await self.send("response.output_audio.delta", delta=_base64(pcm(answer, 0.1)), **place)
        await asyncio.sleep(self.provider.pause)
        if step == "drop":
            return await self.socket.close(code=1011)
        usage = {"input_tokens": 20 + self.heard, "output_tokens": 2 + SPOKEN_TOKENS}
        usage["input_token_details"] = {"text_tokens": 20, "audio_tokens": self.heard, "cached_tokens": 0}
        usage["output_token_details"] = {"text_tokens": 2, "audio_tokens": SPOKEN_TOKENS}
        calls = [{"type": "function_call", "call_id": "call_1", "name": "look_up", "arguments": "{}"}] * (
            step == "tool"
        )
        response |= {"status": "completed", "output": calls, "usage": None if step == "no usage" else usage}
        return await self.send("response.done", response=response)


def _base64(data):
    return base64.b64encode(data).decode()
