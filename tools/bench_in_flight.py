"""Many trials in flight at once, each mostly waiting on its provider.

    python -m tools.bench_in_flight [--trials 1000] [--turns 5] [--latency 10]

The real `vero run` gives each trial a sandbox, under a cap in dollars. The scripted provider answers nobody until
every trial has called, so that all are in flight together, and memory is measured then. It fails unless every trial
is scored right, and the store and the ledger have each call that the provider saw. Allow 6 MB for each trial.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tools.provider import Provider
from vero.budget.ledger import Ledger
from vero.store.store import Store
from vero.system.home import Home

AGENT = """
import json, os, sys, urllib.request

url, number = os.environ["OPENAI_BASE_URL"] + "/chat/completions", sys.stdin.read()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
messages = [{"role": "system", "content": "Double the number. " * 420}]
for _ in range(int(os.environ["TURNS"])):
    messages.append({"role": "user", "content": "Once more. " * 70 + number})
    body = json.dumps({"model": "bench", "messages": messages, "max_tokens": 64}).encode()
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
print(messages[-1]["content"])
"""
LEAST_FREE = 3 * 2**30
WAIT_SECONDS = 5


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def wait_until(reached, run):
    while not reached():
        if run.poll() is not None:
            sys.exit(f"The run ended early:\n{run.stdout.read()}")
        if psutil.virtual_memory().available < LEAST_FREE:
            sys.exit("This machine is running out of memory. Try fewer --trials.")
        time.sleep(0.2)


def watch(run, provider, release, options):
    began, trials, free = time.monotonic(), options.trials, psutil.virtual_memory().available
    wait_until(lambda: provider.received >= trials, run)
    print(f"{trials:,} trials in flight after {time.monotonic() - began:.0f} s", flush=True)
    # Not a sum over processes: that would leave out the kernel's share, and count shared pages many times.
    taken = (free - psutil.virtual_memory().available) >> 20
    print(
        f"  the machine has {taken:,} MB less free memory; vero's process has {run.memory_info().rss >> 20} MB"
    )
    before = cpu_seconds(run)
    time.sleep(WAIT_SECONDS)
    print(
        f"  while all wait, vero uses {(cpu_seconds(run) - before) / WAIT_SECONDS:.1%} of a core", flush=True
    )
    before, calls = cpu_seconds(run), trials * (options.turns - 1)
    release()
    wait_until(lambda: provider.received >= trials + calls, run)
    each = 1000 * (cpu_seconds(run) - before) / calls
    print(f"  then {each:.1f} ms of CPU a call, and {run.memory_info().rss >> 20} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=5, choices=range(2, 1000), metavar="N")
    parser.add_argument("--latency", type=float, default=10.0, help="seconds for each reply")
    options, released, began = parser.parse_args(), [], time.monotonic()

    async def reply(body):
        while not released:
            await asyncio.sleep(1)
        return str(2 * int(body["messages"][-1]["content"].split()[-1]))

    with tempfile.TemporaryDirectory() as scratch, Provider(reply=reply, latency=options.latency) as provider:
        folder = Path(scratch)
        (folder / "agent").mkdir()
        (folder / "agent" / "agent.py").write_text(AGENT.replace('os.environ["TURNS"]', str(options.turns)))
        rows = (json.dumps({"input": str(n), "target": str(2 * n)}) for n in range(options.trials))
        (folder / "tasks.jsonl").write_text("\n".join(rows))
        flags = "--agent agent --suite tasks.jsonl --model openai/bench --price 1,4 --max-cost 1000 --timeout 1800"
        command = [
            sys.executable,
            "-m",
            "vero",
            "run",
            *flags.split(),
            "--command",
            "python agent.py",
            "--json",
        ]
        command += ["--sandbox", "bubblewrap", "--concurrency", str(options.trials)]
        variables = {**os.environ, **provider.environment, "VERO_HOME": scratch}
        with psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as run:
            try:
                watch(run, provider, lambda: released.append(True), options)
                result = json.loads(run.communicate()[0])
            finally:
                with suppress(psutil.NoSuchProcess):
                    run.terminate()
        with Store(Home(folder)) as store:
            spend, (balance,) = store.calls.spend(status=200), Ledger(store).balances(result["id"])
    scored, calls = result["trials"]["scored"], options.trials * options.turns
    print(
        f"{scored:,} scored, at {result['score']}, started {result['starts']}, in {time.monotonic() - began:.0f} s"
    )
    print(
        f"The provider saw {provider.received:,} calls. The store has {spend.calls:,}, for ${spend.cost_usd:.4f}."
    )
    print(f"The ledger has ${balance.used:.4f}.")
    whole = (scored, result["score"], provider.received, spend.calls) == (options.trials, 1, calls, calls)
    sys.exit(not whole or abs(balance.used - spend.cost_usd) > 1e-4)


if __name__ == "__main__":
    main()
