"""The gain since the first baseline of a chain of campaigns, which is scored again on this one's test tasks."""

from vero.analysis.caveats import Caveat
from vero.analysis.comparison import compare
from vero.analysis.ratios import Ratios
from vero.analysis.statistics import Interval, Verdict
from vero.engine.plan import plan_in
from vero.records.agent import STORED, Snapshot
from vero.records.progress import SILENT
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment
from vero.versioning.mirror import Mirror


class GainSinceFirst(Ratios):
    """The winner against the first baseline, paired on test. `unknown` says why a figure is null."""

    commit: str
    experiment: str | None = None
    """The first baseline's, on test."""
    means: tuple[float, float] | None = None
    lift: float | None = None
    interval: Interval | None = None
    verdict: Verdict | None = None
    paired: int | None = None
    caveats: tuple[Caveat, ...] = ()
    """Of these two runs. The campaign's own apply too."""


def first_snapshot(store: Store, campaign: Campaign) -> Snapshot:
    """Without any file that holds answers of this campaign's suite."""
    assert campaign.origin
    agent, home = STORED + campaign.origin.first_baseline.commit, store.home
    return plan_in(Mirror(home), home, agent, campaign.suite_source, campaign.settings, SILENT).snapshot


def gain_since_first(store: Store, campaign: Campaign, winner: Experiment) -> GainSinceFirst | None:
    """For a closed campaign. None unless it continues another."""
    if not campaign.origin:
        return None
    first = campaign.origin.first_baseline
    on_test = store.experiments.find(campaign_id=campaign.id, split="test", parent_id=None)
    run = next((e for e in on_test if e.purpose == "first_baseline" or e.snapshot.tree == first.tree), None)
    if not (run and run.complete):
        why = f"the first baseline has no complete test score ({run.reason if run else 'it was not run'})"
        return GainSinceFirst(
            commit=first.commit, experiment=run.name if run else None, unknown={"lift": why}
        )
    gain = compare(store, run, winner, campaign.rules)
    return GainSinceFirst(
        commit=first.commit,
        experiment=run.name,
        lift=gain.difference,
        caveats=tuple(gain.caveats),
        **gain.model_dump(include={"means", "interval", "verdict", "paired"}),
        **gain.ratio_fields(),
    )
