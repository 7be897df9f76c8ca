"""What an address may ask of a page."""

from collections.abc import Callable

from pydantic import BaseModel

from vero.records.frozen import Frozen
from vero.reports.pages import Pages


class Query(Frozen):
    name: str = ""
    page: int = 1
    failed: bool = False
    task: str = ""
    attempt: int | None = None
    split: str | None = None
    a: str = ""
    b: str = ""
    by: str | None = None
    k: int | None = None
    suite: str | None = None


Routes = dict[str, tuple[str, Callable[[Pages, Query], BaseModel]]]
"""By path, the page's template and what loads its values."""
