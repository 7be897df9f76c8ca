"""Rounds vero's own figures in a tool's reply to the digits that a reader can use."""

from typing import Any

from pydantic_core import to_jsonable_python

from vero.toolsets.toolbox import Reply

DIGITS = 3
SCORE_DIGITS = 4
"""Optimizers rank commits by these keys, on splits of up to thousands of tasks."""
_SCORES = ("score", "means", "difference")


def shortened(figures: Reply) -> Reply:
    """As JSON values. Not for a task's fields or a budget, whose every digit may matter."""
    short: Reply = _rounded(to_jsonable_python(figures), DIGITS)
    return short


def _rounded(value: Any, digits: int) -> Any:
    match value:
        case float():
            short = float(f"{value:.{digits}g}")
            return value if short == 1 and digits == SCORE_DIGITS else short  # Only a full score reads as 1.
        case list():
            return [_rounded(item, digits) for item in value]
        case dict():
            return {
                key: _rounded(item, SCORE_DIGITS if key in _SCORES else digits) for key, item in value.items()
            }
    return value
