"""The optimizer's sandbox, with the worktree and its history read-only, and the tool that runs a command in it."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vero.campaign.commits import Commits
from vero.campaign.evaluation import plan_of, require_open
from vero.engine.plan import bundle_of
from vero.records.settings import Limits, RunSettings
from vero.sandbox.install.environment import prepare_environment
from vero.sandbox.protocol import AGENT, Box, BoxSpec, Command, ConnectionHandler, Mount, Outcome
from vero.sandbox.registry import capabilities_of, choose_sandbox, make_sandbox
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.temporary import temporary_folder
from vero.system.text import clip
from vero.toolsets.observations import OBSERVATIONS, observation_mounts
from vero.toolsets.toolbox import Reply, tool
from vero.toolsets.toolset import Toolset

LIMITS = Limits(memory_mb=8192, disk_mb=4096, processes=2048, output_bytes=50_000_000)

_GIT = {
    # The history belongs to vero's user and the worktree to the sandbox's, which git otherwise distrusts.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
    "GIT_OPTIONAL_LOCKS": "0",
}


@dataclass(frozen=True)
class OptimizerSandbox:
    box: Box
    path: tuple[str, ...]
    env: Mapping[str, str]

    async def run(
        self,
        script: str,
        timeout: float,
        env: Mapping[str, str] | None = None,
        path: Sequence[str] = (),
        stdin: bytes = b"",
    ) -> Outcome:
        """In the worktree, with the baseline's Python first on the PATH."""
        variables = {**self.env, **_GIT, **(env or {})}
        return await self.box.run(Command(script, timeout, AGENT, variables, (*self.path, *path), stdin))


async def optimizer_sandbox(settings: RunSettings) -> str:
    """bubblewrap even beside trials in Docker, since it shares the worktree live and the host's programs."""
    trials = capabilities_of(settings.sandbox)
    waived_isolation = trials.host_programs and not trials.isolated
    return await choose_sandbox(settings.sandbox if waived_isolation else "auto", needs_image=False)


@asynccontextmanager
async def open_optimizer_sandbox(
    store: Store,
    campaign: Campaign,
    mounts: Sequence[Mount] = (),
    doors: Mapping[str, ConnectionHandler] | None = None,
) -> AsyncIterator[OptimizerSandbox]:
    name, worktree = await optimizer_sandbox(campaign.settings), Commits(store, campaign).worktree
    # Dependencies that were installed for another sandbox or image may not install in this one.
    alike = name == campaign.settings.sandbox and not campaign.settings.image
    agent = bundle_of(store, campaign.baseline, campaign.agent) if alike else None
    async with AsyncExitStack() as stack:
        sandbox = make_sandbox(name)
        stack.push_async_callback(sandbox.close)
        python = await prepare_environment(sandbox, agent, campaign.name)
        # Fixed in place, or it could point the owner's own `git` at hooks that the optimizer wrote.
        pointer = Path(stack.enter_context(temporary_folder()), "pointer")
        pointer.write_text(f"gitdir: {worktree.git_folder}\n")
        pointer.chmod(0o644)
        shown = (
            *(mount for mount in python.mounts if not Path(mount.target).is_relative_to(AGENT)),
            Mount(worktree.folder, AGENT, "share"),
            Mount(pointer, f"{AGENT}/.git"),
            Mount(worktree.git_folder, str(worktree.git_folder)),
            *mounts,
        )
        hidden = (*(await asyncio.to_thread(plan_of, campaign)).suite.paths, *store.home.private_paths())
        spec = BoxSpec(campaign.name, shown, doors or {}, LIMITS, hidden=hidden)
        yield OptimizerSandbox(await stack.enter_async_context(sandbox.open(spec)), python.path, python.env)


STREAM_CHARACTERS = 6_000


@dataclass(frozen=True)
class Shell(Toolset):
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @tool
    async def run(
        self,
        command: Annotated[str, Field(min_length=1, max_length=100_000)],
        timeout_seconds: Annotated[float, Field(gt=0, le=900)] = 60,
    ) -> Reply:
        """Run a command by `sh` in the worktree, with no network or model. Python has only the baseline's packages.

        Only changes to the worktree outlast the command. git can read the history there, but not write it.
        """
        require_open(campaign := self.campaign)
        mounts = observation_mounts(self.store, campaign)
        async with self._lock, open_optimizer_sandbox(self.store, campaign, mounts) as sandbox:
            env = {"VERO_OBSERVATIONS": sandbox.box.path(OBSERVATIONS)} if mounts else {}
            # So that a script which times out still shows how far it got.
            outcome = await sandbox.run(command, timeout_seconds, {"PYTHONUNBUFFERED": "1", **env})
        return {
            "exit_code": outcome.exit_code,
            **({"stopped": outcome.stopped} if outcome.stopped else {}),
            "stdout": clip(outcome.stdout.decode(errors="replace"), STREAM_CHARACTERS),
            "stderr": clip(outcome.stderr.decode(errors="replace"), STREAM_CHARACTERS),
        }
