"""Trials: each recorded once, and counted without being loaded."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from sqlalchemy import func
from sqlmodel import col, select

from vero.store.database import Database
from vero.store.rows import Rows
from vero.store.tables import Trial

KEY = ("experiment_id", "split", "task_id", "attempt")


class Trials(Rows[Trial]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, Trial)
        insert = import_module(f"sqlalchemy.dialects.{database.engine.dialect.name}").insert(Trial).inline()
        latest = {name: insert.excluded[name] for name in Trial.model_fields if name != "id"}
        self._record = insert.on_conflict_do_update(
            index_elements=KEY, set_=latest, where=col(Trial.score).is_(None)
        ).execution_options(preserve_rowcount=True)

    def record(self, values: Mapping[str, Any]) -> bool:
        """Stores a try in place of an unscored one. False if the attempt has its score already."""
        return self.database.write(self._record, values).rows > 0

    def scored(self, experiment_id: int) -> int:
        query = select(func.count(col(Trial.score))).where(Trial.experiment_id == experiment_id)
        with self.database.reading() as session:
            return session.exec(query).one()

    def experiments_on(self, task_digests: list[str]) -> set[int]:
        """The experiments that ran any of these tasks."""
        found: set[int] = set()
        with self.database.reading() as session:
            for start in range(0, len(task_digests), 500):
                among = col(Trial.task_digest).in_(task_digests[start : start + 500])
                found.update(session.exec(select(Trial.experiment_id).where(among).distinct()))
        return found
