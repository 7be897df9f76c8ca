"""The tools that read, search and edit the worktree and its declared resources. No link leads them out of it."""

import asyncio
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from vero.campaign.evaluation import require_open
from vero.sandbox.protocol import AGENT
from vero.system.errors import Refusal, VeroError, suggest
from vero.system.text import clip, storable
from vero.toolsets.patterns import TimedPattern
from vero.toolsets.toolbox import Limit, Offset, Reply, page, parse_arguments, pieces, tool
from vero.toolsets.toolset import Toolset
from vero.versioning.files import LINK, NEVER_KEPT, REGULAR, File, Files, matching, read_files, replace_file

FilePath = Annotated[str, Field(description="From the agent's folder, such as prompts/system.md.")]
Glob = Annotated[str | None, Field(description="Only paths that match, such as *.py or prompts/**.")]


class WorktreeTools(Toolset):
    def inside(self, path: str) -> str:
        """The path relative to the agent's folder. Refuses one that leads outside it."""
        given = PurePosixPath(path)
        for root in (self.commits.worktree.folder, AGENT):
            if given.is_relative_to(root):
                given = given.relative_to(root)
        if given.is_absolute() or ".." in given.parts or not given.parts or storable(path) != path:
            raise Refusal(f"'{clip(path, 200)}' is not a path inside the agent's folder.", "outside_worktree")
        if NEVER_KEPT.match_file(given):
            raise Refusal(f"{clip(path, 200)} is never part of a commit, so these tools leave it alone.")
        return str(given)

    def current(self, glob: str | None = None) -> Files:
        """What a commit of the worktree would hold now."""
        commits = self.commits
        files = commits.worktree.read(commits.mirror.files(commits.head()))
        try:
            return {path: files[path] for path in sorted(matching([glob], files) if glob else files)}
        except ValueError:
            raise Refusal(f"'{clip(glob or '', 200)}' is not a pattern such as *.py.") from None

    def text_of(self, path: str) -> str:
        file = read_files(self.commits.worktree.folder, [path]).get(path)
        if file is None:
            raise Refusal(f"There is no file {clip(path, 200)} in the worktree.", "not_found")
        if file.mode == LINK:
            raise Refusal(f"{path} is a link to {file.text}, and these tools follow none.", "link")
        try:
            return file.content.decode()
        except UnicodeDecodeError:
            raise Refusal(f"{path} is not UTF-8 text.", "not_text") from None

    def put(self, path: str, text: str | None) -> None:
        require_open(self.campaign)
        agent = (commits := self.commits).agent
        if not commits.editable([path]):
            others = ["any file but agent.toml"] if agent.editable is None else agent.editable
            allowed = ", ".join([*others, *(resource.file for resource in agent.resources.values())])
            raise Refusal(f"{path} is not editable. You may change {allowed}.", "not_editable")
        old = read_files(commits.worktree.folder, [path]).get(path)
        if old is None and text is None:
            raise Refusal(f"There is no file {path} in the worktree.", "not_found")
        mode = old.mode if old and old.mode != LINK else REGULAR
        new = None if text is None else File(text.encode(errors="replace"), mode)
        replace_file(commits.worktree.folder, path, new)


def text_page(head: Reply, text: str, offset: int) -> Reply:
    """A text as consecutive pieces that join, with nothing between them, into the whole."""
    reply = page(head, "text", parts := pieces(text, 500), offset, len(parts))
    return {**reply, "text": "".join(reply["text"])}


class FileViewer(WorktreeTools):
    @tool
    async def list(self, glob: Glob = None, offset: Offset = 0, limit: Limit = 200) -> Reply:
        """The agent's files, with their sizes in bytes."""
        files = await asyncio.to_thread(self.current, glob)
        listed = [{"path": storable(path), "bytes": len(file.content)} for path, file in files.items()]
        return page({}, "files", listed, offset, limit)

    @tool
    async def read(
        self, path: FilePath, first_line: Annotated[int, Field(ge=1)] = 1, offset: Offset = 0
    ) -> Reply:
        """A text file of the agent, from `first_line` on."""
        lines = self.text_of(self.inside(path)).split("\n")
        return text_page({"path": path, "lines": len(lines)}, "\n".join(lines[first_line - 1 :]), offset)

    @tool
    async def search(
        self,
        pattern: Annotated[str, Field(description="A regular expression.", max_length=1000)],
        glob: Glob = None,
        offset: Offset = 0,
        limit: Limit = 100,
    ) -> Reply:
        """The lines of the agent's files that match a pattern."""
        files = await asyncio.to_thread(self.current, glob)
        return page({}, "matches", await asyncio.to_thread(_search, pattern, files), offset, limit)


def _search(pattern: str, files: Files) -> list[Reply]:
    timed = TimedPattern(pattern, narrow="glob")
    return [
        {"path": storable(path), "line": number, "text": clip(line, 300)}
        for path, file in files.items()
        if b"\0" not in file.content
        for number, line in enumerate(file.text.split("\n"), 1)
        if timed.search(line)
    ]


class FileEditor(WorktreeTools):
    @tool
    async def write(self, path: FilePath, text: str) -> Reply:
        """Create a file of the agent, or replace all of its text."""
        self.put(self.inside(path), text)
        return {"written": path}

    @tool
    async def edit(
        self, path: FilePath, old: Annotated[str, Field(min_length=1)], new: str, everywhere: bool = False
    ) -> Reply:
        """Replace the exact text `old` by `new`. It must occur just once, unless `everywhere` is set."""
        text = self.text_of(path := self.inside(path))
        count = text.count(old)
        if count == 0 or (count > 1 and not everywhere):
            fix = "Quote more of the lines around it." if count else "Quote it exactly, with its spaces."
            raise Refusal(f"`old` occurs {count} times in {path}. {fix}", "no_single_match")
        self.put(path, text.replace(old, new))
        return {"edited": path, "replaced": count}

    @tool
    async def delete(self, path: FilePath) -> Reply:
        """Remove one file of the agent."""
        self.put(self.inside(path), None)
        return {"deleted": path}


class Resources(WorktreeTools):
    @tool
    async def list(self) -> Reply:
        """The resources that the agent declares. One of kind `examples` is JSON Lines: an object a line."""
        return {"resources": self.campaign.agent.resources}

    @tool
    async def read(self, name: str, offset: Offset = 0) -> Reply:
        """A resource's text."""
        return text_page({"name": name}, self.text_of(self._file(name)), offset)

    @tool
    async def write(self, name: str, text: str) -> Reply:
        """Replace a resource's whole text."""
        path = self._file(name)
        if self.campaign.agent.resources[name].kind == "examples":
            for number, line in enumerate(text.split("\n"), 1):
                try:
                    parse_arguments(line.strip() or "{}")
                except VeroError:
                    raise Refusal(f"Line {number} is not a JSON object. Nothing was written.") from None
        self.put(path, text)
        return {"written": path}

    def _file(self, name: str) -> str:
        declared = self.campaign.agent.resources
        if name not in declared:
            raise Refusal(f"There is no resource '{clip(name, 80)}'. {suggest(name, declared)}", "not_found")
        return declared[name].file
