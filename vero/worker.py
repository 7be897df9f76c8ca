"""The process that runs a detached job: `python -m vero.worker HOME ID [finish]`, started by `jobs.start_worker`."""

import asyncio
import gc
import sys
from contextlib import suppress

from vero.engine.jobs import Busy
from vero.records.ids import kind_of
from vero.records.progress import Progress
from vero.store.store import Store
from vero.system.collector import collect_less_often
from vero.system.errors import VeroError
from vero.system.home import Home
from vero.system.signals import stop_on_signals
from vero.system.text import host_secrets, printable, redact


class Log(Progress):
    def say(self, text: str) -> None:
        print(printable(redact(text, host_secrets())), flush=True)


async def run_job(store: Store, name: str, finish: bool = False) -> None:
    # Imported on use: every evaluation starts a worker, and needs neither the drivers nor the studies.
    if (kind := kind_of(name)) == "study":
        from vero.studies.runner import run_study

        await run_study(store, store.studies.get(name).id, Log())
    elif kind == "campaign" and finish:
        from vero.campaign.finish import finish_campaign

        await finish_campaign(store, store.campaigns.get(name), Log())
    elif kind == "campaign":
        from vero.drivers.optimize import run_campaign

        await run_campaign(store, store.campaigns.get(name), Log())
    elif kind == "check":
        from vero.checks.background import run_check

        await run_check(store, store.checks.get(name), Log())
    else:
        from vero.campaign.evaluation import run_evaluation

        # Not logged: the progress of a held-out evaluation may not be shown.
        with suppress(Busy):
            await run_evaluation(store, store.experiments.get(name).id)


def main() -> None:
    collect_less_often()
    stop_on_signals()
    sys.stdin.read()  # Returns once the starter has handed the job over, or has died.
    try:
        with Store(Home.locate(sys.argv[1])) as store, suppress(KeyboardInterrupt):
            asyncio.run(run_job(store, sys.argv[2], "finish" in sys.argv[3:]))
    except VeroError as error:
        Log().say(f"error: {error.message}")
        sys.exit(error.exit_code)
    gc.freeze()  # Collecting at exit would take processor time from the evaluations that are still running.


if __name__ == "__main__":
    main()
