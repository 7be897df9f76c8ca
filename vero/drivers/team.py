"""Runs several optimizers in one campaign, at once and in rounds. All that a resume needs is in the store."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from vero.campaign.candidates import Candidates
from vero.campaign.commits import Commits
from vero.campaign.evaluation import Request, evaluate, wait
from vero.campaign.lineage import Lineage
from vero.campaign.resumption import resume_evaluations
from vero.campaign.shares import (
    EVALUATIONS,
    begin_round,
    changing_team,
    charged_this_round,
    left_to_share,
    store_of,
    team_of,
)
from vero.drivers.protocol import Assignment, Optimizer
from vero.drivers.registry import make_driver, members_of
from vero.records.progress import Progress
from vero.records.settings import MOST_OPTIMIZERS, CampaignSettings
from vero.records.stop_reason import StopReason
from vero.records.team import Member, Team
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import Hint, Refusal, VeroError
from vero.system.text import clip
from vero.toolsets.catalog import toolbox_for

OUTSIDE = "optimizer"
"""The name, with a number, of each that the user runs."""
MOST_MERGES_TRIED = 5


def form_team(optimizer: Optimizer | None, rules: CampaignSettings, baseline: str) -> Team | None:
    """None for a lone optimizer. Copies of one are numbered, and each has a seed of its own."""
    chosen: Sequence[Optimizer | None] = members_of(optimizer) if optimizer else [None]
    everyone = [each for each in chosen for _ in range(rules.parallel)]
    if len(everyone) == 1:
        return None
    if len(everyone) > min(rules.budget, MOST_OPTIMIZERS):
        raise VeroError(
            f"A campaign takes at most {MOST_OPTIMIZERS} optimizers, and an evaluation for each: these are "
            f"{len(everyone)}, with --budget {rules.budget}.",
            "bad_config",
        )
    stems = [
        re.sub(r"[^a-z0-9]+", "-", each.name.lower())[:60].strip("-") if each else "" for each in everyone
    ]
    members: dict[str, Member] = {}
    seen = Counter[str]()
    for each, stem in zip(everyone, stems, strict=True):
        name = f"{stem or OUTSIDE}-{seen[stem] + 1}" if stems.count(stem) > 1 else stem or OUTSIDE
        while name in members:
            name += "-1"
        config = each.model_dump(mode="json") if each else None
        members[name] = Member(name=name, optimizer=config, seed=seen[stem], start=baseline, head=baseline)
        seen[stem] += 1
    return Team(members=tuple(members.values()))


class _Named(Progress):
    """Puts an optimizer's name before its lines."""

    def __init__(self, progress: Progress, name: str) -> None:
        self._progress, self._name = progress, name

    def say(self, text: str) -> None:
        self._progress.say(f"{self._name}: {text}")

    def count(self, label: str, done: int, total: int) -> None:
        self._progress.count(label, done, total)

    def done(self, label: str) -> None:
        self._progress.done(label)


