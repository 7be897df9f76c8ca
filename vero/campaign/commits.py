"""A campaign's commits: made from its worktree, within what the agent declares editable."""

from collections.abc import Iterable

from filelock import BaseFileLock, FileLock

from vero.budget.ledger import Ledger
from vero.campaign.shares import EVALUATIONS, as_own_budget
from vero.records.agent import AgentConfig, Snapshot
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Step
from vero.system.errors import Refusal, VeroError
from vero.system.text import clip
from vero.versioning.files import Files, changed_paths, matching, outward_links, replace_file
from vero.versioning.mirror import Commit, Mirror, Worktree

CONFIG = "agent.toml"
SHORTEST_PREFIX = 4
UNDESCRIBED = "Edit the agent"
LEFT = "left"
"""The kind of step that names the commit at which an optimizer left the worktree."""
MADE, MERGED = "commit", "merge"
"""The kinds of step for a new commit, and for the second commit that it combines, whose hash is the title."""


class Committed(Frozen):
    commit: Commit
    left_out: list[str]
    """Files whose edits are not in the commit."""


def ref_group(uid: str) -> str:
    """The prefix of the git refs that keep a campaign's commits."""
    return f"campaigns/{uid}"


def message_of(commit: Commit, runs: Iterable[Experiment]) -> str:
    """One that was made with no message, as by a probe, takes the first that any of its experiments was given."""
    if not commit.parent:
        return "baseline"
    said = (commit.message, *(run.message for run in runs))
    return next((text.splitlines()[0] for text in said if text and text != UNDESCRIBED), UNDESCRIBED)


