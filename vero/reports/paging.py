"""Cuts long lists into pages."""

from dataclasses import dataclass
from typing import Any

from vero.campaign.disclosure import ResultsView
from vero.records.frozen import Frozen


class Paging(Frozen):
    page: int
    pages: int

    @classmethod
    def of(cls, page: int, total: int, size: int) -> "Paging":
        pages = max(1, -(-total // size))
        return cls(page=min(max(page, 1), pages), pages=pages)


@dataclass(frozen=True)
class Paged:
    """`whole` puts everything on one page, as a report needs."""

    view: ResultsView
    page: int = 1
    whole: bool = False

    def _slice(self, total: int, size: int) -> tuple[Paging, dict[str, Any]]:
        size = max(1, total) if self.whole else size
        paging = Paging.of(self.page, total, size)
        return paging, {"skip": (paging.page - 1) * size, "first": size}
