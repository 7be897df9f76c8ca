"""Makes text from users, tasks and agents safe to store and to show."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_\w+)?$")
SHORTEST_SECRET = 8
_DATABASE_LOGIN = re.compile(r"://[^:/]*:(.{12,})@")
"""A shorter password may be a common word, such as postgres, which must not vanish from every trace."""
_KEY_SHAPES = re.compile(
    r"\b(?:sk-[\w-]{20,}|vero-key-[\w-]{16,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}"
    r"|AKIA[A-Z0-9]{16}|AIza[\w-]{35})"
)
_KEY_STARTS = [*map(re.compile, (rb"sk-[^ ]{20}", rb"vero-key-", rb"hf_", rb"gh[pousr]_", rb"A(?:KIA|Iza)"))]
"""Every match of `_KEY_SHAPES` has one of these. A search for all at once would take longer."""
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.)", re.DOTALL)
"""A surrogate pair, a lone surrogate (the group), or any other escape."""
_PASSWORD = re.compile(r"://[^:/@\s]*:([^\s]{12,})@")
_SHORTEST_LINE = 24
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{12,}")
"""Letters and digits, which no way of escaping text changes."""
_kept: list[str] = []
"""The values of `--env` that this process has met, in each of their spellings, longest first."""


def keep_secret(value: str) -> None:
    """From now on, whatever this process stores or prints is without it."""
    if len(value.strip()) >= SHORTEST_SECRET and value.strip() not in _kept:
        lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_LINE]
        passwords = _PASSWORD.findall(value)
        parts = {value.strip(), *lines, *passwords, *map(unquote, passwords), *_RANDOM_RUN.findall(value)}
        spellings = {each for part in parts for each in _spellings(part) if len(each) >= SHORTEST_SECRET}
        _kept[:] = sorted({*_kept, *spellings}, key=len, reverse=True)


def _spellings(secret: str) -> Iterator[str]:
    """As it comes out of JSON, `repr`, a URL, and base64 at any offset, as in a header for Basic authentication."""
    data = os.fsencode(secret)
    yield from (secret, storable(secret), data.decode("latin-1"), data.decode(errors="replace"))
    yield from (repr(secret)[1:-1], repr(data)[2:-1], quote(data), quote(data, safe=""), quote_plus(data))
    for ascii_only in (True, False):
        yield (escaped := json.dumps(secret, ensure_ascii=ascii_only)[1:-1])
        yield json.dumps(escaped, ensure_ascii=ascii_only)[1:-1]
    for start in range(3):
        whole = data[start : start + (len(data) - start) // 3 * 3]
        yield from (base64.b64encode(whole).decode(), base64.urlsafe_b64encode(whole).decode())


def without_kept_secrets(text: str) -> str:
    for secret in _kept:
        text = text.replace(secret, REDACTED)
    return text


def kept_secrets() -> list[str]:
    return [*_kept]


def map_text(value: Any, change: Callable[[str], str], change_file: Callable[[str], str]) -> Any:
    """`value` with `change` made to every string in it, and `change_file` to all bytes."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, bytes):
        # Latin-1 maps bytes to characters one to one, so all that is not changed comes back as it was.
        return change_file(value.decode("latin-1")).encode("latin-1")
    if isinstance(value, dict):
        return {
            map_text(key, change, change_file): map_text(item, change, change_file)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [map_text(item, change, change_file) for item in value]
    return value


def host_secrets() -> list[str]:
    """The values of this process's variables that are named like secrets, or by `--env`, longest first."""
    values = {*_kept, *(os.environ[name] for name in os.environ if _SECRET_NAME.search(name))}
    if login := _DATABASE_LOGIN.search(os.environ.get("VERO_DATABASE_URL", "")):
        values.add(login[1])
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def redact(text: str, secrets: list[str]) -> str:
    """`text` without `secrets`, the values of `--env`, or anything shaped like a well-known provider's key."""
    text = without_kept_secrets(text)
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return _KEY_SHAPES.sub(REDACTED, text)


def may_need_cleaning(json_text: bytes, secrets: list[str]) -> bool:
    """False only if `redact` and `storable` would change no string of this JSON, which `to_json` wrote."""
    if b"\\u0000" in json_text or any(start.search(json_text) for start in _KEY_STARTS):
        return True
    return any(_as_in_json(secret) in json_text for secret in (*_kept, *secrets))


@cache
def _as_in_json(secret: str) -> bytes:
    return json.dumps(secret, ensure_ascii=False)[1:-1].encode(errors="replace")


def storable(text: str) -> str:
    """`text` without the characters that a database refuses."""
    return _UNSTORABLE.sub("\ufffd", text)


def well_formed(json_text: bytes | bytearray | str) -> bytes:
    """JSON with U+FFFD for each lone surrogate and each byte that is not UTF-8, which strict parsers refuse."""
    text = storable(json_text) if isinstance(json_text, str) else json_text.decode(errors="replace")
    data = text.encode()
    if not _SURROGATE_ESCAPE.search(data):
        return data
    return _ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal shows them and obeys none."""
    return _CONTROLS.sub(lambda match: ascii(match.group())[1:-1], storable(text))


def compact_json(value: object) -> str:
    """One line with no spaces. Other scripts stay as they are, and only what a terminal would obey is escaped."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _CONTROLS.sub(lambda match: f"\\u{ord(match.group()):04x}", storable(text))


def clip(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end, with the size of the gap between them."""
    if len(text) <= limit:
        return text
    kept = max(0, limit - len(f" [… {len(text):,} characters cut …] "))
    head, tail = kept - kept // 2, kept // 2
    return f"{text[:head]} [… {len(text) - kept:,} characters cut …] {text[len(text) - tail :]}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
