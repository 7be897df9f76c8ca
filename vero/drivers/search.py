"""The optimizer `search`: it needs no model, and fills an agent's `examples` resource with train tasks."""

import asyncio
import math
import random

from vero.analysis.formatting import percent
from vero.campaign.disclosure import ResultsView
from vero.campaign.evaluation import plan_of
from vero.drivers.protocol import Assignment, Optimizer
from vero.drivers.search_examples import (
    Example,
    Examples,
    bank_of,
    counted,
    solved_examples,
    unseen_by,
    worked_example,
)
from vero.drivers.search_moves import FIRST_SIZE, HillClimb, Proposal, SearchLimits, Strategy, in_turn
from vero.drivers.trimming import Trim
from vero.engine.plan import Plan
from vero.engine.runner import require_complete
from vero.records.agent import AgentConfig, Resource
from vero.records.stop_reason import StopReason
from vero.records.suite import shuffled
from vero.store.store import Store
from vero.store.tables import Experiment
from vero.system.config import validate
from vero.system.errors import Refusal, VeroError
from vero.toolsets.experiment_runner import EvaluationReply, evaluate_and_wait
from vero.versioning.files import LINK
from vero.versioning.mirror import Mirror

POOL_SIZE = 300
"""The train tasks from which fixed examples are chosen."""


