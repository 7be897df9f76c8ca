"""A check that runs in a process of its own, and what can be seen of it meanwhile and afterwards."""

import time
from typing import Literal

from vero.analysis.summary import Summary
from vero.campaign.disclosure import ResultsView
from vero.checks.change import Check, CheckResult, CheckSettings
from vero.engine.inputs import current_suite
from vero.engine.jobs import lease_job, recording_halt, start_worker
from vero.engine.plan import Plan
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.store.store import Store
from vero.store.tables import CheckJob


class CheckState(Frozen):
    id: str
    status: Literal["running", "passed", "not passed", "stopped", "failed", "sealed"]
    """`failed` is a check that could not measure."""
    reason: str | None
    revision: str
    base: Summary
    change: Summary
    result: CheckResult | None


def start_check(check: Check, revision: str) -> CheckJob:
    with check.store.transaction():
        before, after = check.admit_pair()
        rules = check.rules.model_dump(mode="json")
        job = CheckJob(base_id=before.id, change_id=after.id, revision=revision, rules=rules)
        check.store.checks.add(job)
    start_worker(check.store, job)
    return check.store.checks.get(job.id)


async def run_check(store: Store, job: CheckJob, progress: Progress) -> None:
    async with lease_job(store.checks, job.id) as ending:
        with recording_halt(store, ending):
            pair = [store.experiments.get(each) for each in (job.base_id, job.change_id)]
            suite, rules = current_suite(pair[1]), CheckSettings.model_validate(job.rules)
            base, change = (Plan(each.snapshot, each.agent, suite, each.settings) for each in pair)
            result = await Check(store, base, change, rules, progress, pair).run()
            ending |= {"result": result.model_dump(mode="json"), "finished_at": time.time()}


def check_state(view: ResultsView, job: CheckJob) -> CheckState:
    """Its result and its reason quote tasks, which a campaign that opened later may hold out."""
    pair = [view.store.experiments.get(each) for each in (job.base_id, job.change_id)]
    result, status, reason = None, "running", None
    if not all(map(view.shows_all, pair)):
        status = "running" if job.running else "sealed"
        reason = "An open campaign holds out its tasks, so its result shows once that has closed."
    elif job.result:
        result = CheckResult.model_validate(job.result)
        status, reason = "passed" if result.passed else "not passed", result.failure
    elif halt := job.halted:
        status, reason = halt.status, halt.reason
    base, change = map(view.summary, pair)
    values = {"status": status, "reason": reason, "base": base, "change": change, "result": result}
    return CheckState.model_validate({"id": job.name, "revision": job.revision, **values})
