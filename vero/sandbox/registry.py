"""Chooses a sandbox by name, or by what the tasks need."""

from dataclasses import replace

from vero.sandbox.protocol import Capabilities, Sandbox
from vero.system.errors import SandboxError
from vero.system.plugins import PluginRegistry

SANDBOXES = PluginRegistry(
    "sandbox",
    "vero.sandboxes",
    {
        "bubblewrap": "vero.sandbox.host.bubblewrap:Bubblewrap",
        "docker": "vero.sandbox.docker.sandbox:Docker",
        "e2b": "vero.sandbox.e2b.sandbox:E2B",
        "local": "vero.sandbox.host.local:Local",
    },
)


def make_sandbox(name: str) -> Sandbox:
    sandbox: Sandbox = SANDBOXES.load(name)()
    return sandbox


def capabilities_of(sandbox: str | Sandbox) -> Capabilities:
    """Of a sandbox or its name. For `auto`, what holds whichever sandbox is chosen."""
    if sandbox == "auto":
        return Capabilities(isolated=True)
    kind = SANDBOXES.load(sandbox) if isinstance(sandbox, str) else type(sandbox)
    declared = getattr(kind, "capabilities", None)
    if not isinstance(declared, Capabilities):
        return Capabilities()
    # A subclass may have overridden the very code that isolates.
    return declared if "capabilities" in vars(kind) else replace(declared, isolated=False)


def check_images(name: str, needs_image: bool) -> None:
    if not capabilities_of(name).images and needs_image:
        raise SandboxError(
            f"These tasks need a container image, which '{name}' cannot run. Use --sandbox docker."
        )


async def choose_sandbox(name: str, needs_image: bool) -> str:
    """The name of a sandbox that works here. `auto` never falls back to the host."""
    check_images(name, needs_image)
    automatic = ["docker"] if needs_image else ["bubblewrap", "docker"]
    problems = []
    for candidate in automatic if name == "auto" else [name]:
        sandbox = make_sandbox(candidate)
        try:
            await sandbox.check()
        except SandboxError as error:
            problems.append(error.message)
        else:
            return candidate
        finally:
            await sandbox.close()
    if not needs_image:
        problems.append("To run on this machine with no isolation, pass --sandbox local.")
    raise SandboxError(" ".join(problems), "no_sandbox")
