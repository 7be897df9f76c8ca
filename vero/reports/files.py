"""A page as a self-contained file: HTML, Markdown, JSON or CSV."""

import csv
import io
import json
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from vero.analysis.caveats import caveat_line
from vero.analysis.comparison import Comparison
from vero.analysis.provenance import Provenance, campaign_command, environment_of, provenance, run_command
from vero.analysis.ratios import Ratios
from vero.analysis.summary import task_means
from vero.analysis.trace import trace
from vero.campaign.disclosure import ResultsView
from vero.campaign.verdict import CampaignResult, CommitScores
from vero.records.goal import MEASURES
from vero.records.ids import kind_of
from vero.reports.notes import by_trial, note_columns, notes_on
from vero.reports.pages import Pages
from vero.reports.rendering import render_html, render_markdown
from vero.reports.study_tables import flat_rows
from vero.reports.task_columns import task_columns
from vero.store.tables import Experiment
from vero.system.errors import VeroError
from vero.system.text import printable

Format = Literal["html", "md", "json", "csv"]
MAX_REPLAYED_TRIALS = 2_000


@dataclass(frozen=True)
class Report:
    template: str
    page: BaseModel
    sources: list[Provenance]
    rows: list[dict[str, Any]]
    """Its main table, for CSV."""
    extras: dict[str, Any] = field(default_factory=dict)
    tasks: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """By split and id, the columns that end a task's rows in CSV."""

    @property
    def name(self) -> str:
        """For its file: the ids of what it is about, such as `c1` or `e3-e4`."""
        about = (getattr(self.page, key, None) for key in ("experiment", "campaign", "study", "a", "b"))
        return "-".join(each.id for each in about if each)

    def render(self, kind: Format) -> str:
        values = {**dict(self.page), "provenance": self.sources, **self.extras}
        for of_the_dashboard in ("paging", "questions", "matches", "categories", "columns", "latest_steps"):
            values.pop(of_the_dashboard, None)
        if kind == "json":
            return json.dumps(to_jsonable_python(values, bytes_mode="base64"), indent=2) + "\n"
        if kind == "csv":
            return _csv(self._table())
        return (render_html if kind == "html" else render_markdown)(self.template, standalone=True, **values)

    def _table(self) -> list[dict[str, Any]]:
        """Each task's own columns come last, as `task.NAME` where the report has a column of that name."""
        table = _with_provenance(self.rows, self.sources)
        for name in ("experiment", "comparison", "campaign"):
            if (result := getattr(self.page, name, None)) and result.groups:
                groups = json.dumps(to_jsonable_python(result.groups), ensure_ascii=False)
                table[0] |= {"by": result.by, "groups": groups}
            if isinstance(result, Comparison | CampaignResult):
                table[0] |= {"goal": result.goal, "margin": result.margin, **_ratio_columns(result)}
        if campaign := getattr(self.page, "campaign", None):
            for row, commit in zip(table, campaign.commits, strict=False):
                row |= _frontier_columns(campaign, commit) | _author_columns(campaign, commit)
        if study := getattr(self.page, "study", None):
            for row, cell in zip(table[len(study.groups) :], study.cells, strict=False):
                row |= {"goal": cell.goal, **_ratio_columns(cell.ratios)} if cell.ratios else {}
        taken = set(table[0])
        for row in table:
            own = self.tasks.get((row.get("split", ""), row.get("task_id", "")), {})
            row |= {f"task.{name}" if name in taken else name: value for name, value in own.items()}
        if self.template == "experiment" and (notes := by_trial(getattr(self.page, "notes", ()))):
            last = {name: None for row in table for name in row} | note_columns([])
            table = [
                last | row | note_columns(notes.get((row["split"], row["task_id"], row["attempt"]), []))
                for row in table
            ]
        return table


def format_for(file: Path | None, default: Format) -> Format:
    endings: dict[str, Format] = {
        ".html": "html",
        ".htm": "html",
        ".md": "md",
        ".json": "json",
        ".csv": "csv",
    }
    ending = file.suffix.lower() if file else ""
    if ending not in (*endings, "", ".txt", ".markdown"):
        raise VeroError(
            f"There is no report format '{ending}'. Use .html, .md, .json or .csv, or give --format."
        )
    return endings.get(ending, default)


def encoded(text: str, ending: str) -> bytes:
    """Excel reads a CSV file as UTF-8 only if it starts with a byte order mark."""
    return text.encode("utf-8-sig" if ending == "csv" else "utf-8")


def report_on(view: ResultsView, name: str, other: str | None = None, by: str | None = None) -> Report:
    """On an experiment, a campaign, a study, or two experiments side by side."""
    if other is not None:
        return _comparison(view, name, other, by)
    if kind_of(name) == "campaign":
        return _campaign(view, name, by)
    if kind_of(name) == "study":
        if by:
            raise VeroError(
                f"--by is for an experiment or a campaign, and {name} is a study. Name one of its own."
            )
        return _study(view, name)
    page, experiment = Pages(view, whole=True).experiment(name, by=by), view.experiment(name)
    rows = [result.model_dump(exclude={"metrics"}) for result in page.results]
    return Report("experiment", page, [_source(view, experiment)], rows)


def with_tasks(view: ResultsView, report: Report) -> Report:
    """Reads every trial's artifact, so it is only for a report that will be CSV."""
    summary = getattr(report.page, "experiment", None) or getattr(report.page, "b", None)
    return replace(report, tasks=task_columns(view, view.experiment(summary.id))) if summary else report


