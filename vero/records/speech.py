"""How a suite is spoken, and the names under which a spoken task and its trial keep what the report needs."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vero.records.frozen import Frozen

LOCAL_MODEL = "local/rhasspy/piper-voices"
LOCAL_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")

QUESTION, VOICE, CONDITION, MODEL = "speech.question", "speech.voice", "speech.condition", "speech.model"
"""Columns of each form of a question. The written form has no voice and no model."""
TEXT, CLEAN, FAST, NOISE = CONDITIONS = ("text", "clean", "fast", "noise")
AUDIO_FILE = "question.wav"
WORDS, WORD_ERRORS, FIRST_TOKEN = "speech.words", "speech.word_errors", "speech.first_token_seconds"
"""Metrics of a trial."""


class Speech(Frozen):
    """The table `[speech]` of `suite.toml`."""

    suite: str | None = None
    """The suite to speak, in place of this one's own data."""
    model: str = LOCAL_MODEL
    voices: tuple[Annotated[str, Field(pattern=r"^[\w.-]{1,60}$")], ...] = Field(LOCAL_VOICES, min_length=1)
    subset: float = Field(0.3, ge=0, le=1)
    """The share of questions that are also spoken fast, and in noise."""
    seed: int = 0

    @model_validator(mode="after")
    def _has_its_voices(self) -> Self:
        if self.voices == LOCAL_VOICES and not self.model.startswith("local/"):
            raise ValueError(f'name the `voices` of {self.model}, such as ["onyx", "shimmer", "fable"]')
        if len(set(self.voices)) < len(self.voices):
            raise ValueError("`voices` names a voice twice")
        return self


class Tax(Frozen):
    """Text against speech, on the same questions."""

    value: str
    """The category, voice or condition."""
    questions: int
    units: int
    text: float
    speech: float
    tax: float
    """`text` minus `speech`."""
    interval: tuple[float, float] | None
    word_error_rate: float | None
    """None if the agent asked the gateway for no transcript."""


class Timing(Frozen):
    """The median and the 95th percentile of the seconds from the agent's start. None if no trial has the time."""

    first_token: tuple[float, float] | None
    end: tuple[float, float] | None


class VoiceTax(Frozen):
    overall: Tax
    by_category: list[Tax]
    by_voice: list[Tax]
    by_condition: list[Tax]
    text_seconds: Timing
    speech_seconds: Timing
