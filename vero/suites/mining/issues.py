"""Finds the issues that a change says it closes, in a file that the user exported or on GitHub."""

import json
import os
import re
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from vero.system.errors import VeroError
from vero.versioning.history import Revision

GITHUB = "github"
MAX_BYTES = 200_000_000

_CLOSES = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolve[sd]?|issue):? +"
    r"(?:#|GH-|https?://\S+?/(?P<project>[\w.-]+/[\w.-]+)(?:/-)?/issues/)(?P<number>\d{1,9})",
    re.IGNORECASE,
)
_TICKET = re.compile(r"\b[A-Z][A-Z0-9]+-\d+\b")
_PROJECT = re.compile(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$")
_MOST_ISSUES = 3
_SECONDS = 30


class Issues:
    def __init__(self, source: str, origin: str | None) -> None:
        """`source` is a JSON file, `github`, or `github:OWNER/NAME`. `origin` is the clone's address."""
        kind, _, named = source.partition(":")
        found = _PROJECT.search(f"/{named}" if kind == GITHUB and named else origin or "")
        self._project = found[1] if found else None
        self._listed = None if kind == GITHUB else _read(Path(source).expanduser())
        if self._listed is None and not self._project:
            raise VeroError("The clone's origin names no GitHub project. Write --issues github:OWNER/NAME.")

    def closed_by(self, revision: Revision) -> str:
        """Their titles and texts, or nothing."""
        messages = "\n".join(revision.messages)
        keys = [it["number"] for it in _CLOSES.finditer(messages) if it["project"] in (None, self._project)]
        if self._listed is None:
            issues = [self._from_github(key) for key in list(dict.fromkeys(keys))[:_MOST_ISSUES]]
        else:
            issues = [self._listed.get(key) for key in dict.fromkeys([*keys, *_TICKET.findall(messages)])]
        # A pull request's text describes the fix, not the symptom.
        texts = [_text(it) for it in issues if it and "pull_request" not in it]
        return "\n\n".join(texts[:_MOST_ISSUES])

    def _from_github(self, number: str) -> dict[str, Any] | None:
        api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        url = f"{api}/repos/{self._project}/issues/{number}"
        request = urllib.request.Request(url, headers={"Accept": "application/vnd.github+json"})
        if token := os.environ.get("GITHUB_TOKEN"):
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
                return dict(json.loads(reply.read(MAX_BYTES)))
        except (OSError, HTTPException, ValueError, TypeError) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code in (404, 410):
                return None
            raise VeroError(
                f"Cannot read {url}: {error}. GITHUB_TOKEN raises the rate limit. The same command resumes.",
                "download_failed",
            ) from None


def _text(issue: dict[str, Any]) -> str:
    body = re.sub(
        r"<!--.*?-->", "", str(issue.get("body") or issue.get("description") or ""), flags=re.DOTALL
    )
    return f"# {issue.get('title') or issue.get('summary') or ''}\n\n{body.strip()}".replace("\r\n", "\n")


def _read(path: Path) -> dict[str, dict[str, Any]]:
    """A list, as `gh issue list --json` or `glab issue list -F json` prints, or one issue on each line."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), "replace").strip()
        rows = (
            json.loads(text)
            if text.startswith("[")
            else [json.loads(it) for it in text.split("\n") if it.strip()]
        )
        return {str(row.get("number") or row.get("iid") or row["key"]): row for row in rows}
    except (OSError, ValueError, RecursionError) as error:
        raise VeroError(f"Cannot read the issues in {path}: {error}.", "bad_data") from None
    except (KeyError, AttributeError):
        raise VeroError(
            f"Each issue in {path} needs a `number` or a `key`, a `title` and a `body`.", "bad_data"
        ) from None
