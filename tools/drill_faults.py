"""Kills vero with SIGKILL at random moments, resumes it, and checks that nothing was lost or paid twice.

    python tools/drill_faults.py --kills 100
    python tools/drill_faults.py --kills 100 --sandbox docker    on the engine of DOCKER_HOST, or a private one

Runs and campaigns take turns, each in a new home, against a scripted provider on loopback. Each is killed and
resumed until it ends, and is then held against an undisturbed one. A kill hits the command, its detached
workers or all of them, alone or with their process groups. `vero gc` runs between some of the resumes, and each
round ends with `vero gc` and `vero delete`, which are killed too. It exits 1 if it finds a fault.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tools.docker_engine import engine
from tools.provider import Provider, last_text
from vero.budget.ledger import Ledger
from vero.store.references import referenced_artifacts
from vero.store.store import Store
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.versioning.mirror import Mirror
from vero.versioning.objects import holds

AGENT = """\
import json, os, sys, urllib.request
examples = open("examples.jsonl").read().splitlines()
body = {"model": "any", "messages": [{"role": "user", "content": f"{len(examples)} {sys.stdin.read()}"}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
CONFIG = (
    'command = "python agent.py"\n[resources]\nexamples = { file = "examples.jsonl", kind = "examples" }\n'
)
FLAGS = ("--model", "openai/drill", "--price", "1,2", "--max-cost", "5", "--concurrency", "3")
COMMANDS = {
    "run": (("run",), ("resume", "e1")),
    "campaign": (
        ("optimize", "--optimizer", "search", "--budget", "2", "--max-trials", "999"),
        ("campaign", "resume", "c1"),
    ),
}
"""For each kind of work: how it starts, and how it is resumed."""
SIZES = {"train": 5, "validation": 5, "test": 5}
SETTLE_SECONDS = 20
GC_SHARE = 0.15
"""Of the kills, those after which `vero gc` runs."""
CLEARING_KILLS = 2
"""The most kills of the `gc` that ends a round, and of its `delete`."""

# Forked with its imports done, the command costs a second less, and no kill is wasted on an import.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "vero.api.running",
        "vero.api.campaigns",
        "vero.api.maintenance",
        "vero.cli.main",
        "vero.cli.views",
        "alembic.command",
        "git",
        "tools.drill_faults",
    ]
)


def is_pythons_probe(path):
    """`tempfile` writes such a file to test a folder, and deletes it at once. A kill can come in between."""
    return re.fullmatch("[a-z0-9_]{8}", path.name) and path.is_file() and path.read_bytes() in (b"", b"blat")


def be_vero(arguments, environment, folder, ready):
    from vero.cli.main import main

    os.setsid()
    os.chdir(folder.parent)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir, sys.argv = None, ["vero", *arguments]
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    ready.send(None)
    main()


def answer(request):
    """Right on some tasks, and on more once there are examples, so that a mixed-up trial shows in a score."""
    examples, number = map(int, last_text(request).split())
    return str(2 * number) if number % 5 < (3 if examples else 1) else "0"


@dataclass
class Tally:
    kills: Counter = field(default_factory=Counter)
    """By the work that was under way."""
    rounds: int = 0
    trials: int = 0
    calls_lost: int = 0
    faults: list[str] = field(default_factory=list)


