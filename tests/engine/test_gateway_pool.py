"""The processes that serve model calls under Ray, reached as a node reaches them, but without Ray."""

import asyncio
import os
from contextlib import asynccontextmanager

import psutil
import pytest

from tests.support import make_agent, make_suite
from vero.budget.ledger import Ledger, OverBudget
from vero.engine.executor import WorkerLost
from vero.engine.plan import make_plan
from vero.engine.ray.gateway_pool import TRIALS_PER_PROCESS, open_pool
from vero.engine.ray.relay import Relay, RemoteGatewayClient
from vero.gateway.gateway import Gateway
from vero.records.call import Exchange, Grant, Payer
from vero.records.progress import SILENT, Progress
from vero.records.settings import BudgetLimit, RunSettings
from vero.suites.protocol import Needs
from vero.system.errors import VeroError

SETTINGS = RunSettings(model="openai/test", price=(0, 1000), env=("SHOP_LOGIN",))
CHAT = {"messages": [{"role": "user", "content": "21"}], "max_tokens": 100}


class Heard(Progress, list):
    say = list.append


@pytest.fixture
def grant(store, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setenv("SHOP_LOGIN", "open-sesame-please")
    agent, suite = make_agent(tmp_path / "agent", "print(1)"), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)
    plan = make_plan(store, str(agent), str(suite), RunSettings(), SILENT)
    experiment = store.experiments.add(plan.experiment("all"))
    return Grant(model=SETTINGS.agent_model, experiment=experiment.id, payer=Payer(owners=("e1",)))


@asynccontextmanager
async def two_processes(store, progress=SILENT):
    before = set(psutil.Process().children())
    async with (
        Gateway(store) as gateway,
        open_pool(
            gateway, store, progress, "127.0.0.1", SETTINGS, Needs(), True, 2 * TRIALS_PER_PROCESS
        ) as pool,
    ):
        processes = set(psutil.Process().children()) - before
        yield pool, processes
    assert len(processes) == 2 and not any(process.is_running() for process in processes)


async def test_processes_share_one_budget_and_calls_do_not_pass_through_the_driver(store, provider, grant):
    # The worst case of one call fits, and that of two does not.
    Ledger(store).open("e1", BudgetLimit(resource="dollars", amount=0.11))
    provider.latency, heard, relay = 0.5, Heard(), Relay("127.0.0.1")
    secret = {"role": "system", "content": "open-sesame-please"}
    async with two_processes(store, heard) as (pool, _):
        async with pool.issue(grant) as first, pool.issue(grant) as second:
            assert first.ticket.port != second.ticket.port
            with relay.admit(first, []) as one, relay.admit(second, []) as other:
                await relay.close()
                nodes = [RemoteGatewayClient(ticket) for ticket in (one, other)]
                request = {**CHAT, "messages": [secret, *CHAT["messages"]], "unknown": 1}
                replies = await asyncio.gather(*(node.ask("agent", request) for node in nodes))
            assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["42", "42"]
            assert provider.peak == 1 and [sent["max_tokens"] for sent in provider.requests] == [100, 100]
            assert Ledger(store).balances("e1")[0].used == pytest.approx(store.calls.spend().cost_usd)
            Ledger(store).open("e1", BudgetLimit(resource="dollars", amount=0))
            with pytest.raises(OverBudget):
                await nodes[0].ask("agent", CHAT)
        with pytest.raises(WorkerLost, match="no longer valid"):
            await nodes[0].ask("agent", CHAT)
        assert isinstance(pool.halted, OverBudget) and pool.halted.balance.resource == "dollars"
    assert {call.run for call in store.calls.find()} == {first.run, second.run}
    assert (
        store.artifacts.get(store.calls.one().artifact, Exchange).request["messages"][0]["content"]
        == "[redacted]"
    )
    assert heard == ["Notice: Left out `unknown`, which vero does not pass on."]


async def test_trial_learns_that_it_was_capped_and_none_is_recorded_once_a_process_dies(store, grant):
    async with two_processes(store) as (pool, processes):
        async with pool.issue(grant.model_copy(update={"max_cost": 0.001})) as session:
            with pytest.raises(OverBudget):
                await session.ask("agent", CHAT)
        assert session.capped and not pool.halted and pool.capacity(100) == 100
        with pytest.raises(VeroError, match="ended early"):
            async with pool.issue(grant), pool.issue(grant):
                next(iter(processes)).kill()
        assert pool.halted.code == "crashed"
