"""Reading what test runners report."""

from typing import get_args
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vero.suites.mining.journal import split_by_time
from vero.suites.repository.reports import TAP_FILE, ReportKind, read_reports

seeded = settings(derandomize=True, max_examples=60, deadline=None)
INNER = {"passed": "", "failed": "<error/>", "skipped": "<skipped/>"}


@seeded
@given(
    st.dictionaries(st.text(st.characters(categories=["L", "P", "S"]), min_size=1), st.sampled_from([*INNER]))
)
def test_junit_gives_back_every_name_and_status(results):
    cases = "".join(
        f"<testcase classname='a' name={quoteattr(k)}>{INNER[v]}</testcase>" for k, v in results.items()
    )
    report = f'\ufeff<?xml version="1.0" encoding="latin-1"?><testsuite>\x1b{cases}</testsuite>'
    assert read_reports("junit", [report]) == {f"a::{name}": status for name, status in results.items()}


@seeded
@given(
    st.sampled_from(get_args(ReportKind)),
    st.text() | st.sampled_from(["[]", "7", '{"testResults": [1]}', "<a>"]),
)
def test_a_damaged_report_shows_no_pass(kind, text):
    assert read_reports(kind, [text]) == {}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "# one\nok 1 a\nnot ok 2 b\n# two\nok 3 c\n\n1..3\n# tests 3\n# ok",
            {"one": "failed", "two": "passed"},
        ),
        ("# one\nok 1 a\n# crashes\nok 2 b\nTypeError", {"one": "passed"}),
        ("# one\nok 1 a # SKIP\n1..1", {}),
        ("# one\nok 1 a\n# one\nnot ok 2 a\n1..2", {"one": "failed"}),
        (
            "# Subtest: one\n    not ok 1 - a\nnot ok 1 - one # time=3ms\nok 2 - two",
            {"one": "failed", "two": "passed"},
        ),
    ],
)
def test_a_tap_test_passes_only_if_it_ended_with_every_assertion_met(output, expected):
    assert read_reports("tap", [f"{TAP_FILE}t.js\n{output}"]) == {
        f"t.js::{k}": v for k, v in expected.items()
    }


@seeded
@given(st.integers(0, 300))
def test_splits_follow_time(count):
    splits = list(split_by_time([str(n) for n in range(count)]).values())
    assert splits == sorted(splits, key=["train", "validation", "test"].index)
    assert len(set(splits)) == min(count, 3)
    assert abs(splits.count("test") - 0.4 * count) < 1