class Round:
    """One run or campaign, from its first start to its end."""

    def __init__(self, folder, kind, sandbox, provider):
        self.folder, self.kind, self.sandbox, self.provider = folder, kind, sandbox, provider
        self.home, self.scratch = Home(folder / "home"), folder / "tmp"
        self.faults, self.seen, self.finished = [], set(), {}
        self.served, self.spent = provider.served, provider.spend
        self.scratch.mkdir(parents=True)

    def start(self, stored):
        first, again = COMMANDS[self.kind]
        work = ("--agent", "agent", "--suite", "tasks.jsonl", "--sandbox", self.sandbox)
        return self.vero(*(again if stored else (*first, *work, *FLAGS)))

    def vero(self, *words):
        places = {"VERO_HOME": str(self.home.root), "TMPDIR": str(self.scratch), "VERO_DATABASE_URL": ""}
        if self.sandbox != "docker":
            places["DOCKER_HOST"] = f"unix://{self.folder}/no-engine.sock"
        arguments = [*words, "--json"]
        heard, ready = FORKS.Pipe(duplex=False)
        environment = {**os.environ, **self.provider.environment, **places}
        command = FORKS.Process(target=be_vero, args=(arguments, environment, self.folder, ready))
        command.start()
        heard.recv()
        return command

    def processes(self):
        """The live processes of this round, known by the folder that was made for it alone."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process in self.seen or str(self.folder) + os.sep in " ".join(process.cmdline()):
                    found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
        return found

    def kill(self, command, chance):
        """Gives what it killed, or None if the command had ended."""
        workers = []
        with contextlib.suppress(psutil.Error):
            self.seen.update(psutil.Process(command.pid).children(recursive=True))
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                self.seen.update(process.children(recursive=True))
                if "vero.worker" in (words := process.cmdline()) and words[-1].startswith("e"):
                    workers.append(process)
        choices = {"command": [command], "worker": workers, "command and worker": [command, *workers]}
        victims, send = (
            chance.choice(list(choices)) if workers else "command",
            chance.choice([os.kill, os.killpg]),
        )
        if not command.is_alive():
            return None
        for victim in choices[victims]:
            with contextlib.suppress(ProcessLookupError):
                send(victim.pid, signal.SIGKILL)
        command.join()
        return victims if victims == "worker" or command.exitcode == -signal.SIGKILL else None

    def look(self):
        """Checks that what was finished before is untouched. Gives the work under way, if any is stored."""
        with self._store() as store:
            trials = [trial for trial in store.trials.find() if trial.score is not None]
            calls = Counter(map(tuple, store.calls.columns("experiment_id", "task_id")))
            now = {
                (t.experiment_id, t.task_id): (t.run, t.score, calls[t.experiment_id, t.task_id])
                for t in trials
            }
            self.faults += [
                f"trial {key} was lost or run again"
                for key in self.finished
                if now.get(key) != self.finished[key]
            ]
            self.finished = now
            unfinished = store.experiments.one(complete=False)
            if not (store.campaigns.count() or store.experiments.count()):
                return None
            return unfinished.purpose if unfinished else "between experiments"

    @contextlib.contextmanager
    def _store(self):
        """A half-made store is vero's to finish, not the drill's, so an empty one stands in for it."""
        stored = any((self.home.state / "mirror.git").glob("HEAD"))
        with Store(self.home if stored else Home(self.folder.parent / "empty")) as store:
            yield store

    def outcome(self):
        """All that must be the same as in an undisturbed round."""
        result = json.loads((self.folder / "out").read_text())
        with self._store() as store:
            trees = {experiment.id: experiment.snapshot.tree for experiment in store.experiments.find()}
            return {
                "result": [result.get(name) for name in ("score", "interval", "lift", "verdict")],
                "trials": sorted(
                    (trees[t.experiment_id], t.task_id, t.score, t.fault) for t in store.trials.find()
                ),
                "charges": {b.name: b.used for b in Ledger(store).balances("c1") if b.resource != "dollars"},
                "worktrees": len(list(self.home.state.glob("worktrees/*"))),
            }

    def audit(self):
        """Checks the books, and that nothing is left. Gives the number of calls whose trial was lost."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while (left := self.processes() + self.containers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        left += [
            *(path for path in self.scratch.iterdir() if not is_pythons_probe(path)),
            *self.home.state.rglob("*.partial*"),
            *self.home.state.rglob("*.lock"),
        ]
        self.faults += [f"{thing} is left" for thing in left]
        with self._store() as store:
            spend = store.calls.spend(reused=False)
            charged = sum(b.used for b in Ledger(store).balances("c1", "e1") if b.resource == "dollars")
            if spend.calls < self.provider.served - self.served:
                self.faults.append("the provider served calls that are not counted")
            if charged < self.provider.spend - self.spent - 1e-9:
                self.faults.append("the provider billed more than the ledger holds")
            return store.calls.count() - store.trials.count()

    def check_files(self):
        """Checks that every artifact and commit that a row names is there, and sound. Gives the number of rows."""
        with self._store() as store:
            try:
                git = Mirror(store.home).git
                git.run("fsck", "--no-dangling")
                for name in referenced_artifacts(store):
                    store.artifacts.read(name)
                commits = store.experiments.distinct("commit") | store.steps.distinct("commit")
                self.faults += [
                    f"the commit {commit} is gone" for commit in commits if not holds(git, commit)
                ]
            except VeroError as error:
                self.faults.append(error.message)
            tables = (
                store.campaigns,
                store.experiments,
                store.trials,
                store.calls,
                store.steps,
                store.accounts,
            )
            return sum(table.count() for table in tables)

    def is_closed(self):
        """A campaign may be killed after it has closed, and `gc` then rightly removes its worktree."""
        with self._store() as store:
            return bool(store.campaigns.count(state="closed"))

    def check_gone(self, *patterns):
        self.faults += [f"{path} is left" for pattern in patterns for path in self.home.state.glob(pattern)]

    def containers(self):
        if self.sandbox != "docker":
            return []
        import docker

        with self._store() as store, contextlib.closing(docker.from_env()) as engine:
            owners = {experiment.uid for experiment in store.experiments.find()}
            return [c["Id"] for c in engine.api.containers(all=True) if owners & set(c["Labels"].values())]


def write_work(folder):
    (folder / "agent").mkdir()
    for name, text in {"agent.py": AGENT, "agent.toml": CONFIG, "examples.jsonl": ""}.items():
        (folder / "agent" / name).write_text(text)
    splits = [split for split, size in SIZES.items() for _ in range(size)]
    rows = [
        {"id": f"t{n}", "split": split, "input": n, "target": 2 * n} for n, split in enumerate(splits, 100)
    ]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def timed(round_, command):
    started = time.monotonic()
    command.join()
    if command.exitcode:
        sys.exit(f"The undisturbed {round_.kind} failed:\n{(round_.folder / 'err').read_text()}")
    return time.monotonic() - started


