"""Grades a mined task: one command runs its tests, and its report says which of the listed cases passed."""

import asyncio
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from vero.suites.repository.checkout import LIMITS, SETUP_SECONDS, Checkout, files_in
from vero.suites.repository.metadata import INLINE_TESTS, Metadata, Mined
from vero.suites.repository.patched import LOG_CHARACTERS, PatchResult, tests_result
from vero.suites.repository.reports import Results, read_reports
from vero.system.errors import VerifierError
from vero.system.text import clip
from vero.versioning.files import File, read_files

NOT_RUNNABLE = (126, 127)
_TEST_MODULE = re.compile(rb"^#\[cfg\(test\)\]\s*mod \w+ \{$.*?^\}$\n?", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Run:
    results: Results
    exit_code: int | None
    """None if the command was stopped."""
    log: str


def split_test_modules(source: bytes) -> tuple[bytes, bytes]:
    """A Rust file's code, and the modules of tests that it holds."""
    return _TEST_MODULE.sub(b"", source), b"\n".join(_TEST_MODULE.findall(source))


async def place_tests(checkout: Checkout, folder: Path, mined: Mined) -> None:
    """What the task's `tests/` cannot do: remove a test file, and replace the tests inside a file of code."""
    files: dict[str, File | None] = dict.fromkeys(mined.removed_tests)
    inline = await asyncio.to_thread(read_files, folder / INLINE_TESTS, files_in(folder / INLINE_TESTS))
    for path, tests in inline.items():
        source = await checkout.box.read(f"{checkout.workdir}/{path}", LIMITS.output_bytes) or b""
        files[path] = File(split_test_modules(source)[0] + b"\n" + tests.content)
    await checkout.write(files)


async def run_cases(checkout: Checkout, mined: Mined, command: str, seconds: float) -> Run:
    # A report that a patch brought along must not pass for the runner's.
    clear = f"rm -rf -- {mined.report_files}\n" if mined.report_files else ""
    outcome = await checkout.run(clear + command, seconds)
    output = outcome.stdout.decode(errors="replace")
    reports = await _report_files(checkout, mined.report_files) if mined.report_files else [output]
    log = f"$ {command}\n{output}[{outcome.stopped or f'status {outcome.exit_code}'}]"
    return Run(await asyncio.to_thread(read_reports, mined.report, reports), outcome.exit_code, log)


async def _report_files(checkout: Checkout, pattern: str) -> list[str]:
    listed = (await checkout.run(f"printf '%s\\0' {pattern}", SETUP_SECONDS)).stdout.decode(errors="replace")
    paths = [posixpath.normpath(posixpath.join(checkout.workdir, it)) for it in listed.split("\0") if it]
    found = [await checkout.box.read(path, LIMITS.output_bytes) for path in paths]
    return [report.decode(errors="replace") for report in found if report]


async def grade_cases(checkout: Checkout, metadata: Metadata, mined: Mined) -> PatchResult:
    """A case that the report lacks, or that was skipped, has failed."""
    to_fix, to_keep = metadata.tests.fail_to_pass, metadata.tests.pass_to_pass
    runs = {
        command: await run_cases(checkout, mined, command, metadata.test_timeout_s)
        for command in dict.fromkeys(step.cmd for step in (*to_fix, *to_keep))
    }
    log = clip("\n".join(run.log for run in runs.values()), LOG_CHARACTERS)
    if any(run.exit_code in NOT_RUNNABLE for run in runs.values()):
        raise VerifierError(f"A test's command cannot be run. {clip(log, 600)}")
    if to_keep and not any("passed" in run.results.values() for run in runs.values()):
        raise VerifierError(f"No test passes, not even those that passed before. {clip(log, 1000)}")
    unfixed, regressions = (
        [case for step in steps for case in step.cases if runs[step.cmd].results.get(case) != "passed"]
        for steps in (to_fix, to_keep)
    )
    return tests_result(sum(len(step.cases) for step in to_fix), unfixed, regressions, log)
