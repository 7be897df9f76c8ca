"""Where artifacts and shared commits are kept: a folder, or a bucket that fsspec can reach."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from vero.records.errors import VeroError
from vero.records.home import ARTIFACTS_VARIABLE, shared_folder
from vero.records.plugins import missing_extra
from vero.records.runner import is_alive, runner_name


class Place(Protocol):
    """Files that are written whole and never changed. Its `str` is for messages."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...

    def has(self, name: str) -> bool: ...

    def names(self, folder: str) -> list[str]: ...


def shared_place() -> Place | None:
    """The place that VERO_ARTIFACTS names."""
    if folder := shared_folder():
        return Folder(folder)
    url = os.environ.get(ARTIFACTS_VARIABLE, "").strip()
    return Bucket(url) if url else None


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._writer = runner_name()
        for partial in root.glob("*@*.partial"):
            with suppress(OSError):
                if not is_alive(partial.stem.partition("@")[2], time.time() - partial.stat().st_mtime):
                    partial.unlink()

    def __str__(self) -> str:
        return str(self.root)

    def get(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, name: str, data: bytes) -> None:
        """Every call and every trial comes here, and pathlib would take longer than the disk does."""
        path = f"{self.root}/{name}"
        if os.access(path, os.F_OK):
            return
        if not os.access(folder := os.path.dirname(path), os.F_OK):
            os.makedirs(folder, exist_ok=True)
        partial = f"{self.root}/{secrets.token_hex(16)}@{self._writer}.partial"
        try:
            with open(partial, "wb") as file:
                file.write(data)
            os.replace(partial, path)
        except BaseException:
            Path(partial).unlink(missing_ok=True)
            raise

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]


class Bucket:
    def __init__(self, url: str) -> None:
        if "@" in url:
            raise VeroError(
                f"{ARTIFACTS_VARIABLE} takes no login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
                "store",
            )
        self._url = url.rstrip("/")
        try:
            from fsspec.core import url_to_fs

            # Others write here too, so a remembered listing would be stale.
            self._files, self._root = url_to_fs(self._url, use_listings_cache=False)
        except ImportError:
            raise missing_extra("s3", "Keeping artifacts in a bucket") from None
        except ValueError as error:
            message = f"{ARTIFACTS_VARIABLE} must be a folder, or a URL such as s3://bucket/vero ({error})."
            raise VeroError(message, "store") from None

    def __str__(self) -> str:
        return self._url

    def get(self, name: str) -> bytes | None:
        with self._reaching():
            try:
                return bytes(self._files.cat_file(f"{self._root}/{name}"))
            except FileNotFoundError:
                return None

    def put(self, name: str, data: bytes) -> None:
        with self._reaching():
            self._files.pipe_file(f"{self._root}/{name}", data)

    def has(self, name: str) -> bool:
        with self._reaching():
            return bool(self._files.exists(f"{self._root}/{name}"))

    def names(self, folder: str) -> list[str]:
        with self._reaching():
            return [path.rpartition("/")[2] for path in self._files.find(f"{self._root}/{folder}")]

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Each of fsspec's back ends raises its own library's errors.
            raise VeroError(
                f"The artifacts at {self} cannot be reached: {str(error).rstrip('.')}. Check "
                f"{ARTIFACTS_VARIABLE}, that the bucket exists, and its credentials.",
                "store",
            ) from error
