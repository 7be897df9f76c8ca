"""Transcription and speech: the routes to their models, and the back ends, which go through LiteLLM."""

import asyncio
import math
from base64 import b64decode, b64encode
from typing import Any

from vero.gateway.backends.direct import SILENCE_SECONDS
from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.backends.in_process import InProcessBackend
from vero.gateway.backends.protocol import Backend, Outgoing, Reply
from vero.gateway.backends.through_litellm import (
    CallProbe,
    LiteLLMBackend,
    check_keys,
    failure_of,
    load_litellm,
)
from vero.gateway.failures import Failure
from vero.gateway.prices import priced_by_second
from vero.gateway.retries import Throttle
from vero.gateway.wire.audio import seconds_of
from vero.gateway.wire.dialect import Api, Json, only, tokens, without
from vero.system.errors import VeroError

_LEAST_SECONDS = {"groq": 10}
"""That a provider bills for one transcription."""


async def open_audio_backend(name: str, api: Api) -> tuple[Backend, Throttle, str]:
    """Finds the key, or loads the model. Returns the server's address too, where vero knows it."""
    provider, _, model = name.partition("/")
    if provider in ("mock", "anthropic"):
        raise VeroError(f"{name} serves no {api}. Choose another model, such as local/Xenova/whisper-tiny.")
    if provider == "local":
        from vero.inference.model import load_whisper

        local = await load_whisper(model)
        return _Transcriber(InProcessBackend(local, name), name), Throttle(local.slots), ""
    if endpoint := ENDPOINTS.get(provider):
        url = endpoint.url()
        remote = _LiteLLMAudio(f"openai/{model}", api_base=url, api_key=endpoint.key(name))
    else:
        await asyncio.to_thread(load_litellm)
        check_keys(name)
        url, remote = "", _LiteLLMAudio(name)
    return remote if api == "speech" else _Transcriber(remote, name), Throttle(), url


class _Transcriber(Backend):
    """Gives a reply its usage in the unit that the model is priced in, or none."""

    def __init__(self, provider: Backend, name: str) -> None:
        self._provider, self._name = provider, name

    async def prepare(self) -> None:
        await self._provider.prepare()

    async def send(self, outgoing: Outgoing) -> Reply:
        reply = await self._provider.send(outgoing)
        if not outgoing.dialect.is_reply(reply.body):
            raise Failure("reply_lost", "its answer holds no transcript")
        body, counts = only(reply.body, "text"), reply.body.get("usage")
        if priced_by_second(self._name):
            body["usage"] = {"type": "duration", "seconds": billed_seconds(self._name, outgoing.request)}
        elif tokens(counts, "input_tokens"):
            body["usage"] = counts
        return Reply(body, reply.headers, notices=reply.notices)

    async def close(self) -> None:
        await self._provider.close()


def billed_seconds(model: str, request: Json) -> int:
    return max(math.ceil(seconds_of(request["file"])), _LEAST_SECONDS.get(model.partition("/")[0], 1))


class _LiteLLMAudio(LiteLLMBackend):
    async def send(self, outgoing: Outgoing) -> Reply:
        request, probe = outgoing.request, CallProbe()
        options: dict[str, Any] = {"max_retries": 0, "timeout": SILENCE_SECONDS, "logger_fn": probe.log}
        options |= self._options | without(request, "file", "stream", "response_format")
        try:
            if "file" in request:
                file = ("audio.wav", b64decode(request["file"]), "audio/wav")
                reply = await self._litellm.atranscription(file=file, response_format="json", **options)
                return Reply(reply.model_dump(warnings=False))
            said = await self._litellm.aspeech(response_format="wav", **options)
        except Exception as error:
            raise failure_of(error, probe.sent) from None
        audio = b64encode(said.content).decode()
        try:
            return Reply({"audio": audio, "characters": len(request["input"]), "seconds": seconds_of(audio)})
        except Failure as refusal:
            raise Failure("reply_lost", f"its speech cannot be used. {refusal.message}") from None
