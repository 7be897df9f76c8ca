"""The public ids of jobs: e12, c3 and s1."""

import re
from typing import Literal

Kind = Literal["experiment", "campaign", "study"]
_KINDS: dict[str, Kind] = {"e": "experiment", "c": "campaign", "s": "study"}


def kind_of(name: str) -> Kind | None:
    """What kind of job an id names. Seven or more hex digits are a commit, though they may start like an id."""
    name = name.strip().lower()
    is_id = re.fullmatch(r"[ecs][0-9]+", name) and not re.fullmatch(r"[0-9a-f]{7,}", name)
    return _KINDS[name[0]] if is_id else None
