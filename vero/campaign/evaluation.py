"""A campaign's evaluations: the request, the charge to the budget, the run, and the nomination of a winner."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from vero.budget.ledger import Ledger, OverBudget
from vero.campaign.audit import audit_commit
from vero.campaign.commits import Commits, Committed
from vero.campaign.must_pass import check_commit
from vero.campaign.probes import probe_tasks, require_probe_left
from vero.campaign.racing import Race, return_unspent
from vero.campaign.reserve import FinalScoringReserve
from vero.campaign.shares import changing_team, charge_share, refund_share
from vero.campaign.standings import Standings
from vero.engine.inputs import Stale, changed_by_user
from vero.engine.jobs import start_worker
from vero.engine.plan import Plan, bundle_of
from vero.engine.runner import run_experiment
from vero.engine.startup import CannotStart, start_failure
from vero.records.agent import Snapshot
from vero.records.call import Payer
from vero.records.frozen import Frozen, digest
from vero.records.progress import SILENT, Progress
from vero.records.stop_reason import StopReason
from vero.records.suite import Split, Suite, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Purpose
from vero.suites.registry import load_suite
from vero.system.errors import Refusal
from vero.system.text import clip

POLL_SECONDS = 0.1
ASKED_FOR: tuple[Purpose, ...] = ("evaluation", "probe")
"""The experiments that an optimizer asks for."""


class Request(Frozen):
    split: str
    message: str | None = None
    commit: str | None = None
    task_ids: list[str] | None = None
    fresh: bool = False
    probe: bool = False


class Admitted(Frozen):
    experiment_id: int
    charged: bool
    left_out: list[str]


def evaluate(store: Store, campaign: Campaign, request: Request) -> Admitted:
    """Admits an evaluation and starts it in a process of its own, which outlives this one."""
    require_open(campaign)
    split, plan, commits = _split(request), plan_of(campaign), Commits(store, campaign)
    chosen = None if request.task_ids is None else _train_tasks(plan.suite, request.task_ids)
    purpose: Purpose = "evaluation"
    if request.probe:
        split, purpose, chosen = "train", "probe", probe_tasks(plan.suite, chosen)
    if request.commit:
        committed = Committed(commit=commits.find(request.commit), left_out=[])
    else:
        committed = commits.snapshot(request.message)
    wanted = build_experiment(campaign, plan, commits.snapshot_of(committed.commit), split, purpose, chosen)
    wanted.message = clip(store.artifacts.clean(request.message or committed.commit.message), 500)
    try:
        experiment, charged, start = admit(store, wanted, request.fresh)
    except OverBudget as refusal:
        which = "evaluated commit" if store.member else f"commit; this one is {committed.commit.commit}"
        raise Refusal(
            f"The budget of {refusal.balance.name.replace('_', ' ')} cannot cover this {purpose}. You can still "
            f"view results, and submit any {which}.",
            refusal.code,
        ) from None
    if start:
        start_worker(store, experiment)
    return Admitted(experiment_id=experiment.id, charged=charged, left_out=committed.left_out)


async def wait(store: Store, experiment_id: int, seconds: float, progress: Progress) -> Experiment:
    """The experiment once it has ended, or as it stands when the time is up."""
    deadline, experiment = time.monotonic() + seconds, store.experiments.get(experiment_id)
    try:
        while experiment.running and time.monotonic() < deadline:
            progress.count(experiment.label, store.trials.scored(experiment_id), experiment.total)
            await asyncio.sleep(POLL_SECONDS)
            experiment = store.experiments.get(experiment_id)
    finally:
        progress.done(experiment.label)
    return store.experiments.get(experiment_id)


def submit(store: Store, campaign: Campaign, name: str) -> str:
    found = Commits(store, campaign).find(name)
    commit = found.commit
    if barred := Standings(store, campaign).obstacle(found.tree):
        raise Refusal(f"{commit[:10]} cannot win: {barred}. Submit another commit.")
    if not FinalScoringReserve(store, campaign).affords(commit):
        raise Refusal(
            f"{commit[:10]} costs too much to be scored on test, and cannot win. Submit another commit.",
            StopReason.BUDGET_EXHAUSTED,
        )
    with store.transaction():
        require_open(store.campaigns.lock(id=campaign.id)[0])
        if store.experiments.count(campaign_id=campaign.id, commit=commit, reason=StopReason.FINAL):
            raise Refusal(
                f"{commit[:10]} was stopped early in an evaluation and cannot win. Submit another commit."
            )
        if store.member:  # Of several optimizers, none may overrule the others.
            _require_evaluated(store, campaign, commit)
            with changing_team(store, campaign.id) as held:
                held.change(store.member, submitted=commit)
        else:
            store.campaigns.update(campaign.id, submitted=commit)
    return commit


def _require_evaluated(store: Store, campaign: Campaign, commit: str) -> None:
    """Every nomination is scored on validation, so each optimizer would get an evaluation beyond the budget."""
    runs = store.experiments.columns("purpose", campaign_id=campaign.id, commit=commit)
    if all(run.purpose == "probe" for run in runs):
        raise Refusal(
            f"{commit[:10]} has had no evaluation. With several optimizers only an evaluated commit can be "
            "submitted: run it with ExperimentRunner_run, or submit another."
        )


def _split(request: Request) -> Split:
    if request.split == "train":
        return "train"
    if request.split != "validation":
        raise Refusal(
            "`split` must be train or validation. Test is scored once the winner is fixed, and never before.",
            "sealed",
        )
    if request.task_ids is not None:
        raise Refusal("Validation is scored whole. Leave out `task_ids`, or use them with train.", "sealed")
    return "validation"


def _train_tasks(suite: Suite, ids: list[str]) -> list[Task]:
    tasks = {task.id: task for task in suite.select("train")}
    if unknown := [task_id for task_id in ids if task_id not in tasks] if ids else ["an empty list"]:
        raise Refusal(
            f"`task_ids` takes ids of train tasks, which DatasetViewer_samples lists; not {clip(unknown[0], 80)}.",
            "not_found",
        )
    return [tasks[task_id] for task_id in dict.fromkeys(ids)]


async def run_evaluation(store: Store, experiment_id: int, progress: Progress = SILENT) -> Experiment:
    """Runs a stored experiment. A campaign's may be raced, never spends the reserve, and is refunded what is unused."""
    experiment = store.experiments.get(experiment_id)
    if not experiment.campaign_id:
        return await run_experiment(store, experiment.id, progress)
    final_reserve = FinalScoringReserve(store, store.campaigns.get(experiment.campaign_id))

    def settle(ended: Experiment) -> None:
        charged = not ended.payer.capped_by_dollars_only and ended.purpose != "must_pass"
        if ended.reason in StopReason.REFUNDED and charged:
            Ledger(store).settle(ended.payer, price_of(ended), {})
            if ended.campaign_id and ended.member:
                refund_share(store, ended.campaign_id, ended.member, ended.split, price_of(ended))
        elif ended.reason == StopReason.RACED and experiment.reason not in StopReason.FINAL:
            return_unspent(store, ended)
        final_reserve.set_aside()

    final_reserve.set_aside(starting=experiment if experiment.purpose in (*ASKED_FOR, "selection") else None)
    preflight = partial(_preflight, store, experiment) if experiment.purpose in ASKED_FOR else None
    # Built on first use, since the leader's answers may first be graded again.
    race = cache(partial(Race, store, experiment))
    return await run_experiment(
        store,
        experiment.id,
        progress,
        on_end=settle,
        early_stop=lambda tasks: race().lost(tasks),
        preflight=preflight,
    )


