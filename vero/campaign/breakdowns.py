"""Adds scores by category to a result, only where all of its trials may be shown.

A category's score is that of a few tasks, so it says too much of a held-out split.
"""

from vero.analysis.comparison import Comparison
from vero.analysis.groups import Breakdown, breakdown, paired_breakdown
from vero.analysis.summary import Summary
from vero.analysis.voice_tax import voice_tax
from vero.campaign.disclosure import ResultsView
from vero.records.goal import SCORE, Goal
from vero.store.tables import Experiment

HELD_OUT = "Scores by category are not shown for tasks that an open campaign holds out."


def summary_by(view: ResultsView, experiment: Experiment, by: str | None = None) -> Summary:
    """Without `by`, it is by the evident category column, if there is one."""
    summary = view.summary(experiment)
    if view.shows_all(experiment):
        found = breakdown(view.store, experiment, by)
        tax = voice_tax(view.store, experiment, found.by)
        return summary.model_copy(update={**found._asdict(), "voice_tax": tax})
    return summary.model_copy(update={"unknown": summary.unknown | {"groups": HELD_OUT}}) if by else summary


def comparison_by(
    view: ResultsView, a: Experiment, b: Experiment, by: str | None = None, goal: Goal = SCORE
) -> Comparison:
    comparison = view.compare(a, b, goal)
    if found := lift_by(view, a, b, by):
        return comparison.model_copy(update=found._asdict())
    return comparison.model_copy(update={"warnings": [*comparison.warnings, HELD_OUT]}) if by else comparison


def lift_by(view: ResultsView, baseline: Experiment, winner: Experiment, by: str | None) -> Breakdown | None:
    """None if either is held out, as a closed campaign's test split may be by another campaign."""
    shown = view.shows_all(baseline) and view.shows_all(winner)
    return paired_breakdown(view.store, baseline, winner, by) if shown else None
