"""Groups an experiment's failed trials by what they have in common, and finds the cause that most of them share."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mode
from typing import Any, Literal

from vero.analysis.formatting import why_unscored
from vero.gateway.unserved import is_unserved
from vero.records.call import Exchange
from vero.records.frozen import Frozen
from vero.records.trial import MARKS, TrialRecord
from vero.store.store import Store
from vero.store.tables import Experiment, Trial
from vero.system.errors import VeroError
from vero.system.text import clip

GROUPS_SHOWN = 8
IDS_SHOWN = 4
NAMES_SHOWN = 3
_VARYING = re.compile(r"""(\d+|(?<!\w)'[^']*'|"[^"]*")""")
"""The parts of an error that may differ from task to task."""


class FailureGroup(Frozen):
    cause: str
    trials: int
    task_ids: list[str]
    """The first few."""
    example: str
    """The scorer's feedback on the first."""


def group_failures(store: Store, trials: list[Trial]) -> list[FailureGroup]:
    """The largest groups first."""
    failed = [trial for trial in trials if trial.score is None or trial.score < 1]
    answers = Counter(trial.answer for trial in failed)
    groups, endings = defaultdict(list), defaultdict(list)
    for trial in sorted(failed, key=lambda trial: trial.task_id):
        repeated = answers[trial.answer] >= max(3, len(failed) / 5)
        record = store.artifacts.get(trial.artifact, TrialRecord)
        parts = _VARYING.split(_last_error(trial, record))
        key = _group_name(trial, record, repeated), tuple(parts[::2])
        groups[key].append(trial)
        endings[key].append(parts)
    largest = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))[:GROUPS_SHOWN]
    return [
        FailureGroup(
            cause=clip(": ".join(filter(None, (key[0], _shared_text(endings[key])))), 200),
            trials=len(members),
            task_ids=list(dict.fromkeys(trial.task_id for trial in members))[:IDS_SHOWN],
            example=clip(members[0].feedback or "", 160),
        )
        for key, members in largest
    ]


def _last_error(trial: Trial, record: TrialRecord) -> str:
    """The last line that the agent logged, if it crashed by itself."""
    output = record.result.output
    cut_short = trial.capped or any(getattr(trial, name) for name in MARKS)
    if trial.score is None or not trial.fault or not output or output.stopped or cut_short:
        return ""
    return output.log.strip().rpartition("\n")[2][:300]


def _shared_text(errors: list[list[str]]) -> str:
    """One line for errors of one form. It keeps what they agree on, and the commonest of the names that differ."""

    def merged(parts: tuple[str, ...]) -> str:
        common = [part for part, _ in Counter(parts).most_common()]
        if len(common) > 1 and common[0].isdigit():
            return "…"
        shown = [clip(part, 60) for part in common[:NAMES_SHOWN]] if len(common) > 1 else common
        return "|".join(shown) + ("|…" if len(common) > NAMES_SHOWN else "")

    return "".join(map(merged, zip(*errors, strict=True)))


def _group_name(trial: Trial, record: TrialRecord, repeated: bool) -> str:
    output, answer = record.result.output, (trial.answer or "").casefold()
    if trial.score is None or output is None:
        return f"not scored: {why_unscored(trial.fault)}"
    if trial.capped:
        return "reached the cost cap for a trial"
    for name, cause in MARKS.items():
        if getattr(trial, name):
            return cause
    if trial.fault:
        return str(record.result.detail)
    if trial.score > 0:
        return "partly right"
    if not answer:
        return "gave no answer"
    if repeated:
        return f"gave the same wrong answer: {clip(trial.answer or '', 60)}"
    if any(re.search(rf"(?<!\w){re.escape(t.casefold())}(?!\w)", answer) for t in record.targets if t):
        return "the expected answer is in the output, but not in the form that the scorer wants"
    return "wrong answer"


Cause = Literal[
    "refused",
    "capped",
    "slow_model",
    "truncated",
    "agent",
    "no_answer",
    "provider",
    "sandbox",
    "verifier",
    "unserved",
]

_EXAMPLES_READ = 9
_LOG_LINES = 6
_MESSAGE_CHARACTERS = 700
_WHAT_HAPPENED: dict[Cause, str] = {
    "refused": "failed after their last model call was refused",
    "capped": "reached the cost cap for a trial",
    "slow_model": MARKS["slow_model"],
    "truncated": MARKS["truncated"],
    "agent": "failed in the agent",
    "no_answer": "gave no answer",
    "provider": "are unscored because the provider failed",
    "sandbox": "are unscored because the sandbox failed",
    "verifier": "are unscored because the verifier failed",
    "unserved": "are unscored because vero could not serve a request, or the agent holds the task's fix",
}
_NEXT_STEP: dict[Cause, str] = {
    "refused": "Change the agent's request or --model to suit the message.",
    "capped": "Raise --max-trial-cost, or have the agent spend less.",
    "slow_model": "Raise --timeout, or choose a faster model.",
    "truncated": "If the replies were on track, raise the agent's max_tokens, or lower --effort: reasoning counts too.",
    "agent": "Fix the agent, then run it again.",
    "no_answer": "The agent must print its answer, or write it to $VERO_ANSWER.",
    "provider": "Check the model with `vero doctor --model {model}`.",
    "sandbox": "Check this machine with `vero doctor`.",
    "verifier": "Check the suite with `vero validate`.",
    "unserved": "Change the agent or the flags as the message says, and start a new run.",
}
_RAISE_LIMIT = {"timeout": "--timeout", "memory": "--memory", "disk": "--disk"}


