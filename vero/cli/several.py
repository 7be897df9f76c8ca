"""Prints the results of `run` with several efforts, and of `regrade` with several experiments."""

from typing import TYPE_CHECKING

from vero.analysis.formatting import dollars, percent, points, points_range, score_range
from vero.cli.output import print_table, say

if TYPE_CHECKING:
    from vero.api.efforts import EffortSweep
    from vero.api.running import Regraded


def show_sweep(sweep: "EffortSweep") -> None:
    runs, steps = sweep.experiments, {step.b: step for step in sweep.steps}
    scores = [run.score for run in runs]
    rows = []
    for run in runs:
        step = steps.get(run.id)
        change = step and f"{points(step.difference, *scores)} ({points_range(step.interval, *scores)})"
        score = f"{percent(run.score, *scores)} ({score_range(run.interval, *scores)})"
        ratios = [step and step.cost_ratio, step and step.latency_ratio]
        rows.append(
            [
                *(run.effort_requested, run.id, score if run.status == "complete" else run.status),
                *(dollars(run.cost_usd), change, step and step.verdict),
                *(None if ratio is None else f"{ratio:.2f}×" for ratio in ratios),
            ]
        )
    print_table(("effort", "id", "score", "cost", "change", "verdict", "cost ratio", "time ratio"), rows)
    if steps:
        say("Each change is from the row above, paired by task, with its 95% interval.")
    remarks = [text for run in runs for text in run.notices or ()]
    remarks += [caveat.message for step in sweep.steps for caveat in step.caveats]
    remarks += [
        f"{run.id} did not run wholly at effort {run.effort_requested}." for run in runs if not run.effort
    ]
    remarks += [
        "The model is a mock, so the scores say nothing of any real one." for run in runs if run.synthetic
    ]
    remarks += [
        f"{run.id} is incomplete. {run.detail or ''} `vero resume {run.id}` goes on."
        for run in runs
        if run.status != "complete"
    ]
    if sweep.not_run:
        cause = ", since a cap is spent" if runs[-1].status == "complete" else ""
        remarks.append(f"Not run{cause}: {', '.join(sweep.not_run)}.")
    for remark in dict.fromkeys(remarks):
        say(remark, "yellow")


def show_regraded(done: "Regraded") -> None:
    rows = [(each.id, done.before[each.id], each.score) for each in done.experiments]
    if rows:
        print_table(("id", "before", "now"), ((name, percent(a, b), percent(b, a)) for name, a, b in rows))
    for name, reason in done.failed.items():
        say(f"{name} keeps its grades: {reason}", "yellow")
