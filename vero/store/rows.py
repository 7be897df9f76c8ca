"""Queries and writes: those that suit any table, and those for jobs, trials and model calls."""

import re
import time
from collections.abc import Collection, Mapping
from copy import copy
from importlib import import_module
from typing import Any, Generic, Self, TypeVar

import sqlalchemy
from sqlalchemy import ColumnElement, bindparam, case, func, insert, update
from sqlmodel import col, select

from vero.records.call import ABANDONED, Rate, Spend
from vero.store.database import Database
from vero.store.tables import Call, DeletedJob, Job, Note, Row, Trial
from vero.system.errors import VeroError
from vero.system.processes import runner_name

AnyRow = TypeVar("AnyRow", bound=Row)
AnyJob = TypeVar("AnyJob", bound=Job)
Value = TypeVar("Value")

_MOST_IN_FILTER = 500


def batches(values: list[Value]) -> list[list[Value]]:
    """Parts that are each short enough for one filter, since a database limits a statement's parameters."""
    return [values[start : start + _MOST_IN_FILTER] for start in range(0, len(values), _MOST_IN_FILTER)]


class Rows(Generic[AnyRow]):
    """Keyword filters match a column to a value, to None, or to any of a list or set of values."""

    def __init__(self, database: Database, table: type[AnyRow]) -> None:
        self.database = database
        self.table = table
        # Built once, and run without the ORM's unit of work: every model call writes a row twice.
        self._names = tuple(table.model_fields)
        self._insert = insert(table)
        self._update = update(table).where(col(table.id) == bindparam("row_id"))
        self._marks: Mapping[str, Any] = {}
        self._scope: Mapping[str, Any] = {}

    def marked(self, hide_others: bool = False, **values: Any) -> Self:
        """The same table, in which each new row gets these values. With `hide_others`, queries filter on them."""
        rows = copy(self)
        rows._marks, rows._scope = values, values if hide_others else {}
        return rows

    def add(self, row: AnyRow) -> AnyRow:
        row.id = self.insert({name: getattr(row, name) for name in self._names if name != "id" or row.id})
        return row

    def insert(self, values: Mapping[str, Any]) -> int:
        """Adds a row without building its object, which costs as much as storing it. Returns its id."""
        return self.database.write(self._insert, {**values, **self._marks}).id

    def update(self, row_id: int, **values: Any) -> None:
        self.database.write(self._update, {**values, "row_id": row_id})

    def delete(self, **filters: Any) -> None:
        with self.database.transaction() as connection:
            connection.execute(sqlalchemy.delete(self.table).where(*self._match(filters)))

    def find(
        self, *, newest_first: bool = False, first: int | None = None, skip: int = 0, **filters: Any
    ) -> list[AnyRow]:
        order = col(self.table.id).desc() if newest_first else col(self.table.id)
        return self._all(
            select(self.table).where(*self._match(filters)).order_by(order).limit(first).offset(skip)
        )

    def one(self, **filters: Any) -> AnyRow | None:
        return next(iter(self.find(first=1, **filters)), None)

    def count(self, **filters: Any) -> int:
        return int(
            self.database.query(select(func.count()).select_from(self.table).where(*self._match(filters)))[0][
                0
            ]
        )

    def columns(self, *names: str, **filters: Any) -> list[Any]:
        """Named tuples of a few columns, many times cheaper than whole rows."""
        query = select(*(getattr(self.table, name) for name in names)).where(*self._match(filters))
        return self.database.query(query.order_by(col(self.table.id)))

    def distinct(self, name: str, **filters: Any) -> set[Any]:
        """The values of one column, without None."""
        query = select(getattr(self.table, name)).where(*self._match(filters)).distinct()
        return {value for (value,) in self.database.query(query)} - {None}

    def lock(self, **filters: Any) -> list[AnyRow]:
        """The rows as they are now, which no other process can change until this transaction ends."""
        query = select(self.table).where(*self._match(filters)).order_by(col(self.table.id))
        return self._all(query.with_for_update(key_share=True))

    def _all(self, query: Any) -> list[AnyRow]:
        with self.database.reading() as session:
            rows = list(session.exec(query))
            session.expunge_all()
        return rows

    def _match(self, filters: dict[str, Any]) -> list[ColumnElement[bool]]:
        return [
            getattr(self.table, name).in_(value)
            if isinstance(value, Collection) and not isinstance(value, str)
            else getattr(self.table, name) == value
            for name, value in {**self._scope, **filters}.items()
        ]


