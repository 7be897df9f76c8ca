"""An agent as `agent.toml` describes it, and as vero's mirror holds it."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from vero.records.frozen import Frozen
from vero.records.variables import PlainVariables

ORACLE = "oracle"
STORED = "vero:"
"""`--agent vero:COMMIT` names a commit in vero's mirror."""
IGNORED = "a path that git ignores"
"""A reason in `Snapshot.left_out`."""

JAVASCRIPT = (".js", ".mjs", ".cjs")
TYPESCRIPT = (".ts", ".mts", ".cts", ".tsx")
_STARTS = {"entry", "route", "request", "response", "env", "included"}
_NAME = r"(?!\d)[\w$]+(\.(?!\d)[\w$]+)*"


def _is_entry(entry: str) -> str:
    place, _, function = entry.rpartition(":")
    path = PurePosixPath(place)
    is_file = path.suffix in (".py", *JAVASCRIPT, *TYPESCRIPT)
    if not (re.fullmatch(_NAME, function) and (is_file or re.fullmatch(_NAME, place))):
        raise ValueError("must be pkg.module:function, file.py:function or src/index.ts:function")
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("must name a file inside the agent's folder, by its path from there")
    return entry


def _is_route(route: str) -> str:
    route = route.removeprefix("POST ")
    url = urlsplit(route)
    is_local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1") and url.port
    if not (re.fullmatch(r"[!-~]+", route) and url.path.startswith("/") and (is_local or not url.netloc)):
        raise ValueError("must be a path such as /chat, or http://localhost:PORT/chat")
    return route


Entry = Annotated[str, AfterValidator(_is_entry)]
Route = Annotated[str, AfterValidator(_is_route)]


class Resource(Frozen):
    """A file that prompt-only optimizers may change."""

    file: str
    kind: Literal["text", "examples"] = "text"
    retrieval: bool = False
    """The agent shows a task only its nearest of the examples whose line has `"retrieved": true`."""

    @model_validator(mode="after")
    def _retrieves_examples(self) -> Self:
        if self.retrieval and self.kind != "examples":
            raise ValueError("'retrieval' is only for a resource whose kind is 'examples'")
        return self

    @field_validator("file")
    @classmethod
    def _stays_inside(cls, file: str) -> str:
        path = PurePosixPath(file)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError("must be a path inside the agent's folder")
        return str(path)


class AgentConfig(Frozen):
    command: str = ""
    entry: Entry | None = None
    """A function that is called with the task, in place of `command`."""
    route: Route | None = None
    """`command` starts an HTTP service, and the task is posted here."""
    request: dict[str, JsonValue] | None = None
    """The body to post, with "{input}" or "{messages}" where the task goes."""
    response: str | None = None
    """The field of the reply that holds the answer, as in `choices.0.text`."""
    setup: str | None = None
    setup_inputs: tuple[str, ...] = ()
    env: PlainVariables = Field(default_factory=dict)
    include: tuple[str, ...] = ()
    """Patterns, as in .gitignore, of ignored files that the agent needs."""
    included: str | None = None
    """The digest of those files in the baseline, which vero fills in."""
    warm: bool = True
    """False keeps a Python agent from being forked from a warm interpreter."""
    editable: tuple[str, ...] | None = None
    resources: dict[str, Resource] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _starts_one_way(self) -> Self:
        if self.command and self.entry:
            raise ValueError("give either 'command' or 'entry', not both")
        if not (self.command or self.entry):
            raise ValueError("'command' is missing. Give it, or a function as 'entry'")
        if self.route and self.entry:
            raise ValueError("'route' needs the 'command' that starts the service, not an 'entry'")
        if not self.route and (self.request or self.response):
            raise ValueError("'request' and 'response' are for a service, so give its 'route' too")
        if self.request and not re.search(r"\{input\}|'\{messages\}'", str(self.request)):
            raise ValueError("""'request' has no place for the task, as in { message = "{input}" }""")
        return self

    @property
    def how_started(self) -> dict[str, object]:
        """What a score is bound to. A key that is newer than `setup` is here only if it is set."""
        newer = self.model_dump(mode="json", include=_STARTS, exclude_defaults=True)
        return self.model_dump(include={"command", "setup"}) | newer


class Snapshot(Frozen):
    """One commit of an agent in the mirror, and where it came from."""

    commit: str
    tree: str
    name: str
    source_commit: str | None = None
    dirty: bool = False
    committed_tree: str | None = None
    """If dirty, the same files as `source_commit` has them."""
    folder: Path | None = None
    """The user's folder, which `campaign apply` finds their repository from."""
    included: str | None = None
    """The digest of the files that `include` names, which are kept beside the mirror."""
    left_out: dict[str, str] = Field(default_factory=dict)
    """Paths of that folder that no trial has, each with the reason."""


class Bundle(Frozen):
    """All that a sandbox needs to start an agent: its files on this machine, and how to run them."""

    tree: str
    folder: Path
    config: AgentConfig
    included: Path | None = None
    """The folder of the files that `include` names."""
