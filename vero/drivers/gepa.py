"""The optimizer `gepa`: the gepa package's reflective search, over an agent's text resources.

GEPA needs a score for each task, which only train discloses. So it both learns and ranks on train, and the
campaign then picks among its commits on validation.
"""

import asyncio
import concurrent.futures
from collections.abc import Coroutine, Mapping, Sequence
from importlib.util import find_spec
from statistics import fmean
from typing import Any, TypeVar

from pydantic import PositiveInt

from vero.analysis.ratios import usage_of
from vero.campaign.commits import Commits
from vero.campaign.disclosure import ResultsView
from vero.campaign.evaluation import plan_of
from vero.drivers.gepa_goal import BEST, Objective, Outcome
from vero.drivers.protocol import Assignment, ModelOptions
from vero.drivers.supervision import LimitReached, OptimizerModelClient, SupervisedDriver
from vero.drivers.trajectory import record
from vero.engine.must_pass import must_pass_tasks
from vero.engine.plan import Plan
from vero.engine.runner import require_complete
from vero.records.agent import AgentConfig
from vero.records.frozen import digest
from vero.records.stop_reason import StopReason
from vero.records.trial import TrialRecord
from vero.store.store import Store
from vero.store.tables import Trial
from vero.system.errors import Refusal, VeroError
from vero.system.plugins import missing_extra
from vero.system.text import clip
from vero.toolsets.experiment_runner import evaluate_and_wait
from vero.versioning.files import LINK, File, Files, replace_file
from vero.versioning.mirror import Mirror

Candidate = Mapping[str, str]
Result = TypeVar("Result")

_FIELD_CHARACTERS = 4_000
_MOST_REPEATS = 5
"""Rewrites in a row that give a text which was already tried."""


class GepaOptions(ModelOptions):
    minibatch: PositiveInt = 5
    max_metric_calls: PositiveInt | None = None
    """GEPA's own limit, in tasks. It is checked only between rounds; the campaign's budget is the firm one."""
    seed: int = 0
    merge: bool = True
    """Whether to combine candidates that improved different resources."""


class Gepa(SupervisedDriver[GepaOptions]):
    options_type = GepaOptions
    isolated = True

    async def check(self, store: Store, plan: Plan) -> None:
        if not find_spec("gepa"):
            raise missing_extra("gepa", "The optimizer gepa")
        await super().check(store, plan)
        assert plan.agent
        _texts(plan.agent, Mirror(store.home).files(plan.snapshot.commit))

    async def work(self, assignment: Assignment, client: OptimizerModelClient) -> None:
        adapter = _Adapter(assignment, client)
        try:
            await asyncio.to_thread(adapter.search, self.options)
        except _Ended as ended:
            raise ended.cause from None
        finally:
            adapter.stop()


def _texts(agent: AgentConfig, files: Files) -> dict[str, str]:
    declared = {name: resource.file for name, resource in agent.resources.items() if resource.kind == "text"}
    if not declared or any(path not in files or files[path].mode == LINK for path in declared.values()):
        raise VeroError(
            "gepa rewrites text resources. The agent must declare at least one in agent.toml, and each must be a "
            "plain file that git does not ignore.",
            "no_resources",
        )
    return {name: files[path].text for name, path in declared.items()}


