"""The tools with which one of several optimizers sees the others' work, and builds on it."""

import asyncio
from typing import Annotated

from pydantic import Field

from vero.campaign.attempts import attempts_of
from vero.campaign.candidates import Candidates
from vero.campaign.evaluation import require_open
from vero.campaign.lineage import Lineage
from vero.campaign.shares import give_up_share, team_of
from vero.store.tables import Step
from vero.system.errors import Refusal
from vero.toolsets.toolbox import Limit, Offset, Reply, page, tool
from vero.toolsets.toolset import Toolset

IDEA = "idea"


class Team(Toolset):
    @tool
    async def status(
        self,
        offset: Offset = 0,
        limit: Limit = 20,
        idea: Annotated[
            str | None, Field(max_length=200, description="What you will try next, for the others.")
        ] = None,
    ) -> Reply:
        """Every optimizer's evaluated commits with their scores, newest first, and the best so far. Free.

        The experiments in `on_train` can be viewed in full, whoever ran them. `worth_combining` has commits that
        improved apart from the best, perhaps by the same idea: read the diff first.
        """
        if idea:
            require_open(self.campaign)
            title = self.store.artifacts.clean(idea)
            self.store.steps.add(Step(campaign_id=self.campaign_id, kind=IDEA, title=title))
        return await asyncio.to_thread(self._status, offset, limit)

    @tool
    async def continue_from(
        self,
        commit: Annotated[str, Field(description="Any optimizer's commit.")],
        combine_with: Annotated[
            str | None, Field(description="Also take this commit's changes, unless the two conflict.")
        ] = None,
    ) -> Reply:
        """Put your worktree at a commit, or at two combined. Edits in no commit are lost. Free: evaluate it next."""
        require_open(self.campaign)
        return {"head": await asyncio.to_thread(self._continue_from, commit, combine_with)}

    def _status(self, offset: int, limit: int) -> Reply:
        store, campaign = self.store, self.campaign
        candidates, attempts = Candidates(store, campaign), attempts_of(store, campaign)
        self.commits.show_all()
        head = {
            "you": store.member,
            "optimizers": {member.name: member.state for member in team_of(store, campaign).members},
            "trying": {
                step.member: step.title for step in store.whole.steps.find(campaign_id=campaign.id, kind=IDEA)
            },
            "best": candidates.ranked[0][:10],
            "worth_combining": [commit[:10] for commit in candidates.rivals()[:3]],
        }
        return page(
            head, "commits", attempts[::-1], offset, limit, lambda a: a.model_dump(exclude_defaults=True)
        )

    def _continue_from(self, name: str, other: str | None) -> str:
        commits = self.commits
        commit, second = commits.find(name), commits.find(other) if other else None
        try:
            commit = Lineage(self.store, self.campaign).combine(commit, second) if second else commit
        except Refusal as refusal:
            if refusal.code == "conflict":
                refusal.problem += " Continue from one, and copy what you want from the other's diff."
            raise
        commits.reset_to(commit.commit)
        return commit.commit


class Share(Toolset):
    """For an optimizer that the user runs, since vero cannot tell when that has ended."""

    @tool
    async def give_up(self) -> Reply:
        """Call this last, if you stop with evaluations left: the other optimizers get them."""
        require_open(self.campaign)
        give_up_share(self.store, self.campaign)
        return {"state": "done"}
