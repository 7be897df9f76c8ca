"""What makes a verdict doubtful, in the words that stand beside it wherever it is shown."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Protocol

from vero.records.frozen import Frozen
from vero.records.goal import LESS
from vero.store.tables import SUITE_CAVEATS, Experiment

_CAVEATS: dict[str, tuple[bool, str]] = {
    # By code: whether the verdict can still be trusted, and the message.
    "held_out": (False, "The agent holds held-out tasks, in {files}, so it may have looked its answers up."),
    "agent_faults": (
        False,
        "The verdict rests on timeouts or crashes: {a} had {in_a} and {b} had {in_b}. "
        "Without the tasks where one side had more of them, it is '{verdict}'.",
    ),
    "tampering": (False, "The agent tampered with the tests, in {where}."),
    "stale": (False, "Stale: the two runs differ in their {inputs}, which may account for the lift."),
    "unsealed": (False, "Held-out results were unsealed while the campaign was open."),
    "synthetic": (False, "The model or the judge was a stand-in, so these scores say nothing of a real one."),
    "nothing_held_out": (
        False,
        "Every test task is also in train or validation, so none can show a gain. Add new test tasks.",
    ),
    "unserved": (
        False,
        "The {who} has no {split} score, so no gain can be shown: it needs a request that vero cannot serve, "
        "or holds a task's fix.{detail}",
    ),
    "uneven_units": (
        False,
        "Counted task by task, the difference has the other sign: large units moved against the rest.",
    ),
    "timing": (False, "The two runs differ in {what}, which may account for the ratio of their latencies."),
    "unknown_ratio": (True, "The goal needs the ratio of {measure}, which is unknown: {why}."),
    "over_limit": (
        True,
        "The {measure} of a trial is {ratio:.3g} times the baseline's, and the limit is {limit:g}.",
    ),
    "low_baseline": (
        True,
        "The baseline scores under the margin, so an agent that does nothing would be as good.",
    ),
    "flaky": (True, "Flaky must-pass tasks, which the winner both failed and passed: {tasks}."),
    "already_failing": (True, "Must-pass tasks that the baseline and the winner both fail: {tasks}."),
    "left_out": (True, "Test tasks that are also in train or validation, and so are left out: {tasks}."),
    "units": (
        True,
        "Equal questions and tasks of one group count once, so the difference and its interval are over "
        "{units} unit(s), not {tasks} tasks.",
    ),
    "contaminated": (True, "Tasks that a model may have been trained on: {tasks}."),
    "suite": (True, "{text}"),
    "not_isolated": (
        True,
        "Not isolated: the optimizer or the agent could reach beyond vero's sandbox, so it could have read answers.",
    ),
    "probing": (True, "The winner may look for answers or a way out of the sandbox, in {files}."),
    "unaudited": (True, "The winner has files that are too large to audit: {files}."),
    "stopped_early": (
        True,
        "Scoring stopped because of what it showed, with tasks or attempts left to run. The interval allows for "
        "that, but an early estimate flatters: expect the true difference to be nearer to zero.",
    ),
    "worn_test": (
        False,
        "These test tasks have given {verdicts} earlier verdict(s). Allowing for those, this one is 'unclear', "
        "not '{verdict}'. Confirm it on new tasks.",
    ),
    "test_exposures": (True, "Earlier experiments on these test tasks: {experiments}."),
}


class Caveat(Frozen):
    code: str
    message: str


class Judged(Protocol):
    @property
    def verdict(self) -> str | None: ...
    @property
    def trusted(self) -> bool | None: ...


def caveat(code: str, **facts: object) -> Caveat:
    return Caveat(code=code, message=_CAVEATS[code][1].format(**facts))


def caveats_of_suite(*experiments: Experiment) -> list[Caveat]:
    """What the suite said of its own scoring when they ran."""
    texts: list[Any] = [experiment.facts.get(SUITE_CAVEATS, ()) for experiment in experiments]
    return [caveat("suite", text=text) for text in dict.fromkeys(chain(*texts))]


def is_trusted(caveats: Iterable[Caveat]) -> bool:
    return not any(map(is_serious, caveats))


def is_serious(found: Caveat) -> bool:
    return not _CAVEATS[found.code][0]


def trust_mark(trusted: bool | None) -> str:
    return "not trusted" if trusted is False else ""


def verdict_label(result: Judged) -> str:
    """Empty if there is no verdict."""
    less = LESS.get(getattr(result, "goal", "")) if result.verdict == "better" else None
    verdict = f"better (as good, and {less})" if less else result.verdict
    return ", ".join(filter(None, (verdict, trust_mark(result.trusted))))


def verdict_style(result: Judged) -> str:
    """The verdict whose colour it takes: one that is not trusted looks like "unclear"."""
    return "unclear" if result.trusted is False else result.verdict or ""


def caveat_line(found: Caveat) -> str:
    return f"{'Not trusted' if is_serious(found) else 'Caveat'} ({found.code}): {found.message}"
