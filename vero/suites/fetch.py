"""Puts a suite's files in the cache, from its publisher or from this machine, once they are known to load."""

import shutil
import tarfile
import urllib.request
import zipfile
from dataclasses import replace
from http.client import HTTPException
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from filelock import FileLock

from vero.records.frozen import file_digest
from vero.records.progress import SILENT, Progress
from vero.suites.catalogue import Entry, absolute, find_entry, no_such_suite
from vero.suites.definition import Download
from vero.suites.tabular.assembly import assemble
from vero.suites.tabular.files.rows import is_data_file
from vero.system.errors import VeroError
from vero.versioning.history import History

MAX_DOWNLOAD_BYTES = 20_000_000_000
_SILENT_SECONDS = 60


def download(wanted: Download, scratch: Path, progress: Progress) -> Path:
    """The file or folder, somewhere under `scratch`."""
    progress.say(f"Fetching {wanted.origin}")
    if wanted.huggingface:
        return _from_hub(wanted, wanted.huggingface, scratch)
    if wanted.git:
        from vero.suites.mining.pinned import build_fixes

        return build_fixes(wanted, History.clone(wanted.git, scratch / "clone"), scratch, progress)
    file = scratch / "download"
    try:
        _save(wanted, file, progress)
    except (OSError, HTTPException) as error:
        raise _failed(wanted, str(error)) from None
    if wanted.sha256 and (found := file_digest(file)) != wanted.sha256:
        raise VeroError(
            f"{wanted.origin} has the SHA-256 {found}, not {wanted.sha256}. It was damaged on the way, "
            "or the publisher changed it.",
            "bad_checksum",
        )
    return unpack(wanted, file, scratch / "unpacked") if wanted.inside else file


def unpack(wanted: Download, archive: Path, folder: Path) -> Path:
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                _check_size(wanted, sum(member.size for member in tar))
                tar.extractall(folder, filter="data")
        else:
            with zipfile.ZipFile(archive) as zipped:
                _check_size(wanted, sum(member.file_size for member in zipped.infolist()))
                zipped.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError) as error:
        raise _failed(wanted, f"it is not a zip or tar archive that is safe to unpack ({error})") from None
    tops = [path for path in folder.glob("*") if path.name != "__MACOSX"]
    roots = [*tops, folder] if len(tops) == 1 and tops[0].is_dir() else [folder]
    return _inside(wanted, roots)


def _save(wanted: Download, file: Path, progress: Progress) -> None:
    with urllib.request.urlopen(str(wanted.url), timeout=_SILENT_SECONDS) as reply, file.open("wb") as saved:
        size, label = reply.length, f"{wanted.name} (kB)"
        _check_size(wanted, size or 0)
        while chunk := reply.read(1 << 16):
            saved.write(chunk)
            _check_size(wanted, saved.tell())
            progress.count(label, ceil(saved.tell() / 1000), ceil((size or saved.tell()) / 1000))
        progress.done(label)
        if size is not None and saved.tell() < size:
            raise _failed(wanted, f"the connection closed after {saved.tell():,} of {size:,} bytes")


def _from_hub(wanted: Download, repository: str, scratch: Path) -> Path:
    from huggingface_hub import snapshot_download

    inside = (wanted.inside or ".").strip("/")
    try:
        snapshot_download(
            repository,
            repo_type="dataset",
            revision=wanted.revision,
            allow_patterns=None if inside == "." else [inside, f"{inside}/*"],
            local_dir=scratch,
        )
    except Exception as error:  # The client lets through the errors of whichever HTTP library it has.
        raise _failed(wanted, " ".join(str(error).split())[:300]) from None
    shutil.rmtree(scratch / ".cache", ignore_errors=True)
    return _inside(wanted, [scratch])


def _inside(wanted: Download, roots: list[Path]) -> Path:
    for root in roots:
        if (path := root / (wanted.inside or ".")).exists():
            return path
    raise _failed(wanted, f"it holds no '{wanted.inside}'")


def _check_size(wanted: Download, size: int) -> None:
    if size > MAX_DOWNLOAD_BYTES:
        raise _failed(wanted, f"it is larger than the limit of {MAX_DOWNLOAD_BYTES:,} bytes")


def _failed(wanted: Download, cause: str) -> VeroError:
    return VeroError(f"Cannot fetch {wanted.origin}: {cause.rstrip('.')}.", "download_failed")


def fetch_suite(
    source: str, local: Path | None = None, force: bool = False, progress: Progress = SILENT
) -> Entry:
    """`local` is a file, folder or archive to take in place of the publisher's."""
    entry = find_entry(source)
    if not entry and not absolute(source).exists():
        raise no_such_suite(source)
    if not entry or not entry.definition.download:
        raise VeroError(f"The suite {source} has nothing to fetch; it is ready to use.")
    if local and not local.exists():
        raise VeroError(f"There is no file or folder {local}.", "not_found")
    with FileLock(f"{entry.folder}.lock"), TemporaryDirectory(dir=entry.folder.parent) as scratch:
        if local or force or entry.missing():
            wanted = _wanted(entry, local, force)
            # A part that is built takes minutes, so each is kept as soon as it is ready.
            one_by_one = entry.definition.parts and any(each.git for each in wanted)
            for batch in [[each] for each in wanted] if one_by_one else [wanted]:
                staged = _fetch_files(entry, batch, local, Path(mkdtemp(dir=scratch)), progress)
                _try_loading(staged)
                _install(staged, entry.folder, Path(scratch))
    return entry


