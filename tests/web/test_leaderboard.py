import re

import pytest

import vero
from tests.analysis.test_rankings import ASKS
from tests.campaigns import HALF_RIGHT, RIGHT
from tests.support import make_agent, make_suite
from tests.web.reading import plain
from vero.api.reports import calibrate, leaderboard
from vero.cli.rankings import show_boards
from vero.store.tables import Experiment

pytestmark = pytest.mark.xdist_group("web")


@pytest.fixture
def run(tmp_path):
    suite = make_suite(tmp_path / "tasks.jsonl", 2, 0, 0)
    return lambda code, **settings: vero.run(make_agent(tmp_path / "agent", code), suite, **settings)


def costs():
    return {e.model: (pytest.approx(e.cost_usd), e.frontier) for e in leaderboard()[0].entries}


def test_a_run_repeated_with_only_missing_keeps_its_cost_and_the_frontier(run, provider, store):
    code = ASKS.format(calls=1, answer="2 * int(task)")
    run(code, model="openai/small", price="1,1")
    run(code, model="openai/large", price="10,10")
    before = costs()
    assert [frontier for _, frontier in before.values()] == [True, False]
    assert run(code, model="openai/small", price="1,1", only_missing=True).copied == 2
    assert costs() == before
    as_released = store.experiments.get(3).tally.model_copy(update={"cost_usd": None})
    store.experiments.update(3, tally=as_released)
    assert costs() == before


def test_the_oracle_and_a_suites_validation_are_off_the_ranking(run, read, tmp_path):
    run(HALF_RIGHT)
    vero.run("oracle", tmp_path / "tasks.jsonl")
    vero.api.checks.validate(str(tmp_path / "tasks.jsonl"), vero.RunSettings())
    assert [(e.experiment, e.rank, e.frontier) for e in leaderboard()[0].entries] == [("e1", 1, True)]
    assert calibrate().systems == 1
    assert "oracle" in read.text("/leaderboard")


def test_boards_of_one_suite_have_headings_that_say_what_differs(run, read, tmp_path, capsys):
    def headings():
        return [plain(each) for each in re.findall("<h2.*?</h2>", read.page("/leaderboard"), re.DOTALL)]

    run(RIGHT)
    run(HALF_RIGHT)
    vero.regrade("e2", "contains")
    assert headings() == [f"tasks · all · 2 tasks · scorer {name}" for name in ("contains", "exact")]
    show_boards(leaderboard(), None)
    assert "scorer contains" in capsys.readouterr().out
    assert "contains" in read.text("/experiments/e2")

    suite = tmp_path / "tasks.jsonl"
    suite.write_text(suite.read_text().replace('"200"', '"201"'))
    run(RIGHT)
    assert len(set(headings())) == 3
    assert "2 tasks (version " in headings()[0]


def test_every_entry_of_a_long_board_can_be_reached(run, read, store):
    run(RIGHT)
    first = store.experiments.get(1)
    kept = {name: getattr(first, name) for name in Experiment.model_fields.keys() - {"id", "uid"}}
    for number in range(44):
        store.experiments.add(Experiment(**kept | {"commit": f"{number:040x}"}))
    second = read.link("/leaderboard?by=experiment", "The rest")
    paths = ["/leaderboard?by=experiment", second, read.link(second, "Next")]
    pages = [[e["experiment"] for e in read.data(path)["boards"][0]["entries"]] for path in paths]
    assert ([len(page) for page in pages], len(set().union(*pages))) == ([20, 20, 5], 45)
    assert read.http.get("/leaderboard?board=none").status_code == 404
