"""The tools that show a campaign's suite, within the disclosure policy."""

import asyncio
import json
from typing import Annotated

from pydantic import Field

from vero.campaign.evaluation import plan_of
from vero.gateway.models import agent_choices
from vero.records.goal import Goal
from vero.records.suite import SPLITS, Task, shuffled
from vero.suites.registry import format_of
from vero.system.errors import Refusal
from vero.toolsets.toolbox import Limit, Offset, Reply, page, tool
from vero.toolsets.toolset import Toolset
from vero.versioning.files import File, replace_file


class DatasetViewer(Toolset):
    @tool
    async def info(self) -> Reply:
        """The suite's splits, fields and scoring rule, and what you may change in the agent."""
        campaign = self.campaign
        plan = await asyncio.to_thread(plan_of, campaign)
        train = self.view.tasks(plan.suite, "train")
        return {
            "suite": plan.suite.name,
            "description": plan.suite.description,
            "splits": {split: len(plan.suite.select(split)) for split in SPLITS},
            "evaluated": {split: len(plan.tasks(split)) for split in SPLITS},
            **campaign.rules.model_dump(include=set(Goal.model_fields), exclude_defaults=True),
            **({"margin": campaign.rules.margin} if campaign.rules.saves else {}),
            "attempts": campaign.settings.repeat,
            "fields": ["id", "input", "target", *sorted({name for task in train for name in task.fields})],
            "scorer": plan.suite.scorer.kind,
            "scoring_rule": format_of(train[0]).rule(train[0], plan.suite.scorer),
            "model": campaign.settings.model,
            "models": agent_choices(campaign.settings),
            "embedding_model": campaign.settings.embedding_model,
            "agent": campaign.agent,
        }

    @tool
    async def samples(
        self,
        split: Annotated[str, Field(description="Only train can be viewed.")] = "train",
        task_ids: list[str] | None = None,
        contains: Annotated[
            str | None, Field(description="Only tasks with this text in input or answer.")
        ] = None,
        save_to: Annotated[
            str | None,
            Field(description="Save all matches to this worktree file, as JSON Lines."),
        ] = None,
        offset: Offset = 0,
        limit: Limit = 100,
    ) -> Reply:
        """Train tasks with their answers, in a fixed random order. Those that evaluations use come first."""
        plan = await asyncio.to_thread(plan_of, self.campaign)
        needle = (contains or "").casefold()
        tasks = [
            task
            for task in shuffled(self.view.tasks(plan.suite, split))
            if (task_ids is None or task.id in task_ids)
            and any(needle in text.casefold() for text in (task.instruction, *task.targets))
        ]
        if task_ids and not tasks and not contains:
            raise Refusal(
                "None of `task_ids` is the id of a train task. Leave it out to list them.", "not_found"
            )
        if save_to:
            lines = "".join(f"{json.dumps(sample(task))}\n" for task in tasks)
            replace_file(self.commits.worktree.folder, save_to, File(lines.encode()))
            note = "The agent may keep and use this file. Its train score then means little, so judge it on validation."
            return {"saved": len(tasks), "file": save_to, "note": note}
        return page({"split": split}, "samples", tasks, offset, limit, sample)


def sample(task: Task) -> Reply:
    """A task as an optimizer sees it."""
    extras: dict[str, object] = {
        "also_accepted": task.targets[1:],
        "files": [*task.files],
        "fields": task.fields,
    }
    if task.last_turn not in (None, task.instruction):
        earlier = sum(turn["role"] not in ("system", "developer") for turn in task.messages) - 1
        extras |= {"stdin": task.last_turn, "other_turns": earlier}
    return {
        "id": task.id,
        "input": task.instruction,
        "target": task.targets[0] if task.targets else None,
        **{key: value for key, value in extras.items() if value},
    }
