"""Serves a campaign to a client of the user's own, which runs outside vero's sandbox."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from vero.campaign.commits import Commits
from vero.drivers import clients
from vero.drivers.coding_agent import AgentOptions, SubAgents
from vero.drivers.instructions import DEFAULT_TEMPLATE, TemplateVariables, render_instructions
from vero.drivers.protocol import with_absolute_paths
from vero.drivers.supervision import check_model, open_model_client
from vero.gateway.backends.endpoints import variables_of
from vero.records.frozen import Frozen
from vero.sandbox.port_forward import PortForward
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.config import toml_value
from vero.system.errors import VeroError
from vero.toolsets.catalog import DEFAULT_TOOLSETS, OPTIONAL_TOOLSETS, Observe, mark_not_isolated, toolbox_for
from vero.toolsets.observations import observation_folder
from vero.toolsets.server import ToolService, make_server, new_token, serve_stdio
from vero.toolsets.toolbox import Toolbox

SUB_AGENTS = "sub-agents"
SHORTEST_TOKEN = 16
_INHERITED = (
    "VERO_DATABASE_URL",
    "VERO_ARTIFACTS",
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"),
    *("RAY_ADDRESS", "RAY_AUTH_TOKEN"),
    "VERO_CACHE",
    "VERO_SEARCH_URL",
    "XDG_CACHE_HOME",
    "DOCKER_HOST",
    *("E2B_API_KEY", "E2B_DOMAIN", "E2B_API_URL", "E2B_SANDBOX_URL", "VERO_E2B_IMAGE"),
    "PYTHONPATH",
)


class McpOptions(Frozen):
    """The toolsets, instructions and sub-agent model that `vero mcp` offers its client."""

    toolsets: tuple[str, ...]
    template: str
    observe: Observe
    model: str | None

    @classmethod
    def of(
        cls,
        toolsets: Sequence[str] | None,
        template: str | None,
        observe: Observe | None,
        model: str | None = None,
    ) -> "McpOptions":
        template = str(
            with_absolute_paths({"template": template or DEFAULT_TEMPLATE}, Path.cwd())["template"]
        )
        chosen = tuple(toolsets or DEFAULT_TOOLSETS)
        options = cls(toolsets=chosen, template=template, observe=observe or "tools", model=model)
        for name in options.enabled:
            OPTIONAL_TOOLSETS.load(name)
        return options

    @property
    def enabled(self) -> list[str]:
        return [name for name in self.toolsets if name not in (SUB_AGENTS, "none")]

    def flags(self) -> list[str]:
        words = [f"--toolset={name}" for name in self.toolsets if self.toolsets != DEFAULT_TOOLSETS]
        words += [f"--template={self.template}"] if self.template != DEFAULT_TEMPLATE else []
        words += ["--observe=files"] if self.observe == "files" else []
        return [*words, f"--optimizer-model={self.model}"] if self.model else words


def instructions_for(
    store: Store, campaign: Campaign, options: McpOptions, toolbox: Toolbox | None = None
) -> str:
    tools = (toolbox or toolbox_for(store, campaign, enabled=options.enabled, observe=options.observe)).tools
    files = str(observation_folder(store, campaign)) if options.observe == "files" else None
    worktree = str(Commits(store, campaign).worktree.folder)
    variables = TemplateVariables.of(store, campaign, worktree, tools, files)
    shell = None if toolbox else " ".join(["vero", "tool", *_which(store, campaign)])
    return render_instructions(options.template, variables.model_copy(update={"shell": shell}))


async def serve(store: Store, campaign: Campaign, options: McpOptions) -> None:
    async with _open_toolbox(store, campaign, options) as (toolbox, instructions):
        await serve_stdio(make_server(toolbox, instructions))


async def serve_http(
    store: Store,
    campaign: Campaign,
    options: McpOptions,
    port: int,
    announce: Callable[[str, str | None], None],
) -> None:
    """`announce` is called with the address, and the token unless it is the user's own."""
    given = os.environ.get(clients.TOKEN_VARIABLE)
    if given and len(given) < SHORTEST_TOKEN:
        raise VeroError(f"{clients.TOKEN_VARIABLE} needs at least {SHORTEST_TOKEN} characters.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise VeroError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --http-port."
        ) from None
    async with _open_toolbox(store, campaign, options) as (toolbox, instructions):
        service = ToolService(toolbox, instructions, given or new_token())
        async with service.running():
            with closing(PortForward(listener, service.handle_connection)):
                announce(_url(listener.getsockname()[1]), None if given else service.token)
                await asyncio.Event().wait()


def configuration(
    store: Store, campaign: Campaign, options: McpOptions, client: str, port: int | None
) -> str:
    """The client's MCP configuration. It names the variables that hold keys, but never their values."""
    if port == 0:
        raise VeroError("A configuration needs a fixed --http-port.")
    names = [name for name in _INHERITED if name in os.environ]
    for model in (*campaign.settings.model_names, options.model):
        names += variables_of(model) if model else []
    names = list(dict.fromkeys([*names, *campaign.settings.env]))
    # -P: the client may start it in the worktree, whose files must not shadow vero's imports.
    start: clients.Settings = {
        "command": sys.executable,
        "args": ["-P", "-m", "vero", "mcp", *_which(store, campaign), *options.flags()],
    }
    home: clients.Settings = {"VERO_HOME": str(store.home.root)}
    if client == "claude-code":
        stdio = start | {"env": home | {name: f"${{{name}}}" for name in names}}
        return json.dumps(clients.claude_config(clients.claude_http(_url(port)) if port else stdio), indent=2)
    passed: clients.Settings = {"env": home, "env_vars": [*names]}
    server = clients.codex_http(_url(port)) if port else start | passed
    lines = [f"{key} = {toml_value(value)}" for key, value in clients.codex_config(server).items()]
    return "\n".join(["[mcp_servers.vero]", *lines])


def _which(store: Store, campaign: Campaign) -> list[str]:
    return [campaign.name, *(["--as", store.member] if store.member else [])]


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}/mcp"


@asynccontextmanager
async def _open_toolbox(
    store: Store, campaign: Campaign, options: McpOptions
) -> AsyncIterator[tuple[Toolbox, str]]:
    async with AsyncExitStack() as stack:
        more = []
        if SUB_AGENTS in options.toolsets:
            agent, settings = AgentOptions(), campaign.settings
            await check_model(store, agent.model(options.model, settings), bool(settings.max_cost))
            client = await stack.enter_async_context(open_model_client(store, campaign, options.model, agent))
            more.append(SubAgents(client, toolbox_for(store, campaign, enabled=DEFAULT_TOOLSETS), agent))
        toolbox = toolbox_for(store, campaign, enabled=options.enabled, observe=options.observe, more=more)
        instructions = instructions_for(store, campaign, options, toolbox)
        mark_not_isolated(store, campaign)
        await stack.enter_async_context(toolbox.ready())
        yield toolbox, instructions
