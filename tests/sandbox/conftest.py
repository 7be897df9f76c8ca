import os
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.support import unavailable, write_files
from vero.records.agent import AgentConfig, Bundle
from vero.sandbox.install.environment import Environment, SetupFailed, prepare_environment
from vero.sandbox.protocol import AGENT, BoxSpec, Command, Mount, PreloadPlan, Sandbox
from vero.sandbox.registry import make_sandbox


@dataclass(frozen=True)
class Kind:
    sandbox: str
    isolates: bool = True
    warm: bool = False
    needs: tuple[str, ...] = ()
    """Fixtures that start its services."""
    packages: str = ""
    imports: str = ""
    """An agent's requirements and its imports, for a warm interpreter that holds a framework."""


KINDS = {
    "bubblewrap": Kind("bubblewrap"),
    "docker": Kind("docker", needs=("docker_engine",)),
    "e2b": Kind("e2b", needs=("e2b",)),
    "warm": Kind("bubblewrap", warm=True),
    "local": Kind("local", isolates=False),
}
FRAMEWORKS = {
    "langchain": ("langchain\nlangchain-openai", "import langchain.agents, langchain_openai"),
    "pydantic-ai": ("pydantic-ai", "from pydantic_ai import Agent"),
    "openai-agents": ("openai-agents", "from agents import Agent, Runner"),
    "smolagents": ("smolagents[openai]", "from smolagents import CodeAgent"),
    "litellm": ("litellm", "import litellm"),
    "dspy": ("dspy", "from dspy import LM, ReAct"),
}
KINDS |= {name: Kind("bubblewrap", True, True, (), *agent) for name, agent in FRAMEWORKS.items()}


@dataclass
class Rig:
    """A sandbox under test, with a Python for its boxes."""

    kind: Kind
    sandbox: Sandbox
    environment: Environment
    folder: Path
    programs: int = 0

    def open(self, mounts: tuple[Mount, ...] = (), **needs):
        return self.sandbox.open(BoxSpec("conformance", (*self.environment.mounts, *mounts), **needs))

    async def python(self, box, code, timeout=60, **options):
        """Runs `code` as `python FILE`, which is the form that may start warm."""
        self.programs += 1
        source = self.folder / f"program{self.programs}.py"
        source.write_text(textwrap.dedent(code))
        await box.put(source, "/workspace/program.py")
        warmth = PreloadPlan(("json", "random", "socket", "tempfile", "uuid")) if self.kind.warm else None
        if self.kind.packages:
            warmth = replace(self.environment.warmth, modules=warmth.modules)
            assert warmth.frameworks
            options["env"] = {**self.environment.env, **options.get("env", {})}
        command = Command("python program.py", timeout, path=self.environment.path, warmth=warmth, **options)
        outcome = await box.run(command)
        assert outcome.start == ("warm" if self.kind.warm else "cold"), outcome.cold_reason
        return outcome

    async def run(self, code, timeout=60, **needs):
        async with self.open(**needs) as box:
            return await self.python(box, code, timeout)


def pytest_generate_tests(metafunc):
    """A test that uses `isolated` runs on the sandboxes that isolate; any other with a `rig`, on all.

    Each test loads its framework anew. So without VERO_TEST_EVERY=1, only LangChain runs, on those of isolation.
    """
    if "kind" in metafunc.fixturenames:
        only_isolating = "isolated" in metafunc.fixturenames
        names = [name for name, kind in KINDS.items() if kind.isolates or not only_isolating]
        if not os.environ.get("VERO_TEST_EVERY"):
            names = [
                name for name in names if name not in FRAMEWORKS or (only_isolating and name == "langchain")
            ]
        slow = [name for name in names if KINDS[name].needs or KINDS[name].packages]
        cases = [pytest.param(name, marks=[pytest.mark.slow] if name in slow else []) for name in names]
        metafunc.parametrize("kind", cases, indirect=True)


@pytest.fixture
def kind(request):
    for fixture in KINDS[request.param].needs:
        request.getfixturevalue(fixture)
    return KINDS[request.param]


@pytest.fixture
async def rig(kind, tmp_path):
    sandbox = make_sandbox(kind.sandbox)
    try:
        yield Rig(kind, sandbox, await _environment(sandbox, kind, tmp_path), tmp_path)
    finally:
        await sandbox.close()


async def _environment(sandbox, kind, folder):
    agent = None
    if kind.packages:
        files = write_files(
            folder / "framework", {"agent.py": kind.imports, "requirements.txt": kind.packages}
        )
        agent = Bundle(tree=str(files), folder=files, config=AgentConfig(command="python agent.py"))
    try:
        environment = await prepare_environment(sandbox, agent, "conformance")
    except SetupFailed as error:
        unavailable(error.message)
    return replace(environment, mounts=tuple(mount for mount in environment.mounts if mount.target != AGENT))


@pytest.fixture
def isolated(kind):
    assert kind.isolates
