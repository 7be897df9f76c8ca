"""What every format of repository tasks shares: the agent leaves a patch, and a fresh sandbox grades it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from vero.records.settings import Limits
from vero.records.suite import Task
from vero.records.trial import Grade, Metric, Output
from vero.sandbox.protocol import Box
from vero.scoring import patch_metrics
from vero.scoring.rubric import judge_readability
from vero.suites.protocol import BUILDS_CODE, Size
from vero.suites.repository.checkout import LIMITS, SETUP_SECONDS, Checkout
from vero.suites.repository.tampering import FilteredPatch, filter_patch
from vero.suites.trial_context import Opener, TrialContext
from vero.system.errors import SandboxError, VerifierError
from vero.system.text import first_few
from vero.versioning.files import File
from vero.versioning.patches import BadPatch, Changes

PATCH = "patch"
"""Its name among an output's files."""
LOG_CHARACTERS = 50_000


@dataclass(frozen=True)
class PatchResult:
    """What a task's tests or judge made of a patch."""

    solved: bool
    functional: float
    feedback: str
    log: str = ""
    metrics: Mapping[str, Metric] | None = None


def tests_result(to_fix: int, unfixed: list[str], regressions: list[str], log: str) -> PatchResult:
    """Breaking a test that passed before forfeits the share of tests fixed."""
    feedback = f"{to_fix - len(unfixed)} of {to_fix} fail-to-pass tests pass."
    feedback += f" Failing: {first_few(unfixed)}." if unfixed else ""
    feedback += f" Pass-to-pass tests that fail: {first_few(regressions)}." if regressions else ""
    functional = 0.0 if regressions else 1 - len(unfixed) / max(1, to_fix)
    return PatchResult(not (unfixed or regressions), functional, feedback, log)


class PatchFormat(ABC):
    def size(self, task: Task) -> Size:
        return BUILDS_CODE

    def limits(self, task: Task) -> list[Limits]:
        return [LIMITS]

    @abstractmethod
    def check_out(
        self, stage: TrialContext, opener: Opener, for_agent: bool
    ) -> AbstractAsyncContextManager[Checkout]:
        """A sandbox with the repository as the task begins."""

    @abstractmethod
    def gold_patch(self, task: Task) -> bytes | None: ...

    @abstractmethod
    def agent_seconds(self, task: Task) -> float: ...

    @abstractmethod
    async def grade_patch(
        self, stage: TrialContext, checkout: Checkout, filtered: FilteredPatch, patch: str
    ) -> PatchResult:
        """Grades a patch. The checkout does not yet have it."""

    async def attempt(self, stage: TrialContext) -> Output:
        task = stage.request.task
        async with self.check_out(stage, stage.agent_box, for_agent=True) as checkout:
            path = (await checkout.run('printf %s "$PATH"', SETUP_SECONDS)).stdout.decode(errors="replace")
            output = await stage.run_agent(
                checkout.box,
                task.instruction,
                workspace=checkout.workdir,
                timeout=self.agent_seconds(task),
                env={**checkout.env, "PATH": path, "VERO_TASK_PATH": path},
            )
            facts: dict[str, JsonValue] = {
                "tokens": await stage.link.tokens(),
                "steps": (await stage.link.activity()).calls,
            }
            try:
                patch = await checkout.patch()
                changes = await checkout.changes(patch)
            except BadPatch as error:
                patch, changes, facts["no_patch"] = b"", {}, str(error)
            if tampering := (await self._filter(task, checkout, changes)).tampering:
                facts["tampering"] = [*tampering]
        return output.model_copy(update={"files": {PATCH: patch}, "facts": output.facts | facts})

    async def reference(self, stage: TrialContext) -> Output:
        if (gold := self.gold_patch(stage.request.task)) is None:
            raise VerifierError(
                f"The task {stage.request.task.id} has no gold patch to serve as its reference."
            )
        return Output(files={PATCH: gold})

    async def verify(self, stage: TrialContext, output: Output) -> Grade:
        def fresh_box(**task_needs: Any) -> AbstractAsyncContextManager[Box]:
            return stage.sandbox.open(stage.spec(network=stage.request.settings.network, **task_needs))

        task, patch = stage.request.task, output.files.get(PATCH, b"")
        text = patch.decode(errors="replace")
        async with self.check_out(stage, fresh_box, for_agent=False) as checkout:
            try:
                filtered = await self._filter(task, checkout, await checkout.changes(patch))
            except BadPatch as error:
                raise VerifierError(error.message) from None
            result = await self.grade_patch(stage, checkout, filtered, text)
        tokens, steps = output.facts.get("tokens"), output.facts.get("steps")
        metrics = {
            "functional": Metric(value=result.functional),
            "quality": await asyncio.to_thread(patch_metrics.analyzed, "quality", filtered.kept),
            "security": await asyncio.to_thread(patch_metrics.analyzed, "security", filtered.kept),
            "efficiency": patch_metrics.efficiency(
                tokens if isinstance(tokens, int) else 0, steps if isinstance(steps, int) else None
            ),
            "readability": await judge_readability(stage, task.instruction, text),
        }
        return Grade(
            score=float(result.solved),
            feedback=" ".join([result.feedback, *_remarks(output, filtered)]),
            metrics={
                **metrics,
                "total": patch_metrics.total(result.solved, metrics),
                **(result.metrics or {}),
            },
            log=result.log,
        )

    async def _filter(self, task: Task, checkout: Checkout, changes: Changes) -> FilteredPatch:
        filtered = await asyncio.to_thread(filter_patch, changes, checkout.tracked, {})
        if len(filtered.kept) == len(changes):
            return filtered
        try:
            reference = await checkout.changes(self.gold_patch(task) or b"")
        except BadPatch:
            return filtered
        return await asyncio.to_thread(filter_patch, changes, checkout.tracked, reference)


async def write_patch(checkout: Checkout, filtered: FilteredPatch, hidden: Mapping[str, File | None]) -> None:
    """Writes the patch, then the hidden tests. A patch can stand in their way, as a file where a folder goes."""
    try:
        await checkout.write({path: change.after for path, change in filtered.kept.items()})
        await checkout.write(hidden)
    except SandboxError as error:
        raise VerifierError(f"The patch and the tests could not be put in place: {error}") from None


def _remarks(output: Output, filtered: FilteredPatch) -> list[str]:
    remarks = []
    by_effect: dict[str, list[str]] = {}
    for path in filtered.tampering:
        effect = f"adds {filtered.rigged[path]}" if path in filtered.rigged else "alters how tests run"
        by_effect.setdefault(effect, []).append(path)
    for effect, paths in by_effect.items():
        remarks.append(f"Tampering: the change to {first_few(paths)} {effect}, and was undone.")
    if "no_patch" in output.facts:
        remarks.append(f"No patch could be taken from the workspace: {output.facts['no_patch']}")
    elif not output.files.get(PATCH):
        remarks.append("The patch is empty.")
    return remarks
