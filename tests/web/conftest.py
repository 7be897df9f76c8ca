import asyncio
import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

import vero
from tests.campaigns import HALF_RIGHT, start_campaign
from tests.support import make_agent, make_suite
from tests.web.reading import reading
from vero.api.reports import LiveResults
from vero.cli.forms import flags_of
from vero.store.store import Store
from vero.system.home import Home
from vero.web.guard import Guard
from vero.web.server import Dashboard, serve

HOSTILE = "=cmd|<img src=x onerror=alert(1)>\x1b[2J[link](http://x.invalid) @everyone"


@pytest.fixture(scope="package")
def history(tmp_path_factory):
    """A closed campaign (e1 to e6) and a run (e7), with hostile text in a task, an answer and a message."""
    folder = tmp_path_factory.mktemp("history")
    suite = make_suite(folder / "tasks.jsonl", 2, 2, 10)
    with Store(Home(folder / "home")) as store:
        campaign = start_campaign(store, folder, code=f"print({HOSTILE!r})\n")
        campaign.evaluate(HALF_RIGHT, split="train", message=HOSTILE)
        campaign.finish()
        hostile_suite = folder / "hostile.jsonl"
        hostile_suite.write_text(json.dumps({"id": "=1+1<b>", "input": HOSTILE, "target": "x"}))
        echo = make_agent(folder / "echo", "print(input())\n")
        vero.run(echo, hostile_suite, home=store.home.root)
        yield SimpleNamespace(store=store, suite=suite, folder=folder, hostile=HOSTILE)


@pytest.fixture(scope="package")
def serving():
    """`with serving(store) as url`: a real dashboard on a free port, whose token is `secret`."""

    @contextmanager
    def start(store, public=False, at=0):
        port, loop = Future(), asyncio.new_event_loop()
        task = loop.create_task(
            serve(
                Dashboard(LiveResults(store), Guard("secret", public), flags_of),
                "127.0.0.1",
                at,
                port.set_result,
            )
        )

        def run():
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
            loop.close()

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield f"http://127.0.0.1:{port.result(60)}"
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()

    return start


@pytest.fixture
def read(store, serving):
    """A reader of the dashboard of this test's own store."""
    with reading(serving, store) as reader:
        yield reader
