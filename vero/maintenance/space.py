"""Measures what takes the space under `.vero/`, and removes what no stored result needs.

Each step is safe to kill, and to repeat.
"""

import re
import stat
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from vero.archive import format as fmt
from vero.archive.export import partial_exports
from vero.campaign.commits import ref_group
from vero.engine.jobs import log_of
from vero.maintenance.worktrees import edits_by_folder, worktrees_of
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.sandbox.host.scratch import remove_tree
from vero.store.references import referenced_artifacts
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.studies.state import StudyState
from vero.system.home import DATABASE_PATTERN, Home, cache_folder, shared_folder
from vero.system.text import first_few
from vero.versioning.mirror import Mirror
from vero.versioning.pruning import prune_mirror

_PARTS = {
    "artifacts": ("artifacts",),
    "commits": ("mirror.git",),
    "worktrees": ("worktrees", "observations"),
    "checkouts": ("trees",),
    "included files": ("included",),
    "logs": ("logs",),
    "suites": ("suites",),
}
"""The folders under `.vero/` of each part."""


class Space(Frozen):
    space: dict[str, int]
    """By part, the bytes that are left."""
    freed: dict[str, int]
    kept: list[str]
    """Why some space was not freed."""


def size_of(paths: Iterable[Path]) -> int:
    """The bytes of disk that files and folders take. Links are not followed."""
    total, waiting = 0, list(paths)
    while waiting:
        with suppress(OSError):
            status = (path := waiting.pop()).lstat()
            total += status.st_blocks * 512
            waiting += path.iterdir() if stat.S_ISDIR(status.st_mode) else ()
    return total


def measure(home: Home) -> dict[str, int]:
    sizes = {part: size_of(home.state / name for name in names) for part, names in _PARTS.items()}
    return {"database": size_of(home.root.glob(DATABASE_PATTERN)), **sizes}


def measure_caches() -> dict[str, int]:
    """What all projects share."""
    return {f"cached {folder.name}": size_of([folder]) for folder in sorted(cache_folder().iterdir())}


def free_space(store: Store, closed: Collection[Campaign], progress: Progress) -> Space:
    """Removes the worktrees of these `closed` campaigns, and whatever nothing refers to."""
    home, kept, before = store.home, list[str](), Counter(measure(store.home))
    unused = [*_of_deleted_jobs(store)]
    for campaign in closed:
        unused += _of_closed_campaign(store, campaign, kept)
    _remove(home, unused, progress)
    with store.folder_use.alone() as alone:
        if not alone:
            kept.append(
                "Another vero command is at work here, so unused artifacts, commits and checkouts stay. "
                "Run `vero gc` when it has ended."
            )
        else:
            exports = partial_exports(home)
            before["partial exports"] = size_of(exports)
            for file in exports:
                file.unlink(missing_ok=True)
            _remove(home, [*home.state.glob("trees/*"), *home.state.glob("worktrees/.partial-*")], progress)
            if store.folder_use.has_other_databases():
                kept.append(
                    "Another database has used this folder and may need its artifacts and commits, so they all stay. "
                    f"If it is gone for good, remove {store.folder_use.records} and run `vero gc`."
                )
            elif shared_folder() == (home.state / "artifacts").resolve():
                kept.append(
                    "VERO_ARTIFACTS shares this project's artifacts, so they and its commits all stay."
                )
            else:
                _remove_unreferenced(store, progress)
            store.database.compact()
    after = measure(home)
    return Space(space=after, freed=dict(before - Counter(after)), kept=kept)


def _of_closed_campaign(store: Store, campaign: Campaign, kept: list[str]) -> list[Path]:
    if any(job.running for job in (campaign, *store.experiments.find(campaign_id=campaign.id))):
        return []
    if not (edited := edits_by_folder(store, campaign)):
        return _folders_of(store.home, campaign.name, campaign.uid)
    kept += [
        f"A worktree of {campaign.name} stays, since it has edits that are in no commit "
        f"({first_few(edits, 3)}): {folder}"
        for folder, edits in edited.items()
    ]
    saved = [each for each in worktrees_of(store, campaign) if each.folder not in edited]
    return [folder for each in saved for folder in (each.folder, each.git_folder)]


def _of_deleted_jobs(store: Store) -> Iterator[Path]:
    """A job that is imported again has a new id, and so other folders."""
    for job in store.deleted_jobs.columns("kind", "job_id", "uid"):
        name = f"{getattr(store, job.kind).table.letter()}{job.job_id}"
        yield log_of(store.home, name)
        if job.kind == "campaigns":
            yield from _folders_of(store.home, name, job.uid)


def _folders_of(home: Home, name: str, uid: str) -> list[Path]:
    """A worktree comes before its git directory, which tells whether it has unsaved commits."""
    own = f"{name}-{uid[:6]}"
    patterns = f"worktrees/{own}", f"worktrees/.{own}.git", f"observations/{own}*"
    return [folder for pattern in patterns for folder in home.state.glob(pattern)]


def _remove_unreferenced(store: Store, progress: Progress) -> None:
    state = store.home.state
    experiments, campaigns, studies = store.experiments.find(), store.campaigns.find(), store.studies.find()
    plans = [StudyState.of(study) for study in studies if study.plan]
    snapshots = [
        *(experiment.snapshot for experiment in experiments),
        *(campaign.baseline for campaign in campaigns),
        *(campaign.origin.first_baseline for campaign in campaigns if campaign.origin),
        *(agent.snapshot for plan in plans for agent in plan.agents.values()),
    ]
    agents = [job.agent for jobs in (experiments, campaigns) for job in jobs if job.agent]
    included = {each.included for group in (snapshots, agents) for each in group}
    suites = {Path(job.suite_source).name for jobs in (experiments, campaigns) for job in jobs}
    progress.say("Looking for unused artifacts and commits.")
    used = referenced_artifacts(store)
    for file in state.glob("artifacts/??/*.gz"):
        if re.fullmatch("[0-9a-f]{64}", file.stem) and file.stem not in used:
            file.unlink(missing_ok=True)
    for folder in state.glob("artifacts/??"):
        with suppress(OSError):
            folder.rmdir()
    unused = [folder for folder in state.glob("included/*") if folder.name not in included]
    unused += [file for file in state.glob("suites/rows-*") if file.name not in suites]
    _remove(store.home, unused, progress)
    if (state / "mirror.git").is_dir():
        commits = store.steps.distinct("commit").union(
            (snapshot.commit for snapshot in snapshots),
            *(fmt.commits_of(job) for jobs in (experiments, campaigns, studies) for job in jobs),
        )
        trees = {snapshot.committed_tree for snapshot in snapshots if snapshot.committed_tree}
        prune_mirror(Mirror(store.home), commits, trees, {ref_group(each.uid) for each in campaigns})


def _remove(home: Home, paths: Iterable[Path], progress: Progress) -> None:
    """Moves each aside first, so that a kill leaves no half of a folder where a whole one is expected."""
    trash = home.folder("trash")
    for path in list(paths):
        with suppress(FileNotFoundError):
            path.rename(trash / uuid.uuid4().hex)
    waiting = list(trash.iterdir())
    for done, path in enumerate(waiting):
        progress.count("Removing", done, len(waiting))
        remove_tree(path)
    progress.done("Removing")
