"""What an archive holds. It is a zip file: a manifest, a file of JSON lines for each table, artifacts, a git pack."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from vero.records.frozen import Frozen
from vero.store.rows import Rows
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment, Row, Step, Study
from vero.studies.state import StudyState

VERSION = 2
"""Since 2, the artifact of a call may continue another: see `store/exchanges.py`."""
MANIFEST, PACK = "manifest.json", "commits.pack"
TABLES = (
    "studies",
    "campaigns",
    "experiments",
    "trials",
    "past_grades",
    "notes",
    "calls",
    "accounts",
    "steps",
)
"""Each comes after those that it refers to."""

Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
Uid = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class Manifest(Frozen):
    format: Literal["vero-archive"] = "vero-archive"
    version: int = VERSION
    vero: str
    commits: list[Hash]
    shelves: dict[Uid, list[Hash]]
    """The commits of each campaign, by its uid. The name is part of the archive format."""


def rows_name(table: str) -> str:
    return f"rows/{table}.jsonl"


def artifact_name(artifact: str) -> str:
    return f"artifacts/{artifact}"


def table_of(store: Store, table: str) -> Rows[Row]:
    rows: Rows[Row] = getattr(store, table)
    return rows


def commits_of(row: Row) -> set[str]:
    named: list[str | None] = []
    if isinstance(row, Study) and row.plan:
        named = [agent.snapshot.commit for agent in StudyState.of(row).agents.values()]
    elif isinstance(row, Campaign):
        named = [row.baseline.commit, row.head, row.submitted, row.winner]
        named += [row.origin.first_baseline.commit] if row.origin else []
        for member in row.team.members if row.team else ():
            named += [member.start, member.head, member.submitted]
    elif isinstance(row, Experiment):
        named = [row.commit, row.snapshot.commit]
    elif isinstance(row, Step):
        named = [row.commit]
    return {commit for commit in named if commit is not None}
