"""Runs a commit's must-pass tasks within its campaign: once for each commit, and through the campaign's ledger."""

from dataclasses import replace

from vero.budget.ledger import Ledger
from vero.engine.inputs import tasks_of
from vero.engine.must_pass import MustPass, check_must_pass
from vero.engine.plan import Plan
from vero.engine.reruns import fresh_trials
from vero.records.agent import Snapshot
from vero.records.call import Payer
from vero.records.frozen import digest
from vero.records.progress import Progress
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment


async def check_commit(
    store: Store, campaign: Campaign, plan: Plan, snapshot: Snapshot, payer: Payer, progress: Progress
) -> MustPass | None:
    """`plan` is the baseline's. Raises `OverBudget` if the payer has too few trials left."""
    sources = store.experiments.find(
        campaign_id=campaign.id, split="train", purpose=("baseline", "evaluation", "probe")
    )

    def admit(wanted: Experiment) -> Experiment:
        key = digest(wanted.purpose, wanted.snapshot.tree, wanted.tasks_digest, wanted.attempts)
        with store.transaction():
            store.campaigns.lock(id=campaign.id)
            if stored := store.experiments.one(campaign_id=campaign.id, request_key=key):
                if not stored.complete:
                    store.experiments.update(stored.id, payer=payer)
                return stored
            own = [each for each in sources if each.snapshot.tree == wanted.snapshot.tree]
            own = [store.experiments.get(wanted.parent_id)] if wanted.parent_id else own
            copied = fresh_trials(store, tasks_of(wanted, plan.suite), wanted.attempts, own)
            if new := wanted.total - len(copied):
                Ledger(store).admit(payer, {"trials": new})
            wanted.campaign_id, wanted.study_id, wanted.request_key = campaign.id, campaign.study_id, key
            wanted.payer, wanted.reuse_scope = (
                payer,
                f"{campaign.uid}:train" if campaign.rules.reuse else None,
            )
            return store.experiments.add(wanted)

    return await check_must_pass(store, plan, replace(plan, snapshot=snapshot), progress, sources, admit)
