"""Writes bypass SQLAlchemy on SQLite, and not on PostgreSQL. Both must store the same, in a transaction or alone."""

import contextlib

import pytest

from tests.support import make_agent, make_suite
from vero.engine.plan import make_plan
from vero.records.progress import SILENT
from vero.records.settings import RunSettings
from vero.system.errors import VeroError


@pytest.fixture(params=["alone", "in a transaction"])
def writing(request, either_store):
    return contextlib.nullcontext if request.param == "alone" else either_store.transaction


def test_rows_keep_their_values_and_only_an_unscored_try_is_replaced(either_store, writing, tmp_path):
    store = either_store
    agent, suite = make_agent(tmp_path / "agent", "print(1)"), make_suite(tmp_path / "tasks.jsonl", 1, 1, 1)
    wanted = make_plan(store, str(agent), str(suite), RunSettings(), SILENT).experiment("all")
    with writing():
        store.experiments.add(wanted)
        store.experiments.update(wanted.id, task_ids=["é'"], complete=True, agent=None)
    changed = {"task_ids": ["é'"], "complete": True, "agent": None}
    assert store.experiments.get(wanted.id).model_dump() == wanted.model_dump() | changed

    trial = {"experiment_id": wanted.id, "split": "train", "task_id": "?", "attempt": 1, "task_digest": "d"}
    with writing():
        tries = [
            store.trials.record({**trial, "artifact": "a", "run": "1", "fault": "provider", "capped": True}),
            store.trials.record({**trial, "artifact": "b", "run": "2", "score": 0.0, "metrics": {"n": [1]}}),
            store.trials.record({**trial, "artifact": "c", "run": "3", "score": 1.0}),
        ]
    (kept,) = store.trials.find()
    assert tries == [True, True, False]
    assert (kept.run, kept.score, kept.fault, kept.capped, kept.metrics) == ("2", 0, None, False, {"n": [1]})
    assert kept.created_at >= wanted.created_at

    with pytest.raises(VeroError, match="What was recorded before is safe"), writing():
        store.trials.record({**trial, "experiment_id": 99, "artifact": "d", "run": "4"})


@pytest.mark.parametrize("reads", [False, True])
def test_transaction_is_all_or_nothing_whether_or_not_it_also_reads(either_store, reads):
    store = either_store

    def add(*owners):
        with store.transaction():
            for owner in owners:
                store.accounts.insert({"owner": owner, "resource": "dollars", "cap": 1})
                assert not reads or store.accounts.one(owner=owner)

    add("e1", "e2")
    with pytest.raises(VeroError):
        add("e3", "e4", "e1")
    add("e5")
    assert [account.owner for account in store.accounts.find()] == ["e1", "e2", "e5"]
