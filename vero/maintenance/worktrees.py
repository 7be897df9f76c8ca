"""Finds campaigns' worktrees, and the edits in them that no commit holds."""

from pathlib import Path

from vero.campaign.commits import Commits
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.versioning.files import LEFT_BY_TOOLS
from vero.versioning.mirror import Worktree
from vero.versioning.unsaved import unsaved_edits


def worktrees_of(store: Store, campaign: Campaign) -> list[Worktree]:
    """One for each of its optimizers, whether or not it is still on disk."""
    stores = [store.as_member(each.name) for each in campaign.team.members] if campaign.team else [store]
    return [Commits(each, campaign).worktree for each in stores]


def edits_by_folder(store: Store, campaign: Campaign) -> dict[Path, list[str]]:
    """The worktrees that have any. What was put beside the worktrees of several optimizers is an edit too."""
    commits, worktrees = Commits(store, campaign), worktrees_of(store, campaign)
    if not (around := commits.worktree.folder).is_dir():
        return {}
    saved = commits.all()
    edits = {each.folder: unsaved_edits(each, saved) for each in worktrees if each.folder.is_dir()}
    if campaign.team:
        own = {folder for each in worktrees for folder in (each.folder, each.git_folder)}
        others = set(around.iterdir()).difference(own, around.glob(".partial-*"))
        edits[around] = sorted(path.name for path in others if not LEFT_BY_TOOLS.match_file(path.name))
    return {folder: paths for folder, paths in edits.items() if paths}
