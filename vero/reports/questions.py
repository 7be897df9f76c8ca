"""The questions of trials, for lists and for search. The database has none: each is in its trial's artifact."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from vero.campaign.disclosure import ResultsView
from vero.store.tables import Experiment
from vero.system.errors import StoreError
from vero.system.text import clip

COLUMNS = ("task_digest", "artifact")
"""All that `questions_of` reads of a trial."""
KEPT_CHARACTERS = 10_000
PREVIEW_CHARACTERS = 160
_LONG_OPENING = 80
_CONTEXT_WORDS = 5


@lru_cache(maxsize=8)
def _already_read(tasks_digest: str) -> dict[str, str]:
    """By the task's digest, for the last few sets of tasks. Every search would otherwise open a file a trial."""
    return {}


def questions_of(view: ResultsView, experiment: Experiment, trials: Iterable[Any]) -> list[str | None]:
    """Each on one line. None where the artifact is not on this machine."""
    view.require_everything(experiment)
    known, found = _already_read(experiment.tasks_digest), []
    for trial in trials:
        if trial.task_digest not in known:
            with suppress(StoreError):
                whole = view.store.artifacts.get_json(trial.artifact)["instruction"]
                known[trial.task_digest] = clip(" ".join(whole.split()), KEPT_CHARACTERS)
        found.append(known.get(trial.task_digest))
    return found


def previews(questions: Sequence[str | None]) -> list[str | None]:
    """Short enough for a row, and without a long opening that all share, such as a chat's system prompt."""
    distinct = [*set(filter(None, questions))]
    shared = os.path.commonprefix(distinct) if len(distinct) > 1 else ""  # noqa: RUF071
    start = len(shared.rsplit(" ", _CONTEXT_WORDS + 1)[0]) + 1 if len(shared) > _LONG_OPENING else 0
    return [text and _preview(text, min(start, len(shared))) for text in questions]


def _preview(text: str, start: int) -> str:
    end = start + PREVIEW_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")
