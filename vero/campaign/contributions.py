"""Which optimizer made each of a campaign's commits, and what each optimizer spent."""

from typing import NamedTuple

from vero.campaign.commits import MADE, MERGED, Commits
from vero.campaign.disclosure import ResultsView, rounded
from vero.campaign.shares import member_spend
from vero.records.frozen import Frozen
from vero.records.team import Member, MemberState
from vero.store.store import Store
from vero.store.tables import Campaign


class Authorship(NamedTuple):
    optimizer: str | None = None
    round: int | None = None
    merged: str | None = None
    """The commit that was combined with its parent to make it."""


class OptimizerResult(Frozen):
    """One optimizer of a campaign that has several."""

    name: str
    kind: str | None
    """Its name in `vero optimizers`. None if the user runs it."""
    model: str | None
    state: MemberState
    reason: str | None
    worktree: str
    commits: int
    submitted: str | None
    evaluations: int
    cost_usd: float | None
    """Of its own model calls and of the experiments that it was the first to ask for."""
    optimizer_cost_usd: float | None
    """Of its own model calls."""


def authorship(store: Store, campaign: Campaign) -> dict[str, Authorship]:
    """By commit. The baseline has no entry, and a combination that vero made has no optimizer."""
    steps = store.whole.steps.find(campaign_id=campaign.id, kind=(MADE, MERGED))
    merged = {step.commit: step.title for step in steps if step.kind == MERGED}
    only = str(campaign.optimizer["name"]) if campaign.optimizer and not campaign.team else None
    return {
        step.commit: Authorship(step.member or only, step.round, merged.get(step.commit))
        for step in steps
        if step.kind == MADE and step.commit
    }


def optimizer_results(view: ResultsView, campaign: Campaign) -> list[OptimizerResult]:
    if not campaign.team:
        return []
    store, hidden = view.store, view.policy.may_quote_held_out(campaign.id)
    authors = [each.optimizer for each in authorship(store, campaign).values()]

    def result(member: Member) -> OptimizerResult:
        cost, config = member_spend(store, campaign, member.name)[0], member.optimizer or {}
        over = campaign.state != "open" and member.state != "failed"
        return OptimizerResult(
            name=member.name,
            kind=config.get("name"),
            model=config.get("model"),
            state="done" if over else member.state,
            reason=None if hidden else member.reason,
            worktree=str(Commits(store.as_member(member.name), campaign).worktree.folder),
            commits=authors.count(member.name),
            submitted=member.submitted,
            evaluations=int(member.charged.get("evaluations", 0)),
            cost_usd=rounded(cost) if cost and campaign.state != "closed" else cost,
            optimizer_cost_usd=store.calls.spend(campaign_id=campaign.id, member=member.name).cost_usd,
        )

    return [*map(result, campaign.team.members)]
