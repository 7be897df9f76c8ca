"""What the store keeps of a study, and how its grid is checked and bound to agents and suites before it spends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pydantic import Field

from vero.budget.ledger import Ledger
from vero.campaign.disclosure import ResultsView
from vero.campaign.inheritance import earlier_campaign, winner_as_agent
from vero.drivers.optimize import check_optimizer
from vero.drivers.registry import members_of
from vero.drivers.team import form_team
from vero.engine.chosen_tasks import choose_tasks
from vero.engine.inputs import Stale
from vero.engine.jobs import busy
from vero.engine.plan import Plan, check_plan, plan_in
from vero.gateway.models import warn_of_retirement
from vero.records.agent import AgentConfig, Snapshot
from vero.records.frozen import Frozen, digest
from vero.records.progress import SILENT, Progress
from vero.records.settings import BudgetLimit
from vero.records.suite import SPLITS, SplitChoice, Suite, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Study
from vero.studies.grid import Cell, Grid, Setting
from vero.suites.registry import load_suite
from vero.system.errors import VeroError
from vero.versioning.mirror import Mirror

_NO_CAP = 1e9


class PinnedAgent(Frozen):
    snapshot: Snapshot
    config: AgentConfig | None


class CellTiming(Frozen):
    """The work on one cell, or on one experiment of a transfer."""

    seconds: float = 0.0
    since: float | None = None
    """When the current run of it began. It is still set after a kill."""
    failure: str | None = None


class StudyState(Frozen):
    grid: Grid
    agents: dict[str, PinnedAgent] = Field(default_factory=dict)
    """By `agent_key`. Every cell starts from the same snapshot, however the folder changes."""
    suites: dict[str, str] = Field(default_factory=dict)
    """By `suite_key`, a digest of the tasks and the scorer."""
    stints: dict[str, CellTiming] = Field(default_factory=dict)
    """The timings, by cell key or `transfer_key`. The name is part of the stored format."""
    halt: str | None = None
    """Why the whole study last ended early."""

    @classmethod
    def of(cls, study: Study) -> "StudyState":
        return cls.model_validate(study.plan)

    def save(self, store: Store, study: Study) -> None:
        store.studies.update(study.id, plan=self.model_dump(mode="json"))

    def timing(self, key: str) -> CellTiming:
        return self.stints.get(key, CellTiming())


def agent_key(cell: Cell) -> str:
    settings = cell.setting.settings
    return digest(cell.agent, settings.command, *filter(None, [settings.entry, settings.route]))[:16]


def suite_key(setting: Setting) -> str:
    return digest(setting.suite, setting.settings.scorer)[:16]


def transfer_key(campaign: Campaign, commit_tree: str, setting: Setting) -> str:
    """The same files in the same setting are scored once, whichever campaigns they came from."""
    return digest("transfer", commit_tree, campaign.inputs["command"], setting.key)[:16]


def job_of(store: Store, study: Study, cell: Cell) -> Campaign | Experiment | None:
    """The cell's latest campaign, or its experiment."""
    if cell.optimizer:
        return store.campaigns.one(study_id=study.id, cell=cell.key, newest_first=True)
    return store.experiments.one(study_id=study.id, cell=cell.key)


def is_finished(job: Campaign | Experiment | None) -> bool:
    if isinstance(job, Campaign):
        return job.state == "closed" and job.winner is not None
    return job is not None and job.complete


def winning_pair(store: Store, campaign: Campaign) -> tuple[Experiment, Experiment]:
    """The test experiments of a finished campaign's baseline and winner. They are one if the baseline won."""
    found = store.experiments.find(campaign_id=campaign.id, split="test", parent_id=None)
    on_test = {each.commit: each for each in found}
    return on_test[campaign.baseline.commit], on_test[campaign.winner or ""]


