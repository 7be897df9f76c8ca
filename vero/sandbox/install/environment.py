"""Installs an agent's dependencies, once for each distinct set, in a phase with no tasks and no keys."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from vero.records.agent import TYPESCRIPT, Bundle
from vero.records.frozen import digest
from vero.records.settings import Limits
from vero.records.stop_reason import StopReason
from vero.sandbox.host.mounts import Programs
from vero.sandbox.host.scratch import remove_tree
from vero.sandbox.install import launch, node_project, recipe, vocabularies
from vero.sandbox.install.included import Layout
from vero.sandbox.install.preload_plan import read_preload_plan
from vero.sandbox.install.recipe import Recipe, index_settings
from vero.sandbox.protocol import (
    AGENT,
    BoxSpec,
    Command,
    Image,
    Mount,
    Outcome,
    PreloadPlan,
    Runtime,
    Sandbox,
)
from vero.sandbox.registry import capabilities_of
from vero.system.errors import VeroError
from vero.system.home import cache_folder
from vero.system.text import host_secrets, printable, redact

PYTHON_ENVIRONMENT = "/vero/python"
SETUP_SECONDS = 1800.0
SETUP_LIMITS = Limits(memory_mb=8192, disk_mb=32768, processes=2048, output_bytes=20_000_000)
_VARIABLES = {
    # Forks share one seed. If it were random for each run, the order of an agent's sets could pass for a gain.
    "PYTHONHASHSEED": "0",
    # Unasked, the Agents SDK sends each task to OpenAI as a trace, and LiteLLM fetches tables as it loads.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # Node's dotenv would announce itself on stdout.
    "DOTENV_CONFIG_QUIET": "true",
}
_SETUP_HINT = (
    "It is shown only the files of setup_inputs and those that it names; add any other that it reads. "
)


class SetupFailed(VeroError):
    """The agent's own set-up failed. The message ends with the last of its output."""

    default_code = StopReason.SETUP_FAILED


@dataclass(frozen=True)
class Environment:
    """What a sandbox needs so that the agent's command runs in AGENT, with `python` on the PATH."""

    digest: str
    mounts: tuple[Mount, ...]
    """The agent's own files too, as a throwaway copy at AGENT."""
    path: tuple[str, ...]
    env: Mapping[str, str]
    warmth: PreloadPlan | None = None
    """What to preload. No code of the agent's may be in the interpreter that trials are forked from."""
    installed: str | None = None
    """A digest of what installing gave, which loose requirements leave open. None if it gave nothing."""

    @property
    def facts(self) -> dict[str, Any]:
        """For the trial's record."""
        return {"dependencies": {"asked": self.digest, "got": self.installed}} if self.installed else {}


async def prepare_environment(
    sandbox: Sandbox, agent: Bundle | None, owner: str, image: str | None = None, whose: str = "agent"
) -> Environment:
    """With no agent, a bare Python for verifiers. `image` is the one to install in, if not the default."""
    environment = await _install(sandbox, agent, owner, image, whose)
    if agent is None:
        return environment
    mounts = list(environment.mounts)
    if agent.included:
        own = next(mount for mount in mounts if mount.target == AGENT)
        # Without isolation nothing is read-only, and a write would reach every later trial.
        may_share = capabilities_of(sandbox).isolated
        layout = await asyncio.to_thread(Layout.of, own.source, agent.included, may_share)
        key = digest("included", environment.digest, agent.tree, agent.included.name, layout.shared)
        filled = await built_once(key, lambda draft: asyncio.to_thread(layout.fill, draft))
        mounts = [*(mount for mount in mounts if mount != own), *layout.mounts(filled)]
    env = {**environment.env, **agent.config.env}
    warmth = environment.warmth and replace(environment.warmth, variables=tuple(env.items()))
    return replace(environment, mounts=tuple(mounts), env=env, warmth=warmth)


