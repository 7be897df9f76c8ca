"""The task format of repository tasks in VulcanBench's layout: runs their tests on a patched repository."""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from vero.records.settings import RunSettings
from vero.records.suite import ScorerSpec, Task
from vero.sandbox.protocol import WORKSPACE, Image, Mount, Sandbox
from vero.sandbox.registry import capabilities_of
from vero.scoring.rubric import judge_criteria
from vero.suites.protocol import Needs
from vero.suites.repository.cases import NOT_RUNNABLE, grade_cases, place_tests
from vero.suites.repository.checkout import LIMITS, Checkout, scratch_folder
from vero.suites.repository.copies import fixed_files
from vero.suites.repository.installed import copies_to_hide, remove_copies
from vero.suites.repository.metadata import GOLD, METADATA, VERIFIER, Metadata, Step
from vero.suites.repository.patched import LOG_CHARACTERS, PatchFormat, PatchResult, tests_result, write_patch
from vero.suites.repository.source import check_snapshot, copy_repository, false_claims, hidden_tests
from vero.suites.repository.tampering import FilteredPatch
from vero.suites.repository.toolchain import Toolchain, image_of, lacking_on_host, toolchain_for
from vero.suites.trial_context import Opener, TrialContext
from vero.system.errors import SandboxError, VerifierError, VeroError
from vero.system.text import clip
from vero.versioning.files import Files
from vero.versioning.patches import apply_patch

_PLAIN = re.compile(r"(?:\w+=\S* +)*([^;&|>\n]*)")
_UNITTEST_PASSED = re.compile(r"^Ran [1-9]\d* tests? in .*\s+(?:\x1b\[[\d;]*m)*OK\b", re.MULTILINE)
_NODE_PASSED = re.compile(r"^\s*(?:ok \d+ - (.*)|✔ (.*) \([\d.]+ms\))\s*$", re.MULTILINE)
_NODE_NO_TEST = re.compile(r"^\S+\.[cm]?[jt]sx?$| # (?:SKIP|TODO)")
_REPORT_BYTES = 2000
_COUNTS = re.compile(rb'\b(errors|failures|skipped|tests)="(\d{1,9})"')
_PLAIN_PYTEST = re.compile(r"(\w+=\S* +)*(python3? -m )?pytest(?!.*junit)( [^;&|\n]*)?")
_VERIFIER = "/tmp/vero-verifier.py"


def ended_early(command: str, output: str, uses_node_test: bool) -> bool:
    """False for a runner that is not known, and for a command that may hide what its runner printed."""
    plain = _PLAIN.fullmatch(command.strip())
    match plain[1].split() if plain else []:
        case ["python" | "python3", "-m", "unittest", *_]:
            return not _UNITTEST_PASSED.search(output)
        case ["cargo", "test", *_]:
            return len(re.findall(r"^running \d+ tests?$", output, re.MULTILINE)) > output.count(
                "test result: "
            )
        case ["node", *words] if uses_node_test and "--test" in words and "--test-reporter" not in command:
            # A file that reported no test of its own passes under its own name.
            return all(_NODE_NO_TEST.search(tap or spec) for tap, spec in _NODE_PASSED.findall(output))
    return False


@dataclass(frozen=True)
class _Result:
    name: str
    passed: bool
    runnable: bool
    log: str


