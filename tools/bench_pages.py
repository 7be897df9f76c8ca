"""Times each dashboard page and `vero compare` on stores of 10,000 and 100,000 trials, in turn.

Both stores hold one real campaign, padded with copies of its test experiment: 200 trials and 200 calls each,
under commits of their own, all on one leaderboard.

    python -m tools.bench_pages
"""

import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from vero.store.store import Store
from vero.store.tables import Call, Experiment, Trial
from vero.system.home import Home

SIZES = (10_000, 100_000)
TASKS = 200
VERO = (sys.executable, "-m", "vero")
PAGES = (
    *("/experiments", "/experiments/e3", "/experiments/e3/trial?task=t1", "/campaigns", "/campaigns/c1"),
    *("/compare?a=e3&b=e4&task=t1", "/leaderboard", "/compare/choose?a=e3", "/experiments/e3/report.csv"),
    *("/experiments/e3?q=17", "/experiments/e3?outcome=failed&category=b"),
)


def fill(root: Path, trials: int) -> dict[str, str]:
    env = {**os.environ, "VERO_HOME": str(root)}
    (root / "agent").mkdir(parents=True)
    (root / "agent" / "agent.toml").write_text('command = "cat"')
    splits = ["train", "validation", *["test"] * TASKS]
    rows = "".join(
        f"t{(n - 2) % len(splits)},{split},{n},{n + n % 2},{'abc'[n % 3]}\n" for n, split in enumerate(splits)
    )
    (root / "tasks.csv").write_text(f"id,split,input,target,topic\n{rows}")
    for words in ("campaign start --agent agent --suite tasks.csv --budget 1", "campaign finish c1"):
        subprocess.run([*VERO, *words.split()], cwd=root, env=env, check=True, capture_output=True)
    with Store(Home(root)) as store, store.transaction():
        model, results = store.experiments.get(3), store.trials.find(experiment_id=3)
        kept = {name: getattr(model, name) for name in Experiment.model_fields.keys() - {"id", "uid"}}
        for number in range(trials // TASKS - 1):
            copy = store.experiments.add(
                Experiment(**kept | {"campaign_id": None, "commit": f"{number:040x}"})
            )
            for trial in results:
                place = {"experiment_id": copy.id, "run": f"{copy.id}-{trial.id}"}
                store.trials.add(Trial(**trial.model_dump(exclude={"id"}) | place))
                store.calls.add(Call(**place, task_id=trial.task_id, role="agent", model="m", cost_usd=0.001))
    return env


def serve(env: dict[str, str], stack: ExitStack) -> str:
    server = stack.enter_context(
        subprocess.Popen([*VERO, "serve", "--port", "0"], env=env, stdout=subprocess.PIPE)
    )
    stack.callback(server.terminate)
    assert server.stdout
    return server.stdout.readline().decode().split()[-1].partition("/?")[0]


def fetch(url: str) -> None:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def compare(env: dict[str, str]) -> None:
    subprocess.run([*VERO, "compare", "e3", "e4"], env=env, check=True, capture_output=True)


def race(label: str, actions: list[partial[None]], rounds: int) -> None:
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, taken in zip(actions, times, strict=True):
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
    small, large = (median(taken) for taken in times)
    print(f"{label:42} {1000 * small:7.1f} ms {1000 * large:7.1f} ms {large / small:6.2f}x")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        homes = [fill(Path(folder) / str(size), size) for size in SIZES]
        urls = [serve(env, stack) for env in homes]
        print(f"{'trials stored':42} {SIZES[0]:10,} {SIZES[1]:10,}  ratio")
        for path in PAGES:
            race(path, [partial(fetch, url + path) for url in urls], rounds=15)
        race("vero compare", [partial(compare, env) for env in homes], rounds=3)


if __name__ == "__main__":
    main()
