"""Where vero keeps its state, its caches and the content that ships with it."""

import os
from dataclasses import dataclass
from pathlib import Path

ARTIFACTS_VARIABLE = "VERO_ARTIFACTS"
DATABASE_PATTERN = "experiments.db*"
"""The database and its journals, as a line of a .gitignore."""


@dataclass(frozen=True)
class Home:
    """The folder that holds `experiments.db` and `.vero/`."""

    root: Path

    @classmethod
    def locate(cls, root: str | Path | None = None) -> "Home":
        if given := root or os.environ.get("VERO_HOME"):
            return cls(Path(given).expanduser().resolve())
        # A campaign's worktree is under `.vero/`, and commands typed there mean the campaign's home.
        here = Path.cwd()
        return cls(next((folder.parent for folder in here.parents if folder.name == ".vero"), here))

    @property
    def database(self) -> Path:
        return self.root / "experiments.db"

    @property
    def defaults(self) -> Path:
        return self.root / "vero.toml"

    @property
    def state(self) -> Path:
        return self.root / ".vero"

    def folder(self, *names: str) -> Path:
        """A folder under `.vero/`, made if need be. Only its owner can read it, and git ignores it."""
        if not self.state.is_dir():
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.state / ".gitignore").write_text("*\n")
        path = self.state.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def last_root(self) -> Path | None:
        """Where it was when `record_root` was last called."""
        record = self.state / "root"
        return Path(os.fsdecode(record.read_bytes())) if record.is_file() else None

    def record_root(self) -> None:
        partial = self.folder() / f"root.{os.urandom(8).hex()}"
        partial.write_bytes(os.fsencode(self.root))
        partial.replace(self.state / "root")

    def private_paths(self) -> tuple[Path, ...]:
        """vero's own files, which no agent or optimizer may see."""
        journals = [self.root / f"experiments.db-{suffix}" for suffix in ("wal", "shm", "journal")]
        return (self.state, self.database, self.defaults, *journals, *filter(None, [shared_folder()]))


def shared_folder() -> Path | None:
    """The folder of a team's artifacts, unless they have none or use a bucket."""
    given = os.environ.get(ARTIFACTS_VARIABLE, "").strip().removeprefix("file://")
    return Path(given).expanduser().resolve() if given and "://" not in given else None


def cache_folder(*names: str) -> Path:
    """A folder for what can be made again and is shared by every home: environments, models, data sets."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vero"
    path = Path(os.environ.get("VERO_CACHE") or default).expanduser().resolve().joinpath(*names)
    path.mkdir(parents=True, exist_ok=True)
    return path


def content_folder(name: str) -> Path:
    """`target_agents`, `bench_suites` or `optimizers`: inside the wheel, or beside the package in a clone."""
    package = Path(__file__).resolve().parent.parent
    shipped = package / "_content" / name
    return shipped if shipped.is_dir() else package.parent / name