async def run_tests(checkout: Checkout, metadata: Metadata, hidden: Files) -> PatchResult:
    """Raises a VerifierError where the toolchain may be what failed, so that the reference decides the blame."""
    seconds, tests = metadata.test_timeout_s, metadata.tests
    kept = [await _run(checkout, step, seconds, may_skip=True) for step in tests.pass_to_pass]
    node_test = any(b"node:test" in file.content for file in hidden.values())
    fixed = [await _run(checkout, step, seconds, False, node_test) for step in tests.fail_to_pass]
    results = [*kept, *fixed]
    if broken := [it for it in results if not it.runnable]:
        raise VerifierError(f"A test's command cannot be run. {clip(broken[0].log, 600)}")
    if kept and not any(it.passed for it in results):
        raise VerifierError(f"No test passes, not even those that passed before. {clip(kept[0].log, 1000)}")
    unfixed, regressions = ([it.name for it in group if not it.passed] for group in (fixed, kept))
    log = "\n".join(clip(it.log, max(200, LOG_CHARACTERS // len(results))) for it in results)
    return tests_result(len(fixed), unfixed, regressions, log)


async def _run(
    checkout: Checkout, step: Step, seconds: float, may_skip: bool, node_test: bool = False
) -> _Result:
    report = f"/tmp/{secrets.token_hex(8)}.xml" if _PLAIN_PYTEST.fullmatch(step.cmd) else None
    env = {"PYTEST_ADDOPTS": f"--junitxml={checkout.box.path(report)}"} if report else {}
    outcome = await checkout.run(step.cmd, seconds, env)
    passed, ending = outcome.exit_code == 0, outcome.stopped or f"status {outcome.exit_code}"
    if passed and report and not _reports_a_pass(await checkout.box.read(report, _REPORT_BYTES), may_skip):
        passed, ending = False, "status 0, but pytest reported no pass"
    output = outcome.stdout.decode(errors="replace")
    if passed and not may_skip and ended_early(step.cmd, output, node_test):
        passed, ending = False, "status 0, but the runner reported no pass"
    log = f"$ {step.cmd}\n{output}[{ending}]"
    return _Result(step.name or step.cmd, passed, outcome.exit_code not in NOT_RUNNABLE, log)


def _reports_a_pass(report: bytes | None, may_skip: bool) -> bool:
    """Code under test can exit with status 0, or skip every test, as soon as it is imported."""
    counts = {name.decode(): int(count) for name, count in _COUNTS.findall(report or b"")}
    ran = counts.get("tests", 0) - (0 if may_skip else counts.get("skipped", 0))
    return ran > 0 and not (counts.get("errors") or counts.get("failures"))


async def run_verifier(checkout: Checkout, verifier: Path, seconds: float) -> PatchResult:
    """The script prints a JSON object whose `functional` runs from 0 to 1."""
    await checkout.box.put(verifier, _VERIFIER)
    outcome = await checkout.run(f"python {checkout.box.path(_VERIFIER)} 2>&3", seconds)
    log = clip((outcome.stdout + outcome.stderr).decode(errors="replace"), LOG_CHARACTERS)
    try:
        share = json.loads(outcome.stdout)["functional"]
    except (ValueError, KeyError, TypeError):
        share = None
    if type(share) not in (int, float) or not 0 <= share <= 1:
        raise VerifierError(f"{verifier} printed no JSON with `functional` from 0 to 1: {clip(log, 600)}")
    return PatchResult(share == 1, float(share), f"The task's verifier gives {share:g}.", log)


def _read(task: Task) -> tuple[Path, Metadata]:
    assert task.folder, "a repository task is a folder"
    return task.folder, Metadata.read(task.folder)


@asynccontextmanager
async def open_repository(
    folder: Path,
    metadata: Metadata,
    tools: Toolchain,
    sandbox: Sandbox,
    opener: Opener,
    agent_mounts: tuple[Mount, ...] = (),
) -> AsyncIterator[Checkout]:
    """A sandbox with the task's repository, set up. `agent_mounts` are those that `opener` adds."""
    mounts = tuple(it for it in tools.mounts if it not in agent_mounts)
    async with scratch_folder() as scratch:
        code = scratch / "code"
        tracked = await asyncio.to_thread(copy_repository, folder, code)
        gold = (folder / GOLD).read_bytes() if metadata.mined else b""
        fixed = fixed_files(await asyncio.to_thread(apply_patch, code, tracked, gold)) if gold else ()
        copies = (
            await asyncio.to_thread(copies_to_hide, sandbox, (*mounts, *agent_mounts), fixed) if fixed else []
        )
        async with opener(image=tools.image, mounts=mounts, limits=LIMITS, hidden=tuple(copies)) as box:
            await remove_copies(box, fixed)
            await box.put(code, WORKSPACE)
            checkout = Checkout(
                box, WORKSPACE, tools.path, code, tracked, metadata.mined.env if metadata.mined else {}
            )
            for step in metadata.setup:
                outcome = await checkout.run(step.cmd, metadata.setup_timeout_s)
                if outcome.exit_code != 0:
                    output = clip(outcome.stdout.decode(errors="replace"), 1000)
                    raise SandboxError(f"The task's setup command `{step.cmd}` failed: {output}")
            yield checkout


class Repository(PatchFormat):
    def needs(self, task: Task, scorer: ScorerSpec, settings: RunSettings) -> Needs:
        folder, metadata = _read(task)
        check_snapshot(folder)
        judged = metadata.grader != "tests"
        if not (
            metadata.criteria if judged else metadata.tests.fail_to_pass or (folder / VERIFIER).is_file()
        ):
            what = "criteria for its grader" if judged else "tests.fail_to_pass"
            raise VeroError(f"{folder / METADATA} lists no {what}, so no patch could be graded.", "bad_suite")
        if metadata.mined and not all(step.cases for step in metadata.tests.fail_to_pass):
            raise VeroError(f"{folder / METADATA} lists no cases in tests.fail_to_pass.", "bad_suite")
        if metadata.mined and not (folder / GOLD).is_file():
            raise VeroError(f"{folder} lacks {GOLD}, by which copies of the fix are hidden.", "bad_suite")
        if judged and settings.no_judges:
            raise VeroError(
                f"The task {task.id} takes its score from a judge, so --no-judges leaves no score. "
                "Drop the flag, or leave the task out.",
                "judge_required",
            )
        lacking = lacking_on_host(task, metadata)
        if not capabilities_of(settings.sandbox).host_programs:
            return Needs(image=bool(lacking or metadata.image), judge=judged)
        if lacking:
            raise SandboxError(f"The task {task.id} needs {lacking}. Provide that, or use --sandbox docker.")
        return Needs(judge=judged)

    def images(self, task: Task, settings: RunSettings) -> list[Image]:
        metadata = _read(task)[1]
        needed = not settings.image and (metadata.image or lacking_on_host(task, metadata))
        return [image] if needed and (image := image_of(metadata)) else []

    def rule(self, task: Task, scorer: ScorerSpec) -> str:
        return (
            "The agent edits the repository in its workspace. Its patch, less any change to tests or to what runs "
            "them, is applied to a fresh copy. It scores 1 if every hidden test passes (or, in a task with "
            "criteria, if a judge finds them met), and otherwise 0."
        )

    def false_claims(self, task: Task) -> list[str]:
        return list(false_claims(*_read(task)))

    def gold_patch(self, task: Task) -> bytes | None:
        gold = _read(task)[0] / GOLD
        return gold.read_bytes() if gold.is_file() else None

    def agent_seconds(self, task: Task) -> float:
        return _read(task)[1].agent_seconds

    @asynccontextmanager
    async def check_out(
        self, stage: TrialContext, opener: Opener, for_agent: bool
    ) -> AsyncIterator[Checkout]:
        folder, metadata = _read(stage.request.task)
        tools = await toolchain_for(stage, metadata)
        agent_mounts = stage.environment.mounts if for_agent else ()
        async with open_repository(folder, metadata, tools, stage.sandbox, opener, agent_mounts) as checkout:
            yield checkout

    async def grade_patch(
        self, stage: TrialContext, checkout: Checkout, filtered: FilteredPatch, patch: str
    ) -> PatchResult:
        task = stage.request.task
        folder, metadata = _read(task)
        if metadata.grader != "tests":
            gold = (self.gold_patch(task) or b"").decode(errors="replace")
            grade = await judge_criteria(
                stage, task.instruction, patch, metadata.criteria, metadata.grader_samples, gold
            )
            solved = round(grade.score, 9) >= metadata.rubric.pass_threshold
            return PatchResult(solved, grade.score, grade.feedback, grade.log, grade.metrics)
        hidden = await asyncio.to_thread(hidden_tests, folder)
        await write_patch(checkout, filtered, hidden)
        if metadata.mined:
            await place_tests(checkout, folder, metadata.mined)
            return await grade_cases(checkout, metadata, metadata.mined)
        if metadata.tests.fail_to_pass:
            return await run_tests(checkout, metadata, hidden)
        return await run_verifier(checkout, folder / VERIFIER, metadata.test_timeout_s)
