"""A campaign's result: its commits and its verdict."""

from importlib import import_module
from typing import Literal

from pydantic import Field

from vero.analysis.caveats import (
    Caveat,
    caveat,
    caveats_of_suite,
    is_serious,
    is_trusted,
)
from vero.analysis.comparison import Comparison, compare
from vero.analysis.edits import Label, Phase, label_edit, phases_of
from vero.analysis.ratios import Ratios
from vero.analysis.staleness import merged, stale_between
from vero.analysis.statistics import Interval
from vero.analysis.stopping import Sample
from vero.analysis.summary import Summary, is_synthetic
from vero.budget.ledger import Balance
from vero.campaign.audit import Finding, findings
from vero.campaign.breakdowns import HELD_OUT, lift_by
from vero.campaign.commits import Commits, message_of
from vero.campaign.contributions import Authorship, OptimizerResult, authorship, optimizer_results
from vero.campaign.disclosure import COMMIT_FIELDS, HIDDEN, OPEN_CAMPAIGN_FIELDS, ResultsView, only, rounded
from vero.campaign.finish import evaluated_commits
from vero.campaign.first_baseline import GainSinceFirst, gain_since_first
from vero.campaign.frontier import Point, frontier_measure, frontier_of, point_of
from vero.campaign.standings import Standings
from vero.engine.must_pass import MustPass
from vero.records.call import Spend
from vero.records.categories import Group
from vero.records.frozen import Frozen
from vero.records.goal import GoalName
from vero.records.stop_reason import StopReason
from vero.store.tables import Campaign, Experiment
from vero.system.text import clip, first_few


class CommitScores(Frozen):
    """A score is null unless the whole split was scored; `experiments` then says why."""

    commit: str
    source_commit: str | None
    parent: str | None
    message: str
    edits: list[Label] | None
    """The kinds of change since its parent. Null in a list of campaigns."""
    train: float | None
    validation: float | None
    test: float | None
    stale: tuple[str, ...]
    """The inputs in which any of its scores differs from the baseline's on the same split."""
    experiments: dict[str, Summary]
    """By split."""
    point: Point | None = None
    """Its score, cost and latency on validation. Null without a whole score there, and in a list of campaigns."""
    must_pass: MustPass | None = None
    cannot_win: str | None = None
    """Why the goal or a must-pass task bars it."""
    optimizer: str | None = None
    """Which made it. Null for the baseline, a lone optimizer of the user's own, and a combination that vero made."""
    round: int | None = None
    """With several optimizers, the round in which it was made."""
    parents: list[str] = Field(default_factory=list)
    """`parent`, then the commit that was combined with it, if any. One that was never evaluated has no row."""


class BudgetLine(Frozen):
    limit: int | float
    used: int | float


