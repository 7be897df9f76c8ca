"""Each optimizer's share of a campaign's budget. The ledger holds the budget; a share only limits who may spend it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from vero.budget.ledger import Amounts, Balance, Ledger
from vero.records.stop_reason import StopReason
from vero.records.team import Member, Team
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import Refusal, VeroError, suggest
from vero.system.text import clip

EVALUATIONS = "evaluations"
SMALLEST_HALF = 4
"""A later round leaves half of the budget for another only if each optimizer still gets this many evaluations."""
_COUNTED = (EVALUATIONS, "trials")
_METERED = ("dollars", "tokens")


def store_of(store: Store, campaign: Campaign, name: str | None) -> Store:
    """The store through which the named optimizer works. A campaign with one optimizer takes no name."""
    team = store.campaigns.get(campaign.id).team
    if not team:
        if name:
            raise VeroError(f"{campaign.name} has one optimizer, which needs no name. Leave out --as.")
        return store
    names = [member.name for member in team.members]
    if not name:
        raise VeroError(f"{campaign.name} has several optimizers. Give --as one of {', '.join(names)}.")
    if name not in names:
        raise VeroError(
            f"{campaign.name} has no optimizer '{clip(name, 60)}'. {suggest(name, names)}", "not_found"
        )
    return store.as_member(name, max(1, team.round))


@dataclass
class _Held:
    team: Team

    def change(self, name: str, **changes: object) -> None:
        self.team = self.team.with_member(name, **changes)


@contextmanager
def changing_team(store: Store, campaign_id: int) -> Iterator[_Held]:
    """The team as it is now, which is stored again at the end, in one transaction."""
    with store.transaction():
        (campaign,) = store.campaigns.lock(id=campaign_id)
        assert campaign.team
        yield (held := _Held(campaign.team))
        store.campaigns.update(campaign_id, team=held.team)


def team_of(store: Store, campaign: Campaign) -> Team:
    """As it is now."""
    team = store.campaigns.get(campaign.id).team
    assert team
    return team


def member_spend(store: Store, campaign: Campaign, name: str) -> tuple[float | None, int]:
    """The dollars and tokens of an optimizer's own calls and of its experiments."""
    ids = [row.id for row in store.experiments.columns("id", campaign_id=campaign.id, member=name)]
    spends = store.calls.spend(experiment_id=ids), store.calls.spend(campaign_id=campaign.id, member=name)
    costs = [spend.cost_usd for spend in spends if spend.cost_usd is not None]
    tokens = sum(spend.input_tokens + spend.output_tokens for spend in spends)
    return (round(sum(costs), 9) if len(costs) == len(spends) else None), tokens


def _used(store: Store, campaign: Campaign, member: Member) -> dict[str, float]:
    dollars, tokens = member_spend(store, campaign, member.name)
    return member.charged | {"dollars": dollars or 0.0, "tokens": tokens}


def unspent(store: Store, campaign: Campaign, member: Member) -> dict[str, float]:
    """What is left of its share of each cap."""
    used = _used(store, campaign, member)
    return {
        name: max(0.0, share + member.before.get(name, 0) - used.get(name, 0))
        for name, share in member.share.items()
    }


def own_unspent(store: Store, campaign: Campaign) -> dict[str, float]:
    """That of the optimizer whose store this is. A lone optimizer has no share, and so no entry."""
    return unspent(store, campaign, team_of(store, campaign).member(store.member)) if store.member else {}


def charged_this_round(member: Member, name: str = EVALUATIONS) -> int:
    return int(member.charged.get(name, 0) - member.before.get(name, 0))


def charge_share(store: Store, campaign: Campaign, split: str, price: Amounts) -> None:
    """In the transaction that admits an evaluation. Dollars, tokens and trials may pass a share by that one."""
    if not store.member:
        return
    for name, left in own_unspent(store, campaign).items():
        on_split, _, resource = name.rpartition("_")
        if left <= 0 and on_split in ("", split) and resource in price:
            raise Refusal(
                f"Your share of the {name.replace('_', ' ')} is used. You can still view results, and submit any "
                "evaluated commit. Keep what you learned in a note, and stop.",
                StopReason.BUDGET_EXHAUSTED,
            )
    _count(store, campaign.id, store.member, split, price, 1)


