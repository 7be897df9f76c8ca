"""Finds the inputs that differ between experiments, besides the commit: those make their scores stale."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from vero.analysis.edits import is_manifest
from vero.engine.fingerprint import DEPENDENCIES, differences, drift, fingerprint_of, packages_of
from vero.engine.inputs import changed_inputs
from vero.records.agent import AgentConfig
from vero.store.store import Store
from vero.store.tables import Experiment
from vero.system.errors import VeroError
from vero.versioning.files import changed_paths, matching
from vero.versioning.mirror import Mirror

STALE_COLUMNS = ("id", "commit", "inputs", "facts")
"""All that `stale_among` reads of an experiment."""
_CODE_AND_PROSE = {".py", ".js", ".mjs", ".ts", ".md"}


def stale_between(store: Store, a: Experiment, b: Experiment) -> list[str]:
    """A commit that changes its own requirements is expected to get other packages, and is not stale for it."""
    stale = [*changed_inputs(a.inputs, b.inputs), *differences(a, b)]
    if DEPENDENCIES not in stale and "command" not in stale and _drifted(store, a, b):
        stale.append(DEPENDENCIES)
    return stale


def stale_among(rows: Sequence[Any]) -> list[list[str]]:
    """For each experiment, the inputs but the model in which it differs from the first that has them."""
    # Another commit is expected to have a command of its own.
    return drift(
        [
            fingerprint_of(row)
            | {name: [row.inputs[name]] for name in ("environment", "scorer")}
            | {f"command {row.commit}": [row.inputs["command"]]}
            for row in rows
        ]
    )


def merged(several: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(sorted({name for names in several for name in names}))


def _drifted(store: Store, a: Experiment, b: Experiment) -> bool:
    """A set-up with no `setup_inputs` runs again after any edit, so only the edit tells whether it asked the same."""
    before, after = packages_of(a), packages_of(b)
    if not (before and after and a.agent and b.agent) or before == after:
        return False
    mirror = Mirror(store.home)
    try:
        changed = changed_paths(*mirror.changes(a.commit, b.commit))
    except VeroError:  # A teammate's commits may not be shared.
        return False
    return not any(_may_choose_packages(path, agent) for path in changed for agent in (a.agent, b.agent))


def _may_choose_packages(path: str, agent: AgentConfig) -> bool:
    file = PurePosixPath(path)
    if is_manifest(path) or file.name in (agent.setup or "") or matching(agent.setup_inputs, [path]):
        return True
    return file.suffix not in _CODE_AND_PROSE and all(each.file != path for each in agent.resources.values())
