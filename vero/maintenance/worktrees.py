"""Finds campaigns' worktrees, and the edits in them that no commit holds."""

from vero.campaign.commits import Commits
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.versioning.mirror import Worktree
from vero.versioning.unsaved import unsaved_edits


def worktrees_of(store: Store, campaign: Campaign) -> list[Worktree]:
    """One for each of its optimizers, whether or not it is still on disk."""
    stores = [store.as_member(each.name) for each in campaign.team.members] if campaign.team else [store]
    return [Commits(each, campaign).worktree for each in stores]


def edits_in(store: Store, campaign: Campaign, worktree: Worktree) -> list[str]:
    if not worktree.folder.is_dir():
        return []
    return unsaved_edits(worktree, [each.commit for each in Commits(store, campaign).all()])
