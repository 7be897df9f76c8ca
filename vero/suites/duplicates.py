"""Finds the tasks of a suite that ask the same question, in any format."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from unicodedata import normalize

from vero.records.frozen import digest, file_digest
from vero.records.suite import Task
from vero.records.units import join


def plain_text(text: str) -> str:
    """Without the differences of letter case, white space, and how an accent is encoded."""
    return " ".join(normalize("NFC", text.casefold()).split())


def with_units(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Sets `unit` and `seen_before`. Tasks that come with a `unit`, such as a group's, stay together."""
    labels: list[tuple[int, Hashable]] = [(i, task.unit) for i, task in enumerate(tasks) if task.unit]
    seen_before: set[int] = set()
    for equal in _equal_questions(tasks):
        labels += [(index, equal[0]) for index in equal]
        if any(tasks[index].split != "test" for index in equal):
            seen_before.update(index for index in equal if tasks[index].split == "test")
    members = defaultdict(list)
    for index, root in join(labels).items():
        members[root].append(index)
    marked = list(tasks)
    for indexes in members.values():
        name = digest(min((tasks[index].split, tasks[index].id) for index in indexes))[:16]
        for index in indexes:
            marks = {"unit": name if len(indexes) > 1 else None, "seen_before": index in seen_before}
            marked[index] = tasks[index].model_copy(update=marks)
    return tuple(marked)


def _equal_questions(tasks: Sequence[Task]) -> Iterator[list[int]]:
    first: dict[str, int] = {}
    same_text: dict[int, list[int]] = {}
    for index, task in enumerate(tasks):
        if (earlier := first.setdefault(plain_text(task.instruction), index)) != index:
            same_text.setdefault(earlier, [earlier]).append(index)
    content = cache(file_digest)
    for indexes in same_text.values():
        equal = defaultdict(list)
        for index in indexes:
            task = tasks[index]
            # In other formats the task is also its repository, image or database, which only the digest covers.
            setting = None if task.format == "question" or task.form_of else task.digest
            equal[setting, *sorted(map(content, task.files.values()))].append(index)
        yield from (each for each in equal.values() if len(each) > 1)