class Commits:
    def __init__(self, store: Store, campaign: Campaign) -> None:
        self._store, self._campaign = store, campaign
        self._ref_prefix = ref_group(campaign.uid)
        self.mirror = Mirror(store.home)
        folder = store.home.folder("worktrees") / f"{campaign.name}-{campaign.uid[:6]}"
        # With several optimizers the campaign's folder is no worktree: it holds one for each.
        self.worktree = Worktree(self.mirror, folder / (store.member or ""))

    @property
    def agent(self) -> AgentConfig:
        """As this optimizer may edit it: one of several may be limited to its declared resources."""
        team, member, agent = self._campaign.team, self._store.member, self._campaign.agent
        limited = team and member and (team.member(member).optimizer or {}).get("resources_only")
        return agent.model_copy(update={"editable": ()}) if limited else agent

    def open_worktree(self) -> None:
        self.mirror.keep(self._campaign.baseline.commit, self._ref_prefix)
        if self._campaign.team and not self._store.member:
            self.worktree.folder.mkdir(exist_ok=True)
            for member in self._campaign.team.members:
                Commits(self._store.as_member(member.name), self._campaign).open_worktree()
            return
        with self._lock():
            self.worktree.folder.parent.mkdir(exist_ok=True)
            self.worktree.create(self.head())

    def all(self) -> list[Commit]:
        """The baseline first, and each commit after its parent."""
        return self.mirror.commits(self._ref_prefix)

    def find(self, name: str) -> Commit:
        """A commit of this campaign, by the start of its hash, `baseline` or `HEAD`."""
        baseline, commits = self._campaign.baseline, self.all()
        wanted = {"baseline": baseline.commit, "head": self.head()}.get(name.lower(), name.lower())
        if len(wanted) >= SHORTEST_PREFIX:
            found = [commit for commit in commits if commit.commit.startswith(wanted)]
            if len(found) == 1:
                return found[0]
            if not found and (baseline.source_commit or "").startswith(wanted):
                return commits[0]
        known = ", ".join(commit.commit[:10] for commit in commits[-20:])
        raise Refusal(
            f"'{clip(name, 60)}' does not name one commit of this campaign. Use one of {known}, or 'baseline'. "
            "ExperimentRunner_run with no `commit` makes a new one from the worktree.",
            "no_revision",
        )

    def changed_files(self, name: str) -> list[str]:
        """What a commit changed since its parent."""
        commit = self.find(name)
        if commit.parent is None:
            return []
        return changed_paths(*self.mirror.changes(commit.parent, commit.commit))

    def snapshot_of(self, commit: Commit) -> Snapshot:
        baseline = self._campaign.baseline
        if commit.commit == baseline.commit:
            return baseline
        return Snapshot(commit=commit.commit, tree=commit.tree, name=baseline.name)

    def snapshot(self, message: str | None, strict: bool = True) -> Committed:
        """The worktree as a commit; the same files are always the same commit.

        An edit that is not allowed raises `Refusal`, or without `strict` is left out of the commit.
        """
        with self._lock():
            head = self.head()
            # What others made of files that this optimizer may not edit stays as its head has it.
            baseline = self.mirror.files(head if self._store.member else self._campaign.baseline.commit)
            files = self.worktree.read(self.mirror.files(head))
            left_out = self._forbidden(baseline, files, strict)
            kept = {path: file for path, file in files.items() if path not in left_out}
            tree = self.mirror.write_tree(
                kept | {path: baseline[path] for path in left_out if path in baseline}
            )
            commit = next((known for known in self.all() if known.tree == tree), None)
            commit = commit or self._add(tree, head, message or UNDESCRIBED)
            self._move_head(commit.commit)
        return Committed(commit=commit, left_out=left_out)

    def add_combination(self, files: Files, one: Commit, other: Commit) -> Commit:
        """In git its parent is `one` alone. A step names `other`."""
        with self._lock():
            tree = self.mirror.write_tree(files)
            if known := next((each for each in self.all() if each.tree == tree), None):
                return known
            commit = self._add(tree, one.commit, f"Combine {one.commit[:8]} and {other.commit[:8]}")
            self._record(MERGED, other.commit, commit.commit)
        return commit

    def reset_to(self, commit: str) -> None:
        """Makes the worktree's files and its HEAD those of a commit. Safe to repeat after a crash."""
        with self._lock():
            wanted = self.mirror.files(commit)
            changed = changed_paths(self.worktree.read(self.mirror.files(self.head()) | wanted), wanted)
            # Removals first, since a link or a file may stand where the commit has a folder.
            for path in sorted(changed, key=lambda path: path in wanted):
                replace_file(self.worktree.folder, path, wanted.get(path))
            self._move_head(commit)
        self.show_all()

    def show_all(self) -> None:
        """Lets git in the worktree read the other optimizers' commits."""
        with self._lock():
            for commit in reversed(self.all()):
                self.worktree.add(commit.commit)

    def unsaved(self) -> list[str]:
        """The files in which the worktree differs from HEAD, unless it is some commit exactly."""
        head = self.mirror.files(self.head())
        try:
            files = self.worktree.read(head)
        except (VeroError, OSError):
            return []
        changed = changed_paths(head, files)
        return changed if changed and all(self.mirror.files(c.commit) != files for c in self.all()) else []

    def editable(self, paths: list[str]) -> set[str]:
        """Those of `paths` that an optimizer may change."""
        agent = self.agent
        allowed = set(paths) if agent.editable is None else matching(agent.editable, paths)
        allowed |= {resource.file for resource in agent.resources.values()}
        return allowed.intersection(paths) - {CONFIG}

    def save_leftovers(self, progress: Progress) -> Commit | None:
        """Commits the optimizer's last edits. Returns None if that fails, which must not block the campaign."""
        try:
            self.open_worktree()
            return self.snapshot("What the optimizer left", strict=False).commit
        except (VeroError, OSError) as error:
            progress.say(f"What the optimizer left in the worktree is in no commit: {error}")
            return None

    def nominate_leftovers(self, progress: Progress) -> None:
        """Commits the optimizer's last edits, and makes them a candidate if the budget has an evaluation left."""
        if not (left := self.save_leftovers(progress)):
            return
        budget = as_own_budget(self._store, self._campaign, Ledger(self._store).balances(self._campaign.name))
        if next(each.left for each in budget if each.name == EVALUATIONS):
            self._record(LEFT, left.message, left.commit)
        elif not self._store.experiments.count(campaign_id=self._campaign.id, commit=left.commit):
            late = "its share was used" if self._store.member else "the budget was spent and cannot win"
            progress.say(f"The optimizer's last edits, {left.commit[:8]}, came after {late}.")

    def _add(self, tree: str, parent: str, message: str) -> Commit:
        commit = self.mirror.commit(tree, parent, message)
        self.mirror.keep(commit, self._ref_prefix)
        self._record(MADE, message, commit)
        return self.find(commit)

    def _forbidden(self, baseline: Files, files: Files, strict: bool) -> list[str]:
        changed, editable = changed_paths(baseline, files), self.agent.editable
        allowed = self.editable(changed)
        outside = [path for path in changed if path not in allowed and path != CONFIG]
        links = outward_links(files)
        for kind, paths in (("outside_editable", outside), ("outward_link", links)):
            for path in paths[:20]:
                self._record(kind, path)
        if strict and outside:
            raise Refusal(
                f"These files are not editable: {clip(', '.join(outside), 1000)}. You may change only "
                f"{', '.join(editable or ()) or 'declared resources'}. Restore or delete the others "
                "(`git status` in the worktree lists them) and ask again. Nothing was charged.",
                "not_editable",
            )
        if strict and links:
            raise Refusal(
                f"These links lead out of the worktree: {clip(', '.join(links), 1000)}. Delete them and ask "
                "again. Nothing was charged.",
                "outward_link",
            )
        return sorted({*outside, *links, *({CONFIG} & set(changed))})

    def _record(self, kind: str, title: str, commit: str | None = None) -> None:
        title = clip(self._store.artifacts.clean(title), 500)
        self._store.steps.add(Step(campaign_id=self._campaign.id, kind=kind, title=title, commit=commit))

    def _lock(self) -> BaseFileLock:
        return FileLock(self._store.home.folder("locks") / self._campaign.uid)

    def head(self) -> str:
        """The newest commit made of the worktree."""
        campaign, member = self._store.campaigns.get(self._campaign.id), self._store.member
        return campaign.team.member(member).head if campaign.team and member else campaign.head

    def _move_head(self, commit: str) -> None:
        store = self._store
        with store.transaction():
            (campaign,) = store.campaigns.lock(id=self._campaign.id)
            team = campaign.team and store.member and campaign.team.with_member(store.member, head=commit)
            store.campaigns.update(campaign.id, head=commit, **({"team": team} if team else {}))
        self.worktree.point_at(commit)
