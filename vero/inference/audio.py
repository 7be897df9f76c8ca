"""Sound as samples: reading and writing WAV, and changing its rate, its speed and its noise."""

import io
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

RATE = 24_000
LONGEST_SECONDS = 300
_RATES = range(8000, 192_001)
_UNKNOWN_SIZE = 2**31 - 2**20
"""A program that streams WAV cannot know the size, and declares 0, or this much or more."""

Samples = NDArray[np.float32]


class BadAudio(ValueError):
    """Its message completes the sentence "The audio …"."""


@dataclass(frozen=True)
class Audio:
    samples: Samples
    """One channel, from -1 to 1."""
    rate: int

    @classmethod
    def read(cls, wav: bytes) -> "Audio":
        rate, samples = _decode(wav)
        if not samples.size:
            raise BadAudio("is empty: the WAV file holds no samples.")
        if rate not in _RATES:
            raise BadAudio(f"has {rate:,} samples a second. Use {_RATES[0]:,} to {_RATES[-1]:,}.")
        if (seconds := len(samples) / rate) > LONGEST_SECONDS:
            raise BadAudio(f"is too long: it lasts {seconds:.1f} s, and the limit is {LONGEST_SECONDS} s.")
        if not np.isfinite(samples).all():
            raise BadAudio("is corrupt: some samples are not numbers.")
        scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
        levels = samples.astype(np.float32) / scale - (samples.dtype.kind == "u")
        return cls(levels.reshape(len(levels), -1).mean(axis=1), rate)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def wav(self) -> bytes:
        """16-bit, with a header and no metadata. Sound that is too loud is turned down, not clipped."""
        file, peak = io.BytesIO(), max(1.0, float(np.abs(self.samples).max()))
        wavfile.write(file, self.rate, np.rint(self.samples / peak * 32767).astype(np.int16))
        return file.getvalue()

    def at_rate(self, rate: int) -> "Audio":
        from scipy.signal import resample_poly

        return Audio(resample_poly(self.samples, rate, self.rate).astype(np.float32), rate)

    def faster(self, speed: float) -> "Audio":
        """At the same pitch: overlapping frames, each taken where it best continues the one before (WSOLA)."""
        hop, reach, length = self.rate // 64, self.rate // 128, round(len(self.samples) / speed)
        source, window = np.pad(self.samples, (reach, 8 * hop)), np.hanning(2 * hop + 1)[:-1]
        result, taken = np.zeros(length + 2 * hop, np.float32), reach - hop
        for place in range(0, length, hop):
            start = round(place * speed)
            natural = source[taken + hop : taken + 3 * hop]
            taken = start + int(np.correlate(source[start : start + 2 * (reach + hop)], natural).argmax())
            result[place : place + 2 * hop] += window * source[taken : taken + 2 * hop]
        return Audio(result[:length], self.rate)

    def with_noise(self, decibels: float, seed: int) -> "Audio":
        """White noise, so many decibels under the mean power of the whole clip."""
        noise = np.random.RandomState(seed).standard_normal(len(self.samples))
        gain = np.sqrt(np.mean(self.samples**2) / np.mean(noise**2) / 10 ** (decibels / 10))
        return Audio((self.samples + gain * noise).astype(np.float32), self.rate)


def _decode(wav: bytes) -> tuple[int, NDArray[np.generic]]:
    if not wav:
        raise BadAudio("is empty.")
    if wav[:4] != b"RIFF" or wav[8:12] != b"WAVE":
        raise BadAudio("is corrupt, or is not a WAV file.")
    if len(wav) - 8 < int.from_bytes(wav[4:8], "little") < _UNKNOWN_SIZE:
        raise BadAudio("is corrupt: the file is shorter than its header says.")
    whole = wav[:4] + (len(wav) - 8).to_bytes(4, "little") + wav[8:]
    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            rate, samples = wavfile.read(io.BytesIO(whole))
    except Exception as error:  # A broken header ends in any of half a dozen classes.
        raise BadAudio(f"is corrupt, or is not PCM: {str(error).rstrip('.')}.") from None
    return rate, samples
