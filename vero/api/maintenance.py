"""Moves results between stores, prepares images, deletes results and frees space."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from vero.api.common import Ref, StrPath, complete, id_of, open_store, open_view
from vero.api.running import job_named
from vero.archive.export import Exported, export
from vero.archive.merge import Imported, merge
from vero.engine.images import Prepared, prepare_images
from vero.maintenance.deletion import delete_jobs
from vero.maintenance.space import Space, free_space, measure_caches
from vero.records.ids import kind_of
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.suite import SplitChoice
from vero.sandbox.docker.client import FAILURES, connect, explain
from vero.sandbox.docker.sweep import remove_caches, remove_orphans
from vero.sandbox.host import scratch
from vero.suites.registry import load_suite
from vero.system.errors import SandboxError, VeroError
from vero.system.home import Home

_KINDS = ("containers", "networks", "volumes", "images", "folders")


def export_archive(
    file: Path, names: Sequence[Ref] = (), *, unseal: bool = False, progress: Progress = SILENT
) -> Exported:
    """Writes experiments, campaigns or studies to `file`; with no names, all that may be disclosed."""
    if not file.parent.is_dir():
        raise VeroError(f"There is no folder {file.parent} to write {file.name} in.")
    with open_view(unseal=unseal) as view:
        return export(view, [id_of(name, view.store) for name in names], file, progress)


def import_archive(file: Path, *, progress: Progress = SILENT) -> Imported:
    """Adds what the store does not hold yet."""
    with open_store() as store:
        return merge(store, file, progress)


def prepare(
    suite: str, split: SplitChoice, settings: RunSettings, progress: Progress = SILENT
) -> list[Prepared]:
    """Builds or pulls the images that a run with these settings needs, and checks that each starts."""
    loaded = load_suite(suite)
    for warning in loaded.warnings:
        progress.say(warning)
    return complete(prepare_images(loaded, loaded.select(split, settings.limit), settings, progress))


class Deleted(Space):
    deleted: list[str]


def delete(*names: Ref, home: StrPath | None = None, progress: Progress = SILENT) -> Deleted:
    """Removes experiments, campaigns or studies for good, all of them or none, and frees their space."""
    with open_view(home) as view:
        ids = [id_of(name, view.store) for name in names]
        for name in ids or [""]:
            if not kind_of(name):
                raise VeroError(f"Give the ids of what to delete, such as e3, c1 or s2, not '{name}'.")
        deleted = delete_jobs(view.store, [job_named(view, name) for name in ids])
        space = free_space(view.store, (), progress)
    return Deleted(deleted=[job.name for job in reversed(deleted)], **dict(space))


class Collected(Space):
    removed: dict[str, int]
    skipped: str | None
    """Why Docker was not swept, if it was not."""


def collect_garbage(caches: bool, show_cache: bool = False, progress: Progress = SILENT) -> Collected:
    removed, skipped = _sweep_sandboxes(caches)
    space = Space(space={}, freed={}, kept=[])
    if Home.locate().state.is_dir():
        with open_store() as store:
            space = free_space(store, store.campaigns.find(state="closed"), progress)
    if show_cache:
        space.space.update(measure_caches())
    return Collected(removed=removed, skipped=skipped, **dict(space))


def _sweep_sandboxes(caches: bool) -> tuple[dict[str, int], str | None]:
    removed, skipped = Counter(folders=scratch.sweep()), None
    try:
        engine = connect()
    except SandboxError as error:
        if caches:
            raise
        skipped = f"Docker was not swept. {error.message}"
    else:
        try:
            with closing(engine):
                removed += remove_orphans(engine)
                removed += remove_caches(engine) if caches else Counter()
        except FAILURES as error:
            raise explain("remove what was left", error) from error
    return {kind: removed[kind] for kind in _KINDS}, skipped
