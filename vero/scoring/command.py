"""The scorers that are the user's own code: `command`, in any language, and `python`, a function."""

import contextlib
import json
import shlex
import sys
from abc import abstractmethod
from typing import TypeVar

from pydantic import Field, JsonValue

from vero.records.frozen import Frozen
from vero.records.suite import ScorerSpec, Task
from vero.records.trial import Grade, Metric, Output
from vero.sandbox.protocol import Outcome
from vero.scoring.base import BaseScorer, json_or_text, quote
from vero.scoring.protocol import Verifier
from vero.scoring.replies import without_reasoning
from vero.scoring.sandboxed import PROGRAMS, log_of, run_program
from vero.system.errors import VerifierError, VeroError
from vero.system.text import clip

_CONTRACT = 'Print a number, or {"score": 0.5, "feedback": "…"}, as the last line and exit with 0.'


def _number(value: JsonValue, what: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max:
        return float(value)
    raise VerifierError(
        f"The scorer's {what} is {quote(json.dumps(value))}, not a finite number. {_CONTRACT}"
    )


def read_grade(stdout: str, log: str) -> Grade:
    """The grade in a scorer's whole output, or else in its last line."""
    text = stdout.strip()
    if not text:
        raise VerifierError(f"The scorer printed nothing. {_CONTRACT}")
    last = text.splitlines()[-1].strip()
    result = whole if isinstance(whole := json_or_text(text), dict) else json_or_text(last)
    if isinstance(result, str):
        with contextlib.suppress(ValueError):
            result = float(last)  # bc prints .5, which is not JSON.
    report = result if isinstance(result, dict) else {"score": result}
    score, metrics = _number(report.get("score"), "score"), report.get("metrics") or {}
    if not isinstance(metrics, dict):
        raise VerifierError("The scorer's 'metrics' must be an object of names and numbers.")
    return Grade(
        score=score,
        feedback=clip(str(report.get("feedback") or f"The suite's scorer gave {score:g}."), 2_000),
        metrics={
            name: Metric(value=None, reason="The scorer gave null.")
            if value is None
            else Metric(value=_number(value, f"metric {quote(name)}"))
            for name, value in metrics.items()
        },
        log=log,
    )


class OwnCodeOptions(Frozen):
    timeout: float = Field(60.0, gt=0, le=86_400)
    rule: str = "The suite's own program scores each answer."
    files: tuple[str, ...] = ()
    """Patterns for further files that it reads."""
    example: str | None = Field(None, min_length=1)
    """The answer that it is tried on before a run, if a target will not do."""


Options = TypeVar("Options", bound=OwnCodeOptions)


class OwnCodeScorer(BaseScorer[Options]):
    usage: str

    def __init__(self, spec: ScorerSpec) -> None:
        if not spec.options:
            raise VeroError(
                f"The scorer '{spec.kind}' needs your program. Beside the data, write a suite.toml with "
                f'kind = "{spec.kind}" and {self.usage} under [scorer]; its folder is the suite.',
                "bad_config",
            )
        super().__init__(spec)

    @property
    def rule(self) -> str:
        return self.options.rule

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    async def run(self, task: Task, answer: str, verifier: Verifier, case: str) -> Outcome: ...

    def check(self, task: Task) -> None:
        """The program may need no target."""

    def final_reply(self, task: Task, reply: str) -> str:
        """The program gets the whole reply, since it may grade the reasoning too."""
        return reply

    async def grade(self, task: Task, answer: str, verifier: Verifier) -> Grade:
        case = {
            "id": task.id,
            "input": task.instruction,
            "answer": answer,
            "target": next(iter(task.targets), None),
            "without_reasoning": without_reasoning(answer).strip(),
            "targets": task.targets,
            "fields": task.fields,
            "messages": task.messages,
            **(await verifier.activity()).model_dump(exclude={"transcript", "streamed_seconds"}),
        }
        outcome = await self.run(task, answer, verifier, json.dumps(case))
        log = log_of(outcome)
        if failure := Output(exit_code=outcome.exit_code, stopped=outcome.stopped).failure:
            raise VerifierError(f"The scorer {quote(self.title)} {failure}. {log[-1_000:] or _CONTRACT}")
        return read_grade(outcome.stdout.decode(errors="replace"), log)


class CommandOptions(OwnCodeOptions):
    command: str = Field(min_length=1)


class CommandScorer(OwnCodeScorer[CommandOptions]):
    options_type = CommandOptions
    usage = 'command = "python score.py"'

    @property
    def title(self) -> str:
        return self.options.command

    async def run(self, task: Task, answer: str, verifier: Verifier, case: str) -> Outcome:
        options = self.options
        return await run_program(self.spec, task, answer, verifier, options.command, case, options.timeout)


class PythonOptions(OwnCodeOptions):
    function: str
    requirements: str | None = None
    """Loading the suite sets it to the suite's requirements.txt, if there is one. Empty for none."""


class PythonScorer(OwnCodeScorer[PythonOptions]):
    options_type = PythonOptions
    usage = 'function = "score.py:grade"'

    @property
    def title(self) -> str:
        return self.options.function

    async def run(self, task: Task, answer: str, verifier: Verifier, case: str) -> Outcome:
        options, program = self.options, "call_function.py"
        command = f"python {PROGRAMS}/{program} {shlex.join(options.function.rsplit(':', 1))}"
        return await run_program(
            self.spec,
            task,
            answer,
            verifier,
            command,
            case,
            options.timeout,
            options.requirements,
            (program,),
        )
