"""The sentences about scores, verdicts and their caveats that the terminal, Markdown and pages all show."""

from collections.abc import Iterator
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from vero.analysis.caveats import caveat, caveat_line, is_serious
from vero.analysis.caveats import trust_mark as trust_mark
from vero.analysis.caveats import verdict_label as verdict_label
from vero.analysis.caveats import verdict_style as verdict_style
from vero.analysis.comparison import Comparison
from vero.analysis.formatting import (
    UNKNOWN,
    dollars,
    off_scale,
    percent,
    points,
    points_range,
    score_range,
    task_name,
)
from vero.analysis.summary import Summary
from vero.campaign.audit import Finding
from vero.campaign.verdict import CampaignResult
from vero.records.trial import MARKS
from vero.reports.sample_wording import sample_sentences
from vero.system.text import clip, first_few

if TYPE_CHECKING:  # Loading studies would slow every command that prints a score.
    from vero.analysis.leaderboard import Board, Entry
    from vero.analysis.trace import TrialSummary
    from vero.studies.records import StudySummary

STALE_RANK = "A stale entry ran with other inputs than a newer one, which may account for its rank."


class Remark(NamedTuple):
    """What a reader must know beside a figure."""

    text: str
    serious: bool = False
    """The figure cannot be trusted."""
    tag: str = ""
    """The short form, for a row of a list."""


SYNTHETIC = Remark(caveat("synthetic").message, serious=True, tag="synthetic")


def remarks(result: "Summary | Comparison | CampaignResult | StudySummary") -> Iterator[Remark]:
    if isinstance(result, Summary | Comparison | CampaignResult):
        for each in result.caveats or ():
            yield Remark(caveat_line(each), is_serious(each), "caveat" if each.code == "suite" else each.code)
    if isinstance(result, Comparison | CampaignResult):
        yield from map(Remark, sample_sentences(result))
    if isinstance(result, Comparison):
        yield from map(Remark, result.warnings)
        if result.broken_must_pass:
            yield Remark(
                f"Must-pass tasks that broke: {clip(first_few(result.broken_must_pass, 12), 1000)}.", True
            )
        return
    if result.synthetic and not getattr(result, "verdict", None):  # A verdict has this among its caveats.
        yield SYNTHETIC
    if isinstance(result, Summary):
        yield from _remarks_on_trials(result)
    if isinstance(result, Summary | CampaignResult):
        yield from (Remark(f"Notice: {notice}") for notice in result.notices or ())
    elif result.reason:
        yield Remark(f"{result.reason} Finished work is kept: `vero study resume {result.id}` continues it.")


def _remarks_on_trials(summary: Summary) -> Iterator[Remark]:
    if (old := summary.parent) and summary.purpose == "set_aside":
        yield Remark(f"A round of added attempts that {old} gave up: it counts in no score.", tag="set aside")
    elif old:
        yield Remark(
            f"A rerun of the tasks that {old} failed: not a score of the suite.", tag=f"rerun of {old}"
        )
    elif summary.chosen:
        yield Remark("Only tasks chosen by id were run: not a score of the suite.", tag="chosen tasks")
    elif summary.sampled:
        yield Remark(
            "Scoring stopped before the end of the split: this is a seeded sample of it.", tag="sample"
        )
    if why := summary.unknown.get("groups"):
        yield Remark(why)
    if off_scale(summary.score):
        yield Remark(
            "This score is outside 0 to 1, and is shown as it is. Any trial of 1 or more counts as a pass: "
            "for pass rates and lists of failures, make 1 the scorer's full score."
        )
    for name, what in MARKS.items():
        if n := getattr(summary, name):
            yield Remark(f"{n} of the trials {what}.", tag=f"{n} {name.replace('_', ' ')}")
    if n := summary.tampered:
        text = f"In {n} of the trials the agent changed what runs the tests; that was undone."
        yield Remark(text, serious=True, tag=f"{n} tampered")
    if n := summary.contaminated:
        yield Remark(
            f"Contaminated tasks, which a model may have been trained on: {n}.", tag=f"{n} contaminated"
        )


def interval_text(result: Summary | Comparison | CampaignResult) -> str:
    if isinstance(result, Summary):
        return f"95% interval {score_range(result.interval, result.score)}"
    return f"95% interval {points_range(result.interval, *result.means)}"


def lift_sentence(result: Comparison | CampaignResult) -> str:
    """The figures of a verdict. Empty for a campaign with no paired test tasks."""
    before, after = means = result.means
    if isinstance(result, Comparison):
        change = f"{points(result.difference, *means)} points ({interval_text(result)})"
        return f"{result.b} minus {result.a}: {change} on {result.paired} paired tasks"
    if not result.paired:
        return ""
    if result.winner == result.baseline:
        return f"The baseline stays. It scores {percent(before)} on {result.paired} test tasks."
    return (
        f"On {result.paired} test tasks, {percent(before, *means)} became {percent(after, *means)}: "
        f"{points(result.lift, *means)} points ({interval_text(result)})."
    )


def score_text(summary: Summary) -> str:
    return "sealed" if summary.sealed and summary.score is None else percent(summary.score)


def effort_text(result: "Summary | Entry") -> str:
    if not result.effort_requested:
        return ""
    return f"{result.effort_requested} effort{'' if result.effort else ' (not applied)'}"


def model_text(result: "Summary | Entry") -> str:
    """With all that makes it another model to a leaderboard."""
    others = ", ".join(filter(None, (*(result.allowed_models or ()), result.embedding_model)))
    return ", ".join(
        filter(None, (result.model or "no model", effort_text(result), others and f"with {others}"))
    )


def reuse_note(summary: Summary) -> str:
    """Empty unless reuse made it cheaper."""
    whole = summary.cost_without_reuse_usd
    return "" if whole in (None, summary.cost_usd) else f"{dollars(whole)} without reuse"


def board_title(board: "Board") -> list[str]:
    tasks, scorer = (f" (version {v})" if v else "" for v in (board.tasks_version, board.scorer_version))
    return [
        board.suite,
        board.split,
        f"{plural(board.tasks, 'task')}{tasks}",
        f"scorer {board.scorer}{scorer}",
    ]


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def changed_names(result: Comparison) -> list[tuple[str, list[str]]]:
    """The tasks under "Fixed" and "Broken", where there are any."""
    lists = (("Fixed", result.fixed, result.fixed_splits), ("Broken", result.broken, result.broken_splits))
    return [(name, [*map(task_name, ids, splits or repeat(None))]) for name, ids, splits in lists if ids]


def short_of_a_pass(trials: "list[TrialSummary]") -> "list[TrialSummary]":
    return [trial for trial in trials if (trial.score or 0) < 1]


def grade_text(score: float | None) -> str:
    """One trial's score."""
    return UNKNOWN if score is None else f"{score:g}"


def location(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file


def finding_line(finding: Finding) -> str:
    commit = f" in {finding.commit[:8]}" if finding.commit else ""
    return f"Audit ({finding.kind}) {location(finding.file, finding.line)}{commit}: {finding.detail}"
