"""Lists the built-in suites, fetches one, mines one, and previews how any suite is read."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from vero.records.frozen import Frozen
from vero.records.mining import Mining, MiningSettings
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.suite import SPLITS, Split, shuffled
from vero.suites.catalogue import Entry, built_in_names, find_entry
from vero.suites.registry import format_of, load_suite
from vero.system.config import validate


class Listing(Frozen):
    name: str
    state: Literal["ready", "partly fetched", "not fetched", "gated"]
    description: str
    licence: str | None
    credit: str | None
    homepage: str | None
    access: str | None
    parts: tuple[str, ...]
    missing: tuple[str, ...]
    folder: Path

    @classmethod
    def of(cls, entry: Entry) -> "Listing":
        definition = entry.definition
        missing = tuple(Path(each.name).stem if definition.parts else each.name for each in entry.missing())
        absent = "gated" if definition.access else "not fetched"
        incomplete = "partly fetched" if len(missing) < len(definition.download) else absent
        state = incomplete if missing else "ready"
        about = definition.model_dump(include={"description", "licence", "credit", "homepage", "access"})
        where = {"parts": entry.part_names(), "missing": missing, "folder": entry.folder}
        return cls.model_validate({"name": entry.name, "state": state, **about, **where})


class Sample(Frozen):
    id: str
    instruction: str
    targets: tuple[str, ...]
    attachments: tuple[str, ...]
    last_turn: str | None = None
    """Of a chat, whose `instruction` is its transcript: what the agent gets on stdin."""


class Preview(Frozen):
    """Holds nothing of a validation or test task but their number."""

    name: str
    description: str
    licence: str | None
    credit: str | None
    splits: dict[Split, int]
    columns: dict[str, str]
    fields: tuple[str, ...]
    scorer: str
    rule: str
    samples: tuple[Sample, ...]
    warnings: tuple[str, ...]
    contaminated: dict[Split, int]
    """The public tasks, less those dated after the cutoff if one was given."""


def list_suites() -> list[Listing]:
    return [Listing.of(entry) for name in built_in_names() if (entry := find_entry(name))]


def fetch(suite: str, local: Path | None = None, force: bool = False, progress: Progress = SILENT) -> Listing:
    """Downloads a suite from its publisher, or takes it from the file, folder or archive `local`."""
    from vero.suites.fetch import fetch_suite

    return Listing.of(fetch_suite(suite, local, force, progress))


def mine(
    repository: str | Path, output: str | Path, *, progress: Progress = SILENT, **settings: Any
) -> Mining:
    """Makes repository tasks in the folder `output` from a git history. `settings` are those of `MiningSettings`."""
    from vero.api.common import complete
    from vero.suites.mining.miner import mine as mine_history

    chosen = validate(MiningSettings, settings, "Settings")
    return complete(mine_history(Path(repository).expanduser(), Path(output), chosen, progress))


def preview(source: str, scorer: str | None = None, samples: int = 3, cutoff: str | None = None) -> Preview:
    last_day = validate(RunSettings, {"cutoff": cutoff}, "Settings").cutoff
    suite = load_suite(source, scorer)
    entry = find_entry(suite.source)
    sizes = Counter(task.split for task in suite.tasks)
    seen = Counter(task.split for task in suite.tasks if task.contaminated_for(last_day))
    train = shuffled(suite.select("train"))
    empty = [
        f"The {split} split is empty; a campaign needs all three." for split in SPLITS if not sizes[split]
    ]
    example = (train or suite.tasks)[0]
    return Preview(
        name=suite.name,
        description=suite.description,
        licence=entry.definition.licence if entry else None,
        credit=entry.definition.credit if entry else None,
        splits={split: sizes[split] for split in SPLITS},
        columns=suite.columns,
        fields=tuple(example.fields),
        scorer=suite.scorer.kind,
        rule=format_of(example).rule(example, suite.scorer),
        samples=tuple(
            Sample(
                id=task.id,
                instruction=task.instruction,
                targets=task.targets,
                attachments=tuple(task.files),
                last_turn=task.last_turn,
            )
            for task in train[:samples]
        ),
        warnings=(*suite.warnings, *empty),
        contaminated={split: seen[split] for split in SPLITS},
    )
