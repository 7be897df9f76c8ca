"""The words and figures at the top of a campaign's page."""

from base64 import b64encode
from typing import NamedTuple

from vero.analysis.formatting import dollars, duration
from vero.campaign.disclosure import rounded
from vero.campaign.verdict import CampaignResult
from vero.records.goal import LESS


class Figure(NamedTuple):
    label: str
    value: str
    note: str


def headline(campaign: CampaignResult) -> str:
    """The answer in one sentence. Empty while the campaign is open."""
    if campaign.state != "closed":
        return ""
    if not campaign.winner:
        return "It was abandoned, so it has no winner."
    if campaign.winner == campaign.baseline:
        return "No commit beat the baseline."
    wanted = f"as good as the baseline, and {LESS[campaign.goal]}" if campaign.goal in LESS else None
    said = {
        "better": f"The winner is {wanted or 'better than the baseline'}",
        "worse": "The winner is worse than the baseline",
        "unclear": f"The winner is not shown to be {wanted or 'better than the baseline'}",
    }[campaign.verdict or "unclear"]
    return f"{said}." if campaign.trusted else f"{said}, but this verdict is not trusted."


def status_style(status: str) -> str:
    return {"not passed": "failed", "sealed": "soft", "closed": "soft"}.get(status, status)


def budget_figures(campaign: CampaignResult, for_final_scoring: float) -> list[Figure]:
    """The ledger counts a call at its worst case until its cost is known, so `used` is more than was spent."""
    spent, figures = campaign.cost_usd, []
    detail = f"optimizer {dollars(campaign.optimizer_cost_usd)} · "
    detail += f"without reuse {dollars(campaign.cost_without_reuse_usd)}"
    if cap := campaign.budget.get("dollars"):
        figures.append(Figure("Spent", dollars(spent), f"of a cap of {dollars(cap.limit)} · {detail}"))
        held, final = rounded(round(max(0, cap.used - (spent or 0)), 6)), for_final_scoring
        if held or final:
            uses = {"calls whose cost is not yet known": held, "final scoring": final}
            note = " · ".join(f"{dollars(usd)} for {use}" for use, usd in uses.items() if usd)
            figures.append(Figure("Reserved", dollars(held + final), note))
    else:
        figures.append(Figure("Spent", dollars(spent), detail))
    for name, line in campaign.budget.items():
        if name != "dollars":
            resource = name.rpartition("_")[2]
            show = {"dollars": dollars, "seconds": duration}.get(resource, "{:,.0f}".format)
            note = "spent or reserved" if resource in ("dollars", "tokens") else "of the budget"
            label = name.replace("_", " ").replace("seconds", "time").capitalize()
            figures.append(Figure(label, f"{show(line.used)} / {show(line.limit)}", note))
    return figures


def patch_address(patch: bytes) -> str:
    """Lets a report hand over the patch with no server."""
    return f"data:application/octet-stream;base64,{b64encode(patch).decode()}"