class CampaignResult(Ratios, Sample):
    """Its ratios are the winner's over the baseline's, on test."""

    id: str
    state: Literal["open", "finishing", "closed"]
    status: Literal["running", "open", "finishing", "stopped", "failed", "closed"] = "open"
    """`state`, unless a process is at work on it, or the last one ended early."""
    reason: str | None = None
    """Why it stopped or failed."""
    agent: str
    suite: str
    model: str | None
    synthetic: bool
    optimizer: str | None
    optimizers: list[OptimizerResult] = Field(default_factory=list)
    rounds: int | None = None
    """These two are set if it has several optimizers. `worktree` is then the folder that holds theirs."""
    continues: str | None = None
    """The campaign whose winner is its baseline, if that is still stored."""
    since_first: GainSinceFirst | None = None
    """Set once a campaign that continues another has its verdict."""
    worktree: str
    baseline: CommitScores
    winner: CommitScores | None
    submitted: str | None
    lift: float | None = None
    interval: Interval | None = None
    verdict: Literal["better", "worse", "unclear"] | None = None
    goal: GoalName = "score"
    margin: float | None = None
    """What the verdict is about. There is no margin under the goal `score`."""
    trusted: bool | None = None
    """False if the verdict may be wrong for a known reason. None while there is no verdict."""
    caveats: list[Caveat] = Field(default_factory=list)
    paired: int | None = None
    units: int | None = None
    """How many independent units the paired tasks are. The lift and its interval are over these."""
    paired_means: tuple[float, float] | None = None
    """The baseline's and the winner's over those units. Their `test` scores are over all test tasks."""
    left_out: int | None = None
    """Test tasks that are not paired, because they are also in train or validation."""
    stale: list[str] | None = None
    """Inputs that differ between the baseline's and the winner's test runs, and may account for the lift."""
    test_exposures: int | None = None
    by: str | None = None
    groups: list[Group] | None = None
    """The lift on test for each value of the column `by`. None in a list of campaigns."""
    isolated: bool
    unsealed: bool
    commits: list[CommitScores]
    frontier: list[Point] | None = None
    """On validation, cheapest first; under the goal `latency`, fastest first. Null in a list of campaigns."""
    phases: list[Phase] | None
    budget: dict[str, BudgetLine]
    cost_usd: float | None
    cost_without_reuse_usd: float | None
    optimizer_cost_usd: float | None
    spend_by_model: dict[str, Spend] | None = None
    """Of all its calls, the optimizer's and a judge's too. None until it is closed, and in a list of campaigns."""
    findings: list[Finding]
    notices: tuple[str, ...] = ()
    """What vero changed, in the optimizer's calls and in the experiments that may be shown."""

    @property
    def means(self) -> tuple[float | None, float | None]:
        """The baseline's and the winner's, on test."""
        if self.paired_means:
            return self.paired_means
        return self.baseline.test, self.winner.test if self.winner else None


def budget_lines(balances: list[Balance]) -> dict[str, BudgetLine]:
    return {balance.name: BudgetLine(limit=balance.limit, used=balance.used) for balance in balances}


def verdict_of(
    view: ResultsView, campaign: Campaign, edits: bool = True, by: str | None = None
) -> CampaignResult:
    """A list of campaigns does without `edits`, and then without categories too."""
    verdict = _overall_verdict(view, campaign, edits)
    sides = [row.experiments.get("test") for row in (verdict.baseline, verdict.winner) if row]
    if edits and verdict.lift is not None:
        baseline, winner = (view.experiment(side.id) for side in sides if side)
        if found := lift_by(view, baseline, winner, by):
            return verdict.model_copy(update=found._asdict())
    hidden = by and (verdict.lift is not None or verdict.state != "closed")
    return verdict.model_copy(update={"notices": (*verdict.notices, HELD_OUT)}) if hidden else verdict


