"""Transcribes speech with an ONNX export of Whisper, greedily and without timestamps."""

import json
import threading
from base64 import b64decode
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from vero.inference.audio import Audio, Samples
from vero.inference.decoder import open_session
from vero.inference.model import fetch_files

_ENCODER, _DECODER = "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"
_RATE, _FRAME, _HOP = 16_000, 400, 160
_WINDOW = 30 * _RATE
_MOST_TOKENS = 224
"""Of a prompt, and of one window's text: half of the decoder's context each."""
_IGNORED = ("temperature", "include", "timestamp_granularities", "chunking_strategy")


class Whisper:
    def __init__(self, name: str, threads: int) -> None:
        self._name = f"local/{name}"
        self._config = json.loads((fetch_files(name, "config.json") / "config.json").read_bytes())
        if self._config.get("model_type") != "whisper":
            raise ValueError("it is not a Whisper model")
        folder = fetch_files(name, _ENCODER, _DECODER, "generation_config.json", "tokenizer.json")
        self._rules = json.loads((folder / "generation_config.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._encoder, self._decoder = (open_session(folder / file, threads) for file in (_ENCODER, _DECODER))
        self._filters = _mel_filters(self._config["num_mel_bins"])

    def complete(self, request: Mapping[str, Any], cancelled: threading.Event) -> dict[str, Any]:
        """An OpenAI transcription, with `notices`. Raises ValueError for a bad request."""
        texts = []
        for window in _windows(Audio.read(b64decode(request["file"])).at_rate(_RATE).samples):
            heard = self._encoder.run(["last_hidden_state"], {"input_features": self._features(window)})[0]
            tokens = self._decode(heard, self._opening(heard, request), cancelled)
            texts.append(self._tokenizer.decode(tokens).strip())
        notices = [
            f"Left out `{name}`, which {self._name} does not take." for name in _IGNORED if request.get(name)
        ]
        return {"text": " ".join(texts), "notices": notices}

    def _features(self, window: Samples) -> Any:
        """The log-mel spectrogram that Whisper was trained on."""
        padded = np.pad(np.pad(window, (0, _WINDOW - len(window))), _FRAME // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP][:-1]
        power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])) ** 2
        levels = np.log10(np.maximum(self._filters @ power.T, 1e-10))
        return ((np.maximum(levels, levels.max() - 8) + 4) / 4)[None].astype(np.float32)

    def _opening(self, heard: Any, request: Mapping[str, Any]) -> list[int]:
        """The tokens before the text: any prompt, then the language and the task."""
        rules, start, prompt = self._rules, [self._rules["decoder_start_token_id"]], list[Any]()
        if text := request.get("prompt", "").strip():
            words = self._tokenizer.encode(f" {text}", add_special_tokens=False).ids
            prompt = [self._tokenizer.token_to_id("<|startofprev|>"), *words[5 - _MOST_TOKENS :]]
        if languages := rules.get("is_multilingual") and rules["lang_to_id"]:
            if not (asked := request.get("language")):
                logits, _ = self._step(start, heard, None)
                language = max(languages.values(), key=logits.__getitem__)
            elif not (language := languages.get(f"<|{asked}|>")):
                raise ValueError(f"language: {self._name} has no `{asked}`. Give a code such as `en`.")
            start += [language, rules["task_to_id"]["transcribe"]]
        return [*prompt, *start, rules["no_timestamps_token_id"]]

    def _decode(self, heard: Any, opening: list[int], cancelled: threading.Event) -> list[int]:
        rules, memory = self._rules, None
        tokens: list[int] = []
        while len(tokens) < _MOST_TOKENS:
            if cancelled.is_set():
                raise CancelledError
            logits, memory = self._step(tokens[-1:] or opening, heard, memory)
            logits[rules["suppress_tokens"] + ([] if tokens else rules["begin_suppress_tokens"])] = -np.inf
            if (token := int(logits[: rules["eos_token_id"] + 1].argmax())) == rules["eos_token_id"]:
                break
            tokens.append(token)
        return tokens

    def _step(
        self, tokens: list[int], heard: Any, memory: dict[str, Any] | None
    ) -> tuple[Any, dict[str, Any]]:
        """The next token's logits, and the keys and values to pass to the next step."""
        names = [each.name for each in self._decoder.get_inputs() if each.name.startswith("past_key_values")]
        heads = self._config["decoder_attention_heads"]
        past = memory or dict.fromkeys(names, np.zeros((1, heads, 0, heard.shape[2] // heads), np.float32))
        inputs = {
            "input_ids": np.array([tokens], np.int64),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([bool(memory)]),
        }
        # The audio's keys and values are computed by the first step alone.
        fresh = [name for name in names if not memory or ".decoder." in name]
        outputs = ["logits", *(name.replace("past_key_values", "present") for name in fresh)]
        logits, *present = self._decoder.run(outputs, inputs | past)
        return logits[0, -1], past | dict(zip(fresh, present, strict=True))


def _windows(samples: Samples) -> Iterator[Samples]:
    """Whisper hears 30 s at a time. Longer speech is cut at the quietest tenth of a window's last five seconds."""
    tenth = _RATE // 10
    while len(samples) > _WINDOW:
        loudness = np.square(samples[_WINDOW - 50 * tenth : _WINDOW]).reshape(50, tenth).sum(axis=1)
        cut = _WINDOW - (50 - int(loudness.argmin())) * tenth + tenth // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def _mel_filters(count: int) -> Any:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_RATE / 2000) / step, count + 2)
    edges, bins = (
        np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15))),
        np.fft.rfftfreq(_FRAME, 1 / _RATE),
    )
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(bins, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])
