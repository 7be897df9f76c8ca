"""The voice tax: the points that an agent loses when the same questions arrive as speech."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, quantiles
from typing import Any

from vero.analysis.statistics import paired
from vero.records.speech import (
    CLEAN,
    CONDITION,
    CONDITIONS,
    FIRST_TOKEN,
    QUESTION,
    TEXT,
    VOICE,
    WORD_ERRORS,
    WORDS,
    Tax,
    Timing,
    VoiceTax,
)
from vero.records.units import unit_means
from vero.store.store import Store
from vero.store.tables import Experiment


def voice_tax(store: Store, experiment: Experiment, category: str | None) -> VoiceTax | None:
    """None unless some question is scored both in text and in speech. `category` names a column."""
    first = store.trials.one(experiment_id=experiment.id)
    if not (first and QUESTION in (first.labels or ())):
        return None
    columns = ("task_id", "score", "unit", "labels", "metrics", "latency")
    trials = [t for t in store.trials.columns(*columns, experiment_id=experiment.id) if t.score is not None]
    written = [trial for trial in trials if trial.labels[CONDITION] == TEXT]
    in_text = _question_means(written)
    spoken = [t for t in trials if t.labels[CONDITION] != TEXT and t.labels[QUESTION] in in_text]
    if not spoken:
        return None

    def by(column: str, among: Sequence[Any], order: Callable[[str], Any] = str) -> list[Tax]:
        members = defaultdict(list)
        for trial in among:
            found = trial.labels.get(column, "(none)")
            for value in found if isinstance(found, list) else [found]:
                members[value].append(trial)
        return [_tax(value, members[value], in_text) for value in sorted(members, key=order)]

    return VoiceTax(
        overall=_tax("all", spoken, in_text),
        by_category=by(category, spoken) if category and not category.startswith("speech.") else [],
        # Clean speech only, so that every voice has the same questions and conditions.
        by_voice=by(VOICE, [trial for trial in spoken if trial.labels[CONDITION] == CLEAN]),
        by_condition=by(CONDITION, spoken, CONDITIONS.index),
        text_seconds=_timing(written),
        speech_seconds=_timing(spoken),
    )


def _question_means(trials: Sequence[Any]) -> dict[str, float]:
    """Each question's mean over its forms, of each form's mean over its attempts."""
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        scores[trial.labels[QUESTION]][trial.task_id].append(trial.score)
    return {question: fmean(map(fmean, forms.values())) for question, forms in scores.items()}


def _tax(value: str, spoken: Sequence[Any], in_text: dict[str, float]) -> Tax:
    in_speech, units = _question_means(spoken), {trial.labels[QUESTION]: trial.unit for trial in spoken}
    speech, text = unit_means(in_speech, units), unit_means({q: in_text[q] for q in in_speech}, units)
    result, words = paired(speech, text), sum(_metric(spoken, WORDS))
    return Tax(
        value=value,
        questions=len(in_speech),
        units=len(speech),
        text=fmean(text),
        speech=fmean(speech),
        tax=result.difference,
        interval=result.interval,
        word_error_rate=sum(_metric(spoken, WORD_ERRORS)) / words if words else None,
    )


def _metric(trials: Sequence[Any], name: str) -> list[float]:
    return [trial.metrics[name]["value"] for trial in trials if name in trial.metrics]


def _timing(trials: Sequence[Any]) -> Timing:
    ends = [trial.latency for trial in trials if trial.latency is not None]
    return Timing(first_token=_median_and_95th(_metric(trials, FIRST_TOKEN)), end=_median_and_95th(ends))


def _median_and_95th(seconds: list[float]) -> tuple[float, float] | None:
    if not seconds:
        return None
    cuts = quantiles(seconds if seconds[1:] else 2 * seconds, n=20, method="inclusive")
    return cuts[9], cuts[18]
