"""The tables. Rows leave the store detached: changing one changes nothing that is stored."""

import time
import uuid
from typing import Any, Literal, TypedDict

from pydantic import BaseModel, JsonValue
from sqlalchemy import JSON, BigInteger, Dialect, Index, String, TypeDecorator, UniqueConstraint, false
from sqlmodel import Field, SQLModel

from vero.records.agent import AgentConfig, Snapshot
from vero.records.call import Payer, Role
from vero.records.halt import DIED, Halt
from vero.records.looks import Looks
from vero.records.settings import CampaignSettings, RunSettings
from vero.records.stop_reason import StopReason
from vero.records.suite import Split, SplitChoice
from vero.records.team import Origin, Team
from vero.records.trial import Fault
from vero.records.units import Tally
from vero.system.processes import is_alive

Purpose = Literal[
    "run",
    "baseline",
    "evaluation",
    "probe",
    "selection",
    "final",
    "validate",
    "check",
    "must_pass",
    "set_aside",
    "first_baseline",
]
Inputs = dict[Literal["scorer", "model", "environment", "command"], str]
"""The digests of what a score depends on, besides the commit and the tasks."""

CAP_REACHED = "cap_reached"
"""The key in `Experiment.facts` of the resource whose cap last stopped it."""
SUITE_CAVEATS = "suite_caveats"
"""The key in `Experiment.facts` of `Suite.caveats`."""
MUST_PASS = "must_pass"
"""The key there of the ids of its must-pass tasks, if it has any, which outlives the suite."""


