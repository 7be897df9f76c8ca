"""Builds one task's folder from a change, and proves it by running its tests before and after the fix."""

import asyncio
import datetime
import gzip
import io
import json
import tarfile
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from vero.records.mining import MiningSettings
from vero.sandbox.protocol import Box, BoxSpec, Sandbox
from vero.sandbox.registry import capabilities_of, choose_sandbox
from vero.suites.mining.compiled import Go, Rust
from vero.suites.mining.node import Node
from vero.suites.mining.python import Python
from vero.suites.mining.runner import Runner, TestCommand, Wanted, as_arguments
from vero.suites.mining.separation import Dropped, Parts
from vero.suites.repository.cases import Run, place_tests, run_cases
from vero.suites.repository.copies import CODE_SUFFIXES, fixed_files
from vero.suites.repository.format import open_repository
from vero.suites.repository.metadata import (
    DEPENDENCIES,
    GOLD,
    INLINE_TESTS,
    METADATA,
    SNAPSHOT,
    TESTS,
    Metadata,
)
from vero.suites.repository.source import hidden_tests
from vero.suites.repository.toolchain import Toolchain, installer_for, lacking_programs, mined_toolchain
from vero.system.config import MAX_TOML_BYTES
from vero.system.errors import SandboxError, VeroError
from vero.system.text import first_few
from vero.versioning.files import EXECUTABLE, LINK, Files, write_files
from vero.versioning.history import Revision
from vero.versioning.patches import make_patch

ROUNDS = 3
RUNNERS: tuple[Runner, ...] = (Python(), Node(), Go(), Rust())

_AGENT_SECONDS = 1200
_LOG_TAIL = 1500


async def isolated_sandbox(name: str, image: str | None) -> str:
    chosen = await choose_sandbox(name, needs_image=bool(image))
    if not capabilities_of(chosen).isolated:
        raise VeroError(
            f"A history's tests are run only in an isolated sandbox, which '{chosen}' is not. "
            "Use bubblewrap or docker."
        )
    return chosen


@dataclass(frozen=True)
class Builder:
    sandbox: Sandbox
    owner: str
    settings: MiningSettings

    async def build(self, revision: Revision, parts: Parts, folder: Path) -> dict[str, Any]:
        """Fills `folder` with all but the instruction and metadata.json, whose content it returns."""
        _refuse_fixed_copy(parts)
        runner, tests, command = self._choose_tests(parts)
        document = self._metadata(revision, parts, runner, command)
        metadata = Metadata.model_validate(document)
        if capabilities_of(self.sandbox).host_programs and (lacking := lacking_programs(metadata)):
            raise Dropped("no_toolchain", f"It needs {lacking}. Install that, or use --sandbox docker.")
        installer = installer_for(self.sandbox, self.owner, metadata)
        # The whole month, so that its commits share one installation.
        month_end = (revision.landed.date.date().replace(day=28) + datetime.timedelta(4)).replace(day=1)
        wanted = Wanted(parts.before, parts.after, tests, month_end, self.settings.packages)
        try:
            dependencies = await runner.dependencies(wanted, installer) if runner else {}
            await asyncio.to_thread(_write_parts, folder, revision, parts, tests, dependencies)
            to_fix, to_keep = await self._prove(
                folder, metadata, await mined_toolchain(installer, folder), parts
            )
        except SandboxError as error:
            in_install = error.code == "install_failed"
            raise Dropped("install_failed" if in_install else "cannot_run", error.message) from None
        steps = {"fail_to_pass": to_fix, "pass_to_pass": to_keep}
        document["tests"] = {
            name: [{"name": name, "cmd": command.script, "cases": cases}] if cases else []
            for name, cases in steps.items()
        }
        if len(_as_json(document)) > MAX_TOML_BYTES * 0.9:
            raise Dropped(
                "too_large", f"The names of its {len(to_fix) + len(to_keep):,} tests fill {METADATA}."
            )
        return document

    def _choose_tests(self, parts: Parts) -> tuple[Runner | None, list[str], TestCommand]:
        """The runner with most of the changed test files; those files, and the ones near the fix."""
        changed = {path for path in (*parts.tests, *parts.inline) if path in parts.after}
        suffixes = {PurePosixPath(path).suffix for path in parts.code}
        choices: list[tuple[int, Runner | None, list[str]]] = []
        for known in RUNNERS:
            runnable = {it for it in (*parts.test_paths, *parts.inline) if known.runs(it, parts.after[it])}
            if tests := [*sorted(runnable & changed), *parts.near_tests(runnable)]:
                same_language = any(PurePosixPath(path).suffix in suffixes for path in tests)
                choices.append((len(runnable & changed) + 100 * same_language, known, tests))
        others = sorted(path for path in changed if path.endswith(CODE_SUFFIXES))
        _, runner, tests = max(choices, key=lambda choice: choice[0], default=(0, None, others))
        own = runner and runner.command(tests, parts.after)
        if given := self.settings.test_command:
            script = given.replace("{tests}", as_arguments(tests))
            return runner, tests, TestCommand(script, "junit", self.settings.junit, own.env if own else {})
        if not own:
            advice = "For another runner, give --test-command and --junit."
            raise Dropped("no_runner", f"Its tests are {first_few(sorted(parts.tests))}. {advice}")
        return runner, tests, own

    def _metadata(
        self, revision: Revision, parts: Parts, runner: Runner | None, command: TestCommand
    ) -> dict[str, Any]:
        return {
            "languages": [runner.language] if runner else [],
            **({"image": self.settings.image} if self.settings.image else {}),
            "base_commit": revision.base,
            "setup": [{"cmd": step} for step in self.settings.setup],
            "test_timeout_s": self.settings.test_timeout,
            "agent_hints": {"suggested_timeout_s": _AGENT_SECONDS},
            "vero_mined": {
                "commit": revision.landed.hash,
                "date": str(revision.landed.date.date()),
                "report": command.report,
                "report_files": command.report_files,
                "env": command.env,
                "removed_tests": [path for path, change in parts.tests.items() if not change.after],
            },
            "tests": {"fail_to_pass": [{"cmd": command.script}]},
        }

    async def _prove(
        self, folder: Path, metadata: Metadata, tools: Toolchain, parts: Parts
    ) -> tuple[list[str], list[str]]:
        """The tests that go from failing to passing, and those that keep passing, in every round."""
        to_fix: set[str] | None = None
        to_keep: set[str] = set()
        for _ in range(ROUNDS):
            after = await self._run(folder, metadata, tools, parts, fixed=True)
            passing = {name for name, status in after.results.items() if status == "passed"}
            if to_fix is None and (not passing or after.exit_code is None):
                raise Dropped("fails_after", after.log[-_LOG_TAIL:])
            before = await self._run(folder, metadata, tools, parts, fixed=False)
            fixed = {name for name in passing if before.results.get(name, "failed") == "failed"}
            kept = {name for name in passing if before.results.get(name) == "passed"}
            if to_fix is None:
                if not fixed:
                    raise Dropped("passes_before", _tally(after))
                to_fix, to_keep = fixed, kept
            # A test whose name changes from run to run, as one with a random parameter does, is only left out.
            flipped = (to_fix - fixed) & after.results.keys()
            if flipped or not to_fix & fixed or after.exit_code is None:
                raise Dropped(
                    "flaky", f"These did not fail and pass again: {first_few(sorted(to_fix - fixed))}."
                )
            to_fix, to_keep = to_fix & fixed, to_keep & kept
        return sorted(to_fix or ()), sorted(to_keep)

    async def _run(
        self, folder: Path, metadata: Metadata, tools: Toolchain, parts: Parts, fixed: bool
    ) -> Run:
        """As the verifier will: in a fresh sandbox, with no network."""

        def fresh(**needs: Any) -> AbstractAsyncContextManager[Box]:
            spec = BoxSpec(self.owner, **needs)
            return self.sandbox.open(replace(spec, hidden=(*spec.hidden, folder.parent)))

        assert metadata.mined
        async with open_repository(folder, metadata, tools, self.sandbox, fresh) as checkout:
            await checkout.write({path: change.after for path, change in parts.gold.items()} if fixed else {})
            await checkout.write(await asyncio.to_thread(hidden_tests, folder))
            await place_tests(checkout, folder, metadata.mined)
            command = metadata.tests.fail_to_pass[0].cmd
            return await run_cases(checkout, metadata.mined, command, metadata.test_timeout_s)


