"""The optimizer `search`: it needs no model, and fills an agent's `examples` resource with train tasks."""

import json
import math
from typing import Any

from vero.analysis.wording import percent
from vero.drivers.protocol import Assignment, Optimizer
from vero.drivers.search_moves import Climb, Example, Examples, Room
from vero.engine.plan import Plan
from vero.engine.runner import require_complete
from vero.records.agent import AgentConfig
from vero.records.config import validate
from vero.records.errors import Refusal, VeroError
from vero.records.text import is_clipped
from vero.store.store import Store
from vero.toolsets.toolbox import Reply
from vero.versioning.files import LINK
from vero.versioning.mirror import Mirror

POOL_SIZE = 300
_WAIT_SECONDS = 3600
_SPENT = "budget_exhausted"


class Search:
    isolated = True
    """It is vero's own code, and learns only what the tools tell it."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._room = validate(Room, optimizer.options, f"The options of {optimizer.name}")

    async def check(self, store: Store, plan: Plan) -> None:
        path = _examples_file(plan.agent)
        file = Mirror(store.home).files(plan.snapshot.commit).get(path)
        if file is None or file.mode == LINK:
            raise VeroError(
                f"The agent declares its examples in {path}, which is missing, ignored by git or a link. "
                "Make it a plain file; it may be empty.",
                "no_examples",
            )
        sizes = [
            len(task.instruction) + len(task.targets[0])
            for task in plan.suite.select("train")
            if task.targets and not task.files
        ]
        if min(sizes, default=math.inf) > self._room.max_characters:
            raise VeroError(
                f"No train task of {plan.suite.name} can be an example, which needs a written answer, no "
                f"attachments and at most {self._room.max_characters:,} characters. Choose another optimizer.",
                "no_examples",
            )

    async def run(self, assignment: Assignment) -> None:
        try:
            await _Run(assignment).climb(self._room)
        except Refusal as refusal:
            if refusal.code != _SPENT:
                raise


class _Run:
    """Its choices depend on results alone, so after a crash it asks for the same experiments, which are free."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._call = assignment, assignment.toolbox.call
        self._asked = 0

    async def climb(self, room: Room) -> None:
        """Every set is scored on validation, from which the campaign then picks its winner."""
        budget = (await self._call("ExperimentRunner_budget")).get("evaluations", {}).get("limit", math.inf)
        train, validation = await self._pages("ExperimentViewer_list", "experiments", 2)
        climb = Climb(await self._pool(), room)
        climb.failing = await self._failures(train)
        while validation["score"] != 1 and self._asked < budget and (proposal := climb.propose()):
            self._write(proposal.examples)
            validation = await self._evaluate("validation", proposal.message)
            score = validation["score"]
            shown = "stopped early" if score is None else percent(score)
            self._assignment.progress.say(f"{proposal.message}. Validation: {shown}.")
            best = climb.observe(proposal.examples, -math.inf if score is None else score)
            # New failures are worth an evaluation only if another is left to use them.
            if best and score not in (None, 1) and self._asked + 2 <= budget:
                climb.failing = await self._failures(await self._evaluate("train", proposal.message))

    async def _pool(self) -> list[Example]:
        return [
            Example(id=sample["id"], input=sample["input"], output=sample["target"])
            for sample in await self._pages("DatasetViewer_samples", "samples", POOL_SIZE)
            if sample["target"]
            and "files" not in sample
            and not is_clipped(sample["input"] + sample["target"])
        ]

    async def _failures(self, experiment: Reply) -> set[str]:
        filters = {"experiment": experiment["id"], "outcome": "failed"}
        trials = await self._pages("ExperimentViewer_trials", "results", math.inf, **filters)
        return {trial["task_id"] for trial in trials}

    async def _pages(self, tool: str, key: str, most: float, **arguments: Any) -> list[Reply]:
        items: list[Reply] = []
        while len(items) < most:
            limit = min(most - len(items), POOL_SIZE)
            page = await self._call(tool, {**arguments, "offset": len(items), "limit": limit})
            items += page[key]
            if page["next_offset"] is None:
                break
        return items

    def _write(self, examples: Examples) -> None:
        """The agent's own examples stay, ahead of the chosen ones."""
        campaign = self._assignment.campaign
        path = _examples_file(campaign.agent)
        own = Mirror(self._assignment.store.home).files(campaign.baseline.commit)[path].content.splitlines()
        added = [json.dumps(e.model_dump(exclude={"id"}), ensure_ascii=False).encode() for e in examples]
        (self._assignment.worktree / path).write_bytes(b"\n".join([*own, *added, b""]))

    async def _evaluate(self, split: str, message: str) -> Reply:
        self._asked += 1
        wait = {"wait_seconds": _WAIT_SECONDS}
        reply = await self._call("ExperimentRunner_run", {"split": split, "message": message, **wait})
        while reply["status"] == "running":
            reply = await self._call("ExperimentRunner_wait", {"experiment": reply["id"], **wait})
        if reply["reason"] == _SPENT:
            raise Refusal("The budget ran out during an evaluation.", reply["reason"])
        if reply["reason"] != "raced":
            # An outage says nothing of the examples: the campaign stays open, to be resumed.
            resume = f"vero campaign resume {self._assignment.campaign.name}"
            require_complete(self._assignment.store.experiments.get(reply["id"]), resume, explain=False)
        return reply


def _examples_file(agent: AgentConfig | None) -> str:
    for resource in agent.resources.values() if agent else ():
        if resource.kind == "examples":
            return resource.file
    raise VeroError(
        "The optimizer search chooses examples, and this agent declares no place for them. Under [resources] in "
        'its agent.toml add `examples = { file = "examples.jsonl", kind = "examples" }`, and have the agent show '
        'the model each line\'s "input" and "output", as the built-in agent minimal does. Or choose another '
        "optimizer.",
        "no_examples",
    )
