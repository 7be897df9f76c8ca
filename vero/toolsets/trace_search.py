"""Finds a pattern in the traces of many trials. It reads them through the disclosure policy."""

from collections import Counter
from collections.abc import Sequence

from vero.analysis.trace import trace
from vero.campaign.disclosure import ResultsView
from vero.store.tables import Experiment, Trial
from vero.system.text import clip
from vero.toolsets.digits import shortened
from vero.toolsets.patterns import TimedPattern
from vero.toolsets.toolbox import Reply

MOST_TRIALS = 2_000
CONTEXT_CHARACTERS = 60
MATCH_CHARACTERS = 200


def search_traces(
    view: ResultsView,
    trials: Sequence[tuple[Experiment, Trial]],
    pattern: TimedPattern,
    kind: str | None,
) -> tuple[Reply, list[Reply]]:
    """The counts, and the first match of each trial that has one. `kind` is that of the events to search."""
    matches = []
    for experiment, trial in trials[:MOST_TRIALS]:
        view.require_everything(experiment)
        for event in trace(view.store, trial).events():
            text = "\n".join(filter(None, (event.note, event.text)))
            if kind in (None, event.event) and (span := pattern.search(text)):
                found = trial.model_dump(include={"task_id", "attempt", "score"})
                where = {"experiment": experiment.name, **shortened(found), "event": event.event}
                matches.append(where | {"text": _excerpt(text, *span)})
                break
    counts: Reply = {
        "searched": min(len(trials), MOST_TRIALS),
        "by_experiment": Counter(match["experiment"] for match in matches),
    }
    if len(trials) > MOST_TRIALS:
        counts["left_out"] = (
            f"{len(trials) - MOST_TRIALS} more trials. Narrow it by `experiment` or `outcome`."
        )
    return counts, matches


def _excerpt(text: str, start: int, end: int) -> str:
    first, last = max(0, start - CONTEXT_CHARACTERS), end + CONTEXT_CHARACTERS
    around = f"{text[first:start]}{clip(text[start:end], MATCH_CHARACTERS)}{text[end:last]}"
    return f"{'…' if first else ''}{around}{'…' if last < len(text) else ''}"
