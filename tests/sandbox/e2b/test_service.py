"""The account's limits, the network, and what is left to pay for."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest
from e2b import AsyncSandbox

import vero as harness
from tests.containers import eventually, shell_agent
from tests.support import make_suite
from vero import api
from vero.records.settings import Limits
from vero.sandbox.e2b import connection, service
from vero.sandbox.protocol import BoxSpec, Command
from vero.sandbox.registry import choose_sandbox
from vero.system.errors import SandboxError

SPEC = BoxSpec("test")
REFUSED = ("POST", "/v2/sandboxes", 429)


async def run(sandbox, script, spec=SPEC):
    async with sandbox.open(spec) as box:
        return await box.run(Command(script, 120))


def test_agent_reaches_the_gateway(e2b, provider, tmp_path):
    agent, suite = "minimal", make_suite(tmp_path / "suite.jsonl")
    result = harness.run(agent, suite, model="openai/test", sandbox="e2b", limit=2)
    assert (result.status, result.score) == ("complete", 1)
    assert not e2b.sandboxes


async def test_network_is_closed_until_it_is_asked_for_and_no_port_is_public(sandbox, e2b):
    async with sandbox.open(SPEC) as box:
        [machine] = e2b.sandboxes.values()
        states = [machine.internet]
        for network in (True, False):
            await box.connect(network)
            states.append(machine.internet)
    assert states == [False, True, False]
    assert machine.request["network"] == {"allowPublicTraffic": False}


async def test_every_byte_travels_unchanged(sandbox):
    data = os.urandom(3_000_000)
    async with sandbox.open(BoxSpec("test", limits=Limits(output_bytes=len(data)))) as box:
        assert (await box.run(Command("cat", 120, stdin=data))).stdout == data


async def test_trials_wait_their_turn_under_the_accounts_limits(sandbox, e2b, monkeypatch):
    await run(sandbox, "true")
    monkeypatch.setattr(service, "PATIENCE_SECONDS", 1.5)
    e2b.plan.sandboxes, e2b.plan.seconds_between_starts = 2, 0.2
    outcomes = await asyncio.gather(*(run(sandbox, f"sleep 2; echo {n}") for n in range(3)))
    assert [outcome.stdout for outcome in outcomes] == [b"0\n", b"1\n", b"2\n"]
    assert e2b.answered[REFUSED]


async def test_trial_that_waits_for_its_own_sandbox_to_end_gives_up(sandbox, e2b, monkeypatch):
    monkeypatch.setattr(service, "PATIENCE_SECONDS", 0.1)
    e2b.plan.sandboxes = 1
    async with sandbox.open(SPEC):
        with pytest.raises(SandboxError, match="Lower --concurrency"):
            await run(sandbox, "true")


async def test_sandbox_outlives_its_first_lease(sandbox, e2b, monkeypatch):
    monkeypatch.setattr(service, "_RENEWALS", 600)
    async with sandbox.open(SPEC):
        [machine] = e2b.sandboxes.values()
        first = machine.ends
        await asyncio.to_thread(eventually, lambda: machine.ends > first)
        assert machine.ends - machine.started < 2 * service.LEASE_SECONDS


@pytest.mark.parametrize(
    ("lifetime", "cause"), [(3500, "stopped from outside"), (0, "limit a sandbox's life")]
)
async def test_sandbox_that_e2b_ends_is_no_fault_of_the_commands(sandbox, e2b, monkeypatch, lifetime, cause):
    monkeypatch.setattr(connection, "_SHORTEST_LIFETIME", lifetime)
    async with sandbox.open(SPEC) as box:
        [machine] = e2b.sandboxes.values()
        running = asyncio.create_task(box.run(Command("touch /tmp/up; sleep 600", 600)))
        await asyncio.to_thread(eventually, machine.machine.path("tmp/up").exists)
        machine.ends = 1
        with pytest.raises(SandboxError, match=cause) as failure:
            await running
    assert type(failure.value) is SandboxError


async def test_disk_that_is_smaller_than_the_limit_is_no_fault_of_the_commands(sandbox, e2b):
    e2b.plan.disk_mb = 32
    with pytest.raises(SandboxError, match="Lower --disk"):
        await run(sandbox, "cat /dev/zero > file")


async def test_cancelled_start_leaves_no_sandbox(sandbox, e2b):
    starting = asyncio.create_task(run(sandbox, "sleep 600"))
    while not e2b.sandboxes:
        await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    assert not e2b.sandboxes


@pytest.mark.parametrize(("key", "cause"), [("", "E2B_API_KEY is not set"), ("e2b_wrong", "refused the key")])
async def test_missing_or_wrong_key_is_named(e2b, monkeypatch, key, cause):
    monkeypatch.setenv("E2B_API_KEY", key)
    with pytest.raises(SandboxError, match=cause):
        await choose_sandbox("e2b", needs_image=False)


@pytest.mark.parametrize("power_cut", [False, True])
def test_killed_run_leaves_nothing_running(e2b, tmp_path, power_cut):
    agent, suite = shell_agent(tmp_path / "agent", "sleep 600"), make_suite(tmp_path / "suite.jsonl")
    flags = ["--agent", agent, "--suite", suite, "--sandbox", "e2b", "--limit", "3", "--concurrency", "3"]
    with subprocess.Popen(
        [sys.executable, "-m", "vero", "run", *flags], stderr=subprocess.DEVNULL
    ) as process:
        try:
            eventually(
                lambda: sum(bool(it.processes) for it in [*e2b.sandboxes.values()]) == 3 or process.poll()
            )
            assert api.maintenance.collect_garbage(False).removed["sandboxes"] == 0
            assert len(e2b.sandboxes) == 3
            for watcher in psutil.Process(process.pid).children() if power_cut else ():
                watcher.send_signal(signal.SIGKILL)
        finally:
            process.kill()
    if power_cut:
        assert api.maintenance.collect_garbage(False).removed["sandboxes"] == 3
    eventually(lambda: e2b.answered["DELETE", "/sandboxes/{sandboxID}", 204] == 3)
    assert not e2b.sandboxes


def test_gc_leaves_e2b_alone_until_it_has_been_used(e2b):
    api.maintenance.collect_garbage(False)
    assert not e2b.answered


async def test_gc_deletes_veros_templates_and_no_others_once_none_is_in_use(sandbox, e2b, monkeypatch):
    async with sandbox.open(SPEC):
        with pytest.raises(harness.VeroError, match="A run is using E2B"):
            await asyncio.to_thread(api.maintenance.collect_garbage, True)
    ours = len(e2b.tags)
    monkeypatch.setattr(e2b, "tags", {**e2b.tags, "vero-of-the-users": next(iter(e2b.tags.values()))})
    assert (await asyncio.to_thread(api.maintenance.collect_garbage, True)).removed["templates"] == ours
    assert [*e2b.tags] == ["vero-of-the-users"]


async def test_sandbox_that_ends_leaves_alone_a_connection_that_another_now_uses(sandbox, e2b):
    async with sandbox.open(SPEC):
        [machine] = e2b.sandboxes.values()
    first, second = [await AsyncSandbox.create(machine.request["templateID"]) for _ in range(2)]
    await first.commands.run("true")
    # The SDK's pool hands out the connection of that finished command again.
    waiting = [await second.commands.run("cat", background=True, stdin=True) for _ in range(4)]
    await first.kill()
    for command in waiting:
        await command.close_stdin()
    assert [(await command.wait()).exit_code for command in waiting] == [0] * 4
    await second.kill()
