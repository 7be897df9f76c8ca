import io
import random
from base64 import b64decode, b64encode

import numpy as np
import openai
import pytest
from scipy.io import wavfile

from tools.provider_voice import hear, pcm, wav
from vero.inference.audio import Audio, BadAudio
from vero.records.settings import ModelChoice

WHISPER = ModelChoice(name="openai/whisper-1")


def saying(audio):
    clip = {"data": audio if isinstance(audio, str) else b64encode(audio).decode(), "format": "wav"}
    return [{"role": "user", "content": [{"type": "input_audio", "input_audio": clip}]}]


def written(samples, rate=24_000):
    wavfile.write(file := io.BytesIO(), rate, samples)
    return file.getvalue()


async def test_audio_in_chat_is_charged_at_audio_prices_and_bounded_by_its_length(
    voices, connect, store, exchanges
):
    # By its size, the clip would need $4 of the cap.
    client = (await connect("openai/gpt-audio-1.5", max_cost=0.1)).openai()
    heard = await client.chat.completions.create(model="any", messages=saying(wav("21", 5)))
    spoken = await client.chat.completions.create(
        model="any",
        messages=saying(wav("4", 5)),
        modalities=["text", "audio"],
        audio={"voice": "onyx", "format": "wav"},
    )
    assert (heard.choices[0].message.content, spoken.choices[0].message.audio.transcript) == ("42", "8")
    assert (store.calls.spend().cost_usd, voices.spend) == pytest.approx((0.0059, 0.0059))
    assert voices.requests[1]["max_tokens"] * 64e-6 < 0.1
    assert "5.0 s of audio" in (kept := str(exchanges()[0].request)) and len(kept) < 1000


async def test_streamed_audio_is_put_back_together(voices, connect, store, exchanges):
    client = (await connect("openai/gpt-audio-1.5")).openai()
    options = {"modalities": ["text", "audio"], "audio": {"voice": "onyx", "format": "pcm16"}, "stream": True}
    assert [
        c
        async for c in await client.chat.completions.create(
            model="any", messages=saying(wav("21")), **options
        )
    ]
    assert b64decode(exchanges()[0].response["choices"][0]["message"]["audio"]["data"]) == pcm("42", 0.1)
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend)


@pytest.mark.parametrize("model", ["whisper-1", "gpt-4o-transcribe"])
async def test_transcription_is_charged_by_the_second_or_the_token(voices, connect, store, model):
    client = (await connect(transcription=ModelChoice(name=f"openai/{model}"), max_cost=0.05)).openai()
    asked = {"model": model, "file": ("a.wav", wav("What is 21?", 2.5))}
    assert (await client.audio.transcriptions.create(**asked, language="en")).text == "What is 21?"
    assert await client.audio.transcriptions.create(**asked, response_format="text") == "What is 21?\n"
    events = [event async for event in await client.audio.transcriptions.create(**asked, stream=True)]
    assert events[-1].text == "What is 21?" and voices.requests[0]["language"] == "en"
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend) and voices.spend > 0


async def test_audio_that_a_cap_cannot_pay_for_is_not_sent(voices, connect):
    client = (await connect("openai/gpt-audio-1.5", transcription=WHISPER, max_cost=0.002)).openai()
    with pytest.raises(openai.APIStatusError, match="402"):
        await client.audio.transcriptions.create(model="any", file=("a.wav", wav("1", 21)))
    with pytest.raises(openai.APIStatusError, match="402"):
        await client.chat.completions.create(model="any", messages=saying(wav("1", 21)))
    assert voices.paths == []


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (b"", "is empty"),
        (written(np.zeros(0, np.int16)), "is empty"),
        (b"not a sound", "is corrupt"),
        (wav("1")[:30_000], "is corrupt: the file is shorter"),
        (wav("1")[:20] + b"\xff" * 24 + wav("1")[44:], "is corrupt"),
        (written(np.full(99, np.nan, np.float32)), "is corrupt"),
        (
            written(np.zeros(301 * 8000, np.uint8), 8000),
            "is too long: it lasts 301.0 s, and the limit is 300 s",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_audio_is_refused_with_its_cause(voices, connect, audio, cause):
    caller = await connect("openai/gpt-audio-1.5", transcription=WHISPER)
    with pytest.raises(openai.BadRequestError, match=f"The audio {cause}"):
        await caller.openai().audio.transcriptions.create(model="any", file=("a.wav", audio))
    with pytest.raises(openai.BadRequestError, match=f"The audio {cause}"):
        await caller.openai().chat.completions.create(model="any", messages=saying(audio))
    assert voices.paths == [] and caller.link.unserved_request(agent_failed=True) is None


@pytest.mark.parametrize(
    ("model", "audio", "options", "advice"),
    [
        (None, wav("1"), {}, "--transcription-model"),
        (WHISPER, b"ID3" + bytes(99), {}, "Send WAV"),
        (WHISPER, wav("1"), {"response_format": "srt"}, "`json` or `text`"),
    ],
    ids=["no model", "mp3", "subtitles"],
)
async def test_sound_request_that_vero_cannot_serve_is_not_the_agents_fault(
    voices, connect, model, audio, options, advice
):
    caller = await connect(transcription=model)
    with pytest.raises(openai.BadRequestError):
        await caller.openai().audio.transcriptions.create(model="any", file=("a", audio), **options)
    assert advice in caller.link.unserved_request(agent_failed=True)


def test_wav_is_read_alike_however_it_was_saved():
    tone = np.sin(np.arange(2400) / 10) / 2
    streamed = bytearray(written(np.rint(tone * 2**15).astype(np.int16)))
    streamed[4:8] = streamed[40:44] = b"\xff" * 4
    kinds = [tone.astype(np.float32), np.stack([tone, tone], 1), (tone * 2**31).astype(np.int32)]
    for file in (bytes(streamed), *map(written, [*kinds, np.rint(tone * 128 + 128).astype(np.uint8)])):
        assert Audio.read(file).samples == pytest.approx(tone, abs=0.005)


def test_damaged_header_gives_audio_or_a_refusal():
    chance, refused = random.Random(0), 0
    for _ in range(2000):
        file = bytearray(wav("21", 0.01))
        for _ in range(chance.randint(1, 3)):
            file[chance.randrange(44)] = chance.choice([0, 1, 3, 255, chance.randrange(256)])
        try:
            assert 0 < Audio.read(bytes(file)).seconds < 1
        except BadAudio:
            refused += 1
    assert 0 < refused < 2000


def test_faster_speech_keeps_its_pitch_and_noise_has_its_level():
    tone = Audio((np.sin(2 * np.pi * 200 * np.arange(48_000) / 24_000) / 4).astype(np.float32), 24_000)
    fast = tone.faster(1.25)
    assert fast.seconds == 1.6 and np.abs(np.fft.rfft(fast.samples)).argmax() / 1.6 == pytest.approx(
        200, abs=1
    )
    noise = tone.with_noise(10, seed=1).samples - tone.samples
    assert np.mean(tone.samples**2) / np.mean(noise**2) == pytest.approx(10, rel=1e-3)
    assert hear(Audio.read(wav("same")).wav()[44:]) == "same"
