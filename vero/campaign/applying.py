"""Gives the user any commit of a closed campaign, as a branch or a patch."""

from vero.analysis.caveats import caveat_line, verdict_label
from vero.campaign.commits import Commits, message_of
from vero.campaign.disclosure import ResultsView
from vero.campaign.verdict import CampaignResult, verdict_of
from vero.records.goal import MEASURES
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import VeroError
from vero.system.text import clip
from vero.versioning.branch import create_branch
from vero.versioning.files import changed_paths, read_files
from vero.versioning.mirror import Mirror


def apply_campaign(
    store: Store, campaign: Campaign, branch: str | None = None, commit: str | None = None
) -> str:
    """Puts the commit's changes on a new branch of the user's repository, and names the branch."""
    chosen, verdict = chosen_commit(store, campaign, commit), verdict_of(ResultsView(store), campaign)
    runs = store.experiments.find(campaign_id=campaign.id, commit=chosen)
    subject = message_of(Commits(store, campaign).find(chosen), runs)
    if chosen == campaign.winner:
        name, message = f"vero/{campaign.name}", _winner_message(subject, verdict)
    else:
        name = f"vero/{campaign.name}-{chosen[:8]}"
        message = f"{subject}\n\nFrom vero campaign {campaign.name} on {campaign.suite}. "
        message += not_the_winner(verdict, chosen)
    first, earlier = (
        (campaign.origin.first_baseline, campaign.baseline) if campaign.origin else (campaign.baseline, None)
    )
    return create_branch(Mirror(store.home), first, chosen, branch or name, message, earlier)


def winner_patch(store: Store, campaign: Campaign, commit: str | None = None) -> bytes:
    """After `--from`, it has the earlier winner's changes too, unless the user's folder has them already."""
    mirror, base = Mirror(store.home), campaign.baseline.commit
    if campaign.origin:
        first, then = campaign.origin.first_baseline, mirror.files(base)
        changed = changed_paths(mirror.files(first.commit), then)
        now = read_files(first.folder, changed) if first.folder and first.folder.is_dir() else {}
        base = first.commit if set(changed_paths(now, then)).intersection(changed) else base
    return mirror.patch(base, chosen_commit(store, campaign, commit))


def chosen_commit(store: Store, campaign: Campaign, name: str | None) -> str:
    if campaign.state != "closed":
        raise VeroError(
            f"{campaign.name} has no winner yet. Run `vero campaign finish {campaign.name}` first."
        )
    if name:
        try:
            return Commits(store, campaign).find(name).commit
        except VeroError:
            raise VeroError(
                f"'{clip(name, 60)}' does not name one commit of {campaign.name}. "
                f"`vero campaign show {campaign.name}` lists them.",
                "no_revision",
            ) from None
    if not campaign.winner:
        raise VeroError(f"{campaign.name} was abandoned, so it has no winner to apply.", "nothing_to_apply")
    return campaign.winner


def not_the_winner(verdict: CampaignResult, commit: str) -> str:
    """What someone who takes another commit must know."""
    said = ["It is not the winner, so no verdict covers it."]
    said += [
        f"It could not win: {row.cannot_win}."
        for row in verdict.commits
        if row.commit == commit and row.cannot_win
    ]
    said += [
        f"The audit found {finding.kind} in {clip(finding.file, 80)}."
        for finding in verdict.findings
        if finding.commit == commit and finding.kind != "examples"
    ]
    return " ".join(dict.fromkeys(said))


def _winner_message(subject: str, verdict: CampaignResult) -> str:
    lift = "no lift" if verdict.lift is None else f"{verdict.lift:+.3f} on {verdict.paired} test tasks"
    ratios = [f"{name} {ratio:.2f} times" for name in MEASURES if (ratio := verdict.ratio(name)) is not None]
    lines = [
        f"{subject}\n\nThe winner of vero campaign {verdict.id} on {verdict.suite}: "
        f"{lift}, verdict {verdict_label(verdict)}.",
        *([f"Beside the baseline: {', '.join(ratios)}."] if ratios else []),
        *map(caveat_line, verdict.caveats),
    ]
    return "\n".join(lines)