def write_metadata(folder: Path, document: dict[str, Any]) -> None:
    (folder / METADATA).write_text(_as_json(document))


def _as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"


def _tally(after: Run) -> str:
    failing = sorted(name for name, status in after.results.items() if status == "failed")
    remark = f" These fail even with the fix: {first_few(failing)}." if failing else ""
    return f"{len(after.results):,} tests ran.{remark}"


def _refuse_fixed_copy(parts: Parts) -> None:
    """Such as a vendored release, or a build, that had the fix first."""
    for fixed in fixed_files(parts.gold):
        for path, file in parts.before.items():
            is_other = PurePosixPath(path).name == fixed.path.name and path not in parts.gold
            has_fix = is_other and fixed.added and all(line in file.content for line in fixed.added)
            if has_fix and fixed.is_copied_in(file.content):
                raise Dropped("fix_in_base", f"{path} has all that the fix adds to {fixed.path}.")


def _write_parts(
    folder: Path, revision: Revision, parts: Parts, tests: list[str], dependencies: Files
) -> None:
    hidden = {path for path in (*parts.tests, *tests) if path in parts.test_paths}
    write_files(folder / TESTS, {path: parts.after[path] for path in hidden})
    inline = {path: change.after for path, change in parts.inline.items() if change.after}
    for name, files in ((INLINE_TESTS, inline), (DEPENDENCIES, dependencies)):
        if files:
            write_files(folder / name, files)
    (folder / GOLD).write_bytes(make_patch(parts.gold))
    _write_snapshot(folder / SNAPSHOT, parts.before, int(revision.landed.date.timestamp()))


def _write_snapshot(path: Path, files: Files, modified: int) -> None:
    """The same files give the same bytes, so that a task which is built again keeps its digest."""
    with (
        path.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        for name, file in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.mtime, member.mode = modified, 0o755 if file.mode == EXECUTABLE else 0o644
            if file.mode == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, file.text
            else:
                member.size = len(file.content)
            archive.addfile(member, io.BytesIO(file.content))
