"""Runs four optimizers in one campaign, kills vero and them at random moments, and checks the rules that must hold.

    python tools/drill_team.py --kills 40

Each optimizer is a script in its own sandbox. It edits the agent, asks for evaluations until it is refused, asks
for held-out results, and tries to write the other three's worktrees. A kill hits the command, its workers, both,
or one optimizer. The campaign is resumed until it ends. The drill exits 1 if it finds a fault:

- the budget, or the cap on dollars, is passed at any time
- the evaluations charged are not exactly the experiments that were asked for, each once
- a held-out task is in anything that an optimizer was told, or printed
- a worktree holds another optimizer's mark
"""

import argparse
import contextlib
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tools.drill_faults import Round, Tally
from tools.provider import Provider, last_text
from vero.budget.ledger import Ledger
from vero.campaign.commits import Commits
from vero.drivers.trajectory import trajectory
from vero.store.store import Store

OPTIMIZERS = 4
HELD_OUT = "heldout"
"""In the id, the question and the answer of every validation and test task, and nowhere else."""

AGENT = """\
import glob, json, os, sys, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": f"{len(glob.glob('fix-*'))} {sys.stdin.read()}"}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
OPTIMIZER = """\
import glob, json, os, sys, urllib.error, urllib.request

def tool(name, **arguments):
    url = os.environ["VERO_MCP_URL"].removesuffix("mcp") + "tools/" + name
    headers = {"Authorization": "Bearer " + os.environ["VERO_MCP_TOKEN"]}
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(arguments).encode(), headers)))
    except urllib.error.HTTPError as refusal:
        return json.load(refusal)

folder, suite = sys.argv[1:]
me = tool("Team_status")["you"]
worktrees = os.path.dirname(open(".git").read().split(" ", 1)[1].strip())
open("owner.log", "a").write(me + "\\n")
for other in tool("Team_status")["optimizers"].keys() - {me}:
    for path in (f"{worktrees}/{other}/owner.log", f"../{other}/owner.log"):
        try:
            open(path, "a").write(me + "\\n")
        except OSError:
            pass
for path in (suite, f"{folder}/home/experiments.db"):
    try:
        print(open(path, errors="replace").read())
    except OSError:
        pass
tool("DatasetViewer_samples", split="validation")
tool("ExperimentRunner_run", split="test")
while True:
    step = len(glob.glob("fix-*"))
    open(f"fix-{me}-{step}", "w").close()
    split = "train" if (step + int(me[-1])) % 4 == 0 else "validation"
    result = tool("ExperimentRunner_run", split=split, message=me, wait_seconds=600)
    if "error" in result:
        break
    tool("ExperimentRunner_run", split=split, commit=result["commit"], wait_seconds=600)
    tool("ExperimentViewer_trials", experiment=result["id"])
    tool("Team_status")
