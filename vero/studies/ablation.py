"""What helped: scores a campaign's winner without each of its changes in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal

from pydantic import Field

from vero.analysis.caveats import Caveat
from vero.analysis.edits import Label, label_edit
from vero.analysis.statistics import Interval, Verdict
from vero.analysis.summary import is_synthetic
from vero.budget.ledger import Ledger
from vero.campaign.disclosure import ResultsView
from vero.campaign.evaluation import plan_of
from vero.engine.jobs import Stopped
from vero.engine.plan import Plan, bundle_of, check_plan, store_run
from vero.engine.runner import run_experiment
from vero.engine.startup import CannotStart, start_failure
from vero.records.agent import Snapshot
from vero.records.call import Payer
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.records.settings import BudgetLimit
from vero.records.stop_reason import StopReason
from vero.records.suite import Suite
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment
from vero.studies.state import winning_pair
from vero.system.errors import VeroError
from vero.versioning.files import LINK, File, Files, changed_paths
from vero.versioning.mirror import Mirror

Grain = Literal["hunk", "file"]

_SHOWN = 80


@dataclass(frozen=True)
class Revert:
    file: str
    line: int | None
    """Where the change starts in the later file. None if it is the whole file."""
    change: str
    files: Files
    """The later commit without this change."""


def reverts_of(before: Files, after: Files, grain: Grain) -> Iterator[Revert]:
    """A hunk is a run of changed lines. A file that is new, deleted or not text is one change."""
    for path in changed_paths(before, after):
        old, new = before.get(path), after.get(path)
        if (
            grain == "hunk"
            and old
            and new
            and old.mode == new.mode != LINK
            and b"\0" not in old.content + new.content
        ):
            for line, change, content in _hunks(old.content, new.content):
                yield Revert(path, line, change, after | {path: File(content, new.mode)})
        else:
            # A path may have been a file on one side and a folder on the other.
            rest = {
                p: f
                for p, f in after.items()
                if not (f"{p}/".startswith(f"{path}/") or path.startswith(f"{p}/"))
            }
            change = "edited" if old and new else "added" if new else "deleted"
            yield Revert(path, None, f"The file was {change}", rest | ({path: old} if old else {}))


def _hunks(before: bytes, after: bytes) -> Iterator[tuple[int, str, bytes]]:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            sign, lines = ("+", new[start:end]) if end > start else ("-", old[old_start:old_end])
            first = next((line for line in lines if line.strip()), b"").decode(errors="replace").strip()
            more = f" ({len(lines)} lines)" if len(lines) > 1 else ""
            yield (
                start + 1,
                f"{sign} {first[:_SHOWN]}{more}",
                b"".join(new[:start] + old[old_start:old_end] + new[end:]),
            )


MAX_CHANGES = 40
_NO_CAPS = dict.fromkeys(("max_cost", "max_trials", "max_tokens", "max_time"))
ABLATION_OF = "the ablation of "
_NO_CAP = 1e9


class Contribution(Frozen):
    """The winner minus the winner without one change, on test. Figures are null unless it is `scored`."""

    file: str
    line: int | None
    change: str
    edits: list[Label]
    status: Literal["scored", "cannot_start", "incomplete", "not_run"] = "not_run"
    reason: str | None = None
    experiment: str | None = None
    contribution: float | None = None
    interval: Interval | None = None
    verdict: Verdict | None = None
    trusted: bool | None = None
    caveats: list[Caveat] = Field(default_factory=list)
    stale: list[str] | None = None
    """Inputs that differ between its run and the winner's, and may account for the contribution."""
    crashes: int | None = None
    """Trials that ended in a fault of the agent's, beyond the winner's own. The change may be needed by another."""
    added_cost_usd: float | None = None
    """What the change adds to the cost of one trial, with reused calls at their price."""
    added_seconds: float | None = None


class Ablation(Frozen):
    campaign: str
    winner: str
    score: float | None
    """The winner's, on test."""
    trials: int
    """For each change."""
    synthetic: bool
    cost_usd: float | None
    """Of all the ablations of this campaign."""
    changes: list[Contribution]


