"""The tools that spend the budget and name the winner."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal, NotRequired, TypedDict, cast

from pydantic import Field

from vero.analysis.failures import group_failures
from vero.campaign import evaluation
from vero.campaign.breakdowns import summary_by
from vero.campaign.lineage import Lineage
from vero.campaign.probes import PROBE_TASKS, probes_used
from vero.campaign.verdict import BudgetLine, budget_lines
from vero.records.stop_reason import StopReason
from vero.store.tables import Experiment
from vero.system.errors import Refusal, VeroError
from vero.toolsets.digits import shortened
from vero.toolsets.experiment_viewer import groups_reply, trial_preview
from vero.toolsets.goal_replies import goal_reply, ratios_reply
from vero.toolsets.toolbox import Reply, Toolbox, tool
from vero.toolsets.toolset import Toolset

DEFAULT_WAIT = 45.0
MOST_METRICS = 20
Wait = Annotated[
    float,
    Field(ge=0, le=86_400, description=f"Seconds to wait for the result; {DEFAULT_WAIT:g} if left out."),
]
Message = Annotated[str | None, Field(description="What you changed, in a line.", max_length=5000)]


class ExperimentRunner(Toolset):
    @property
    def switched_off(self) -> tuple[str, ...]:
        """The tools that this campaign does not offer."""
        return () if self.campaign.rules.probes else ("probe",)

    @tool
    async def run(
        self,
        split: Annotated[str, Field(description="train or validation")],
        message: Message = None,
        commit: Annotated[
            str | None, Field(description="Evaluate this earlier commit instead of the worktree.")
        ] = None,
        task_ids: Annotated[list[str] | None, Field(description="Only these train tasks.")] = None,
        fresh: Annotated[
            bool, Field(description="Pay for new attempts, pooled with the earlier ones.")
        ] = False,
        wait_seconds: Wait = DEFAULT_WAIT,
    ) -> Reply:
        """Commit the current worktree and evaluate it. This uses one evaluation of the budget.

        Asking again for the same files and tasks is free, and returns the same experiment. Train shows every
        trial and trace; validation shows only figures for the whole split, and picks the winner. A validation
        run that is far behind may be stopped (`raced`): it has no score, and its commit cannot win. If the
        reply says `running`, the evaluation goes on: call ExperimentRunner_wait. `trial_cost_usd` and `latency`
        (seconds) are what one trial of this commit takes; `cost_usd` is what was paid, which leaves out reused calls.
        """
        request = evaluation.Request(
            split=split, message=message, commit=commit, task_ids=task_ids, fresh=fresh
        )
        return await self._evaluate(request, wait_seconds)

    @tool
    async def probe(
        self,
        task_ids: Annotated[
            list[str] | None,
            Field(description=f"Up to {PROBE_TASKS} train tasks; the first {PROBE_TASKS} if left out."),
        ] = None,
        message: Message = None,
        wait_seconds: Wait = DEFAULT_WAIT,
    ) -> Reply:
        """Commit the worktree and try it on a few train tasks, to see that it works. This uses no evaluation.

        A campaign has only a few probes, and their trials and dollars count. A probe makes no commit a candidate.
        """
        request = evaluation.Request(split="train", message=message, task_ids=task_ids, probe=True)
        return await self._evaluate(request, wait_seconds)

    async def _evaluate(self, request: evaluation.Request, wait_seconds: float) -> Reply:
        admitted = await asyncio.to_thread(evaluation.evaluate, self.store, self.campaign, request)
        reply = await self._result(admitted.experiment_id, wait_seconds)
        if admitted.left_out:
            reply["ignored"] = f"A campaign reads {', '.join(admitted.left_out)} from the baseline only."
        changed = self.commits.changed_files(reply["commit"])
        return {**reply, "changed_files": changed[:20], "charged": admitted.charged}

    @tool
    async def wait(self, experiment: str, wait_seconds: Wait = DEFAULT_WAIT) -> Reply:
        """Wait for a running experiment, and return its result, or its status if it is still running. Free."""
        return await self._result(self.view.experiment(experiment).id, wait_seconds)

    @tool
    async def budget(self) -> Reply:
        """Each budget's limit, and how much of it is used. Free."""
        return dict(self._budget()) or {
            "hidden": "The owner hides the budget. An evaluation past it is refused."
        }

    def _budget(self) -> dict[str, BudgetLine]:
        campaign = self.campaign
        if (lines := budget_lines(self.view.budget(campaign))) and campaign.rules.probes:
            lines["probes"] = BudgetLine(limit=campaign.rules.probes, used=probes_used(self.store, campaign))
        return lines

    @tool
    async def submit(self, commit: str) -> Reply:
        """Nominate the winner. The last nomination counts; with none, the best on validation wins. Free."""
        return {"submitted": await asyncio.to_thread(evaluation.submit, self.store, self.campaign, commit)}

    async def _result(self, experiment_id: int, seconds: float) -> Reply:
        experiment = await evaluation.wait(self.store, experiment_id, seconds, self.progress)
        reply = self.describe(experiment)
        if reply["reason"] in StopReason.REFUNDED:
            raise Refusal(
                f"This commit cannot start, so nothing was charged. {reply['detail']}", reply["reason"]
            )
        if reply["status"] == "running":
            reply["next"] = f"Call ExperimentRunner_wait with experiment={experiment.name}."
        elif reply["status"] == "incomplete" and reply["reason"] not in StopReason.FINAL:
            reply["next"] = "Run the same commit and tasks again to finish this experiment, uncharged."
        elif reply["reason"] == StopReason.UNSERVED and "detail" not in reply:
            reply["next"] = (
                "The agent needs a request that vero cannot serve, or holds a task's fix. "
                "Only a run on train can name it."
            )
        elif reply["status"] == "complete":
            reply |= shortened(self._feedback(experiment))
        if reply["status"] != "running":
            reply |= shortened(goal_reply(self.view, self.campaign, experiment))
        for name, line in self._budget().items():
            if name == "evaluations" or (name == "probes" and "probe" in reply):
                reply[f"{name}_left"] = line.limit - line.used
        return reply

    def _feedback(self, experiment: Experiment) -> Reply:
        """How it differs from the latest other commit on the same tasks, and why its trials failed."""
        view, feedback = self.view, dict[str, object]()
        whole = view.experiments(split=experiment.split, complete=True, parent_id=None, newest_first=True)
        earlier = [other for other in whole if other.id < experiment.id and other.commit != experiment.commit]
        if self.store.member:  # The latest may be another optimizer's, on a line of work of its own.
            ancestors = Lineage(self.store, self.campaign).ancestors[experiment.commit]
            earlier = [other for other in earlier if other.commit in ancestors]
        same = next((other for other in earlier if other.tasks_digest == experiment.tasks_digest), None)
        if before := same or next((other for other in earlier if other.task_ids is None), None):
            with suppress(VeroError):  # Chosen tasks may all lie outside the subset that --limit gives.
                change = view.compare(before, experiment, self.campaign.rules)
                ids = change.model_dump(include={"fixed", "broken"}, exclude_none=True)
                feedback["change"] = {
                    "since": before.name,
                    **change.model_dump(include={"difference", "interval", "verdict"}),
                    **ratios_reply(change),
                    **({"stale": change.stale} if change.stale else {}),
                    **{key: {"count": len(each), "first": each[:8]} for key, each in ids.items()},
                }
        if view.shows_all(experiment):
            if experiment.purpose == "probe":
                feedback["results"] = [
                    *map(partial(trial_preview, self.store, set()), view.trials(experiment))
                ]
            feedback["failures"] = group_failures(self.store, view.trials(experiment))
            feedback |= groups_reply(summary := summary_by(view, experiment))
            means = [(m.value, name) for name, m in (summary.metrics or {}).items() if m.value is not None]
            if lowest := sorted(means)[:MOST_METRICS]:
                feedback["metrics"] = {name: value for value, name in lowest}
        return feedback


class EvaluationReply(TypedDict):
    """The keys of a reply from ExperimentRunner that vero's own optimizers read."""

    id: str
    status: Literal["running", "complete", "incomplete"]
    reason: str | None
    score: float | None
    against_baseline: NotRequired[dict[str, float]]
    within_margin: NotRequired[bool]
    as_good: NotRequired[bool]
    cannot_win: NotRequired[str]


async def evaluate_and_wait(toolbox: Toolbox, **request: object) -> EvaluationReply:
    """Calls ExperimentRunner_run and waits for the end. Raises `Refusal` if the budget runs out on the way."""
    wait = {"wait_seconds": 3600}
    reply = await toolbox.call("ExperimentRunner_run", request | wait)
    while reply["status"] == "running":
        reply = await toolbox.call("ExperimentRunner_wait", {"experiment": reply["id"], **wait})
    if reply["reason"] == StopReason.BUDGET_EXHAUSTED:
        raise Refusal("The budget ran out during an evaluation.", reply["reason"])
    return cast(EvaluationReply, reply)
