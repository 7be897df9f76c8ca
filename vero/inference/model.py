"""A local model as the gateway sees it: found in a folder or on the hub, converted once, and asked on a thread."""

import asyncio
import re
import shutil
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from vero.inference.architecture import read_architecture
from vero.inference.request import parse_request
from vero.records.frozen import digest
from vero.system.errors import ProviderError
from vero.system.home import cache_folder
from vero.system.plugins import missing_extra

_LIBRARIES = ("huggingface_hub", "onnx", "onnxruntime", "safetensors", "tokenizers")
_MOST_SLOTS = 4
# Raise this when a change to the conversion makes cached models unusable.
_FORMAT = 1
_SETTINGS = ["config.json", "generation_config.json", "tokenizer_config.json", "chat_template.jinja"]
_TOKENIZER = "tokenizer.json"
_WEIGHTS = "model*.safetensors"
_EXAMPLES = {
    "chat": ("a chat model", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "embeddings": ("an embedding model", "sentence-transformers/all-MiniLM-L6-v2"),
    "transcriptions": ("an ONNX export of Whisper", "Xenova/whisper-tiny"),
}


def converted_folder(name: str) -> Path:
    """The folder of a chat model, ready to run."""
    return _cached(name, (*_SETTINGS, _TOKENIZER, _WEIGHTS), _download, _convert)


def encoder_folder(name: str) -> Path:
    """The folder of an embedding model, ready to run."""
    from vero.inference import encoder

    return _cached(name, (*encoder.SETTINGS, *encoder.WEIGHTS), _download_encoder, encoder.prepare, "encoder")


def _cached(
    name: str,
    files: tuple[str, ...],
    download: Callable[[str], Path],
    convert: Callable[[Path, Path], None],
    *kind: str,
) -> Path:
    """Only the first call, of any process, downloads and converts."""
    folder = _own_folder(name)
    label = re.sub(r"[^\w.-]", "_", (folder or Path(name)).name)[:80]
    version = digest(_FORMAT, _file_stats(folder, files) if folder else name, *kind)
    target = cache_folder("models") / f"{label}-{version[:16]}"
    if not target.is_dir():
        with FileLock(f"{target}.lock"):
            if not target.is_dir():
                _prepare(name, folder or _fetch(name, download), target, convert)
    return target


def _fetch(name: str, download: Callable[[str], Path]) -> Path:
    """Tells a hub that fails from a model that is missing, private or of a kind that vero does not run."""
    try:
        return download(name)
    except Exception as error:  # Its classes depend on the version, and on how the files are carried.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, ValueError | KeyError) or status in (401, 403, 404):
            raise
        raise ProviderError(
            f"Cannot fetch local/{name} from the Hugging Face hub: {str(error).strip().rstrip('.')}. "
            "Try again when it can be reached.",
            "provider_unreachable",
        ) from error


def _own_folder(name: str) -> Path | None:
    """Only an absolute path is a folder: what a name means must not depend on where vero is started."""
    path = Path(name)
    if not path.is_absolute():
        return None
    if not (path / "config.json").is_file():
        raise ValueError(f"there is no config.json in {path}")
    return path.resolve()


def _file_stats(folder: Path, files: tuple[str, ...]) -> list[tuple[str, int, int]]:
    """Changes when a file of the model does, so that a model trained again is converted again."""
    paths = sorted(path for pattern in files for path in folder.glob(pattern))
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _download(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, list_repo_files

    constants.HF_HUB_DISABLE_TELEMETRY = True
    # An unsupported model is refused before its weights are fetched.
    read_architecture(folder := Path(hf_hub_download(name, "config.json")).parent)
    print(f"Fetching {name} from the Hugging Face hub, once.", file=sys.stderr)
    for file in list_repo_files(name):  # Not `snapshot_download`: mirrors may list only the main branch.
        if file in (*_SETTINGS, _TOKENIZER) or fnmatch(file, _WEIGHTS):
            hf_hub_download(name, file)
    return folder


def _download_encoder(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, list_repo_files

    from vero.inference import encoder

    constants.HF_HUB_DISABLE_TELEMETRY = True
    folder, files = Path(hf_hub_download(name, "config.json")).parent, list_repo_files(name)
    print(f"Fetching {name} from the Hugging Face hub, once.", file=sys.stderr)
    for file in set(files) & set(encoder.SETTINGS):
        hf_hub_download(name, file)
    encoder.check_settings(folder)
    hf_hub_download(name, encoder.weights_among(files))
    return folder


def fetch_files(name: str, *files: str) -> Path:
    """The folder that has these files of a model that needs no conversion."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    def download(file: str) -> Path:
        if not isinstance(found := try_to_load_from_cache(name, file), str):
            print(f"Fetching {file} of {name} from the Hugging Face hub, once.", file=sys.stderr)
            found = hf_hub_download(name, file)
        return Path(str(found).removesuffix(file))

    constants.HF_HUB_DISABLE_TELEMETRY = True
    if Path(name).is_absolute():
        return Path(name)
    return [_fetch(name, lambda _, file=file: download(file)) for file in files][-1]  # type: ignore[misc]


def _prepare(name: str, source: Path, target: Path, convert: Callable[[Path, Path], None]) -> None:
    if not (source / _TOKENIZER).is_file():
        raise ValueError(f"it has no {_TOKENIZER}")
    print(f"Converting {name} for this CPU, once, into {target}", file=sys.stderr)
    # The folder gets its name only when whole, so a conversion that is killed is never mistaken for a model.
    partial = Path(f"{target}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    convert(source, partial)
    partial.rename(target)


def _convert(source: Path, target: Path) -> None:
    from vero.inference.convert import convert

    convert(source, read_architecture(source), target)
    for file in (*_SETTINGS, _TOKENIZER):
        if (source / file).is_file():
            shutil.copyfile(source / file, target / file)


Compute = Callable[[Mapping[str, Any], threading.Event], dict[str, Any]]
"""Answers a request, and stops early once the event is set."""


class LocalModel:
    def __init__(self, compute: Compute, slots: int) -> None:
        self.slots = slots
        """How many requests run at once. The rest wait their turn."""
        self._compute = compute
        self._workers = ThreadPoolExecutor(slots, "local-model")
        self._running: set[threading.Event] = set()

    async def complete(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The reply in OpenAI's format. Raises ValueError for a bad request; if cancelled, stops computing."""
        cancelled = threading.Event()
        self._running.add(cancelled)
        try:
            return await asyncio.wrap_future(self._workers.submit(self._compute, request, cancelled))
        finally:
            cancelled.set()
            self._running.discard(cancelled)

    def close(self) -> None:
        """Cancels every request, running or waiting."""
        self._workers.shutdown(wait=False, cancel_futures=True)
        for cancelled in list(self._running):
            cancelled.set()


async def load(name: str, embeddings: bool = False) -> LocalModel:
    """`name` is what follows `local/`: a model on the Hugging Face hub, or an absolute path."""
    return await asyncio.to_thread(_load, name, "embeddings" if embeddings else "chat")


async def load_whisper(name: str) -> LocalModel:
    return await asyncio.to_thread(_load, name, "transcriptions")


def _whisper(name: str, threads: int) -> Compute:
    from vero.inference.whisper import Whisper

    return Whisper(name, threads).complete


def _chat(name: str, threads: int) -> Compute:
    from vero.inference.chat import Chat

    chat = Chat(name, converted_folder(name), threads)
    return lambda request, cancelled: chat.complete(parse_request(request), cancelled)


def _encoder(name: str, threads: int) -> Compute:
    from vero.inference.encoder import Encoder

    return Encoder(name, encoder_folder(name), threads).complete


def _load(name: str, api: str) -> LocalModel:
    if not all(map(find_spec, _LIBRARIES)):
        raise missing_extra("local", f"The model local/{name}")
    compute = {"chat": _chat, "embeddings": _encoder, "transcriptions": _whisper}[api]
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    slots = min(cores, _MOST_SLOTS)
    try:
        # Each request's own thread computes too, so the shared pool needs only the cores that are left.
        return LocalModel(compute(name, cores - slots + 1), slots)
    except ProviderError:
        raise
    # The hub, safetensors, tokenizers and the runtime each raise classes of their own, or bare Exception.
    except Exception as error:
        cause = f"a configuration file lacks {error}" if isinstance(error, KeyError) else str(error)
        kind, example = _EXAMPLES[api]
        raise ProviderError(
            f"Cannot load local/{name}: {cause.strip().rstrip('.')}. "
            f"Name {kind} on the Hugging Face hub, such as local/{example}, "
            "or a folder that holds one, as local/./FOLDER.",
            "local_model",
        ) from error