class _Ended(BaseException):
    """Carries an error out through GEPA, which would catch an Exception and go on."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class _Adapter:
    """GEPA calls it from a thread; whatever it asks of the campaign or the model runs on vero's loop."""

    propose_new_texts = None

    def __init__(self, assignment: Assignment, client: OptimizerModelClient) -> None:
        self._assignment, self._client, self._loop = assignment, client, asyncio.get_running_loop()
        store, campaign = assignment.store, assignment.campaign
        self._view = ResultsView(store, campaign)
        self._baseline = Commits(store, campaign).mirror.files(assignment.start)
        self._seed = _texts(campaign.agent, self._baseline)
        self._known: dict[tuple[str, str], list[Trial]] = {}
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        first = self._view.experiments(purpose="baseline")[0]
        self._tasks = sorted(self._load_trials(self._seed, first.name))
        if assignment.start != campaign.baseline.commit:
            self._known.clear()
        self._offset = assignment.seed
        self._objective = Objective(
            campaign.rules,
            {task: self._outcomes[digest(self._seed), task] for task in self._tasks},
            [task.id for task in must_pass_tasks(plan_of(campaign))],
        )
        self._merging = False
        # After a crash GEPA is given the same replies, so it asks for the same experiments, which are free.
        steps = store.steps.find(campaign_id=campaign.id, kind="model")
        self._replies = [store.artifacts.get_json(step.artifact)["said"] for step in steps if step.artifact]
        self._pending: concurrent.futures.Future[Any] | None = None
        self._stopped = False
        self._repeats = 0

    def search(self, options: GepaOptions) -> None:
        import gepa

        gepa.optimize(
            seed_candidate=self._seed,
            trainset=self._tasks,
            adapter=self,
            reflection_lm=self._reflect,
            reflection_minibatch_size=min(options.minibatch, len(self._tasks)),
            reflection_prompt_template=self._objective.template,
            perfect_score=BEST,
            use_merge=options.merge,
            merge_val_overlap_floor=1,  # Every candidate has a score on all of train, however few its tasks.
            callbacks=[self],
            max_metric_calls=options.max_metric_calls,
            stop_callbacks=self._is_stuck,
            logger=self,
            seed=options.seed + self._offset,
        )

    def _is_stuck(self, state: Any) -> bool:
        """Rounds that cost no evaluation would never meet the budget."""
        return self._repeats >= _MOST_REPEATS or max(state.program_full_scores_val_set) >= BEST

    def on_evaluation_start(self, event: Mapping[str, Any]) -> None:
        self._merging = len(event["parent_ids"]) > 1

    def stop(self) -> None:
        self._stopped = True
        if self._pending:
            self._pending.cancel()

    def log(self, message: str) -> None:
        """GEPA would print it; the trajectory has the same facts."""

    def evaluate(self, batch: Sequence[str], candidate: Candidate, capture_traces: bool = False) -> Any:
        from gepa import EvaluationBatch

        key = digest(candidate)
        if any((key, task) not in self._known for task in batch):
            self._repeats = 0
            self._await(self._run(candidate, sorted(set(batch))))
        trials = [self._known[key, task] for task in batch]
        return EvaluationBatch(
            outputs=[attempts[0].answer for attempts in trials],
            scores=self._objective.values(batch, [self._outcomes[key, task] for task in batch]),
            trajectories=[min(attempts, key=lambda t: t.score or 0.0) for attempts in trials]
            if capture_traces
            else None,
        )

    def make_reflective_dataset(
        self, candidate: Candidate, eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        examples = [self._reflection_example(candidate, trial) for trial in eval_batch.trajectories]
        return dict.fromkeys(components_to_update, examples)

    def _reflection_example(self, candidate: Candidate, trial: Trial) -> dict[str, str]:
        remarks = self._objective.remarks(trial.task_id, self._outcomes[digest(candidate), trial.task_id])
        kept = self._client.store.artifacts.get(trial.artifact, TrialRecord)
        fields = {
            "Task": kept.instruction,
            "Answer": trial.answer or "",
            "Expected": " or ".join(kept.targets),
            "Feedback": " ".join([f"Score {trial.score or 0:g}.", *remarks, trial.feedback or ""]),
        }
        return {name: clip(text, _FIELD_CHARACTERS) for name, text in fields.items()}

    async def _run(self, candidate: Candidate, tasks: list[str]) -> None:
        assignment = self._assignment
        for name, text in candidate.items():
            path = assignment.campaign.agent.resources[name].file
            original = self._baseline[path]
            changed = File(text.encode(errors="replace"), original.mode)
            replace_file(assignment.worktree, path, original if text == self._seed[name] else changed)
        rewritten = ", ".join(name for name, text in candidate.items() if text != self._seed[name])
        message = f"{'Merge rewrites of' if self._merging else 'Rewrite'} {rewritten}"
        subset = {} if tasks == self._tasks else {"task_ids": tasks}
        try:
            reply = await evaluate_and_wait(assignment.toolbox, split="train", message=message, **subset)
        except Refusal as refusal:
            if refusal.code == StopReason.BUDGET_EXHAUSTED:
                raise LimitReached("The optimizer has used its budget.") from None
            raise
        self._load_trials(candidate, reply["id"])

    def _load_trials(self, candidate: Candidate, name: str) -> list[str]:
        again = f"vero campaign resume {self._client.campaign.name}"
        by_task: dict[str, list[Trial]] = {}
        if (experiment := self._view.experiment(name)).reason != StopReason.UNSERVED:
            require_complete(experiment, again, explain=True)
        for trial in self._view.trials(experiment):
            by_task.setdefault(trial.task_id, []).append(trial)
        self._known |= {(digest(candidate), task): trials for task, trials in by_task.items()}
        usage = usage_of(self._view.store, experiment)
        for task, trials in by_task.items():
            self._outcomes[digest(candidate), task] = Outcome(
                fmean(trial.score or 0.0 for trial in trials),
                {measure: each.get(("train", task)) for measure, each in usage.items()},
            )
        return list(by_task)

    def _reflect(self, prompt: str | list[dict[str, Any]]) -> str:
        if self._replies:
            return str(self._replies.pop(0))
        self._repeats += 1
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        said = str(self._await(self._client.ask({"messages": messages})).get("content") or "")
        record(self._client.store, self._client.campaign.id, "model", said, {"heard": prompt, "said": said})
        return said

    def _await(self, work: Coroutine[Any, Any, Result]) -> Result:
        self._pending = pending = asyncio.run_coroutine_threadsafe(work, self._loop)
        if self._stopped:
            pending.cancel()
        try:
            return pending.result()
        except Exception as error:
            raise _Ended(error) from None
