"""The tools for a campaign's commits. They read vero's mirror, and never run git in the worktree."""

import asyncio
from typing import Annotated

from pydantic import Field

from vero.campaign.evaluation import require_open
from vero.system.errors import Refusal
from vero.system.text import storable
from vero.toolsets.files import WorktreeTools, text_page
from vero.toolsets.toolbox import Limit, Offset, Reply, page, tool
from vero.versioning.files import changed_paths, replace_file

Name = Annotated[str, Field(description="The start of a commit's hash, `baseline` or `HEAD`.")]


class Git(WorktreeTools):
    @tool
    async def log(self, offset: Offset = 0, limit: Limit = 50) -> Reply:
        """The campaign's commits, newest first, each with the ids of its experiments."""
        experiments = self.view.experiments()
        commits = [
            commit.model_dump(exclude={"tree"})
            | {"experiments": {e.name: e.split for e in experiments if e.commit == commit.commit}}
            for commit in reversed(await asyncio.to_thread(self.commits.all))
        ]
        return page({"head": self.commits.head()}, "commits", commits, offset, limit)

    @tool
    async def diff(
        self,
        a: Name = "HEAD",
        b: Annotated[str | None, Field(description="Left out, the worktree as it stands.")] = None,
        offset: Offset = 0,
    ) -> Reply:
        """The changes from commit a to b."""
        return text_page({}, await asyncio.to_thread(self._diff, a, b), offset)

    @tool
    async def restore(self, commit: Name, paths: list[str] | None = None) -> Reply:
        """Put the worktree, or only these files, back as a commit has them. Edits in no commit are lost."""
        require_open(self.campaign)
        return {"restored": await asyncio.to_thread(self._restore, commit, paths)}

    def _diff(self, a: str, b: str | None) -> str:
        commits = self.commits
        after = commits.find(b).tree if b else commits.mirror.write_tree(self.current())
        return commits.mirror.diff(commits.find(a).tree, after)

    def _restore(self, name: str, paths: list[str] | None) -> list[str]:
        commits, current = self.commits, self.current()
        wanted, folder = commits.mirror.files(commits.find(name).commit), commits.worktree.folder
        changed = changed_paths(current, wanted)
        if paths is not None:
            chosen = {self.inside(path) for path in paths}
            if unknown := chosen - wanted.keys() - current.keys():
                raise Refusal(f"Neither that commit nor the worktree has a file {min(unknown)}.", "not_found")
            changed = [path for path in changed if path in chosen]
        # Removals first, since a link or a file may stand where the commit has a folder.
        for path in sorted(changed, key=lambda path: path in wanted):
            replace_file(folder, path, wanted.get(path))
        return [*map(storable, changed)]