def replay_of(view: ResultsView, name: str) -> Report:
    """An experiment's report with each trial's whole trace; past the limit, failures come first."""
    experiment, report = view.experiment(name), report_on(view, name)
    trials = sorted(
        view.trials(experiment), key=lambda t: ((t.score or 0) >= 1, t.split, t.task_id, t.attempt)
    )
    traces = [trace(view.store, trial) for trial in trials[:MAX_REPLAYED_TRIALS]]
    return Report("replay", report.page, report.sources, report.rows, {"traces": traces})


def _campaign(view: ResultsView, name: str, by: str | None) -> Report:
    page, campaign = Pages(view, whole=True).campaign(name, by), view.store.campaigns.get(name)
    summaries = page.campaign.baseline.experiments
    basis = summaries.get("test" if campaign.state == "closed" else "train") or summaries.get("train")
    sources = [_source(view, view.experiment(basis.id), campaign_command(campaign))] if basis else []
    rows = [
        row.model_dump(
            exclude={"experiments", "point", "must_pass", "cannot_win", "optimizer", "round", "parents"}
        )
        | {"edits": ", ".join(row.edits or ()), "stale": ", ".join(row.stale)}
        | {"winner": row == page.campaign.winner}
        for row in page.campaign.commits
    ]
    rows[0] |= {"verdict": page.campaign.verdict} | _trust(page.campaign)
    return Report("campaign", page, sources, rows)


def _study(view: ResultsView, name: str) -> Report:
    page, study = Pages(view).study(name), view.store.studies.get(name)
    command = shlex.join(["vero", "study", "run", page.study.source, "--new"])
    latest = {
        e.suite_source: e
        for e in view.experiments(study_id=study.id, complete=True)
        if e.split != "validation"
    }
    checked = [(e.suite, _source(view, e)) for e in latest.values()]
    source = Provenance(
        command=command,
        environment=checked[0][1].environment if checked else {},
        flags=[f"{suite}: {flag}" for suite, own in checked for flag in own.flags],
        stale_tasks=[task for _, own in checked for task in own.stale_tasks],
    )
    return Report("study", page, [source], flat_rows(page.study))


def _comparison(view: ResultsView, a: str, b: str, by: str | None) -> Report:
    page = Pages(view, whole=True).compare(a, b, by=by)
    sides = [view.experiment(side.id) for side in (page.a, page.b)]
    rows = [page.comparison.model_dump(include={"a", "b", "difference", "verdict", "paired"})]
    if all(map(view.shows_all, sides)):
        before, after = (task_means(view.trials(side)) for side in sides)
        rows = [{"split": k[0], "task_id": k[1], "a": before[k], "b": after[k]} for k in before if k in after]
    rows[0] |= {"warnings": " ".join(page.comparison.warnings)} | _trust(page.comparison)
    return Report(
        "compare", page, [_source(view, side) for side in sides], rows, {"notes": notes_on(view, sides)}
    )


def _trust(result: Comparison | CampaignResult) -> dict[str, Any]:
    return {"trusted": result.trusted, "caveats": " ".join(map(caveat_line, result.caveats))}


def _source(view: ResultsView, experiment: Experiment, command: str | None = None) -> Provenance:
    if view.shows_all(experiment):
        return provenance(view.store, experiment, command)
    flags = ["Held out by an open campaign, so its tasks were not checked for staleness."]
    command = command or run_command(experiment)
    return Provenance(command=command, environment=environment_of(experiment), flags=flags, stale_tasks=[])


def _ratio_columns(result: Ratios) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for measure in MEASURES:
        low, high = result.ratio_interval(measure) or (None, None)
        columns |= {f"{measure}_ratio": result.ratio(measure), f"{measure}_low": low, f"{measure}_high": high}
    return columns


def _frontier_columns(campaign: CampaignResult, row: CommitScores) -> dict[str, Any]:
    return {
        "validation_cost_usd": row.point and row.point.cost_usd,
        "validation_latency": row.point and row.point.latency,
        "frontier": row.point in (campaign.frontier or ()),
        "cannot_win": row.cannot_win,
    }


def _author_columns(campaign: CampaignResult, row: CommitScores) -> dict[str, Any]:
    """The first row also has what each of several optimizers spent, and the gain since the first baseline."""
    columns = {"optimizer": row.optimizer, "round": row.round, "parents": " ".join(row.parents)}
    whole = {"optimizers": campaign.optimizers, "since_first": campaign.since_first}
    return columns | {
        name: json.dumps(to_jsonable_python(value), ensure_ascii=False)
        for name, value in whole.items()
        if value and not row.parent
    }


def _with_provenance(rows: list[dict[str, Any]], sources: list[Provenance]) -> list[dict[str, Any]]:
    """A plain table, so provenance is in columns: each row's staleness, and the rest on the first row."""
    stale = {key for source in sources for key in zip(source.stale_splits, source.stale_tasks, strict=False)}
    table = [
        row | ({"stale": (row["split"], row["task_id"]) in stale} if "task_id" in row else {}) for row in rows
    ] or [{}]
    table[0] |= {
        "command": "; ".join(source.command for source in sources),
        "environment": "; ".join(json.dumps(source.environment) for source in sources),
        "flags": " ".join(flag for source in sources for flag in source.flags),
    }
    return table


def _csv(table: list[dict[str, Any]]) -> str:
    text, header = io.StringIO(), {name: spreadsheet_text(name) for row in table for name in row}
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writerow(header)
    writer.writerows({key: spreadsheet_text(value) for key, value in row.items()} for row in table)
    return text.getvalue()


def spreadsheet_text(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
