"""Turns each question of a suite into its forms: written, in each voice, and for a subset also fast and in noise."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import JsonValue

from vero.records.frozen import digest
from vero.records.speech import (
    AUDIO_FILE,
    CLEAN,
    CONDITION,
    FAST,
    MODEL,
    NOISE,
    QUESTION,
    TEXT,
    VOICE,
    Speech,
)
from vero.records.suite import Suite, Task
from vero.suites.catalogue import Entry
from vero.suites.registry import load_suite
from vero.suites.splits import position
from vero.system.errors import VeroError
from vero.system.text import clip

PREFIX = "spoken:"
LONGEST_QUESTION = 4000
"""In characters. It is about as much as a provider speaks at once, and as fits in the longest audio."""


class SpokenSuite:
    """`spoken:SUITE`, with the default voices."""

    def accepts(self, source: str) -> bool:
        return source.startswith(PREFIX)

    def load(self, source: str, scorer: str | None) -> Suite:
        suite = load_suite(source.removeprefix(PREFIX), scorer)
        names = {"name": PREFIX + suite.name, "source": PREFIX + suite.source}
        return suite if suite.tasks[0].form_of else spoken(suite, Speech()).model_copy(update=names)


def spoken(suite: Suite, speech: Speech) -> Suite:
    """Nothing is rendered until a trial needs it."""
    from vero.suites.spoken.speaker import speaker_digest

    speakers = {voice: speaker_digest(speech.model, voice) for voice in speech.voices}
    tasks = tuple(form for task in suite.tasks for form in _forms(_checked(task, suite), speech, speakers))
    return suite.model_copy(update={"tasks": tasks})


def written_suite(entry: Entry, source: str, scorer: str | None) -> Suite:
    """The suite that `[speech] suite` names, without any speech of its own."""
    from vero.suites.catalogue import find_entry
    from vero.suites.tabular.source import load_entry

    beside = entry.folder / source
    source = str(beside) if beside.exists() and beside != entry.folder else source
    if not ((named := find_entry(source)) and (speech := named.definition.speech)):
        return load_suite(source, scorer)
    if speech.suite:
        raise VeroError(f"{entry.file}: {source} only speaks another suite. Name that one.", "bad_suite")
    return load_entry(replace(named, definition=named.definition.model_copy(update={"speech": None})), scorer)


def _checked(task: Task, suite: Suite) -> Task:
    problems = {
        f"it is a {task.format} task, not a question": task.format != "question",
        "it is a chat, not a single question": bool(task.messages),
        "it has no text": not task.instruction.strip(),
        f"it is too long, at over {LONGEST_QUESTION:,} characters": len(task.instruction) > LONGEST_QUESTION,
        f"it has an attachment named {AUDIO_FILE}": AUDIO_FILE in task.files,
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise VeroError(
            f"Task '{clip(task.id, 60)}' of {suite.name} cannot be spoken: {problem}.", "bad_suite"
        )
    return task


def _forms(task: Task, speech: Speech, speakers: dict[str, str]) -> Iterator[Task]:
    """Whether a question is in the subset, and in which voice, depends on that question and the seed alone."""
    forms = [("", TEXT), *((voice, CLEAN) for voice in speech.voices)]
    if position(f"subset {speech.seed} {task.instruction}") < speech.subset:
        voice = speech.voices[int(position(f"voice {speech.seed} {task.instruction}") * len(speech.voices))]
        forms += [(voice, FAST), (voice, NOISE)]
    question = digest(task.split, task.id)[:16]
    for voice, condition in forms:
        how: dict[str, JsonValue] = {VOICE: voice, MODEL: speech.model} if voice else {}
        columns = {QUESTION: question, CONDITION: condition, **how}
        yield task.model_copy(
            update={
                "id": f"{task.id}@{voice}-{condition}" if voice else f"{task.id}@{condition}",
                "format": "spoken",
                "form_of": task.id,
                "unit": task.unit or question,
                "fields": columns | task.fields | columns,
                "digest": digest(task.digest, columns, speakers.get(voice)),
            }
        )
