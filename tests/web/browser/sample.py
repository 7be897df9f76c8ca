"""A store that fills every page, and the address of each page in it."""

import json
import time

import pytest

import vero
from tests.campaigns import HALF_RIGHT, RIGHT, start_campaign
from tests.support import commit_all, make_agent
from tests.web.reading import write_suite
from vero.api import changes, studies
from vero.api.reports import LiveResults

LONG_ID = "customers/northern-region/" + "0123456789abcdef" * 5
TASKS = [
    {"id": LONG_ID, "split": "train", "input": "Refund order 17", "target": "refund", "topic": "billing"},
    {"id": "1", "split": "validation", "input": "Reset it\n" * 40, "target": "reset", "topic": "account"},
    {"id": "1", "split": "test", "input": "Cancel my plan", "target": "cancel", "topic": "billing"},
    {"id": "2", "split": "test", "input": "Upgrade me", "target": "upgrade", "topic": "account"},
]
PAGES = {
    "/experiments": [""],
    "/experiments/{name}": ["e7", "e8?q=nothing", "e10"],
    "/experiments/{name}/trial": ["e8?task=1&split=validation"],
    "/compare": ["?a=e7&b=e8&task=1&split=test"],
    "/compare/choose": ["?a=e8"],
    "/leaderboard": [""],
    "/campaigns": [""],
    "/campaigns/{name}": ["c1", "c2"],
    "/checks": [""],
    "/checks/{name}": ["k1"],
    "/start/{name}": ["experiment", "campaign", "check"],
    "/studies": [""],
    "/studies/{name}": ["s1"],
}
"""By route, the name and the query of each of its pages that looks different."""


def addresses():
    for route, examples in PAGES.items():
        for name, mark, query in (example.partition("?") for example in examples):
            yield route.format(name=name) + mark + query


def fill(store, folder):
    """c1 is closed (e1 to e6), e7 and e8 have two attempts, c2 is open (e9, e10); then s1 and k1."""
    home = store.home.root
    closed = start_campaign(store, folder / "closed", code=HALF_RIGHT, sizes=(2, 2, 2))
    closed.evaluate(RIGHT, split="train", message="Double every number")
    closed.finish()
    suite = write_suite(folder / "support.jsonl", TASKS)
    for code in (
        "print('refund')\n",
        "assert 'Refund' not in (line := input())\nprint(line.split()[0].lower())\n",
    ):
        vero.run(make_agent(folder / "router", code), suite, repeat=2, home=home)
    LiveResults(store).add_feedback("e8", "1", 1, "validation", -1, "Right, but it ignores the repeats.")
    (folder / "open").mkdir()
    rows = [
        {"split": split, "input": n, "target": "2"}
        for split, n in (("train", 1), ("validation", 2), ("test", 3))
    ]
    write_suite(folder / "open" / "tasks.jsonl", rows)
    start_campaign(store, folder / "open")
    (folder / "study.toml").write_text(
        f'title = "Routers"\nagents = "router"\nsuites = {json.dumps(str(suite))}'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERO_HOME", str(home))
        studies.run(studies.read_grid(str(folder / "study.toml")))
    commit_all(folder / "router")
    check = changes.start_check(make_agent(folder / "router", "print('refund')\n"), suite, "HEAD", home=home)
    while changes.check_state(check.id, home=home).status == "running":
        time.sleep(0.1)
