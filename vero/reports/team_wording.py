"""Words for a campaign's several optimizers, and for its gain since the first campaign of a chain."""

from vero.analysis.formatting import dollars, percent, points, points_range
from vero.campaign.verdict import CampaignResult, CommitScores
from vero.records.goal import MEASURES
from vero.system.text import clip

OPTIMIZER_HEADERS = ("optimizer", "state", "commits", "evaluations", "cost", "of that, its own calls")


def made_by(row: CommitScores) -> str:
    """A commit with a parent and no optimizer is one that vero combined."""
    return row.optimizer or ("vero" if row.parent else "")


def optimizer_rows(verdict: CampaignResult) -> list[tuple[object, ...]]:
    return [
        (
            each.name,
            each.state,
            each.commits,
            each.evaluations,
            dollars(each.cost_usd),
            dollars(each.optimizer_cost_usd),
        )
        for each in verdict.optimizers
    ]


def team_sentences(verdict: CampaignResult) -> list[str]:
    """What the table of optimizers leaves unexplained."""
    lines = [
        f"{each.name} failed: {clip(' '.join((each.reason or '').split()), 400)}"
        for each in verdict.optimizers
        if each.state == "failed"
    ]
    used = verdict.budget["evaluations"].used - sum(each.evaluations for each in verdict.optimizers)
    if verdict.optimizers and used > 0:
        lines.append(f"Between rounds, vero used {used} evaluation(s) to compare and combine their commits.")
    if verdict.optimizers and not verdict.optimizer:
        lines.append("These costs leave out the model calls that your optimizers made outside vero.")
    return lines


def since_first_sentence(verdict: CampaignResult) -> str | None:
    if not (gain := verdict.since_first):
        return None
    start = f"Since the first baseline, {gain.commit[:8]}"
    if gain.lift is None or gain.means is None:
        return f"{start}: unknown, because {gain.unknown.get('lift', 'no test task is paired')}."
    ratios = "".join(
        f", {name} {ratio:.2f} times"
        for name in MEASURES
        if (ratio := gain.ratio(name)) and name == verdict.goal
    )
    own = "".join(f" {each.message}" for each in gain.caveats if each not in verdict.caveats)
    before, after = means = gain.means
    return (
        f"{start}: {percent(before, *means)} became {percent(after, *means)}, {points(gain.lift, *means)} points "
        f"(95% interval {points_range(gain.interval, *means)}){ratios}: {gain.verdict}.{own}"
    )