async def ablate(
    store: Store, campaign: Campaign, grain: Grain, max_cost: float | None, dry_run: bool, progress: Progress
) -> Ablation:
    """Safe to repeat: a revert that has been scored is not run again."""
    if campaign.state != "closed" or not campaign.winner:
        fix = (
            f"Finish it first: `vero campaign finish {campaign.name}`."
            if campaign.state != "closed"
            else "It was abandoned."
        )
        raise VeroError(f"{campaign.name} has no winner to ablate. {fix}", "no_winner")
    mirror, (baseline, winner) = Mirror(store.home), winning_pair(store, campaign)
    if not winner.complete:
        raise VeroError(f"The winner of {campaign.name} has no test score to compare with.", "no_winner")
    files = mirror.files(winner.commit)
    reverts = list(islice(reverts_of(mirror.files(baseline.commit), files, grain), MAX_CHANGES + 1))
    if len(reverts) > MAX_CHANGES:
        fix = " Use --by file." if grain == "hunk" else ""
        raise VeroError(
            f"The winner of {campaign.name} is past the limit of {MAX_CHANGES} changes.{fix}",
            "too_many_changes",
        )
    prompts = [resource.file for resource in campaign.agent.resources.values()]
    rows = [
        Contribution(file=r.file, line=r.line, change=r.change, edits=label_edit(r.files, files, prompts))
        for r in reverts
    ]
    if reverts and not dry_run:
        run = _Run(
            store, campaign, await _checked_plan(store, campaign, max_cost, progress), winner, progress
        )
        rows = [
            row.model_copy(update=await run.without(revert))
            for row, revert in zip(rows, reverts, strict=True)
        ]
    return Ablation(
        campaign=campaign.name,
        winner=winner.commit,
        score=winner.tally.score if winner.tally else None,
        trials=winner.total,
        synthetic=is_synthetic(campaign.settings),
        cost_usd=_spent(store, campaign),
        changes=rows,
    )


def ablation_owner(campaign: Campaign) -> str:
    """Names the ledger account, and marks the experiments."""
    return f"{ABLATION_OF}{campaign.name}"


def _spent(store: Store, campaign: Campaign) -> float | None:
    own = [row.id for row in store.experiments.columns("id", cell=ablation_owner(campaign))]
    return store.calls.spend(experiment_id=own).cost_usd


async def _checked_plan(store: Store, campaign: Campaign, max_cost: float | None, progress: Progress) -> Plan:
    plan = plan_of(campaign)
    ResultsView(store).allow_run(plan.suite, "test", plan.settings.limit)
    settings = plan.settings.model_copy(update={**_NO_CAPS, "reuse_calls": False, "only_missing": False})
    capped = replace(plan, settings=settings.model_copy(update={"max_cost": max_cost}))
    await check_plan(store, capped, plan.tasks("test"), progress)
    if max_cost or Ledger(store).balances(ablation_owner(campaign)):
        cap = BudgetLimit(resource="dollars", amount=max_cost or _NO_CAP)
        Ledger(store).open(ablation_owner(campaign), cap, _spent(store, campaign) or 0)
    return replace(plan, settings=settings)


@dataclass(frozen=True)
class _Run:
    store: Store
    campaign: Campaign
    plan: Plan
    winner: Experiment
    progress: Progress

    async def without(self, revert: Revert) -> dict[str, object]:
        store, other = self.store, await self._score(revert)
        if other.reason == StopReason.STOPPED:
            raise Stopped(f"{other.name} was stopped. `vero ablate {self.campaign.name}` continues.")
        if not other.complete:
            status = "cannot_start" if other.reason in StopReason.REFUNDED else "incomplete"
            return {"experiment": other.name, "status": status, "reason": other.detail or other.reason}
        paired = ResultsView(store).compare(other, self.winner)
        kept, undone = (store.calls.rate([side.id]) for side in (self.winner, other))
        assert kept and undone
        crashes = [store.trials.count(experiment_id=side.id, fault="agent") for side in (other, self.winner)]
        return {
            "experiment": other.name,
            "status": "scored",
            "contribution": paired.difference,
            "interval": paired.interval,
            "verdict": paired.verdict,
            "trusted": paired.trusted,
            "caveats": paired.caveats,
            "stale": paired.stale,
            "crashes": max(0, crashes[0] - crashes[1]),
            "added_cost_usd": None
            if kept.dollars is None or undone.dollars is None
            else kept.dollars - undone.dollars,
            "added_seconds": kept.seconds - undone.seconds,
        }

    async def _score(self, revert: Revert) -> Experiment:
        store, mirror, owner = self.store, Mirror(self.store.home), ablation_owner(self.campaign)
        tree = mirror.write_tree(revert.files)
        known = store.experiments.find(campaign_id=self.campaign.id, split="test", complete=True)
        experiment = next(
            (e for e in known + store.experiments.find(cell=owner) if e.snapshot.tree == tree), None
        )
        if not experiment:
            where = f"{revert.file}:{revert.line}" if revert.line else revert.file
            message = f"The winner of {self.campaign.name} without {where}"
            snapshot = Snapshot(
                commit=mirror.commit(tree, self.winner.commit, message),
                tree=tree,
                name=self.winner.snapshot.name,
            )
            row = replace(self.plan, snapshot=snapshot).experiment(
                "test", cell=owner, message=message, payer=Payer(owners=(owner,))
            )
            experiment = store_run(store, row)
        if experiment.complete:
            return experiment

        async def preflight(suite: Suite) -> None:
            agent = bundle_of(store, experiment.snapshot, experiment.agent)
            assert agent
            if log := await start_failure(
                agent, suite.select("train")[0], experiment.settings, experiment.uid
            ):
                raise CannotStart(log)

        return await run_experiment(store, experiment.id, self.progress, self.plan.suite, preflight=preflight)
