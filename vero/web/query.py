"""What an address may ask of a page."""

from collections.abc import Callable

from aiohttp import web
from pydantic import BaseModel

from vero.records.frozen import Frozen
from vero.reports.pages import Pages
from vero.system.config import validate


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
    q: str = ""
    outcome: str | None = None
    category: str | None = None
    attempt_a: int | None = None
    attempt_b: int | None = None
    board: str | None = None


def query_of(request: web.Request) -> Query:
    """A form sends its empty fields too, and a shared link gains keys of other sites, such as `utm_source`."""
    given = {**request.query, **request.match_info}
    return validate(Query, {key: given[key] for key in Query.model_fields if given.get(key)}, "The address")


Routes = dict[str, tuple[str, Callable[[Pages, Query], BaseModel]]]
"""By path, the page's template and what loads its values."""