@dataclass
class Planner:
    """Makes a study's plans, and loads each suite once."""

    store: Store
    state: StudyState
    _suites: dict[str, Suite] = field(default_factory=dict)

    def suite(self, setting: Setting) -> Suite:
        if (key := suite_key(setting)) not in self._suites:
            suite = load_suite(setting.suite, setting.settings.scorer)
            content = digest(suite.digest, suite.scorer.digest)
            if self.state.suites.setdefault(key, content) != content:
                raise Stale(
                    f"The tasks or the scorer of {setting.name} changed after the study began, so new cells "
                    "cannot join the old. Undo the change, or start again with `vero study run --new`."
                )
            self._suites[key] = suite
        return self._suites[key]

    def plan(self, cell: Cell, setting: Setting) -> Plan:
        agent = self.state.agents[agent_key(cell)]
        return Plan(agent.snapshot, agent.config, self.suite(setting), setting.settings)

    def pin_agents(self, progress: Progress) -> None:
        """A winner may be moved to any suite of the study, so the files of all of them are left out."""
        cells, home = self.state.grid.cells, self.store.home
        suites = {suite_key(s): self.suite(s) for cell in cells for s in (cell.setting, *cell.transfers)}
        others = list(suites.values())
        for key, cell in {agent_key(cell): cell for cell in cells}.items():
            setting = cell.setting
            continues = cell.rules and cell.rules.continues
            agent = (
                winner_as_agent(self.store, earlier_campaign(self.store, continues), Mirror(home))
                if continues
                else cell.agent
            )
            now = plan_in(Mirror(home), home, agent, setting.suite, setting.settings, progress, others)
            pinned = self.state.agents.setdefault(key, PinnedAgent(snapshot=now.snapshot, config=now.agent))
            if (pinned.snapshot.tree, pinned.snapshot.included) != (now.snapshot.tree, now.snapshot.included):
                progress.say(
                    f"{cell.place.agent} has changed. The study keeps the snapshot that it began with; "
                    "`vero study run --new` starts one on the new files."
                )

    def warn_of_models(self, progress: Progress) -> None:
        cells = self.state.grid.cells
        runs = [setting.settings for cell in cells for setting in (cell.setting, *cell.transfers)]
        models = [model for run in runs for model in (run.model, run.judge_model)]
        models += [each.model for cell in cells if cell.optimizer for each in members_of(cell.optimizer)]
        warn_of_retirement(progress, *models)

    async def check(self, study: Study | None) -> None:
        """Tries each model, sandbox and optimizer that is still needed, once."""
        seen: set[tuple[object, ...]] = set()
        for cell in self.state.grid.cells:
            pending = not (study and is_finished(job_of(self.store, study, cell)))
            own: tuple[SplitChoice, ...] = SPLITS if cell.optimizer else (cell.split,)
            wanted: list[tuple[Setting, tuple[SplitChoice, ...]]] = [(cell.setting, own)] if pending else []
            for setting, splits in wanted + [(other, ("test",)) for other in cell.transfers]:
                if (key := (cell.agent, setting.key, splits)) not in seen:
                    seen.add(key)
                    with _prefix_errors(f"{cell.place.agent} on {setting.name}"):
                        await self._check_run(self._capped(cell, setting), splits, cell)
            if pending and cell.rules:
                with _prefix_errors(cell.place.label):
                    form_team(cell.optimizer, cell.rules, "")
            if pending and cell.optimizer and (use := (cell.place.target, cell.place.method)) not in seen:
                seen.add(use)
                with _prefix_errors(cell.place.label):
                    await check_optimizer(self.store, self._capped(cell, cell.setting), cell.optimizer)

    async def _check_run(self, plan: Plan, splits: tuple[SplitChoice, ...], cell: Cell) -> None:
        chosen: list[Task] = []
        if not cell.optimizer:
            plan, split, chosen = choose_tasks(plan, splits[0], cell.task)
            ResultsView(self.store).allow_run(plan.suite, split, plan.settings.limit)
        tasks = chosen or [task for split in splits for task in plan.tasks(split)]
        await check_plan(self.store, plan, tasks, SILENT)

    def _capped(self, cell: Cell, setting: Setting) -> Plan:
        """Under the study's cap, a model with no known price is refused."""
        cap = setting.settings.max_cost or self.state.grid.max_cost
        return replace(
            self.plan(cell, setting), settings=setting.settings.model_copy(update={"max_cost": cap})
        )


@contextmanager
def _prefix_errors(what: str) -> Iterator[None]:
    try:
        yield
    except VeroError as error:
        error.problem = f"{what}: {error.problem}"
        raise


def earlier_study(store: Store, grid: Grid) -> Study | None:
    """The latest study of this file, or of another file with just the same cells."""
    keys = {cell.key for cell in grid.cells}
    for study in store.studies.find(newest_first=True):
        old = StudyState.of(study).grid
        if old.source == grid.source or {cell.key for cell in old.cells} == keys:
            return study
    return None


async def prepare(store: Store, grid: Grid, study: Study | None, progress: Progress) -> Study:
    """Stores a new study, or gives `study` this grid and cap. If a check fails, nothing is spent or stored."""
    if study and study.running:
        raise busy(study.name)
    state = StudyState.of(study).model_copy(update={"grid": grid}) if study else StudyState(grid=grid)
    planner = Planner(store, state)
    progress.say(f"Checking {len(grid.cells)} {'cell' if len(grid.cells) == 1 else 'cells'}.")
    if {agent_key(cell) for cell in grid.cells} - state.agents.keys() or _folders_exist(state):
        planner.pin_agents(progress)
    planner.warn_of_models(progress)
    await planner.check(study)
    with store.transaction():
        study = study or store.studies.add(Study(title=grid.title, plan={}))
        store.studies.update(study.id, title=grid.title)
        state.save(store, study)
        _set_cap(store, study, grid.max_cost)
    return store.studies.get(study.id)


def _folders_exist(state: StudyState) -> bool:
    return all(not a.snapshot.folder or a.snapshot.folder.is_dir() for a in state.agents.values())


def spent_on(store: Store, study: Study) -> float | None:
    """Dollars, the optimizers' own among them. None if any call's price is unknown."""
    campaigns = [row.id for row in store.campaigns.columns("id", study_id=study.id)]
    plain = [row.id for row in store.experiments.columns("id", study_id=study.id, campaign_id=None)]
    costs = store.calls.spend(campaign_id=campaigns).cost_usd, store.calls.spend(experiment_id=plain).cost_usd
    return None if None in costs else sum(cost or 0 for cost in costs)


def _set_cap(store: Store, study: Study, cap: float | None) -> None:
    ledger = Ledger(store)
    if cap or ledger.balances(study.name):
        if (spent := spent_on(store, study)) is None and cap:
            raise VeroError(
                f"{study.name} used a model with no known price, so it takes no cap in dollars.",
                "unknown_price",
            )
        ledger.open(study.name, BudgetLimit(resource="dollars", amount=cap or _NO_CAP), spent or 0)
