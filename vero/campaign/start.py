"""Opens a campaign: its budget, its worktree and its baseline."""

from typing import TypedDict, Unpack

from pydantic import JsonValue

from vero.budget.ledger import Ledger
from vero.campaign.audit import audit_baseline
from vero.campaign.commits import Commits
from vero.campaign.disclosure import ResultsView
from vero.campaign.estimate import estimate_campaign
from vero.campaign.evaluation import build_experiment, get_or_create_experiment, payer_of, plan_of
from vero.campaign.holdout import record_holdout
from vero.campaign.inheritance import earlier_campaign, inherit, origin_after, record_inheritance
from vero.campaign.must_pass import check_commit
from vero.campaign.outlook import require_measurable
from vero.campaign.reserve import FinalScoringReserve
from vero.campaign.resumption import reusable_experiments
from vero.engine.fingerprint import resolve_fingerprint
from vero.engine.inputs import inputs_of
from vero.engine.missing_files import LEFT_OUT
from vero.engine.plan import Plan, check_plan
from vero.engine.reruns import copy_fresh_trials
from vero.engine.runner import finish_experiment, require_complete
from vero.records.progress import Progress
from vero.records.settings import CampaignSettings
from vero.records.suite import SPLITS, Split
from vero.records.team import Origin, Team
from vero.sandbox.protocol import COLD_START, PARTLY_WARM_START
from vero.sandbox.registry import capabilities_of
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment
from vero.system.errors import VeroError
from vero.system.text import first_few


class StudyCell(TypedDict, total=False):
    study_id: int
    cell: str


class CampaignFields(StudyCell, total=False):
    optimizer: dict[str, JsonValue] | None
    exposed: bool
    team: Team | None
    origin: Origin
    unsealed: bool


async def create_campaign(
    store: Store, plan: Plan, rules: CampaignSettings, progress: Progress, **fields: Unpack[CampaignFields]
) -> Campaign:
    """Checks everything and stores the campaign. Nothing is spent until `score_baseline`."""
    if (agent := plan.agent) is None:
        raise VeroError("The oracle has no files to improve. Give an agent's folder as --agent.")
    ResultsView(store).allow_campaign(plan.suite)
    require_measurable(rules, plan.settings)
    if earlier := earlier_campaign(store, rules.continues) if rules.continues else None:
        inheritance = inherit(store, earlier, plan.suite)
        # Whatever its optimizers could have seen may be in its winner and its notes.
        fields["exposed"] = fields.get("exposed", False) or not earlier.isolated
        fields |= {"origin": origin_after(earlier), "unsealed": earlier.unsealed}
    plan = await check_plan(store, plan, [task for split in SPLITS for task in plan.tasks(split)], progress)
    if not capabilities_of(plan.settings.sandbox).isolated:
        fields["exposed"] = True
    estimate = estimate_campaign(store, plan, rules)
    for line in (estimate.outlook, *estimate.warnings):
        progress.say(line)
    with store.transaction():
        ResultsView(store).allow_campaign(plan.suite)  # Another may have opened during the checks.
        campaign = store.campaigns.add(
            Campaign(
                baseline=plan.snapshot,
                agent=agent,
                head=plan.snapshot.commit,
                suite=plan.suite.name,
                suite_source=plan.suite.source,
                suite_digest=plan.suite.digest,
                trials={split: len(plan.tasks(split)) * plan.settings.repeat for split in SPLITS},
                inputs=inputs_of(plan.suite, plan.settings, plan.agent),
                settings=plan.settings,
                rules=rules,
                notices=list(plan.notices) or None,
                **fields,
            )
        )
        record_holdout(store, campaign, plan.suite)
        if earlier:
            progress.say(record_inheritance(store, campaign, earlier, inheritance))
        for limit in rules.caps(plan.settings):
            Ledger(store).open(campaign.name, limit)
    held_out = [*plan.tasks("validation"), *plan.tasks("test")]
    for finding in audit_baseline(store, campaign, held_out, plan.suite.select("train")):
        progress.say(f"{finding.file}: {finding.detail}")
    Commits(store, campaign).open_worktree()
    return campaign


async def score_baseline(store: Store, campaign: Campaign, progress: Progress) -> None:
    """On train and validation, uncharged. Safe to repeat: it runs only what is unscored."""
    Commits(store, campaign).open_worktree()
    plan = plan_of(campaign)
    splits: tuple[Split, ...] = ("train", "validation")
    final_reserve = FinalScoringReserve(store, campaign)
    for split in splits:
        experiment = get_or_create_experiment(
            store, build_experiment(campaign, plan, campaign.baseline, split, "baseline")
        )
        if not (experiment.complete or store.trials.count(experiment_id=experiment.id)):
            tasks, sources = plan.tasks(split), reusable_experiments(store, plan)
            copy_fresh_trials(
                store, experiment, tasks, sources, await resolve_fingerprint(store, plan, tasks, sources)
            )
        experiment = await finish_experiment(
            store, experiment.id, progress, plan.suite, final_reserve.early_stop(experiment)
        )
        if split == "train":
            _report_problems(store, campaign, experiment, progress)
        if shortfall := final_reserve.shortfall():
            raise shortfall
        require_complete(experiment, f"vero campaign resume {campaign.name}", explain=split == "train")
    final_reserve.set_aside()
    payer = payer_of(campaign, "train", "baseline")
    if checked := await check_commit(store, campaign, plan, campaign.baseline, payer, progress):
        last = store.experiments.get(checked.experiments[-1])
        require_complete(last, f"vero campaign resume {campaign.name}", explain=True)
        if failing := checked.already_failing:
            progress.say(
                f"The baseline fails {len(failing)} of the {checked.tasks} must-pass tasks, so those bar no commit: "
                f"{first_few(failing, 8)}."
            )


def _report_problems(store: Store, campaign: Campaign, train: Experiment, progress: Progress) -> None:
    """Before the optimizer spends anything, the user learns why the baseline fails or starts cold."""
    summary = ResultsView(store, campaign).summary(train)
    for notice in summary.notices or ():
        if notice.startswith((COLD_START, PARTLY_WARM_START, LEFT_OUT)):
            progress.say(f"Notice: {notice}")
    if summary.common_failure:
        progress.say(f"The baseline on train: {summary.common_failure}")
