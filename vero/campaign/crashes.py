"""Finds the commits that crash on every task, which can neither win nor show anything on test."""

from collections.abc import Sequence

from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment

CRASHES = "it crashes on every task"


def all_crashed(store: Store, runs: Sequence[Experiment]) -> bool:
    """Whether they have scored trials, and in each the agent failed and left nothing that scores."""
    trials = store.trials.columns("score", "fault", experiment_id=[run.id for run in runs])
    return {(trial.score, trial.fault) for trial in trials if trial.score is not None} == {(0, "agent")}


def never_ran_through(store: Store, campaign: Campaign, commit: str) -> bool:
    """On all that it was given, which must include a whole split, or one that racing stopped."""
    runs = store.experiments.find(campaign_id=campaign.id, commit=commit, split=("train", "validation"))
    tried = any(not run.chosen and (run.complete or run.reason == StopReason.RACED) for run in runs)
    return tried and all_crashed(store, runs)