def undisturbed(round_):
    """Its outcome, and how long each command took."""
    seconds = {"work": timed(round_, round_.start(stored=False)) * (0.7 if round_.kind == "run" else 0.35)}
    outcome = round_.outcome()
    seconds["gc"] = timed(round_, round_.vero("gc"))
    seconds["delete"] = timed(round_, round_.vero("delete", COMMANDS[round_.kind][1][-1]))
    return outcome, seconds


def disturb(round_, seconds, most, chance, tally):
    """Kills and resumes until the work ends, with up to `most` kills."""
    under_way = None
    while True:
        command = round_.start(stored=under_way is not None)
        command.join(chance.uniform(0, seconds["work"]) if most else None)
        victims = round_.kill(command, chance)
        under_way = round_.look()
        if not victims:
            return command.exitcode
        tally.kills[f"{victims}, in {under_way or 'start-up'}"] += 1
        most -= 1
        if under_way and most and chance.random() < GC_SHARE and not round_.is_closed():
            most -= interrupt(round_, ["gc"], seconds, chance, tally)


def interrupt(round_, words, seconds, chance, tally):
    """Runs `gc` or `delete`, and with a `chance` kills it unless it ends first. Gives whether it was killed."""
    command = round_.vero(*words)
    command.join(chance and chance.uniform(0, 1.2 * seconds[words[0]]))
    if command.is_alive():
        with contextlib.suppress(ProcessLookupError):
            chance.choice([os.kill, os.killpg])(command.pid, signal.SIGKILL)
        command.join()
    if killed := command.exitcode == -signal.SIGKILL:
        tally.kills[f"command, in {words[0]}"] += 1
    elif command.exitcode:
        round_.faults.append(f"{words[0]} failed: {(round_.folder / 'err').read_text()}")
    return killed


def clear_away(round_, seconds, most, chance, tally):
    """`gc` changes no row, `delete` removes all or none, and a later `gc` finishes what a kill left undone."""
    rows, delete = round_.check_files(), ["delete", COMMANDS[round_.kind][1][-1]]
    kills = min(most // 2, CLEARING_KILLS)
    while interrupt(round_, ["gc"], seconds, chance if kills else None, tally):
        most, kills = most - 1, kills - 1
        round_.check_files()
    round_.check_gone("worktrees/*", "trees/*", "trash/*")
    left, kills = round_.check_files(), min(most, CLEARING_KILLS)
    if left != rows:
        round_.faults.append(f"gc left {left} of {rows} rows")
    while left == rows and not round_.faults:
        kills -= interrupt(round_, delete, seconds, chance if kills else None, tally)
        left = round_.check_files()
    if left:
        round_.faults.append(f"delete left {left} of {rows} rows")
    interrupt(round_, ["gc"], seconds, None, tally)
    round_.check_gone("artifacts/*/*", "logs/*", "trash/*", "mirror.git/objects/??", "mirror.git/refs/*/*/*")


def drill(kills, seed, sandbox="auto", kills_a_round=10):
    chance, tally, expected = random.Random(seed), Tally(), {}
    with tempfile.TemporaryDirectory(prefix="vero-drill-") as name, Provider(answer, latency=0.1) as provider:
        folder = Path(name).resolve()
        write_work(folder)
        while (left := kills - tally.kills.total()) > 0 and not tally.faults:
            kind = list(COMMANDS)[tally.rounds % 2]
            if kind not in expected:
                expected[kind] = undisturbed(Round(folder / kind, kind, sandbox, provider))
            outcome, seconds = expected[kind]
            round_ = Round(folder / str(tally.rounds), kind, sandbox, provider)
            status = disturb(round_, seconds, min(left, kills_a_round), chance, tally)
            if status:
                round_.faults.append(f"it ended with status {status}: {(round_.folder / 'err').read_text()}")
            else:
                got = round_.outcome()
                round_.faults += [
                    f"{key}: {got[key]}, not {outcome[key]}" for key in got if got[key] != outcome[key]
                ]
            tally.calls_lost += round_.audit()
            if not round_.faults:
                clear_away(round_, seconds, min(kills - tally.kills.total(), kills_a_round), chance, tally)
            tally.trials, tally.rounds = tally.trials + len(round_.finished), tally.rounds + 1
            tally.faults += [f"round {tally.rounds} ({kind}): {fault}" for fault in round_.faults]
            print(
                f"round {tally.rounds} ({kind}): {tally.kills.total()} kills so far, {len(tally.faults)} faults"
            )
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sandbox", default="auto")
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if given.sandbox == "docker":
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vero-engine-")))
            os.environ["DOCKER_HOST"] = stack.enter_context(engine(folder))
        tally = drill(**vars(given))
    for moment, count in sorted(tally.kills.items()):
        print(f"{count:4} kills of the {moment}")
    print(
        f"{tally.kills.total()} kills, {tally.trials} trials kept, {tally.calls_lost} calls in flight lost and counted"
    )
    print("\n".join(tally.faults) or "No fault.")
    sys.exit(bool(tally.faults))


if __name__ == "__main__":
    main()
