"""Large values and shared commits, kept outside the database: in a folder, or a bucket that fsspec can reach."""

import gzip
import hashlib
import json
import os
import secrets
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import to_json

from vero.records.call import Exchange
from vero.store.exchanges import ExchangeReader
from vero.system.errors import StoreError
from vero.system.home import ARTIFACTS_VARIABLE, shared_folder
from vero.system.plugins import missing_extra
from vero.system.processes import is_alive, runner_name
from vero.system.text import host_secrets, map_text, may_need_cleaning, redact, storable

_BLOCK = 4096
_GZIP_FRAME = 64
"""At least what gzip adds to a block of data that it does not pack."""


class BlobStore(Protocol):
    """Files that are written whole and never changed. Its `str` is for messages."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...

    def has(self, name: str) -> bool: ...

    def names(self, folder: str) -> list[str]: ...


def shared_blob_store() -> BlobStore | None:
    """The folder or bucket that VERO_ARTIFACTS names."""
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
        partial = f"{self.root}/{secrets.token_hex(16)}@{self._writer}.partial"
        try:
            try:
                _write_and_move(data, partial, path)
            except FileNotFoundError:
                os.makedirs(path.rpartition("/")[0], exist_ok=True)
                _write_and_move(data, partial, path)
        except BaseException:
            Path(partial).unlink(missing_ok=True)
            raise

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]


def _write_and_move(data: bytes, partial: str, path: str) -> None:
    file = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)
    os.replace(partial, path)


class Bucket:
    def __init__(self, url: str) -> None:
        if "@" in url:
            raise StoreError(
                f"{ARTIFACTS_VARIABLE} takes no login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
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
            raise StoreError(message) from None

    def __str__(self) -> str:
        return self._url

    def get(self, name: str) -> bytes | None:
        with self._explained():
            try:
                return bytes(self._files.cat_file(f"{self._root}/{name}"))
            except FileNotFoundError:
                return None

    def put(self, name: str, data: bytes) -> None:
        with self._explained():
            self._files.pipe_file(f"{self._root}/{name}", data)

    def has(self, name: str) -> bool:
        with self._explained():
            return bool(self._files.exists(f"{self._root}/{name}"))

    def names(self, folder: str) -> list[str]:
        with self._explained():
            return [path.rpartition("/")[2] for path in self._files.find(f"{self._root}/{folder}")]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Each of fsspec's back ends raises its own library's errors.
            raise StoreError(
                f"The artifacts at {self} cannot be reached: {str(error).rstrip('.')}. Check "
                f"{ARTIFACTS_VARIABLE}, that the bucket exists, and its credentials."
            ) from error


Record = TypeVar("Record", bound=BaseModel)


class Artifacts:
    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._secrets = host_secrets()
        self._exchanges = ExchangeReader(self.read)

    def clean(self, value: Any) -> Any:
        """`value` with every string and file in it made fit to store and to publish."""
        return map_text(
            value,
            lambda text: redact(storable(text), self._secrets),
            lambda text: redact(text, self._secrets),
        )

    def is_clean(self, json_text: bytes) -> bool:
        """True only if `clean` would change nothing in this JSON, which `to_json` wrote."""
        return not may_need_cleaning(json_text, self._secrets)

    def clean_json(self, value: Any) -> Any:
        """As `clean`, but quick for a JSON value with nothing to remove, which is returned itself."""
        with suppress(ValueError):
            if self.is_clean(to_json(value)):
                return value
        return self.clean(value)

    def put(self, value: object) -> str:
        """Stores a record or a JSON value, and returns its name."""
        plain = value.model_dump() if isinstance(value, BaseModel) else value
        return self.write(to_json(self.clean(plain), bytes_mode="base64", inf_nan_mode="null"))

    def get(self, name: str, record: type[Record]) -> Record:
        if record is Exchange:
            return cast(Record, self._exchanges.get(name))
        return record.model_validate_json(self.read(name))

    def get_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def write(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        # Most are small, and clearing the tables for gzip's usual window would take longer than packing them.
        bits = max(9, min(15, len(data).bit_length()))
        level = 1 if len(data) > _BLOCK - _GZIP_FRAME else 0  # A file takes a whole block, packed or not.
        packer = zlib.compressobj(level, wbits=16 + bits, memLevel=bits - 7)
        self._blobs.put(_path(name), packer.compress(data) + packer.flush())
        return name

    def find(self, name: str) -> bytes | None:
        stored = self._blobs.get(_path(name))
        return None if stored is None else gzip.decompress(stored)

    def read(self, name: str) -> bytes:
        if (data := self.find(name)) is None:
            raise StoreError(
                f"The artifact {name} is missing from {self._blobs}. If a teammate made it, you both need "
                "the same VERO_ARTIFACTS."
            )
        return data


def _path(name: str) -> str:
    return f"{name[:2]}/{name}.gz"
