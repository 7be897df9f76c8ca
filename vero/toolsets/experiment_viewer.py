"""The tools that show a campaign's results, within the disclosure policy."""

import asyncio
import builtins
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from vero.analysis.comparison import Comparison
from vero.analysis.failures import group_failures
from vero.analysis.summary import Summary
from vero.analysis.trace import Trace
from vero.campaign.breakdowns import comparison_by, summary_by
from vero.records.trial import MARKS, Fault, TrialRecord
from vero.store.store import Store
from vero.store.tables import Trial
from vero.system.text import clip
from vero.toolsets.digits import shortened
from vero.toolsets.patterns import TimedPattern
from vero.toolsets.toolbox import Limit, Offset, Reply, page, pieces, tool
from vero.toolsets.toolset import Toolset
from vero.toolsets.trace_search import search_traces

PREVIEW_CHARACTERS = 400
IDS_SHOWN = 100
GROUPS_SHOWN = 40

By = Annotated[
    str | None, Field(description="A field of the tasks: adds figures for each value. Train only.")
]
Outcome = Annotated[Literal["passed", "failed"] | None, Field(description="Passed is a full score.")]
EventKind = Literal[
    "task",
    "model_call",
    "system",
    "user",
    "assistant",
    "tool_call",
    "tool",
    "log",
    "patch",
    "answer",
    "expected",
    "verifier_log",
    "feedback",
]


class ExperimentViewer(Toolset):
    @tool
    async def trials(
        self,
        experiment: str,
        outcome: Outcome = None,
        fault: Fault | None = None,
        task_ids: builtins.list[str] | None = None,
        offset: Offset = 0,
        limit: Limit = 50,
        by: By = None,
    ) -> Reply:
        """A train experiment's trials: each task, the agent's answer, its score and the scorer's feedback."""
        view = self.view
        found = view.experiment(experiment)
        trials = [
            trial
            for trial in _in_order(view.trials(found), outcome)
            if fault in (None, trial.fault) and (task_ids is None or trial.task_id in task_ids)
        ]
        failures = {} if offset else {"failures": group_failures(self.store, trials)}
        groups = {} if offset else groups_reply(summary_by(view, found, by))
        return page(
            {"experiment": found.name, **failures, **groups},
            "results",
            trials,
            offset,
            limit,
            partial(trial_preview, self.store, set()),
        )

    @tool
    async def trace(
        self,
        experiment: str,
        task_id: str,
        attempt: int | None = None,
        offset: Offset = 0,
        limit: Limit = 200,
    ) -> Reply:
        """One train trial in full: the task, each model call and tool call, the answer, the log and the grade."""
        view = self.view
        found = view.experiment(experiment)
        trace = view.trace(found, task_id, attempt)
        head = {
            "experiment": found.name,
            **trace.trial.model_dump(include={"task_id", "attempt", "score", "fault"}),
        }
        return page(shortened(head), "events", [*_events(trace)], offset, limit)

    @tool
    async def search(
        self,
        pattern: Annotated[
            str, Field(description="A regular expression; (?i) ignores case.", min_length=1, max_length=1000)
        ],
        experiment: Annotated[str | None, Field(description="Left out, all on train, newest first.")] = None,
        event: EventKind | None = None,
        outcome: Outcome = None,
        offset: Offset = 0,
        limit: Limit = 20,
    ) -> Reply:
        """The train trials whose trace matches a pattern, each with its first match."""
        view, timed = self.view, TimedPattern(pattern, narrow="experiment")
        runs = (
            [view.experiment(experiment)]
            if experiment
            else view.experiments(split="train", newest_first=True)
        )
        trials = [(run, trial) for run in runs for trial in _in_order(view.trials(run), outcome)]
        counts, matches = await asyncio.to_thread(search_traces, view, trials, timed, event)
        return page(counts, "matches", matches, offset, limit)

    @tool
    async def compare(self, a: str, b: str, by: By = None) -> Reply:
        """Experiment b against a in score, cost and latency, paired by task. Train lists tasks fixed and broken."""
        view = self.view
        comparison = comparison_by(view, view.experiment(a), view.experiment(b), by, self.campaign.rules)
        reply = shortened(comparison.model_dump(exclude_none=True)) | groups_reply(comparison)
        for key in ("fixed", "broken"):
            if len(reply.get(key, ())) > IDS_SHOWN:
                reply |= {key: reply[key][:IDS_SHOWN], f"{key}_total": len(reply[key])}
                reply["next"] = "ExperimentViewer_trials pages through all the trials of each."
        return reply

    @tool
    async def list(self, offset: Offset = 0, limit: Limit = 50) -> Reply:
        """The campaign's experiments, oldest first. The first two are the baseline's."""
        return page({}, "experiments", self.view.experiments(), offset, limit, self.describe)


def trial_preview(store: Store, logs_shown: set[str], trial: Trial) -> Reply:
    """A log that ends as one in `logs_shown` does is cut to its last line."""
    record = store.artifacts.get(trial.artifact, TrialRecord)
    texts = {"input": record.instruction, "answer": trial.answer, "feedback": trial.feedback}
    if trial.fault == "agent" and record.result.output:
        end = record.result.output.log[-PREVIEW_CHARACTERS:]
        texts["log_end"] = end.rstrip().rpartition("\n")[2] if end in logs_shown else end
        logs_shown.add(end)
    return {
        **shortened(trial.model_dump(include={"task_id", "attempt", "score", "fault"})),
        **{name: True for name in MARKS if getattr(trial, name)},
        **{key: text and clip(text, PREVIEW_CHARACTERS) for key, text in texts.items()},
    }


def groups_reply(result: Summary | Comparison) -> Reply:
    """Of many groups, the largest."""
    tax = result.voice_tax if isinstance(result, Summary) else None
    spoken = {"voice_tax": tax.model_dump(include={"overall", "by_voice", "by_condition"})} if tax else {}
    if not result.groups:
        return spoken
    shown = sorted(result.groups, key=lambda group: -group.tasks)[:GROUPS_SHOWN]
    total = {"groups_total": len(result.groups)} if len(shown) < len(result.groups) else {}
    groups = [shortened(group.model_dump(exclude_defaults=True)) for group in shown]
    return {"by": result.by, "groups": groups, **total, **spoken}


def _in_order(trials: list[Trial], outcome: str | None) -> list[Trial]:
    kept = [trial for trial in trials if outcome in (None, "passed" if (trial.score or 0) >= 1 else "failed")]
    return sorted(kept, key=lambda trial: (trial.task_id, trial.attempt))


def _events(trace: Trace) -> Iterator[Reply]:
    for event in trace.events():
        first, *rest = pieces(event.text) or [""]
        yield event.model_copy(update={"text": first}).model_dump(exclude_defaults=True)
        yield from ({"event": event.event, "note": "continued", "text": piece} for piece in rest)