async def _install(
    sandbox: Sandbox, agent: Bundle | None, owner: str, image: str | None, whose: str
) -> Environment:
    runtime = await sandbox.runtime()
    installer = _Installer(sandbox, runtime, owner, Image(image) if image else None)
    packages = recipe.dependencies(agent)
    key = packages.digest(f"{runtime.name} {image}" if image else runtime.name)
    as_written, agent = agent, agent and node_project.with_packages(agent)
    implied = agent is not as_written
    if agent and (implied or node_project.has_node_entry(agent.config)) and not image:
        installer = replace(installer, node=node_project.host_node(sandbox))
    own = (*installer.node.mounts, *await _launchers(installer, agent))
    if runtime.bare and packages.is_bare and not (agent and agent.config.setup):
        own += (Mount(agent.folder, AGENT, "copy"),) if agent else ()
        return Environment(key, own, (runtime.bare,), _VARIABLES)
    built = await built_once(
        key, partial(installer.run, packages, None, f"Installing the {whose}'s dependencies")
    )
    files = agent.folder if agent else None
    if agent and (setup := recipe.setup(agent)):
        key = setup.digest(" ".join([key, *installer.node.path]))
        title = f"`{setup.script}`" if implied else "The agent's setup command"
        hint = node_project.HINT if implied else _SETUP_HINT if agent.config.setup_inputs else ""
        built = await built_once(key, partial(installer.run, setup, built, title, hint=hint))
        shared = [built / "agent/node_modules"] if implied else []
        shared = [folder for folder in shared if folder.is_dir() and not folder.is_symlink()]
        own += tuple(Mount(folder, f"{AGENT}/{folder.name}") for folder in shared)
        merge = partial(_merge, built / "agent", agent.folder, setup.files, shared)
        merged = await built_once(
            digest(key, agent.tree, *map(str, shared)), partial(asyncio.to_thread, merge)
        )
        files = merged / "agent"
    mounts = [*runtime.mounts, Mount(built / "python", PYTHON_ENVIRONMENT)]
    mounts += [Mount(files, AGENT, "copy")] if files else []
    if vocabularies.has_tiktoken(built / "python"):
        names = [file.name for file in vocabularies.vocabulary_files()]
        copied = await built_once(digest("vocabularies", names), vocabularies.copy_vocabularies)
        mounts.append(Mount(copied / "vocabularies", vocabularies.TIKTOKEN_CACHE))
    warmth = await _preload_plan(agent, packages.from_index, built) if agent and agent.config.warm else None
    installed = await asyncio.to_thread(_installed, built)
    path = (f"{PYTHON_ENVIRONMENT}/bin", *installer.node.path)
    return Environment(key, (*mounts, *own), path, _VARIABLES, warmth, installed)


async def run_step_once(
    sandbox: Sandbox, step: Recipe, owner: str, image: Image | None, programs: Programs, title: str
) -> Path:
    """A folder with what the step left: `python`, its $VIRTUAL_ENV, and `agent`, its working folder."""
    installer = _Installer(sandbox, await sandbox.runtime(), owner, image, programs)
    key = step.digest(" ".join([installer.runtime.name, str(image and image.name), *programs.path]))
    return await built_once(key, partial(installer.run, step, None, title))


async def _launchers(installer: "_Installer", agent: Bundle | None) -> list[Mount]:
    if not (agent and (agent.config.entry or agent.config.route)):
        return []
    copied = await built_once(launch.launchers_digest(), launch.copy_launchers)
    mounts = [Mount(copied / "launchers", launch.LAUNCHERS)]
    if node_project.entry_suffix(agent.config) in TYPESCRIPT:
        step = Recipe(node_project.INSTALL_LOADER, online=True)
        install = partial(installer.run, step, None, "Installing tsx", hint=node_project.HINT)
        built = await built_once(step.digest(f"{installer.runtime.name} {installer.image}"), install)
        mounts.append(Mount(built / "agent", node_project.LOADER))
    return mounts


async def _preload_plan(agent: Bundle, from_index: bool, built: Path) -> PreloadPlan | None:
    if agent.config.route or node_project.has_node_entry(agent.config):
        return None
    if agent.config.setup:
        return PreloadPlan(obstacle="the agent has a `setup` command")
    if not from_index:
        return PreloadPlan(obstacle="the agent has a dependency from a path, a URL or an index of its own")
    plan = await asyncio.to_thread(read_preload_plan, agent.folder, built / "python")
    launcher = ("inspect", "json", "pathlib", "typing") if agent.config.entry else ()
    return replace(
        plan,
        modules=tuple(sorted({*plan.modules, *launcher})),
        own_modules=plan.own_modules | launch.importable_names(agent.folder, agent.config),
    )


def _installed(built: Path) -> str | None:
    """Python's packages by name and version, and npm's by its own record of them."""
    packages = sorted(path.name for path in built.glob("python/lib/*/site-packages/*.dist-info"))
    locks = sorted(built.glob("agent/node_modules/.package-lock.json"))
    npm = [lock.read_text(errors="replace") for lock in locks if lock.is_file() and not lock.is_symlink()]
    return digest(packages, npm) if packages or npm else None


