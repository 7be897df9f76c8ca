"""Times one proposer and then four, on the same budget, against a scripted provider on loopback.

    python tools/bench_team.py

A proposer asks its model for a new prompt, writes it, and evaluates it on validation, until it is refused. Every
model call, its own or the agent's, takes --latency seconds. The figure is the time from the start of the search
to the end of its last evaluation. The baseline and final scoring are the same for both, and are given apart.
It exits 1 if four take over 40% of the time of one.
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import vero
from tools.provider import Provider, last_text
from vero.store.store import Store
from vero.system.home import Home

TARGET = 0.4
POST = """\
import json, os, sys, urllib.error, urllib.request

def post(url, key, body):
    headers = {"Authorization": "Bearer " + os.environ[key], "Content-Type": "application/json"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))

def ask(text):
    body = {"model": "any", "messages": [{"role": "user", "content": text}]}
    reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", "OPENAI_API_KEY", body)
    return reply["choices"][0]["message"]["content"]
"""
AGENT = POST + 'print(ask(open("prompt.md").read() + " " + input()))\n'
PROPOSER = (
    POST
    + """
def tool(name, **arguments):
    return post(os.environ["VERO_MCP_URL"].removesuffix("mcp") + "tools/" + name, "VERO_MCP_TOKEN", arguments)

left = 1
while left:
    prompt = ask("Propose")
    open("prompt.md", "w").write(prompt)
    left = tool("ExperimentRunner_run", split="validation", wait_seconds=600)["evaluations_left"]
"""
)


def scripted_model():
    """It gives each proposer a new prompt. A prompt passes some tasks by chance, and none passes task 0."""
    proposals = iter(range(1, 10**6))

    def reply(request):
        if (text := last_text(request)) == "Propose":
            return f"prompt-{next(proposals)}"
        number = text.split()[-1]
        return number if int(number) % 100 and hashlib.sha256(text.encode()).digest()[0] % 2 else "no"

    return reply


def write_work(folder, tasks):
    files = {"agent/agent.py": AGENT, "agent/agent.toml": 'command = "python agent.py"\n'}
    rows = [
        {"id": f"t{n}", "split": split, "input": str(n), "target": str(n)}
        for first, split in ((100, "train"), (200, "validation"), (300, "test"))
        for n in range(first, first + tasks)
    ]
    files |= {"agent/prompt.md": "first", "proposer.py": PROPOSER}
    files["tasks.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    (folder / "agent").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


def measure(folder, proposers, budget, latency):
    """The seconds of the search, and of the whole campaign."""
    home, started = folder / f"home-{proposers}", time.time()
    with Provider(scripted_model(), latency=latency) as provider:
        os.environ.update(provider.environment)
        verdict = vero.optimize(
            *(folder / "agent", folder / "tasks.jsonl", "command"),
            optimizer_command=f"python {folder / 'proposer.py'}",
            **{
                "model": "openai/bench",
                "budget": budget,
                "parallel": proposers,
                "holdout": "winner",
                "home": home,
            },
        )
    whole = time.time() - started
    if (used := verdict.budget["evaluations"].used) != budget:
        sys.exit(f"{proposers} proposer(s) used {used} of {budget} evaluations.")
    with Store(Home(home)) as store:
        begun = max(each.finished_at for each in store.experiments.find(purpose="baseline"))
        return max(each.finished_at for each in store.experiments.find(purpose="evaluation")) - begun, whole


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--budget", type=int, default=16)
    parser.add_argument("--latency", type=float, default=2)
    parser.add_argument("--tasks", type=int, default=4, help="in each split")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="vero-bench-") as name:
        write_work(Path(name), given.tasks)
        one, four = (measure(Path(name), count, given.budget, given.latency) for count in (1, 4))
    for part, alone, together in zip(("search", "whole campaign"), one, four, strict=True):
        print(f"{part}: one proposer {alone:.1f} s, four {together:.1f} s, {together / alone:.0%}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    sys.exit(four[0] > TARGET * one[0])


if __name__ == "__main__":
    main()