class Search:
    isolated = True
    """It is vero's own code, and learns only what the tools tell it."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._limits = validate(SearchLimits, optimizer.options, f"The options of {optimizer.name}")

    async def check(self, store: Store, plan: Plan) -> None:
        resource = _examples_resource(plan.agent)
        if self._limits.examples == "retrieved" and not resource.retrieval:
            raise VeroError(
                f"The option examples=retrieved needs an agent that declares `retrieval = true` for {resource.file} "
                'in its agent.toml, and shows a task only its nearest of the lines that have "retrieved": true.',
                "no_examples",
            )
        path = resource.file
        file = Mirror(store.home).files(plan.snapshot.commit).get(path)
        if file is None or file.mode == LINK:
            raise VeroError(
                f"The agent declares its examples in {path}, which is missing, ignored by git or a link. "
                "Make it a plain file; it may be empty.",
                "no_examples",
            )
        sizes = [
            len(task.stdin) + len(task.targets[0])
            for task in plan.suite.select("train")
            if task.targets and not task.files
        ]
        if min(sizes, default=math.inf) > self._limits.max_characters:
            raise VeroError(
                f"No train task of {plan.suite.name} can be an example, which needs a written answer, no "
                f"attachments and at most {self._limits.max_characters:,} characters. Choose another optimizer.",
                "no_examples",
            )

    async def run(self, assignment: Assignment) -> None:
        try:
            run = await asyncio.to_thread(_Run, assignment)
            await (run.save if assignment.campaign.rules.saves else run.climb)(self._limits)
        except Refusal as refusal:
            if refusal.code != StopReason.BUDGET_EXHAUSTED:
                raise


class _Run:
    """Its choices depend on results alone, so after a crash it asks for the same experiments, which are free."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._call = assignment, assignment.toolbox.call
        self._asked = 0
        campaign = assignment.campaign
        self._view, plan = ResultsView(assignment.store, campaign), plan_of(campaign)
        self._resource = _examples_resource(campaign.agent)
        self._train = shuffled(self._view.tasks(plan.suite, "train"))
        self._seed = assignment.seed
        if self._seed:
            random.Random(self._seed).shuffle(self._train)
        self._train_size = len(plan.tasks("train"))
        self._solved = {example.id: example for example in solved_examples(self._train)}
        self._worked: dict[str, Example] = {}
        self._start = self._lines_at(assignment.start)
        added = set(self._start) - set(self._lines_at(campaign.baseline.commit))
        by_line = (
            {each.line(self._resource.retrieval): each for each in self._solved.values()} if added else {}
        )
        self._chosen = {line: by_line[line] for line in self._start if line in added and line in by_line}
        """In a later round, the fixed examples that earlier ones added. The search may swap or drop these."""

    async def climb(self, limits: SearchLimits) -> None:
        """Every set is scored on validation, from which the campaign then picks its winner."""
        budget = await self._budget()
        train, validation = self._view.experiments(purpose="baseline")[:2]
        score, top = self._view.summary(validation).score, -math.inf
        worked, bare = HillClimb([], limits), HillClimb(self._pool(), limits)
        if self._chosen:
            scored = self._view.experiments(commit=self._assignment.start, split="validation", complete=True)
            top = (self._view.summary(scored[0]).score if scored else None) or 0.0
            bare.continue_from(tuple(self._chosen.values()), top)
        await asyncio.to_thread(self._learn, train, worked, bare)
        strategies = self._strategies(limits, worked, bare)
        unexamined: tuple[Strategy, Proposal] | None = None
        while score != 1 and self._asked < budget:
            # New failures are worth an evaluation only if their strategy is next, with another left to use them.
            waiting = [each for each in in_turn(strategies) if each is not worked or worked.pool]
            if unexamined and unexamined[0] is waiting[0] and self._asked + 2 <= budget:
                if train_run := await self._examine(unexamined[1]):
                    await asyncio.to_thread(self._learn, train_run, worked, bare)
                unexamined = None
            offers = ((each, proposal) for each in in_turn(strategies) if (proposal := each.propose()))
            if not (offer := next(offers, None)):
                return
            strategy, proposal = offer
            reply = await self._try(self._lines(proposal.examples), proposal.message)
            score = None if "cannot_win" in reply else reply["score"]
            # Such a set may have been stopped for its score, but with a limit a smaller one is the safer try.
            if score is None and self._assignment.campaign.rules.ratio_limits:
                strategy.keep_under(len(proposal.examples))
            strategy.observe(proposal.examples, -math.inf if score is None else score)
            if score is not None and score > top:
                top, unexamined = score, offer if isinstance(strategy, HillClimb) else None

    def _strategies(self, limits: SearchLimits, worked: HillClimb, bare: HillClimb) -> list[Strategy]:
        """In the order in which they are first tried."""
        # A bank is the same for every copy of the search and in every round, so only the first tries it.
        if (
            limits.examples == "fixed"
            or not self._resource.retrieval
            or (self._seed and limits.examples == "auto")
        ):
            return [worked, bare]

        def retrieving(examples: dict[str, Example]) -> list[Strategy]:
            bank = bank_of(examples.values(), *limits.bank)
            return [Strategy(Proposal(examples=bank, message=counted(bank)))] if bank else []

        if limits.examples == "retrieved":
            return [*retrieving(self._worked), *retrieving(self._solved)]
        # A bank that is no larger than a fixed set leaves nothing to choose.
        more = retrieving(self._worked) if len(self._worked) > limits.first_examples else []
        return [worked, *retrieving(self._solved), bare, *more]

    async def _examine(self, proposal: Proposal) -> Experiment | None:
        """Scores a set on train tasks that are not its own examples. None if no such task is left."""
        lines = self._lines(proposal.examples)
        if not (unseen := unseen_by(lines, self._train)[: self._train_size]):
            return None
        self._write(lines)
        reply = await self._evaluate("train", proposal.message, task_ids=unseen)
        return self._view.experiment(reply["id"])

    def _learn(self, experiment: Experiment, worked: HillClimb, bare: HillClimb) -> None:
        """Takes from a train run what the agent still fails, and the reasoning with which it passes."""
        trials = sorted(self._view.trials(experiment), key=lambda trial: (trial.task_id, trial.attempt))
        bare.failing = {trial.task_id for trial in trials if (trial.score or 0) < 1}
        for trial in trials:
            solved = self._solved.get(trial.task_id)
            if solved and (trial.score or 0) >= 1 and solved.id not in self._worked:
                trace = self._view.trace(experiment, trial.task_id, trial.attempt)
                if example := worked_example(solved, trace):
                    self._worked[solved.id] = example
        worked.pool = [self._worked[id_] for id_ in self._solved if id_ in self._worked][:POOL_SIZE]

    async def save(self, limits: SearchLimits) -> None:
        """Drops the agent's own examples. One that has none gets a few, which may shorten its model's replies."""
        budget, own = await self._budget(), [line for line in self._start if line.strip()]
        trim = Trim(own)
        while self._asked < budget and (kept := trim.propose()) is not None:
            reply = await self._try(kept, f"Keep {len(kept)} of {len(own)} examples")
            lost_nothing = reply.get("against_baseline", {}).get("difference", -1) >= 0
            trim.observe(len(kept), (reply.get("as_good") or lost_nothing) and "cannot_win" not in reply)
        if own:
            return
        lowest, pool = math.inf, sorted(self._pool(), key=lambda example: example.characters)
        for size in range(1, min(len(pool), limits.max_examples, FIRST_SIZE) + 1):
            if self._asked >= budget or sum(e.characters for e in pool[:size]) > limits.max_characters:
                return
            reply = await self._try(self._lines(tuple(pool[:size])), f"Add the {size} shortest example(s)")
            ratio = reply.get("against_baseline", {}).get(f"{self._assignment.campaign.rules.goal}_ratio")
            if ratio is not None and ratio >= lowest:
                return
            lowest = ratio if ratio is not None and reply.get("within_margin") else lowest

    async def _budget(self) -> float:
        budget = await self._call("ExperimentRunner_budget")
        return float(budget.get("evaluations", {}).get("limit", math.inf))

    async def _try(self, lines: list[bytes], message: str) -> EvaluationReply:
        """Writes the examples file, and scores it on validation."""
        assignment = self._assignment
        self._write(lines)
        reply = await self._evaluate("validation", message)
        shown = ["stopped early" if reply["score"] is None else percent(reply["score"])]
        for measure in assignment.campaign.rules.measures:
            if (ratio := reply.get("against_baseline", {}).get(f"{measure}_ratio")) is not None:
                shown.append(f"at {ratio:g} times the baseline's {measure}")
        barred = f" {reply['cannot_win']}" if "cannot_win" in reply else ""
        assignment.progress.say(f"{message}. Validation: {', '.join(shown)}.{barred}")
        return reply

    def _write(self, lines: list[bytes]) -> None:
        path = self._assignment.worktree / self._resource.file
        path.write_bytes(b"\n".join([*lines, b""]))

    def _lines(self, examples: Examples) -> list[bytes]:
        own = [line for line in self._start if line not in self._chosen]
        known, added = set(own), (example.line(self._resource.retrieval) for example in examples)
        return [*own, *(line for line in added if line not in known)]

    def _pool(self) -> list[Example]:
        return [self._solved[task.id] for task in self._train[:POOL_SIZE] if task.id in self._solved]

    def _lines_at(self, commit: str) -> list[bytes]:
        file = Mirror(self._assignment.store.home).files(commit).get(self._resource.file)
        return file.content.splitlines() if file else []

    async def _evaluate(self, split: str, message: str, **request: object) -> EvaluationReply:
        self._asked += 1
        reply = await evaluate_and_wait(self._assignment.toolbox, split=split, message=message, **request)
        if reply["reason"] not in (StopReason.RACED, StopReason.UNSERVED):
            # An outage says nothing of the examples: the campaign stays open, to be resumed.
            resume = f"vero campaign resume {self._assignment.campaign.name}"
            require_complete(self._assignment.store.experiments.get(reply["id"]), resume, explain=False)
        return reply


def _examples_resource(agent: AgentConfig | None) -> Resource:
    for resource in agent.resources.values() if agent else ():
        if resource.kind == "examples":
            return resource
    raise VeroError(
        "The optimizer search chooses examples, and this agent declares no place for them. Under [resources] in "
        'its agent.toml add `examples = { file = "examples.jsonl", kind = "examples" }`, and have the agent show '
        'the model each line\'s "input" and "output", as the built-in agent minimal does. Or choose another '
        "optimizer.",
        "no_examples",
    )
