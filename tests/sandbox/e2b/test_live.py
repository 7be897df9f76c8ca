"""Runs on E2B itself, and is billed: VERO_LIVE_E2B=1 E2B_API_KEY=... pytest tests/sandbox/e2b/test_live.py"""

import asyncio
import os

import pytest

import vero as harness
from tests.support import make_suite
from vero.records.settings import Limits
from vero.sandbox.e2b.service import LEASE_SECONDS
from vero.sandbox.protocol import BoxSpec, Command
from vero.sandbox.registry import make_sandbox

ACCOUNT = {name: value for name, value in os.environ.items() if name.startswith("E2B_")}
pytestmark = [
    pytest.mark.skipif(not os.environ.get("VERO_LIVE_E2B"), reason="set VERO_LIVE_E2B=1 and E2B_API_KEY"),
    pytest.mark.timeout(3600),
]


@pytest.fixture(autouse=True)
def _account(_own_settings, monkeypatch):
    for name, value in ACCOUNT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def box():
    sandbox = make_sandbox("e2b")
    async with sandbox.open(BoxSpec("live test", limits=Limits(memory_mb=512))) as opened:
        yield opened
    await sandbox.close()


def test_reference_solves_the_built_in_jobs():
    result = harness.run("oracle", "shell-jobs", split="all", sandbox="e2b")
    assert (result.status, result.score) == ("complete", 1)


def test_agent_reaches_the_gateway(provider, tmp_path):
    agent, suite = "minimal", make_suite(tmp_path / "suite.jsonl")
    assert harness.run(agent, suite, model="openai/test", sandbox="e2b", limit=2).score == 1


async def test_network_opens_and_closes(box):
    fetch = Command("python3 -c \"import urllib.request as u; u.urlopen('https://e2b.dev', timeout=10)\"", 60)
    reached = [(await box.run(fetch)).exit_code == 0]
    for network in (True, False):
        await box.connect(network)
        reached.append((await box.run(fetch)).exit_code == 0)
    assert reached == [False, True, False]


async def test_user_cannot_become_root_and_memory_is_limited(box):
    ways = "sudo -n true || su -c true root || su -c true user || touch /usr/local/bin/mine"
    assert (await box.run(Command(ways, 60))).exit_code != 0
    assert (
        await box.run(Command("python3 -c \"b'x' * (4 << 30)\" || tail /dev/zero", 60))
    ).stopped == "memory"


async def test_idle_sandbox_outlives_its_first_lease(box):
    await asyncio.sleep(1.5 * LEASE_SECONDS)
    assert (await box.run(Command("echo here", 60))).stdout == b"here\n"
