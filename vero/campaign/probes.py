"""Probes: a few small runs on train that use no evaluation. Their trials and dollars are charged as any others."""

from vero.records.stop_reason import StopReason
from vero.records.suite import Suite, Task
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import Refusal

PROBE_TASKS = 3


def probe_tasks(suite: Suite, chosen: list[Task] | None) -> list[Task]:
    if chosen and len(chosen) > PROBE_TASKS:
        raise Refusal(
            f"A probe takes at most {PROBE_TASKS} tasks. For more, give `task_ids` to ExperimentRunner_run, "
            "which uses an evaluation."
        )
    return chosen or suite.select("train", PROBE_TASKS)


def probes_used(store: Store, campaign: Campaign) -> int:
    """Of several optimizers, each has its own. One whose commit could not start is given back."""
    probes = store.experiments.columns(
        "reason", campaign_id=campaign.id, purpose="probe", member=store.member
    )
    return sum(probe.reason not in StopReason.REFUNDED for probe in probes)


def require_probe_left(store: Store, campaign: Campaign) -> None:
    """Call it under the campaign's lock, in the transaction that stores the probe."""
    if probes_used(store, campaign) >= campaign.rules.probes:
        raise Refusal(
            "You have no probe left. ExperimentRunner_run takes `task_ids` too, and uses an evaluation.",
            "no_probes",
        )
