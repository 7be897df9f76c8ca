"""A campaign's commits as a tree, in one part for each optimizer."""

from collections import defaultdict
from collections.abc import Mapping

from vero.campaign.verdict import CampaignResult
from vero.records.frozen import Frozen


class TreeRow(Frozen):
    commit: str
    lines: str
    """The branches that lead to it, drawn in text."""
    parents: list[str]
    """The nearest evaluated commits that it came from."""


class TreePart(Frozen):
    optimizer: str | None
    """Null for the baseline, and for commits that no optimizer made."""
    rows: list[TreeRow]


def commit_tree(campaign: CampaignResult, parent_of: Mapping[str, str | None]) -> list[TreePart]:
    """`parent_of` also has the commits that were never evaluated, which get no row."""
    shown = {row.commit for row in campaign.commits}

    def nearest(commit: str | None) -> str | None:
        while commit and commit not in shown:
            commit = parent_of.get(commit)
        return commit

    parts = defaultdict[str | None, dict[str, list[str]]](dict)
    several = len(campaign.optimizers) > 1
    for row in campaign.commits:
        parents = list(dict.fromkeys(filter(None, map(nearest, row.parents))))
        parts[row.optimizer if several else campaign.optimizer][row.commit] = parents
    return [TreePart(optimizer=optimizer, rows=_drawn(parents)) for optimizer, parents in parts.items()]


def _drawn(parents: dict[str, list[str]]) -> list[TreeRow]:
    """A commit's latest child stays in its column, so that a long chain does not drift to the right."""
    children = defaultdict[str | None, list[str]](list)
    for commit, own in parents.items():
        children[own[0] if own and own[0] in parents else None].append(commit)
    rows, waiting = [], [(root, 0, False) for root in reversed(children[None])]
    while waiting:
        commit, depth, branches = waiting.pop()
        lines = "│ " * (depth - 1) + "├─●" if branches else "│ " * depth + "●"
        rows.append(TreeRow(commit=commit, lines=lines, parents=parents[commit]))
        for index, child in enumerate(reversed(children[commit])):
            waiting.append((child, depth + bool(index), bool(index)))
    return rows
