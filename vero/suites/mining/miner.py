"""Mines a history: chooses its changes, makes a task of each that proves sound, and says why the others do not."""

import asyncio
import os
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from vero.records.frozen import digest
from vero.records.mining import REASONS, Candidate, Mining, MiningSettings
from vero.records.progress import Progress
from vero.records.suite import SPLITS, Split
from vero.sandbox.registry import make_sandbox
from vero.suites.mining.building import Builder, isolated_sandbox, write_metadata
from vero.suites.mining.instruction import MAX_CHARACTERS, flags_of, from_history
from vero.suites.mining.issues import Issues
from vero.suites.mining.journal import Journal, open_journal
from vero.suites.mining.separation import Dropped, Parts, separate
from vero.suites.repository.metadata import ISSUE
from vero.system.errors import VeroError
from vero.system.text import clip, first_few, storable
from vero.versioning.history import History, Revision

if TYPE_CHECKING:
    from vero.suites.mining.writer import Writer

_SECURITY = re.compile(
    r"\bCVE-\d{4}-\d+|\bGHSA(-\w{4}){3}|\bCWE-\d+|\bRUSTSEC-|Merge commit from fork|\bsecurity\b|vulnerab"
    r"|\b(XSS|CSRF|XSRF|SSRF|XXE|ReDoS|DoS)\b|denial.of.service|(path|directory) traversal|smuggl|open redirect"
    r"|(sql|header|command|crlf|code|shell|html) injection|prototype pollution|sandbox (escape|bypass)"
    r"|catastrophic backtracking|timing attack|(buffer|integer) overflow|use.after.free",
    re.IGNORECASE,
)
_LICENCE = re.compile(r"(licen[cs]e|copying|unlicense)[\w.-]*", re.IGNORECASE)
_DECIDING = {
    *("max_lines", "test_files", "test_command", "junit", "setup", "packages", "test_timeout"),
    *("drop_flagged", "issues", "model", "sandbox", "image"),
}
_TRIED_AGAIN = ("no_toolchain", "install_failed", "cannot_run")
"""The machine or the network may be the cause."""
_QUIET = ("no_tests", "no_code")
_LABEL = "Commits and branches"


async def mine(repository: Path, folder: Path, settings: MiningSettings, progress: Progress) -> Mining:
    history, folder = History(repository), folder.expanduser().resolve()
    if any(folder.is_relative_to(own.resolve()) for own in (history.root, history.git_folder)):
        raise VeroError(
            f"{folder} is inside the repository, which mining never writes to. Give -o another folder."
        )
    chosen = await asyncio.to_thread(_choose, history, settings)
    issues = Issues(settings.issues, history.origin) if settings.issues else None
    sandbox = make_sandbox(await isolated_sandbox(settings.sandbox, settings.image))
    owner = f"mine-{uuid.uuid4().hex[:12]}"
    async with AsyncExitStack() as stack:
        stack.push_async_callback(sandbox.close)
        stack.callback(progress.done, _LABEL)
        journal = stack.enter_context(open_journal(folder))
        writer = None
        if settings.model:
            from vero.suites.mining.writer import open_writer

            writer = await stack.enter_async_context(
                open_writer(settings.model, settings, folder, owner, progress)
            )
        private = settings.private
        if private is None:
            private = not any(map(_LICENCE.fullmatch, history.top_names(chosen[0].tip)))
        miner = _Miner(history, journal, Builder(sandbox, owner, settings), issues, writer, private, progress)
        earlier = dict(journal.splits)
        await miner.work_through(chosen)
        journal.write_splits()
        return miner.result(chosen, earlier)


def _choose(history: History, settings: MiningSettings) -> list[Revision]:
    named = {it.landed.hash: it for it in map(history.revision, settings.commits)}
    chosen = [
        it
        for it in (named.values() if named else history.revisions(settings.rev))
        if (settings.since or it.landed.date.date())
        <= it.landed.date.date()
        <= (settings.until or it.landed.date.date())
        and (not settings.grep or re.search(settings.grep, "\n".join(it.messages), re.IGNORECASE))
    ]
    if settings.security:
        noted = history.commits_noting(r"CVE-[0-9]{4}|GHSA-|:cve:|:ghsa:", [it.tip for it in chosen])
        chosen = [
            it
            for it in chosen
            if _SECURITY.search("\n".join(it.messages)) or any(commit.hash in noted for commit in it.commits)
        ]
    if not chosen:
        shallow = " It is a shallow clone: run `git fetch --unshallow`." if history.is_shallow else ""
        raise VeroError(f"No commit of {history.root} fits the choice of commits.{shallow}", "not_found")
    return chosen


