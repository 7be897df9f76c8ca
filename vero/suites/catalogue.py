"""Finds the definition that a suite's name or path stands for, and where its files are."""

from collections import Counter
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from vero.records.frozen import digest
from vero.suites.definition import DEFINITION, Definition, Download, read_definition
from vero.system.config import validate
from vero.system.errors import VeroError, suggest
from vero.system.home import cache_folder, content_folder

HUGGING_FACE = "hf:"


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    """What finds this entry again from any folder."""
    definition: Definition
    file: Path | None
    folder: Path
    """Where the data is: beside the definition, or in the cache if it is downloaded."""
    tier: str | None = None

    def missing(self) -> list[Download]:
        return [each for each in self.definition.download if not self.copy_of(each).exists()]

    def takes_json(self) -> bool:
        """Whether it is one Parquet file of rows, for which its authors' own JSON file may stand in."""
        suffixes = [Path(each.name).suffix for each in self.definition.download]
        return suffixes == [".parquet"] and not (self.definition.source or self.definition.parts)

    def copy_of(self, download: Download) -> Path:
        path = self.folder / download.name
        return json if self.takes_json() and (json := path.with_suffix(".json")).exists() else path

    def as_fetched(self) -> "Entry":
        """With `data.path` naming the copies that are in the folder."""
        names = {each.name: self.copy_of(each).name for each in self.definition.download}
        paths = tuple(names.get(name, name) for name in self.definition.data.path)
        data = self.definition.data.model_copy(update={"path": paths})
        return replace(self, definition=self.definition.model_copy(update={"data": data}))

    def part_names(self) -> list[str]:
        if self.definition.tiers:
            return list(self.definition.tiers.names)
        return [Path(each.name).stem for each in self.definition.download] if self.definition.parts else []

    def only(self, downloads: list[Download]) -> "Entry":
        """Some of the parts of a suite that has parts."""
        data = self.definition.data.model_copy(update={"path": tuple(each.name for each in downloads)})
        narrowed = self.definition.model_copy(update={"download": tuple(downloads), "data": data})
        return replace(self, definition=narrowed)


def built_in_names() -> list[str]:
    return sorted(file.parent.name for file in content_folder("bench_suites").glob(f"*/{DEFINITION}"))


def find_entry(source: str) -> Entry | None:
    """A built-in name comes before a path, so that it means the same in every folder."""
    name, _, part = source.partition("/")
    path = absolute(source)
    if source.startswith(HUGGING_FACE):
        return _hugging_face(source)
    if name in built_in_names() and (source == name or (part and not path.exists())):
        entry = _entry(name, name, content_folder("bench_suites") / name / DEFINITION)
        return _part(entry, part) if part else entry
    file = path / DEFINITION if path.is_dir() else path
    if file.suffix.lower() != ".toml" or file.name == "task.toml" or not file.is_file():
        return None
    suite_path = file.parent if file.name == DEFINITION else file
    return _entry(suite_path.stem if suite_path == file else suite_path.name, str(suite_path), file)


def no_such_suite(source: str) -> VeroError:
    beside = sorted(str(path) for path in Path(source).parent.glob("[!.]*"))
    nearest = get_close_matches(source, built_in_names() + beside, n=1)
    hint = (
        f"Did you mean '{nearest[0]}'?"
        if nearest
        else "Give a data file, a folder, or a name that `vero suites` lists."
    )
    return VeroError(f"There is no suite '{source}'. {hint}", "not_found")


def absolute(source: str) -> Path:
    # A link keeps its own name, which gives the format; its folder is resolved.
    path = Path(source).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def folder_ids(root: Path, folders: list[Path]) -> list[str]:
    """The ids of tasks that are folders: each one's name, or its path where two share a name."""
    names = Counter(folder.name for folder in folders)
    return [it.name if names[it.name] == 1 else str(it.relative_to(root)) for it in folders]


def _entry(name: str, source: str, file: Path) -> Entry:
    definition = read_definition(file)
    folder = _cached(name, definition) if definition.download else file.parent
    entry = Entry(definition.name or name, source, definition, file, folder)
    return entry.only(list(definition.download)) if definition.parts else entry


def _cached(name: str, definition: Definition) -> Path:
    """Named for the downloads too, so that a changed address or checksum is fetched again."""
    pins = digest([download.model_dump(mode="json", exclude_none=True) for download in definition.download])
    return cache_folder("suites") / f"{name}-{pins[:8]}"


def _part(whole: Entry, part: str) -> Entry | None:
    if not (names := whole.part_names()):
        return None
    if part not in names:
        raise VeroError(f"The suite {whole.name} has no part '{part}'. {suggest(part, names)}", "not_found")
    name = f"{whole.name}/{part}"
    if whole.definition.tiers:
        return replace(whole, name=name, source=name, tier=part)
    return replace(whole.only([whole.definition.download[names.index(part)]]), name=name, source=name)


def _hugging_face(source: str) -> Entry:
    """hf:OWNER/NAME[/CONFIG], by way of the Parquet copy that the Hub keeps of public data sets."""
    owner, name, config = (*source.removeprefix(HUGGING_FACE).split("/", 2), "", "")[:3]
    if not name:
        raise VeroError(f"Write '{source}' as hf:OWNER/NAME or hf:OWNER/NAME/CONFIG.")
    download = {
        "huggingface": f"{owner}/{name}",
        "revision": "refs/convert/parquet",
        "inside": config or "default",
    }
    definition = validate(Definition, {"download": [download]}, source)
    return Entry(source, source, definition, None, _cached(name, definition))