def refund_share(store: Store, campaign_id: int, name: str, split: str, price: Amounts) -> None:
    _count(store, campaign_id, name, split, price, -1)


def _count(store: Store, campaign_id: int, name: str, split: str, price: Amounts, sign: int) -> None:
    with changing_team(store, campaign_id) as held:
        charged = dict(held.team.member(name).charged)
        for resource in _COUNTED:
            for key in (resource, f"{split}_{resource}"):
                charged[key] = max(0, charged.get(key, 0) + sign * price.get(resource, 0))
        held.change(name, charged=charged)


def as_own_budget(store: Store, campaign: Campaign, balances: list[Balance]) -> list[Balance]:
    """For one of several optimizers, the lines of evaluations are those of its share in this round."""
    if not store.member:
        return balances
    member = team_of(store, campaign).member(store.member)
    return [
        each.model_copy(
            update={
                "limit": math.ceil(member.share[each.name]),
                "used": charged_this_round(member, each.name),
            }
        )
        if each.resource == EVALUATIONS and each.name in member.share
        else each
        for each in balances
    ]


def left_to_share(store: Store, campaign: Campaign) -> dict[str, float]:
    """Time is not shared out, since the optimizers work at once."""
    return {
        each.name: each.left
        for each in Ledger(store).balances(campaign.name)
        if each.resource in _COUNTED or each.name in _METERED
    }


def round_size(left: int, optimizers: int, first: bool) -> int:
    """How many evaluations a round has. The first gives all the same number, and keeps about half for the best."""
    half = left // 2 // optimizers
    if first:
        return min(left, max(1, half) * optimizers)
    return half * optimizers if half >= SMALLEST_HALF else left


def deal(left: Mapping[str, float], evaluations: int, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Splits evaluations evenly, any odd ones to the first names, and the other caps in the same proportion."""
    each, odd = divmod(evaluations, len(names))
    counts = {name: each + (index < odd) for index, name in enumerate(names)}
    return {
        name: {cap: amount * count / max(1, left[EVALUATIONS]) for cap, amount in left.items()}
        | {EVALUATIONS: count}
        for name, count in counts.items()
    }


def begin_round(store: Store, campaign: Campaign, starts: Mapping[str, str]) -> None:
    """Gives these optimizers a share each, and the commit to start from. The others sit this round out.

    Those that the user runs have one round, with the whole budget.
    """
    with changing_team(store, campaign.id) as held:
        team, left = held.team, left_to_share(store, campaign)
        size = int(left[EVALUATIONS])
        shares = deal(
            left, round_size(size, len(starts), not team.round) if campaign.optimizer else size, [*starts]
        )
        for member in team.members:
            share = shares.get(member.name, {EVALUATIONS: 0})
            held.change(member.name, share=share, before=_used(store, campaign, member))
            if share[EVALUATIONS]:
                held.change(member.name, state="working", reason=None)
                if team.round:
                    held.change(member.name, start=starts[member.name], reset=True)
        held.team = held.team.model_copy(update={"round": team.round + 1})


def share_again(store: Store, campaign: Campaign) -> None:
    """Among optimizers that the user runs, shares out what none holds: an extension, or what one gave up."""
    with changing_team(store, campaign.id) as held:
        if not held.team.round or not (working := [m for m in held.team.members if m.state == "working"]):
            return
        holding = [unspent(store, campaign, member) for member in working]
        free = {
            cap: max(0, left - sum(each.get(cap, 0) for each in holding))
            for cap, left in left_to_share(store, campaign).items()
        }
        whole, odd = divmod(int(free[EVALUATIONS]), len(working))
        for index, member in enumerate(working):
            more = {cap: amount / len(working) for cap, amount in free.items()}
            more[EVALUATIONS] = whole + (index < odd)
            held.change(member.name, share={cap: member.share.get(cap, 0) + more[cap] for cap in more})


def give_up_share(store: Store, campaign: Campaign) -> None:
    """The optimizer whose store this is ends, and the others get what it has not used."""
    assert store.member
    with store.transaction():
        with changing_team(store, campaign.id) as held:
            member = held.team.member(store.member)
            left = unspent(store, campaign, member)
            share = {cap: amount - left[cap] for cap, amount in member.share.items()}
            held.change(member.name, share=share, state="done", reason="It gave up the rest of its share.")
        share_again(store, campaign)