@dataclass(frozen=True)
class _Installer:
    sandbox: Sandbox
    runtime: Runtime
    owner: str
    image: Image | None
    node: Programs = node_project.NO_PROGRAMS

    async def run(self, step: Recipe, base: Path | None, title: str, draft: Path, hint: str = "") -> None:
        """Leaves `python` and `agent` in `draft`. Nothing else is writable, not even a download cache."""
        await asyncio.to_thread(_lay_out, step, base, draft)
        variables, certificates = index_settings()
        products = [
            Mount(draft / "python", PYTHON_ENVIRONMENT, "share"),
            Mount(draft / "agent", AGENT, "share"),
        ]
        mounts = (
            *self.runtime.mounts,
            *self.runtime.setup_mounts,
            *self.node.mounts,
            *certificates,
            *products,
        )
        network = bool(step.files or base or step.online)
        spec = BoxSpec(self.owner, mounts, limits=SETUP_LIMITS, network=network, image=self.image)
        async with self.sandbox.open(spec) as box:
            variables |= {
                "UV": self.runtime.uv,
                "PYTHON": self.runtime.python,
                "VIRTUAL_ENV": box.path(PYTHON_ENVIRONMENT),
                "UV_PROJECT_ENVIRONMENT": box.path(PYTHON_ENVIRONMENT),
                "UV_PYTHON_DOWNLOADS": "never",
                "UV_LINK_MODE": "copy",
            }
            script = f'exec 2>&1; umask 022; PATH="$PATH:${{UV%/*}}"\n{step.script}'
            path = (f"{PYTHON_ENVIRONMENT}/bin", *self.node.path)
            outcome = await box.run(Command(script, SETUP_SECONDS, cwd=AGENT, env=variables, path=path))
        if outcome.exit_code != 0:
            raise SetupFailed(f"{title} {_failure(outcome)}. {hint}Its output ended:\n{_tail(outcome)}")


def _failure(outcome: Outcome) -> str:
    if outcome.stopped:
        return f"was stopped at its limit ({outcome.stopped})"
    return f"failed with status {outcome.exit_code}"


def _tail(outcome: Outcome) -> str:
    text = redact((outcome.stdout + outcome.stderr).decode(errors="replace"), host_secrets())
    return printable(text.strip()[-2000:]) or "(nothing)"


def _lay_out(step: Recipe, base: Path | None, draft: Path) -> None:
    if base:
        shutil.copytree(base / "python", draft / "python", symlinks=True)
    for name in ("python", "agent"):
        (draft / name).mkdir(exist_ok=True)
        (draft / name).chmod(0o755)
    for name in step.files:
        assert step.folder
        (draft / "agent" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(step.folder / name, draft / "agent" / name, follow_symlinks=False)


def _merge(
    products: Path, source: Path, inputs: Collection[str], shared: Collection[Path], draft: Path
) -> None:
    """The set-up's folder, under this commit's files. Its inputs stay as the set-up left them."""
    merged = draft / "agent"

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in shared]

    shutil.copytree(products, merged, symlinks=True, ignore=left_out, copy_function=os.link)
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        target = merged / name
        is_folder = path.is_dir() and not path.is_symlink()
        if target.is_dir() and not target.is_symlink():
            if is_folder or str(name) in inputs:
                continue
            shutil.rmtree(target)
        if is_folder:
            target.unlink(missing_ok=True)
            target.mkdir()
        elif str(name) not in inputs:
            target.unlink(missing_ok=True)
            shutil.copy2(path, target, follow_symlinks=False)


async def built_once(key: str, build: Callable[[Path], Awaitable[None]]) -> Path:
    """`build` fills an empty folder, which then moves to the path returned."""
    folder = cache_folder("environments") / key[:32]
    if folder.is_dir():
        return folder
    async with locked(folder.with_suffix(".lock")):
        if not folder.is_dir():
            draft = folder.with_suffix(".draft")
            await asyncio.to_thread(remove_tree, draft)
            draft.mkdir(mode=0o700)
            try:
                await build(draft)
                draft.rename(folder)
            finally:
                await asyncio.to_thread(remove_tree, draft)
    return folder


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    with path.open("w") as lock:
        while not _try_lock(lock.fileno()):
            await asyncio.sleep(0.05)
        yield


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
