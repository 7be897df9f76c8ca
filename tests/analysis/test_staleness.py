import asyncio
import csv
import io
import json
from unittest.mock import AsyncMock

import vero
from tests.campaigns import DRIFTING_SETUP, RIGHT, SETUP, start_campaign
from tests.support import commit_all, git, make_agent, make_suite
from vero.analysis.calibration import calibrate
from vero.campaign.applying import apply_campaign
from vero.campaign.disclosure import ResultsView
from vero.campaign.finish import finish_campaign
from vero.campaign.verdict import verdict_of
from vero.cli.rankings import show_calibration
from vero.cli.views import show_campaigns, show_verdict
from vero.records.progress import SILENT, Progress
from vero.reports.files import report_on
from vero.studies.ablation import ablate

WARNING = "differ in their dependencies, which may account for the lift"


def test_a_lift_across_other_packages_says_so_wherever_it_is_shown(
    store, tmp_path, install, capsys, monkeypatch
):
    # The two test runs go one after the other, as when the first ended before the campaign was resumed.
    monkeypatch.setattr("vero.campaign.finish.finish_interleaved", AsyncMock(return_value=[]))

    class UpgradeAfterEachRun(Progress):
        def done(self, label):
            install("1.1")

    agent = make_agent(tmp_path / "agent", "print(0)", f'{SETUP}\nsetup_inputs = ["package.json"]')
    commit_all(agent)
    campaign = start_campaign(store, tmp_path, sizes=(1, 1, 1))
    campaign.evaluate(RIGHT)
    closed = asyncio.run(finish_campaign(store, campaign.row, UpgradeAfterEachRun()))
    verdict = verdict_of(ResultsView(store), closed)
    assert (verdict.lift, verdict.stale) == (1, ["dependencies"])

    show_verdict(verdict)
    show_campaigns([verdict])
    shown = capsys.readouterr().out
    assert WARNING in shown and shown.count("stale dependencies") == 2
    report = report_on(ResultsView(store), "c1")
    assert WARNING in report.render("html") and WARNING in report.render("md")
    assert json.loads(report.render("json"))["campaign"]["stale"] == ["dependencies"]
    assert [row["stale"] for row in csv.DictReader(io.StringIO(report.render("csv")))] == ["", "dependencies"]
    runs = [row.experiments["test"].id for row in verdict.commits]
    assert "the same dependencies" in report_on(ResultsView(store), *runs).render("csv")
    assert WARNING in git(agent, "log", "-1", apply_campaign(store, closed))
    (change,) = asyncio.run(ablate(store, closed, "file", None, False, SILENT)).changes
    assert change.stale == ["dependencies"]


def test_other_packages_are_stale_unless_the_commit_changed_its_requirements(store, tmp_path, install):
    campaign = start_campaign(store, tmp_path, config=DRIFTING_SETUP, sizes=(1, 1, 1))
    assert campaign.evaluate("print(0)")["change"]["stale"] == ["dependencies"]
    (campaign.worktree / "package.json").write_text("{}")
    assert "stale" not in campaign.evaluate(RIGHT)["change"]
    verdict = campaign.finish()
    assert (verdict.lift, verdict.stale) == (1, [])
    assert [row.stale for row in verdict.commits] == [(), ("dependencies",), ()]


def test_calibration_names_what_differs_between_the_runs_that_it_pools(store, tmp_path, install, capsys):
    agent, suite = make_agent(tmp_path / "agent", RIGHT, SETUP), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)

    def after_a_run(**settings):
        vero.run(agent, suite, vero.RunSettings(**settings))
        return calibrate(store, ResultsView(store).shows_all, None)

    after_a_run(model="mock/synthetic")
    assert after_a_run().stale == ()
    install("1.1")
    found = after_a_run(timeout=99)
    assert (found.stale, found.stale_experiments) == (("dependencies", "environment"), ["e1", "e2"])
    show_calibration(found)
    assert "Stale: e1, e2 " in capsys.readouterr().out
