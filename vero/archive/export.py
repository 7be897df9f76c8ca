"""Writes experiments, campaigns and studies to an archive, with everything that they refer to."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic_core import to_json

from vero.archive import format as fmt
from vero.campaign.commits import Commits
from vero.campaign.disclosure import ResultsView
from vero.records.frozen import Frozen
from vero.records.progress import Progress
from vero.records.stop_reason import StopReason
from vero.store.references import referenced_artifacts
from vero.store.rows import batches
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Row, Study
from vero.studies.ablation import ablation_owner
from vero.system.errors import Refusal, VeroError
from vero.system.home import Home
from vero.versioning.mirror import Mirror
from vero.versioning.objects import holds, write_pack

Work = Study | Campaign | Experiment


class Exported(Frozen):
    file: Path
    exported: list[str]
    left_out: dict[str, str]
    """By id, the reason."""


def export(view: ResultsView, names: Sequence[str], file: Path, progress: Progress) -> Exported:
    """With no names, exports all that is neither running nor held out. Naming such work is an error."""
    store, chosen, left_out = view.store, dict[str, Work](), dict[str, str]()
    everything: list[Work] = [
        *store.studies.find(),
        *store.campaigns.find(study_id=None),
        *store.experiments.find(study_id=None, campaign_id=None),
    ]
    for job in [view.job(name) for name in names] or everything:
        group = _with_relatives(store, job)
        try:
            _require_exportable(view, group)
        except Refusal as refusal:
            if names:
                raise
            left_out[job.name] = refusal.message
        else:
            chosen |= {each.name: each for each in group}
    if not chosen:
        reason = next(iter(left_out.values()), "The store is empty.")
        raise VeroError(f"There is nothing to export. {reason}", "sealed" if left_out else "not_found")
    jobs = sorted(chosen.values(), key=lambda job: ("sce".index(job.name[0]), job.id))
    partial = file.absolute().with_name(f".{uuid.uuid4().hex}.partial")
    # By this record, `vero gc` finds what a kill leaves.
    (record := store.home.folder("exports") / partial.stem).write_bytes(os.fsencode(partial))
    try:
        with ZipFile(partial, "w", ZIP_DEFLATED) as archive:
            _write(store, jobs, archive, progress)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
        record.unlink()
    return Exported(file=file, exported=[job.name for job in jobs], left_out=left_out)


def partial_exports(home: Home) -> list[Path]:
    """The files of unfinished exports, and then their records. An earlier release kept no record."""
    records = list(home.state.glob("exports/*"))
    files = {*(Path(os.fsdecode(record.read_bytes())) for record in records), *home.root.glob(".*.partial")}
    return [*(file for file in files if re.fullmatch(r"\.[0-9a-f]{32}\.partial", file.name)), *records]


def _with_relatives(store: Store, first: Work) -> list[Work]:
    """A campaign or a study is exported whole, and an experiment with those whose trials it reran or reused."""
    found, waiting = dict[str, Work](), [first]
    while waiting:
        if (job := waiting.pop()).name not in found:
            found[job.name] = job
            waiting += _relatives(store, job)
    return list(found.values())


def parts_of(store: Store, job: Work) -> list[Work]:
    """What is exported with a job, and deleted with it."""
    if isinstance(job, Study):
        return [*store.campaigns.find(study_id=job.id), *store.experiments.find(study_id=job.id)]
    if isinstance(job, Campaign):
        return [
            *store.experiments.find(campaign_id=job.id),
            *store.experiments.find(cell=ablation_owner(job)),
        ]
    return [*store.experiments.find(parent_id=job.id, purpose=("set_aside", "must_pass"))]


def _relatives(store: Store, job: Work) -> list[Work]:
    found = parts_of(store, job)
    if not isinstance(job, Study):
        found += store.studies.find(id=job.study_id)
    if isinstance(job, Experiment):
        sources = {job.parent_id, *store.trials.distinct("copied_from", experiment_id=job.id)}
        found += [*store.campaigns.find(id=job.campaign_id), *store.experiments.find(id=sources - {None})]
    return found


def _require_exportable(view: ResultsView, group: list[Work]) -> None:
    for job in group:
        if job.running:
            raise Refusal(
                f"{job.name} is running. Wait for it, or `vero stop {job.name}`.", StopReason.ALREADY_RUNNING
            )
    for job in group:
        if isinstance(job, Experiment):
            view.require_everything(job)


def _write(store: Store, jobs: list[Work], archive: ZipFile, progress: Progress) -> None:
    commits = set[str]()
    for table in fmt.TABLES:
        with archive.open(fmt.rows_name(table), "w", force_zip64=True) as lines:
            for row in _rows(store, jobs, table):
                lines.write(to_json(row.model_dump(mode="json", exclude={"runner"})) + b"\n")
                commits |= fmt.commits_of(row)
    artifacts = referenced_artifacts(
        store, (row for table in fmt.TABLES for row in _rows(store, jobs, table))
    )
    try:
        for done, artifact in enumerate(sorted(artifacts)):
            progress.count("Exporting traces", done, len(artifacts))
            archive.writestr(fmt.artifact_name(artifact), store.artifacts.read(artifact))
    finally:
        progress.done("Exporting traces")
    campaigns = [job for job in jobs if isinstance(job, Campaign)]
    shelves = {each.uid: [kept.commit for kept in Commits(store, each).all()] for each in campaigns}
    commits = commits.union(*shelves.values())
    mirror = Mirror(store.home)
    mirror.fetch(*commits)
    # `campaign apply` needs these, to tell the winner's edits from those that the user had not committed.
    baselines = [each.origin.first_baseline if each.origin else each.baseline for each in campaigns]
    trees = [tree for each in baselines if (tree := each.committed_tree) and holds(mirror.git, tree)]
    archive.writestr(fmt.PACK, write_pack(mirror.git, [*commits, *trees]))
    manifest = fmt.Manifest(vero=version("vero-harness"), commits=sorted(commits), shelves=shelves)
    archive.writestr(fmt.MANIFEST, manifest.model_dump_json(indent=2))


def _rows(store: Store, jobs: list[Work], table: str) -> Iterator[Row]:
    """One job's rows at a time, so that a large store need not fit in memory."""
    for job in jobs:
        if table == job.__tablename__:
            # Read again, since the export itself may have unsealed it.
            yield from fmt.table_of(store, table).find(id=job.id)
        elif table == "accounts":
            yield from store.accounts.find(owner=job.name)
        elif isinstance(job, Campaign) and table == "steps":
            yield from store.steps.find(campaign_id=job.id)
        elif isinstance(job, Campaign) and table == "calls":
            yield from store.calls.find(campaign_id=job.id, experiment_id=None)
        elif isinstance(job, Experiment) and table in ("trials", "calls"):
            yield from getattr(store, table).find(experiment_id=job.id)
        elif isinstance(job, Experiment) and table in ("past_grades", "notes"):
            ids = [trial.id for trial in store.trials.columns("id", experiment_id=job.id)]
            for batch in batches(ids):
                yield from getattr(store, table).find(trial_id=batch)
