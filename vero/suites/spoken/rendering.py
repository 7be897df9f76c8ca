"""The audio of a spoken task. Speech is made once for each model, voice and text, and kept in the cache."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

from filelock import AsyncFileLock

from vero.gateway.protocol import GatewayClient
from vero.inference.audio import RATE, Audio, BadAudio
from vero.records.frozen import digest
from vero.records.speech import CONDITION, FAST, MODEL, NOISE, VOICE
from vero.records.suite import Task
from vero.suites.spoken.speaker import NOISE_DECIBELS, SPEED, speaker_digest
from vero.system.errors import ProviderError
from vero.system.home import cache_folder


async def audio_of(task: Task, gateway: GatewayClient) -> bytes:
    """A WAV file. The other conditions are made from the clean speech, so they differ from it in nothing else."""
    model, voice, text = str(task.fields[MODEL]), str(task.fields[VOICE]), task.instruction
    speaker = await asyncio.to_thread(speaker_digest, model, voice)
    path = cache_folder("speech") / f"{digest(speaker, text)}.wav"
    async with AsyncFileLock(f"{path}.lock"):
        if not (clean := _cached(path)):
            try:
                said = await _say(model, voice, text, gateway)
                wav = await asyncio.to_thread(lambda: said.at_rate(RATE).wav())
                clean = Audio.read(wav)
            except BadAudio as problem:
                raise ProviderError(f"The audio that {model} made of task {task.id} {problem}") from None
            path.with_suffix(".partial").write_bytes(wav)
            path.with_suffix(".partial").replace(path)
    if task.fields[CONDITION] == FAST:
        return clean.faster(SPEED).wav()
    if task.fields[CONDITION] == NOISE:
        return clean.with_noise(NOISE_DECIBELS, int(digest(model, voice, text)[:8], 16)).wav()
    return path.read_bytes()


def _cached(path: Path) -> Audio | None:
    with suppress(FileNotFoundError, BadAudio):
        return Audio.read(path.read_bytes())
    return None


async def _say(model: str, voice: str, text: str, gateway: GatewayClient) -> Audio:
    if not model.startswith("local/"):
        reply = await gateway.ask("user", {"model": model, "voice": voice, "input": text})
        return Audio.read(b64decode(reply["audio"]))
    return await asyncio.to_thread(_local, model, voice, text)


def _local(model: str, voice: str, text: str) -> Audio:
    from vero.inference.piper import load_voice

    try:
        return load_voice(model.removeprefix("local/"), voice).say(text)
    except ProviderError:
        raise
    except Exception as error:  # The hub, eSpeak and the runtime each raise classes of their own.
        raise ProviderError(f"{model} cannot speak as {voice}: {error}.", "local_model") from error
