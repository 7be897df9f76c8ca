"""A study's results in words, the same in the terminal, the dashboard and reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vero.analysis.caveats import is_serious, trust_mark, verdict_label, verdict_style
from vero.analysis.formatting import (
    UNKNOWN,
    dollars,
    duration,
    figure,
    percent,
    points,
    points_range,
    score_range,
    stale_mark,
)
from vero.analysis.statistics import Interval
from vero.campaign.contributions import OptimizerResult
from vero.records.goal import MEASURES
from vero.reports.goal_wording import ratio_note, times
from vero.studies.grid import GridCoordinates
from vero.studies.records import CellResult, Difference, Group, Overall, StudyResults, TransferResult
from vero.system.text import clip

_Scores = Sequence[float | None]


@dataclass(frozen=True)
class Entry:
    text: str
    small: str = ""
    style: str = ""
    link: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.small})" if self.small else self.text


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[dict[str, Entry]]


def varying(places: list[GridCoordinates]) -> list[str]:
    """The axes on which these points of the grid differ."""
    axes = [
        axis for axis in GridCoordinates.model_fields if len({getattr(place, axis) for place in places}) > 1
    ]
    return axes or ["optimizer" if places[0].optimizer else "suite"]


def constants(study: StudyResults) -> str:
    """What every cell has in common."""
    places = [group.place for group in study.groups]
    axes = varying(places)
    return " · ".join(f"{axis}: {value}" for axis, value in places[0] if value and axis not in axes)


def tables_of(study: StudyResults) -> list[Table]:
    axes, lifts = varying([group.place for group in study.groups]), study.kind == "campaigns"

    def where(place: GridCoordinates) -> dict[str, Entry]:
        return {axis.capitalize(): Entry(getattr(place, axis) or UNKNOWN) for axis in axes}

    note = (
        "Intervals are 95%, over both tasks and repeats. That of the best repeat allows for its being picked."
    )
    if any(group.distinct < group.finished for group in study.groups):
        note += " Identical repeats are no more evidence than one."
    if study.finished < study.total:
        note += " Cells that have not finished are left out, not counted as zero."
    if any(group.stale for group in study.groups):
        note += " A stale figure rests on runs that differ in the inputs named, which may account for it."
    judged: list[Group | TransferResult] = [*study.groups, *study.transfer]
    doubts = (each.message for row in judged for each in row.caveats if is_serious(each))
    if distinct := list(dict.fromkeys(doubts)):
        note += f" Why some are not trusted: {' '.join(distinct[:5])}{' …' if len(distinct) > 5 else ''}"
    of_suites = (each.message for row in judged for each in row.caveats if each.code == "suite")
    note = " ".join([note, *dict.fromkeys(of_suites)])
    tables = [
        Table(
            "Optimizer against optimizer",
            "B's winners minus A's on the same test tasks, in points of score. The 95% interval is over "
            "both tasks and repeats, and allows for the number of pairs.",
            [_difference(row, study) for row in study.differences],
        ),
        Table(
            "Overall",
            "Mean lift in points, with every agent, suite and model weighted alike.",
            [
                {
                    "Optimizer": Entry(row.method),
                    "Budget": Entry(row.budget or ""),
                    "Mean lift": _marked(_lift(row.mean, row.interval, scores_of(study.groups)), row),
                }
                for row in study.overall
            ],
        ),
        Table(
            "Lift on test, in points" if lifts else "Scores",
            note,
            [where(g.place) | _group(g, lifts) for g in study.groups],
        ),
        Table(
            "Savings",
            "Each winner over its baseline, for a trial on test. The verdict is under the study's goal.",
            [{"Id": _link(c.id)} | where(c.place) | _savings(c) for c in study.cells if c.goal != "score"],
        ),
        Table(
            "Transfer",
            "Each winner beside its baseline, on test. A regression is a lift whose whole interval is under zero.",
            [{"Id": _link(row.campaign)} | where(row.place) | _transfer(row) for row in study.transfer],
        ),
        Table(
            "Optimizers that shared a campaign",
            "Each one's cost is that of its own model calls and of the evaluations that it asked for.",
            [
                {"Id": _link(cell.id)} | where(cell.place) | _member(cell, each)
                for cell in study.cells
                for each in cell.optimizers
            ],
        ),
        Table(
            "Cells",
            "",
            [{"Id": _link(cell.id)} | where(cell.place) | _cell(cell, lifts) for cell in study.cells],
        ),
    ]
    return [table for table in tables if table.rows]


def flat_rows(study: StudyResults) -> list[dict[str, object]]:
    """For a spreadsheet: each group, cell, transfer and difference, with the same columns. Unknown is empty."""
    parts: dict[str, Sequence[Group | CellResult | TransferResult]] = {
        "place": study.groups,
        "cell": study.cells,
        "transfer": study.transfer,
    }
    rows = []
    for kind, results in parts.items():
        for result in results:
            row: dict[str, object] = {"row": kind, **dict(result.place)}
            left_out = {"place", "experiments", "goal", "ratios", "winner_by", "optimizers"}
            for name, value in result.model_dump(exclude=left_out).items():
                if name.endswith("interval"):
                    row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
                elif name == "caveats":
                    row[name] = " ".join(each["message"] for each in value)
                elif name == "stale":
                    row[name] = ", ".join(value)
                else:
                    row[f"to_{name}" if name in GridCoordinates.model_fields else name] = value
            rows.append(row)
    for each in study.differences:
        low, high = each.interval or (None, None)
        own = each.model_dump(exclude={"repeats", "interval", "stale"}) | {"stale": ", ".join(each.stale)}
        rows.append({"row": "difference", **own, "interval_low": low, "interval_high": high})
    for cell in study.cells:
        for member in cell.optimizers:
            spent = member.model_dump(include={"cost_usd", "commits", "evaluations", "optimizer_cost_usd"})
            which = {
                "id": cell.id,
                "status": member.state,
                "member": member.name,
                "won": member.name == cell.winner_by,
            }
            rows.append({"row": "optimizer", **dict(cell.place), "repeat": cell.repeat, **which, **spent})
    columns = dict.fromkeys(name for row in rows for name in row)
    return [columns | row for row in rows]


def scores_of(results: Sequence[Group | CellResult | TransferResult]) -> _Scores:
    """What decides the units of their figures."""
    return [score for result in results for score in (result.baseline, result.score)]


def _lift(value: float | None, interval: Interval | None, scores: _Scores, style: str | None = None) -> Entry:
    return Entry(points(value, *scores), points_range(interval, *scores) if interval else "", style or "")


def _score(
    value: float | None, interval: Interval | None, scores: _Scores, style: str | None = None
) -> Entry:
    small = score_range(interval, value, *scores) if interval else ""
    return Entry(percent(value, *scores), small, style or "")


def _marked(entry: Entry, row: Overall | Group | CellResult | TransferResult | Difference) -> Entry:
    return replace(
        entry, small=", ".join(filter(None, (entry.small, stale_mark(row.stale), trust_mark(row.trusted))))
    )


def _link(name: str | None) -> Entry:
    return (
        Entry(name, link=f"/{'campaigns' if name[0] == 'c' else 'experiments'}/{name}")
        if name
        else Entry(UNKNOWN)
    )


def _costs(row: Group | CellResult, known: bool) -> dict[str, Entry]:
    return {
        "Time": Entry(duration(row.seconds) if known else UNKNOWN),
        "Cost": Entry(dollars(row.cost_usd) if known else UNKNOWN),
    }


def _group(group: Group, lifts: bool) -> dict[str, Entry]:
    entry, scores = _lift if lifts else _score, scores_of([group])
    notes = [f"{group.failed} failed"] if group.failed else []
    notes += [f"{group.distinct} distinct"] if group.distinct < group.finished else []
    return {
        "Mean": _marked(entry(group.mean, group.interval, scores, verdict_style(group)), group),
        "Best": entry(group.best, group.best_interval, scores),
        **({"Baseline": Entry(percent(group.baseline, *scores))} if lifts else {}),
        "SD": Entry(UNKNOWN if group.variance is None else figure(math.sqrt(group.variance), *scores)),
        "Repeats": Entry(f"{group.finished} of {group.repeats}", ", ".join(notes)),
        **_costs(group, bool(group.finished)),
    }


def _difference(row: Difference, study: StudyResults) -> dict[str, Entry]:
    style = row.verdict if row.trusted else "unclear"
    ahead, behind = (row.b, row.a) if row.verdict == "better" else (row.a, row.b)
    if not row.verdict:
        answer = Entry("Not yet", row.reason or "")
    elif row.verdict == "unclear":
        answer = Entry(f"Unclear between {row.a} and {row.b}", trust_mark(row.trusted))
    elif min(row.repeats) < 2:
        answer = Entry(
            f"The winner of {ahead} beat that of {behind}", "add repeats to compare the optimizers"
        )
    else:
        answer = Entry(
            f"{ahead} beat {behind}", trust_mark(row.trusted), "better" if row.trusted else "unclear"
        )
    where = {"On": Entry(row.target or "All alike")} if len({r.target for r in study.differences}) > 1 else {}
    if len({r.budget for r in study.differences}) > 1:
        where["Budget"] = Entry(row.budget or "")
    return {
        "Answer": answer,
        "B minus A": _marked(_lift(row.difference, row.interval, scores_of(study.groups), style), row),
        "A": Entry(row.a),
        "B": Entry(row.b),
        **where,
        "Repeats": Entry("{} and {}".format(*row.repeats)),
    }


def _member(cell: CellResult, member: OptimizerResult) -> dict[str, Entry]:
    failed = member.state == "failed"
    return {
        "Name": Entry(member.name, "made the winner" if member.name == cell.winner_by else ""),
        "Commits": Entry(str(member.commits)),
        "Evaluations": Entry(str(member.evaluations)),
        "Cost": Entry(dollars(member.cost_usd)),
        "State": Entry(
            member.state, clip(member.reason or "", 200) if failed else "", "worse" if failed else ""
        ),
    }


def _savings(cell: CellResult) -> dict[str, Entry]:
    assert cell.ratios, "only a finished campaign has a goal"
    ratios = {
        f"{measure.capitalize()} ratio": Entry(
            times(cell.ratios.ratio(measure)), ratio_note(cell.ratios, measure)
        )
        for measure in MEASURES
    }
    return ratios | {"Verdict": Entry(verdict_label(cell), style=verdict_style(cell))}


def _transfer(row: TransferResult) -> dict[str, Entry]:
    outcome = verdict_label(row).replace("worse", "regression") or row.status
    link = "/compare?a={}&b={}".format(*row.experiments) if row.experiments else ""
    return {
        "Moved to": Entry(row.suite, row.model or ""),
        "Baseline": Entry(percent(row.baseline, row.score)),
        "Lift": _marked(_lift(row.lift, row.interval, scores_of([row]), verdict_style(row)), row),
        "Verdict": Entry(outcome, row.reason or "", link=link),
    }


def _cell(cell: CellResult, lifts: bool) -> dict[str, Entry]:
    notes = {
        f"try {cell.tries}": cell.tries > 1,
        "not isolated": cell.isolated is False,
        f"audit findings: {cell.findings}": cell.findings,
    }
    note = cell.reason or ", ".join(text for text, applies in notes.items() if applies)
    return {
        "Repeat": Entry(str(cell.repeat)),
        **(
            {"Lift": _marked(_lift(cell.lift, cell.interval, scores_of([cell])), cell)}
            if lifts
            else {"Score": _marked(_score(cell.score, cell.interval, ()), cell)}
        ),
        **_costs(cell, cell.status == "complete"),
        "Status": Entry(cell.status, note, "worse" if cell.status == "failed" else ""),
    }
