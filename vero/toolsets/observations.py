"""`--observe files`: writes what the disclosure policy shows an optimizer as JSON files, which it can grep."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from vero.analysis.trace import TrialSummary, trace
from vero.campaign.evaluation import plan_of
from vero.records.frozen import digest
from vero.sandbox.protocol import Mount
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment
from vero.toolsets.dataset_viewer import DatasetViewer, sample
from vero.toolsets.toolbox import Reply, Toolbox
from vero.toolsets.toolset import Toolset
from vero.versioning.files import File, replace_file

OBSERVATIONS = "/observations"
"""Where the optimizer's sandbox has them."""
REFRESH_SECONDS = 1.0


def observation_folder(store: Store, campaign: Campaign) -> Path:
    return store.home.folder("observations") / f"{campaign.name}-{campaign.uid[:6]}" / (store.member or "")


def observation_mounts(store: Store, campaign: Campaign) -> list[Mount]:
    folder = observation_folder(store, campaign)
    return [Mount(folder, OBSERVATIONS)] if folder.is_dir() else []


class ObservedToolbox(Toolbox):
    """By the time a tool replies, the files hold every result that the reply mentions."""

    def __init__(self, store: Store, campaign_id: int, toolsets: Iterable[object]) -> None:
        super().__init__(store, campaign_id, toolsets)
        self._viewer = Toolset(store, campaign_id)
        self._folder = observation_folder(store, self._viewer.campaign)
        self._written: dict[int, tuple[object, ...]] = {}
        self._lock = asyncio.Lock()

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> Reply:
        try:
            return await super().call(name, arguments)
        finally:
            await self._refresh()

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.chmod(0o755)
        suite = (await asyncio.to_thread(plan_of, self._viewer.campaign)).suite
        self._write("info.json", await DatasetViewer(self._store, self._campaign_id).info())
        self._write_lines("tasks.jsonl", map(sample, self._viewer.view.tasks(suite, "train")))
        await self._refresh()
        refreshing = asyncio.create_task(self._keep_fresh())
        try:
            yield
        finally:
            refreshing.cancel()

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        async with self._lock:
            await asyncio.to_thread(self._write_changes)

    def _write_changes(self) -> None:
        view = self._viewer.view
        experiments = view.experiments()
        states: dict[int, tuple[object, ...]] = {
            e.id: (e.status, e.attempts, e.finished_at) for e in experiments
        }
        if states == self._written:
            return
        for experiment in experiments:
            changed = states[experiment.id] != self._written.get(experiment.id)
            if changed and not experiment.running and view.shows_all(experiment):
                self._write_trials(experiment)
        self._write_lines("experiments.jsonl", map(self._viewer.describe, experiments))
        self._written = states

    def _write_trials(self, experiment: Experiment) -> None:
        results = []
        for trial in sorted(self._viewer.view.trials(experiment), key=lambda t: (t.task_id, t.attempt)):
            path = f"{experiment.name}/traces/{_file_name(trial.task_id)}.{trial.attempt}.json"
            summary = TrialSummary.of(trial).model_dump()
            self._write(path, {**summary, "events": trace(self._store, trial).events()})
            results.append({**summary, "trace": path})
        self._write_lines(f"{experiment.name}/results.jsonl", results)

    def _write(self, path: str, value: object) -> None:
        replace_file(self._folder, path, File(to_json(value, indent=2) + b"\n"))

    def _write_lines(self, path: str, values: Iterable[object]) -> None:
        replace_file(self._folder, path, File(b"".join(to_json(value) + b"\n" for value in values)))


def _file_name(task_id: str) -> str:
    plain = re.sub(r"[^a-z0-9_-]", "_", task_id)[:80]
    return plain if plain == task_id else f"{plain}-{digest(task_id)[:8]}"