class RecordColumn(TypeDecorator[BaseModel]):
    """A frozen record, kept as JSON."""

    impl = JSON
    cache_ok = True

    def __init__(self, record: type[BaseModel]) -> None:
        super().__init__()
        self.record = record

    def process_bind_param(self, value: BaseModel | None, dialect: Dialect) -> Any:
        return None if value is None else value.model_dump(mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> BaseModel | None:
        return None if value is None else self.record.model_validate(value)


class ReasonColumn(TypeDecorator[StopReason]):
    impl = String
    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> StopReason | None:
        return None if value is None else StopReason(value)


def _record(record: type[BaseModel], **options: Any) -> Any:
    return Field(sa_type=RecordColumn(record), **options)


class Row(SQLModel):
    id: int = Field(default=None, primary_key=True)
    created_at: float = Field(default_factory=time.time)


class Job(Row):
    """Work that one process runs at a time. If that process dies, another can resume it."""

    uid: str = Field(default_factory=lambda: uuid.uuid4().hex, unique=True)
    """The same in every store that the job is copied to."""
    runner: str | None = None
    heartbeat_at: float = 0.0
    stop_requested: bool = False
    finished_at: float | None = None

    @property
    def name(self) -> str:
        """The public id, such as e12, c3 or s1."""
        return f"{self.letter()}{self.id}"

    @classmethod
    def letter(cls) -> str:
        return cls.__name__[0].lower()

    @property
    def running(self) -> bool:
        return is_alive(self.runner, time.time() - self.heartbeat_at)


class JobEnding(TypedDict, total=False):
    """The columns that are written when a job's runner frees it."""

    finished_at: float
    # Of an experiment:
    complete: bool
    reason: StopReason | None
    detail: str | None
    tally: Tally
    # Of a campaign:
    state: Literal["closed"]
    test_exposures: int
    earlier_verdicts: int
    # Of a campaign or a check:
    halt: Halt | None
    # Of a check:
    result: dict[str, JsonValue]


class HaltingJob(Job):
    """A job that keeps why its last runner ended early."""

    halt: Halt | None = _record(Halt, default=None, nullable=True)

    @property
    def halted(self) -> Halt | None:
        if self.finished_at or self.running:
            return None
        return DIED if self.runner else self.halt


class Study(Job, table=True):
    __tablename__ = "studies"

    title: str
    plan: dict[str, JsonValue] = Field(sa_type=JSON)


class Campaign(HaltingJob, table=True):
    __tablename__ = "campaigns"

    state: Literal["open", "finishing", "closed"] = Field(default="open", sa_type=String, index=True)
    baseline: Snapshot = _record(Snapshot)
    agent: AgentConfig = _record(AgentConfig)
    head: str
    """The newest commit made of the worktree."""
    suite: str
    suite_source: str
    suite_digest: str
    trials: dict[str, int] = Field(default_factory=dict, sa_type=JSON)
    """By split, the number of trials in one evaluation."""
    inputs: Inputs = Field(sa_type=JSON)
    settings: RunSettings = _record(RunSettings)
    rules: CampaignSettings = _record(CampaignSettings)
    optimizer: dict[str, JsonValue] | None = Field(default=None, sa_type=JSON, nullable=True)
    """The optimizer's name and configuration, if vero runs it."""
    exposed: bool = False
    """The trials' sandbox does not isolate, or an optimizer outside vero's sandbox has used the tools."""
    unsealed: bool = False
    submitted: str | None = None
    winner: str | None = None
    test_exposures: int | None = None
    study_id: int | None = Field(default=None, foreign_key="studies.id", index=True)
    cell: str | None = None
    """The key of its cell in the study's grid."""
    notices: list[str] | None = Field(default=None, sa_type=JSON, nullable=True)
    """What vero changed outside its experiments, as in the optimizer's own calls."""
    earlier_verdicts: int | None = None
    """Those of other campaigns and of checks on any of its test tasks, when it closed."""
    team: Team | None = _record(Team, default=None, nullable=True)
    """Its optimizers, if it has several. Each then has a head and a worktree of its own."""
    origin: Origin | None = _record(Origin, default=None, nullable=True)

    @property
    def isolated(self) -> bool:
        # The first release stored campaigns in the `local` sandbox without setting `exposed`.
        return not (self.exposed or self.unsealed or self.settings.sandbox == "local")


class Experiment(Job, table=True):
    __tablename__ = "experiments"
    __table_args__ = (UniqueConstraint("campaign_id", "request_key", name="one_experiment_per_request"),)

    commit: str = Field(index=True)
    source_commit: str | None = Field(default=None, index=True)
    snapshot: Snapshot = _record(Snapshot)
    agent: AgentConfig | None = _record(AgentConfig, nullable=True)
    """None for the oracle, which gives the reference solutions."""
    suite: str
    suite_source: str
    suite_digest: str
    split: SplitChoice = Field(sa_type=String)
    task_ids: list[str] | None = Field(default=None, sa_type=JSON, nullable=True)
    """A chosen subset of the split, in place of `settings.limit`."""
    tasks: int
    tasks_digest: str
    attempts: int
    """For each task: `settings.repeat`, and more for each `fresh` evaluation."""
    settings: RunSettings = _record(RunSettings)
    inputs: Inputs = Field(sa_type=JSON)
    facts: dict[str, JsonValue] = Field(default_factory=dict, sa_type=JSON)
    """Where it ran: versions, platform, sandbox."""
    payer: Payer = _record(Payer, default=Payer())
    reuse_scope: str | None = None
    complete: bool = False
    tally: Tally | None = _record(Tally, default=None, nullable=True)
    """Written whenever it becomes complete, or is regraded."""
    reason: StopReason | None = Field(default=None, sa_type=ReasonColumn)
    detail: str | None = None
    purpose: Purpose = Field(default="run", sa_type=String)
    message: str | None = None
    parent_id: int | None = Field(default=None, foreign_key="experiments.id")
    """The experiment whose failed tasks this one runs again, or whose unfinished round of attempts it holds."""
    campaign_id: int | None = Field(default=None, foreign_key="campaigns.id", index=True)
    request_key: str | None = None
    study_id: int | None = Field(default=None, foreign_key="studies.id", index=True)
    cell: str | None = None
    notices: list[str] | None = Field(default=None, sa_type=JSON, nullable=True)
    """What vero dropped, replaced or left out. They may quote the agent."""
    looks: Looks | None = _record(Looks, default=None, nullable=True)
    """If it is one of two that are scored in batches until the verdict is decided."""
    member: str | None = None
    """Which of its campaign's several optimizers first asked for it."""

    @property
    def chosen(self) -> bool:
        """Whether someone picked its tasks. Batches are a seeded sample, which nobody picked."""
        return (
            self.task_ids is not None and not self.looks and self.purpose not in ("final", "first_baseline")
        )

    @property
    def label(self) -> str:
        return f"{self.name} {self.commit[:8]} on {self.split}"

    @property
    def total(self) -> int:
        return self.tasks * self.attempts

    @property
    def status(self) -> Literal["running", "complete", "incomplete"]:
        return "complete" if self.complete else "running" if self.running else "incomplete"


class CheckJob(HaltingJob, table=True):
    """A check that runs in the background. One in the foreground leaves only its experiments."""

    __tablename__ = "checks"

    base_id: int = Field(foreign_key="experiments.id", ondelete="CASCADE")
    change_id: int = Field(foreign_key="experiments.id", ondelete="CASCADE")
    revision: str
    """The base, as the user named it."""
    rules: dict[str, JsonValue] = Field(sa_type=JSON)
    result: dict[str, JsonValue] | None = Field(default=None, sa_type=JSON, nullable=True)

    @classmethod
    def letter(cls) -> str:
        return "k"


class Trial(Row, table=True):
    """The latest try at one attempt. Once it has a score, only a regrade changes it."""

    __tablename__ = "trials"
    __table_args__ = (UniqueConstraint("experiment_id", "split", "task_id", "attempt", name="one_trial"),)

    experiment_id: int = Field(foreign_key="experiments.id")
    split: Split = Field(sa_type=String)
    task_id: str
    attempt: int
    task_digest: str = Field(index=True)
    unit: str | None = None
    seen_before: bool = Field(default=False, sa_column_kwargs={"server_default": false()})
    """`unit` and `seen_before` are copied from the task."""
    score: float | None = None
    fault: Fault | None = Field(default=None, sa_type=String)
    answer: str | None = None
    feedback: str | None = None
    seconds: float | None = None
    latency: float | None = None
    """`seconds` without vero's own queues and retries, and with reused calls at their recorded time."""
    startup: float | None = None
    """The part of `seconds` before the agent first connected to the gateway. None if it never did."""
    capped: bool = False
    truncated: bool = Field(default=False, sa_column_kwargs={"server_default": false()})
    """A reply to the agent ended at the agent's own limit on output, or the model's."""
    slow_model: bool = Field(default=False, sa_column_kwargs={"server_default": false()})
    """The agent ended while it waited on a call that the provider answered later."""
    start: str | None = None
    """How the agent was started: cold, partly warm or warm."""
    contaminated: bool = False
    tampered: bool = False
    """The agent changed what runs the tests. The change was undone before they ran."""
    metrics: dict[str, JsonValue] = Field(default_factory=dict, sa_type=JSON)
    artifact: str
    """The name of its `TrialRecord` in the artifact store."""
    run: str
    """Equals `Call.run` for the calls that made this output, and not for those of earlier, lost tries."""
    copied_from: int | None = None
    """The experiment that really ran it, if `--only-missing` reused it."""
    labels: dict[str, JsonValue] | None = Field(default=None, sa_type=JSON, nullable=True)
    """The task's short columns, for scores by category. None if an earlier release ran it."""


class PastGrade(Row, table=True):
    """A grade that a regrade replaced."""

    __tablename__ = "past_grades"

    trial_id: int = Field(foreign_key="trials.id", index=True)
    scorer: str
    score: float | None
    feedback: str | None
    artifact: str


class Call(Row, table=True):
    """One model request. It is stored before it is sent, so that a crash loses no spend."""

    __tablename__ = "calls"
    __table_args__ = (Index("calls_of_trial", "experiment_id", "task_id"),)

    campaign_id: int | None = Field(default=None, foreign_key="campaigns.id", index=True)
    experiment_id: int | None = Field(default=None, foreign_key="experiments.id")
    split: Split | None = Field(default=None, sa_type=String)
    task_id: str | None = None
    attempt: int | None = None
    run: str = Field(index=True)
    role: Role = Field(sa_type=String)
    model: str
    status: int | None = None
    """The HTTP status that the caller got; None while in flight, or if vero died first."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    """What the call costs, whether paid now or reused; None if the price is unknown."""
    room_usd: float | None = None
    """The most that its prompt could cost, which must be left under a cap for it to be sent."""
    estimated: bool = False
    reused: bool = False
    reuse_key: str | None = Field(default=None, index=True)
    effort_applied: bool | None = None
    seconds: float | None = None
    artifact: str | None = None
    """The name of its `Exchange` in the artifact store."""
    member: str | None = None
    """For the call of an optimizer that is one of several, its name."""


class Account(Row, table=True):
    """One cap and how much of it is used, in whole units (nanodollars, milliseconds) so that sums are exact."""

    __tablename__ = "accounts"
    __table_args__ = (UniqueConstraint("owner", "resource", "split", name="one_account"),)

    owner: str
    resource: str
    split: str = ""
    cap: int = Field(sa_type=BigInteger)
    used: int = Field(default=0, sa_type=BigInteger)
    reserve: int = Field(default=0, sa_type=BigInteger)
    """The part of the cap that only final scoring may spend."""
    counted_until: float = 0.0
    """For seconds: the moment up to which they are counted, so that work side by side counts once."""


class Step(Row, table=True):
    """One step of an optimizer's trajectory."""

    __tablename__ = "steps"

    campaign_id: int = Field(foreign_key="campaigns.id", index=True)
    kind: str
    title: str
    commit: str | None = None
    artifact: str | None = None
    """The step's whole content, as JSON."""
    member: str | None = None
    round: int | None = None
    """In a campaign with several optimizers: whose step it is, and in which round."""


class Note(Row, table=True):
    """A person's feedback on a trial."""

    __tablename__ = "notes"

    trial_id: int = Field(foreign_key="trials.id", index=True)
    rating: int | None = None
    text: str


class DeletedJob(Row, table=True):
    """What outlives `vero delete`: the id, which no later job gets, and which tasks an experiment exposed."""

    __tablename__ = "deleted_jobs"

    kind: str
    """The name of the job's table."""
    job_id: int
    uid: str
    task_digests: list[str] = Field(default_factory=list, sa_type=JSON)
    verdict: str | None = None
    """The same for all the experiments from which one verdict was drawn."""