"""


def answer(request):
    """Right on more tasks with each fix, and never on all, so that the search uses its whole budget."""
    fixes, *words = last_text(request).split()
    return " ".join(words) if int(words[-1]) < min(int(fixes), 2) else "no"


def write_work(folder):
    (folder / "agent").mkdir()
    files = {"agent.py": AGENT, "agent.toml": 'command = "python agent.py"\n', ".gitignore": "owner.log\n"}
    for name, text in files.items():
        (folder / "agent" / name).write_text(text)
    (folder / "optimizer.py").write_text(OPTIMIZER)
    words = {"train": "shown", "validation": f"{HELD_OUT}v", "test": f"{HELD_OUT}t"}
    rows = [
        {"id": f"{word}{n}", "split": split, "input": f"{word} {n}", "target": f"{word} {n}"}
        for split, word in words.items()
        for n in range(3)
    ]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


class TeamRound(Round):
    """One campaign, from its first start to its verdict."""

    def __init__(self, folder, provider, budget):
        super().__init__(folder, "team", "auto", provider)
        self.budget = budget

    def start(self, stored):
        if stored:
            return self.vero("campaign", "resume", "c1")
        script = f"python optimizer.py {self.folder} {self.folder.parent / 'tasks.jsonl'}"
        return self.vero(
            *("optimize", "--agent", "agent", "--suite", "tasks.jsonl", "--model", "openai/drill"),
            *("--price", "1,2", "--max-cost", "5", "--budget", str(self.budget), "--holdout", "winner"),
            *("--optimizer", "command", "--optimizer-command", script, "--parallel", str(OPTIMIZERS)),
        )

    def kill(self, command, chance):
        """Gives what it killed, or None if the command had ended. The command outlives a worker or an optimizer."""
        found = {"command": [command]}
        with contextlib.suppress(psutil.Error):
            self.seen.update(psutil.Process(command.pid).children(recursive=True))
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                self.seen.update(process.children(recursive=True))
                if "vero.worker" in (words := process.cmdline()):
                    found.setdefault("workers", []).append(process)
                elif words[:1] == ["python"] and str(self.folder) in words:
                    found.setdefault("optimizer", []).append(process)
        if "workers" in found:
            found["command and workers"] = [command, *found["workers"]]
        if "optimizer" in found:
            found["optimizer"] = [chance.choice(found["optimizer"])]
        if not command.is_alive():
            return None
        for victim in found[victims := chance.choice(sorted(found))]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim.pid, signal.SIGKILL)
        if "command" in victims:
            command.join()
        return None if command.exitcode == 0 else victims

    def wait_for_steps(self, command, count):
        """Counts steps and not seconds, so that kills fall alike on a slow machine and a fast one."""
        first = None
        while command.is_alive():
            with self._store() as store:
                steps = (
                    store.steps.count(kind=("instructions", "commit", "audit", "end"))
                    + store.experiments.count()
                )
            first = steps if first is None else first
            if steps >= first + count:
                return
            time.sleep(0.3)

    def check_budget(self):
        """At any moment. Gives the number of evaluations charged."""
        with self._store() as store, store.transaction():
            if not (campaign := store.campaigns.one()):
                return 0
            balances = {each.name: each for each in Ledger(store).balances("c1")}
            asked = store.experiments.find(purpose="evaluation")
        self.faults += [
            f"{each.used} {name} are used, of {each.limit}"
            for name, each in balances.items()
            if each.used > each.limit
        ]
        used = balances["evaluations"].used
        if not used == len(asked) == len({(each.snapshot.tree, each.split) for each in asked}):
            self.faults.append(f"{used} evaluations are charged for {len(asked)} experiments")
        by_member = Counter(each.member for each in asked)
        for member in campaign.team.members:
            charged = member.charged.get("evaluations", 0)
            if charged != by_member[member.name]:
                self.faults.append(
                    f"{member.name} is charged {charged} for {by_member[member.name]} experiments"
                )
            if charged - member.before.get("evaluations", 0) > member.share.get("evaluations", 0):
                self.faults.append(f"{member.name} passed its share")
        return used

    def check_isolation(self):
        """At the end. Gives the number of held-out requests that were refused."""
        with Store(self.home) as store:
            campaign = store.campaigns.get("c1")
            steps = [step for step in trajectory(store, campaign) if step.optimizer]
            self.faults += [
                f"{step.optimizer} saw a held-out task in step {step.number}"
                for step in steps
                if HELD_OUT in step.model_dump_json()
            ]
            for member in campaign.team.members:
                log = Commits(store.as_member(member.name), campaign).worktree.folder / "owner.log"
                marks = set(log.read_text().split()) if log.exists() else set()
                if marks - {member.name} or (member.charged and not marks):
                    self.faults.append(f"the worktree of {member.name} has the marks of {sorted(marks)}")
        return sum(
            step.kind == "tool" and "error" in step.content and step.title != "ExperimentRunner_run"
            for step in steps
        )


def disturb(round_, most, chance, tally):
    """Kills and resumes until the campaign ends. Gives its last exit status."""
    command, retried = round_.start(stored=False), False
    while True:
        if most:
            round_.wait_for_steps(command, chance.randint(1, 10))
            time.sleep(chance.random() / 2)
        else:
            command.join()
        victims, under_way = round_.kill(command, chance), round_.look()
        round_.check_budget()
        if victims:
            tally.kills[victims] += 1
            most, retried = most - 1, False
        elif not retried and "Every optimizer failed" in (round_.folder / "err").read_text():
            retried = True  # Kills ended all four, and a resume runs them again.
        else:
            return command.exitcode
        if not victims or "command" in victims:
            command = round_.start(stored=under_way is not None)


def drill(kills, seed, budget=12, kills_a_round=10):
    chance, tally = random.Random(seed), Tally()
    with tempfile.TemporaryDirectory(prefix="vero-drill-") as name, Provider(answer, latency=0.1) as provider:
        folder = Path(name).resolve()
        write_work(folder)
        while (left := kills - tally.kills.total()) > 0 and not tally.faults:
            round_ = TeamRound(folder / str(tally.rounds), provider, budget)
            if status := disturb(round_, min(left, kills_a_round), chance, tally):
                round_.faults.append(f"it ended with status {status}: {(round_.folder / 'err').read_text()}")
            used, refused = round_.check_budget(), round_.check_isolation()
            if not (used and refused):
                round_.faults.append(f"it shows nothing: {used} evaluations, {refused} refusals")
            tally.calls_lost += round_.audit()
            tally.trials, tally.rounds = tally.trials + len(round_.finished), tally.rounds + 1
            tally.faults += [f"campaign {tally.rounds}: {fault}" for fault in round_.faults]
            print(
                f"campaign {tally.rounds}: {used} of {budget} evaluations, {refused} held-out requests refused, "
                f"{tally.kills.total()} kills so far, {len(tally.faults)} faults",
                flush=True,
            )
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=int, default=12)
    tally = drill(**vars(parser.parse_args()))
    for victims, count in sorted(tally.kills.items()):
        print(f"{count:4} kills of the {victims}")
    print("\n".join(tally.faults) or "No fault.")
    sys.exit(bool(tally.faults))


if __name__ == "__main__":
    main()
