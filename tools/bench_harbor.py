"""Times vero and Harbor on 20 trivial Docker tasks with their reference solutions, all at once.

    python -m tools.bench_harbor HARBOR_VENV [--rounds N]

Each time is of the whole command. Every task has a Dockerfile of its own. vero runs twice: first with none of
the images built, then with all of them kept. Harbor builds on every run, from the layers that vero's first
run left, and is given no network to set up. The bare SDK creates a container, runs two commands and removes it.
Each round has tasks, layers and a store of its own. The target is for the median of the rounds' ratios.
"""

import statistics
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import docker

from tools.docker_engine import DEBIAN
from tools.harbor_peer import Bench, bench, parser

TASKS = 20
BAR = 0.18
VERO = ("vero, building", "vero, images kept")


def write_tasks(folder: Path) -> Path:
    workdir = f"/app/{uuid.uuid4()}"
    for number in range(TASKS):
        files = {
            "task.toml": 'schema_version = "1.4"\n',
            "instruction.md": f"Write {number} to {workdir}/answer.\n",
            "environment/Dockerfile": f"# {uuid.uuid4()}\nFROM {DEBIAN}\nWORKDIR {workdir}\n",
            "solution/solve.sh": f"#!/bin/bash\necho {number} > answer\n",
            "tests/test.sh": f"#!/bin/bash\ngrep -cx {number} answer > /logs/verifier/reward.txt\n",
        }
        for name, text in files.items():
            path = folder / f"task-{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return folder


def bare_sdk(host: str) -> float:
    def trial(_: int) -> None:
        container = client.containers.run(DEBIAN, "sleep 600", detach=True, network_mode="none")
        for command in ("touch /answer", "test -e /answer"):
            container.exec_run(command)
        container.remove(force=True)

    started = time.monotonic()
    with closing(docker.DockerClient(host, max_pool_size=TASKS)) as client, ThreadPoolExecutor(TASKS) as pool:
        list(pool.map(trial, range(TASKS)))
    return time.monotonic() - started


def one_round(both: Bench, folder: Path) -> dict[str, float]:
    """Each contender's time over Harbor's."""
    tasks, offline = write_tasks(folder / "tasks"), folder / "offline.yaml"
    offline.write_text("services:\n  main:\n    network_mode: none\n")
    both.env["VERO_HOME"] = str(folder)
    # Packing vero's Python is done once for an engine, as installing Harbor is for a machine.
    both.vero("prepare", "--suite", tasks, "--image", DEBIAN, "--limit", 1)
    times, rewards = {}, []
    for name in VERO:
        times[name], experiment = both.run_vero(tasks, "oracle", "--concurrency", TASKS)
        rewards += both.vero_rewards(experiment).values()
    theirs, awarded = both.run_harbor(tasks, "oracle", "-n", TASKS, "--extra-docker-compose", offline)
    if [*rewards, *awarded.values()] != [{"reward": 1}] * 3 * TASKS:
        sys.exit("Not every trial was solved, so the times mean nothing.")
    times = {"Harbor": theirs, **times, "bare SDK": bare_sdk(both.env["DOCKER_HOST"])}
    for name, seconds in times.items():
        print(f"{name:20}{seconds:6.1f} s{seconds / theirs:8.3f} of Harbor's time", flush=True)
    return {name: seconds / theirs for name, seconds in times.items()}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    with bench(arguments.harbor) as both:
        rounds = [one_round(both, both.folder / f"round-{number}") for number in range(arguments.rounds)]
    medians = {name: statistics.median(it[name] for it in rounds) for name in (*VERO, "bare SDK")}
    print(f"\nMedians of {len(rounds)}, against a target of {BAR}:")
    for name, ratio in medians.items():
        print(f"{name:20}{ratio:6.3f} of Harbor's time")
    sys.exit(max(medians[name] for name in VERO) > BAR)


if __name__ == "__main__":
    main()
