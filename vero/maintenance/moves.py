"""Updates the stored paths of a project whose folder was moved, renamed or copied."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vero.drivers.protocol import PROGRAM
from vero.maintenance.worktrees import worktrees_of
from vero.records.agent import Snapshot
from vero.records.team import Team
from vero.store.notices import add_notices
from vero.store.store import Store
from vero.store.tables import Study
from vero.studies.grid import Cell, Setting
from vero.studies.state import StudyState, agent_key, suite_key, transfer_key

MOVED = "The project's folder was moved, and vero updated the stored paths of its suite and agent."


@dataclass(frozen=True)
class Move:
    old: Path
    new: Path

    def path(self, text: str) -> str:
        """Where it is now. A path outside the project follows only if a folder around both was moved."""
        if not (path := Path(text)).is_absolute():
            return text
        moved = os.path.normpath(self.new / os.path.relpath(path, self.old))
        was_left, arrived = os.access(path, os.F_OK), os.access(moved, os.F_OK)
        if path.is_relative_to(self.old):
            return text if was_left and not arrived else moved
        return moved if arrived and not was_left else text

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        folder = snapshot.folder and Path(self.path(str(snapshot.folder)))
        return snapshot.model_copy(update={"folder": folder})

    def optimizer(self, value: Any, key: str = "") -> Any:
        """The JSON of an optimizer, whose paths `with_absolute_paths` made absolute."""
        if isinstance(value, dict):
            return {name: self.optimizer(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.optimizer(item, key) for item in value]
        if isinstance(value, str) and key == "command" and (found := PROGRAM.match(value)):
            script = found["word"].strip("'\"")
            word = found["word"] if self.path(script) == script else shlex.quote(self.path(script))
            return value[: found.start("word")] + word + value[found.end() :]
        is_path = isinstance(value, str) and key in ("source", "template", "client", "mounts")
        return self.path(value) if is_path else value

    def setting(self, setting: Setting) -> Setting:
        return setting.model_copy(update={"suite": self.path(setting.suite)})

    def cell(self, cell: Cell) -> Cell:
        values = cell.model_dump(mode="json", exclude_unset=True)
        moved = Cell.model_validate(values | {"optimizer": self.optimizer(values["optimizer"])}).model_copy(
            update={
                "agent": self.path(cell.agent),
                "setting": self.setting(cell.setting),
                "transfers": tuple(map(self.setting, cell.transfers)),
            }
        )
        return moved.with_key()


def follow_move(store: Store) -> None:
    """Safe to repeat, since the new place is recorded last."""
    home = store.home
    worktrees = [
        worktree
        for campaign in (store.campaigns.find() if (home.state / "worktrees").is_dir() else ())
        for worktree in worktrees_of(store, campaign)
        if worktree.folder.is_dir()
    ]
    with store.transaction():
        old = home.last_root() or next(filter(None, (each.last_root() for each in worktrees)), home.root)
        # A team's rows stay with the folder that made them, as long as it is there.
        if old != home.root and (store.database.sqlite or not (old / home.state.name).exists()):
            _update_jobs(store, Move(old, home.root))
    for worktree in worktrees if old != home.root else ():
        worktree.link()
    home.record_root()


def _update_jobs(store: Store, move: Move) -> None:
    for row in store.experiments.columns("id", "suite_source", "snapshot"):
        source, snapshot = move.path(row.suite_source), move.snapshot(row.snapshot)
        if (source, snapshot) != (row.suite_source, row.snapshot):
            store.experiments.update(row.id, suite_source=source, snapshot=snapshot)
    for campaign in store.campaigns.find():
        moved = {
            "suite_source": move.path(campaign.suite_source),
            "baseline": move.snapshot(campaign.baseline),
            "optimizer": move.optimizer(campaign.optimizer),
            "team": campaign.team and Team.model_validate(move.optimizer(campaign.team.model_dump())),
        }
        if origin := campaign.origin:
            moved["origin"] = origin.model_copy(
                update={"first_baseline": move.snapshot(origin.first_baseline)}
            )
        if changed := {name: value for name, value in moved.items() if value != getattr(campaign, name)}:
            store.campaigns.update(campaign.id, **changed)
            if campaign.state != "closed":
                add_notices(store.campaigns, campaign.id, [MOVED])
    for study in store.studies.find():
        if study.plan:
            _update_study(store, study, move)


def _update_study(store: Store, study: Study, move: Move) -> None:
    """Its keys are digests of paths. With the old ones, a study that is run again would pay for every cell twice."""
    state = StudyState.of(study)
    cells = [(cell, move.cell(cell)) for cell in state.grid.cells]
    settings = {
        old.key: (old, move.setting(old)) for cell, _ in cells for old in (cell.setting, *cell.transfers)
    }.values()
    keys = {old.key: new.key for old, new in cells}
    keys |= {agent_key(old): agent_key(new) for old, new in cells}
    keys |= {suite_key(old): suite_key(new) for old, new in settings}
    campaigns, experiments = (
        store.campaigns.find(study_id=study.id),
        store.experiments.find(study_id=study.id),
    )
    transferred = {each.snapshot.tree for each in experiments if not each.campaign_id}
    keys |= {
        transfer_key(campaign, tree, old): transfer_key(campaign, tree, new)
        for campaign in {each.inputs["command"]: each for each in campaigns}.values()
        for tree in transferred
        for old, new in settings
    }
    for table, jobs in ((store.campaigns, campaigns), (store.experiments, experiments)):
        for job in jobs:
            if job.cell in keys:
                table.update(job.id, cell=keys[job.cell])
    grid = {"source": move.path(state.grid.source), "cells": tuple(new for _, new in cells)}
    agents = {
        keys.get(key, key): agent.model_copy(update={"snapshot": move.snapshot(agent.snapshot)})
        for key, agent in state.agents.items()
    }
    state.model_copy(
        update={
            "grid": state.grid.model_copy(update=grid),
            "agents": agents,
            "suites": {keys.get(key, key): content for key, content in state.suites.items()},
            "stints": {keys.get(key, key): timing for key, timing in state.stints.items()},
        }
    ).save(store, study)
