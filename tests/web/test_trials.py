import pytest

import vero
from tests.campaigns import RIGHT, start_campaign
from tests.support import make_agent, write_files
from tests.web.reading import reading, write_suite
from vero.analysis.summary import summarize
from vero.api.reports import report

pytestmark = pytest.mark.xdist_group("web")

TASKS = [
    {"id": "a", "split": "train", "input": "Straße in KÖLN", "target": "Straße in KÖLN", "topic": "Places"},
    {"id": "b", "split": "train", "input": "50% of cats", "target": "x", "topic": "places"},
    {"id": "c", "split": "validation", "input": "crash", "target": "x", "topic": "pets"},
    {"id": "d", "split": "test", "input": "only\nin the question", "target": "only"},
]


def test_trials_are_filtered_by_text_outcome_and_category(read, tmp_path):
    agent = make_agent(tmp_path / "agent", "line = input()\nassert line != 'crash'\nprint(line)\n")
    vero.run(agent, write_suite(tmp_path / "tasks.jsonl", TASKS))
    expected = {
        "q=&outcome=&category=": "dabc",
        "q=strasse+köln": "a",
        "q=QUESTION": "d",
        "q=%25": "b",
        "q=_": "",
        "q=exited": "c",
        "outcome=passed": "da",
        "outcome=failed": "bc",
        "failed=1": "bc",
        "outcome=fault": "c",
        "outcome=unscored": "",
        "category=PLACES": "ab",
        "category=(none)": "d",
        "by=split&category=test": "d",
        "category=places&outcome=failed&q=cats": "b",
    }
    pages = {query: read.data(f"/experiments/e1?{query}") for query in expected}
    assert {
        query: "".join(t["task_id"] for t in page["results"]) for query, page in pages.items()
    } == expected
    assert [page["matches"] for page in pages.values()] == [len(ids) for ids in expected.values()]
    assert read.data(read.link("/experiments/e1", "pets"))["matches"] == 1
    assert "No trial matches" in read.text("/experiments/e1?q=_")
    assert read.http.get("/experiments/e1?outcome=x").status_code == 400


def test_a_large_experiments_figures_are_kept_until_it_is_regraded(read, store, tmp_path, monkeypatch):
    monkeypatch.setattr("vero.analysis.caching.LARGE_TRIALS", 4)
    vero.run(make_agent(tmp_path / "agent", "print('only this')\n"), write_suite(tmp_path / "t.jsonl", TASKS))

    def scores():
        summary = read.data("/experiments/e1")["experiment"]
        return summary["score"], summary["groups"][-1]["score"]

    assert scores() == (0, 0)
    assert summarize(store, store.experiments.get(1)) is summarize(store, store.experiments.get(1))
    vero.regrade("e1", "contains")
    assert scores() == (0.25, 1)


def test_no_filter_tells_anything_of_held_out_trials(store, read, tmp_path):
    start_campaign(store, tmp_path, code=RIGHT, sizes=(1, 1, 1))
    assert read.data("/experiments/e1?q=train-100")["matches"] == 1
    queries = ["q=validation-200", "q=400", "q=nothing", "outcome=passed", "outcome=failed", "category=x"]
    for query in queries:
        assert read.data(f"/experiments/e2?{query}") == read.data("/experiments/e2")
        assert read.text(f"/experiments/e2?{query}") == read.text("/experiments/e2")
    assert read.data("/experiments/e2")["matches"] is None


def test_scores_over_one_pass_and_a_small_metric_keeps_its_value(read, tmp_path):
    files = {
        "suite.toml": '[scorer]\nkind = "python"\nfunction = "score.py:grade"\nexample = "1"\n',
        "score.py": "def grade(answer):\n    return {'score': float(answer), 'metrics': {'drift': 0.004}}\n",
    }
    suite = write_files(tmp_path / "suite", files)
    write_suite(suite / "train.jsonl", [{"id": f"t{n}", "input": n} for n in ("0.5", "1", "7")])
    vero.run(make_agent(tmp_path / "agent", "print(input())\n"), suite)
    markdown = report("e1").render("md")
    assert ("1 trial fell short" in markdown, "| t7 |" in markdown) == (True, False)
    assert "Drift 0.004" in read.text("/experiments/e1")
    assert "drift 0.004" in read.text("/experiments/e1/trial?task=t7")


def test_keys_that_other_sites_add_to_an_address_are_ignored(read):
    for path in ("/", "/leaderboard", "/campaigns"):
        assert read.data(f"{path}?utm_source=x&fbclid=1") == read.data(path)
        assert read.text(f"{path}?utm_source=x") == read.text(path)


def test_a_replay_is_not_written_under_another_formats_ending(history, vero, tmp_path):
    refused = vero("replay", "e7", "-o", "r.md", expect=1, env={"VERO_HOME": str(history.store.home.root)})
    assert "vero report" in refused.stderr
    assert not (tmp_path / "r.md").exists()


@pytest.mark.parametrize(
    ("path", "names"),
    [("/experiments/e7", ["e7"]), ("/campaigns/c1", ["c1"]), ("/compare?a=e1&b=e3", ["e1", "e3"])],
)
def test_a_page_downloads_the_report_that_the_command_writes(history, serving, monkeypatch, path, names):
    monkeypatch.setenv("VERO_HOME", str(history.store.home.root))
    with reading(serving, history.store) as read:
        for words, kind in (("HTML", "html"), ("Markdown", "md"), ("JSON", "json"), ("CSV", "csv")):
            reply = read.http.get(read.link(path, words))
            assert reply.headers["Content-Disposition"] == f'attachment; filename="{"-".join(names)}.{kind}"'
            assert reply.content.decode("utf-8-sig") == report(*names, tasks=kind == "csv").render(kind)
        assert reply.content.startswith(b"\xef\xbb\xbf")