class Jobs(Rows[AnyJob]):
    """Experiments, campaigns or studies: rows with public ids, held by one runner at a time."""

    def __init__(self, database: Database, table: type[AnyJob], list_command: str) -> None:
        super().__init__(database, table)
        self._noun = table.__name__.lower().removesuffix("job")
        self._list_command = list_command

    def add(self, row: AnyJob) -> AnyJob:
        """SQLite would give it the id of a deleted job, if that was the highest."""
        if row.id or not self.database.sqlite:
            return super().add(row)
        deleted = select(func.max(DeletedJob.job_id)).where(DeletedJob.kind == self.table.__tablename__)
        with self.database.transaction():
            if highest := self.database.query(deleted)[0][0]:
                row.id = max(highest, self.database.query(select(func.max(self.table.id)))[0][0] or 0) + 1
            return super().add(row)

    def get(self, name: str | int) -> AnyJob:
        """The job with this row id, or this public id such as `e12`."""
        number = re.fullmatch(rf"{self.table.letter()}?([0-9]{{1,9}})", str(name).strip().lower())
        if number and (job := self.one(id=int(number[1]))):
            return job
        raise VeroError(f"There is no {self._noun} '{name}'. `{self._list_command}` lists them.", "not_found")

    def claim(self, job_id: int) -> bool:
        """Makes this process the job's runner, unless it has another live one."""
        with self.database.transaction():
            (job,) = self.lock(id=job_id)
            if job.runner == runner_name():
                return True
            if job.running:
                return False
            self.update(job_id, runner=runner_name(), heartbeat_at=time.time(), stop_requested=False)
        return True

    def beat(self, job_id: int) -> bool:
        """Tells other machines that this runner is alive. False if it has been asked to stop, or replaced."""
        with self.database.transaction():
            (job,) = self.lock(id=job_id)
            if job.runner != runner_name():
                return False
            self.update(job_id, heartbeat_at=time.time())
        return not job.stop_requested

    def hand_over(self, job_id: int, runner: str | None, **values: Any) -> None:
        """Gives a job that this process holds to another runner, or to none, and writes `values` with that."""
        with self.database.transaction():
            if self.lock(id=job_id, runner=runner_name()):
                self.update(job_id, runner=runner, **values)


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

    def scores(self, experiment_id: int, *more: str) -> list[Any]:
        """Each trial's `split`, `task_id`, `unit`, `score` and `contaminated`, and any `more` columns."""
        return self.columns(
            "split", "task_id", "unit", "score", "contaminated", *more, experiment_id=experiment_id
        )

    def scored(self, experiment_id: int) -> int:
        query = select(func.count(col(Trial.score))).where(Trial.experiment_id == experiment_id)
        return int(self.database.query(query)[0][0])

    def experiments_on(self, task_digests: list[str]) -> set[int]:
        """The experiments that ran any of these tasks."""
        query = sqlalchemy.select(col(Trial.experiment_id)).distinct()
        return {
            row[0]
            for batch in batches(task_digests)
            for row in self.database.query(query.where(col(Trial.task_digest).in_(batch)))
        }


class Notes(Rows[Note]):
    def with_trials(self, experiment_ids: Collection[int]) -> list[tuple[Note, Trial]]:
        """The notes on these experiments' trials, oldest first."""
        on = col(Note.trial_id) == Trial.id
        query = select(Note, Trial).join(Trial, on).where(col(Trial.experiment_id).in_(experiment_ids))
        rows: list[Any] = self._all(query.order_by(col(Note.id)))
        return [(note, trial) for note, trial in rows]


class Calls(Rows[Call]):
    def rate(self, experiment_ids: list[int]) -> Rate | None:
        """None if these experiments have no scored trial."""
        scored = (col(Trial.experiment_id).in_(experiment_ids), col(Trial.score).is_not(None))
        cost = col(Call.cost_usd)
        of_calls = sqlalchemy.select(
            func.count() - func.count(cost),
            func.sum(cost),
            func.sum(col(Call.input_tokens)),
            func.sum(col(Call.output_tokens)),
            func.max(cost + col(Call.room_usd)),
        ).join_from(Trial, Call, col(Call.run) == Trial.run)
        of_trials = sqlalchemy.select(func.count(), func.avg(col(Trial.seconds)))
        trials, seconds = self._totals(of_trials.where(*scored))
        unpriced, dollars, input_tokens, output_tokens, room = self._totals(of_calls.where(*scored))
        if not trials:
            return None
        return Rate(
            trials=trials,
            dollars=None if unpriced else dollars / trials,
            input_tokens=input_tokens / trials,
            output_tokens=output_tokens / trials,
            seconds=seconds,
            room=room,
        )

    def usage_by_trial(self, experiment_id: int) -> list[Any]:
        """Each scored trial's times, and the number and cost of its agent's calls.

        Calls that failed, or that vero cut short and sent again, are not the agent's doing and are left out.
        """
        cost = col(Call.cost_usd)
        own = (
            (col(Call.run) == Trial.run)
            & (col(Call.role) == "agent")
            & col(Call.status).in_((200, ABANDONED))
        )
        query = (
            sqlalchemy.select(
                *(getattr(Trial, name) for name in ("split", "task_id", "seconds", "latency")),
                func.count(col(Call.id)).label("calls"),
                func.count(cost).label("priced"),
                func.sum(cost).label("dollars"),
            )
            .join_from(Trial, Call, own, isouter=True)
            .where(col(Trial.experiment_id) == experiment_id, col(Trial.score).is_not(None))
        )
        return self.database.query(query.group_by(col(Trial.id)))

    def spend(self, **filters: Any) -> Spend:
        reused, cost = col(Call.reused), col(Call.cost_usd)
        query = sqlalchemy.select(
            func.count(),
            func.count(cost),
            func.sum(case((reused, 1), else_=0)),
            func.sum(case((col(Call.estimated), 1), else_=0)),
            func.sum(col(Call.input_tokens)),
            func.sum(col(Call.output_tokens)),
            func.sum(case((reused, 0.0), else_=cost)),
            func.sum(cost),
        ).where(*self._match(filters))
        calls, priced, reused_calls, estimates, input_tokens, output_tokens, paid, worth = self._totals(query)
        return Spend(
            calls=calls,
            reused_calls=reused_calls,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost_usd=round(paid, 9) if priced == calls else None,
            cost_without_reuse_usd=round(worth, 9) if priced == calls else None,
            estimated=estimates > 0,
        )

    def spend_by_model(self, **filters: Any) -> dict[str, Spend]:
        models = self.database.query(
            sqlalchemy.select(col(Call.model)).where(*self._match(filters)).distinct()
        )
        return {model: self.spend(**filters, model=model) for (model,) in sorted(models)}

    def _totals(self, query: Any) -> list[Any]:
        return [total or 0 for total in self.database.query(query)[0]]