async def _preflight(store: Store, experiment: Experiment, suite: Suite) -> None:
    """Audits a commit and sees that it starts. Before validation, it also runs the must-pass tasks."""
    assert experiment.campaign_id
    campaign = store.campaigns.get(experiment.campaign_id)
    await asyncio.to_thread(audit_commit, store, campaign, suite, experiment.commit)
    await _require_start(store, campaign, experiment, suite)
    if experiment.split == "validation":
        plan = Plan(campaign.baseline, campaign.agent, suite, campaign.settings)
        with suppress(OverBudget):  # They are then run only if this commit would win.
            payer = payer_of(campaign, "train", "evaluation")
            asker = store.as_member(experiment.member) if experiment.member else store
            await check_commit(asker, campaign, plan, experiment.snapshot, payer, SILENT)


async def _require_start(store: Store, campaign: Campaign, experiment: Experiment, suite: Suite) -> None:
    """Rejects a commit that cannot start where the baseline can."""
    same_commit = store.experiments.columns("id", campaign_id=campaign.id, commit=experiment.commit)
    if store.trials.one(experiment_id=[row.id for row in same_commit]):
        return
    (task,) = suite.select("train", 1)

    async def failure(snapshot: Snapshot) -> str | None:
        agent = bundle_of(store, snapshot, campaign.agent)
        assert agent
        return await start_failure(agent, task, campaign.settings, experiment.uid)

    if (log := await failure(experiment.snapshot)) and not await failure(campaign.baseline):
        raise CannotStart(f"It failed before it read its task:\n{log}")


