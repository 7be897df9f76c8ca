"""The tools for notes and a plan, which outlast an optimizer's context and its crashes."""

from typing import Annotated, Literal

from pydantic import Field

from vero.campaign.inheritance import NOTE, notes_of
from vero.records.frozen import Frozen
from vero.store.tables import Step
from vero.toolsets.toolbox import Limit, Offset, Reply, page, tool
from vero.toolsets.toolset import Toolset

PLAN = "plan"


class PlanItem(Frozen):
    step: str = Field(max_length=300)
    status: Literal["open", "doing", "done", "dropped"] = "open"


class Notes(Toolset):
    @tool
    async def add(self, text: Annotated[str, Field(min_length=1, max_length=1_200)]) -> Reply:
        """Keep a finding or a decision. Notes stay when older turns are dropped from your context."""
        title = self.store.artifacts.clean(text)
        self.store.steps.add(Step(campaign_id=self.campaign_id, kind=NOTE, title=title))
        return {"notes": len(self.all())}

    @tool
    async def read(self, offset: Offset = 0, limit: Limit = 100) -> Reply:
        """Your notes, oldest first."""
        return page({}, "notes", self.all(), offset, limit)

    def all(self) -> list[str]:
        return notes_of(self.store, self.campaign_id)


class Planner(Toolset):
    @tool
    async def write(self, steps: Annotated[list[PlanItem], Field(max_length=25)]) -> Reply:
        """Replace your plan. Each step is {"step", "status"}; a status is open, doing, done or dropped."""
        artifact = self.store.artifacts.put([item.model_dump() for item in steps])
        title = f"{sum(item.status == 'done' for item in steps)} of {len(steps)} steps done"
        self.store.steps.add(Step(campaign_id=self.campaign_id, kind=PLAN, title=title, artifact=artifact))
        return await self.read()

    @tool
    async def read(self) -> Reply:
        """Your plan as you last wrote it."""
        last = self.store.whole.steps.one(
            campaign_id=self.campaign_id, member=self.store.member, kind=PLAN, newest_first=True
        )
        return {"steps": self.store.artifacts.get_json(last.artifact) if last and last.artifact else []}