@dataclass
class _Miner:
    history: History
    journal: Journal
    builder: Builder
    issues: Issues | None
    writer: "Writer | None"
    private: bool
    progress: Progress
    fixes: dict[str, str] = field(default_factory=dict)
    """By the digest of its fix, the commit of each task that is kept or being built."""

    @property
    def settings(self) -> MiningSettings:
        return self.builder.settings

    @property
    def deciding(self) -> str:
        return digest(self.settings.model_dump(mode="json", include=_DECIDING))[:12]

    async def work_through(self, chosen: list[Revision]) -> None:
        """Newest first. No more are started than could still be kept, so that `limit` gives the newest."""
        self.fixes = {it.fix: it.commit for it in self.journal.candidates.values() if it.task and it.fix}
        waiting = [it for it in reversed(chosen) if not self._is_settled(it)]
        if done := len(chosen) - len(waiting):
            self.progress.say(f"Resuming: {done:,} of {len(chosen):,} were examined before.")
        most = self.settings.concurrency or max(1, (os.cpu_count() or 1) // 2)
        wanted = (self.settings.limit or len(chosen) + len(self.journal.tasks)) - len(self.journal.tasks)
        running: set[asyncio.Task[Candidate]] = set()
        try:
            while running or (waiting and wanted > 0):
                while waiting and len(running) < min(most, wanted):
                    running.add(asyncio.create_task(self._examine(waiting.pop())))
                finished, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    running.remove(task)
                    wanted -= bool(task.result().task)
                    done += 1
                self.progress.count(_LABEL, done, len(chosen))
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def _is_settled(self, revision: Revision) -> bool:
        if not (known := self.journal.candidates.get(revision.landed.hash)):
            return False
        return bool(known.task) or (known.settings == self.deciding and known.dropped not in _TRIED_AGAIN)

    async def _examine(self, revision: Revision) -> Candidate:
        began, landed = time.monotonic(), revision.landed
        subject = clip(storable(landed.subject), 200)
        candidate = Candidate(commit=landed.hash, date=landed.date, subject=subject, settings=self.deciding)
        try:
            outcome = await self._make_task(revision)
        except Dropped as dropped:
            self.fixes = {fix: commit for fix, commit in self.fixes.items() if commit != landed.hash}
            outcome = {"dropped": dropped.reason, "detail": storable(dropped.detail)}
        candidate = candidate.model_copy(update={**outcome, "seconds": round(time.monotonic() - began, 2)})
        self.journal.add(candidate)
        if candidate.dropped not in _QUIET or self.settings.commits:
            flagged = f", flagged {', '.join(candidate.flags)}" if candidate.flags else ""
            fate = f"dropped. {REASONS[candidate.dropped]}" if candidate.dropped else f"kept{flagged}"
            self.progress.say(f"{landed.hash[:10]} {clip(subject, 200)[:60]}: {fate}.")
        return candidate

    async def _make_task(self, revision: Revision) -> dict[str, object]:
        commit = revision.landed.hash
        try:
            parts = await asyncio.to_thread(separate, self.history, revision, self.settings)
        except VeroError as error:
            if error.code != "too_large":
                raise
            raise Dropped(
                "too_large", "The repository is past the limit of 20,000 files or 200 MB."
            ) from None
        if (first := self.fixes.setdefault(parts.fix_digest, commit)) != commit:
            raise Dropped("duplicate", f"It is the fix of {first[:10]}.")
        issue = await asyncio.to_thread(self.issues.closed_by, revision) if self.issues else ""
        commits = from_history(revision, parts)
        if not (issue or commits or self.writer):
            raise Dropped("no_instruction")
        draft = self.journal.draft(commit)
        document = await self.builder.build(revision, parts, draft)
        instruction, origin = await self._instruction(issue, commits, parts)
        if not instruction:
            raise Dropped("no_instruction")
        flags = await asyncio.to_thread(flags_of, instruction, parts)
        if flags and self.settings.drop_flagged:
            raise Dropped("flagged", " ".join(flags.values()))
        (draft / ISSUE).write_text(f"{storable(instruction)}\n", "utf-8")
        document["vero_mined"] |= {"instruction": origin, "flags": flags}
        write_metadata(draft, {"source": "history", "decontaminated": self.private, **document})
        name = f"{revision.landed.date.date()}-{commit[:10]}"
        depth = await asyncio.to_thread(self.history.depth, commit)
        return {"task": name, "flags": flags, "fix": parts.fix_digest, "depth": depth}

    async def _instruction(self, issue: str, commits: str, parts: Parts) -> tuple[str, str]:
        """The text, and where it came from."""
        if self.writer:
            if written := await self.writer.write(f"{issue}\n\n{commits}".strip(), parts):
                return clip(written, MAX_CHARACTERS), f"model {self.writer.model.name}"
            self.progress.say("The model's instruction was empty or cut short, so the history's own is used.")
        return (clip(issue, MAX_CHARACTERS), "issue") if issue else (commits, "commit")

    def result(self, chosen: list[Revision], earlier: dict[str, Split]) -> Mining:
        examined = [it for revision in chosen if (it := self.journal.candidates.get(revision.landed.hash))]
        kept, sizes = [it for it in examined if it.task], Counter(self.journal.splits.values())
        return Mining(
            folder=self.journal.folder,
            tasks=len(self.journal.splits),
            splits={split: sizes[split] for split in SPLITS},
            examined=len(examined),
            unexamined=len(chosen) - len(examined),
            kept=len(kept),
            flagged=sum(bool(it.flags) for it in kept),
            dropped=dict(Counter(it.dropped for it in examined if it.dropped).most_common()),
            seconds_per_task=round(sum(it.seconds for it in examined) / len(kept), 1) if kept else None,
            cost_usd=self.writer.cost_usd if self.writer else None,
            notes=tuple(self._notes(earlier)),
            candidates=tuple(examined),
        )

    def _notes(self, earlier: dict[str, Split]) -> Iterator[str]:
        if self.settings.private is None and self.private:
            yield "The repository has no licence file, so it is taken as private. If it is public, pass --public."
        elif self.settings.private is None:
            yield (
                "The repository has a licence file, so its tasks are marked as contaminated: a model may have seen "
                "them. `vero run --cutoff DATE` clears the newer ones. If it is not public, pass --private."
            )
        if self.history.is_shallow:
            yield "The clone is shallow. `git fetch --unshallow` would give more commits."
        if moved := [
            name for name, split in self.journal.splits.items() if earlier.get(name, split) != split
        ]:
            yield f"Tasks of an earlier run that are now in another split: {first_few(moved)}."
