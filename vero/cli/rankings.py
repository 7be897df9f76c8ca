"""Leaderboards, calibrations and matrices as the terminal shows them."""

from vero.analysis.formatting import UNKNOWN, dollars, duration, percent, score_range, short_commit
from vero.api.reports import Board, Calibration, Entry, Matrix
from vero.cli.output import print_table, say
from vero.reports.wording import STALE_RANK, board_title, model_text
from vero.system.text import first_few

_SEPARATES = {True: "yes", False: "no", None: "unknown"}


def show_boards(boards: list[Board], suite: str | None) -> None:
    if not boards:
        fix = f" on '{suite}'. `vero experiments` lists them." if suite else ". Start one with `vero run`."
        say(f"Nothing to rank: there is no complete, unsealed experiment{fix}")
    for board in boards:
        say(", ".join(board_title(board)), "bold")
        headers = ("#", "id", "agent", "model", "pass@1", "error", "k", "pass@k", "pass^k", "cost", "time")
        print_table((*headers, "notes"), map(_row, board.entries), wrap=("agent", "model", "notes"))
        for found in board.caveats:
            say(found.message, "yellow")
        say()
    if boards:
        say("Cost and time are for one trial. On the frontier, nothing scores as well for less.")
    if any(entry.stale for board in boards for entry in board.entries):
        say(STALE_RANK, "yellow")


def _row(entry: Entry) -> tuple[object, ...]:
    notes = {"frontier": entry.frontier, "synthetic": entry.synthetic, "contaminated": entry.contaminated}
    notes |= {f"stale {name}": True for name in entry.stale}
    return (
        *(entry.rank, entry.experiment, f"{entry.agent} {short_commit(entry)}"),
        model_text(entry) if entry.model else UNKNOWN,
        *(percent(entry.pass_at_1), percent(entry.standard_error, entry.pass_at_1), entry.k),
        *(percent(entry.pass_at_k), percent(entry.pass_hat_k)),
        *(dollars(entry.cost_usd), duration(entry.seconds)),
        ", ".join(note for note, holds in notes.items() if holds),
    )


def show_calibration(calibration: Calibration) -> None:
    print_table(
        ("task", "split", "systems", "difficulty", "interval", "separates", "discrimination"),
        (
            (
                *(task.task_id, task.split, task.systems),
                *(percent(task.difficulty), score_range(task.interval, task.difficulty)),
                _SEPARATES[task.separates],
                UNKNOWN if task.discrimination is None else f"{task.discrimination:+.2f}",
            )
            for task in calibration.tasks
        ),
        wrap=("task",),
    )
    say(
        f"\n{calibration.separate_nothing} of {len(calibration.tasks)} tasks of {calibration.suite} separate none of "
        f"the {calibration.systems} systems (pairs of a commit and a model) that tried them."
    )
    if names := calibration.stale_experiments:
        say(
            f"Stale: {first_few(names, 12)} ran with other inputs than a newer "
            f"experiment ({', '.join(calibration.stale)}), which may account for a task's figures.",
            "yellow",
        )


def show_matrix(matrix: Matrix) -> None:
    say(f"{matrix.agent} {short_commit(matrix)} on {matrix.suite}, split {matrix.split}", "bold")
    texts = {
        (cell.model, cell.effort): f"{percent(cell.score)} ({score_range(cell.interval, cell.score)})"
        + "".join(f", stale {name}" for name in cell.stale)
        for cell in matrix.cells
        if cell.score is not None
    }
    rows = (
        [model, *(texts.get((model, effort), UNKNOWN) for effort in matrix.efforts)]
        for model in matrix.models
    )
    print_table(("model", *matrix.efforts), rows, wrap=("model",))
    if any(cell.stale and cell.score is not None for cell in matrix.cells):
        say(
            "A stale cell ran in another image or with other packages, which may account for its score.",
            "yellow",
        )
    if commands := [cell.command for cell in matrix.cells if cell.command]:
        say("\nTo fill the gaps:")
        say("\n".join(commands))
