"""Figures as people read them, the same in the terminal, the dashboard and reports."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Protocol

from vero.analysis.statistics import Interval

UNKNOWN = "–"


class Versioned(Protocol):
    @property
    def commit(self) -> str: ...
    @property
    def source_commit(self) -> str | None: ...
    @property
    def dirty(self) -> bool: ...


def short_commit(result: Versioned) -> str:
    """The user's own commit, which their git knows; vero's where there is no other with these files."""
    return (result.commit if result.dirty else result.source_commit or result.commit)[:8]


def off_scale(*scores: float | None) -> bool:
    """Whether any is outside 0 to 1. Figures about such scores are shown as they are, not in hundredths."""
    return any(score is not None and not 0 <= round(score, 9) <= 1 for score in scores)


def figure(value: float | None, *scores: float | None, sign: str = "") -> str:
    """`value` in percentage points, or unscaled if any of the `scores` that it describes is outside 0 to 1."""
    if value is None:
        return UNKNOWN
    if not off_scale(*scores):
        return f"{100 * value:{sign}.1f}"
    return f"{value:{sign}.4g}" if abs(value) < 1000 else f"{value:{sign},.0f}"


def percent(score: float | None, *beside: float | None) -> str:
    return figure(score, score, *beside) + ("" if score is None or off_scale(score, *beside) else "%")


def points(difference: float | None, *scores: float | None) -> str:
    return figure(difference, *scores, sign="+")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def score_range(interval: Interval | None, *scores: float | None) -> str:
    return UNKNOWN if interval is None else " to ".join(figure(end, *scores) for end in interval)


def points_range(interval: Interval | None, *scores: float | None) -> str:
    return UNKNOWN if interval is None else " to ".join(points(end, *scores) for end in interval)


def stale_mark(names: Iterable[str]) -> str:
    """For a table. Empty if nothing is stale."""
    return ", ".join(f"stale {name}" for name in names)


def task_name(task_id: str, split: str | None) -> str:
    """As `--task` takes it. An id is unique only within its split, so give the split where there may be several."""
    return f"{split}/{task_id}" if split and not task_id.startswith(split) else task_id


def metric(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"


def count(number: int | None) -> str:
    return UNKNOWN if number is None else str(number)


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd == 0 or usd >= 0.1 else f"${usd:.6f}".rstrip("0").ljust(5, "0")


def amount(number: float) -> str:
    """As a flag would take it, with no exponent. The ledger counts to nine places."""
    return f"{number:.9f}".rstrip("0").rstrip(".")


def why_unscored(fault: str | None) -> str:
    return f"{fault} fault" if fault else "budget exhausted"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
