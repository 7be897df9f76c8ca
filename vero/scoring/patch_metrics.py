"""The five metrics of a patch, and their total. Each runs from 0 to 1, and none is part of the score."""

from math import prod
from pathlib import PurePosixPath

from vero.records.trial import Metric
from vero.scoring.analyzers import ANALYZERS, Concern, Unavailable
from vero.versioning.files import LINK
from vero.versioning.patches import Changes

CODE_SUFFIXES = (
    *(".py", ".go", ".rs", ".ts", ".tsx", ".js", ".jsx", ".mjs", ".java", ".kt", ".rb", ".cs"),
    *(".c", ".h", ".cc", ".cpp", ".php", ".swift", ".sh"),
)
WEIGHTS = {"functional": 0.5, "quality": 0.15, "security": 0.15, "efficiency": 0.1, "readability": 0.1}
HALVING_TOKENS, HALVING_STEPS = 50_000, 25
STEPS_SHARE = 0.3

_USUAL_FACTOR = 0.8
_FACTORS = {"high": 0.5, "low": 0.95}


def analyzed(concern: Concern, changes: Changes) -> Metric:
    """1, times a factor for each finding that the patch adds. Code that nothing can read makes it null."""
    code = {
        path: change
        for path, change in changes.items()
        if path.endswith(CODE_SUFFIXES) and change.after and change.after.mode != LINK
    }
    if not code:
        return Metric(value=None, reason="The patch leaves no changed code.")
    analyzers = [analyzer for analyzer in ANALYZERS if analyzer.concern == concern]
    if unread := {PurePosixPath(path).suffix for path in code} - {it.suffix for it in analyzers}:
        return Metric(
            value=None, reason=f"There is no {concern} analyzer for {', '.join(sorted(unread))} files."
        )
    findings = []
    for analyzer in analyzers:
        if own := [change for path, change in code.items() if path.endswith(analyzer.suffix)]:
            try:
                findings += analyzer.added(own)
            except Unavailable as error:
                return Metric(value=None, reason=f"{error}.")
    return Metric(value=prod(_FACTORS.get(kind.split()[0], _USUAL_FACTOR) for kind in findings))


def efficiency(tokens: int, steps: int | None = None) -> Metric:
    """A step is a model call. An output that an earlier release stored has no count of them."""
    if not tokens:
        return Metric(value=None, reason="No model call was made.")
    by_tokens = HALVING_TOKENS / (HALVING_TOKENS + tokens)
    by_steps = by_tokens if steps is None else HALVING_STEPS / (HALVING_STEPS + steps)
    return Metric(value=by_tokens + STEPS_SHARE * (by_steps - by_tokens))


def total(solved: bool, metrics: dict[str, Metric]) -> Metric:
    """The weighted mean of those that are known. A patch that fails gets 0, however tidy it is."""
    known = [
        (weight, value) for name, weight in WEIGHTS.items() if (value := metrics[name].value) is not None
    ]
    mean = sum(weight * value for weight, value in known) / sum(weight for weight, _ in known)
    return Metric(value=mean if solved else 0.0)
