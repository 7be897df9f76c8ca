"""Counts how often a campaign's test tasks were used before: each use makes them less of a test."""

from vero.records.suite import Task
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment

NO_EXPOSURE = ("validate", "set_aside")
"""`vero validate` runs no agent, and attempts that were set aside count with the experiment that made them."""


def earlier_uses(store: Store, campaign: Campaign, tasks: list[Task]) -> tuple[int, int]:
    """How many other experiments have run any of these tasks, and how many verdicts have been drawn from them.

    Deleted experiments count too, and once only if they were imported again.
    """
    digests = {task.digest for task in tasks}
    ran = store.trials.experiments_on(list(digests))
    verdicts = {
        job.uid: job.verdict for job in store.deleted_jobs.find() if not digests.isdisjoint(job.task_digests)
    }
    for row in store.experiments.columns("id", "uid", "campaign_id", "purpose", "snapshot"):
        if row.id in ran and row.campaign_id != campaign.id and row.purpose not in NO_EXPOSURE:
            verdicts[row.uid] = verdict_drawn_from(store, row)
    return len(verdicts), len(set(verdicts.values()) - {None})


def verdict_drawn_from(store: Store, experiment: Experiment) -> str | None:
    """Names a campaign whose winner was not its baseline, or the files that `vero check` measured."""
    if experiment.purpose == "check":
        return experiment.snapshot.tree
    if experiment.purpose == "final" and experiment.campaign_id:
        campaign = store.campaigns.get(experiment.campaign_id)
        return None if campaign.winner in (None, campaign.baseline.commit) else campaign.uid
    return None
