"""Speaks text in one of Piper's voices.

Piper's own package and eSpeak NG are under the GPL, so neither is imported. The voice runs on ONNX Runtime, and the
program `espeak-ng` spells its phonemes.
"""

import json
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from vero.inference.audio import Audio
from vero.inference.decoder import open_session
from vero.inference.model import fetch_files
from vero.system.errors import ProviderError

_VOICE = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
_CLAUSE_END = re.compile(r"([,;:.?!])[\"'’”)]*(?:\s+|$)|\n+")
_PAUSE_SECONDS = 0.2
_NO_RANDOMNESS = np.array([0, 1, 0], np.float32)
"""The scales of noise, length and noise in length. Without noise, a text always sounds the same."""


def check_espeak() -> None:
    if not shutil.which("espeak-ng"):
        raise ProviderError(
            "Local speech needs the program espeak-ng: `apt install espeak-ng` or `brew install espeak-ng`.",
            "local_model",
        )


class Voice:
    def __init__(self, model: str, name: str) -> None:
        """`model` is a repository on the Hugging Face hub that is laid out as rhasspy/piper-voices is."""
        if not (parts := _VOICE.fullmatch(name)):
            raise ValueError(f"'{name}' is not the name of a Piper voice, such as en_US-john-medium")
        file = "/".join([parts[2], parts[1], parts[3], parts[4], f"{name}.onnx"])
        folder: Path = fetch_files(model, f"{file}.json", file)
        self._config = json.loads((folder / f"{file}.json").read_bytes())
        self._session = open_session(folder / file, 1)

    def say(self, text: str) -> Audio:
        rate = self._config["audio"]["sample_rate"]
        pause = np.zeros(round(_PAUSE_SECONDS * rate), np.float32)
        parts = [part for each in self._sentences(text) for part in (self._sound(each), pause)]
        if not parts:
            raise ValueError("the text has nothing that can be spoken")
        return Audio(np.concatenate([pause, *parts]), rate)

    def _sentences(self, text: str) -> list[str]:
        """As phonemes. eSpeak drops the punctuation that the voice needs, so it is given a clause at a time."""
        pieces, spelled = _CLAUSE_END.split(text), ""
        command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", self._config["espeak"]["voice"], "--stdin"]
        for clause, mark in zip(pieces[::2], [*pieces[1::2], None], strict=True):
            if clause.strip():
                # Between double brackets, eSpeak would read phoneme codes.
                words = re.sub(r"\[(?=\[)", "[ ", clause).encode(errors="replace")
                said = subprocess.run(command, input=words, capture_output=True, check=True, timeout=60)
                if phonemes := " ".join(re.sub(r"\([\w-]+\)", "", said.stdout.decode()).split()):
                    spelled += phonemes + (mark or ".") + (" " if mark in (",", ";", ":") else "\n")
        return [line.strip() for line in spelled.splitlines()]

    def _sound(self, phonemes: str) -> np.ndarray:
        known = self._config["phoneme_id_map"]
        ids = [n for sign in f"^{phonemes}" if sign in known for n in (*known[sign], *known["_"])] + known[
            "$"
        ]
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": _NO_RANDOMNESS,
            "sid": np.zeros(1, np.int64),
        }
        feed = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        sound = self._session.run(None, feed)[0].ravel()
        return np.asarray(0.8 * sound / max(0.01, np.abs(sound).max()), np.float32)


load_voice = cache(Voice)
