import random

import pytest

from tests.studies.test_running import GRID, LEARNS, set_up
from vero.analysis.statistics import paired, verdict_for
from vero.campaign.disclosure import ResultsView
from vero.reports.files import report_on
from vero.studies.differences import paired_over_repeats


def test_a_study_says_which_optimizer_beat_the_other(run, store, tmp_path):
    set_up(tmp_path, LEARNS, (1, 1, 6))
    idle = '{ name = "idle", optimizer = "command", options = { command = "echo >> agent.py" } }'
    results = run(f'{GRID}budgets = 1\noptimizers = [{idle}, "search"]')
    (row,) = results.differences
    assert (row.a, row.b, row.tasks, row.difference, row.verdict) == ("idle", "search", 6, 1, "better")
    assert row.interval == pytest.approx(paired([0] * 6, [1] * 6).interval)
    assert "in study s1" in report_on(ResultsView(store), "c2").render("html")
    report = report_on(ResultsView(store), "s1")
    assert "The winner of search beat that of idle (add repeats" in report.render("md")
    assert report.render("csv").splitlines()[-1].startswith("difference,")


def winners(draw, tasks, skill, spread):
    """Three repeats of an optimizer whose winners vary by `spread` about its skill."""
    levels = [skill + draw.uniform(-spread, spread) for _ in range(3)]
    return [[float(task < level) for task in tasks] for level in levels]


@pytest.mark.parametrize(("gain", "spread", "least", "most"), [(0, 0.25, 0, 0.06), (0.3, 0.05, 0.9, 1)])
def test_lucky_repeats_seldom_decide_and_a_real_gain_does(gain, spread, least, most):
    draw, decided = random.Random(1), 0
    for _ in range(200):
        tasks = [draw.random() for _ in range(100)]
        sides = winners(draw, tasks, 0.4, spread), winners(draw, tasks, 0.4 + gain, spread)
        decided += verdict_for(paired_over_repeats(*sides, 0.95)[1]) != "unclear"
    assert least <= decided / 200 <= most


def test_more_pairs_widen_each_interval():
    sides = [[0.0] * 40], [[0.0, 1.0] * 20]
    alone, among = (paired_over_repeats(*sides, 0.95, pairs)[1] for pairs in (1, 6))
    assert among[0] < alone[0] < alone[1] < among[1]
