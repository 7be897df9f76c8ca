"""`vero watch`: experiments, then one's trials, then one's trace, in the terminal."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static

from vero.analysis.formatting import count, dollars, score_range
from vero.api import running
from vero.api.reports import LiveResults
from vero.api.results import Summary, Trace
from vero.reports.pages import Pages, Paging
from vero.reports.trial_filter import TrialFilter
from vero.reports.wording import grade_text, score_text
from vero.system.errors import VeroError
from vero.system.text import clip, printable

REFRESH_SECONDS = 1.0
BAR_CELLS = 8


def _text(value: object) -> Text:
    return Text(printable(clip(" ".join(str(value or "").split()), 70)))


class _Table(Screen[None]):
    """Rows that are read again every second, without losing the cursor."""

    HEADERS: ClassVar[tuple[str, ...]]
    KEY_COLUMNS: ClassVar[int]
    """How many columns, from the left, tell one row from another."""
    BINDINGS: ClassVar[list[BindingType]] = [("n", "turn(1)", "Next page"), ("p", "turn(-1)", "Previous")]

    def __init__(self, results: LiveResults) -> None:
        super().__init__()
        self.results, self.page = results, 1
        self.rows: list[list[object]] = []

    def read(self, pages: Pages) -> tuple[str, Paging, Iterable[Sequence[object]]]:
        """The line above the table, which page this is, and its rows."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield Static()
        yield DataTable[Text](cursor_type="row")
        yield Footer()

    def on_mount(self) -> None:
        self.query_one(DataTable).add_columns(*self.HEADERS)
        self.reload()
        self.set_interval(REFRESH_SECONDS, self.reload)

    def reload(self) -> None:
        title, paging, found = self.read(self.results.pages(self.page))
        self.page, rows = paging.page, [list(row) for row in found]
        title += f" Page {paging.page} of {paging.pages}." if paging.pages > 1 else ""
        self.query_one(Static).update(Text(printable(title), "bold"))
        # Drawing again scrolls back to the first column.
        if rows == self.rows:
            return
        table, key = self.query_one(DataTable), self.selected()[: self.KEY_COLUMNS]
        self.rows, across = rows, table.scroll_x
        table.clear().add_rows([map(_text, row) for row in rows])
        table.move_cursor(row=next((n for n, row in enumerate(rows) if row[: self.KEY_COLUMNS] == key), 0))
        table.scroll_to(x=across, animate=False)

    def action_turn(self, pages: int) -> None:
        self.page += pages
        self.reload()

    def selected(self) -> list[object]:
        table = self.query_one(DataTable)
        return self.rows[table.cursor_row] if table.row_count else []


class Experiments(_Table):
    HEADERS = ("id", "status", "progress", "score", "suite", "split", "agent", "campaign", "interval", "cost")
    KEY_COLUMNS = 1
    BINDINGS: ClassVar[list[BindingType]] = [("s", "stop", "Stop"), ("r", "retry", "Retry unscored")]

    def read(self, pages: Pages) -> tuple[str, Paging, Iterable[Sequence[object]]]:
        page = pages.experiments()
        found = page.experiments
        title = (
            "The newest experiments. Enter opens one." if found else "No experiments yet. Try `vero demo`."
        )
        return title, page.paging, map(_experiment_row, found)

    def on_data_table_row_selected(self) -> None:
        self.app.push_screen(Trials(self.results, str(self.selected()[0])))

    def action_stop(self) -> None:
        self._act(running.stop, "Stopped")

    def action_retry(self) -> None:
        self._act(running.resume_in_background, "Resumed")

    def _act(self, action: Callable[..., object], done: str) -> None:
        if row := self.selected():
            self._in_thread(action, str(row[0]), done)

    @work(thread=True)
    def _in_thread(self, action: Callable[..., object], name: str, done: str) -> None:
        try:
            changed = action(name, home=self.results.home)
            self.notify(f"{done} {name}." if changed else f"Nothing to do for {name}.")
        except VeroError as error:
            self.notify(printable(error.message), severity="error", markup=False)


def _experiment_row(s: Summary) -> tuple[object, ...]:
    filled = BAR_CELLS * (s.trials.scored or 0) // s.trials.total
    progress = f"{'█' * filled}{'░' * (BAR_CELLS - filled)} {count(s.trials.scored)}/{s.trials.total}"
    score = score_text(s)
    status = s.reason if s.status == "incomplete" else s.status
    about = (s.suite, s.split, s.agent, s.campaign)
    return (s.id, status, progress, score, *about, score_range(s.interval, s.score), dollars(s.cost_usd))


class Trials(_Table):
    HEADERS = ("task", "attempt", "split", "score", "fault", "answer", "feedback")
    KEY_COLUMNS = 3
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "app.pop_screen", "Back"),
        ("f", "failures", "Failures only"),
    ]

    def __init__(self, results: LiveResults, experiment: str) -> None:
        super().__init__(results)
        self.experiment, self.failed = experiment, False

    def read(self, pages: Pages) -> tuple[str, Paging, Iterable[Sequence[object]]]:
        page = pages.experiment(self.experiment, TrialFilter(outcome="failed" if self.failed else None))
        rows = [
            (t.task_id, t.attempt, t.split, grade_text(t.score), t.fault, t.answer, t.feedback)
            for t in page.results
        ]
        kind = "failed trials" if self.failed else "trials"
        title = f"The {kind} of {self.experiment}. {'Enter opens one.' if rows else 'There are none yet.'}"
        return page.sealed or title, page.paging, rows

    def action_failures(self) -> None:
        self.failed = not self.failed
        self.reload()

    def on_data_table_row_selected(self) -> None:
        task, attempt, split = map(str, self.selected()[:3])
        try:
            page = self.results.pages().trial(self.experiment, task, int(attempt), split)
            self.app.push_screen(Events(page.trace))
        except VeroError as error:
            self.notify(printable(error.message), severity="error", markup=False)


class Events(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "app.pop_screen", "Back")]

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def compose(self) -> ComposeResult:
        text = Text()
        for event in self.trace.events():
            text.append(printable(f"── {event.event} {event.note}\n"), "bold cyan")
            text.append(printable(clip(event.text, 20_000)) + ("\n" if event.text else ""))
        yield VerticalScroll(Static(text))
        yield Footer()


class Watch(App[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("q", "quit", "Quit")]
    ENABLE_COMMAND_PALETTE = False
    CSS = "DataTable { height: 1fr; }"

    def __init__(self, results: LiveResults) -> None:
        super().__init__()
        self._results = results

    def on_mount(self) -> None:
        self.push_screen(Experiments(self._results))
