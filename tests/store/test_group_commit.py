import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from vero.store.group_commit import GroupCommit
from vero.system.errors import StoreError


def add(store, name):
    return store.calls.insert({"run": name, "role": "agent", "model": "m"})


def committed(store):
    """As another process sees it."""
    with closing(sqlite3.connect(store.home.database)) as connection:
        return [run for (run,) in connection.execute("SELECT run FROM calls ORDER BY id")]


async def test_writes_of_one_turn_commit_together_before_any_caller_goes_on(store):
    group, during = GroupCommit(store), []

    async def caller(name):
        row_id = await group.write(lambda: during.extend(committed(store)) or add(store, name))
        return store.calls.one(id=row_id).run, committed(store)

    assert await asyncio.gather(*map(caller, "abc")) == [(name, ["a", "b", "c"]) for name in "abc"]
    assert during == []


@pytest.mark.parametrize("error", [KeyError, StoreError])
async def test_write_that_raises_is_rolled_back_and_harms_no_other(either_store, error):
    store, group = either_store, GroupCommit(either_store)

    def write(name):
        add(store, name)
        if (name, error) == ("b", StoreError):
            add(store, None)
        return {"a": 1, "c": 3}[name]

    writes = (group.write(partial(write, name)) for name in "abc")
    first, second, third = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, type(second), third) == (1, error, 3)
    assert [call.run for call in store.calls.find()] == ["a", "c"]


async def test_no_write_runs_twice_after_a_commit_failed(store):
    group, ran = GroupCommit(store), []

    def write(name):
        ran.append(name)
        with store.database.transaction() as connection:
            connection.exec_driver_sql("PRAGMA defer_foreign_keys=ON")
        store.calls.update(add(store, name), experiment_id=99)

    errors = await asyncio.gather(
        *(group.write(partial(write, name)) for name in "ab"), return_exceptions=True
    )
    assert [type(error) for error in errors] == [StoreError] * 2
    assert (ran, committed(store)) == (["a", "b"], [])


async def cancel_while_it_waits(store, name, undone):
    writing = asyncio.create_task(GroupCommit(store).write(partial(add, store, name), undone.append))
    await asyncio.sleep(0)
    writing.cancel()
    await asyncio.wait([writing])
    return writing


async def test_cancelled_caller_undoes_what_was_committed(store):
    assert (await cancel_while_it_waits(store, "a", undone := [])).cancelled()
    assert undone == [call.id for call in store.calls.find()] == [1]


async def test_cancelled_caller_still_hears_that_the_store_failed(store):
    writing = await cancel_while_it_waits(store, None, undone := [])
    assert (type(writing.exception()), undone) == (StoreError, [])
