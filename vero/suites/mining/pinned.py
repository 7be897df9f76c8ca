"""Builds the tasks of a suite that ships only a repository's address, its commits and a statement of each."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from vero.records.mining import REASONS, MiningSettings
from vero.records.progress import Progress
from vero.sandbox.registry import make_sandbox
from vero.suites.definition import Download
from vero.suites.mining.building import Builder, isolated_sandbox, write_metadata
from vero.suites.mining.instruction import flags_of
from vero.suites.mining.journal import write_splits
from vero.suites.mining.separation import Dropped, separate
from vero.suites.repository.metadata import ISSUE
from vero.system.errors import VeroError
from vero.versioning.history import History


def find_clone(wanted: Download, local: Path) -> Path | None:
    """`local` itself, or a folder up to two levels below it, that has every commit."""
    for folder in (local, *sorted(local.glob("[!.]*/")), *sorted(local.glob("[!.]*/[!.]*/"))):
        if folder == local or (folder / ".git").exists() or (folder / "HEAD").is_file():
            with suppress(VeroError):
                history = History(folder)
                if all(history.git.resolve(fix.commit) for fix in wanted.fixes or ()):
                    return history.root
    return None


def build_fixes(wanted: Download, history: History, scratch: Path, progress: Progress) -> Path:
    """A folder under `scratch` with a task for each fix, each proved as a mined task is."""
    folder = scratch / "tasks"
    work = _build(wanted, history, folder, progress)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(work)
    else:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, work).result()
    return folder


async def _build(wanted: Download, history: History, folder: Path, progress: Progress) -> None:
    fixes, settings = wanted.fixes or (), MiningSettings()
    sandbox = make_sandbox(await isolated_sandbox("auto", None))
    builder = Builder(sandbox, f"fetch-{uuid.uuid4().hex[:12]}", settings)
    try:
        for fix in fixes:
            progress.say(f"Building {fix.id}, and running its tests")
            revision = history.revision(fix.commit)
            try:
                parts = separate(history, revision, settings)
                document = await builder.build(revision, parts, folder / fix.id)
            except Dropped as dropped:
                raise VeroError(
                    f"Cannot build {fix.id} from {fix.commit[:10]} of {wanted.origin}. "
                    f"{REASONS[dropped.reason]}. {dropped.detail}".strip(),
                    "bad_suite",
                ) from None
            (folder / fix.id / ISSUE).write_text(f"{fix.statement.strip()}\n", "utf-8")
            document["vero_mined"] |= {"date": str(fix.date), "flags": flags_of(fix.statement, parts)}
            upstream = {"url": wanted.git, "advisory": fix.advisory}
            write_metadata(
                folder / fix.id, {"source": "oss", "decontaminated": False, "upstream": upstream, **document}
            )
    finally:
        await sandbox.close()
    write_splits(folder, {fix.id: fix.split for fix in fixes})
