"""Counts the characters of the tools' replies to a fixed script of calls, today and at an earlier commit.

    python -m tools.bench_replies

The script is one short campaign of an optimizer, on 20 tasks a split and a scripted model. Each reply is counted as
`vero tool` prints it with and without --table, and as the text that an MCP client gets.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
EARLIER = "377d48d"
LEAST_SAVING = 0.4

AGENT = """
import json, os, urllib.request
n = int(input())
body = json.dumps({"model": "any", "messages": [{"role": "user", "content": f"Double {n}"}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
WAIT = {"wait_seconds": 600}
SCRIPT = [
    ("DatasetViewer_info", {}),
    ("DatasetViewer_samples", {"limit": 10}),
    ("ExperimentRunner_budget", {}),
    ("ExperimentViewer_list", {}),
    ("ExperimentViewer_trials", {"experiment": "e1"}),
    ("ExperimentViewer_trace", {"experiment": "e1", "task_id": "train-100"}),
    "print(reply if n % 3 else doubled)",
    ("ExperimentRunner_run", {"split": "train", "message": "Use the reply", **WAIT}),
    ("ExperimentViewer_trials", {"experiment": "e3", "outcome": "failed"}),
    ("ExperimentViewer_compare", {"a": "e1", "b": "e3"}),
    "print(reply)",
    ("ExperimentRunner_run", {"split": "train", "message": "Fix the crash", **WAIT}),
    ("ExperimentRunner_run", {"split": "validation", **WAIT}),
    ("ExperimentRunner_wait", {"experiment": "e5"}),
    ("ExperimentViewer_compare", {"a": "e2", "b": "e5"}),
    ("ExperimentViewer_list", {}),
    ("Git_log", {}),
    ("ExperimentRunner_submit", {"commit": "HEAD"}),
]
"""A call, or the new last line of the agent."""


def play(tasks: int) -> None:
    """Runs the script with whichever vero is on the path, in the current folder, and prints the replies."""
    from typer.testing import CliRunner

    import vero
    from vero.cli.main import app
    from vero.toolsets.toolbox import render

    Path("agent").mkdir()
    Path("agent/agent.toml").write_text('command = "python agent.py"\n')
    Path("agent/agent.py").write_text(AGENT + "print(reply if n % 3 == 2 else n)\n")
    rows = [
        {"id": f"{split}-{n}", "split": split, "input": str(n), "target": str(2 * n)}
        for split, first in (("train", 100), ("validation", 200), ("test", 300))
        for n in range(first, first + tasks)
    ]
    Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    campaign = vero.optimize("agent", "tasks.jsonl", None, budget=4, model="openai/test", price="1,2")
    replies = []
    for step in SCRIPT:
        if isinstance(step, str):
            Path(campaign.worktree, "agent.py").write_text(f"{AGENT}{step}\n")
            continue
        done = CliRunner().invoke(app, ["tool", campaign.id, step[0], "--args", json.dumps(step[1])])
        if done.exit_code:
            sys.exit(f"{step[0]} failed: {done.output}")
        replies.append({"tool": step[0], "shell": done.stdout, "mcp": render(json.loads(done.stdout))})
    print(json.dumps(replies))


def replies_of(commit: str | None, tasks: int = 20) -> list[dict[str, str]]:
    """None is the working tree."""
    from tools.provider import Provider

    with TemporaryDirectory() as tree, TemporaryDirectory() as folder, Provider() as provider:
        if commit:
            files = subprocess.check_output(["git", "archive", commit, "vero"], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", tree], input=files, check=True)
        place = {"PYTHONPATH": tree if commit else str(ROOT), "VERO_HOME": f"{folder}/.vero"}
        command = [sys.executable, "-P", __file__, "--play", str(tasks)]
        return json.loads(
            subprocess.check_output(command, cwd=folder, env=os.environ | provider.environment | place)
        )


def keys_of(value: object, path: str = "") -> Iterator[str]:
    """The path of every key, such as `results.0.score`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield f"{path}{key}"
        yield from keys_of(item, f"{path}{key}.")


def lost_keys(before: list[dict[str, str]], after: list[dict[str, str]]) -> list[str]:
    return [
        f"{old['tool']}: {key}"
        for old, new in zip(before, after, strict=True)
        for key in sorted({*keys_of(json.loads(old["shell"]))} - {*keys_of(json.loads(new["shell"]))})
    ]


def main() -> bool:
    from vero.toolsets.toolbox import render, tabulated

    before, after = replies_of(EARLIER), replies_of(None)
    forms = {
        "vero tool": ([old["shell"] for old in before], [new["shell"] for new in after]),
        "vero tool --table": (
            [old["shell"] for old in before],
            [render(tabulated(json.loads(new["shell"]))) + "\n" for new in after],
        ),
        "MCP": ([old["mcp"] for old in before], [new["mcp"] for new in after]),
    }
    print(f"{len(after)} calls{EARLIER:>20}{'today':>8}  shorter by (target: {LEAST_SAVING:.0%})")
    savings = []
    for name, sides in forms.items():
        old, new = (sum(map(len, side)) for side in sides)
        savings.append(1 - new / old)
        print(
            f"{name:<20}{old:>8,}{new:>8,}{savings[-1]:>12.1%}{'' if savings[-1] >= LEAST_SAVING else '  missed'}"
        )
    lost = lost_keys(before, after)
    print(f"Keys lost: {', '.join(lost) or 'none'}")
    return min(savings) >= LEAST_SAVING and not lost


if __name__ == "__main__":
    if sys.argv[1:2] == ["--play"]:
        play(int(sys.argv[2]))
    else:
        sys.exit(not main())