class CommonFailure(Frozen):
    cause: Cause
    trials: int
    """How many failed for this cause: more than half of those that ran."""
    description: str
    task_id: str
    """A typical one, whose message follows."""
    message: str
    """The provider's or vero's own error, or else the end of the agent's log."""
    next_step: str

    def __str__(self) -> str:
        quoted = [f"  {line}" for line in self.message.splitlines()]
        example = f" In task {self.task_id}:" if quoted else ""
        return "\n".join([f"{self.description}{example}", *quoted, self.next_step])


def common_failure(
    store: Store, experiment: Experiment, scores: Sequence[float | None]
) -> CommonFailure | None:
    """None unless most trials failed for one cause. A wrong answer is no such cause."""
    if 2 * sum(score is None or score < 1 for score in scores) <= len(scores):
        return None
    names = ("task_id", "score", "fault", "capped", "run", "artifact", "feedback", *MARKS)
    trials = store.trials.columns(*names, experiment_id=experiment.id)
    silent = {row.run for row in store.trials.columns("run", experiment_id=experiment.id, answer="")}
    refusals = _final_refusals(store, experiment)
    groups = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.task_id):
        if cause := _cause(trial, trial.run in refusals, trial.run in silent):
            groups[cause].append(trial)
    cause = next((cause for cause, group in groups.items() if 2 * len(group) > len(trials)), None)
    if cause is None:
        return None
    group = groups[cause]
    try:
        task_id, record, message = _typical(store, group, refusals if cause == "refused" else {})
    except VeroError:  # A teammate's artifacts may not be shared.
        return None
    if cause == "no_answer" and not record.targets:
        return None  # Such a task is graded on the files that the agent leaves.
    output, step = record.result.output, _NEXT_STEP[cause].format(model=experiment.settings.model or "M")
    if cause == "agent" and output and output.stopped in _RAISE_LIMIT:
        step = f"If the agent needs more, raise {_RAISE_LIMIT[output.stopped]}."
    return CommonFailure(
        cause=cause,
        trials=len(group),
        description=f"{len(group)} of {len(trials)} trials {_WHAT_HAPPENED[cause]}.",
        task_id=task_id,
        message=clip(message, _MESSAGE_CHARACTERS),
        next_step=f"{step} `vero show {experiment.name} --task ID` shows a whole trial.",
    )


def _typical(
    store: Store, trials: list[Any], refusals: dict[str, str | None]
) -> tuple[str, TrialRecord, str]:
    """The task, record and message of a trial whose message ends as most in a sample do."""
    examples = []
    for trial in trials[:: 1 + len(trials) // _EXAMPLES_READ]:
        record, refusal = store.artifacts.get(trial.artifact, TrialRecord), refusals.get(trial.run)
        error = store.artifacts.get(refusal, Exchange).error if refusal else None
        examples.append((trial.task_id, record, error or _message(record)))
    endings = [re.sub(r"\d+|'[^']*'", "", message.rpartition("\n")[2]) for *_, message in examples]
    return examples[endings.index(mode(endings))]


def _cause(trial: Any, refused: bool, silent: bool) -> Cause | None:
    if trial.score is None:
        if is_unserved(trial):
            return "unserved"
        fault: Cause | None = trial.fault
        return fault
    if trial.score >= 1:
        return None
    if trial.capped:
        return "capped"
    if refused:
        return "refused"
    if trial.slow_model:
        return "slow_model"
    if trial.truncated:
        return "truncated"
    return "agent" if trial.fault else "no_answer" if silent else None


def _final_refusals(store: Store, experiment: Experiment) -> dict[str, str | None]:
    """For each trial whose agent's last call got an error, that call's artifact."""
    calls = {"experiment_id": experiment.id, "role": "agent"}
    if not store.calls.one(**calls, status=range(400, 600)):
        return {}
    last = {call.run: call for call in store.calls.columns("run", "status", "artifact", **calls)}
    return {run: call.artifact for run, call in last.items() if (call.status or 0) >= 400}


def _message(record: TrialRecord) -> str:
    result = record.result
    if not (result.output and result.grade):
        return result.detail or ""
    ending = [f"The agent {result.detail}."] if result.detail else []
    return "\n".join([*ending, *result.output.log.strip().splitlines()[-_LOG_LINES:]])