def _wanted(entry: Entry, local: Path | None, force: bool) -> list[Download]:
    wanted = list(entry.definition.download)
    if entry.definition.parts and not force and not local:
        wanted = entry.missing()
    elif entry.definition.parts and local and len(wanted) > 1:
        wanted = [each for each in wanted if _find(each, local, alone=False)] or wanted
    return wanted


def _fetch_files(
    entry: Entry, wanted: list[Download], local: Path | None, scratch: Path, progress: Progress
) -> Entry:
    staged = replace(entry.only(wanted) if entry.definition.parts else entry, folder=scratch / "staged")
    staged.folder.mkdir()
    for each in wanted:
        folder = Path(mkdtemp(dir=scratch))
        taken = _as_given(entry, each, local) if local else each
        got = (
            _copy(entry, taken, local, folder, progress)
            if local
            else _download(entry, each, folder, progress)
        )
        got.rename(staged.folder / taken.name)
    return staged


def _as_given(entry: Entry, wanted: Download, local: Path) -> Download:
    """The JSON file that `local` has in place of a Parquet file, or else `wanted`."""
    if not entry.takes_json() or _find(wanted, local, alone=True):
        return wanted
    as_json = wanted.model_copy(update={"inside": Path(wanted.name).with_suffix(".json").name})
    return as_json if _find(as_json, local, alone=True) else wanted


def _download(entry: Entry, wanted: Download, folder: Path, progress: Progress) -> Path:
    try:
        return download(wanted, folder, progress)
    except VeroError as error:
        if error.code in ("bad_suite", "no_sandbox"):  # A copy would not build either.
            raise
        fix = f"To use a copy on this machine: `vero suites fetch {entry.source} --from PATH`."
        raise VeroError(
            " ".join(filter(None, [error.message, entry.definition.access, fix])), error.code
        ) from None


def _copy(entry: Entry, wanted: Download, local: Path, folder: Path, progress: Progress) -> Path:
    found = _find(wanted, local, alone=len(entry.definition.download) == 1)
    if wanted.git:
        from vero.suites.mining.pinned import build_fixes

        if not found:
            raise VeroError(
                f"{local} holds no clone of {wanted.git} with all the suite's commits.", "not_found"
            )
        return build_fixes(wanted, History(found), folder, progress)
    if not found and wanted.inside and local.name.endswith((".zip", ".tar", ".tar.gz", ".tgz")):
        # Messages should name the archive that was given.
        return unpack(wanted.model_copy(update={"url": str(local)}), local, folder)
    if not found:
        names = ", ".join(each.name for each in entry.definition.download)
        raise VeroError(
            f"{local} holds no {wanted.name}. The suite {entry.name} needs: {names}.", "not_found"
        )
    try:
        if found.is_dir():
            return Path(shutil.copytree(found, folder / "copy", ignore=shutil.ignore_patterns(".git")))
        return Path(shutil.copyfile(found, folder / "copy"))
    except OSError as error:
        raise VeroError(f"Cannot copy {found}: {error}.") from None


def _find(wanted: Download, local: Path, alone: bool) -> Path | None:
    """By name; else, where only one file can be meant, by the start of its name or by its format."""
    name = Path(wanted.name)
    if wanted.git:
        from vero.suites.mining.pinned import find_clone

        return find_clone(wanted, local)
    if local.is_file():
        return local if local.name == name.name or (alone and local.suffix == name.suffix) else None
    named = [local / wanted.inside] if wanted.inside and (local / wanted.inside).exists() else []
    if named := named or sorted(local.rglob(name.name), key=lambda path: (len(path.parts), path)):
        return named[0]
    if not name.suffix:
        return local if alone else None
    alike = [path for path in local.glob(f"{'' if alone else name.stem + '.'}*") if is_data_file(path)]
    alike = [path for path in alike if path.suffix == name.suffix]
    return alike[0] if len(alike) == 1 else None


def _try_loading(staged: Entry) -> None:
    # Another task source may refuse one task of many, which is no reason to throw the download away.
    if staged.definition.source:
        return
    try:
        assemble(staged.as_fetched(), None)
    except VeroError as error:
        message = error.message.replace(f"{staged.folder}/", "")
        raise VeroError(f"{message} Nothing was kept.", error.code) from None


def _install(staged: Entry, folder: Path, scratch: Path) -> None:
    folder.mkdir(exist_ok=True)
    for each in staged.definition.download:
        old, new = replace(staged, folder=folder).copy_of(each), staged.copy_of(each)
        if old.is_dir():
            old.rename(mkdtemp(dir=scratch))
        new.replace(folder / new.name)
        if old.name != new.name:
            old.unlink(missing_ok=True)