def plan_of(campaign: Campaign) -> Plan:
    """The baseline's plan, with the suite loaded again. Raises `Stale` if its tasks or scorer have changed."""
    suite = load_suite(campaign.suite_source, campaign.settings.scorer)
    changed = changed_by_user(campaign, suite)
    if suite.digest != campaign.suite_digest:
        changed.append("tasks")
    if changed:
        raise Stale(
            f"The {' and '.join(changed)} of {campaign.name} changed after it started, so its baseline is stale "
            "and nothing can be compared with it. Its owner can undo the change, or start a new campaign."
        )
    return Plan(campaign.baseline, campaign.agent, suite, campaign.settings)


def payer_of(campaign: Campaign, split: Split | None, purpose: Purpose) -> Payer:
    owners = (campaign.name, *([f"s{campaign.study_id}"] if campaign.study_id else []))
    return Payer(
        owners=owners,
        split=split,
        final=purpose in ("final", "first_baseline"),
        capped_by_dollars_only=purpose not in ASKED_FOR,
    )


def build_experiment(
    campaign: Campaign,
    plan: Plan,
    snapshot: Snapshot,
    split: Split,
    purpose: Purpose,
    chosen: list[Task] | None = None,
) -> Experiment:
    experiment = replace(plan, snapshot=snapshot).experiment(
        split,
        chosen,
        campaign_id=campaign.id,
        study_id=campaign.study_id,
        purpose=purpose,
        payer=payer_of(campaign, split, purpose),
        reuse_scope=f"{campaign.uid}:{split}" if campaign.rules.reuse else None,
    )
    experiment.request_key = digest(
        snapshot.tree, purpose if purpose == "probe" else split, experiment.tasks_digest
    )
    return experiment


def get_or_create_experiment(store: Store, wanted: Experiment) -> Experiment:
    """For baseline, selection and final runs, which are not charged as evaluations."""
    with store.transaction():
        store.campaigns.lock(id=wanted.campaign_id)
        return _existing(store, wanted) or store.experiments.add(wanted)


def admit(store: Store, wanted: Experiment, fresh: bool) -> tuple[Experiment, bool, bool]:
    """An optimizer's request: its experiment, whether it was charged, and whether the caller must now run it."""
    with store.transaction():
        (campaign,) = store.campaigns.lock(id=wanted.campaign_id)
        require_open(campaign)
        experiment = _existing(store, wanted)
        if experiment and (experiment.running or experiment.reason in StopReason.FINAL):
            return experiment, False, False
        if experiment and experiment.complete and not fresh:
            return experiment, False, False
        charged = experiment is None or experiment.complete or experiment.reason in StopReason.REFUNDED
        if charged and wanted.purpose == "probe":
            require_probe_left(store, campaign)
        if charged:
            Ledger(store).admit(wanted.payer, price_of(wanted))
            charge_share(store, campaign, wanted.split, price_of(wanted))
        if experiment is None:
            wanted.reuse_scope = None if fresh else wanted.reuse_scope
            experiment = store.experiments.add(wanted)
        elif charged:
            attempts = experiment.attempts + (wanted.attempts if experiment.complete else 0)
            store.experiments.update(experiment.id, attempts=attempts, complete=False, payer=wanted.payer)
            if not experiment.complete:  # It was refunded, so it now belongs to whoever pays.
                store.experiments.update(experiment.id, member=store.member)
        store.experiments.update(experiment.id, reason=None, detail=None)
        store.experiments.claim(experiment.id)
    return experiment, charged, True


def price_of(experiment: Experiment) -> dict[str, float]:
    """What one evaluation is charged up front. A zero only requires that the resource is not used up."""
    trials = experiment.tasks * experiment.settings.repeat
    price: dict[str, float] = {"trials": trials, "tokens": 0, "dollars": 0, "seconds": 0}
    return price if experiment.purpose == "probe" else {"evaluations": 1, **price}


def require_open(campaign: Campaign) -> None:
    if campaign.state != "open":
        raise Refusal(
            f"{campaign.name} is {campaign.state} and takes no more evaluations or submissions. "
            "Its experiments can still be viewed.",
            "campaign_closed",
        )


def _existing(store: Store, wanted: Experiment) -> Experiment | None:
    return store.experiments.one(campaign_id=wanted.campaign_id, request_key=wanted.request_key)
