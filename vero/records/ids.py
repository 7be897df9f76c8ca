"""The public ids of jobs: e12, c3, s1 and, for a check in the background, k2."""

import re
from typing import Literal

Kind = Literal["experiment", "campaign", "study", "check"]
_KINDS: dict[str, Kind] = {"e": "experiment", "c": "campaign", "s": "study", "k": "check"}


def kind_of(name: str) -> Kind | None:
    """What kind of job an id names. Seven or more hex digits are a commit, though they may start like an id."""
    name = name.strip().lower()
    is_id = re.fullmatch(r"[ecsk][0-9]+", name) and not re.fullmatch(r"[0-9a-f]{7,}", name)
    return _KINDS[name[0]] if is_id else None
