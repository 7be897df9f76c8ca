"""The task sources for rows of data: a suite with a definition, and data files without one."""

import json
from pathlib import Path

from vero.records.frozen import file_digest
from vero.records.suite import Suite
from vero.suites.catalogue import Entry, absolute, find_entry
from vero.suites.definition import Data, Definition, Tiers
from vero.suites.protocol import TaskSource
from vero.suites.registry import SOURCES
from vero.suites.splits import SPELLINGS
from vero.suites.spoken.source import spoken, written_suite
from vero.suites.tabular.assembly import assemble
from vero.suites.tabular.files.inspect_log import scorer_of
from vero.system.errors import VeroError
from vero.system.text import first_few


class DefinedSuite:
    """A built-in suite, a Hugging Face data set, a `suite.toml`, or the folder that holds one."""

    def accepts(self, source: str) -> bool:
        return find_entry(source) is not None

    def load(self, source: str, scorer: str | None) -> Suite:
        entry = find_entry(source)
        assert entry, "the source was accepted"
        return load_entry(entry, scorer)


class DataFiles:
    """A data file, or a folder of them."""

    def accepts(self, source: str) -> bool:
        return bool(source) and absolute(source).exists()

    def load(self, source: str, scorer: str | None) -> Suite:
        path = absolute(source)
        if path.is_dir():
            return assemble(Entry(path.name, str(path), Definition(), None, path), scorer)
        definition = Definition(data=Data(path=(path.name,)), scorer=scorer_of(path))
        stem = path.name.split(".")[0]
        # Many a suite's file is test.jsonl, and lists and rankings go by the name.
        name = f"{path.parent.name}/{stem}" if stem.lower() in SPELLINGS else stem
        return assemble(Entry(name, str(path), definition, None, path.parent), scorer)


def load_entry(entry: Entry, scorer: str | None) -> Suite:
    notes = _shadowed(entry)
    if entry.missing():
        fix = f"Run `vero suites fetch {entry.source}`."
        absent = {Path(each.name).stem for each in entry.missing()}
        ready = [f"{entry.name}/{part}" for part in entry.part_names() if part not in absent]
        if ready and entry.definition.parts:
            notes.append(f"These parts of it are ready: {', '.join(ready)}.")
        raise VeroError(" ".join([f"The suite {entry.name} is not fetched.", fix, *notes]), "not_fetched")
    if (speech := entry.definition.speech) and speech.suite:
        suite = written_suite(entry, speech.suite, scorer)
    elif entry.definition.source:
        suite = _delegate(entry, entry.definition.source, scorer)
    else:
        suite = assemble(entry.as_fetched(), scorer)
    excluded = set(entry.definition.exclude)
    if unknown := sorted(excluded - {task.id for task in suite.tasks}):
        notes.append(f"{entry.file} excludes tasks that the suite does not have: {', '.join(unknown)}.")
    if tiers := entry.definition.tiers:
        excluded |= _outside_tier(entry, tiers, {task.id for task in suite.tasks})
    own = [entry.folder] if entry.definition.download else []
    suite = suite.model_copy(
        update={
            "name": entry.name,
            "tasks": tuple(task for task in suite.tasks if task.id not in excluded),
            "source": entry.source,
            "description": entry.definition.description or suite.description,
            "paths": (*filter(None, [entry.file]), *own, *suite.paths),
            "warnings": (*notes, *_altered(entry), *suite.warnings),
        }
    )
    return spoken(suite, speech) if speech else suite


def _outside_tier(entry: Entry, tiers: Tiers, ids: set[str]) -> set[str]:
    file, name = entry.folder / tiers.file, entry.tier or tiers.whole
    try:
        listed = set(map(str, json.loads(file.read_bytes())[name]))
    except (OSError, ValueError, LookupError, TypeError):
        raise VeroError(f"{file} has no list of task ids named '{name}'.", "bad_suite") from None
    if absent := sorted(listed - ids):
        raise VeroError(f"{file} lists tasks that are not there: {first_few(absent)}.", "bad_suite")
    return ids - listed


def _delegate(entry: Entry, name: str, scorer: str | None) -> Suite:
    reader: TaskSource = SOURCES.load(name)()
    paths = entry.definition.data.path
    # Several parts lie side by side in the folder.
    inside = () if entry.definition.parts and len(paths) > 1 else paths[:1]
    return reader.load(str(entry.folder.joinpath(*inside)), scorer)


def _shadowed(entry: Entry) -> list[str]:
    here = absolute(entry.source)
    if entry.source == entry.name and here.exists() and entry.file and here != entry.file.parent:
        return [f"'{entry.name}' is the built-in suite. For your own folder, write ./{entry.name}."]
    return []


def _altered(entry: Entry) -> list[str]:
    return [
        f"{each.name} is not the publisher's file (its SHA-256 differs), so scores may not be comparable."
        for each in entry.definition.download
        if each.sha256 and not each.inside and file_digest(entry.copy_of(each)) != each.sha256
    ]
