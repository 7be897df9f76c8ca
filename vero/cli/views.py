"""Experiments, comparisons and verdicts as the terminal shows them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from vero.analysis.formatting import (
    UNKNOWN,
    amount,
    count,
    dollars,
    duration,
    percent,
    points,
    points_range,
    score_range,
    short_commit,
    stale_mark,
    task_name,
)
from vero.cli.output import print_table, say, say_once
from vero.records.stop_reason import StopReason
from vero.records.suite import SPLITS
from vero.records.trial import MARKS
from vero.reports import goal_wording, team_wording, wording
from vero.reports.group_tables import GroupTable, group_table
from vero.reports.voice_tables import voice_tables
from vero.system.text import clip, first_few, printable

if TYPE_CHECKING:
    from vero.api.campaigns import CampaignResult, Estimate
    from vero.api.results import Comparison, ReplacedGrade, Summary, Trace, TrialSummary

_STYLES = {"better": "bold green", "worse": "bold red", "unclear": "bold yellow"}
_CAP_FLAGS = {
    "dollars": "--max-cost USD",
    "tokens": "--max-tokens N",
    "trials": "--max-trials N",
    "seconds": "--max-time T",
}


def _commit(summary: Summary) -> str:
    return short_commit(summary) + (" dirty" if summary.dirty else "")


def show_experiment(summary: Summary) -> None:
    model = f", {wording.model_text(summary)}" if summary.model else ""
    say(
        f"{summary.id}  {summary.agent} ({_commit(summary)}) on {summary.suite}, split {summary.split}{model}",
        "bold",
    )
    note = summary.unknown["score"] if summary.score is None else wording.interval_text(summary)
    say(f"score   {percent(summary.score)}{' ' if summary.score is None else '  '}({note})")
    if summary.units:
        say(f"units   {summary.units} (equal questions and tasks of one group count once in the interval)")
    if summary.pass_hat_k:
        say(f"pass^k  {', '.join(f'k={k} {percent(rate)}' for k, rate in summary.pass_hat_k.items())}")
    _show_metrics(summary)
    faults = [f"{n} {fault} {'fault' if n == 1 else 'faults'}" for fault, n in (summary.faults or {}).items()]
    capped = [f"{summary.capped} capped"] if summary.capped else []
    capped += [f"{summary.copied} from earlier experiments"] if summary.copied else []
    say(
        f"trials  {', '.join([f'{count(summary.trials.scored)} of {summary.trials.total} scored', *faults, *capped])}"
    )
    say(f"cost    {_cost(summary)}")
    _show_model_costs(summary, " " * 8)
    if summary.startup_share is not None:
        starts = ", ".join(f"{n} {how}" for how, n in (summary.starts or {}).items())
        startup = (
            f"{duration(summary.startup_seconds)} to the first call, {summary.startup_share:.0%} of a trial"
        )
        say(f"start   {startup} ({starts})")
    _show_groups(summary)
    for table in voice_tables(summary.voice_tax):
        _show_table(table)
    show_remarks(wording.remarks(summary))
    _show_ending(summary)


def _show_groups(result: Summary | Comparison | CampaignResult) -> None:
    if table := group_table(result):
        _show_table(table)


def _show_table(table: GroupTable) -> None:
    say()
    headers = [printable(header) for header in table.headers]
    print_table(headers, table.rows, wrap=headers[:1])
    say(table.note)


def _show_ending(summary: Summary) -> None:
    """What went wrong, if anything did, and what to do next."""
    if summary.status != "complete":
        say(f"status  {summary.status} ({summary.reason}). {summary.detail or ''}", "yellow")
    if failure := summary.common_failure:
        said = bool(failure.message) and failure.message in (summary.detail or "")
        say(failure.next_step if said else str(failure), "yellow")
    if summary.reason == StopReason.NO_MODEL:
        say("An experiment keeps its models, so this takes a new run.")
    elif summary.reason == StopReason.UNSERVED:
        say(f"`vero show {summary.id} --trials` lists those tasks. A changed agent or suite takes a new run.")
    elif summary.status == "incomplete" and not summary.campaign:
        say(_how_to_resume(summary))
    elif not failure and summary.faults and summary.faults.get("agent"):
        say(f"`vero show {summary.id} --trials` lists the faults; add `--task ID` for one trial's log.")


def show_remarks(found: Iterable[wording.Remark]) -> None:
    for remark in found:
        say_once(remark.text, "red" if remark.serious else "yellow")


def _how_to_resume(summary: Summary) -> str:
    if flag := _CAP_FLAGS.get(summary.cap_reached or ""):
        estimated = summary.cap_reached in ("dollars", "tokens") and summary.spend and summary.spend.estimated
        worst = " An estimated call counts at its worst case, which is more than is shown above."
        return (
            f"`vero resume {summary.id} {flag}` runs what is unscored. "
            f"The new cap counts what is spent already.{worst if estimated else ''}"
        )
    return f"`vero resume {summary.id}` runs what is unscored."


_MOST_METRICS = 40


def _show_metrics(summary: Summary) -> None:
    # The json scorer has a metric for each key, and keys may be data.
    own = [(name, mean) for name, mean in (summary.metrics or {}).items() if not name.startswith("speech.")]
    metrics = dict(own[:_MOST_METRICS])
    width = max(map(len, metrics), default=0)
    for name, mean in metrics.items():
        if mean.value is None:
            say(f"        {name:{width}}  {UNKNOWN} ({(mean.reason or '').rstrip('.')})")
        else:
            partly = f" (in {mean.trials} of the trials)" if mean.trials != summary.trials.scored else ""
            say(f"        {name:{width}}  {mean.value:.3g}{partly}")
    if more := len(own) - len(metrics):
        say(f"        and {more:,} more metrics, which --json has")


def _show_model_costs(result: Summary | CampaignResult, indent: str) -> None:
    if len(split := result.spend_by_model or {}) > 1:
        for name, spend in split.items():
            calls = f"{spend.calls:,} {'call' if spend.calls == 1 else 'calls'}"
            say(f"{indent}{name:{max(map(len, split))}}  {dollars(spend.cost_usd)}; {calls}")


def _cost(summary: Summary) -> str:
    spend = summary.spend
    text = (
        f"unknown ({summary.unknown['cost_usd']})" if summary.cost_usd is None else dollars(summary.cost_usd)
    )
    if not (spend and spend.calls):
        return text
    text += ", partly estimated" if spend.estimated else ""
    text += f"; {spend.calls:,} {'call' if spend.calls == 1 else 'calls'}"
    text += f", {spend.input_tokens:,} tokens in and {spend.output_tokens:,} out"
    if spend.reused_calls:
        text += (
            f"; {spend.reused_calls:,} calls reused ({dollars(spend.cost_without_reuse_usd)} without reuse)"
        )
    return text


def show_experiments(summaries: list[Summary]) -> None:
    if not summaries:
        say("No experiments yet. Try `vero demo`, or `vero run --agent A --suite S`.")
        return
    headers = ("id", "agent", "commit", "suite", "split", "score", "interval", "scored", "cost", "status")
    print_table(headers, map(_experiment_row, summaries), wrap=("agent", "suite", "interval"))


def _experiment_row(s: Summary) -> tuple[str, ...]:
    split, score = f"rerun of {s.parent}" if s.parent else s.split, wording.score_text(s)
    split += " (chosen)" if s.chosen and not s.parent else ""
    score += " (synthetic)" if s.synthetic and score != "sealed" else ""
    figures = (score, score_range(s.interval, s.score), f"{count(s.trials.scored)}/{s.trials.total}")
    return (s.id, s.agent, _commit(s), s.suite, split, *figures, dollars(s.cost_usd), s.status)


def _fault_and_marks(trial: TrialSummary) -> str | None:
    words = [trial.fault, *(f"({name.replace('_', ' ')})" for name in MARKS if getattr(trial, name))]
    return " ".join(filter(None, words)) or None


def show_trials(trials: list[TrialSummary]) -> None:
    several_splits = len({trial.split for trial in trials}) > 1
    print_table(
        ("task", "attempt", "score", "fault", "answer", "feedback"),
        (
            (
                task_name(t.task_id, t.split if several_splits else None),
                *(t.attempt, wording.grade_text(t.score), _fault_and_marks(t)),
                *(clip(t.answer or "", 120), clip(t.feedback or "", 240)),
            )
            for t in trials
        ),
        wrap=("task", "answer", "feedback"),
    )


def show_trace(trace: Trace) -> None:
    say(f"Task {trace.trial.task_id} of {trace.trial.split}, attempt {trace.trial.attempt}")
    for event in trace.events():
        say(f"── {event.event} {event.note}".rstrip(), "bold")
        if event.text:
            say(event.text)


def show_campaigns(verdicts: list[CampaignResult]) -> None:
    if not verdicts:
        say("No campaigns yet. Try `vero demo`, or `vero optimize --help`.")
        return
    headers = ("id", "agent", "suite", "optimizer", "commits", "lift", "interval", "verdict")
    print_table(headers, map(_campaign_row, verdicts), wrap=("agent", "suite"))


def _campaign_row(v: CampaignResult) -> tuple[object, ...]:
    lift = (points(v.lift, *v.means), points_range(v.interval, *v.means))
    outcome = ", ".join(filter(None, (wording.verdict_label(v) or v.status, stale_mark(v.stale or ()))))
    return (v.id, v.agent, v.suite, v.optimizer, len(v.commits), *lift, outcome)


def show_comparison(comparison: Comparison) -> None:
    say(wording.lift_sentence(comparison))
    _show_ratios(comparison)
    _show_outcome(comparison)
    for name, ids in wording.changed_names(comparison):
        say(f"{name} {len(ids)}: {first_few(ids, 12)}")
    _show_groups(comparison)


def _show_ratios(result: Comparison | CampaignResult) -> None:
    for line in filter(None, (*goal_wording.ratio_sentences(result), goal_wording.goal_sentence(result))):
        say(line)


def _show_outcome(result: Comparison | CampaignResult) -> None:
    if result.verdict:
        say(f"Verdict: {wording.verdict_label(result)}", _STYLES[wording.verdict_style(result)])
    show_remarks(wording.remarks(result))


def show_verdict(verdict: CampaignResult) -> None:
    by = f", by {verdict.optimizer}" if verdict.optimizer else ""
    by += f", from the winner of {verdict.continues}" if verdict.continues else ""
    say(
        f"Campaign {verdict.id}: {verdict.agent} on {verdict.suite}, {verdict.model or 'no model'}{by}",
        "bold",
    )
    say()
    print_table(
        ("commit", *SPLITS, "", *(["by"] if verdict.optimizers else []), "change"),
        (
            (
                row.commit[:8],
                *(_cell(row.experiments.get(split)) for split in SPLITS),
                ", ".join(filter(None, ("winner" if row == verdict.winner else "", stale_mark(row.stale)))),
                *([team_wording.made_by(row)] if verdict.optimizers else []),
                row.message,
            )
            for row in verdict.commits
        ),
        wrap=("change",),
    )
    for line in goal_wording.barred_sentences(verdict):
        say(line, "yellow")
    if table := goal_wording.frontier_table(verdict):
        say()
        say(table.title, "bold")
        print_table(table.headers, table.rows, wrap=("change",))
        say(table.note)
    say()
    _show_outcome(verdict)
    if lift := wording.lift_sentence(verdict):
        say(lift)
    _show_ratios(verdict)
    if gain := team_wording.since_first_sentence(verdict):
        say(gain)
    _show_groups(verdict)
    used = [
        f"{amount(line.used)} of {amount(line.limit)} {name.replace('_', ' ')}"
        for name, line in verdict.budget.items()
    ]
    cost = dollars(verdict.cost_usd)
    if verdict.cost_without_reuse_usd != verdict.cost_usd:
        cost += f" ({dollars(verdict.cost_without_reuse_usd)} without reuse)"
    say(f"Used {', '.join(used)}. Cost: {cost}.")
    _show_model_costs(verdict, "  ")
    if verdict.optimizers:
        print_table(team_wording.OPTIMIZER_HEADERS, team_wording.optimizer_rows(verdict))
        for line in team_wording.team_sentences(verdict):
            say(line)
    _show_findings(verdict)
    if verdict.reason:
        say(f"{verdict.status.capitalize()}: {verdict.reason}", "yellow")
    if verdict.state != "closed":
        where = "worktrees are in" if verdict.optimizers else "worktree is"
        say(f"The campaign is {verdict.state}, so test is sealed. Its {where} {verdict.worktree}")
    elif not verdict.winner:
        say("The campaign was abandoned, and has no verdict.")


def _cell(summary: Summary | None) -> str:
    if summary is None:
        return UNKNOWN
    if summary.status != "complete":
        return summary.reason or summary.status
    return "sealed" if summary.score is None else percent(summary.score)


def _show_findings(verdict: CampaignResult) -> None:
    """One line for each kind and file: the winner's finding if it has one, else the latest."""
    winner = verdict.winner and verdict.winner.commit
    ordered = sorted(verdict.findings, key=lambda finding: finding.commit == winner)
    for finding in {(finding.kind, finding.file): finding for finding in ordered}.values():
        say(wording.finding_line(finding), "" if finding.kind == "examples" else "yellow")


