import csv
import io

import pytest

import vero as vero_api
from tests.campaigns import HALF_RIGHT, start_campaign
from tests.support import make_agent
from tests.web.conftest import HOSTILE
from tests.web.reading import write_suite
from tests.web.writing import post
from vero.checks.grader import read_cases

pytestmark = pytest.mark.xdist_group("web")


@pytest.fixture
def noted(read, tmp_path):
    """e1, in which task 1 was rated bad and then good, task 2 bad, and task 3 only has words."""
    rows = [
        {"id": str(n), "split": split, "input": str(n), "target": str(2 * n), "criteria": ["Is even"]}
        for n, split in enumerate(("train", "validation", "test"), 1)
    ]
    vero_api.run(make_agent(tmp_path / "agent", HALF_RIGHT), write_suite(tmp_path / "tasks.jsonl", rows))
    for task, rating, text in (("1", -1, HOSTILE), ("1", 1, ""), ("2", -1, "not doubled"), ("3", None, "hm")):
        post(read, "/experiments/e1/feedback", task=task, rating=rating, text=text).raise_for_status()


def test_notes_are_marked_in_lists_and_travel_in_reports_as_text(read, noted):
    assert "4 notes" in read.text("/experiments")
    assert all(mark in read.text("/experiments/e1") for mark in ("✎ rated good", "✎ rated bad", "✎ 1 note"))
    for name in ("report.html", "report.md", "report.json", "replay.html"):
        assert "not doubled" in (report := read.page(f"/experiments/e1/{name}"))
        assert name == "report.json" or "<img" not in report
    assert "not doubled" in read.page("/compare/report.md?a=e1&b=e1")
    rows = list(csv.DictReader(io.StringIO(read.page("/experiments/e1/report.csv").lstrip("\ufeff"))))
    assert list(rows[0])[-2:] == ["note_rating", "note_text"]
    assert {row["task_id"]: (row["note_rating"], row["note_text"][:4]) for row in rows} == {
        "1": ("good", "'=cm"),
        "2": ("bad", "not "),
        "3": ("", "hm"),
    }


def test_notes_are_edited_deleted_and_exported_as_cases(read, noted, vero, tmp_path):
    assert read.http.post("/api/notes/4/delete").status_code == 401
    post(read, "/notes/4", rating=1, text="fine").raise_for_status()
    post(read, "/notes/2/delete").raise_for_status()
    refused = [
        post(read, path).status_code for path in ("/notes/2/delete", "/notes/3", f"/notes/{10**30}/delete")
    ]
    assert refused == [404, 400, 400]
    assert [note["text"] for note in read.data("/experiments/e1/trial?task=3")["notes"]] == ["fine"]

    vero("cases", "e1", "-o", tmp_path / "cases.jsonl")
    assert (tmp_path / "cases.jsonl").read_text() == read.page(read.link("/experiments/e1", "rated trials"))
    cases = read_cases(tmp_path / "cases.jsonl", pytest.fail)
    assert [(c.task.instruction, c.task.targets, c.response.strip(), c.passes) for c in cases] == [
        ("1", ("2",), "2", False),
        ("2", ("4",), "2", False),
        ("3", ("6",), "6", True),
    ]
    assert cases[0].task.fields["criteria"] == ["Is even"]


def test_notes_on_held_out_trials_are_sealed(read, noted, store, tmp_path):
    start_campaign(store, tmp_path)
    for path in ("/experiments", "/experiments/e1", "/api/experiments/e1", "/experiments/e1/report.md"):
        assert "not doubled" not in read.page(path) and "✎" not in read.page(path)
    assert read.http.get("/experiments/e1/cases.jsonl").status_code == 403
    assert post(read, "/notes/3/delete").status_code == 403
