"""The arithmetic of shares and rounds, and the merge of two commits' files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vero.campaign.shares import deal, round_size
from vero.system.errors import Refusal
from vero.versioning.files import File
from vero.versioning.merging import merge_files
from vero.versioning.mirror import Mirror


@given(st.integers(2, 32), st.integers(0, 2000), st.floats(0, 1e6))
def test_rounds_deal_out_the_whole_budget_and_the_first_is_equal(optimizers, extra, dollars):
    left, names, rounds = optimizers + extra, [str(n) for n in range(optimizers)], []
    while left:
        shares = deal(
            {"evaluations": left, "dollars": dollars}, round_size(left, optimizers, not rounds), names
        )
        rounds.append([share["evaluations"] for share in shares.values()])
        assert 0 < sum(rounds[-1]) <= left and max(rounds[-1]) - min(rounds[-1]) <= 1
        assert sum(share["dollars"] for share in shares.values()) == pytest.approx(
            dollars * sum(rounds[-1]) / left
        )
        left -= sum(rounds[-1])
    assert len(set(rounds[0])) == 1 and rounds[0][0] >= 1
    assert len(rounds) > 1 or extra == 0


@pytest.fixture
def merge(home):
    def merged(*sides, lists=()):
        files = [{path: File(text.encode()) for path, text in side.items()} for side in sides]
        return {path: file.text for path, file in merge_files(Mirror(home).git, *files, lists).items()}

    return merged


def test_changes_to_different_lines_and_files_are_all_kept(merge):
    base = {"code": "a\nb\nc\nd\ne", "old": "x"}
    ours, theirs = {"code": "A\nb\nc\nd\ne", "old": "x", "new": "1"}, {"code": "a\nb\nc\nd\nE", "other": "2"}
    assert merge(base, ours, theirs) == {"code": "A\nb\nc\nd\nE", "new": "1", "other": "2"}


def test_examples_that_both_added_are_kept_once(merge):
    assert merge({"e": ""}, {"e": "1\n2\n3\n"}, {"e": "3\n4\n1\n"}, lists={"e"})["e"].split() == [
        "1",
        "2",
        "3",
        "4",
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"f": "b"}, {"f": "c"}),
        ({"f": "b"}, {}),
        ({}, {"f": "c"}),
        ({"f": "\0b"}, {"f": "\0c"}),
        ({"f": "a", "g": "1"}, {"f": "a", "g": "2"}),
        ({"f": "a", "g": "1"}, {"f": "a", "g/h": "2"}),
    ],
)
def test_changes_to_the_same_place_are_a_conflict(merge, ours, theirs):
    with pytest.raises(Refusal, match="Both commits change the same part"):
        merge({"f": "a"}, ours, theirs)
