"""How a campaign's commits descend from each other, and the commit that combines two."""

from vero.campaign.commits import Commits
from vero.campaign.contributions import authorship
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.versioning.merging import merge_files
from vero.versioning.mirror import Commit


class Lineage:
    """Of the commits that there were when it was made. A combination descends from both of its parents."""

    def __init__(self, store: Store, campaign: Campaign) -> None:
        self._campaign, self._commits = campaign, Commits(store, campaign)
        self.commits = self._commits.all()
        self.ancestors: dict[str, set[str]] = {}
        """A commit is among its own."""
        for each in self.commits:
            self.ancestors[each.commit] = {each.commit, *self.ancestors.get(each.parent or "", ())}
        for commit, author in authorship(store, campaign).items():
            for own in self.ancestors.values() if author.merged else ():
                if commit in own:
                    own |= self.ancestors.get(author.merged or "", set())

    def common_ancestor(self, one: str, other: str) -> str:
        """The one with the longest history of its own."""
        shared = self.ancestors[one] & self.ancestors[other]
        return max(sorted(shared), key=lambda commit: len(self.ancestors[commit]))

    def combine(self, one: Commit, other: Commit) -> Commit:
        """Raises a `Refusal` with the code `conflict` if both change the same lines, other than of examples."""
        mirror, resources = self._commits.mirror, self._campaign.agent.resources.values()
        sides = self.common_ancestor(one.commit, other.commit), one.commit, other.commit
        base, ours, theirs = map(mirror.files, sides)
        examples = {resource.file for resource in resources if resource.kind == "examples"}
        files = merge_files(mirror.git, base, ours, theirs, examples)
        return self._commits.add_combination(files, one, other)
