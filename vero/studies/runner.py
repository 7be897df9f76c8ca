"""Runs what is unfinished of a study, one cell at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from vero.campaign.disclosure import ResultsView
from vero.campaign.finish import abandon_campaign
from vero.drivers.optimize import open_campaign, run_campaign
from vero.engine.chosen_tasks import choose_tasks
from vero.engine.jobs import ask_to_stop, lease_job
from vero.engine.plan import Plan, check_plan, store_run
from vero.engine.runner import finish_experiment, require_complete
from vero.records.call import Payer
from vero.records.progress import SILENT, Progress
from vero.records.stop_reason import StopReason
from vero.records.suite import SplitChoice, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Study
from vero.studies.grid import Cell
from vero.studies.state import (
    CellTiming,
    Planner,
    StudyState,
    is_finished,
    job_of,
    transfer_key,
    winning_pair,
)
from vero.system.errors import ProviderError, SandboxError, VeroError

_OUTAGES = (ProviderError.exit_code, SandboxError.exit_code)


async def run_study(store: Store, study_id: int, progress: Progress) -> Study:
    """Returns the study, finished or not; its `StudyState.halt` says why not."""
    study = store.studies.get(study_id)
    try:
        async with lease_job(store.studies, study.id) as ending:
            store.studies.update(study.id, finished_at=None)
            run = _Run(store, study, Planner(store, _record_halt(store, study, None)), progress)
            try:
                if await run.everything():
                    ending["finished_at"] = time.time()
            except (asyncio.CancelledError, VeroError):
                ask_to_stop(store, study)  # Inside the lease, so that it cannot hit a study that was resumed.
                raise
    except asyncio.CancelledError:
        _record_halt(store, study, "It was stopped.")
        raise
    except VeroError as error:
        if store.studies.get(study.id).running:
            raise
        reasons: dict[str, str] = {
            StopReason.STOPPED: "It was stopped.",
            StopReason.STUDY_CAP: f"It reached its cap. `vero study resume {study.name} --max-cost USD` raises that.",
        }
        _record_halt(store, study, reasons.get(error.code, store.artifacts.clean(error.message)))
    return store.studies.get(study.id)


def _record_halt(store: Store, study: Study, halt: str | None) -> StudyState:
    state = StudyState.of(store.studies.get(study.id)).model_copy(update={"halt": halt})
    state.save(store, study)
    return state


@dataclass(frozen=True)
class _Run:
    store: Store
    study: Study
    planner: Planner
    progress: Progress

    async def everything(self) -> bool:
        """Whether all is finished. A cell that was under way goes first, since it keeps its suite sealed."""
        store, study, cells = self.store, self.study, self.planner.state.grid.cells
        under_way = {c.cell: c for c in store.campaigns.find(study_id=study.id, state=("open", "finishing"))}
        for key in under_way.keys() - {cell.key for cell in cells}:
            abandon_campaign(store, under_way[key])
        finished = True
        for number, cell in sorted(enumerate(cells, 1), key=lambda pair: pair[1].key not in under_way):
            job = job_of(store, study, cell)
            if not is_finished(job):
                self.progress.say(f"{study.name}, cell {number} of {len(cells)}: {cell.label}")
                finished &= await self._attempt(
                    cell.key, partial(self._cell, cell), job.heartbeat_at if job else 0
                )
        for cell in cells:
            if (
                cell.transfers
                and isinstance(job := job_of(store, study, cell), Campaign)
                and is_finished(job)
            ):
                finished &= await self._transfer(cell, job)
        return finished

    async def _attempt(self, key: str, work: Callable[[], Awaitable[None]], last_seen: float = 0) -> bool:
        """Times the work, and records its failure. A run that was killed counts until `last_seen`."""
        before, start, failure = self.planner.state.timing(key), time.time(), None
        seconds = before.seconds + max(0, last_seen - (before.since or last_seen))
        self._record_timing(key, CellTiming(seconds=seconds, since=start))
        try:
            await _retry_after_outage(work)
        except VeroError as error:
            if error.code in StopReason.HALTS_STUDY:
                raise
            # The cell's campaign is abandoned below.
            error.hints = [hint for hint in error.hints if not hint.needs_open_job]
            failure = self.store.artifacts.clean(error.message)
            self.progress.say(f"Failed: {failure}")
            for campaign in self.store.campaigns.find(study_id=self.study.id, cell=key):
                abandon_campaign(self.store, campaign)
        finally:
            self._record_timing(key, CellTiming(seconds=seconds + time.time() - start, failure=failure))
        return failure is None

    def _record_timing(self, key: str, timing: CellTiming) -> None:
        self.planner.state.stints[key] = timing
        self.planner.state.save(self.store, self.study)

    async def _cell(self, cell: Cell) -> None:
        store, plan = self.store, self.planner.plan(cell, cell.setting)
        if not cell.rules:
            await self._experiment(cell.key, *choose_tasks(plan, cell.split, cell.task))
            return
        campaign = job_of(store, self.study, cell)
        if not isinstance(campaign, Campaign) or campaign.state == "closed":
            campaign = await open_campaign(
                store, plan, cell.rules, cell.optimizer, self.progress, study_id=self.study.id, cell=cell.key
            )
        await run_campaign(store, campaign, self.progress)

    async def _experiment(
        self, key: str, plan: Plan, split: SplitChoice, chosen: list[Task] | None = None
    ) -> None:
        store, study = self.store, self.study
        ResultsView(store).allow_run(plan.suite, split, plan.settings.limit)
        if not (experiment := store.experiments.one(study_id=study.id, cell=key)):
            plan = await check_plan(store, plan, chosen or plan.tasks(split), SILENT)
            payer = Payer(owners=(study.name,))
            experiment = store_run(
                store, plan.experiment(split, chosen, study_id=study.id, cell=key, payer=payer)
            )
        experiment = await finish_experiment(store, experiment.id, self.progress, plan.suite)
        require_complete(experiment, f"vero study resume {study.name}", explain=split == "train")

    async def _transfer(self, cell: Cell, campaign: Campaign) -> bool:
        pair, finished = winning_pair(self.store, campaign), True
        for setting in cell.transfers if campaign.winner != campaign.baseline.commit else ():
            for side in pair:
                key = transfer_key(campaign, side.snapshot.tree, setting)
                if not is_finished(self.store.experiments.one(study_id=self.study.id, cell=key)):
                    self.progress.say(
                        f"Transfer: {side.commit[:8]} on {setting.name}, {setting.settings.model or 'no model'}"
                    )
                    plan = replace(self.planner.plan(cell, setting), snapshot=side.snapshot)
                    finished &= await self._attempt(key, partial(self._experiment, key, plan, "test"))
        return finished


async def _retry_after_outage(work: Callable[[], Awaitable[None]]) -> None:
    """A few trials lost to the provider or the sandbox should not cost a whole campaign."""
    try:
        await work()
    except VeroError as error:
        if error.exit_code not in _OUTAGES:
            raise
        await work()
