"""What passes to a task's verifier (artifacts, but no planted test hooks), and the grade that its rewards make."""

import contextlib
import json
import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from statistics import fmean

from vero.records.frozen import Frozen
from vero.records.trial import Grade, Metric, Output
from vero.sandbox.protocol import BoxDamaged, Command
from vero.suites.harbor.config import Artifact
from vero.suites.harbor.containers import TaskContainer
from vero.suites.harbor.layout import Step
from vero.system.errors import VerifierError
from vero.system.temporary import temporary_folder
from vero.system.text import clip

MAX_ARTIFACT_BYTES = 256 << 20
_MAX_HOOK_BYTES = 1 << 20
_HOOK = "conftest.py"
_CONTROLS_PYTEST = re.compile(
    rb"pytest_|_pytest|collect_ignore|skip|xfail|exit|exec|eval|__import__|importlib|outcome|/logs"
)


def _service(name: str | None) -> str | None:
    return None if name == "main" else name


def _key(artifact: Artifact) -> str:
    path = PurePosixPath(artifact.source).as_posix().lstrip("/")
    return f"artifacts/{_service(artifact.service) or 'main'}/{path}.tar"


def with_findings(output: Output, name: str, findings: list[str]) -> Output:
    return output.model_copy(update={"facts": {**output.facts, name: findings}}) if findings else output


def remarks(output: Output) -> Iterator[str]:
    """The findings, as sentences of a grade's feedback."""
    for name, sentence in (
        ("tampering", "The agent's change to {} was undone first."),
        ("servers", "The server on {} was left running for the tests."),
        ("servers_ended", "The server on {} was ended first, since the task's reference leaves none."),
        ("artifacts_left", "{}"),
    ):
        if isinstance(findings := output.facts.get(name), list):
            yield from map(sentence.format, findings)


async def collect(container: TaskContainer, step: Step, output: Output) -> Output:
    """Adds each artifact, as a tar archive. The agent's own service goes first."""
    files: dict[str, bytes] = {}
    box, problems = container.box, []
    for other_service in (False, True):
        for hook in step.collect:
            if other_service and (service := _service(hook.service)):
                await box.run_in(service, Command(hook.command, hook.timeout_sec, user=hook.user))
            elif not (other_service or _service(hook.service)):
                with contextlib.suppress(BoxDamaged):
                    await container.run(hook.command, hook.timeout_sec, hook.user or "")
        for artifact in (it for it in step.artifacts if bool(_service(it.service)) == other_service):
            bytes_left = MAX_ARTIFACT_BYTES - sum(map(len, files.values()))
            source = posixpath.join(container.workdir, artifact.source)
            try:
                if packed := await box.pack(source, artifact.exclude, bytes_left, _service(artifact.service)):
                    files[_key(artifact)] = packed
            except BoxDamaged as error:
                problems.append(error.message)
    return with_findings(output, "artifacts_left", problems).model_copy(update={"files": files})


async def restore(container: TaskContainer, step: Step, files: Mapping[str, bytes]) -> None:
    for artifact in step.artifacts:
        if packed := files.get(_key(artifact)):
            target = posixpath.join(container.workdir, artifact.source)
            await container.box.unpack(packed, target, artifact.exclude)


class ConftestGuard:
    """The conftest.py files that pytest would load before a task's tests, as they were before the agent."""

    def __init__(self, container: TaskContainer, before: Mapping[str, bytes | None]) -> None:
        self._container, self._before = container, before

    @classmethod
    async def before_agent(cls, container: TaskContainer, instruction: str) -> "ConftestGuard":
        """A task that speaks of the file may want the agent to write it."""
        inner = PurePosixPath(container.workdir, "tests")
        paths = (
            [] if "conftest" in instruction else [str(folder / _HOOK) for folder in (inner, *inner.parents)]
        )
        return cls(container, {path: await container.box.read(path, _MAX_HOOK_BYTES) for path in paths})

    async def undo(self) -> list[str]:
        """Puts back those that now steer pytest. Gives their paths, and any reward file that the agent wrote."""
        box, undone = self._container.box, []
        for path, old in self._before.items():
            new = await box.read(path, _MAX_HOOK_BYTES)
            if new is not None and new != old and (path == f"/{_HOOK}" or _controls_pytest(new, old or b"")):
                with contextlib.suppress(BoxDamaged):
                    await self._put_back(path)
                    undone.append(path)
        rewards = [f"{VERIFIER_LOGS}/{name}" for name in REWARD_FILES]
        return undone + [path for path in rewards if await box.read(path, 1) is not None]

    async def _put_back(self, path: str) -> None:
        if (old := self._before[path]) is None:
            await self._container.box.remove(path)
            return
        with temporary_folder() as folder:
            Path(folder, _HOOK).write_bytes(old)
            await self._container.box.put(Path(folder, _HOOK), path)


def _controls_pytest(new: bytes, old: bytes) -> bool:
    """Plain fixtures may be honest work, and removing them would fail it."""
    added = set(new.splitlines()) - set(old.splitlines())
    return len(new) == _MAX_HOOK_BYTES or any(map(_CONTROLS_PYTEST.search, added))


VERIFIER_LOGS = "/logs/verifier"
REWARD_FILES = ("reward.json", "reward.txt")
"""The first that exists counts."""
MAX_REWARD_BYTES = 100_000


class StepReward(Frozen):
    """What the tests of one step said."""

    step: str
    rewards: dict[str, float]
    log: str


def parse_rewards(name: str, data: bytes) -> dict[str, float]:
    try:
        text = data.decode("utf-8-sig")
        given = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if not (isinstance(given, dict) and given and len(data) <= MAX_REWARD_BYTES):
            raise ValueError
        if all(isinstance(value, int | float) and math.isfinite(value) for value in given.values()):
            return {key: float(value) for key, value in given.items()}
    except (ValueError, OverflowError, RecursionError):
        pass
    wanted = "an object of names and finite numbers" if name.endswith(".json") else "one finite number"
    found = repr(clip(data.decode(errors="replace").strip(), 200)) if data.strip() else "nothing"
    raise VerifierError(f"{VERIFIER_LOGS}/{name} must hold {wanted}, but it holds {found}.", "bad_reward")


def falls_short(rewards: dict[str, float], thresholds: dict[str, float]) -> bool:
    return any(rewards.get(name, -math.inf) < least for name, least in thresholds.items())


def _score(rewards: dict[str, float]) -> float:
    return rewards["reward"] if "reward" in rewards else fmean(rewards.values())


def combine(step_rewards: Sequence[StepReward], strategy: str) -> Grade:
    counted = step_rewards[-1:] if strategy == "final" else step_rewards
    names = dict.fromkeys(name for step in counted for name in step.rewards)
    rewards = {name: fmean(step.rewards.get(name, 0.0) for step in counted) for name in names}
    metrics = {name: Metric(value=value) for name, value in rewards.items() if name != "reward"}
    metrics |= {f"step {it.step}": Metric(value=_score(it.rewards)) for it in step_rewards if it.step}
    said = [
        ", ".join(f"{name} {value:g}" for name, value in it.rewards.items())
        + (it.step and f" in step {it.step}")
        for it in step_rewards
    ]
    return Grade(
        score=_score(rewards),
        feedback=clip(f"The task's tests gave {'; '.join(said)}.", 1000),
        metrics=metrics,
        log="\n".join(f"== {it.step} ==\n{it.log}" if it.step else it.log for it in step_rewards),
    )
