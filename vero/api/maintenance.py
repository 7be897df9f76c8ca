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
from vero.engine.plan import bundle_of, make_plan
from vero.maintenance.deletion import delete_jobs
from vero.maintenance.space import Space, free_space, measure_caches
from vero.records.ids import kind_of
from vero.records.progress import SILENT, Progress
from vero.records.settings import RunSettings
from vero.records.suite import SplitChoice
from vero.sandbox.docker.client import FAILURES, connect, explain
from vero.sandbox.docker.sweep import remove_caches, remove_orphans
from vero.sandbox.e2b.used import mark_of_use
from vero.sandbox.host import scratch
from vero.sandbox.registry import SANDBOXES
from vero.suites.registry import load_suite
from vero.system.errors import SandboxError, VeroError
from vero.system.home import Home

_KINDS = ("containers", "networks", "volumes", "images", "folders", "sandboxes", "templates")
_OUT_OF_REACH = ("no_docker", "no_e2b", "missing_extra")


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
    suite: str,
    split: SplitChoice,
    settings: RunSettings,
    progress: Progress = SILENT,
    agent: str | None = None,
) -> list[Prepared]:
    """Builds or pulls the images that a run with these settings needs, and checks that each starts."""
    if agent:
        with open_store() as store:
            plan = make_plan(store, agent, suite, settings, progress)
            loaded, bundle = plan.suite, bundle_of(store, plan.snapshot, plan.agent)
    else:
        loaded, bundle = load_suite(suite), None
        for warning in loaded.warnings:
            progress.say(warning)
    return complete(prepare_images(loaded, loaded.select(split, settings.limit), settings, progress, bundle))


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
    """Why Docker or E2B was not swept, if either was not."""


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
    """E2B comes first, since what is left there is billed. Caches must be reached in one of the two."""
    sweeps = {"E2B": _sweep_e2b} if mark_of_use().exists() else {}
    sweeps["Docker"] = _sweep_docker
    removed, skipped = Counter(folders=scratch.sweep()), list[str]()
    for name, sweep in sweeps.items():
        try:
            removed += sweep(caches)
        except VeroError as error:
            if error.code not in _OUT_OF_REACH or (caches and len(skipped) + 1 == len(sweeps)):
                raise
            skipped.append(f"{name} was not swept. {error.message}")
    return {kind: removed[kind] for kind in _KINDS}, " ".join(skipped) or None


def _sweep_docker(caches: bool) -> Counter[str]:
    try:
        with closing(connect()) as engine:
            return remove_orphans(engine) + (remove_caches(engine) if caches else Counter())
    except FAILURES as error:
        raise explain("remove what was left", error) from error


def _sweep_e2b(caches: bool) -> Counter[str]:
    SANDBOXES.load("e2b")  # Without the extra, its error says how to install it.
    from vero.sandbox.e2b.sweep import sweep

    try:
        return complete(sweep(caches))
    except SandboxError as error:
        raise SandboxError(error.message, "no_e2b") from error
