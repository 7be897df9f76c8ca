"""What the use cases share: opening the store, reading arguments, and waiting for async work."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from vero.analysis.comparison import Comparison
from vero.analysis.formatting import timestamp
from vero.analysis.summary import Summary
from vero.analysis.trace import Trace
from vero.campaign.disclosure import ResultsView
from vero.engine.jobs import log_of
from vero.store.store import Store
from vero.system.config import Model, validate
from vero.system.errors import VeroError
from vero.system.home import Home

StrPath = str | Path
Result = TypeVar("Result")


class HasId(Protocol):
    @property
    def id(self) -> str: ...


Ref = str | HasId
"""An id such as "e3" or "c1", or a result that has one."""


def id_of(ref: Ref, store: Store) -> str:
    """Refuses a result from another store, where its id means something else."""
    name = getattr(ref, "id", ref)
    if not isinstance(name, str):
        raise VeroError(f"Expected an id such as 'e3' or 'c1', or a result, not {type(ref).__name__}.")
    if isinstance(ref, Summary):
        found = store.experiments.get(name)
        here = (ref.commit, ref.created_at) == (found.commit, timestamp(found.created_at))
    else:
        here = Path(getattr(ref, "worktree", store.home.state)).is_relative_to(store.home.state)
    if not here:
        raise VeroError(
            f"This {name} is not the {name} of {store.home.root}. Pass the home= that it came from."
        )
    return name


def open_store(home: StrPath | None = None) -> Store:
    located = Home.locate(home)
    if not located.state.is_dir():
        located.record_root()
    store = Store(located)
    if located.last_root() != located.root:
        from vero.maintenance.moves import follow_move

        follow_move(store)
    return store


@contextmanager
def open_view(home: StrPath | None = None, unseal: bool = False) -> Iterator[ResultsView]:
    """The stored results as their owner may see them. The store itself is `view.store`."""
    with open_store(home) as store:
        yield ResultsView(store, unseal=unseal)


def with_keywords(kind: type[Model], settings: Model | None, keywords: Mapping[str, Any]) -> Model:
    """`settings` with `keywords` in place of its own values. An unknown keyword is an error."""
    if settings is not None and not isinstance(settings, kind):
        raise VeroError(f"Expected vero.{kind.__name__}, not {type(settings).__name__}. Or pass keywords.")
    if settings and not keywords:
        return settings
    given = settings.model_dump(exclude_unset=True) if settings else {}
    return validate(kind, {**given, **keywords}, "Settings")


def show_in_notebooks(kind: type[Any], form: str) -> None:
    """Has Jupyter draw `kind` through notebook.html. The result types lie below `reports`, and cannot."""

    def as_html(result: object) -> str:
        from vero.reports.rendering import render_html

        return render_html("notebook", kind=form, result=result)

    kind._repr_html_ = as_html


show_in_notebooks(Summary, "summary")
show_in_notebooks(Comparison, "comparison")
show_in_notebooks(Trace, "trace")


def complete(work: Coroutine[None, None, Result]) -> Result:
    """Runs async work to its end. Ctrl-C cancels it, waits for its clean-up, and raises KeyboardInterrupt."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _complete_in_thread(work)
    return asyncio.run(work)


def _complete_in_thread(work: Coroutine[None, None, Result]) -> Result:
    """For a thread that already runs an event loop, as a notebook's does."""
    started: Future[Any] = Future()

    async def cancellable() -> Result:
        started.set_result(asyncio.current_task())
        return await work

    handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        # The caller's handler may only schedule something on its loop, which is blocked until we return.
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, handler)
        try:
            return pool.submit(asyncio.run, cancellable()).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError, TimeoutError):  # It has ended already, or never began.
                task = started.result(timeout=5)
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def detached_notice(store: Store, name: str, viewer: str) -> str:
    return (
        f"{name} goes on in the background. `{viewer} {name}` shows it, and `vero stop {name}` stops it. "
        f"Its log is {log_of(store.home, name)}"
    )
