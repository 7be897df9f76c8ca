"""Checks what vero needs of this machine and of a model, and says how to fix whatever is missing."""

import shutil
from collections.abc import Awaitable
from importlib.util import find_spec
from typing import Literal

from vero.analysis.formatting import dollars
from vero.checks.model import ModelCheck, probe_model
from vero.gateway.gateway import Gateway
from vero.gateway.models import canonical, retirement_warning
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.records.settings import ModelChoice
from vero.sandbox.host import bubblewrap
from vero.sandbox.install.environment import prepare_environment
from vero.sandbox.protocol import COLD_START, BoxSpec, Command, PreloadPlan
from vero.sandbox.registry import choose_sandbox, make_sandbox
from vero.store.store import Store
from vero.system.errors import ProviderError, SandboxError, VeroError
from vero.system.home import Home
from vero.system.plugins import missing_extra
from vero.versioning.mirror import Mirror

_EXTRAS = {
    "local": ("onnxruntime", "A local/… model"),
    "parquet": ("pyarrow", "A Parquet suite"),
    "math": ("math_verify", "The math scorer"),
    "metrics": ("bandit", "Measuring a patch's quality"),
    "gepa": ("gepa", "The gepa optimizer"),
    "watch": ("textual", "`vero watch`"),
    "ray": ("ray", "--executor ray"),
    "e2b": ("e2b", "--sandbox e2b"),
    "s3": ("s3fs", "Keeping artifacts in a bucket"),
    "postgres": ("psycopg", "A PostgreSQL store"),
}
_CLIENTS = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}


class Check(Frozen):
    name: str
    status: Literal["ok", "missing", "optional", "warning", "failed"]
    """`optional` is missing too, but only one feature needs it. The last two are said of a model."""
    detail: str
    exit_code: int = 0


async def check_machine(home: Home) -> list[Check]:
    checks = [
        await _try("store", _open_store(home)),
        await _try("git", _open_mirror(home)),
        await _try("sandbox", choose_sandbox("auto", needs_image=False)),
        await _try("warm starts", _start_warm(), required=False),
        await _try("docker", _start_docker(), required=False),
    ]
    for extra, (module, purpose) in _EXTRAS.items():
        checks.append(
            _present(f"{extra} extra", bool(find_spec(module)), missing_extra(extra, purpose).message)
        )
    for client, package in _CLIENTS.items():
        advice = f"To use it as an optimizer: npm install --global {package}"
        checks.append(_present(client, bool(shutil.which(client)), advice))
    return checks


async def check_model(
    home: Home, model: ModelChoice, calls: bool, progress: Progress
) -> tuple[list[Check], ModelCheck | None]:
    """The report is that of the calls, if any were made."""
    checks = [await _try("model", _reach_model(home, model.name, calls))]
    if checks[0].status != "ok":
        return checks, None
    if warning := retirement_warning(canonical(model.name)):
        checks.append(Check(name="retirement", status="warning", detail=warning))
    if not calls:
        return checks, None
    with Store(home) as store:
        report = await probe_model(store, model, progress)
    return checks + _as_checks(report), report


def _as_checks(report: ModelCheck) -> list[Check]:
    checks = []
    for result in report.results:
        name = f"{result.format}, {result.probe}"
        status = "warning" if result.status == "poor" else result.status
        exit_code = ProviderError.exit_code if status == "failed" else 0
        checks.append(Check(name=name, status=status, detail=result.detail, exit_code=exit_code))
    checks += [Check(name="notice", status="warning", detail=notice) for notice in report.notices]
    if report.cost_usd is not None:
        checks.append(Check(name="cost", status="ok", detail=f"these calls cost {dollars(report.cost_usd)}"))
    return checks


async def _try(name: str, attempt: Awaitable[str], required: bool = True) -> Check:
    try:
        return Check(name=name, status="ok", detail=await attempt)
    except (VeroError, OSError) as error:
        if not required:
            return Check(name=name, status="optional", detail=str(error))
        return Check(name=name, status="missing", detail=str(error), exit_code=getattr(error, "exit_code", 1))


def _present(name: str, found: bool, advice: str) -> Check:
    return Check(name=name, status="ok" if found else "optional", detail="installed" if found else advice)


async def _open_store(home: Home) -> str:
    with Store(home) as store:
        return f"{store.experiments.count()} experiments, under {home.root}"


async def _open_mirror(home: Home) -> str:
    return Mirror(home).git.text("version")


async def _start_warm() -> str:
    sandbox = make_sandbox("bubblewrap")
    try:
        await sandbox.check()
        python = await prepare_environment(sandbox, None, "check")
        async with sandbox.open(BoxSpec("check", python.mounts)) as opened:
            outcome = await opened.run(Command("python -m site", 60, path=python.path, warmth=PreloadPlan()))
    finally:
        await sandbox.close()
    if outcome.start == "warm":
        return "bubblewrap forks Python agents from a warm interpreter"
    program = shutil.which("bwrap")
    advice = f" {bubblewrap.instructions(program)}" if program and bubblewrap.restricts_namespaces() else ""
    raise SandboxError(f"{COLD_START} {outcome.cold_reason}.{advice}")


async def _start_docker() -> str:
    sandbox = make_sandbox("docker")
    try:
        await sandbox.check()
    finally:
        await sandbox.close()
    return "the Docker engine responds"


async def _reach_model(home: Home, model: str, calls: bool) -> str:
    with Store(home) as store:
        async with Gateway(store) as gateway:
            await gateway.check(ModelChoice(name=canonical(model)), dollar_cap=False)
    return f"{model} is set up" + ("" if calls else " (no call was made)")
