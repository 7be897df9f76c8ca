"""The examples that the optimizer `search` can choose from: train tasks with their answers, or with reasoning."""

import json
from collections.abc import Iterable, Sequence

from vero.analysis.trace import Trace
from vero.records.frozen import Frozen
from vero.records.speech import VOICE
from vero.records.suite import Task
from vero.suites.duplicates import plain_text
from vero.toolsets.dataset_viewer import sample

LONGEST_EXAMPLE = 9_000
BANK_BYTES = 2_000_000
"""Every trial reads the whole bank, and so must the audit."""
REASONING_WORDS = 5
"""A reply with this many words beyond the expected answer is taken to explain it."""


class Example(Frozen):
    id: str
    input: str
    output: str
    worked: bool = False
    """Its output is the agent's own correct reply."""
    retrieved: bool = False

    @property
    def characters(self) -> int:
        return len(self.input) + len(self.output)

    def line(self, retrieval: bool) -> bytes:
        """An agent that declares `retrieval` is also told how to show it, and which task must not see it."""
        keys = {"input", "output", *(("id", "retrieved") if retrieval else ())}
        return json.dumps(self.model_dump(include=keys), ensure_ascii=False).encode()


Examples = tuple[Example, ...]


def counted(examples: Examples) -> str:
    """As in "8 worked examples"."""
    kinds = [kind for kind in ("retrieved", "worked") if examples and getattr(examples[0], kind)]
    return " ".join([f"{len(examples):,}", *kinds, "example" if len(examples) == 1 else "examples"])


def question_of(task: Task) -> str:
    """A chat of one user turn needs no transcript, which would repeat its system prompt in every example."""
    return task.instruction if "other_turns" in sample(task) else task.stdin


def solved_examples(train: Sequence[Task]) -> list[Example]:
    """No must-pass task is one, since every commit is scored on those."""
    checked = {plain_text(task.stdin) for task in train if task.must_pass}
    examples = [
        Example(id=task.id, input=question_of(task), output=task.targets[0])
        for task in train
        if any(task.targets[:1]) and not task.files and plain_text(task.stdin) not in checked
        if VOICE not in task.fields
    ]
    return [example for example in examples if example.characters <= LONGEST_EXAMPLE]


def worked_example(solved: Example, trace: Trace) -> Example | None:
    """From a trial with a full score. An agent may print only the end of its model's last reply."""
    if not (output := trace.record.result.output) or trace.trial.fault or trace.trial.truncated:
        return None
    ends = [call.turns[-1] for call in trace.calls if call.role == "agent" and call.turns]
    replies = [turn.text.strip() for turn in ends if turn.role == "assistant" and not turn.tool_calls]
    said = replies[-1] if replies and output.answer and output.answer in replies[-1] else output.answer
    worked = solved.model_copy(update={"output": said, "worked": True})
    explains = len(said.split()) >= len(solved.output.split()) + REASONING_WORDS
    return worked if explains and worked.characters <= LONGEST_EXAMPLE else None


def bank_of(examples: Iterable[Example], most: int, longest: int) -> Examples:
    """The first examples that fit, marked as retrieved."""
    bank: list[Example] = []
    size = 0
    for example in examples:
        if example.characters <= longest:
            marked = example.model_copy(update={"retrieved": True})
            size += len(marked.line(retrieval=True)) + 1
            if size > BANK_BYTES or len(bank) == most:
                break
            bank.append(marked)
    return tuple(bank)


def field_of(line: bytes, key: str) -> str:
    """Of a line of an examples file. Empty if the agent keeps that line in some other form."""
    try:
        return str(json.loads(line)[key])
    except (ValueError, KeyError, TypeError, RecursionError):
        return ""


def unseen_by(lines: Iterable[bytes], train: Sequence[Task]) -> list[str]:
    """The ids of the tasks that are not among these examples, under any id or spelling."""
    shown = {plain_text(field_of(line, "input")) for line in lines}
    return [task.id for task in train if plain_text(question_of(task)) not in shown]