def _overall_verdict(view: ResultsView, campaign: Campaign, edits: bool) -> CampaignResult:
    """Labelling `edits` reads every commit's files, which a list of campaigns does without."""
    store, closed = view.store, campaign.state == "closed"
    experiments = [e for e in view.experiments(campaign_id=campaign.id) if not e.chosen]
    rows = _commit_rows(view, campaign, experiments, edits)
    campaign = store.campaigns.get(campaign.id)  # Reading with --unseal has just marked it.
    spend = store.calls.spend(campaign_id=campaign.id)
    summaries = [summary for row in rows.values() for summary in row.experiments.values()]
    shown_notices = [text for summary in summaries for text in summary.notices or ()]
    goal, points = campaign.rules, [row.point for row in rows.values() if row.point and not _breaks(row)]
    frontier, unknown = frontier_of(points, frontier_measure(goal.goal)) if edits else (None, {})
    earlier = store.campaigns.one(uid=campaign.origin.uid) if campaign.origin else None
    verdict = CampaignResult(
        goal=goal.goal,
        margin=goal.margin if goal.saves else None,
        frontier=frontier,
        unknown=unknown,
        id=campaign.name,
        state=campaign.state,
        status=halt.status
        if (halt := campaign.halted)
        else "running"
        if campaign.running
        else campaign.state,
        reason=halt.reason if halt else None,
        agent=campaign.baseline.name,
        suite=campaign.suite,
        model=campaign.settings.model,
        synthetic=is_synthetic(campaign.settings),
        optimizer=str(campaign.optimizer["name"]) if campaign.optimizer else None,
        optimizers=optimizer_results(view, campaign),
        continues=earlier.name if earlier else None,
        rounds=campaign.team.round if campaign.team else None,
        worktree=str(Commits(store, campaign).worktree.folder),
        baseline=rows[campaign.baseline.commit],
        winner=rows[campaign.winner] if closed and campaign.winner else None,
        submitted=campaign.submitted,
        isolated=campaign.isolated,
        unsealed=campaign.unsealed,
        commits=list(rows.values()),
        phases=phases_of([row.edits or [] for row in rows.values() if row.parent]) if edits else None,
        budget=budget_lines(view.budget(campaign)),
        cost_usd=spend.cost_usd,
        cost_without_reuse_usd=spend.cost_without_reuse_usd,
        optimizer_cost_usd=store.calls.spend(campaign_id=campaign.id, role="optimizer").cost_usd,
        spend_by_model=store.calls.spend_by_model(campaign_id=campaign.id) if edits else None,
        findings=shown_findings(view, campaign),
        notices=tuple(dict.fromkeys([*(campaign.notices or ()), *shown_notices])),
    )
    if not closed:
        paid, worth = (cost and rounded(cost) for cost in (spend.cost_usd, spend.cost_without_reuse_usd))
        return only(
            verdict,
            OPEN_CAMPAIGN_FIELDS,
            caveats=caveats_of_suite(*experiments),
            unknown=unknown,
            cost_usd=paid,
            cost_without_reuse_usd=worth,
        )
    if not campaign.winner:
        return verdict
    if unserved := _unserved_caveats(rows[campaign.baseline.commit], rows[campaign.winner]):
        # The tasks that were scored may be those that the agent found easy, so they give no lift.
        why = dict.fromkeys(("lift", "cost_ratio", "latency_ratio"), "some held-out tasks have no score")
        ending = {"verdict": "unclear", "trusted": False, "caveats": unserved, "unknown": unknown | why}
        return verdict.model_copy(update=ending | {"test_exposures": campaign.test_exposures})
    on_test = {experiment.commit: experiment for experiment in experiments if experiment.split == "test"}
    baseline = on_test[campaign.baseline.commit]
    lift = compare(store, baseline, on_test[campaign.winner], goal)
    caveats = [
        *caveats_of(campaign, lift, verdict.findings),
        *_must_pass_caveats(rows[campaign.winner].must_pass),
    ]
    figures = lift.model_dump(include={"interval", "verdict", "paired", "units", "left_out", "stale"})
    figures |= {
        "lift": lift.difference,
        "paired_means": lift.means,
        "since_first": gain_since_first(store, campaign, on_test[campaign.winner]),
        **lift.ratio_fields(),
        **lift.sample_fields(),
        "unknown": lift.unknown | unknown,
    }
    trust = {"trusted": is_trusted(caveats), "caveats": caveats, "test_exposures": campaign.test_exposures}
    return verdict.model_copy(update=figures | trust)


def shown_findings(view: ResultsView, campaign: Campaign) -> list[Finding]:
    """Only a finding's file name is of the optimizer's choosing, and so may quote a task."""
    found = findings(view.store, campaign)
    if view.policy.may_quote_held_out(campaign.id):
        return [each.model_copy(update={"file": HIDDEN, "line": None}) for each in found]
    return found