@dataclass(frozen=True)
class Rounds:
    store: Store
    campaign: Campaign
    progress: Progress

    @property
    def _team(self) -> Team:
        return team_of(self.store, self.campaign)

    async def run(self) -> None:
        """Raises, which leaves the campaign open, only if every optimizer has failed or a study's cap is reached."""
        self._retry_failed()
        while True:
            working = [member for member in self._team.members if member.state == "working"]
            async with asyncio.TaskGroup() as group:
                turns = [group.create_task(self._take_turn(member)) for member in working]
            self._require_going_on([error for turn in turns if (error := turn.result())])
            if not (starts := await self._next_starts()):
                break
            begin_round(self.store, self.campaign, starts)
            self._announce()
        with changing_team(self.store, self.campaign.id) as held:
            for member in held.team.members:
                held.change(member.name, state="failed" if member.state == "failed" else "done")

    def _retry_failed(self) -> None:
        """A resume runs an optimizer that failed again, as it does a lone one."""
        with changing_team(self.store, self.campaign.id) as held:
            for member in held.team.members:
                if member.state == "failed":
                    held.change(member.name, state="working" if member.share[EVALUATIONS] else "waiting")
        self._announce()

    def _announce(self) -> None:
        team = self._team
        if parts := [
            f"{member.name} from {member.start[:8]}, with {member.share[EVALUATIONS]:g}"
            for member in team.members
            if member.state == "working"
        ]:
            self.progress.say(f"Round {team.round}, with each one's evaluations: {'; '.join(parts)}.")

    async def _take_turn(self, member: Member) -> VeroError | None:
        """One optimizer's part of a round. Returns its failure, which must not end the others."""
        store, progress = store_of(self.store, self.campaign, member.name), _Named(self.progress, member.name)
        try:
            await self._work(store, member, progress)
        except Exception as error:
            failure = error if isinstance(error, VeroError) else VeroError(repr(error), StopReason.CRASHED)
            if failure.code != StopReason.STUDY_CAP:
                reason = clip(store.artifacts.clean(failure.problem), 2000)
                progress.say(f"Failed, and any others go on. {reason}")
                self._change(member, state="failed", reason=reason)
            return failure
        ending = store.steps.one(campaign_id=self.campaign.id, kind="end", newest_first=True)
        self._change(member, state="waiting", reason=ending.title if ending else "The optimizer ended.")
        return None

    async def _work(self, store: Store, member: Member, progress: Progress) -> None:
        campaign, commits = self.campaign, Commits(store, self.campaign)
        if member.reset:
            await asyncio.to_thread(commits.reset_to, member.start)
            self._change(member, reset=False)
        driver = make_driver(Optimizer.model_validate(member.optimizer))
        toolbox, folder = toolbox_for(store, campaign, progress), commits.worktree.folder
        await driver.run(Assignment(store, campaign, folder, toolbox, progress))
        await asyncio.to_thread(commits.nominate_leftovers, progress)

    def _change(self, member: Member, **changes: object) -> None:
        with changing_team(self.store, self.campaign.id) as held:
            held.change(member.name, **changes)

    def _require_going_on(self, failures: list[VeroError]) -> None:
        if capped := [error for error in failures if error.code == StopReason.STUDY_CAP]:
            raise capped[0]
        members, name = self._team.members, self.campaign.name
        if all(member.state == "failed" for member in members):
            advice = (
                f"{name} keeps its commits. `vero campaign resume {name}` runs the optimizers again, and "
                f"`vero campaign finish {name}` scores what there is."
            )
            reasons = "\n".join(f"{member.name}: {member.reason}" for member in members)
            error = VeroError(
                f"Every optimizer failed.\n{reasons}", failures[0].code, Hint(advice, needs_open_job=True)
            )
            error.exit_code = failures[0].exit_code
            raise error

    async def _next_starts(self) -> dict[str, str]:
        """The optimizers of the next round, those with the best commits first, each with the commit to go on from.

        One that used no evaluation is run again only from a new commit, so the rounds come to an end.
        """
        store, campaign = self.store, self.campaign
        for experiment in store.experiments.find(campaign_id=campaign.id, complete=False):
            await wait(store, experiment.id, math.inf, self.progress)
        await resume_evaluations(store, campaign, self.progress)
        if not self._left():
            return {}
        members = [member for member in self._team.members if member.state != "failed"]
        await self._compare_and_combine(members)
        if (candidates := Candidates(store, campaign)).is_perfect():
            self.progress.say(
                f"{candidates.ranked[0][:8]} has a perfect score on validation, so the search is over."
            )
            return {}
        asked_by = {
            row.commit: row.member
            for row in store.experiments.columns("commit", "member", campaign_id=campaign.id)
            if row.member
        }
        order = [
            *dict.fromkeys(
                [*(asked_by.get(commit) for commit in candidates.ranked), *(m.name for m in members)]
            )
        ]
        members.sort(key=lambda member: order.index(member.name))
        starts = dict.fromkeys((member.name for member in members), candidates.ranked[0])
        # With three or more, one keeps a second line of work going.
        for rival in candidates.rivals()[: len(members) >= 3]:
            if asked_by.get(rival) in list(starts)[1:]:
                starts[asked_by[rival]] = rival
        going_on = [m for m in members if charged_this_round(m) > 0 or starts[m.name] != m.start]
        return {member.name: starts[member.name] for member in going_on[: self._left()]}

    async def _compare_and_combine(self, members: list[Member]) -> None:
        """Each validation here is charged to the budget, and made only if one is then left for every optimizer."""
        store, campaign = self.store, self.campaign
        candidates = Candidates(store, campaign)
        wanted = dict.fromkeys(filter(None, map(candidates.to_validate, members)))
        await self._validate([*wanted][: max(0, self._left() - len(members))])
        if self._left() <= len(members) or (candidates := Candidates(store, campaign)).is_perfect():
            return
        commits, leader = Commits(store, campaign), candidates.ranked[0]
        for rival in candidates.rivals()[:MOST_MERGES_TRIED]:
            with suppress(Refusal):  # Their changes conflict.
                combined = Lineage(store, campaign).combine(commits.find(leader), commits.find(rival)).commit
                if not store.experiments.count(campaign_id=campaign.id, commit=combined):
                    self.progress.say(
                        f"{combined[:8]} combines {leader[:8]} and {rival[:8]}, whose fixes differ."
                    )
                    await self._validate([combined])
                    return

    async def _validate(self, commits: list[str]) -> None:
        started = []
        for commit in commits:
            with suppress(Refusal):  # Another cap, such as one on validation, may not allow it.
                request = Request(split="validation", commit=commit)
                started.append(await asyncio.to_thread(evaluate, self.store, self.campaign, request))
        for admitted in started:
            await wait(self.store, admitted.experiment_id, math.inf, self.progress)

    def _left(self) -> int:
        return int(left_to_share(self.store, self.campaign)[EVALUATIONS])
