"""The tables of a spoken suite, as the terminal, Markdown and pages all show them, and a trial's audio."""

from __future__ import annotations

from base64 import b64encode
from typing import TYPE_CHECKING

from vero.analysis.formatting import UNKNOWN, percent, points, points_range
from vero.records.speech import AUDIO_FILE, Tax, Timing, VoiceTax
from vero.reports.group_tables import UNADJUSTED, GroupTable

if TYPE_CHECKING:
    from vero.analysis.trace import Trace

_TAX = ("voice tax", "questions", "text", "speech", "tax", "95% interval", "word errors")
_TIMES = ("seconds", "first token, median", "95th", "end, median", "95th")


def voice_tables(found: VoiceTax | None) -> list[GroupTable]:
    if not found:
        return []
    parts = {"category": found.by_category, "voice": found.by_voice, "condition": found.by_condition}
    rows = [_row(f"{kind} {tax.value}", tax) for kind, each in parts.items() for tax in each]
    times = [_times("text", found.text_seconds), _times("speech", found.speech_seconds)]
    return [
        GroupTable(_TAX, [_row("all", found.overall), *rows], f"The tax is text minus speech. {UNADJUSTED}"),
        GroupTable(_TIMES, times),
    ]


def audio_url(trace: Trace) -> str | None:
    output = trace.record.result.output
    wav = output.files.get(AUDIO_FILE) if output else None
    return f"data:audio/wav;base64,{b64encode(wav).decode()}" if wav else None


def _row(name: str, tax: Tax) -> tuple[str, ...]:
    means, errors = (tax.text, tax.speech), tax.word_error_rate
    return (
        name,
        f"{tax.questions}" + (f" ({tax.units} units)" if tax.units < tax.questions else ""),
        *(percent(mean, *means) for mean in means),
        points(tax.tax, *means),
        points_range(tax.interval, *means),
        UNKNOWN if errors is None else f"{errors:.1%}",
    )


def _times(name: str, timing: Timing) -> tuple[str, ...]:
    pairs = (pair or (None, None) for pair in (timing.first_token, timing.end))
    return (name, *(UNKNOWN if seconds is None else f"{seconds:.2f}" for pair in pairs for seconds in pair))