def show_past_grades(grades: list[ReplacedGrade]) -> None:
    print_table(
        ("task", "attempt", "replaced", "scorer", "score", "now", "feedback"),
        (
            (
                *(g.task_id, g.attempt, g.replaced_at, g.scorer),
                *map(wording.grade_text, (g.score, g.score_now)),
                clip(g.feedback or "", 240),
            )
            for g in grades
        ),
        wrap=("task", "feedback"),
    )


def show_estimate(estimate: Estimate) -> None:
    model = f", {estimate.model}" if estimate.model else ""
    pilot = estimate.pilot
    spent = (
        f"Its pilot, {pilot.id}, cost {dollars(pilot.cost_usd)}." if pilot else "Nothing was spent or stored."
    )
    say(f"Dry run: {estimate.agent} on {estimate.suite}{model}. {spent}", "bold")
    if pilot and pilot.common_failure:
        say(f"The pilot may cost less than a working agent would. {pilot.common_failure}", "yellow")
    print_table(
        ("part", "trials", "cost", "time"),
        (
            (part.name, f"{part.trials:,}", dollars(part.cost_usd), duration(part.seconds))
            for part in estimate.parts
        ),
    )
    say(
        f"In all: {estimate.trials:,} trials; cost {dollars(estimate.cost_usd)}; time {duration(estimate.seconds)}."
    )
    for line in (*estimate.assumptions, *dict.fromkeys(estimate.unknown.values()), estimate.outlook):
        say(line)
    for warning in estimate.warnings:
        say(warning, "yellow")