def caveats_of(campaign: Campaign, on_test: Comparison, findings: list[Finding]) -> list[Caveat]:
    """Those of its two test runs, and those of how it was conducted. The serious ones come first."""
    found = list(on_test.caveats)
    for kind in ("held_out", "probing", "unaudited"):
        commits = (campaign.winner, campaign.baseline.commit) if kind == "held_out" else (campaign.winner,)
        if files := sorted({each.file for each in findings if each.kind == kind and each.commit in commits}):
            found.append(caveat(kind, files=clip(", ".join(files), 200)))
    if campaign.unsealed:
        found.append(caveat("unsealed"))
    elif not campaign.isolated:
        found.append(caveat("not_isolated"))
    if campaign.test_exposures:
        found.append(caveat("test_exposures", experiments=campaign.test_exposures))
    return sorted(found, key=is_serious, reverse=True)


def _unserved_caveats(baseline: CommitScores, winner: CommitScores) -> list[Caveat]:
    sides = {"baseline": baseline} | ({} if winner is baseline else {"winner": winner})
    return [
        caveat("unserved", who=who, split=split, detail=f" ({run.id}: {run.detail})" if run.detail else "")
        for who, row in sides.items()
        for split, run in row.experiments.items()
        if split != "train" and run.reason == StopReason.UNSERVED
    ]


def _must_pass_caveats(checked: MustPass | None) -> list[Caveat]:
    found = {"flaky": checked.flaky, "already_failing": checked.already_failing} if checked else {}
    return [caveat(code, tasks=first_few(tasks, 8)) for code, tasks in found.items() if tasks]


def _breaks(row: CommitScores) -> bool:
    return bool(row.must_pass and row.must_pass.broken)


def _commit_rows(
    view: ResultsView, campaign: Campaign, experiments: list[Experiment], edits: bool
) -> dict[str, CommitScores]:
    commits = Commits(view.store, campaign)
    known = {commit.commit: commit for commit in commits.all()}
    prompts = [resource.file for resource in campaign.agent.resources.values()]

    def labels(commit: str) -> list[Label]:
        parent = known[commit].parent
        return label_edit(*commits.mirror.changes(parent, commit), prompts) if parent else []

    baselines = {e.split: e for e in experiments if e.commit == campaign.baseline.commit}
    rows, standings = {}, Standings(view.store, campaign)
    authors, hidden = authorship(view.store, campaign), view.policy.may_quote_held_out(campaign.id)
    names_tasks = all(view.shows_all(runs[0]) for runs in standings.must_pass_runs.values())
    for commit in evaluated_commits(view.store, campaign):
        own = [e for e in experiments if e.commit == commit]
        summaries: dict[str, Summary] = {e.split: view.summary(e) for e in own}
        scores = {
            split: summary.score for split, summary in summaries.items() if summary.status == "complete"
        }
        is_baseline = commit == campaign.baseline.commit
        author = authors.get(commit, Authorship())
        rows[commit] = CommitScores(
            commit=commit,
            source_commit=campaign.baseline.source_commit if is_baseline else None,
            parent=known[commit].parent,
            parents=[*filter(None, (known[commit].parent, author.merged))],
            optimizer=author.optimizer,
            round=author.round,
            message=HIDDEN if hidden and not is_baseline else message_of(known[commit], own),
            edits=labels(commit) if edits else None,
            train=scores.get("train"),
            validation=scores.get("validation"),
            test=scores.get("test"),
            stale=merged(
                stale_between(view.store, baselines[e.split], e)
                for e in own
                if e.complete and e.split in baselines
            ),
            experiments=summaries,
            point=point_of(view, standings, known[commit].tree) if edits else None,
            must_pass=standings.must_pass(known[commit].tree) if names_tasks else None,
            cannot_win=standings.obstacle(known[commit].tree) if edits else None,
        )
        if campaign.state != "closed":
            rows[commit] = only(rows[commit], COMMIT_FIELDS)
    return rows


# Released names.
Verdict = CampaignResult


def __getattr__(name: str) -> object:
    if name in ("apply_campaign", "winner_patch", "chosen_commit", "not_the_winner"):
        return getattr(import_module("vero.campaign.applying"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
